package hashline

// This file implements storage on a caller's FS.

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing/fstest"
	"time"
)

// An FS supplies a [Workspace] with files that are not on disk, such as an
// editor's buffers. Names are relative to the root, as in [fs.FS]. It must be
// safe for concurrent use.
//
// If it is an [fs.ReadLinkFS], the workspace resolves its symbolic links, and applies
// confinement and the guards to their targets. Otherwise the FS is responsible for
// its links: it must not follow one, or the link bypasses confinement, [Options.Deny],
// [Options.DenyWrite] and the secrets guard. A struct that embeds an [os.DirFS] as an
// fs.FS follows links but hides ReadLink; embed it as an fs.ReadLinkFS instead. If
// another process may replace links during a call, use an [os.Root] as well.
//
// When the context of a call is canceled, the call stops waiting for a read of the FS,
// which finishes in the background. It closes each open file to interrupt its Read, so
// Close must be safe to call during Read. It always waits for WriteFile and Remove.
type FS interface {
	fs.FS
	// WriteFile replaces the content of the file name with new, and fails if the
	// content is no longer old. If old is nil, it creates the file, and fails if
	// the file exists.
	WriteFile(ctx context.Context, name string, old, new []byte) error
}

// A RemoveFS is an [FS] whose files can also be deleted and renamed. Rolling back
// the creation of a file requires it too.
type RemoveFS interface {
	FS
	// Remove deletes the file name, and fails if its content is no longer old.
	Remove(ctx context.Context, name string, old []byte) error
}

// A virtualStorage is the storage of an FS, which may be remote. To make few calls, it lists each
// directory above a file once for each callCache. That one listing shows whether the directory is a git
// directory, which of its entries are links, and which paths to suggest.
type virtualStorage struct {
	root string // the absolute path that corresponds to "." in fsys
	fsys FS
}

func (v *virtualStorage) resolvePath(ctx context.Context, path string) (resolvedPath, error) {
	requested := makeAbsolute(v.root, path)
	if len(requested) > maxPathLength {
		return resolvedPath{}, syscall.ENAMETOOLONG
	}
	resolved, err := resolveLinks(ctx, v, requested)
	name, isInside := relativePath(v.root, resolved)
	if !isInside {
		return resolvedPath{}, newOutsideError(v.root)
	}
	requestedName, _ := relativePath(v.root, requested)
	return resolvedPath{path: resolved, requested: requested, name: name, aliases: slices.Compact([]string{name, requestedName})}, err
}

func (v *virtualStorage) readLink(ctx context.Context, absolutePath string) (string, error) {
	name, isInside := relativePath(v.root, absolutePath)
	linkFS, hasLinks := v.fsys.(fs.ReadLinkFS)
	if !hasLinks || !isInside || name == "." {
		return "", nil
	}
	v.readDirectory(ctx, path.Dir(name)) // so that getEntry makes no call
	entry, err := v.getEntry(ctx, name)
	if err != nil || getEntryType(entry)&fs.ModeSymlink == 0 {
		return "", err
	}
	return memoize(ctx, name, func() (string, error) {
		return awaitResult(ctx, func() (string, error) { return linkFS.ReadLink(name) })
	})
}

// readDirectory returns the entries of the directory name, and caches each for getEntry.
func (v *virtualStorage) readDirectory(ctx context.Context, name string) ([]fs.DirEntry, error) {
	return memoize(ctx, name, func() ([]fs.DirEntry, error) {
		entries, err := awaitResult(ctx, func() ([]fs.DirEntry, error) { return fs.ReadDir(v.fsys, name) })
		for _, entry := range entries {
			memoize(ctx, path.Join(name, entry.Name()), func() (fs.DirEntry, error) { return entry, nil })
		}
		return entries, err
	})
}

// getEntry returns the directory entry of name. If no cached listing has it, it asks the FS, which
// may have unlisted files, or accept other spellings of a name.
func (v *virtualStorage) getEntry(ctx context.Context, name string) (fs.DirEntry, error) {
	return memoize(ctx, name, func() (fs.DirEntry, error) {
		info, err := awaitResult(ctx, func() (fs.FileInfo, error) { return fs.Lstat(v.fsys, name) })
		return fs.FileInfoToDirEntry(info), err
	})
}

// lstat reports an ASCII name as missing if the listing of its parent has it in no letter case.
func (v *virtualStorage) lstat(ctx context.Context, absolutePath string) (fs.FileInfo, error) {
	dir, base := filepath.Split(absolutePath)
	if strings.Contains(dir, "..") { // after a link, it is the parent of the target
		dir, _ = resolveLinks(ctx, v, dir)
	}
	name, isInside := relativePath(v.root, filepath.Join(dir, base))
	if !isInside {
		return nil, fs.ErrNotExist
	}
	parent := "."
	for element := range strings.SplitSeq(name, "/") {
		entries, err := v.readDirectory(ctx, parent)
		if err != nil || element == "." {
			break // the FS may be unable to list a directory
		}
		if isASCII(element) && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), element) }) {
			return nil, fs.ErrNotExist
		}
		parent = path.Join(parent, element)
		if _, err := v.getEntry(ctx, parent); err != nil {
			return nil, err
		}
	}
	entry, err := v.getEntry(ctx, name)
	if err != nil {
		return nil, err
	}
	return awaitResult(ctx, entry.Info)
}

