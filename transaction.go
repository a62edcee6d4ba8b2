package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// Every write is a transaction, in stages that each return a value:
//
//	load     lock and read the files                        []*fileSnapshot
//	plan     an operation: edits, undo, Revert or WriteFile []fileChange, or a refusal
//	hooks    Options.Format, BeforeWrite, then Approve      []fileChange
//	commit   stage all files, then rename all or roll back
//	record   update the ledger, and render the reply        *editResult

// An operation lists the files that a transaction loads, and plans the changes to those files.
type operation struct {
	files []*fileRequest
	// plan receives one snapshot for each element of files, in the same order.
	plan func(context.Context, []*fileSnapshot) (*changeSet, error)
}

// A fileRequest is a file for a transaction to lock and load.
type fileRequest struct {
	requestedPath string // the path as given by the caller
	path          resolvedPath
	mode          openMode
	allowsBinary  bool
	isNewName     bool        // path is the destination of a rename, which is reserved but not loaded
	isRemoved     bool        // the call deletes or renames the file
	info          fs.FileInfo // a cache for fileSelector.findSameFile
}

// A changeSet is the result of an operation's plan.
type changeSet struct {
	changes []fileChange // in the order in which the call names the files
	primary int          // index of the change whose result Apply returns
	notes   []string     // reply notes that are not specific to one file
	refusal *refusal     // if not nil, there are no changes

	edits  []*resolvedEdit // the edits that produced changes or refusal
	batch  uint64          // digest of edits if a model sent them; otherwise 0
	undone []*undoEntry    // the calls that changes reverts

	formats      bool // whether to run Options.Format on changes
	checksSyntax bool
	isUndoable   bool
}

// A fileError is an error about one file of a call that is not attributable to a specific
// edit.
type fileError struct {
	requestedPath string
	err           error
}

// wrapFileError returns err as a fileError, or nil if err is nil.
func wrapFileError(requestedPath string, err error) error {
	if err == nil {
		return nil
	}
	return &fileError{requestedPath, err}
}

func (e *fileError) Error() string { return describePathError(e.requestedPath, e.err).Error() }
func (e *fileError) Unwrap() error { return e.err }

