package hashline

// This file defines the storage interfaces, and opens, locks, reads and lists
// files on disk. Paths are resolved in fsio_path.go and written in fsio_write.go.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// A storage holds the files of a workspace. It is a diskStorage or a virtualStorage.
type storage interface {
	// rootPaths returns the absolute path of each allowed directory, both with and
	// without its symbolic links resolved.
	rootPaths() []string
	// resolvePath resolves path, which need not exist. If path is in no allowed directory,
	// it returns ErrOutside, or sets isOutside if Options.AllowOutside may grant path.
	resolvePath(ctx context.Context, path string) (resolvedPath, error)
	// lstat is os.Lstat for an absolute path.
	lstat(ctx context.Context, path string) (fs.FileInfo, error)
	// readLink returns the target of the symbolic link at the absolute path, or "" if
	// path is not a link.
	readLink(ctx context.Context, path string) (string, error)
	// open opens the regular file p.
	open(ctx context.Context, p resolvedPath, mode openMode) (fileHandle, error)
	// openDirectory opens p for listing. It returns nil if p is not a directory.
	openDirectory(ctx context.Context, p resolvedPath) (directory, error)
	// inheritedIgnoreRules returns the ignore rules that the directory p inherits
	// from its ancestors.
	inheritedIgnoreRules(ctx context.Context, p resolvedPath) ignoreMatcher
	// nameInRepository returns p relative to the root of the workspace's git
	// repository, or p.name if it is not in that repository.
	nameInRepository(p resolvedPath) string
	// commit applies writes as one transaction; see commitWrites.
	commit(ctx context.Context, writes []*fileWrite) (createdDirectories []string, failure *commitError)
	// recoverCommit completes a commit whose process died, within the paths that pass
	// checkAccess, or only reports it if dryRun is set. It returns a note for the reply,
	// or "" if there is no such commit.
	recoverCommit(ctx context.Context, dryRun bool, checkAccess accessChecker) (note string)
	// removeEmptyDirectories removes each of paths that is an empty directory, in
	// reverse order.
	removeEmptyDirectories(paths []string)
	close() error
}

// An accessChecker returns an error if p may not be opened in mode.
type accessChecker func(ctx context.Context, p resolvedPath, mode openMode) error

// A callCache holds the results that one call of a Workspace method computes only once,
// however many attempts it makes. The context of the call carries it.
type callCache struct {
	ctx     context.Context // of the call
	lookups sync.Map        // what was read about names; cleared when it may be stale
	grants  sync.Map        // the set of each grant from Options.AllowOutside; never cleared
}

type callCacheKey struct{}

// withCallCache returns the context for a new call, which has an empty callCache.
func withCallCache(ctx context.Context) context.Context {
	cache := &callCache{}
	cache.ctx = context.WithValue(ctx, callCacheKey{}, cache)
	return cache.ctx
}

// getCallCache returns the cache of ctx, or an empty one if ctx has none.
func getCallCache(ctx context.Context) *callCache {
	if cache, ok := ctx.Value(callCacheKey{}).(*callCache); ok {
		return cache
	}
	return &callCache{ctx: ctx}
}

// A lookupResult is a value in callCache.lookups. A lookupKey is its key: lookups of
// different types have separate entries for one name.
type (
	lookupKey[T any]    string
	lookupResult[T any] struct {
		value T
		err   error
	}
)

// memoize returns the results of lookUp, which it calls only once for each name and T in a call.
func memoize[T any](ctx context.Context, name string, lookUp func() (T, error)) (T, error) {
	lookups := &getCallCache(ctx).lookups
	if cached, ok := lookups.Load(lookupKey[T](name)); ok {
		return cached.(lookupResult[T]).value, cached.(lookupResult[T]).err
	}
	value, err := lookUp()
	lookups.Store(lookupKey[T](name), lookupResult[T]{value, err})
	return value, err
}

// An openMode is the access for which a file is opened.
type openMode int

