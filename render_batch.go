package hashline

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file has the results of a call that changes files, and their two external forms: a unified
// diff, for people and for git, and JSON, for storage.

// An ApplyResult describes the change that a call made to one file. In a preview and in a hook,
// it describes the change that the call would make. A rename produces two results: one for the
// created file and one for the deleted file.
type ApplyResult struct {
	ID               string `json:",omitempty"` // the [Batch.ID] of the call
	Path             string // the absolute path, with symbolic links resolved
	Old, New         string // the file's bytes before and after the call; equal if there was nothing to write
	Created, Deleted bool
	Added, Removed   int      // line counts; a moved or modified line counts in both
	Replacements     int      // the number of matches replaced by replace-all edits
	Repairs          []string // a one-sentence description of each repair
	Moves            []Move   // anchored lines that were found at a different line number
	// Diff holds the rows of the full diff, even if String returns the brief reply. Every anchor in Diff
	// is valid for later edits.
	Diff []Row

	reply fmt.Stringer
	undo  *undoRecord // nil for the source of a rename

	// The fields below are used by Unified.
	name           string // the path relative to the workspace root; "" if the call changed a file outside the root
	repositoryName string // the path in a patch that has git's extended header
	mode           fs.FileMode
	renamedFrom    *ApplyResult
	includesRename bool // the caller gets no separate result for renamedFrom
}

// String returns the reply for a model: a status line, then the new rows with their anchors.
func (r *ApplyResult) String() string {
	if r.reply == nil {
		return ""
	}
	return r.reply.String()
}

// A Batch is the result of a call that may change several files. It can be stored as JSON, and
// passed to [Workspace.Revert].
type Batch struct {
	// ID identifies the call for [OpUndo]. It is empty if the call cannot be undone.
	ID string
	// Files holds a result for each changed file, in the order in which the edits name the files.
	Files []*ApplyResult

	reply string
}

// String returns the reply for a model: a status line, then the new rows with their anchors.
func (b *Batch) String() string { return b.reply }

// Unified returns the edit as a standard unified diff, for people and for
// git apply in the workspace's root. It is empty if nothing changed. A UTF-16
// file is shown decoded, which git cannot apply.
//
// Git applies no patch outside its working directory. If the call changed a file outside the root,
// the diff therefore applies at the top of the repository, like the output of git diff. If no
// repository contains both the root and the files, it applies in the innermost directory that does.
func (r *ApplyResult) Unified() string {
	var renamedFrom *ApplyResult
	if r.includesRename {
		renamedFrom = r.renamedFrom
	}
	header, patch := formatPatch(r, renamedFrom)
	return header + patch
}

// listChanges returns b.Files without the sources of renames.
func (b *Batch) listChanges() []*ApplyResult {
	files, isRenameSource := slices.DeleteFunc(slices.Clone(b.Files), func(r *ApplyResult) bool { return r == nil }), map[*ApplyResult]bool{}
	for _, r := range files {
		isRenameSource[r.renamedFrom] = true
	}
	return slices.DeleteFunc(files, func(r *ApplyResult) bool { return isRenameSource[r] })
}

// Unified returns the whole call as one diff, like [ApplyResult.Unified].
func (b *Batch) Unified() string {
	// Git would parse a headerless patch as the body of a preceding header that has no hunks, so patches
	// with headers are written last.
	var withoutHeader, withHeader strings.Builder
	for _, r := range b.listChanges() {
		if header, patch := formatPatch(r, r.renamedFrom); header == "" {
			withoutHeader.WriteString(patch)
		} else {
			withHeader.WriteString(header + patch)
		}
	}
	return withoutHeader.String() + withHeader.String()
}

