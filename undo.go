package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// An undoLog holds the data needed to undo a workspace's most recent calls. The entries
// contain file contents, so the log is never stored on disk.
type undoLog struct {
	mu      sync.Mutex
	entries []*undoEntry // oldest first
	size    int          // total size of entries, in bytes
}

const (
	maxUndoEntries = 100
	maxUndoBytes   = 64 << 20
)

// An undoEntry holds the data needed to undo one committed call.
type undoEntry struct {
	id                 string
	files              []undoFile // in commit order
	createdDirectories []string   // outermost first
	batchDigest        uint64     // 0 unless a model sent the call
	size               int
}

// An undoFile records a call's change to one file. It does not reference the call's
// fileSnapshots, which would keep their line indexes and histories in memory.
type undoFile struct {
	path, requestedPath       string
	newPath, requestedNewPath string // set only if the file was renamed
	created, deleted          bool
	old, new                  string       // content before and after the call; both empty if the file was only renamed
	newDigest                 uint64       // digest of the content after the call; set only if the file was renamed
	metadata                  fileMetadata // before the call; set only if the call deleted the file or replaced its metadata
	diff                      []lineChange // nil if the diff must be computed from old and new
	bulk                      bool         // every change came from an edit that replaces all matches
	sources                   []int        // indexes in undoEntry.files of the files from which lines were moved to this file
}

// newUndoEntry returns the entry for changes, which are in commit order.
func newUndoEntry(changes []*fileChange, batchDigest uint64) *undoEntry {
	entry := &undoEntry{batchDigest: batchDigest}
	for _, c := range changes {
		f := undoFile{
			path: c.file.path.path, requestedPath: c.file.requestedPath,
			created: c.file.isNew, deleted: c.deletes,
			bulk: len(c.diff) > 0 && !slices.ContainsFunc(c.diff, func(change lineChange) bool { return !change.bulk }),
		}
		if c.newRaw != c.file.raw {
			f.old, f.new = c.file.raw, c.newRaw
		}
		if c.deletes || c.metadata.info != c.file.metadata.info {
			f.metadata = c.file.metadata
		}
		if c.renameTo != nil {
			f.newPath, f.requestedNewPath = c.renameTo.path.path, c.renameTo.requestedPath
			f.newDigest = computeDigest(c.newRaw)
		}
		if c.origin == originEdit && c.unformatted == nil {
			f.diff = c.diff
		}
		for _, source := range c.sources {
			if i := slices.IndexFunc(changes, func(other *fileChange) bool { return other.file == source }); i >= 0 {
				f.sources = append(f.sources, i)
			}
		}
		entry.files = append(entry.files, f)
		entry.size += len(f.old) + len(f.new) + capacityBytes(f.diff)
	}
	return entry
}

const undoLimitReason = "its files have over 64 MiB of old and new content"

// checkDeletions returns an error for an irreversible deletion in changes, in two cases: the
// file is binary, so its content was never displayed; or fromModel and hasUndo are set, but
// undoSize exceeds maxUndoBytes. undoSize is the size of the undoEntry for changes.
func checkDeletions(changes []*fileChange, fromModel, hasUndo bool, undoSize int) error {
	for _, c := range changes {
		switch isBinary := c.file.text == nil; {
		case !c.deletes:
		case !hasUndo && isBinary:
			return &fileError{c.file.requestedPath, errorf(ErrBinary, "a binary file is deleted only if that can be undone, and this workspace has no undo")}
		case hasUndo && undoSize > maxUndoBytes && (fromModel || isBinary):
			return &fileError{c.file.requestedPath, errorf(ErrTooLarge, "deleting it could not be undone, since the call is too large: "+undoLimitReason+". Ask the user to delete it")}
		}
	}
	return nil
}

// add stores entry under a new random id, and returns the id. It evicts the oldest entries
// while the log exceeds maxUndoEntries or maxUndoBytes. If entry.size exceeds maxUndoBytes, it
// stores nothing and returns "".
func (l *undoLog) add(entry *undoEntry) string {
	if entry.size > maxUndoBytes {
		return ""
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for entry.id == "" || l.findIndex(entry.id) >= 0 {
		entry.id = string(appendHash(appendHash(nil, uint16(rand.Uint32()), longHashLength), uint16(rand.Uint32()), shortHashLength))
	}
	l.entries = append(l.entries, entry)
	l.size += entry.size
	for len(l.entries) > maxUndoEntries || l.size > maxUndoBytes {
		l.removeAt(0)
	}
	return entry.id
}

// get returns the entry with id, or nil.
func (l *undoLog) get(id string) *undoEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.findIndex(id); i >= 0 {
		return l.entries[i]
	}
	return nil
}

