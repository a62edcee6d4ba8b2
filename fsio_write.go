package hashline

// This file writes files: first the transaction over any storage, then its
// implementation on disk.
//
// A file on disk is replaced by renaming a synced temp file over it, so that a
// reader, or a restart after a crash, finds either the old content or the new. If a
// rename is impossible, or would lose hard links or metadata, the file is
// overwritten in place, with a backup.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A fileWrite describes one change to one file.
type fileWrite struct {
	kind        writeKind
	file        fileHandle
	path        string       // of file; determines the lock order
	old, new    string       // the content before and after
	metadata    fileMetadata // for writeReplace and writeCreate; the zero value selects the defaults
	destination fileHandle   // the new path, opened with openForCreate, if this or the next write renames file
	// sources lists the writes that delete the lines which are moved into this file.
	sources []*fileWrite

	mayRollBack bool // set by commitWrites if the transaction has other writes
	isRollback  bool // it is the inverse of a committed write, and is not staged
}

// A fileState is the state of one path. The zero value means no file.
type fileState struct {
	exists  bool
	content string
}

const absentDigest = "absent"

// formatDigest returns the digest of s.content, or absentDigest.
func (s fileState) formatDigest() string {
	if !s.exists {
		return absentDigest
	}
	return strconv.FormatUint(computeDigest(s.content), 16)
}

// getStates returns the state of the file before and after w, apart from its name.
func (w *fileWrite) getStates() (old, new fileState) {
	return fileState{w.kind != writeCreate, w.old}, fileState{w.kind != writeRemove, w.new}
}

type writeKind uint8

const (
	writeReplace writeKind = iota
	writeCreate
	writeRemove
	writeRename
)

// A commitError describes a failed commitWrites.
type commitError struct {
	write *fileWrite // the write that failed
	err   error      // a partialWriteError if write may have changed its file
	// notRolledBack lists the other writes that are still in effect, in commit order.
	notRolledBack []*fileWrite
}

// A partialWriteError wraps the error of a write that may have changed its file.
type partialWriteError struct{ error }

func (e partialWriteError) Unwrap() error { return e.error }

func isPartialWrite(err error) bool { return errors.As(err, new(partialWriteError)) }

// commitWrites applies writes as one transaction: it stages them in lock order, syncs them
// concurrently, calls onStaged unless it is nil, and then calls commitInOrder. Each write
// must precede its sources, so that after a crash at any point every moved line is
// in at least one file.
//
// In createdDirectories, a parent precedes its children. It is also
// returned on failure, for the caller to remove after it has closed the handles.
func commitWrites(ctx context.Context, writes []*fileWrite, onStaged func() error) (createdDirectories []string, failure *commitError) {
	byLockOrder := func(a, b *fileWrite) int { return compareLockOrder(a.path, b.path) }
	for _, w := range slices.SortedStableFunc(slices.Values(writes), byLockOrder) {
		w.mayRollBack = len(writes) > 1
		created, err := w.file.stage(ctx, w)
		createdDirectories = append(createdDirectories, created...)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return createdDirectories, &commitError{write: w, err: err}
		}
	}
	errs := make([]error, len(writes))
	runConcurrently(len(writes), func(i int) {
		if ctx.Err() == nil {
			errs[i] = writes[i].file.syncStaged(writes[i])
		}
	})
	if onStaged != nil && cmp.Or(ctx.Err(), cmp.Or(errs...)) == nil {
		errs[0] = onStaged()
	}
	for i, err := range errs {
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return createdDirectories, &commitError{write: writes[i], err: err}
		}
	}
	return createdDirectories, commitInOrder(ctx, writes)
}