// formatPatch returns the unified diff of r, as a rename if renamedFrom is not nil. header is git's
// extended header, or "" if patch alone expresses the change. Git resolves paths relative to the
// repository root if there is a header, and relative to its working directory otherwise.
func formatPatch(r, renamedFrom *ApplyResult) (header, patch string) {
	source, mode := cmp.Or(renamedFrom, r), "100644"
	if r.mode&0o100 != 0 {
		mode = "100755"
	}
	switch {
	case renamedFrom != nil:
		header = "rename from " + quoteGitPath(source.repositoryName) + "\nrename to " + quoteGitPath(r.repositoryName) + "\n"
	case r.Created && (r.New == "" || r.mode&0o100 != 0 || r.name == ""):
		header = "new file mode " + mode + "\n"
	case r.Deleted && (r.Old == "" || r.name == ""):
		header = "deleted file mode " + mode + "\n"
	}
	oldName, newName := "a/"+r.name, "b/"+r.name
	if header != "" || r.name == "" && r.repositoryName != "" {
		oldName, newName = "a/"+source.repositoryName, "b/"+r.repositoryName
		header = fmt.Sprintf("diff --git %s %s\n%s", quoteGitPath(oldName), quoteGitPath(newName), header)
	}
	if source.Old == r.New {
		return header, ""
	}
	if source.Created {
		oldName = "/dev/null"
	}
	if r.Deleted {
		newName = "/dev/null"
	}
	hunks := formatUnifiedHunks(splitAsGit(source.Old), splitAsGit(r.New))
	return header, "--- " + formatPatchName(oldName) + "\n+++ " + formatPatchName(newName) + "\n" + hunks
}