func (l *undoLog) remove(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := l.findIndex(id); i >= 0 {
		l.removeAt(i)
	}
}

func (l *undoLog) findIndex(id string) int {
	id = strings.ToUpper(id)
	return slices.IndexFunc(l.entries, func(entry *undoEntry) bool { return entry.id == id })
}

func (l *undoLog) removeAt(i int) {
	l.size -= l.entries[i].size
	l.entries = slices.Delete(l.entries, i, i+1)
}

const undoAdvice = "Edit the lines by their anchors instead"

func newUnknownUndoIDError(id string) error {
	return errorf(ErrStale, "no edit has the id %.20q: it has been undone, is too old, or was made by another process. "+undoAdvice, id)
}

// prepareUndo looks up the undoEntry for req.edits[0].ID, selects its files, and returns the
// operation that undoes the entry.
func (w *Workspace) prepareUndo(ctx context.Context, req editRequest) (operation, error) {
	entry := w.undoLog.get(req.edits[0].ID)
	if entry == nil {
		return operation{}, newUnknownUndoIDError(req.edits[0].ID)
	}
	namedPath, _ := w.resolvePath(ctx, req.path) // the zero value if req.path cannot be resolved
	first := entry.files[0]
	editsOnlyNamedPath := len(entry.files) == 1 && first.path == namedPath.path && !first.created && first.newPath == ""
	if !req.manyFiles && !editsOnlyNamedPath {
		return operation{}, invalidf("in this workspace an undo can change only the file in its file_path, and cannot delete or rename it")
	}
	selector := newFileSelector(ctx, w)
	selector.isUnlimited = true
	for _, f := range entry.files {
		if err := selector.selectForUndo(f); err != nil {
			return operation{}, err
		}
	}
	return operation{selector.files, func(ctx context.Context, files []*fileSnapshot) (*changeSet, error) {
		if w.undoLog.get(entry.id) != entry { // a concurrent call has already undone entry
			return nil, newUnknownUndoIDError(entry.id)
		}
		set, err := planUndo(ctx, req, entry, files)
		if err == nil {
			set.primary = max(slices.IndexFunc(set.changes, func(c fileChange) bool { return c.file.path.path == namedPath.path }), 0)
		}
		return set, err
	}}, nil
}

// selectForUndo appends to s.files a request for f's current path and, if the file was
// renamed, a second request for its former path.
func (s *fileSelector) selectForUndo(f undoFile) error {
	file, err := s.selectRecorded(cmp.Or(f.newPath, f.path), cmp.Or(f.requestedNewPath, f.requestedPath), f.selectAccessMode())
	if err != nil {
		return err
	}
	if file.mode == openForCreate && !f.deleted {
		file.mode = openForEdit
	}
	if f.newPath == "" {
		return nil
	}
	formerName, err := s.selectNewName(file, f.path)
	if err == nil {
		formerName.requestedPath = f.requestedPath
	}
	return err
}

// selectAccessMode returns the access that undoing f needs to the file's current path.
func (f undoFile) selectAccessMode() openMode {
	switch {
	case f.deleted, f.created, f.addsPrivateKey(): // planFileUndo requires the content f.new, so no secret is disclosed
		return openForCreate
	case f.old == f.new:
		return openForRename
	}
	return openForEdit
}

// addsPrivateKey reports whether f is an edit that made its file a secret.
func (f undoFile) addsPrivateKey() bool {
	hasKey := func(content string) bool { return checkNoPrivateKey(unsafeBytes(content), nil) != nil }
	return f.newPath == "" && hasKeyExtension(filepath.Base(f.path)) && hasKey(f.new) && !hasKey(f.old)
}