// commitInOrder commits writes, which are staged. After an error or a panic, it rolls them back
// in reverse order. A write remains in effect if its inverse fails (for example after an
// external change), or if one of its sources remains or was partially written: its file may
// then have the only copy of the moved lines.
func commitInOrder(ctx context.Context, writes []*fileWrite) (failure *commitError) {
	inEffect, isComplete := map[*fileWrite]bool{}, false
	isInEffect := func(w *fileWrite) bool { return inEffect[w] }
	rollback := func(w *fileWrite) {
		if isComplete || !inEffect[w] || failure != nil && failure.write == w && isPartialWrite(failure.err) {
			return
		}
		inEffect[w] = slices.ContainsFunc(w.sources, isInEffect) || w.rollback(context.WithoutCancel(ctx)) != nil
		if inEffect[w] && failure != nil {
			failure.notRolledBack = slices.Insert(failure.notRolledBack, 0, w)
		}
	}
	for _, w := range writes {
		defer rollback(w) // each deferred call runs, even if another panics
		inEffect[w] = true
		err := w.file.commit(ctx, w)
		inEffect[w] = err == nil || isPartialWrite(err)
		if err == nil && w.sources != nil {
			err = w.file.syncParent()
		}
		if err != nil {
			return &commitError{write: w, err: err}
		}
	}
	isComplete = true
	return nil
}

// rollback commits the inverse of w, after its sources have been rolled back.
func (w *fileWrite) rollback(ctx context.Context) error {
	inverse := &fileWrite{kind: w.kind, file: w.file, path: w.path, old: w.new, new: w.old, isRollback: true}
	switch w.kind {
	case writeCreate:
		inverse.kind = writeRemove
	case writeRemove:
		inverse.kind = writeCreate
	case writeRename:
		inverse.file, inverse.destination = w.destination, w.file
	}
	for _, source := range w.sources {
		source.file.syncParent() // if this fails, a rollback is still the best outcome
	}
	return inverse.file.commit(ctx, inverse)
}

// runConcurrently calls f(i) for each i in [0, n), and waits for all the calls. It
// is meant for I/O: a disk syncs many files at once, which makes a commit of 200
// files 1.5 times as fast.
func runConcurrently(n int, f func(i int)) {
	if n == 1 {
		f(0) // on a busy machine, a goroutine would add about 10% to an edit of one file
		return
	}
	const maxWorkers = 32
	var wg sync.WaitGroup
	for worker := range min(n, maxWorkers) {
		wg.Go(func() {
			for i := worker; i < n; i += maxWorkers {
				f(i)
			}
		})
	}
	wg.Wait()
}

// Staging on disk

// errNeedsInPlace reports that a file cannot be replaced by a rename.
var errNeedsInPlace = errors.New("the file must be written in place")

// needsInPlaceWrite reports whether err is errNeedsInPlace, or is the error for an
// unwritable directory or for a file that is a mount point.
func needsInPlaceWrite(err error) bool {
	return err == errNeedsInPlace || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) ||
		errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EXDEV)
}

// runStep calls action, which is one step of a write to the file name, and adds
// step to its error. It returns sentinel errors unwrapped, for comparison with ==.
func (d *diskStorage) runStep(step, name string, action func() error) (err error) {
	if d.injectFault != nil {
		err = d.injectFault(step, name)
	}
	if err == nil {
		err = action()
	}
	if err == nil || err == errConcurrentWrite || err == errNeedsInPlace || err == errExists {
		return err
	}
	advice := "Fix the cause"
	if isDiskFull(err) {
		advice = "Free some disk space"
	}
	return errorf(err, "%s failed: %v. %s, then retry", step, cmp.Or(errors.Unwrap(err), err), advice)
}

func (f *diskFile) stage(ctx context.Context, w *fileWrite) (createdDirectories []string, err error) {
	switch w.kind {
	case writeCreate:
		if createdDirectories, err = f.ensureParent(); err == nil {
			err = f.stageCreate(ctx, w)
		}
	case writeReplace:
		err = f.stageReplace(ctx, w)
	case writeRemove:
		f.removeStaleTemp()
		err = f.stageRollback(ctx, w)
	case writeRename:
		f.removeStaleTemp()
		createdDirectories, err = w.destination.(*diskFile).ensureParent()
	}
	return createdDirectories, err
}

// stageCreate writes the temp file for w, a writeCreate.
func (f *diskFile) stageCreate(ctx context.Context, w *fileWrite) error {
	perm := fs.FileMode(0o600) // writeMetadata sets the final mode
	if w.metadata.info == nil {
		perm = 0o666 // the umask gives the final mode
	}
	if err := f.stageTemp(ctx, w, perm); err != errNeedsInPlace {
		return err
	}
	return nil // restoring a deleted file matters more than its metadata
}