const (
	openForRead   openMode = iota // takes no lock
	openForEdit                   // locks the file, which must be writable
	openForRename                 // locks the file, which may be read-only
	openForCreate                 // fails if the file exists; the handle reads as empty
)

// A fileHandle is a file that is open for the duration of one call.
type fileHandle interface {
	// openReader returns a reader of the content, from offset 0.
	openReader() (fileReader, error)
	// hasContent reports whether the content is known to equal expected. An
	// implementation with no cheap comparison always returns false.
	hasContent(expected string) bool
	readMetadata() fileMetadata
	// backupPath returns the path of the backup left by an interrupted write, or "".
	backupPath() string

	// A write has three phases, so that commitWrites can prepare every file before it changes
	// any. stage acquires and writes all that w needs and, if w.mayRollBack, all that its inverse
	// needs; it may wait for another process. syncStaged makes that durable. commit makes w, or its
	// inverse, take effect, or returns errConcurrentWrite if the content is no longer w.old.
	stage(ctx context.Context, w *fileWrite) (createdDirectories []string, err error)
	syncStaged(w *fileWrite) error
	commit(ctx context.Context, w *fileWrite) error
	// syncParent makes a committed write survive a power failure.
	syncParent() error

	// close releases the lock, and discards a write that is not committed.
	close()
}

// A fileMetadata is what a rewrite of a file must keep, and what an undo of its deletion
// must restore. It is the zero value for a file that does not exist, or is in an FS.
type fileMetadata struct {
	mode       fs.FileMode
	info       fs.FileInfo
	attributes map[string]string // from readAttributes
	readErr    error             // if not nil, attributes is incomplete
}

// maxAttempts limits the attempts at an operation that fails with errConcurrentWrite.
const maxAttempts = 50

var (
	errConcurrentWrite = errors.New("another program keeps changing the file. Retry when it has finished")
	errExists          = errorf(fs.ErrExist, "it already exists. Read it, and replace its lines instead")
)

// Opening

// A diskFile is the fileHandle of diskStorage.
type diskFile struct {
	// immutable
	disk *diskStorage
	path string // absolute, without symbolic links
	name string // the last element of path

	// open handles
	dir  *os.Root    // the parent; nil for an unconfined read, or until it is created
	file *os.File    // nil until the file is created
	info fs.FileInfo // of file

	// write state
	temp   *tempFile // receives the new content; may be nil
	backup *tempFile // has the old content, for an in-place write or a rollback; may be nil
	writer *os.File  // if not nil, file is overwritten through it instead of replaced by temp
	// toClose holds the other handles, such as the earlier values of file. Closing one of
	// those frees its disk blocks, which is slow, so callers run close concurrently.
	toClose []io.Closer
}

func (d *diskStorage) open(ctx context.Context, p resolvedPath, mode openMode) (fileHandle, error) {
	f := &diskFile{disk: d, path: p.path, name: filepath.Base(p.path)}
	err := f.open(ctx, mode)
	if mode == openForCreate {
		err = checkAbsent(err)
	}
	if err == nil || err == errExists && isCaseOnlyRename(p.renameSource, p.path) { // the source has that name too
		return f, nil
	}
	f.close()
	return nil, err
}