// selectRecorded appends to s.files, and returns, a request for path, which was a resolved path at the
// time of an earlier call.
func (s *fileSelector) selectRecorded(path, requestedPath string, mode openMode) (*fileRequest, error) {
	file, err := s.register(path, mode)
	switch {
	case err != nil:
		return nil, err
	case s.findSameFile(file.path) != nil:
		return nil, &fileError{requestedPath, errorf(ErrStale, "it has become a link to another file of that call. "+undoAdvice)}
	case file.path.path != path:
		return nil, &fileError{requestedPath, errorf(ErrStale, "it, or a directory above it, has become a link. "+undoAdvice)}
	}
	file.requestedPath = requestedPath
	s.files = append(s.files, file)
	return file, nil
}

// planUndo returns the changes that undo entry. files must be in the order that selectForUndo produces.
func planUndo(ctx context.Context, req editRequest, entry *undoEntry, files []*fileSnapshot) (*changeSet, error) {
	changes, rejected := make([]fileChange, len(entry.files)), rejections{}
	var blocked []*resolvedEdit
	for i, f := range entry.files {
		file := files[0]
		c, err := planFileUndo(ctx, f, file)
		if errors.As(err, new(*conflict)) {
			e := &resolvedEdit{boundEdit: boundEdit{Edit: &req.edits[0], source: file}, hasValidAnchors: true}
			blocked = append(blocked, e)
			rejected.add(e, err)
		} else if err != nil {
			return nil, &fileError{file.requestedPath, err}
		}
		if files = files[1:]; f.newPath != "" {
			c.renameTo, files = files[0], files[1:]
		}
		for k := range c.diff {
			c.diff[k].bulk = f.bulk // keeps the reply as brief as the reply to the original edit
		}
		changes[i] = c
	}
	if len(blocked) > 0 {
		return &changeSet{refusal: newRefusal(blocked, rejected, req.maxBytes)}, nil
	}
	for i, f := range entry.files {
		for _, source := range f.sources { // an undo moves the lines back, so reverse each dependency
			changes[source].sources = append(changes[source].sources, changes[i].file)
		}
	}
	notes := []string{"this undid edit " + entry.id}
	changes[0].report.diffNotes = notes // a full diff does not print changeSet.notes
	return &changeSet{changes: changes, notes: notes, undone: []*undoEntry{entry}, isUndoable: true}, nil
}

// planFileUndo returns the change to file that undoes f, apart from any rename.
func planFileUndo(ctx context.Context, f undoFile, file *fileSnapshot) (fileChange, error) {
	c := newFileChange(file)
	if f.metadata.info != nil {
		c.metadata = f.metadata
	}
	switch {
	case f.created && file.raw == f.new:
		return c.withDeletion(), nil
	case f.deleted:
	case f.newPath != "" && !isDerivedFrom(file, f.newDigest):
		return c, newConflict(reasonUndoBlocked, 0, "%s may no longer be the file that the call renamed. If it is, use rename_file", formatShortPath(file.requestedPath))
	case f.old == f.new && !f.created:
		return c, nil
	case file.raw == f.new:
	case f.created || file.text == nil || f.addsPrivateKey():
		return c, newConflict(reasonUndoBlocked, 0, "%s has changed since that call, so undoing it would destroy later work", formatShortPath(file.requestedPath))
	default:
		partial, err := planPartialUndo(ctx, f, file)
		partial.metadata = c.metadata
		return partial, err
	}
	c.origin = originRestore
	return c.withContent(f.old), nil
}

// isDerivedFrom reports whether file derives from the version with digest: file has the same
// content, or differs only by own edits, or retains at least half of that version's lines.
// Inode numbers are not compared, because a rewrite changes the inode and a new file may reuse
// one.
func isDerivedFrom(file *fileSnapshot, digest uint64) bool {
	version := file.history.findByDigest(digest)
	if file.text == nil || version == noVersion {
		return computeDigest(file.raw) == digest
	}
	if path, ok := file.history.pathFrom(version); ok && !slices.ContainsFunc(path, versionEdge.isExternal) {
		return true
	}
	lineCount, keptCount := file.history.versions[version].lineCount, 0
	for line := range lineCount {
		if relocateLine(file.history, version, line).status == linePresent {
			keptCount++
		}
	}
	return 2*keptCount >= max(lineCount, 1)
}