// runTransaction runs the operation that prepare returns until it commits or fails, at most
// maxAttempts times.
//
// Hooks run with no lock held. The transaction restarts after running hooks and after a
// concurrent write, and commits only changes that the hooks have already processed.
func (w *Workspace) runTransaction(ctx context.Context, req editRequest, prepare func(context.Context, editRequest) (operation, error)) (*editResult, error) {
	hooks := &hookResults{formatted: map[formatInput]formatOutput{}, accepted: map[approvalKey]bool{}}
	retryErr, pending := errConcurrentWrite, hookCalls{}
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		op, err := prepare(ctx, req)
		if err != nil {
			return nil, err
		}
		var result *editResult
		result, pending, err = w.attemptTransaction(ctx, req, op, hooks, pending)
		switch {
		case errors.Is(err, errConcurrentWrite):
			retryErr, err = err, sleepWithBackoff(ctx, attempt)
		case err == nil && !pending.isEmpty():
			err = hooks.run(ctx, w.opts, pending)
			// A hook may wait for minutes, during which any path may become a link.
			if _, hasLinks := w.opts.FS.(fs.ReadLinkFS); hasLinks || w.opts.FS == nil {
				getCallCache(ctx).lookups.Clear()
			}
		default:
			return result, err
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, retryErr
}

// attemptTransaction runs op on the current versions of op.files. If hooks lacks results for
// the planned changes, it writes nothing and returns the required hook calls in pending.
// previous lists the hook calls that were made since the last attempt.
func (w *Workspace) attemptTransaction(ctx context.Context, req editRequest, op operation, hooks *hookResults, previous hookCalls) (result *editResult, pending hookCalls, err error) {
	tx := &transaction{workspace: w, skipsLocks: req.skipsLocks, handles: map[*fileSnapshot]fileHandle{}}
	defer func() { result, err = reportStoreError(result, err, tx.close()) }()

	// Load and plan.
	files, err := tx.load(ctx, op.files)
	if err := cmp.Or(err, previous.checkUnchangedDuringFormat(files)); err != nil {
		return nil, pending, err
	}
	set, err := op.plan(ctx, files)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return nil, pending, err
	}
	recordAnchorUses(set.edits)
	reply := w.newReplyOptions(req)
	if set.refusal != nil {
		return nil, pending, reportRefusal(set.refusal, files, reply)
	}

	// Apply the hooks.
	changes := set.changes
	if set.formats && w.opts.Format != nil {
		if changes, pending = hooks.applyFormat(ctx, changes); !pending.isEmpty() || ctx.Err() != nil {
			return nil, pending, ctx.Err()
		}
	}
	changes = w.completeReports(changes, set.checksSyntax)
	order, err := orderForCommit(changes)
	if err != nil {
		return nil, pending, err
	}
	if len(order) > maxChangedFiles && set.undone == nil {
		return nil, pending, errTooManyFiles
	}
	undoEntry := newUndoEntry(order, set.batch)
	isUndoable := set.isUndoable && !w.opts.NoUndo
	if err := checkDeletions(order, req.fromModel, isUndoable, undoEntry.size); err != nil && set.undone == nil {
		return nil, pending, err
	}
	preview := func() *editResult {
		if len(changes) == 0 {
			return &editResult{Batch: Batch{reply: "No change: the files already have this content."}}
		}
		return w.completeResult(ctx, renderPreview(changes, set.primary, reply), undoEntry)
	}
	if req.preview || w.opts.DryRun {
		return preview(), pending, nil
	}
	if len(order) == 0 {
		tx.finishUndo(set.undone, files)
		return preview(), pending, nil
	}
	if pending = hooks.findUnapproved(w.opts, preview); !pending.isEmpty() {
		return nil, pending, nil
	}

	// Commit.
	createdDirectories, err := tx.commit(ctx, order)
	if err != nil {
		tx.obsoleteDirectories = createdDirectories
		return nil, pending, err
	}
	tx.finishUndo(set.undone, files)
	if undoEntry.createdDirectories = createdDirectories; isUndoable {
		if reply.id = w.undoLog.add(undoEntry); reply.id == "" {
			order[0].report.notes = append(order[0].report.notes, "this call has no id and cannot be undone, since "+undoLimitReason)
		}
	}

	// Record and render.
	hashers := recordChanges(changes, set.batch)
	result, issued := renderCommitted(changes, set.primary, set.notes, hashers, reply)
	recordReplyRows(changes, hashers, issued, req.fromModel)
	return w.completeResult(ctx, result, undoEntry), pending, nil
}

// finishUndo removes the calls in undone from the undo log and from the histories of files, so
// that a model may send them again. It schedules the removal of the directories that they created.
func (tx *transaction) finishUndo(undone []*undoEntry, files []*fileSnapshot) {
	for _, entry := range undone {
		tx.workspace.undoLog.remove(entry.id)
		tx.obsoleteDirectories = append(tx.obsoleteDirectories, entry.createdDirectories...)
		for _, file := range files {
			file.history.removeBatch(entry.batchDigest)
		}
	}
	slices.Sort(tx.obsoleteDirectories) // a parent precedes its children
}

// completeResult returns result with the fields that its reply does not depend on: the ID of each
// file, the data for Revert from entry, and the names for Unified.
func (w *Workspace) completeResult(ctx context.Context, result *editResult, entry *undoEntry) *editResult {
	records := map[string]*undoRecord{}
	for _, f := range entry.files {
		records[cmp.Or(f.newPath, f.path)] = f.toRecord(entry)
	}
	result.primary.ID = result.ID
	base := w.findPatchBase(ctx, result.Files)
	for _, r := range result.Files {
		r.ID, r.undo = result.ID, records[r.Path]
		if base != "" {
			r.name = ""
			r.repositoryName, _ = relativePath(base, r.Path)
		}
	}
	return result
}

