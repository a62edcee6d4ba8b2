package hashline

// This file makes a commit of several files on disk atomic across a crash, with a redo
// log: the journal. It is a locked temp file in the root, with these lines:
//
//	its own file ID    so that a copy, such as one in a clone, is invalid
//	an entry per file  written before any file is staged
//	stagedMarker       written and synced after all are staged, before the first rename
//
// It is removed after the last rename, so an unlocked journal means that its process died.
// The next call then commits the staged files if it has stagedMarker, and otherwise
// removes them. Both are idempotent.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	journalName        = auxiliaryPrefix + "commit" + journalSuffix
	journalEntryFormat = "%q %q %s %s %d %q\n"
	stagedMarker       = "staged\n"
)

// A journalEntry is the change to one file. Its paths are relative to the root if they
// are inside it, so that the root may be moved. The staged file is the temp file of path.
type journalEntry struct {
	path, newPath        string // newPath is "" unless the file is renamed
	oldDigest, newDigest string // from fileState.formatDigest
	newDirectoryCount    uint16 // ancestors of the final path that the call creates
	sources              string // the paths of fileWrite.sources, each followed by a NUL
}

var errInterruptedCall = errors.New("another call was interrupted, and must be completed first. Send this call again")

// commit is commitWrites with a journal, if there are several writes and the root is writable.
func (d *diskStorage) commit(ctx context.Context, writes []*fileWrite) (createdDirectories []string, failure *commitError) {
	if len(writes) == 1 {
		return commitWrites(ctx, writes, nil)
	}
	var journal *tempFile
	var content string
	root, err := d.openRoot(d.roots[0].path)
	if err == nil {
		defer root.Close()
		journal, err = d.createTemp(ctx, root, journalName, 0o600)
	}
	if err == nil {
		defer journal.discard()
		content = formatFileID(journal.file, journal.info) + "\n" + d.formatJournalEntries(writes)
		err = journal.writeAt(content, 0)
	}
	if needsInPlaceWrite(err) {
		return commitWrites(ctx, writes, nil)
	} else if err != nil {
		return nil, &commitError{write: writes[0], err: errorf(err, "journal %s: %v", journalName, err)}
	}
	createdDirectories, failure = commitWrites(ctx, writes, func() error {
		return cmp.Or(checkSpareDescriptors(root), journal.writeAt(stagedMarker, len(content)), journal.sync(), d.syncDirectory(root))
	})
	if failure != nil {
		journal.file.Truncate(int64(len(content))) // a crash during the cleanup must not redo the writes
	}
	d.finishWrites(writes)
	return createdDirectories, failure
}

// checkSpareDescriptors returns an error unless the process can open as many descriptors
// as a rename between two directories, or its rollback, has open at once.
func checkSpareDescriptors(dir *os.Root) error {
	for range 4 {
		file, err := dir.Open(".")
		if err != nil {
			return err
		}
		defer file.Close()
	}
	return nil
}

// finishWrites does what must precede the removal of the journal of writes: it removes their
// auxiliary files, and syncs their directories. An error cannot change their outcome.
func (d *diskStorage) finishWrites(writes []*fileWrite) {
	filesByDirectory := map[string][]*diskFile{}
	for _, w := range writes {
		if f := w.file.(*diskFile); f.dir != nil {
			filesByDirectory[filepath.Dir(f.path)] = append(filesByDirectory[filepath.Dir(f.path)], f)
		}
	}
	groups := slices.Collect(maps.Values(filesByDirectory))
	runConcurrently(len(groups), func(i int) {
		for _, f := range groups[i] {
			d.runStep("cleanup", f.name, f.discardAuxiliaryFiles)
		}
		syncRoot(groups[i][0].dir)
	})
}

// formatJournalEntries returns a line for each file of writes.
func (d *diskStorage) formatJournalEntries(writes []*fileWrite) string {
	rootPrefix := d.roots[0].path + string(filepath.Separator)
	var lines strings.Builder
	for i, w := range writes {
		if i > 0 && w.file == writes[i-1].file {
			continue // the rename of an edited file, which the previous entry includes
		}
		old, new := w.getStates()
		e := journalEntry{path: strings.TrimPrefix(w.path, rootPrefix), oldDigest: old.formatDigest(), newDigest: new.formatDigest()}
		final := cmp.Or(w.destination, w.file).(*diskFile)
		if w.destination != nil {
			e.newPath = strings.TrimPrefix(final.path, rootPrefix)
		}
		for dir := filepath.Dir(final.path); final.dir == nil && !pathExists(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			e.newDirectoryCount++
		}
		for _, source := range w.sources {
			e.sources += strings.TrimPrefix(source.path, rootPrefix) + "\x00"
		}
		fmt.Fprintf(&lines, journalEntryFormat, e.path, e.newPath, e.oldDigest, e.newDigest, e.newDirectoryCount, e.sources)
	}
	return lines.String()
}