// Revert restores the files to their state before batches, which are the results of earlier calls,
// oldest first. It writes all files or none. Like an [OpUndo] of each batch, newest first, it keeps
// unrelated changes, and it fails with [ErrStale] if it would overwrite any other change.
//
// Revert needs only the batches, so it is independent of [Options.NoUndo] and of the limits of
// undo. They may come from another workspace on the same root, or from JSON; their paths pass
// every guard of w. Nil batches and files are skipped, as is a created file that is already gone.
// The result describes the net change to each file, and can itself be reverted.
func (w *Workspace) Revert(ctx context.Context, batches ...*Batch) (*Batch, error) {
	result, err := w.runRequest(ctx, editRequest{maxBytes: w.opts.MaxBytes}, func(ctx context.Context, _ editRequest) (operation, error) {
		return w.prepareRevert(ctx, batches)
	})
	if err != nil {
		return nil, unwrapVeto(err)
	}
	return &result.Batch, nil
}

// prepareRevert selects every path in batches, and returns the operation that reverts them.
func (w *Workspace) prepareRevert(ctx context.Context, batches []*Batch) (operation, error) {
	var entries []*undoEntry // newest first
	selector := newFileSelector(ctx, w)
	selector.isUnlimited = true
	for i, batch := range slices.Backward(batches) {
		if batch == nil {
			continue
		}
		entry, err := convertBatch(batch)
		if err != nil {
			return operation{}, errorf(err, "batches[%d]: %v", i, err)
		}
		for _, f := range entry.files {
			err := selector.selectForRevert(cmp.Or(f.newPath, f.path), f.selectAccessMode())
			if err == nil && f.newPath != "" {
				err = selector.selectForRevert(f.path, openForEdit)
			}
			if err != nil {
				return operation{}, err
			}
		}
		entries = append(entries, entry)
	}
	return operation{selector.files, func(ctx context.Context, files []*fileSnapshot) (*changeSet, error) {
		reverted, err := simulateUndo(ctx, entries, files)
		if err != nil {
			return nil, err
		}
		return &changeSet{changes: planNetChanges(files, reverted), undone: entries, isUndoable: true}, nil
	}}, nil
}

// selectForRevert checks access to path for mode and, unless s.files has a request for path, appends
// one. The file need not exist. It skips a path that cannot be a file, since it is a directory or is
// under a file.
func (s *fileSelector) selectForRevert(path string, mode openMode) error {
	if file := s.byResolved[path]; file != nil {
		if hasKeyExtension(file.path.name) {
			mode = openForCreate // only the newest call of path applies to the current content
		}
		return wrapFileError(path, s.workspace.checkAccess(s.ctx, file.path, mode))
	}
	if i := slices.IndexFunc(s.files, func(file *fileRequest) bool { return isCaseOnlyRename(file.path.path, path) }); i >= 0 {
		_, err := s.selectNewName(s.files[i], path)
		return err
	}
	info, err := s.workspace.storage.lstat(s.ctx, path)
	isMissing := errors.Is(err, fs.ErrNotExist)
	if err == nil && info.IsDir() || !isMissing && errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	file, err := s.selectRecorded(path, path, mode)
	if err != nil {
		return err
	}
	if file.path.name != nameFromFileSystemRoot(path) {
		file.requestedPath = file.path.name
	}
	if isMissing {
		file.mode = openForCreate
	} else if mode == openForCreate {
		file.mode = openForEdit
	}
	return nil
}