// findPatchBase returns "" if all of files are inside the root. Otherwise git accepts no path
// relative to the root, so it returns the innermost directory that contains the root and files or,
// if that directory is in a repository, the top of that repository.
func (w *Workspace) findPatchBase(ctx context.Context, files []*ApplyResult) string {
	// resolvedPath.name has this form for every file outside the root.
	if !slices.ContainsFunc(files, func(r *ApplyResult) bool { return r.name == nameFromFileSystemRoot(r.Path) }) {
		return ""
	}
	root, _ := w.storage.resolvePath(ctx, ".")
	base := root.path
	for _, r := range files {
		for _, isInside := relativePath(base, r.Path); !isInside && base != filepath.Dir(base); _, isInside = relativePath(base, r.Path) {
			base = filepath.Dir(base)
		}
	}
	if base == root.path {
		return ""
	}
	repository, _ := findRepositoryRoot(base)
	return cmp.Or(repository, base)
}

func (w *Workspace) newReplyOptions(req editRequest) replyOptions {
	return replyOptions{
		anchorMode:   w.anchorMode,
		maxBytes:     req.maxBytes,
		brief:        w.opts.DiffContext == 0,
		contextLines: max(cmp.Or(w.opts.DiffContext, defaultDiffContext), 0),
		namesFiles:   req.path == "",
	}
}

// reportStoreError combines an attempt's result and err with storeErr, the error from saving
// its histories. storeErr replaces a refusal, whose anchors may be invalid. It never replaces
// a result or a partial write error, because the caller must learn that files were written.
func reportStoreError(result *editResult, err, storeErr error) (*editResult, error) {
	switch {
	case storeErr == nil || isPartialWrite(err):
		return result, err
	case result == nil:
		return nil, storeErr
	}
	noted := *result
	noted.reply += formatNotes([]string{"earlier anchors may no longer work: " + storeErr.Error()}, 0)
	return &noted, nil
}

// A transaction holds the locks and open files of one attempt, until close.
type transaction struct {
	workspace           *Workspace
	skipsLocks          bool // see editRequest
	entries             []*ledgerEntry
	handles             map[*fileSnapshot]fileHandle
	obsoleteDirectories []string // directories that close removes if they are empty
}

// load returns a snapshot for each element of requests. To prevent deadlock, it locks all
// histories and then all files, both in the global order of compareLockOrder.
func (tx *transaction) load(ctx context.Context, requests []*fileRequest) ([]*fileSnapshot, error) {
	w := tx.workspace
	inLockOrder := slices.SortedFunc(slices.Values(requests), func(a, b *fileRequest) int { return compareLockOrder(a.path.path, b.path.path) })
	for _, request := range inLockOrder {
		entry, err := w.ledger.acquire(ctx, request.path.path)
		if err != nil {
			return nil, err
		}
		tx.entries = append(tx.entries, entry)
	}
	snapshots, totalSize := make([]*fileSnapshot, len(requests)), 0
	for i, request := range inLockOrder {
		history := &tx.entries[i].history
		if w.packageLevel && history.isEmpty() && !history.incomplete {
			history = &fileHistory{} // the caller computes anchors with Hash, which a history would contradict
		}
		file, err := tx.loadFile(ctx, request, history)
		if err := cmp.Or(ctx.Err(), err); err != nil {
			return nil, &fileError{request.requestedPath, err}
		}
		if totalSize += len(file.raw); totalSize > maxCallSize {
			return nil, errCallTooLarge
		}
		snapshots[slices.Index(requests, request)] = file
	}
	return snapshots, nil
}