// stageReplace writes the temp file for w, a writeReplace, or prepares an in-place write.
// An in-place write has a temp file only if a journal may need the new content.
func (f *diskFile) stageReplace(ctx context.Context, w *fileWrite) (err error) {
	if !isWritable(f.path) {
		return fs.ErrPermission // a rename would bypass the file's permissions
	}
	isLinked := f.hasOtherHardLinks() // after a rename, the other links would keep the old content
	if !isLinked || w.mayRollBack {
		err = f.stageTemp(ctx, w, 0o600)
	}
	switch {
	case needsInPlaceWrite(err), err == nil && isLinked:
		return f.prepareInPlace(ctx, w.old)
	case err != nil:
		return err
	}
	return f.stageRollback(ctx, w)
}

// stageTemp writes the content and metadata of w to f.temp, which it creates with perm if necessary.
func (f *diskFile) stageTemp(ctx context.Context, w *fileWrite, perm fs.FileMode) error {
	if err := f.ensureTemp(ctx, perm); err != nil {
		return err
	}
	if w.mayRollBack { // with one file, the sync follows at once
		defer startWriteback(f.temp.file)
	}
	return f.temp.write(w.new, w.metadata)
}

// removeStaleTemp removes any temp file that a killed process has left for f. It is called
// when f.path is about to disappear, since no later write would then do so.
func (f *diskFile) removeStaleTemp() {
	if f.temp == nil {
		stale, _ := f.disk.claimStaleTemp(f.dir, auxiliaryName(f.name, tempSuffix))
		stale.discard()
	}
}

// hasOtherHardLinks reports whether the link count of f exceeds 1. It first removes the
// links that a killed process has left as auxiliary files.
func (f *diskFile) hasOtherHardLinks() bool {
	links := linkCount(f.file, f.info)
	for _, suffix := range []string{tempSuffix, backupTempSuffix} {
		if name := auxiliaryName(f.name, suffix); links > 1 && isSameEntry(f.dir, name, f.info) && removeEntry(f.dir, name) == nil {
			links--
		}
	}
	return links != 1
}

// ensureParent opens f.dir unless it is open, and creates it if necessary.
func (f *diskFile) ensureParent() (createdDirectories []string, err error) {
	if f.dir == nil {
		f.dir, createdDirectories, err = f.disk.createRoot(filepath.Dir(f.path))
	}
	return createdDirectories, err
}

// ensureTemp creates f.temp, unless it already exists to serve as the lock.
func (f *diskFile) ensureTemp(ctx context.Context, perm fs.FileMode) (err error) {
	if f.temp == nil {
		f.temp, err = f.disk.createTemp(ctx, f.dir, auxiliaryName(f.name, tempSuffix), perm)
	}
	return err
}

// stageRollback sets f.backup, if w.mayRollBack, to a hard link to f or, failing that, to a copy.
// The rollback of w is then one rename, which needs no descriptor and no disk space.
func (f *diskFile) stageRollback(ctx context.Context, w *fileWrite) (err error) {
	if !w.mayRollBack {
		return nil
	}
	name := auxiliaryName(f.name, backupTempSuffix)
	isLinkRemovable := isOwnedByCurrentUser(f.info) || os.Geteuid() == 0 // even in a sticky directory
	if usesHardLinks && isLinkRemovable && f.disk.runStep("link", name, func() error { return f.dir.Link(f.name, name) }) == nil {
		f.backup = &tempFile{disk: f.disk, dir: f.dir, name: name, info: f.info}
		return nil
	}
	removeEntry(f.dir, name) // if it is a stale link to f, createTemp would wait for this call's lock
	if f.backup, err = f.disk.createTemp(ctx, f.dir, name, 0o600); err != nil {
		return err
	}
	if err := f.backup.write(w.old, w.metadata); err != errNeedsInPlace {
		return err
	}
	return nil
}

// syncStaged syncs the files that stage has written. Otherwise a crash after their rename
// could leave an empty file.
func (f *diskFile) syncStaged(w *fileWrite) error {
	if w.kind == writeRename { // any temp file is for the previous write
		return nil
	}
	return cmp.Or(f.temp.sync(), f.backup.sync())
}

// Committing on disk