// simulateUndo undoes entries in order, in memory, starting from files. It maps each path that
// then has a file to a snapshot, whose path.path is the file's path in files, or "" if it had been deleted.
//
// Only the first undo of a file's content uses the ledger. To the ledger, a line that an undo restores
// is a new line, which would block the undo of the call that first wrote it.
func simulateUndo(ctx context.Context, entries []*undoEntry, files []*fileSnapshot) (map[string]*fileSnapshot, error) {
	loaded, existing := map[string]*fileSnapshot{}, map[string]*fileSnapshot{}
	for _, file := range files {
		if loaded[file.path.path] = file; !file.isNew {
			existing[file.path.path] = file
		}
	}
	getLoaded := func(path string) *fileSnapshot { return cmp.Or(loaded[path], &fileSnapshot{requestedPath: path}) }
	newStaleError := func(path string, cause error, message string) error {
		return &fileError{getLoaded(path).requestedPath, errorf(errors.Join(ErrStale, cause), "%s", message)}
	}
	errorsByPath := map[string]error{} // a missing file is no error if an older entry created it
	for _, entry := range entries {
		for _, f := range entry.files {
			path := cmp.Or(f.newPath, f.path)
			file := existing[path]
			switch {
			case file == nil && !f.deleted:
				err := cmp.Or(errorsByPath[path], newStaleError(path, fs.ErrNotExist, "it has been deleted or renamed since the call that is to be reverted"))
				if delete(errorsByPath, path); !f.created {
					errorsByPath[f.path] = err
				}
				continue
			case existing[f.path] != nil && (f.deleted || f.newPath != ""):
				return nil, newStaleError(f.path, fs.ErrExist, "another file has that name, so the former file cannot be restored")
			case f.deleted:
				file = newSimulatedFile(getLoaded(path), fileChange{}, &fileHistory{})
				file.path.path = ""
			case f.newPath != "" && file.history.findByDigest(f.newDigest) == noVersion: // isDerivedFrom needs that version
				renamed := newSimulatedFile(file, fileChange{newRaw: f.new}, &fileHistory{})
				file = newSimulatedFile(file, newFileChange(file), renamed.history)
			}
			c, err := planFileUndo(ctx, f, file)
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return nil, err
			}
			if c.newRaw != file.raw || c.metadata.info != file.metadata.info {
				file = newSimulatedFile(file, c, &fileHistory{})
			}
			if delete(existing, path); !c.deletes {
				existing[f.path] = file
			}
		}
	}
	for path := range existing {
		if loaded[path] == nil {
			errorsByPath[path] = newStaleError(path, fs.ErrExist, "it has become a directory, or a directory above it has become a file")
		}
	}
	if len(errorsByPath) > 0 {
		return nil, errorsByPath[slices.Min(slices.Collect(maps.Keys(errorsByPath)))]
	}
	return existing, nil
}

// newSimulatedFile returns a snapshot with the names of file, and the content and metadata that c
// results in. It makes that content the current version of history.
func newSimulatedFile(file *fileSnapshot, c fileChange, history *fileHistory) *fileSnapshot {
	simulated := &fileSnapshot{requestedPath: file.requestedPath, path: file.path, raw: c.newRaw, text: c.newText, metadata: c.metadata, history: history}
	if simulated.text == nil {
		simulated.text, _ = parseText(c.newRaw)
	}
	if simulated.text != nil {
		history.syncTo(simulated.text)
		simulated.textCache = newTextCache(simulated.text, history)
	}
	return simulated
}

// planNetChanges returns the changes that turn files into reverted, the result of simulateUndo. A file
// is renamed if its current path becomes free and its former path is free. The changes have no
// sources, since moves in several calls may form a cycle, and the caller's batches have every line.
func planNetChanges(files []*fileSnapshot, reverted map[string]*fileSnapshot) (changes []fileChange) {
	isRenamed := func(final *fileSnapshot) bool { return final.path.path != "" && reverted[final.path.path] == nil }
	renameTo := map[string]*fileSnapshot{}
	for _, file := range files {
		if final := reverted[file.path.path]; file.isNew && final != nil && isRenamed(final) {
			renameTo[final.path.path] = file
		}
	}
	for _, file := range files {
		c := newFileChange(file)
		c.renameTo = renameTo[file.path.path]
		switch final := reverted[c.finalFile().path.path]; {
		case file.isNew && (final == nil || isRenamed(final)):
			continue
		case final == nil:
			c = c.withDeletion()
		default:
			c = c.withContent(final.raw)
			c.metadata, c.origin = final.metadata, originRestore
		}
		if c.needsWrite() {
			changes = append(changes, c)
		}
	}
	return changes
}

// toRecord returns the data that Revert needs about f, a file of entry, besides an ApplyResult's
// exported fields.
func (f undoFile) toRecord(entry *undoEntry) *undoRecord {
	record := &undoRecord{Digest: entry.batchDigest, Diff: f.diff, metadata: f.metadata}
	for dir := filepath.Dir(cmp.Or(f.newPath, f.path)); slices.Contains(entry.createdDirectories, dir); dir = filepath.Dir(dir) {
		record.NewDirectoryCount++
	}
	if f.metadata.info != nil {
		record.Access = &fileAccess{Mode: f.metadata.mode.Perm(), Group: getGroupID(f.metadata.info)}
		record.Access.ACL = []byte(f.metadata.attributes[aclAttribute])
	}
	return record
}