// formatUnifiedHunks returns the hunks of the unified diff from old to new.
func formatUnifiedHunks(old, new *text) string {
	const contextLines = 3
	var out strings.Builder
	writeLines := func(mark string, t *text, lo, hi int) {
		for i := lo; i < hi; i++ {
			out.WriteString(mark + t.slice(i, i+1))
			if t.lacksLineEnding(t.slice(i, i+1)) {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	formatRange := func(lo, hi int) string {
		return fmt.Sprintf("%d,%d", min(lo+1, hi), hi-lo) // an empty range uses the number of the preceding line
	}
	sharesContext := func(a, b lineChange) bool { return b.old.lo-a.old.hi <= 2*contextLines }
	for changes := range groupAdjacent(diffTexts(old, new), sharesContext) {
		first, last := changes[0], changes[len(changes)-1]
		before, after := min(contextLines, first.old.lo), min(contextLines, old.lineCount()-last.old.hi)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", formatRange(first.old.lo-before, last.old.hi+after), formatRange(first.new.lo-before, last.new.hi+after))
		line := first.old.lo - before
		for _, c := range changes {
			writeLines(" ", old, line, c.old.lo)
			writeLines("-", old, c.old.lo, c.old.hi)
			writeLines("+", new, c.new.lo, c.new.hi)
			line = c.old.hi
		}
		writeLines(" ", old, line, line+after)
	}
	return out.String()
}

// splitAsGit splits raw as git does: at LF only, with a UTF-8 BOM as part of the first line.
func splitAsGit(raw string) *text {
	if t, err := decodeText(raw); err == nil && isUTF16(t.bom) {
		raw = t.body
	}
	return splitLines(raw, '\n')
}

// quoteGitPath quotes path, if necessary, as git does in the header of a diff.
func quoteGitPath(path string) string {
	var escaped strings.Builder
	for _, c := range []byte(path) {
		if c < ' ' || c == 0x7F || c == '"' || c == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, c)
		} else {
			escaped.WriteByte(c)
		}
	}
	if escaped.Len() > len(path) {
		return `"` + escaped.String() + `"`
	}
	return path
}

// formatPatchName quotes path for a --- or +++ line. It is like quoteGitPath, but appends a tab to an
// unquoted path that contains spaces, to mark where the path ends.
func formatPatchName(path string) string {
	if quoted := quoteGitPath(path); quoted != path || !strings.Contains(path, " ") {
		return quoted
	}
	return path + "\t"
}

// batchVersion is the version of the JSON form of a Batch. Every later release must decode it, so a
// key may be added to the types below, but never renamed or given another meaning.
const batchVersion = 1

// A storedBatch is the JSON form of a Batch. Version is 0 if the JSON has only the exported fields
// of Batch and ApplyResult, which is what json.Marshal gave before this format existed.
type storedBatch struct {
	Version int
	ID      string
	Files   []storedFile
	Reply   string
}

// A storedFile is the JSON form of an ApplyResult in a Batch.
type storedFile struct {
	ApplyResult
	Name, RepositoryName string      `json:",omitempty"`
	Mode                 fs.FileMode `json:",omitempty"`
	Renamed              bool        `json:",omitempty"` // the next file is the source of the rename
	Undo                 *undoRecord `json:",omitempty"`
	// Bytes has the exact value of each string that is not UTF-8, under its key in listStrings.
	Bytes map[string][]byte `json:",omitempty"`
}

// An undoRecord holds what Revert needs besides the exported fields of an ApplyResult.
type undoRecord struct {
	Digest            uint64      `json:",omitempty,string"` // see undoEntry.batchDigest
	Diff              storedDiff  `json:",omitempty"`        // see undoFile.diff
	NewDirectoryCount int         `json:",omitempty"`        // the number of the file's ancestors that the call created
	Access            *fileAccess `json:",omitempty"`        // the part of metadata that is stored

	metadata fileMetadata // see undoFile.metadata
}

// A fileAccess determines who may access a file, apart from its owner.
type fileAccess struct {
	Mode  fs.FileMode
	Group int
	ACL   []byte `json:",omitempty"`
}

// A storedDiff is a diff whose JSON form has the old and the new range of each change.
type storedDiff []lineChange

func (d storedDiff) MarshalJSON() ([]byte, error) {
	var ranges [][4]int
	for _, c := range d {
		ranges = append(ranges, [4]int{c.old.lo, c.old.hi, c.new.lo, c.new.hi})
	}
	return json.Marshal(ranges)
}

func (d *storedDiff) UnmarshalJSON(data []byte) error {
	var ranges [][4]int
	err := json.Unmarshal(data, &ranges)
	for _, r := range ranges {
		*d = append(*d, lineChange{old: lineRange{r[0], r[1]}, new: lineRange{r[2], r[3]}})
	}
	return err
}

// listStrings returns the fields of f that may hold any bytes, by key.
func (f *storedFile) listStrings() map[string]*string {
	fields := map[string]*string{"Path": &f.Path, "Old": &f.Old, "New": &f.New, "Name": &f.Name, "RepositoryName": &f.RepositoryName}
	for i := range f.Diff {
		fields[fmt.Sprint("Diff.", i)] = &f.Diff[i].Text
	}
	return fields
}

func newStoredFile(r *ApplyResult) storedFile {
	f := storedFile{*r, r.name, r.repositoryName, r.mode, r.renamedFrom != nil, r.undo, map[string][]byte{}}
	for key, field := range f.listStrings() {
		if !utf8.ValidString(*field) {
			f.Bytes[key] = unsafeBytes(*field)
		}
	}
	return f
}

// MarshalJSON encodes b in a versioned format that later releases can decode. It has the exported
// fields under their own names, and all that String, Unified and [Workspace.Revert] need. It contains
// the whole content of each file, so protect it like the files.
func (b Batch) MarshalJSON() ([]byte, error) {
	stored := storedBatch{Version: batchVersion, ID: b.ID, Reply: b.reply}
	for _, r := range b.listChanges() {
		if stored.Files = append(stored.Files, newStoredFile(r)); r.renamedFrom != nil {
			stored.Files = append(stored.Files, newStoredFile(r.renamedFrom))
		}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON is the inverse of MarshalJSON, except that the String method of each file returns the
// reply to the whole call. An unknown version is an [ErrInvalid]. After an error, b is unchanged.
func (b *Batch) UnmarshalJSON(data []byte) error {
	var stored storedBatch
	err := json.Unmarshal(data, &stored) // sets Version even if another field has an unexpected type
	switch {
	case stored.Version != batchVersion && stored.Version != 0:
		return invalidf("cannot decode a Batch of version %d: this release of hashline supports version %d", stored.Version, batchVersion)
	case err != nil:
		return errorf(errors.Join(ErrInvalid, err), "cannot decode a Batch: %v", err)
	}
	decoded := &Batch{ID: stored.ID, reply: stored.Reply}
	for i := range stored.Files {
		f := &stored.Files[i]
		for key, field := range f.listStrings() {
			if exact, ok := f.Bytes[key]; ok {
				*field = string(exact)
			}
		}
		f.name, f.repositoryName, f.mode, f.undo, f.reply = f.Name, f.RepositoryName, f.Mode, f.Undo, decoded
		if f.Renamed && i+1 < len(stored.Files) && stored.Files[i+1].Deleted {
			f.renamedFrom = &stored.Files[i+1].ApplyResult
		}
		if f.Created && f.Deleted || f.Renamed && (!f.Created || f.renamedFrom == nil) {
			return invalidf("cannot decode a Batch: Created, Deleted and Renamed are inconsistent in Files[%d]", i)
		}
		decoded.Files = append(decoded.Files, &f.ApplyResult)
	}
	*b = *decoded
	return nil
}