// loadFile opens and reads request.path, and makes its content the current version of history.
func (tx *transaction) loadFile(ctx context.Context, request *fileRequest, history *fileHistory) (*fileSnapshot, error) {
	mode := request.mode
	if tx.skipsLocks && mode != openForCreate {
		mode = openForRead
	}
	handle, err := tx.workspace.storage.open(ctx, request.path, mode)
	if err == errExists && request.isNewName {
		return nil, errRenameTargetExists
	}
	if err != nil {
		return nil, err
	}
	file := &fileSnapshot{
		requestedPath: request.requestedPath, path: request.path, isNew: request.mode == openForCreate,
		history: history, anchors: &anchorResolver{history: history, mode: tx.workspace.anchorMode},
	}
	tx.handles[file] = handle
	if request.isNewName {
		return file, nil
	}
	file.metadata, file.backupPath = handle.readMetadata(), handle.backupPath()
	if request.allowsBinary {
		raw, err := readRawFile(handle.openReader())
		if err != nil {
			return nil, err
		}
		file.raw = unsafeString(raw)
		if file.text, err = parseText(file.raw); err != nil {
			return file, nil
		}
	} else if file.text, err = loadText(handle, history.text); err != nil {
		return nil, withBackupNote(err, file.backupPath)
	}
	history.syncTo(file.text)
	file.raw, file.textCache = file.text.raw, newTextCache(file.text, history)
	return file, nil
}

// close closes tx.handles, removes the empty tx.obsoleteDirectories and releases tx.entries.
// It returns an error if a history could not be stored.
func (tx *transaction) close() (storeErr error) {
	handles := slices.Collect(maps.Values(tx.handles))
	runConcurrently(len(handles), func(i int) { handles[i].close() })
	tx.workspace.storage.removeEmptyDirectories(tx.obsoleteDirectories)
	for _, entry := range tx.entries {
		storeErr = cmp.Or(tx.workspace.ledger.release(entry), storeErr)
	}
	return storeErr
}

// completeReports returns a copy of changes with the report fields that all operations share:
// backup notes, repository-relative names and, if checksSyntax is set, syntax warnings.
func (w *Workspace) completeReports(changes []fileChange, checksSyntax bool) []fileChange {
	changes = slices.Clone(changes)
	for i := range changes {
		c, file := &changes[i], changes[i].file
		c.report.notes = slices.Concat(c.report.repairs, collectBackupNotes(file), c.report.notes)
		if checksSyntax && len(c.diff) > 0 && !c.deletes {
			c.report.notes = append(c.report.notes, checkSyntax(file.path.name, file.text, c.newText, c.diff)...)
		}
		if file.isNew || c.deletes || c.renameTo != nil {
			c.report.oldRepositoryName = w.storage.nameInRepository(file.path)
			c.report.newRepositoryName = w.storage.nameInRepository(c.finalFile().path)
		}
	}
	return changes
}

func collectBackupNotes(files ...*fileSnapshot) (notes []string) {
	for _, file := range files {
		if file.backupPath != "" {
			notes = append(notes, formatBackupNote(file.backupPath))
		}
	}
	return notes
}

// hookResults holds what the hooks of Options have returned, across the attempts of one
// transaction.
type hookResults struct {
	formatted map[formatInput]formatOutput
	accepted  map[approvalKey]bool // by Options.BeforeWrite
	approved  []approvalKey        // the latest batch that Options.Approve has approved
}

type formatInput struct{ path, text string }

type formatOutput struct {
	text string
	err  error
}

// An approvalKey identifies a change that Options.BeforeWrite or Options.Approve has received. If any field
// differs on a later attempt, the hook is called again.
type approvalKey struct {
	path, old, new   string
	created, deleted bool
}

func newApprovalKey(r *ApplyResult) approvalKey {
	return approvalKey{r.Path, r.Old, r.New, r.Created, r.Deleted}
}

func listApprovalKeys(b *Batch) (keys []approvalKey) {
	for _, r := range b.Files {
		keys = append(keys, newApprovalKey(r))
	}
	return keys
}

// hookCalls lists the pending calls to Options.Format, Options.BeforeWrite and Options.Approve.
type hookCalls struct {
	toFormat    []formatInput
	oldContents map[string]string // pre-edit content of each file in toFormat, keyed by resolved path
	toAccept    []*ApplyResult    // for BeforeWrite
	toApprove   *Batch
}

func (c hookCalls) isEmpty() bool { return len(c.toFormat)+len(c.toAccept) == 0 && c.toApprove == nil }

// A vetoError is an error from Options.BeforeWrite or Options.Approve.
type vetoError struct{ error }