// isValidJournal reports whether t, which may be nil, is a journal that the current user
// wrote at this path.
func (t *tempFile) isValidJournal() bool {
	if t == nil || t.file == nil || t.name != journalName || !isOwnedByCurrentUser(t.info) {
		return false
	}
	expected := formatFileID(t.file, t.info) + "\n"
	header, _ := io.ReadAll(io.NewSectionReader(t.file, 0, int64(len(expected))))
	return string(header) == expected
}

// parseJournal returns the entries in the content of a valid journal, and whether it has stagedMarker.
func parseJournal(content string) (entries []journalEntry, isStaged bool) {
	for line := range strings.Lines(content) {
		var e journalEntry
		if _, err := fmt.Sscanf(line, journalEntryFormat, &e.path, &e.newPath, &e.oldDigest, &e.newDigest, &e.newDirectoryCount, &e.sources); err == nil {
			entries = append(entries, e)
		}
	}
	return entries, strings.HasSuffix(content, "\n"+stagedMarker)
}

// journalWaitTimeout limits the wait for a commit or a recovery that is in progress.
const journalWaitTimeout = time.Second

func (d *diskStorage) recoverCommit(ctx context.Context, dryRun bool, checkAccess accessChecker) (note string) {
	if len(d.roots) == 0 || !pathExists(filepath.Join(d.roots[0].path, journalName)) || ctx.Err() != nil {
		return ""
	}
	root, err := d.openRoot(d.roots[0].path)
	if err != nil {
		return ""
	}
	defer root.Close()
	journal, modTime := d.claimStaleTemp(root, journalName)
	for start := time.Now(); !modTime.IsZero() && time.Since(start) < journalWaitTimeout && ctx.Err() == nil; {
		time.Sleep(time.Millisecond)
		journal, modTime = d.claimStaleTemp(root, journalName)
	}
	defer journal.discard()
	if !journal.isValidJournal() {
		if dryRun || journal.read() != (fileState{exists: true}) { // an empty one is from a kill just after its creation
			journal.keep()
		}
		return ""
	}
	entries, isStaged := parseJournal(journal.read().content)
	skipped, err := []string(nil), errors.New("this is a dry run")
	if !dryRun {
		skipped, err = d.recoverEntries(context.WithoutCancel(ctx), entries, isStaged, checkAccess)
	}
	if err != nil {
		journal.keep()
	}
	note = "an earlier call that changes " + pluralize(len(entries), "file") + " was interrupted"
	switch {
	case !isStaged:
		return note + " before it wrote any"
	case err != nil:
		return note + ", so only some may have changed. It cannot be completed yet: " + err.Error()
	case skipped == nil:
		return note + ", and has now been completed. Do not send it again"
	}
	return fmt.Sprintf("%s, and has now been completed except for %s, because of a later change or an error. Check %s",
		note, pluralize(len(skipped), "file"), strings.Join(skipped, ", "))
}

// recoverEntries completes entries if isStaged, and removes their auxiliary files. It returns
// the names of those that it left as they are, or an error if a later attempt may succeed.
func (d *diskStorage) recoverEntries(ctx context.Context, entries []journalEntry, isStaged bool, checkAccess accessChecker) (skipped []string, _ error) {
	// resolve returns "" for a path that is not allowed, or that now leads through a link. A grant
	// of Options.AllowOutside has ended with its call, and the hook cannot run under the journal's lock.
	resolve := func(name string, mode openMode) string {
		p, err := d.resolvePath(ctx, name)
		if path := filepath.Clean(p.requested); err == nil && !p.isOutside && strings.EqualFold(path, p.path) && checkAccess(ctx, p, mode) == nil {
			return path
		}
		return ""
	}
	var skippedSources []string // their moved lines may be in no other file
	for _, e := range entries {
		name, isRename, mode := e.path, e.newPath != "", openForEdit
		if e.oldDigest == absentDigest {
			mode = openForCreate
		}
		e.path = resolve(name, mode)
		if isRename {
			e.newPath = resolve(e.newPath, openForCreate)
		}
		err := fs.ErrPermission
		if e.path == "" || isRename && e.newPath == "" {
			name = "(denied)"
		} else {
			err = d.recoverEntry(ctx, e, isStaged && !slices.Contains(skippedSources, name))
			for dir := cmp.Or(e.newPath, e.path); e.newDirectoryCount > 0; e.newDirectoryCount-- {
				dir = filepath.Dir(dir)
				d.removeEmptyDirectories([]string{dir})
			}
		}
		if isTransient(err) {
			return nil, describePathError(name, err)
		}
		if err != nil {
			skipped = append(skipped, formatShortPath(name))
			skippedSources = append(skippedSources, strings.Split(e.sources, "\x00")...)
		}
	}
	return skipped, nil
}