// convertBatch returns the undoEntry for batch.
func convertBatch(batch *Batch) (*undoEntry, error) {
	entry := &undoEntry{id: batch.ID}
	for _, r := range batch.listChanges() {
		if r.undo == nil {
			return nil, invalidf("%s has no data for Revert. Pass a Batch that a call returned, or that was decoded from JSON with a Version", formatShortPath(r.Path))
		}
		f := undoFile{path: r.Path, created: r.Created, deleted: r.Deleted, old: r.Old, new: r.New, metadata: r.undo.metadata, diff: r.undo.Diff}
		if source := r.renamedFrom; source != nil {
			f.path, f.newPath, f.old, f.created, f.newDigest = source.Path, r.Path, source.Old, false, computeDigest(r.New)
		}
		if len(f.old) > maxFileSize {
			return nil, &fileError{r.Path, errTooLarge}
		}
		if f.metadata.info == nil && r.undo.Access != nil {
			var err error
			if f.metadata, err = r.undo.Access.toMetadata(); err != nil {
				return nil, err
			}
		}
		for i, dir := 0, filepath.Dir(r.Path); i < r.undo.NewDirectoryCount && dir != filepath.Dir(dir); i, dir = i+1, filepath.Dir(dir) {
			entry.createdDirectories = append(entry.createdDirectories, dir)
		}
		entry.files, entry.batchDigest = append(entry.files, f), r.undo.Digest
	}
	return entry, nil
}

// toMetadata returns the metadata for a file that is restored from JSON. That is untrusted input, so
// the file belongs to this process and has no setuid or setgid bit. If that changes its group, the
// group and the others get only the permissions that both had.
func (a *fileAccess) toMetadata() (fileMetadata, error) {
	reader, writer, err := os.Pipe() // a portable source of a FileInfo that has this process's user and group
	if err != nil {
		return fileMetadata{}, err
	}
	defer reader.Close()
	defer writer.Close()
	m := fileMetadata{mode: a.Mode.Perm()}
	if a.Group != os.Getegid() {
		common := m.mode >> 3 & m.mode & 0o7
		m.mode = m.mode&0o700 | common<<3 | common
	}
	const minACLBytes = 20 // the header of a Windows security descriptor; a POSIX ACL is longer
	if len(a.ACL) >= minACLBytes {
		m.attributes = map[string]string{aclAttribute: string(a.ACL)}
	}
	m.info, err = reader.Stat()
	return m, err
}

// An undoPlanner undoes an edit in a file that has changed since, like a three-way
// merge whose base is the edit's result.
type undoPlanner struct {
	before, after *text // the edit's input and result
	file          *fileSnapshot
	history       *fileHistory // a history whose current version is file.text
	afterVersion  int          // the index of after in history
}

// planPartialUndo returns the change to file that undoes f and keeps later changes. It returns
// a conflict if the lines that f inserted, or the neighbors of the lines that f deleted, have
// changed.
func planPartialUndo(ctx context.Context, f undoFile, file *fileSnapshot) (fileChange, error) {
	before, beforeErr := parseText(f.old)
	after, afterErr := parseText(f.new)
	if err := cmp.Or(beforeErr, afterErr); err != nil {
		return fileChange{}, err
	}
	u := &undoPlanner{before, after, file, file.history, file.history.findByDigest(computeDigest(after.raw))}
	if u.afterVersion == noVersion { // the version was evicted, so align the two texts directly
		u.history, u.afterVersion = &fileHistory{}, 0
		u.history.syncTo(after)
		u.history.syncTo(file.text)
	}
	diff, origin := f.diff, originEdit
	if !isPlausibleDiff(diff, before, after) {
		diff, origin = diffTexts(before, after), originRestore
	}
	plan, err := u.planHunks(mergeAdjacentChanges(diff))
	if err != nil {
		return fileChange{}, err
	}
	result, err := filePlans{}.splice(ctx, plan)
	result.change.origin = origin
	return result.change, err
}

