package hashline

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
)

// Options configures a [Workspace]. The zero value is the safe default.
type Options struct {
	// Folders lists additional directories to allow, besides the root.
	Folders []string
	// Unconfined allows any path, including secrets, and writes in version control directories.
	// Relative paths are still resolved against the root.
	Unconfined bool
	// AllowOutside is called when a call names a path outside the root and Folders. path is absolute,
	// with its links resolved, and write reports whether the call would create, change, delete or
	// rename it. If it returns nil, that one path is granted for that one call. A granted directory
	// can be listed, and its whole tree searched; a granted new file gets its missing parents.
	//
	// It is called once for each path, with no lock held, and again only if a path that was granted for
	// reading is then needed for writing. Deny, DenyWrite and the secrets guard still apply, and their
	// patterns may name outside paths. If it returns an error, the call is refused with an error that
	// wraps both that error and [ErrOutside]. A tool returns it as a refusal, so the model sees its text.
	AllowOutside func(ctx context.Context, path string, write bool) error
	// Deny lists paths that no tool reads, searches or writes, as .gitignore patterns relative to
	// the root and to each of Folders. A pattern may also be absolute, begin with ./ or ~/, or
	// contain {a,b} alternatives. Matching is case-insensitive.
	Deny []string
	// DenyWrite lists paths that can be read and searched, but not created, edited, deleted or
	// renamed, nor be the new name of a file. The patterns are as in Deny.
	//
	// A file is also protected if a matching path is a symbolic or hard link to it, or is under a
	// linked directory. Such links are found in the roots, in the directories above the file, and
	// below those in the directories that a pattern names, such as .claude in .claude/*.json.
	DenyWrite []string
	// AllowSecrets lets a confined workspace use .env files, private keys and
	// other files that usually contain secrets. A search still skips them unless
	// it includes ignored files.
	AllowSecrets bool
	// ManyFiles lets one call of the edit tool, or of [Workspace.Apply], change,
	// delete and rename several files. Set it only if the host's permission checks
	// cover paths other than file_path, and the host records every changed file,
	// not only [Reply.Change].
	ManyFiles bool

	// Format receives the text that the edits produced for path, and returns the text to write. It
	// runs before BeforeWrite, with no lock held, once for each distinct text, and never for an
	// undo. Formatting changes count as external changes. The file keeps its BOM and line endings.
	// If Format fails or returns blank text, the unformatted text is written, with a note in the
	// reply. Format must not write the file: the call fails if the file changes while Format runs.
	Format func(ctx context.Context, path, text string) (string, error)
	// BeforeWrite is called for each file of a call before any file is written. If it returns an
	// error, the call stops and returns that error. No lock is held while it runs. If a file
	// changes in that time, the edits are resolved again and BeforeWrite is called again. The
	// ApplyResult argument has no anchors.
	BeforeWrite func(context.Context, *ApplyResult) error
	// Approve is called once for a call that is about to write, after BeforeWrite, with all of
	// its files. If it returns an error, the call stops and returns that error. No lock is held
	// while it runs. If a file changes in that time, the edits are resolved again, and Approve is
	// called again. The Batch argument has no anchors.
	Approve func(context.Context, *Batch) error
	// FS supplies the files under the root, instead of the disk.
	// It cannot be combined with Folders, Unconfined or AllowOutside.
	FS FS
	// LedgerDir is a directory that stores the ledger, so that anchors follow their
	// lines across processes. Workspaces with the same directory share one ledger.
	LedgerDir string
	// DryRun makes every edit a preview, as from [Workspace.Preview]: nothing is written.
	DryRun bool
	// NoUndo disables [OpUndo]: no file content is retained, and replies have no edit ids.
	NoUndo bool

	// SparseAnchors displays an anchor only on the first line of each span of up to 10 lines, which
	// saves tokens. The other lines are cited by relative anchors; see [Anchor]. It suits a model
	// that quotes text without error. It cannot be combined with PlainHashes or ShortHashes.
	SparseAnchors bool
	// PlainHashes displays and accepts the hashes of [Hash], as the package-level functions do,
	// instead of versioned hashes. Plain hashes give a weaker guarantee.
	PlainHashes bool
	// ShortHashes is PlainHashes with two letters instead of four.
	ShortHashes bool
	// MaxBytes limits the size of tool replies and edit replies. It must be 0 or at least 1,000.
	// If it is 0, the tools use DefaultMaxBytes and Apply has no limit.
	MaxBytes int
	// DiffContext, if not 0, makes the reply to an edit a full diff instead of a brief one. It is
	// the number of context lines around each change; a negative value means none. If it is 0,
	// previews and [ApplyResult.Diff] have 5 context lines.
	DiffContext int
}

// A Workspace gives agents access to a root directory, and confines them to it. It has a
// ledger, which is a cache of each file's versions and of the lines that were displayed. Each
// anchor that it issues identifies the file version that was displayed. A Workspace is cheap
// to create, and safe for concurrent use.
type Workspace struct {
	// Immutable.
	opts         Options
	anchorMode   anchorMode
	storage      storage
	deny         *denyList
	denyWrite    *denyList
	packageLevel bool // true for defaultWorkspace, which serves the package-level functions

	// These fields each have their own lock.
	ledger      ledger
	undoLog     undoLog
	searchCache searchCache
}

// defaultWorkspace serves the package-level functions.
var defaultWorkspace = &Workspace{
	opts:         Options{Unconfined: true, NoUndo: true, DiffContext: defaultDiffContext},
	anchorMode:   plainMode,
	storage:      &diskStorage{},
	packageLevel: true,
}

const defaultDiffContext = 5