func (v *virtualStorage) open(ctx context.Context, p resolvedPath, mode openMode) (fileHandle, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name, _ := relativePath(v.root, p.path) // a search leaves p.name empty
	// A search records its matches with a context that cannot be canceled, but must not wait for a stalled read.
	file := &virtualFile{ctx: getCallCache(ctx).ctx, storage: v, name: name, isNew: mode == openForCreate}
	_, hasStat := v.fsys.(fs.StatFS)
	_, hasLstat := v.fsys.(fs.ReadLinkFS)
	if !hasStat && !hasLstat && !file.isNew {
		return file, nil // fs.Lstat would open the file, and openReader makes the same checks
	}
	entry, err := v.getEntry(file.ctx, name)
	if file.isNew {
		err = checkAbsent(err)
	} else if err == nil && getEntryType(entry)&^fs.ModeSymlink != 0 { // Open would block on a pipe
		err = checkFileType(getEntryType(entry))
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (v *virtualStorage) openDirectory(ctx context.Context, p resolvedPath) (directory, error) {
	name, isInside := relativePath(v.root, p.path)
	if !isInside {
		return nil, fs.ErrNotExist
	}
	if name != "." {
		if entry, err := v.getEntry(ctx, name); err != nil || !entry.IsDir() {
			return nil, err
		}
	}
	return fsDirectory{ctx: ctx, storage: v, name: name, isCached: true}, nil
}

func (v *virtualStorage) inheritedIgnoreRules(ctx context.Context, p resolvedPath) ignoreMatcher {
	root := fsDirectory{ctx: ctx, storage: v, name: "."}
	m := ignoreMatcher{gitRules: addIgnoreFile(nil, root, ".git/info/exclude", 0, false)}
	return m.descend(root, p.name)
}

func (v *virtualStorage) rootPaths() []string                    { return []string{v.root} }
func (v *virtualStorage) nameInRepository(p resolvedPath) string { return p.name }
func (v *virtualStorage) removeEmptyDirectories([]string)        {}
func (v *virtualStorage) close() error                           { return nil }

func (v *virtualStorage) commit(ctx context.Context, writes []*fileWrite) ([]string, *commitError) {
	defer getCallCache(ctx).lookups.Clear() // for the next attempt, if a write fails
	return commitWrites(ctx, writes, nil)
}

func (v *virtualStorage) recoverCommit(context.Context, bool, accessChecker) string { return "" }

// awaitResult returns the results of f, a read of an FS, or ctx.Err() as soon as ctx is
// canceled. f then finishes in the background. If f panics first, so does awaitResult.
func awaitResult[T any](ctx context.Context, f func() (T, error)) (zero T, _ error) {
	if ctx.Done() == nil {
		return f()
	}
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	var result lookupResult[T]
	done := make(chan any, 1) // receives the panic value, or nil
	go func() {
		defer func() { done <- recover() }()
		result.value, result.err = f()
	}()
	select {
	case <-ctx.Done():
		return zero, ctx.Err()
	case panicValue := <-done:
		if panicValue != nil {
			panic(panicValue)
		}
		return result.value, result.err
	}
}

// An fsReader is the fileReader of a file in an FS. Its methods return when ctx is canceled.
type fsReader struct {
	// Immutable.
	ctx       context.Context
	file      fs.File
	info      fs.FileInfo
	closeFile func() error // idempotent; it also runs when ctx is canceled
	stop      func() bool  // unregisters closeFile from ctx

	buffer []byte // an abandoned Read must not write to its caller's buffer
}

// openFSReader opens the regular file name.
func openFSReader(ctx context.Context, fsys fs.FS, name string) (*fsReader, error) {
	return awaitResult(ctx, func() (*fsReader, error) {
		file, err := fsys.Open(name)
		if err != nil {
			return nil, err
		}
		r := &fsReader{ctx: ctx, file: file}
		if r.info, err = file.Stat(); err == nil {
			err = checkRegular(r.info)
		}
		if err != nil {
			file.Close()
			return nil, err
		}
		r.closeFile = sync.OnceValue(file.Close)
		r.stop = context.AfterFunc(ctx, func() { r.closeFile() })
		return r, nil
	})
}

func (r *fsReader) size() int64 { return r.info.Size() }

func (r *fsReader) Read(p []byte) (int, error) {
	const maxBufferSize = 1 << 20
	size := min(len(p), maxBufferSize, max(int(r.size())+1, 512))
	content, err := awaitResult(r.ctx, func() ([]byte, error) {
		r.buffer = slices.Grow(r.buffer, size)
		n, err := r.file.Read(r.buffer[:size])
		return r.buffer[:n], err
	})
	return copy(p, content), err
}

func (r *fsReader) Close() error {
	_, err := awaitResult(r.ctx, func() (bool, error) { return r.stop(), r.closeFile() })
	return err
}

// An fsDirectory is the directory name of an FS.
type fsDirectory struct {
	ctx      context.Context // of the call that opened the directory
	storage  *virtualStorage
	name     string
	isCached bool // false below the start of a search, which must not retain the whole tree
}

func (d fsDirectory) list() ([]dirEntry, error) {
	if d.isCached {
		return convertDirEntries(d.storage.readDirectory(d.ctx, d.name))
	}
	return convertDirEntries(awaitResult(d.ctx, func() ([]fs.DirEntry, error) { return fs.ReadDir(d.storage.fsys, d.name) }))
}

func (d fsDirectory) openSubdirectory(name string) (directory, error) {
	return fsDirectory{ctx: d.ctx, storage: d.storage, name: path.Join(d.name, name)}, nil
}

func (d fsDirectory) open(name string) (fileReader, error) {
	return openFSReader(d.ctx, d.storage.fsys, path.Join(d.name, name))
}

func (d fsDirectory) close() {}

// A virtualFile is the fileHandle of virtualStorage. It has no lock and nothing to
// stage, because a write to an FS is a single compare-and-swap.
type virtualFile struct {
	ctx     context.Context // of the call that opened the file; cancels openReader
	storage *virtualStorage
	name    string // relative to the root
	isNew   bool   // opened with openForCreate
}

func (f *virtualFile) openReader() (fileReader, error) {
	if f.isNew {
		return emptyReader, nil
	}
	return openFSReader(f.ctx, f.storage.fsys, f.name)
}

func (f *virtualFile) hasContent(string) bool      { return false }
func (f *virtualFile) readMetadata() fileMetadata  { return fileMetadata{} }
func (f *virtualFile) backupPath() string          { return "" }
func (f *virtualFile) syncStaged(*fileWrite) error { return nil }
func (f *virtualFile) syncParent() error           { return nil }
func (f *virtualFile) close()                      {}

func (f *virtualFile) stage(_ context.Context, w *fileWrite) ([]string, error) {
	needsRemove := w.kind == writeRemove || w.kind == writeRename
	if _, canRemove := f.storage.fsys.(RemoveFS); needsRemove && !canRemove {
		return nil, errorf(errors.ErrUnsupported, "files cannot be deleted or renamed in this workspace")
	}
	return nil, nil
}

func (f *virtualFile) commit(ctx context.Context, w *fileWrite) error {
	if _, err := f.stage(ctx, w); err != nil || ctx.Err() != nil { // a rollback has not been staged
		return cmp.Or(err, ctx.Err())
	}
	before, after := w.getStates()
	if w.kind != writeRename {
		return f.compareAndSwap(ctx, before, after)
	}
	// A rename creates the destination, then removes the source.
	var absent fileState
	destination := w.destination.(*virtualFile)
	if err := destination.compareAndSwap(ctx, absent, after); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	err := f.compareAndSwap(ctx, before, absent)
	if err != nil && !isPartialWrite(err) && destination.compareAndSwap(ctx, after, absent) != nil {
		return partialWriteError{errorf(err, "remove failed, and the copy %s remains: %v", formatPath(destination.name), err)}
	}
	return err
}

// compareAndSwap changes f from the state old to new. An error from the FS does not
// show whether the write took effect, so the file is then read back to classify it.
func (f *virtualFile) compareAndSwap(ctx context.Context, old, new fileState) (err error) {
	switch {
	case !old.exists:
		err = f.storage.fsys.WriteFile(ctx, f.name, nil, []byte(new.content))
	case !new.exists:
		err = f.storage.fsys.(RemoveFS).Remove(ctx, f.name, []byte(old.content))
	default:
		err = f.storage.fsys.WriteFile(ctx, f.name, []byte(old.content), []byte(new.content))
	}
	if err == nil {
		return nil
	}
	// The result is needed even if ctx is canceled, to decide on a rollback.
	const readBackTimeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readBackTimeout)
	defer cancel()
	var current fileState
	if content, readErr := readRawFile(openFSReader(ctx, f.storage.fsys, f.name)); readErr == nil {
		current = fileState{true, string(content)}
	} else if !errors.Is(readErr, fs.ErrNotExist) {
		return partialWriteError{errorf(err, "write failed, and the file could not be read back, so it may have been written: %v", err)}
	}
	switch {
	case current == new:
		return nil
	case current == old:
		return err
	case current.exists && new.exists && isTornWrite(current.content, old.content, new.content):
		return partialWriteError{errorf(err, "the write was incomplete, so the file may be damaged. Read it, and repair it: %v", err)}
	}
	return errConcurrentWrite // an external change
}

// isTornWrite reports whether current could result from an interrupted write of new
// over old: it is a prefix of new, followed by nothing or by the remainder of old.
func isTornWrite(current, old, new string) bool {
	n := commonPrefixLength(current, new)
	return n == len(current) || current[n:] == old[min(n, len(old)):]
}

// A readOnlyMapFS is an FS in memory that discards writes.
type readOnlyMapFS struct{ fstest.MapFS }

func (readOnlyMapFS) WriteFile(context.Context, string, []byte, []byte) error { return nil }