// isTransient reports whether err is a lock timeout or a lack of resources.
func isTransient(err error) bool {
	return errors.Is(err, errLockTimeout) || isDiskFull(err) || errors.Is(err, syscall.EMFILE)
}

// recoverEntry removes the auxiliary files of e, whose paths are resolved. If mayWrite is set, it
// first makes the writes that are still missing. It returns nil only if e is then complete.
func (d *diskStorage) recoverEntry(ctx context.Context, e journalEntry, mayWrite bool) (err error) {
	f, backup, err := d.openForRecovery(ctx, e.path)
	defer func() {
		if isTransient(err) {
			f.temp.keep()
		}
		backup.discard()
		f.close()
	}()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	current, staged, saved := readFileState(f.file), f.temp.read(), backup.read()
	digest, hasBackup := current.formatDigest(), saved.exists && saved.formatDigest() == e.oldDigest
	if !hasBackup {
		backup.keep() // it is from another write
	}
	if e.newPath != "" && !current.exists { // the rename is done
		return d.recoverEntry(ctx, journalEntry{path: e.newPath, newDigest: e.newDigest}, false)
	}
	isTorn := hasBackup && current.exists && isTornWrite(current.content, saved.content, staged.content)
	isWritable := mayWrite && (digest == e.oldDigest || isTorn)
	switch err = nil; {
	case digest == e.newDigest:
	case isWritable && e.newDigest == absentDigest:
		err = commitAndSync(ctx, f, &fileWrite{kind: writeRemove, old: current.content})
	case !isWritable || staged.formatDigest() != e.newDigest:
		err = errConcurrentWrite
	case current.exists: // the same bytes are staged again, so a crash cannot damage them
		err = commitAndSync(ctx, f, &fileWrite{kind: writeReplace, old: current.content, new: staged.content, metadata: f.readMetadata()})
	default:
		err = commitAndSync(ctx, f, &fileWrite{kind: writeCreate, new: staged.content})
	}
	if err != nil && (digest != e.oldDigest || isPartialWrite(err)) {
		backup.keep() // the file may be damaged
	}
	switch {
	case err != nil || e.newPath == "":
		return err
	case !mayWrite:
		return errConcurrentWrite
	}
	return d.recoverRename(ctx, f, e.newPath)
}

// openForRecovery opens and locks the file at path, with its stale temp file as f.temp, and claims
// its backup. f is not nil even if there is an error.
func (d *diskStorage) openForRecovery(ctx context.Context, path string) (f *diskFile, backup *tempFile, err error) {
	f = &diskFile{disk: d, path: path, name: filepath.Base(path)}
	if f.dir, err = d.openRoot(filepath.Dir(path)); err != nil {
		return f, nil, err
	}
	f.temp, _ = d.claimStaleTemp(f.dir, auxiliaryName(f.name, tempSuffix))
	if f.temp != nil && isSameEntry(f.dir, f.name, f.temp.info) { // the kill was within renameNoReplace
		f.discardAuxiliaryFiles()
	}
	if err = f.openLocked(ctx); err == nil || errors.Is(err, fs.ErrNotExist) {
		removeEntry(f.dir, auxiliaryName(f.name, backupTempSuffix))
		backup, _ = d.claimStaleTemp(f.dir, auxiliaryName(f.name, backupSuffix))
	}
	return f, backup, err
}

// recoverRename renames f to newPath.
func (d *diskStorage) recoverRename(ctx context.Context, f *diskFile, newPath string) error {
	destination, err := d.open(ctx, resolvedPath{path: newPath, renameSource: f.path}, openForCreate)
	if err == nil {
		defer destination.close()
		return commitAndSync(ctx, f, &fileWrite{kind: writeRename, destination: destination})
	}
	if existing, _ := os.Lstat(newPath); err == errExists && os.SameFile(existing, f.info) { // the kill was within renameNoReplace
		return removeTarget(f)
	}
	return err
}

// commitAndSync commits w, a write to f, and syncs its directory.
func commitAndSync(ctx context.Context, f *diskFile, w *fileWrite) error {
	w.file = f
	if _, failure := commitWrites(ctx, []*fileWrite{w}, nil); failure != nil {
		return failure.err
	}
	return w.file.syncParent()
}