// isPlausibleDiff reports whether diff is not empty, and its ranges are in order and leave gaps of
// equal length in before and after. A diff that was decoded from JSON may have any ranges.
func isPlausibleDiff(diff []lineChange, before, after *text) bool {
	oldEnd, newEnd := 0, 0
	for _, c := range diff {
		isSorted := slices.IsSorted([]int{oldEnd, c.old.lo, c.old.hi, before.lineCount()}) && slices.IsSorted([]int{newEnd, c.new.lo, c.new.hi})
		if !isSorted || c.old.lo-oldEnd != c.new.lo-newEnd {
			return false
		}
		oldEnd, newEnd = c.old.hi, c.new.hi
	}
	return len(diff) > 0 && before.lineCount()-oldEnd == after.lineCount()-newEnd
}

// mergeAdjacentChanges returns diff with adjacent changes joined, so that each has unchanged neighbors.
func mergeAdjacentChanges(diff []lineChange) (merged []lineChange) {
	for group := range groupAdjacent(diff, func(a, b lineChange) bool { return a.new.hi == b.new.lo }) {
		c, last := group[0], group[len(group)-1]
		c.old.hi, c.new.hi = last.old.hi, last.new.hi
		merged = append(merged, c)
	}
	return merged
}

// planHunks returns a plan with a hunk that restores the old lines of each change in diff.
func (u *undoPlanner) planHunks(diff []lineChange) (*filePlan, error) {
	current := u.file.text
	plan := &filePlan{file: u.file, finalNewlineOf: current, estimatedSize: len(u.before.raw)}
	isReencoded := !isASCII(current.body) && current.isLegacyEncoding() != u.before.isLegacyEncoding()
	hasOtherSeparator := current.separator != u.before.separator && min(u.before.lineCount(), current.lineCount()) > 1
	for i, c := range diff {
		lines, isIntact := u.findCurrentLines(c.new)
		if !isIntact && c.new.len() == 0 {
			available := u.after.allLines() // excludes the other changes and their neighbors
			if i > 0 {
				available.lo = diff[i-1].new.hi + 1
			}
			if i+1 < len(diff) {
				available.hi = diff[i+1].new.lo - 1
			}
			c = u.widenByBlankLines(c, available)
			lines, isIntact = u.findBetweenNeighbors(c.new)
			isIntact = isIntact && lines.len() < c.new.len() && isBlank(current.slice(lines.lo, lines.hi))
		}
		h := hunk{lineChange{kind: changeInserted, old: lines}, orderReplacedRange, nil, u.before.slice(c.old.lo, c.old.hi)}
		if !isIntact || hasOtherSeparator || isReencoded && !isASCII(h.body) {
			return nil, u.newConflict(diff[i].old, lines)
		}
		if err := u.checkContextConflicts(lines, c.old.len()); err != nil {
			return nil, err
		}
		if lines.len() == 0 {
			h.order = orderBeforeNext
		}
		plan.hunks = append(plan.hunks, h)
		endsFile := c.new.hi == u.after.lineCount() && lines.hi == current.lineCount()
		if endsFile && current.lacksLineEnding(current.body) == u.after.lacksLineEnding(u.after.body) {
			plan.finalNewlineOf = u.before
		}
	}
	slices.SortStableFunc(plan.hunks, compareHunks) // a later move may have reordered the changed lines
	for i := 1; i < len(plan.hunks); i++ {
		if lines := plan.hunks[i].old; lines.lo < plan.hunks[i-1].old.hi {
			return nil, u.newConflict(lineRange{}, lines)
		}
	}
	return plan, nil
}

// checkContextConflicts checks the context of lines, the current range that the undo replaces with
// restoredCount lines. It returns a conflict if, since u.afterVersion, an external change has renamed
// an enclosing record or, if the line count changes, any change has attached a line to the range.
func (u *undoPlanner) checkContextConflicts(lines lineRange, restoredCount int) error {
	check := func(reason conflictReason, externalOnly bool, readSet ...lineRange) error {
		for _, r := range readSet {
			for _, c := range findChangesSince(u.history, u.afterVersion, r) {
				if c.kind == changeInserted && (c.external || !externalOnly) {
					return withLines(newConflict(reason, c.new.lo, conflictMessages[reason]+". "+undoAdvice, c.new.lo+1), c.new, lines)
				}
			}
		}
		return nil
	}
	if err := check(reasonRecordRenamed, true, findRecordNames(u.file.records(), lines.lo-1+min(lines.len(), 1))...); err != nil || lines.len() == restoredCount {
		return err
	}
	return check(reasonAttachedLine, false, findAttachedAbove(u.file.text, lines), findAttachedBelow(u.file.text, lines))
}