// commit ignores cancellation: once one file of a transaction is written, the others
// should be too.
func (f *diskFile) commit(ctx context.Context, w *fileWrite) error {
	switch w.kind {
	case writeRemove:
		return f.disk.runStep("remove", f.name, func() error { return f.commitRemove(w.old) })
	case writeRename:
		return f.disk.runStep("rename", f.name, func() error { return f.commitRename(w.destination.(*diskFile)) })
	}
	if f.writer == nil {
		err := f.disk.runStep("rename", f.name, func() error { return f.commitTemp(w) })
		if w.kind == writeCreate || !needsInPlaceWrite(err) {
			return err
		}
		if err := f.prepareInPlace(context.WithoutCancel(ctx), w.old); err != nil {
			return err
		}
	}
	if !w.isRollback && w.metadata.mode != f.info.Mode() { // only Revert changes a mode
		return errorf(fs.ErrPermission, "it has hard links or cannot be replaced, so its former mode cannot be restored")
	}
	return f.commitInPlace(w.old, w.new)
}

// isUnchanged reports whether f still has its metadata and the content old. External
// programs do not take the lock, and a fast write may not change the modification
// time, so the content is compared too.
func (f *diskFile) isUnchanged(old string) bool { return f.hasContent(old) && f.hasSameMetadata() }

// hasSameMetadata reports whether f.path still has the identity, mode and
// modification time in f.info.
func (f *diskFile) hasSameMetadata() bool {
	current, err := f.lstat()
	return err == nil && os.SameFile(current, f.info) &&
		current.Mode() == f.info.Mode() && current.ModTime().Equal(f.info.ModTime())
}

// commitTemp atomically renames the temp file to f.name for w, a writeCreate or a
// writeReplace. It becomes f.file, and stays locked until f.close for a rollback.
func (f *diskFile) commitTemp(w *fileWrite) error {
	if w.isRollback {
		f.temp.discard()
		f.temp, f.backup = f.backup, nil
	}
	err := errConcurrentWrite
	switch {
	case !f.temp.isLinked():
	case w.kind == writeCreate:
		err = renameNoReplace(f.dir, f.temp.name, f.name)
	case f.isUnchanged(w.old):
		err = renameTempOverTarget(f)
	}
	if err == nil {
		f.toClose = append(f.toClose, f.file)
		f.file, f.info, f.temp = f.temp.file, f.temp.info, nil
		f.refreshInfo()
	}
	return err
}

// refreshInfo updates f.info after a write. It stats the name instead of the handle,
// because under Wine the handle of a renamed file loses its volume number.
func (f *diskFile) refreshInfo() {
	if info, err := f.lstat(); err == nil && os.SameFile(info, f.info) {
		f.info = info
	}
}

// commitRemove removes f, whose content must be old.
func (f *diskFile) commitRemove(old string) error {
	if !f.isUnchanged(old) {
		return errConcurrentWrite
	}
	return removeTarget(f)
}

// commitRename renames f, and transfers its handle and lock to destination.
func (f *diskFile) commitRename(destination *diskFile) error {
	if !f.hasSameMetadata() {
		return errConcurrentWrite
	}
	ancestor, oldName, newName, err := f.disk.openCommonAncestor(f.path, destination.path)
	if err != nil {
		return err
	}
	defer ancestor.Close()
	if isCaseOnlyRename(f.path, destination.path) {
		err = renameCaseOnly(ancestor, oldName, newName)
	} else {
		err = renameNoReplace(ancestor, oldName, newName)
	}
	if err == nil {
		destination.file, destination.info = f.file, f.info
		f.file = nil
	}
	return err
}

// renameNoReplace renames oldName to newName in dir, or returns errExists if newName
// exists. The check is atomic only if hard links are used.
func renameNoReplace(dir *os.Root, oldName, newName string) error {
	if usesHardLinks && dir.Link(oldName, newName) == nil { // unlike rename, link never replaces
		err := removeEntry(dir, oldName)
		if err != nil {
			removeEntry(dir, newName)
		}
		return err
	}
	// Either newName exists, or hard links are unavailable.
	_, err := dir.Lstat(newName)
	if err := checkAbsent(err); err != nil {
		return err
	}
	return retryWhileBlocked(func() error { return dir.Rename(oldName, newName) })
}