// open sets the handles of f. For openForCreate it only looks up the name.
func (f *diskFile) open(ctx context.Context, mode openMode) (err error) {
	if mode == openForRead && !f.disk.confined {
		f.file, f.info, err = openRegularFile(f.path)
		return err
	}
	f.dir, err = f.disk.openRoot(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	switch mode {
	case openForRead:
		f.file, f.info, err = openFileNoFollow(f.dir, f.name, os.O_RDONLY)
	case openForCreate:
		_, err = f.lstat()
	default:
		err = f.openLocked(ctx)
	}
	if err == nil && mode == openForEdit && f.info.Mode()&0o222 == 0 {
		return errorf(fs.ErrPermission, "the file is read-only. To edit it, make it writable first")
	}
	return err
}

func (f *diskFile) lstat() (fs.FileInfo, error) { return f.dir.Lstat(f.name) }

func (f *diskFile) readMetadata() fileMetadata {
	if f.file == nil {
		return fileMetadata{}
	}
	attributes, err := readAttributes(f.file)
	return fileMetadata{f.info.Mode(), f.info, attributes, err}
}

func (f *diskFile) close() {
	f.discardAuxiliaryFiles()
	for _, handle := range append(f.toClose, f.file, f.writer) {
		handle.Close() // valid on a nil *os.File
	}
	if f.dir != nil {
		f.dir.Close()
	}
}

func (f *diskFile) discardAuxiliaryFiles() error {
	err := cmp.Or(f.temp.discard(), f.backup.discard())
	f.temp, f.backup = nil, nil
	return err
}

// openRegularFile opens path for reading. It follows symbolic links.
func openRegularFile(path string) (*os.File, fs.FileInfo, error) {
	return requireRegular(os.OpenFile(path, os.O_RDONLY|openNonBlocking, 0))
}

// requireRegular takes the results of an open call, and adds the FileInfo. It
// closes f and returns an error if f fails checkRegular.
func requireRegular(f *os.File, err error) (*os.File, fs.FileInfo, error) {
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err == nil {
		err = checkRegular(info)
	}
	if err != nil {
		f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

// checkRegular returns an error unless info describes a regular file of at most
// maxFileSize bytes.
func checkRegular(info fs.FileInfo) error {
	err := checkFileType(getFileType(info))
	if err == nil && info.Size() > maxFileSize {
		return errTooLarge
	}
	return err
}

// checkFileType returns an error unless fileType is that of a regular file.
func checkFileType(fileType fs.FileMode) error {
	switch {
	case fileType.IsDir():
		return newNotRegularError("a directory")
	case fileType&fs.ModeNamedPipe != 0:
		return newNotRegularError("a pipe")
	case !fileType.IsRegular():
		return newNotRegularError("a device or socket")
	}
	return nil
}

func newNotRegularError(fileType string) error {
	return errorf(ErrInvalid, "it is %s, not a regular file. Specify a file", fileType)
}

// checkAbsent converts the error from a stat call into errExists if the file
// exists, and into nil if it does not.
func checkAbsent(statErr error) error {
	if errors.Is(statErr, fs.ErrNotExist) {
		return nil
	}
	return cmp.Or(statErr, errExists)
}

// Locking

// lockTimeout limits the wait for a lock. It restarts whenever the locked file's
// modification time changes, since the holder is then making progress.
const lockTimeout = 10 * time.Second

var errLockTimeout = errors.New("another program has held the file's lock for 10 seconds. Retry when it has finished")

// A lockState is the result of a non-blocking attempt to lock a file.
type lockState uint8

const (
	lockAcquired    lockState = iota // held until the file is closed
	lockBusy                         // held through another open file
	lockUnsupported                  // the file system has no locks
)

// compareLockOrder defines the total order in which every process locks paths,
// which prevents deadlock. It folds case first, because two processes may use
// different case for one file.
func compareLockOrder(a, b string) int {
	return cmp.Or(strings.Compare(strings.ToLower(a), strings.ToLower(b)), strings.Compare(a, b))
}

// lockFile calls open, and takes the advisory lock of the file with tryLock. lstat looks up its name.
//
// The lock is on the file itself, so it covers every path to the file, needs no
// lock file, and is released when the process exits. However, the previous holder
// may have renamed a new file over it, so the name is looked up again under the lock.
func lockFile(ctx context.Context, open func() (*os.File, fs.FileInfo, error), lstat func() (fs.FileInfo, error),
	tryLock func(*os.File) lockState) (*os.File, fs.FileInfo, error) {
	var poller lockPoller
	for {
		file, opened, err := open()
		if err != nil {
			return nil, nil, err
		}
		if tryLock(file) != lockBusy {
			if current, err := lstat(); err == nil && os.SameFile(current, opened) {
				return file, current, nil
			}
		}
		file.Close()
		if err := poller.wait(ctx, opened.ModTime()); err != nil {
			return nil, nil, err
		}
	}
}

// openLocked opens and locks f. If the file system has no locks, the exclusively
// created temp file serves as a lock file.
func (f *diskFile) openLocked(ctx context.Context) (err error) {
	var state lockState
	open := func() (*os.File, fs.FileInfo, error) { return openForLocking(ctx, f) }
	f.file, f.info, err = lockFile(ctx, open, f.lstat, func(file *os.File) lockState {
		state = f.disk.tryLock(file)
		return state
	})
	if err != nil || state == lockAcquired || f.temp != nil {
		return err
	}
	f.file.Close()
	if err := f.ensureTemp(ctx, 0o600); err != nil {
		return err
	}
	return f.openLocked(ctx)
}

// tryLock is the platform's tryLock with fault injection.
func (d *diskStorage) tryLock(f *os.File) lockState {
	if d.injectFault != nil && d.injectFault("lock", filepath.Base(f.Name())) != nil {
		return lockUnsupported
	}
	return tryLock(f)
}

// A lockPoller paces the attempts to take a lock. Locks are polled because a
// blocking system call cannot be canceled. The zero value is ready to use.
type lockPoller struct {
	attempts int
	modTime  time.Time // of the locked file, at the last attempt
	deadline time.Time
}

// wait sleeps before the next attempt. It returns errLockTimeout if modTime, the
// modification time of the locked file, has been constant for lockTimeout.
func (p *lockPoller) wait(ctx context.Context, modTime time.Time) error {
	if p.attempts == 0 || !modTime.Equal(p.modTime) {
		p.modTime, p.deadline = modTime, time.Now().Add(lockTimeout)
	}
	if time.Now().After(p.deadline) {
		return errLockTimeout
	}
	p.attempts++
	return sleepWithBackoff(ctx, p.attempts)
}

// sleepWithBackoff implements exponential backoff with full jitter: it sleeps for
// a random time whose bound doubles with attempts, up to 4 ms.
func sleepWithBackoff(ctx context.Context, attempts int) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(rand.N(64 * time.Microsecond << min(attempts, 6))):
		return nil
	}
}

// Reading

// A fileReader reads a file once, sequentially.
type fileReader interface {
	io.ReadCloser
	// size returns the expected byte count. It is only a hint: a file may grow, and
	// files in /proc report 0.
	size() int64
}

// A sizedReader is a fileReader whose size was read when it was opened.
type sizedReader struct {
	io.ReadCloser
	byteCount int64
}

func (r sizedReader) size() int64 { return r.byteCount }

// emptyReader is the content of a file that is not yet created.
var emptyReader fileReader = sizedReader{io.NopCloser(io.LimitReader(nil, 0)), 0}

// newFileReader converts the results of an open call to a fileReader.
func newFileReader(f io.ReadCloser, info fs.FileInfo, err error) (fileReader, error) {
	if err != nil {
		return nil, err
	}
	return sizedReader{f, info.Size()}, nil
}

func (f *diskFile) openReader() (fileReader, error) {
	if f.file == nil {
		return emptyReader, nil
	}
	return sizedReader{io.NopCloser(io.NewSectionReader(f.file, 0, math.MaxInt64)), f.info.Size()}, nil
}

// chunkPool holds I/O buffers. Reusing them makes a search of a large tree 1.6
// times as fast, and a read of an unchanged 2,000-line file 1.6 times.
var chunkPool = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// hasContent compares one chunk at a time, to avoid a copy of the whole file.
func (f *diskFile) hasContent(expected string) bool {
	if f.file == nil || f.info.Size() != int64(len(expected)) {
		return false
	}
	chunk := chunkPool.Get().(*[chunkSize]byte)
	defer chunkPool.Put(chunk)
	for offset := 0; ; offset += chunkSize {
		n, err := f.file.ReadAt(chunk[:], int64(offset))
		if end := offset + n; end > len(expected) || expected[offset:end] != string(chunk[:n]) {
			return false
		}
		if err != nil {
			return err == io.EOF && offset+n == len(expected)
		}
	}
}

// readTextFile takes the results of an open call, reads all of r, and closes it.
// It fails early if the first chunk shows that the file is not text.
func readTextFile(r fileReader, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	capacity := int(min(max(r.size(), 0), maxFileSize)) + 1 // one more, to detect EOF
	if capacity > 256*chunkSize {
		capacity = chunkSize // defer a large allocation until the file is known to be text
	}
	buf, eof, err := readHead(r, make([]byte, 0, capacity))
	if eof || err != nil {
		return buf, err
	}
	return readRest(r, buf)
}

// readRawFile is like readTextFile, but accepts any content.
func readRawFile(r fileReader, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readRest(r, nil)
}

// readHead reads the first min(chunkSize, cap(buf)) bytes of r into buf. It returns
// an error if the file is too large, or if those bytes show that it is UTF-32 or
// binary, which they do for most binary files.
func readHead(r fileReader, buf []byte) (_ []byte, eof bool, err error) {
	buf, eof, err = readChunk(r, buf[:0], min(chunkSize, cap(buf)))
	if err != nil {
		return buf, eof, err
	}
	head, fileSize := unsafeString(buf), int64(len(buf))
	if !eof {
		fileSize = max(r.size(), fileSize+1)
	}
	mayBeBinary := !isUTF16(detectBOM(head)) && hasNUL(head[:min(len(head), 4096)])
	switch {
	case fileSize > maxFileSize:
		err = errTooLarge
	case isUTF32(head):
		err = errUTF32
	case mayBeBinary && isBinaryPrefix(head, fileSize):
		err = errBinary
	}
	return buf, eof, err
}

// readRest appends the remainder of r to buf, which holds the bytes read so far.
// It returns errTooLarge if the total exceeds maxFileSize.
func readRest(r fileReader, buf []byte) (_ []byte, err error) {
	for eof := false; !eof && err == nil; {
		n := int(min(r.size(), maxFileSize)) + 1 - len(buf)
		if n <= 0 { // the size hint was too low: double the buffer
			n = min(len(buf)+512, maxFileSize+1-len(buf))
		}
		buf, eof, err = readChunk(r, buf, n)
		if len(buf) > maxFileSize {
			err = errTooLarge
		}
	}
	return buf, err
}

// readChunk appends n bytes from r to buf, or fewer at EOF. It grows buf by no more
// than it needs.
func readChunk(r io.Reader, buf []byte, n int) (_ []byte, eof bool, err error) {
	end := len(buf) + n
	if end > cap(buf) {
		buf = append(make([]byte, 0, end), buf...)
	}
	for len(buf) < end && err == nil {
		n, err = r.Read(buf[len(buf):end])
		buf = buf[:len(buf)+n]
	}
	if err == io.EOF {
		return buf, true, nil
	}
	return buf, false, err
}

// Directories

// A directory is open for listing and searching. Each name parameter is the name of
// one entry; on disk, a symbolic link is never followed. The open method is safe
// for concurrent use.
type directory interface {
	list() ([]dirEntry, error) // in no particular order
	openSubdirectory(name string) (directory, error)
	open(name string) (fileReader, error)
	close()
}

// A dirEntry is an entry of a directory.
type dirEntry struct {
	name     string
	fileType fs.FileMode // the type bits only
}

// convertDirEntries converts the results of a ReadDir call, which may be partial.
func convertDirEntries(list []fs.DirEntry, err error) ([]dirEntry, error) {
	entries := make([]dirEntry, len(list))
	for i, e := range list {
		entries[i] = dirEntry{e.Name(), getEntryType(e)}
	}
	return entries, err
}

func (d *diskStorage) openDirectory(ctx context.Context, p resolvedPath) (directory, error) {
	if info, err := os.Lstat(p.path); err != nil || !info.IsDir() {
		return nil, nil // the caller opens p as a file, which reports any error
	}
	return newNativeDirectory(d.openRoot(p.path))
}