// run makes calls to the hooks of opts, and stores the results in h. The caller must hold no lock.
func (h *hookResults) run(ctx context.Context, opts Options, calls hookCalls) error {
	for _, input := range calls.toFormat {
		if err := ctx.Err(); err != nil {
			return err
		}
		text, err := opts.Format(ctx, input.path, input.text)
		h.formatted[input] = formatOutput{text, err}
	}
	for _, result := range calls.toAccept {
		h.accepted[newApprovalKey(result)] = true // compute the key first, since the hook may modify result
		if err := opts.BeforeWrite(ctx, result); err != nil {
			return vetoError{err}
		}
	}
	if calls.toApprove != nil {
		h.approved = listApprovalKeys(calls.toApprove)
		if err := opts.Approve(ctx, calls.toApprove); err != nil {
			return vetoError{err}
		}
	}
	return nil
}

// applyFormat returns a copy of changes with the formatter outputs in h.formatted applied.
// pending lists the texts that have not been formatted yet.
func (h *hookResults) applyFormat(ctx context.Context, changes []fileChange) (_ []fileChange, pending hookCalls) {
	changes, pending.oldContents = slices.Clone(changes), map[string]string{}
	for i, c := range changes {
		if c.deletes || c.newRaw == c.file.raw || isBlank(c.newText.body) {
			continue
		}
		input := formatInput{c.finalFile().path.path, c.newText.body}
		if output, done := h.formatted[input]; done {
			changes[i] = withFormatOutput(ctx, c, output)
		} else {
			pending.toFormat, pending.oldContents[c.file.path.path] = append(pending.toFormat, input), c.file.raw
		}
	}
	return changes, pending
}

// withFormatOutput returns c with output.text as its new text. If the formatter failed or
// output.text is unusable, it returns c unformatted, with a note in c.report.
func withFormatOutput(ctx context.Context, c fileChange, output formatOutput) fileChange {
	if output.err == nil && output.text == c.newText.body {
		return c
	}
	t, err := withFormattedText(ctx, c.newText, output.text)
	switch {
	case output.err != nil:
		reason, _, _ := strings.Cut(strings.ToValidUTF8(output.err.Error(), ""), "\n")
		c.report.notes = append(c.report.notes, fmt.Sprintf("it is not formatted, since the formatter failed: %.200s", reason))
	case err != nil || isBlank(t.body) || strings.Count(t.body, "\x00") > strings.Count(c.newText.body, "\x00"):
		c.report.notes = append(c.report.notes, "it is not formatted, since the formatter returned no usable text")
	case t.raw != c.newRaw:
		formatted := c.withContent(t.raw)
		formatted.unformatted = &c
		return formatted
	}
	return c
}

// checkUnchangedDuringFormat returns an error if an external change made one of files differ
// from calls.oldContents while the formatter ran. A retry would be unsafe: a formatter that
// writes the file itself has already applied the edits.
func (calls hookCalls) checkUnchangedDuringFormat(files []*fileSnapshot) error {
	for _, file := range files {
		old, wasFormatted := calls.oldContents[file.path.path]
		if wasFormatted && file.raw != old && file.text != nil && file.history.currentVersion().source == sourceExternal {
			return partialWriteError{errorf(ErrStale, "%s changed while the formatter ran. If the formatter wrote it, it may already have the edits. "+
				"Read it before you retry", formatShortPath(file.requestedPath))}
		}
	}
	return nil
}

// findUnapproved returns the calls to opts.BeforeWrite and opts.Approve that the changes in
// preview still need. Each hook gets its own preview, since it may modify its argument.
func (h *hookResults) findUnapproved(opts Options, preview func() *editResult) (pending hookCalls) {
	if opts.BeforeWrite != nil {
		pending.toAccept = slices.DeleteFunc(preview().Files, func(r *ApplyResult) bool { return h.accepted[newApprovalKey(r)] })
	}
	if opts.Approve != nil {
		if batch := &preview().Batch; !slices.Equal(listApprovalKeys(batch), h.approved) {
			pending.toApprove = batch
		}
	}
	return pending
}

// maxChangedFiles is the maximum number of files that one call writes, unless it reverts other calls.
const maxChangedFiles = 500