// renameCaseOnly renames oldName to newName, which differs only in case. Some
// case-insensitive file systems treat that as a no-op, and need two renames. The
// intermediate name is a backup name, so that the file is never removed as stale if
// the process is killed between them.
func renameCaseOnly(dir *os.Root, oldName, newName string) error {
	err := retryWhileBlocked(func() error { return dir.Rename(oldName, newName) })
	if err != nil || hasExactEntry(filepath.Join(dir.Name(), newName)) {
		return err
	}
	intermediate := auxiliaryName(oldName, ".renamed"+backupSuffix)
	if err := renameNoReplace(dir, oldName, intermediate); err != nil {
		return err
	}
	err = renameNoReplace(dir, intermediate, newName)
	if err != nil && renameNoReplace(dir, intermediate, oldName) != nil {
		path := filepath.Join(dir.Name(), intermediate)
		return partialWriteError{errorf(err, "the file is now named %s: %v", formatPath(path), err)}
	}
	return err
}

// prepareInPlace sets f.writer, unless it is set, and saves old as f.backup. If f.dir is
// unwritable, the backup is in os.TempDir.
func (f *diskFile) prepareInPlace(ctx context.Context, old string) (err error) {
	if f.writer != nil {
		return nil
	}
	var info fs.FileInfo
	if f.writer, info, err = openFileNoFollow(f.dir, f.name, os.O_WRONLY); err != nil || !os.SameFile(info, f.info) {
		return cmp.Or(err, errConcurrentWrite)
	}
	if err := f.saveBackup(ctx, f.dir, f.name, old); !needsInPlaceWrite(err) {
		return err
	}
	tempDir, err := os.OpenRoot(os.TempDir())
	if err != nil {
		return err
	}
	f.toClose = append(f.toClose, tempDir)
	return f.saveBackup(ctx, tempDir, nameInTempDir(f.path), old)
}

// saveBackup atomically and durably creates f.backup, with content, in dir for the file named
// target. It never replaces an earlier backup, which may be the only intact copy of the
// file; it numbers the new one instead.
func (f *diskFile) saveBackup(ctx context.Context, dir *os.Root, target, content string) (err error) {
	f.backup.discard() // from stageRollback; a hard link would be overwritten with the file
	if f.backup, err = f.disk.createTemp(ctx, dir, auxiliaryName(target, backupTempSuffix), 0o600); err != nil {
		return err
	}
	if err := cmp.Or(f.backup.write(content, fileMetadata{}), f.backup.sync()); err != nil {
		return err
	}
	name := auxiliaryName(target, backupSuffix)
	for number := 2; ; number++ {
		if err := renameNoReplace(dir, f.backup.name, name); err == nil {
			f.backup.name = name
			return f.disk.syncDirectory(dir)
		} else if err != errExists {
			return err
		}
		name = auxiliaryName(target, fmt.Sprint(".", number, backupSuffix))
	}
}

// commitInPlace overwrites f, whose content must be old, with new. It keeps f.backup if the
// write fails and old cannot be restored.
func (f *diskFile) commitInPlace(old, new string) error {
	if !f.isUnchanged(old) {
		return errConcurrentWrite
	}
	mode := f.info.Mode()
	overwrite := func(content string) error {
		_, err := f.writer.WriteAt(unsafeBytes(content), 0)
		return cmp.Or(err, f.writer.Truncate(int64(len(content))), f.disk.syncIfSupported(f.writer, f.name))
	}
	err := f.disk.runStep("overwrite", f.name, func() error { return overwrite(new) })
	f.refreshInfo()
	if err != nil && !f.hasContent(old) && overwrite(old) != nil {
		f.backup.keep()
		path := filepath.Join(f.backup.dir.Name(), f.backup.name)
		return partialWriteError{errorf(err, "the file may be damaged, and its old content is in %s: %v", formatPath(path), err)}
	}
	if current, err := f.writer.Stat(); err == nil && current.Mode() != mode {
		f.writer.Chmod(mode) // the write cleared a setuid bit
	}
	f.refreshInfo()
	return err
}

// Temp files and backups