// newConflict returns the conflict for oldLines, a range of u.before that cannot be restored
// at currentLines. The message quotes oldLines, since those lines may never have been
// displayed. Each quoted line has a prefix that no row or note has.
func (u *undoPlanner) newConflict(oldLines, currentLines lineRange) error {
	const maxQuotedBytes = 4000
	message := formatShortPath(u.file.path.name) + " has changed since that call, at or next to its lines. " + undoAdvice
	var quoted []string
	for i, size := oldLines.lo, 0; i < oldLines.hi && size < maxQuotedBytes; i++ {
		line, _ := truncateLine(u.before.line(i), maxDisplayedLineBytes, 0)
		quoted, size = append(quoted, "| "+line), size+len(line)+3
	}
	if len(quoted) > 0 {
		message += fmt.Sprintf(". It replaced this text:\n%s\n[That is %d of %s]", strings.Join(quoted, "\n"), len(quoted), pluralize(oldLines.len(), "line"))
	}
	return withLines(newConflict(reasonUndoBlocked, currentLines.lo, "%s", message), currentLines)
}

// relocate maps line, an index in u.after, to its current index. It returns -1 if the line is
// no longer present.
func (u *undoPlanner) relocate(line int) int {
	if position := relocateLine(u.history, u.afterVersion, line); position.status == linePresent {
		return position.line
	}
	return -1
}

// findCurrentLines maps lines, a range of u.after, to the current version. isIntact reports
// whether the lines are still contiguous and byte-identical or, for an empty range, whether
// its two neighbors are still adjacent.
func (u *undoPlanner) findCurrentLines(lines lineRange) (_ lineRange, isIntact bool) {
	if lines.len() == 0 {
		between, isIntact := u.findBetweenNeighbors(lines)
		return between, isIntact && between.len() == 0
	}
	first, current := u.relocate(lines.lo), u.file.text
	if first < 0 {
		return lines, false
	}
	found := lines.shift(first - lines.lo)
	if found.hi > current.lineCount() || u.relocate(lines.hi-1) != found.hi-1 {
		return found, false
	}
	expected, actual := u.after.slice(lines.lo, lines.hi), current.slice(found.lo, found.hi)
	if u.after.lacksLineEnding(expected) && found.hi < current.lineCount() {
		actual = current.trimLineEnding(actual) // a later append added a line ending to the last line
	}
	return found, actual == expected
}

// findBetweenNeighbors returns the current range between lines lines.lo-1 and lines.hi of
// u.after. isIntact reports whether both neighbors are still present, with unchanged
// indentation and line endings.
func (u *undoPlanner) findBetweenNeighbors(lines lineRange) (between lineRange, isIntact bool) {
	current := u.file.text
	isUnchanged := func(afterLine, currentLine int) bool {
		if currentLine < 0 {
			return false
		}
		a, b := u.after.lineEndingNear(afterLine), current.lineEndingNear(currentLine)
		return leadingWhitespace(u.after.line(afterLine)) == leadingWhitespace(current.line(currentLine)) && (a == b || a == "" || b == "")
	}
	between, isIntact = current.allLines(), true
	if lines.lo > 0 {
		between.lo = u.relocate(lines.lo-1) + 1
		isIntact = isUnchanged(lines.lo-1, between.lo-1)
	}
	if lines.hi < u.after.lineCount() {
		between.hi = u.relocate(lines.hi)
		isIntact = isIntact && isUnchanged(lines.hi, between.hi)
	}
	if !isIntact || between.len() < 0 {
		nearest := max(between.lo, min(between.hi, lines.lo))
		return lineRange{nearest, nearest}, false
	}
	return between, true
}

// widenByBlankLines extends c, a deletion, over the adjacent blank lines within available.
// Deleting a definition leaves two consecutive blank lines, which a formatter may collapse
// into one; that must not block the undo.
func (u *undoPlanner) widenByBlankLines(c lineChange, available lineRange) lineChange {
	for available.contains(c.new.lo-1) && isBlank(u.after.line(c.new.lo-1)) {
		c.old.lo, c.new.lo = c.old.lo-1, c.new.lo-1
	}
	for available.contains(c.new.hi) && isBlank(u.after.line(c.new.hi)) {
		c.old.hi, c.new.hi = c.old.hi+1, c.new.hi+1
	}
	return c
}