// NewWorkspace returns a workspace for the directory root. Relative paths are resolved against
// root.
func NewWorkspace(root string, opts Options) (*Workspace, error) {
	switch {
	case root == "" || slices.Contains(opts.Folders, ""):
		return nil, invalidf(`root or an element of Options.Folders is ""; use "." for the working directory`)
	case opts.FS != nil && (len(opts.Folders) > 0 || opts.Unconfined || opts.AllowOutside != nil):
		return nil, invalidf("Options.FS cannot be combined with Folders, Unconfined or AllowOutside")
	case opts.SparseAnchors && (opts.PlainHashes || opts.ShortHashes):
		return nil, invalidf("Options.SparseAnchors cannot be combined with PlainHashes or ShortHashes")
	case opts.MaxBytes != 0 && opts.MaxBytes < 1000:
		return nil, invalidf("Options.MaxBytes must be 0, or at least 1000")
	}
	w := &Workspace{opts: opts, anchorMode: versionedMode}
	w.anchorMode.sparse = opts.SparseAnchors
	if opts.ShortHashes {
		w.anchorMode = shortMode
	} else if opts.PlainHashes {
		w.anchorMode = plainMode
	}
	var err error
	if opts.LedgerDir != "" {
		w.ledger.store, err = openLedgerStore(opts.LedgerDir)
	}
	if err == nil && opts.FS != nil {
		root, err = filepath.Abs(root)
		w.storage = &virtualStorage{root, opts.FS}
	} else if err == nil {
		w.storage, err = openDiskStorage(append([]string{root}, opts.Folders...), !opts.Unconfined, opts.AllowOutside != nil)
	}
	if err != nil {
		return nil, err
	}
	if err := w.parseDeny(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close releases the workspace's directory handles. w must not be used afterwards.
func (w *Workspace) Close() error {
	w.searchCache.close()
	return w.storage.close()
}

// ReadFile returns the content of the file at path, byte for byte, so that a host can send an image
// or another binary file to a model. It has the same confinement, guards and size limit as
// [Workspace.Read]. It records no line as displayed.
func (w *Workspace) ReadFile(ctx context.Context, path string) (content []byte, _ error) {
	ctx = withCallCache(ctx)
	err := retryOnConcurrentWrite(ctx, func() error {
		resolved, err := w.resolveAllowed(ctx, path, openForRead)
		if err == nil {
			content, err = w.readRawContent(ctx, resolved)
		}
		return cmp.Or(ctx.Err(), err)
	})
	if err != nil {
		return nil, w.describePathError(ctx, path, err)
	}
	return content, nil
}

// readRawContent returns the content of path, which may be binary. It applies no guard.
func (w *Workspace) readRawContent(ctx context.Context, path resolvedPath) ([]byte, error) {
	handle, err := w.storage.open(ctx, path, openForRead)
	if err != nil {
		return nil, err
	}
	defer handle.close()
	return readRawFile(handle.openReader())
}

// recoverCommit completes a multi-file commit that was interrupted by a process crash. If
// isPreview or Options.DryRun is set, it only reports the interrupted commit. It returns a
// note to append to the reply, or "", and subtracts len(note) from *maxBytes unless *maxBytes
// is 0.
func (w *Workspace) recoverCommit(ctx context.Context, isPreview bool, maxBytes *int) (note string) {
	if note = w.storage.recoverCommit(ctx, isPreview || w.opts.DryRun, w.checkAccess); note == "" {
		return ""
	}
	if limit := max(cmp.Or(*maxBytes, DefaultMaxBytes)/4, 300); len(note) > limit {
		note = note[:runeStart(note, limit)] + "…"
	}
	note = "\n[Note: " + note + ".]"
	*maxBytes = min(*maxBytes, max(*maxBytes-len(note), 1))
	return note
}

// appendNote returns err with note appended to its message. It returns a vetoError unchanged.
func appendNote(err error, note string) error {
	if _, isVeto := err.(vetoError); isVeto || note == "" {
		return err
	}
	return errorf(err, "%v%s", err, note)
}

// syncHistory brings history up to date with the file at path. It returns the path of a
// backup that an interrupted write has left, or "".
func (w *Workspace) syncHistory(ctx context.Context, path resolvedPath, history *fileHistory) (backupPath string, _ error) {
	handle, err := w.storage.open(ctx, path, openForRead)
	if err != nil {
		return "", err
	}
	defer handle.close()
	t, err := loadText(handle, history.text)
	if err != nil {
		return "", withBackupNote(err, handle.backupPath())
	}
	history.syncTo(t)
	return handle.backupPath(), nil
}

// loadText returns the content of handle as a text. If the content equals cached.raw, it
// returns cached without parsing. cached may be nil.
func loadText(handle fileHandle, cached *text) (*text, error) {
	if cached != nil && handle.hasContent(cached.raw) {
		return cached, nil
	}
	raw, err := readTextFile(handle.openReader())
	if err != nil {
		return nil, err
	}
	if cached != nil && cached.raw == string(raw) {
		return cached, nil
	}
	return parseText(unsafeString(raw))
}

// withHistory locks the history of path, a resolved path, and calls f with that history while
// it holds the lock.
func (w *Workspace) withHistory(ctx context.Context, path string, f func(*fileHistory) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	entry, err := w.ledger.acquire(ctx, path)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(w.ledger.release(entry), err) }()
	return f(&entry.history)
}

// retryOnConcurrentWrite calls f until it returns something other than errConcurrentWrite, at most maxAttempts times.
func retryOnConcurrentWrite(ctx context.Context, f func() error) error {
	for attempt := 1; ; attempt++ {
		err := f()
		if !errors.Is(err, errConcurrentWrite) || attempt == maxAttempts {
			return err
		}
		if err := sleepWithBackoff(ctx, attempt); err != nil {
			return err
		}
	}
}