// An auxiliary file is a temp file or a backup. It is named after its target file,
// and is in the same directory, because a rename cannot cross file systems.
const (
	auxiliaryPrefix  = ".hashline-"
	tempSuffix       = ".tmp"     // the new content
	backupSuffix     = ".bak"     // the old content, during an in-place write
	backupTempSuffix = ".bak-tmp" // an incomplete backup, or the old content for a rollback
	journalSuffix    = ".journal"
)

var auxiliarySuffixes = []string{tempSuffix, backupSuffix, backupTempSuffix, journalSuffix}

// auxiliaryName returns the name of the auxiliary file with suffix for the file
// named target. A long target is truncated, and its digest is appended.
func auxiliaryName(target, suffix string) string {
	const maxTargetLength = 200 // file names are limited to 255 bytes
	if len(target) > maxTargetLength {
		target = fmt.Sprintf("%s-%016x", target[:runeStart(target, maxTargetLength)], computeDigest(target))
	}
	return auxiliaryPrefix + target + suffix
}

// isAuxiliaryName reports whether name is that of a temp file, a backup or a journal. Like
// Windows, it ignores case, and trailing dots and spaces.
func isAuxiliaryName(name string) bool {
	return hasPrefixFold(name, auxiliaryPrefix) &&
		slices.Contains(auxiliarySuffixes, filepath.Ext(strings.ToLower(strings.TrimRight(name, ". "))))
}

// A tempFile is an open, locked temp file. It is created with O_EXCL, so it can also
// serve as the lock file of its target.
type tempFile struct {
	disk *diskStorage
	dir  *os.Root
	name string   // in dir
	file *os.File // nil for a hard link, or a stale file that cannot be opened
	info fs.FileInfo

	isDirty bool // written, but not yet synced
}

// createTemp creates and locks the temp file name in dir. If name exists, createTemp
// waits for the process that is writing it, or removes it if it is stale and no journal.
func (d *diskStorage) createTemp(ctx context.Context, dir *os.Root, name string, perm fs.FileMode) (*tempFile, error) {
	temp := &tempFile{disk: d, dir: dir, name: name}
	create := func() (err error) {
		temp.file, err = dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
		return err
	}
	var poller lockPoller
	for {
		var modTime time.Time
		err := d.runStep("create", name, func() error { return retryWhileBlocked(create) })
		if err == nil {
			temp.info, _ = temp.file.Stat() // on failure, isLinked returns false
			if d.tryLock(temp.file) != lockBusy && temp.isLinked() {
				return temp, nil
			}
			temp.file.Close() // another process found it unlocked, and treated it as stale
		} else if errors.Is(err, fs.ErrExist) {
			var stale *tempFile
			stale, modTime = d.claimStaleTemp(dir, name)
			if stale.isValidJournal() {
				stale.file.Close()
				return nil, errInterruptedCall
			}
			err = stale.discard()
		}
		if err = cmp.Or(err, poller.wait(ctx, modTime)); err != nil {
			return nil, err
		}
	}
}

// staleTempAge is the age at which an unmodified temp file is stale, if no lock shows
// whether its process is running. It is below lockTimeout, so that a waiting process
// removes the file instead of timing out.
const staleTempAge = lockTimeout - 100*time.Millisecond

// claimStaleTemp opens and locks the temp file name in dir, if the process that created
// it has exited. stale.file is nil if it cannot be opened. If it is still in use,
// claimStaleTemp returns only its modification time.
func (d *diskStorage) claimStaleTemp(dir *os.Root, name string) (stale *tempFile, modTime time.Time) {
	info, err := dir.Lstat(name)
	if err != nil {
		return nil, modTime
	}
	isStale := !info.Mode().IsRegular() || time.Since(info.ModTime()) > staleTempAge
	file, opened, err := openFileNoFollow(dir, name, os.O_RDWR)
	if err == nil {
		state := d.tryLock(file)
		isStale = os.SameFile(info, opened) && (state == lockAcquired || state == lockUnsupported && isStale)
	}
	if !isStale || !isSameEntry(dir, name, info) {
		file.Close()
		return nil, info.ModTime()
	}
	return &tempFile{disk: d, dir: dir, name: name, file: file, info: info}, modTime
}

