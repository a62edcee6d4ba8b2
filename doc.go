// Package hashline gives coding agents three file tools: read, edit and grep.
//
//	w, err := hashline.NewWorkspace(".", hashline.Options{})
//	...
//	page, err := w.Read(ctx, "hello.py", hashline.ReadOptions{})
//	...
//	fmt.Println(page)
//	// 1#YNVQ:def hello():
//	// 2#HQVW:    return "world"
//	_, err = w.Apply(ctx, "hello.py", hashline.Edit{
//		Op:     hashline.OpReplace,
//		Anchor: page.Lines()[1].Anchor,
//		Lines:  []string{`    return "there"`},
//	})
//
// A [Workspace] is confined to a directory. For a model, use [Workspace.Tools] and
// [Workspace.Guide]. The package-level [Read], [Apply] and [Grep] work on any path,
// as [os.ReadFile] does.
//
// An anchor, such as 2#HQVW, names one line of one version of a file. An edit cites
// anchors instead of retyping old text.
//
// The ledger is a workspace's cache of each file's versions and of the lines that
// were displayed. With it, an anchor follows its line through later changes. Losing
// it costs at most a refusal.
//
// An external change is any change that was not made through that ledger: by an
// editor, a formatter, git or another workspace.
//
// # The guarantee
//
// An edit lands on the lines its author saw, or nothing is written. Every other
// byte of the file stays as it was.
//
// An edit is refused if a line that it cites is gone or ambiguous, if it conflicts
// with a change made since, or if a model has sent it before. The refusal displays
// the current lines, so that the retry needs no read.
//
// These cases are outside the guarantee:
//
//   - An anchor from another file, from a lost ledger, or that a model made up
//     happens to be one of the 16 hashes, at most, that are accepted for its line
//     number. That is once in 4,096 at worst.
//   - A git checkout replaces the list element {"host": "a", "port": 80} with
//     {"host": "b", "port": 80}, on several lines. It has no name, id or key, so it
//     counts as edited, and the old anchor of its port still works.
//   - Line 5 changes, and only another agent on the same workspace reads it, or only a
//     refusal that nobody reads displays it. An agent that then searches for lines 4
//     and 6 can delete from one to the other. So it can if the change came before the
//     ledger had the file, or was an edit that restored earlier bytes.
//   - An edit of every match of oldName, or of a pattern, also changes a match that
//     was added after its author's search.
//   - An append with no anchor is sent again after a restart that lost the ledger, or
//     after a crash whose recovery has completed the first call.
//   - In a language that outlines do not know, a block is inferred from indentation, as
//     its reply says. That of a Lua function ends early at an unindented line of a long string.
//   - With plain hashes (see below), 7#ZSTX names a closing brace, and another one takes its line
//     number. The old anchor names the new brace if the ledger was lost or has dropped
//     that anchor, or if the caller computed it. And if two agents share that ledger, what
//     one reads renews the equal anchors of the other.
//   - An editor that takes no lock saves the file in the instant between the last
//     check of its content and the rename.
//
// # Anchors
//
// An anchor is LINE#HASH, with lines counted from 1. The hash is 16 bits, written
// high nibble first in the alphabet ZPMQVRWSNKTXJBYH.
//
// A workspace displays versioned hashes: the xxHash32 of the line's number, as four
// little-endian bytes, plus a tag, which is 16 bits of a digest of the file. Equal
// bytes give equal anchors in any process and under any path, unless another version
// in the ledger has that tag. The reply to an edit has a second tag, which proves
// that the anchor comes from that reply. With [Options.SparseAnchors], most lines are
// displayed without an anchor, and cited relative to one; see [Anchor].
//
// The package-level functions, [Options.PlainHashes] and [Options.ShortHashes]
// display plain hashes, as [Hash] computes them: remove all whitespace from the line and
// take xxHash32, with seed 0 or, if the line has no letter or digit, with its
// number as the seed. The two-letter form is the last two letters. A row has
// its versioned hash instead if its plain anchor was displayed for another line.
//
// # Files
//
// Lines end in LF or CRLF, each keeping its own, or in CR if the file has no LF.
// New lines get the ending of the line that they replace or adjoin. A BOM is kept,
// and is not part of line 1. A missing final newline stays missing, unless the
// last line is then blank. UTF-16 needs a BOM. Other bytes that are not UTF-8
// are kept, and displayed as U+FFFD; in such a file, an edit is refused if it would
// rewrite them or add text that is not ASCII. A control character other than tab,
// and U+2028 and U+2029, are kept and displayed in the same way. A file is binary if one
// byte in 100 is a NUL.
//
// A write goes to a temp file beside the target, .hashline-NAME.tmp, which is synced
// and renamed over it. Links are followed and kept. The mode and owner are kept
// everywhere, extended attributes on Linux and macOS, and the ACL on Linux and Windows.
// macOS and the BSDs lose the ACL, file flags and creation time, and the BSDs also
// extended attributes.
//
// After a crash each file is the old or the new one, no moved line is lost, and the
// next write removes the temp file. The next call completes a call over several files,
// from a journal in the root, unless that is in an [FS] or is not writable.
//
// Where a rename would break something or cannot work (hard links, a bind mount,
// an owner that cannot be copied, a directory that is not writable, named streams on
// Windows), the file is written in place. Until that is done, .hashline-NAME.bak, in its
// directory or else the temp directory, holds the old content. If a crash leaves one,
// reads and edits of the file say where it is until someone removes it. Undo of a
// deletion does not restore named streams.
//
// Edits of one file are serialized across goroutines, workspaces and processes,
// by an advisory lock on the file or, where there are no locks, by its temp file.
//
// # Limits
//
//   - A file is refused if it is over 256 MiB, is binary or UTF-32, or is not a
//     regular file; and an edit, if the file has no write permission bit.
//   - A call changes at most 500 files, of 1 GiB in total. In each it makes at most
//     500 edits by OldText that have no anchor, and 5,000,000 replacements, and its
//     ranges cover at most 500 times the file or 16 MiB, whichever is more.
//   - A ledger holds 64 MiB besides the files in use, and evicts the least
//     recently used files first. It keeps at least the last 2,048 versions of a
//     file, if they fit in 32 MiB. Of plain hashes it keeps those of the first version,
//     and at least the last 49,000 rows or 6 for each line.
//   - An external change invalidates all anchors of a file of over 2,000,000 lines.
//     It also invalidates those of a file that only a search has displayed, if that file
//     is over 1 MiB or came after the first 16 MiB of such files (1 MiB with no MaxBytes).
//   - Undo covers the last 100 calls, or 64 MiB of old and new text. [Workspace.Revert]
//     has no such limit.
//   - A search pattern is at most 64 KiB. The search cache holds 64 MiB.
//   - A call waits at most 10 seconds for a lock while the file does not change.
//
// The package builds on Linux, macOS, the BSDs and Windows. The build tag purego
// turns off its assembly.
package hashline