var errTooManyFiles = invalidf("a call changes at most %d files. Split it, or narrow its glob", maxChangedFiles)

// orderForCommit returns the changes that need a write, sorted topologically (Kahn's
// algorithm) so that a file that receives moved lines precedes its source files.
// commitPriority breaks ties.
func orderForCommit(changes []fileChange) (order []*fileChange, _ error) {
	var remaining []*fileChange
	dependencyCounts := map[*fileSnapshot]int{} // for each file, the number of changes that must be committed before it
	for i := range changes {
		remaining = append(remaining, &changes[i])
		for _, source := range changes[i].sources {
			dependencyCounts[source]++
		}
	}
	slices.SortStableFunc(remaining, func(a, b *fileChange) int { return commitPriority(a) - commitPriority(b) })
	for len(remaining) > 0 {
		i := slices.IndexFunc(remaining, func(c *fileChange) bool { return dependencyCounts[c.file] == 0 })
		if i < 0 {
			return nil, errorf(ErrOverlap, "lines move between these files in a cycle, so a crash could lose some. Send the moves in separate calls")
		}
		for _, source := range remaining[i].sources {
			dependencyCounts[source]--
		}
		if remaining[i].needsWrite() {
			order = append(order, remaining[i])
		}
		remaining = slices.Delete(remaining, i, i+1)
	}
	return order, nil
}

// commitPriority orders independent writes: modifications (0), creations (1), deletions (2).
// An FS may be unable to roll back a creation, and a deleted file may be the only
// copy of its content until its replacement is created.
func commitPriority(c *fileChange) int {
	switch {
	case c.deletes:
		return 2
	case c.file.isNew:
		return 1
	}
	return 0
}

// commit writes changes in order, and rolls them back if a write fails. It returns the
// directories that it created, even on failure.
func (tx *transaction) commit(ctx context.Context, changes []*fileChange) (createdDirectories []string, _ error) {
	var writes []*fileWrite
	writesByFile, changeByWrite := map[*fileSnapshot][]*fileWrite{}, map[*fileWrite]*fileChange{}
	for _, c := range changes {
		writesByFile[c.file] = tx.newWrites(c)
		for _, write := range writesByFile[c.file] {
			writes, changeByWrite[write] = append(writes, write), c
		}
	}
	for _, write := range writes {
		for _, source := range changeByWrite[write].sources {
			write.sources = append(write.sources, writesByFile[source]...)
		}
	}
	createdDirectories, failure := tx.workspace.storage.commit(ctx, writes)
	if failure == nil {
		return createdDirectories, nil
	}
	err := wrapFileError(changeByWrite[failure.write].file.requestedPath, failure.err)
	var stillChanged []string
	for _, write := range failure.notRolledBack {
		stillChanged = appendUnique(stillChanged, formatShortPath(changeByWrite[write].file.requestedPath))
	}
	cause := failure.err
	if errors.Is(cause, errConcurrentWrite) {
		cause = ErrStale // a partial write must not be retried
	}
	switch {
	case stillChanged != nil:
		err = partialWriteError{errorf(cause, "The call failed partway: %v. These files were changed, and could not be rolled back: %s. The others are unchanged",
			err, strings.Join(stillChanged, ", "))}
	case isPartialWrite(failure.err):
		err = partialWriteError{errorf(cause, "%v", err)}
	}
	return createdDirectories, err
}

// newWrites returns the writes for c: one, or two for a file that is both edited and renamed.
func (tx *transaction) newWrites(c *fileChange) (writes []*fileWrite) {
	add := func(kind writeKind, old string) {
		writes = append(writes, &fileWrite{
			kind: kind, file: tx.handles[c.file], path: c.file.path.path,
			old: old, new: c.newRaw, metadata: c.metadata, destination: tx.handles[c.renameTo],
		})
	}
	switch {
	case c.file.isNew:
		add(writeCreate, "")
	case c.deletes:
		add(writeRemove, c.file.raw)
	case c.newRaw != c.file.raw || c.metadata.mode != c.file.metadata.mode:
		add(writeReplace, c.file.raw)
	}
	if c.renameTo != nil {
		add(writeRename, c.newRaw)
	}
	return writes
}