// isSameEntry reports whether name in dir is the file that info describes.
func isSameEntry(dir *os.Root, name string, info fs.FileInfo) bool {
	current, err := dir.Lstat(name)
	return err == nil && os.SameFile(current, info)
}

// isLinked reports whether t.name still refers to t.file.
func (t *tempFile) isLinked() bool { return isSameEntry(t.dir, t.name, t.info) }

// discard removes and closes t, which may be nil.
func (t *tempFile) discard() error {
	if t == nil {
		return nil
	}
	defer t.file.Close()
	if t.isLinked() {
		if err := removeEntry(t.dir, t.name); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// keep makes discard close t, which may be nil, without removing it.
func (t *tempFile) keep() {
	if t != nil {
		t.info = nil
	}
}

// read returns the state of t, which may be nil.
func (t *tempFile) read() fileState {
	if t == nil {
		return fileState{}
	}
	return readFileState(t.file)
}

// readFileState returns the state of file, which may be nil. After an error, the content is incomplete.
func readFileState(file *os.File) fileState {
	content, _ := io.ReadAll(io.NewSectionReader(file, 0, maxFileSize+1))
	return fileState{file != nil, unsafeString(content)}
}

// write writes content and metadata to t, and does not sync it. The metadata is second, because
// a write clears a setuid bit.
func (t *tempFile) write(content string, metadata fileMetadata) error {
	if err := t.writeAt(content, 0); err != nil {
		return err
	}
	return t.writeMetadata(metadata)
}

// sync syncs t, which may be nil, if it has been written since its last sync.
func (t *tempFile) sync() error {
	if t == nil || !t.isDirty {
		return nil
	}
	t.isDirty = false
	return t.disk.syncIfSupported(t.file, t.name)
}

func (t *tempFile) writeAt(content string, offset int) error {
	t.isDirty = true
	return t.disk.runStep("write", t.name, func() error {
		_, err := t.file.WriteAt(unsafeBytes(content), int64(offset))
		return err
	})
}

// writeMetadata gives t the metadata m, and returns errNeedsInPlace if any is lost.
// If the owner or an attribute is, the group and the others get only the permissions
// that both had, because the same bits could now give access to other users.
func (t *tempFile) writeMetadata(m fileMetadata) error {
	if m.info == nil {
		return nil
	}
	if cmp.Or(m.readErr, copyOwner(t.file, m.info), writeAttributes(t.file, m)) != nil {
		common := m.mode >> 3 & m.mode & 0o7
		t.file.Chmod(m.mode&0o700 | common<<3 | common)
		return errNeedsInPlace
	}
	err := t.disk.runStep("chmod", t.name, func() error { return t.file.Chmod(m.mode) })
	if err == nil || ignoreUnsupported(err) != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if info, err := t.file.Stat(); err == nil && info.Mode() == m.mode {
		return nil // all files on this file system have the same mode
	}
	return errNeedsInPlace
}

// syncFile is replaced in tests.
var syncFile = (*os.File).Sync

func (d *diskStorage) syncIfSupported(f *os.File, name string) error {
	return ignoreUnsupported(d.runStep("sync", name, func() error { return syncFile(f) }))
}

func (d *diskStorage) syncDirectory(dir *os.Root) error {
	return ignoreUnsupported(d.runStep("directory sync", dir.Name(), func() error { return syncRoot(dir) }))
}

func (f *diskFile) syncParent() error { return f.disk.syncDirectory(f.dir) }

// ignoreUnsupported returns err, or nil if it means that the file system lacks an operation.
func ignoreUnsupported(err error) error {
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}

// nameInTempDir returns a file name that identifies path among the backups in os.TempDir.
func nameInTempDir(path string) string {
	return fmt.Sprintf("%016x-%s", computeDigest(path), filepath.Base(path))
}

func (f *diskFile) backupPath() string {
	path := filepath.Join(filepath.Dir(f.path), auxiliaryName(f.name, backupSuffix))
	if pathExists(path) {
		return path
	}
	path = filepath.Join(os.TempDir(), auxiliaryName(nameInTempDir(f.path), backupSuffix))
	if info, err := os.Lstat(path); err == nil && isOwnedByCurrentUser(info) {
		return path
	}
	return ""
}