// recordAnchorUses records each anchor of edits in the history of the anchor's file.
func recordAnchorUses(edits []*resolvedEdit) {
	for _, e := range edits {
		e.source.history.recordAnchorUse(e.first)
		e.source.history.recordAnchorUse(e.last)
		if e.destination != nil {
			e.destination.history.recordAnchorUse(e.after)
		}
	}
}

// reportRefusal renders r as an error, and records the printed rows in each file's history.
func reportRefusal(r *refusal, files []*fileSnapshot, opts replyOptions) error {
	opts.namesFiles = opts.namesFiles || len(files) > 1
	printed, err := renderRefusal(r, collectBackupNotes(files...), opts)
	for file, rows := range printed {
		if lines := newDisplayedLines(rows, opts.anchorMode.plain); r.isRepeat {
			file.history.recordIssued(lines, file.history.currentVersion().tag) // the rows substitute for the original edit's reply
		} else {
			file.history.recordDisplayed(lines)
		}
	}
	return err
}

// recordChanges records the committed changes in their files' histories, and returns one
// anchorHasher per change, for the reply. A deleted file keeps its history, so that an undo
// can use it. batch is changeSet.batch.
func recordChanges(changes []fileChange, batch uint64) []anchorHasher {
	hashers := make([]anchorHasher, len(changes))
	for i := range changes {
		c, history := &changes[i], changes[i].file.history
		hashers[i] = newAnchorHasher(c.file.anchors.mode, 0)
		if !c.addsVersion() {
			continue
		}
		isNewVersion := recordVersion(history, c)
		if batch != 0 && c.newRaw != c.file.raw {
			history.recordBatch(batch, c.diff)
		}
		if c.renameTo != nil {
			history.loadFingerprints = nil // the callback would read the history file of the old path
			*c.renameTo.history, *history = *history, fileHistory{}
		}
		hashers[i] = c.finalFile().history.anchorHasher(c.file.anchors.mode, isNewVersion)
	}
	return hashers
}

// recordVersion makes c.newText the current version of history. It reports whether c created
// that version, in which case the reply uses the version's replyTag.
func recordVersion(history *fileHistory, c *fileChange) bool {
	switch {
	case c.origin == originRestore:
		history.recordRestored(c.newText)
	case c.origin == originExternal:
		history.syncTo(c.newText)
	case c.unformatted != nil:
		source := sourceExternal
		if history.recordEdit(c.unformatted.newText, c.unformatted.diff) {
			source = sourceFormatter
		}
		return history.recordAligned(c.newText, source)
	case c.newText != c.file.text:
		return history.recordEdit(c.newText, c.diff)
	}
	return false
}

// recordReplyRows records issued[i], the rows of the diff and the reply for changes[i], in
// that file's history.
func recordReplyRows(changes []fileChange, hashers []anchorHasher, issued []issuedRows, fromModel bool) {
	for i := range changes {
		c, history := &changes[i], changes[i].finalFile().history
		if !c.addsVersion() {
			continue
		}
		plain, isExternal := c.file.anchors.mode.plain, c.origin == originExternal
		// A plain anchor resolves to the last version that issued it. Rows that the author of later
		// edits does not read (isUnread) must therefore not reissue a plain anchor.
		summarize := func(rows []printedRow, isUnread bool) displayedLines {
			return newDisplayedLines(slices.DeleteFunc(slices.Clone(rows), func(row printedRow) bool {
				return row.mark == '-' || plain && isUnread && hasIssuedPlainRow(history, row)
			}), plain)
		}
		inDiff, inReply := summarize(issued[i].diff, fromModel || isExternal), summarize(issued[i].reply, isExternal)
		inDiff.truncated = nil // ApplyResult.Diff has whole lines
		history.recordIssued(inDiff, hashers[i].tag)
		if plain && !isExternal {
			history.recordDisplayed(inReply) // a plain anchor does not identify the reply that issued it
		} else {
			history.recordIssued(inReply, hashers[i].tag)
		}
	}
}
