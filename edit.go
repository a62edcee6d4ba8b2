package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing/fstest"
)

// Apply applies edits to the file at path atomically. The edits may be
// in any order, and every anchor refers to a line as it was before the batch.
//
// Anchors from [Read] and [Grep], and from the results of later edits, follow
// their lines through any change to the file. If a line is gone or ambiguous, the
// error wraps an [EditError] for each edit that failed, and its text displays
// the current lines.
//
// Apply also serves programs that call [Hash], or that read in another process.
// An anchor that was never displayed is accepted if the line at Anchor.Line has
// Anchor.Hash. Otherwise a four-letter anchor is relocated to the only line with
// that hash, if the line is within 20 lines and contains a letter or digit, and if
// a range keeps its length. Such anchors are outside the package's guarantee;
// a [Workspace] refuses them, unless it has [Options.PlainHashes].
func Apply(ctx context.Context, path string, edits ...Edit) (*ApplyResult, error) {
	return defaultWorkspace.Apply(ctx, path, edits...)
}

// Apply is like the package-level [Apply], within the workspace. If [Options.ManyFiles] lets
// the edits change other files, the result's fields describe only the file at path (under its
// new name, if it is renamed), and the result's String method describes every changed file.
func (w *Workspace) Apply(ctx context.Context, path string, edits ...Edit) (*ApplyResult, error) {
	if path == "" {
		return nil, invalidf(refusalPrefix + "path is empty")
	}
	req := w.newEditRequest(edits)
	req.path, req.manyFiles = path, w.opts.ManyFiles
	result, err := w.applyRequest(ctx, req)
	if err != nil {
		return nil, unwrapVeto(err)
	}
	primary := *result.primary
	primary.reply, primary.includesRename = &result.Batch, true
	return &primary, nil
}

// ApplyAll applies edits to several files, or none if any edit fails. Each edit has a
// Path or a Glob, unless it is an [OpUndo], or has a versioned anchor in the file of the edit
// before it. A call changes at most 500 files.
//
// If a write fails, the files already written are rolled back. If the rollback
// also fails, the error names the files that remain changed.
func (w *Workspace) ApplyAll(ctx context.Context, edits ...Edit) (*Batch, error) {
	return w.applyBatch(ctx, w.newEditRequest(edits))
}

// Preview returns the changes that [Workspace.ApplyAll] would make, after [Options.Format] and
// without anchors. It writes nothing, and calls neither [Options.BeforeWrite] nor
// [Options.Approve].
func (w *Workspace) Preview(ctx context.Context, edits ...Edit) (*Batch, error) {
	req := w.newEditRequest(edits)
	req.preview = true
	return w.applyBatch(ctx, req)
}

func (w *Workspace) applyBatch(ctx context.Context, req editRequest) (*Batch, error) {
	result, err := w.applyRequest(ctx, req)
	if err != nil {
		return nil, unwrapVeto(err)
	}
	return &result.Batch, nil
}

// WriteFile replaces the content of the file at path with new, byte for byte. It fails with
// [ErrStale] if the current content differs from old. If old is nil, it creates the file and
// its parent directories, and fails if the file exists.
//
// WriteFile is for the host program's own writes. They have the same safety and confinement as
// an edit, are passed to [Options.BeforeWrite] and [Options.Approve], and count as external changes.
func (w *Workspace) WriteFile(ctx context.Context, path string, old, new []byte) (*ApplyResult, error) {
	mode, oldRaw, newRaw := openForEdit, string(old), string(new)
	if old == nil {
		mode = openForCreate
	}
	plan := func(_ context.Context, files []*fileSnapshot) (*changeSet, error) {
		switch {
		case files[0].raw != oldRaw:
			return nil, &fileError{path, errorf(ErrStale, "the content of the file differs from the old argument. Read it again")}
		case len(newRaw) > maxFileSize:
			return nil, &fileError{path, errTooLarge}
		}
		change := newFileChange(files[0]).withContent(newRaw)
		change.origin = originExternal
		return &changeSet{changes: []fileChange{change}, checksSyntax: true}, nil
	}
	req := editRequest{path: path, maxBytes: w.opts.MaxBytes}
	result, err := w.runRequest(ctx, req, func(ctx context.Context, _ editRequest) (operation, error) {
		file, err := newFileSelector(ctx, w).register(path, mode)
		return operation{[]*fileRequest{file}, plan}, err
	})
	if err != nil {
		return nil, unwrapVeto(err)
	}
	return result.primary, nil
}

// ApplyText applies edits to text in memory, without accessing a file. It accepts the
// versioned anchors that any [Workspace] displays for the same content, and plain anchors
// under the rules of [Apply] for anchors that were never displayed. The result has plain
// anchors.
func ApplyText(text string, edits ...Edit) (*ApplyResult, error) {
	fsys := readOnlyMapFS{fstest.MapFS{"text": {Data: unsafeBytes(text)}}}
	w := &Workspace{opts: defaultWorkspace.opts, anchorMode: plainMode, storage: &virtualStorage{string(filepath.Separator), fsys}}
	if slices.ContainsFunc(edits, func(e Edit) bool { return e.replacesFile() }) {
		w.Read(context.Background(), "text", ReadOptions{View: ViewText}) // the caller has seen text; Apply reports any error
	}
	result, err := w.Apply(context.Background(), "text", edits...)
	if err == nil {
		result.Path = ""
	}
	return result, err
}

// An editRequest holds the arguments of one call that modifies files.
type editRequest struct {
	path   string // file path for all edits, or "" if each edit has its own Path or Glob
	edits  []Edit
	syntax []editSyntax // parallel to edits if they were decoded from JSON; otherwise nil

	fromModel bool
	manyFiles bool // the call may change files other than path, and delete or rename files
	preview   bool
	// skipsLocks is set for a dry run while a commit is interrupted. Where a temp file serves as the
	// lock, taking it would discard the content that the commit has staged there.
	skipsLocks bool
	maxBytes   int // maximum reply size in bytes, or 0 for no limit
}

func (w *Workspace) newEditRequest(edits []Edit) editRequest {
	fromModel := slices.ContainsFunc(edits, func(e Edit) bool { return e.Repair })
	return editRequest{edits: edits, fromModel: fromModel, manyFiles: true, maxBytes: w.opts.MaxBytes}
}

// applyRequest is the entry point of every edit, from Go or from a tool. An error
// from Options.BeforeWrite or Options.Approve is returned as a vetoError.
func (w *Workspace) applyRequest(ctx context.Context, req editRequest) (*editResult, error) {
	req.edits = normalizeEdits(req.edits, w.anchorMode)
	if err := req.validate(); err != nil {
		return nil, err
	}
	prepare := w.prepareEdits
	if req.edits[0].Op == OpUndo {
		prepare = w.prepareUndo
	}
	return w.runRequest(ctx, req, prepare)
}

// normalizeEdits returns a copy of edits without the shorthands whose meaning depends on mode.
func normalizeEdits(edits []Edit, mode anchorMode) []Edit {
	edits = slices.Clone(edits)
	for i := range edits {
		e := &edits[i]
		// A file with other content refuses a versioned anchor, but may accept a plain one.
		if i > 0 && e.Path == "" && e.Anchor.Line > 0 && !mode.plain {
			e.Path = edits[i-1].Path
		}
		// A model may copy a row's ":text" with its anchor. With sparse anchors, that text may
		// be from another line of the span, so it counts as a quote.
		for _, a := range [...]*Anchor{&e.Anchor, &e.End, &e.After} {
			if text, isRowText := strings.CutPrefix(a.Quote, ":"); isRowText {
				if a.Quote = ""; mode.sparse && isNotBlank(text) {
					a.Quote, _, _ = strings.Cut(">"+strings.TrimSpace(text), "\n")
				}
			}
		}
	}
	return edits
}

// runRequest recovers any interrupted commit and then calls runTransaction. It formats an
// error with describeFailure, and appends the recovery note to the reply or error.
func (w *Workspace) runRequest(ctx context.Context, req editRequest, prepare func(context.Context, editRequest) (operation, error)) (*editResult, error) {
	ctx = withCallCache(ctx)
	note := w.recoverCommit(ctx, req.preview, &req.maxBytes)
	req.skipsLocks = note != "" && (req.preview || w.opts.DryRun)
	result, err := w.runTransaction(ctx, req, prepare)
	if err != nil {
		return nil, appendNote(w.describeFailure(ctx, req, err), note)
	}
	result.reply += note
	return result, nil
}

func unwrapVeto(err error) error {
	if veto, ok := err.(vetoError); ok {
		return veto.error
	}
	return err
}

// describeFailure returns err with refusalPrefix before its message, to state that nothing was
// written, and with advice for a missing file or EMFILE. It returns a vetoError, an EditError
// or a partial write error unchanged.
func (w *Workspace) describeFailure(ctx context.Context, req editRequest, err error) error {
	if _, isVeto := err.(vetoError); isVeto || errors.As(err, new(*EditError)) || isPartialWrite(err) {
		return err
	}
	description, advice := err, ""
	isMissing := errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrInvalid) // an invalid file name matches both errors
	if file, ok := err.(*fileError); ok && isMissing {
		description = w.describePathError(ctx, file.requestedPath, file.err)
	}
	switch {
	case isMissing && slices.ContainsFunc(req.edits, func(e Edit) bool { return len(e.Lines) > 0 || e.is(classTransfer) }):
		advice = `; for a new file, use op "create"`
	case errors.Is(err, syscall.EMFILE):
		advice = ". Split the call"
	}
	return errorf(err, refusalPrefix+"%v%s", description, advice)
}

// validate performs the checks on r.edits that need no file access.
func (r *editRequest) validate() error {
	if len(r.edits) == 0 {
		return invalidf(refusalPrefix + "there are no edits. Send at least one")
	}
	var errs []*EditError
	for i := range r.edits {
		if err := cmp.Or(r.edits[i].validate(), r.validatePaths(&r.edits[i])); err != nil {
			errs = append(errs, &EditError{Index: i, Err: err})
		}
	}
	if errs != nil {
		return refuseInvalidEdits(errs, r.maxBytes)
	}
	return nil
}

// validatePaths checks that e.Op, e.Path, e.Glob and e.To are consistent with r.path and
// r.manyFiles.
func (r *editRequest) validatePaths(e *Edit) error {
	const pathAdvice = "Give it once for the call, or in every edit"
	switch {
	case !r.manyFiles && (e.To != "" || e.Glob != "" || e.Op == OpDeleteFile || e.Path != ""):
		return invalidf("in this workspace a call edits only the file in its file_path, and cannot delete or rename it")
	case e.Op == OpUndo && len(r.edits) > 1:
		return invalidf("undo must be the only edit of its call")
	case e.Op == OpUndo:
	case e.Glob != "" && (e.Path != "" || r.path != ""):
		return invalidf("glob cannot be combined with file_path, in the edit or in the call. Give each other edit its own file_path")
	case e.Path != "" && r.path != "":
		return invalidf("file_path is given for the call and for this edit. " + pathAdvice)
	case e.Path == "" && r.path == "" && e.Glob == "":
		return invalidf("file_path is missing. " + pathAdvice)
	}
	return nil
}

// prepareEdits selects the files of req, and returns the operation that applies its edits.
func (w *Workspace) prepareEdits(ctx context.Context, req editRequest) (operation, error) {
	type binding struct {
		index               int
		source, destination *fileRequest
	}
	// New files are registered first, since an edit may refer to a file that a later edit creates.
	selector := newFileSelector(ctx, w)
	for _, e := range req.edits {
		if e.Op != OpCreate {
			continue
		}
		if err := selector.registerNewFile(cmp.Or(e.Path, req.path)); err != nil {
			return operation{}, err
		}
	}
	var bindings []binding
	var notes []string
	for i := range req.edits {
		e := &req.edits[i]
		paths := []string{cmp.Or(e.Path, req.path)}
		if e.Glob != "" {
			candidates, err := w.searchForEdit(ctx, e)
			if err == nil {
				paths, err = w.findMatchingFiles(ctx, e, candidates)
			}
			if err != nil {
				return operation{}, refuseInvalidEdits([]*EditError{{Index: i, Err: err}}, req.maxBytes)
			}
			if candidates.indexErr != nil {
				notes = appendUnique(notes, strings.TrimSuffix(unreadableIndexWarning, "."))
			}
		}
		firstBindingIndex := len(bindings)
		for _, path := range paths {
			source, destination, err := selector.selectForEdit(e, path)
			if err != nil {
				return operation{}, err
			}
			if b := (binding{i, source, destination}); !slices.Contains(bindings[firstBindingIndex:], b) { // a glob may match two links to one file
				bindings = append(bindings, b)
			}
		}
	}
	return operation{selector.files, func(ctx context.Context, files []*fileSnapshot) (*changeSet, error) {
		snapshots := map[*fileRequest]*fileSnapshot{}
		for i, request := range selector.files {
			snapshots[request] = files[i]
		}
		edits := make([]boundEdit, len(bindings))
		for i, b := range bindings {
			edits[i] = boundEdit{Edit: &req.edits[b.index], index: b.index, fromModel: req.fromModel, source: snapshots[b.source], destination: snapshots[b.destination]}
			if req.syntax != nil {
				edits[i].editSyntax = req.syntax[b.index]
			}
		}
		files = slices.DeleteFunc(slices.Clone(files), func(file *fileSnapshot) bool { return file.isNew && file.text == nil }) // exclude rename destinations
		set, err := w.planEdits(ctx, req, files, edits)
		if err == nil && len(set.changes) > 0 {
			set.changes[0].report.notes = notes
		}
		return set, err
	}}, nil
}

// planEdits runs resolveEdits, findConflicts and planChanges on bound. All three stages run
// even if one rejects an edit, so that a refusal lists every error at once.
func (w *Workspace) planEdits(ctx context.Context, req editRequest, files []*fileSnapshot, bound []boundEdit) (*changeSet, error) {
	edits, rejected, err := resolveEdits(ctx, bound)
	if err != nil {
		return nil, err
	}
	var batch uint64
	if req.fromModel {
		if batch = computeBatchDigest(edits); isRepeatedBatch(edits, batch) {
			return &changeSet{edits: edits, refusal: newRepeatRefusal(edits[0], rejected, req.maxBytes)}, nil
		}
	}
	if len(rejected) == 0 {
		edits, rejected = repairDuplicatedContext(ctx, files, edits)
	}
	conflicts, conflictErr := findConflicts(ctx, edits)
	changes, rejected, planErr := planChanges(ctx, files, edits, rejected)
	if err := cmp.Or(conflictErr, planErr); err != nil {
		return nil, err
	}
	// A conflict takes precedence over another error, since the edit must be rewritten anyway.
	if rejected = mergeRejections(conflicts, rejected); len(rejected) > 0 {
		return &changeSet{edits: edits, refusal: newRefusal(edits, rejected, req.maxBytes)}, nil
	}
	editsByFile := groupByFile(edits)
	for i, c := range changes {
		changes[i].report = reportEdits(c.file, editsByFile[c.file])
	}
	set := &changeSet{changes: changes, edits: edits, batch: batch, formats: true, checksSyntax: !w.packageLevel, isUndoable: true}
	if words := formatLongerWords(slices.DeleteFunc(slices.Clone(edits), func(e *resolvedEdit) bool { return e.WholeWord })); words != "" {
		set.notes = []string{"it also changed these longer words: " + words}
	}
	return set, nil
}

// reportEdits returns the changeReport for file. edits are the edits that have file as their
// source or destination. It must be called before the ledger records the edits.
func reportEdits(file *fileSnapshot, edits []*resolvedEdit) (report changeReport) {
	var externalMoves []Move
	addMove := func(a Anchor, resolved resolvedAnchor) {
		if a.Line == 0 || resolved.line == a.Line-1+resolved.spanOffset {
			return
		}
		report.moves = append(report.moves, Move{a, resolved.line + 1})
		if resolved.shiftedExternally || resolved.match == matchNearby {
			externalMoves = append(externalMoves, Move{a, resolved.line + 1})
		}
	}
	neverDisplayedCount := 0
	for _, e := range edits {
		if e.destination == file {
			addMove(e.After, e.after)
		}
		if e.source != file {
			continue
		}
		addMove(e.Anchor, e.first)
		addMove(e.End, e.last)
		report.repairs = append(report.repairs, e.repairs...)
		if e.is(classAllMatches) {
			report.replacementCount += len(e.matches)
		}
		if e.emptyReplace {
			report.diffNotes = append(report.diffNotes, fmt.Sprintf("edit %d had empty new text, so its lines were deleted", e.index+1))
		}
		neverDisplayedCount += countRemovedUndisplayed(e, edits)
	}
	compareMoves := func(a, b Move) int { return cmp.Or(a.Line-b.Line, a.Anchor.Line-b.Anchor.Line) }
	slices.SortFunc(report.moves, compareMoves)
	report.moves = slices.Compact(report.moves) // several edits may cite one anchor
	for _, move := range report.moves {
		report.diffNotes = append(report.diffNotes, fmt.Sprintf("%s had moved, and was found at line %d", move.Anchor, move.Line))
	}
	if len(externalMoves) > 0 {
		move := slices.MinFunc(externalMoves, compareMoves)
		report.briefNotes = append(report.briefNotes, fmt.Sprintf("an external change moved %s to line %d", move.Anchor, move.Line))
	}
	if neverDisplayedCount > 0 {
		report.briefNotes = append(report.briefNotes, fmt.Sprintf("%d of the removed lines had never been displayed", neverDisplayedCount))
	}
	return report
}

// countRemovedUndisplayed returns the number of lines that e removes and that were never
// displayed. It returns 0 if e deletes a file and fileEdits, the edits of that file, include
// an OpMove.
func countRemovedUndisplayed(e *resolvedEdit, fileEdits []*resolvedEdit) int {
	var removed lineRange
	switch {
	case e.hasComputedAnchor(), e.source.text == nil:
	case e.is(classOverwrite):
		removed = e.getInteriorLines()
	case e.is(classDeleteFile) && !slices.ContainsFunc(fileEdits, func(other *resolvedEdit) bool { return other.Op == OpMove }):
		removed = e.source.text.allLines()
	}
	if removed.len() <= 0 {
		return 0
	}
	_, neverDisplayed := findChangesSinceDisplayed(e.source.history, removed)
	return neverDisplayed.lineCount()
}

// selectSearchText returns the literal to search for in the glob of e: the start of the longest line of e.OldText.
func selectSearchText(e *Edit) string {
	const maxPatternBytes = 1000
	lines := strings.Split(strings.ReplaceAll(e.OldText, "\r", "\n"), "\n")
	longestLine := slices.MaxFunc(lines, func(a, b string) int { return len(a) - len(b) })
	return longestLine[:runeStart(longestLine, min(len(longestLine), maxPatternBytes))]
}

// searchForEdit lists the files of e.Glob that may contain e.OldText.
func (w *Workspace) searchForEdit(ctx context.Context, e *Edit) (*GrepResult, error) {
	if e.Regex {
		return w.Grep(ctx, e.OldText, GrepOptions{Glob: e.Glob, Multiline: true, WholeWord: e.WholeWord, FilesOnly: true})
	}
	return w.Grep(ctx, selectSearchText(e), GrepOptions{Glob: e.Glob, Literal: true, FilesOnly: true})
}

// findMatchingFiles returns the paths of the files in candidates, the result of searchForEdit, that
// contain e.OldText.
func (w *Workspace) findMatchingFiles(ctx context.Context, e *Edit, candidates *GrepResult) (paths []string, _ error) {
	if unreadableCount := len(candidates.Unreadable); unreadableCount > 0 {
		firstPath := formatShortPath(candidates.Unreadable[0])
		return nil, errorf(fs.ErrPermission, `the search could not read %s (%s in all), which may have matches. Ask the user for access, or append ",!%[1]s" to glob`,
			firstPath, pluralize(unreadableCount, "path"))
	}
	isExact := e.Regex || selectSearchText(e) == e.OldText && !e.WholeWord
	for _, f := range candidates.Files {
		if ctx.Err() == nil && (isExact || w.fileMayMatch(ctx, f.Path, e)) {
			paths = append(paths, f.Path)
		}
		if len(paths) > maxChangedFiles {
			return nil, errTooManyFiles
		}
	}
	if len(paths) == 0 {
		return nil, cmp.Or(ctx.Err(), errNoMatchInGlob)
	}
	return paths, ctx.Err()
}

// fileMayMatch reports whether path contains e.OldText. It does not lock the file. On a
// read error it returns true, so that the edit reports the error.
func (w *Workspace) fileMayMatch(ctx context.Context, path string, e *Edit) bool {
	var history fileHistory
	resolved, err := w.resolveAllowed(ctx, path, openForRead)
	if err == nil {
		_, err = w.syncHistory(ctx, resolved, &history)
	}
	return err != nil || hasMatch(ctx, e, history.text)
}

// maxSelectedFiles is the maximum number of files that one call selects. Unlike
// maxChangedFiles, it includes rename destinations and files that are only copied from.
const maxSelectedFiles = 2 * maxChangedFiles

var errRenameTargetExists = errorf(fs.ErrExist, "it already exists, and a rename never overwrites. Give an unused name")

// A fileSelector collects the files of one call, with one fileRequest for all the
// paths that lead to the same file. Its errors are fileErrors.
type fileSelector struct {
	ctx         context.Context // of the call
	workspace   *Workspace
	files       []*fileRequest // the files that the edits use, in order of first reference
	byRequested map[string]*fileRequest
	byResolved  map[string]*fileRequest
	isUnlimited bool // maxSelectedFiles does not apply
}

func newFileSelector(ctx context.Context, w *Workspace) *fileSelector {
	return &fileSelector{ctx: ctx, workspace: w, byRequested: map[string]*fileRequest{}, byResolved: map[string]*fileRequest{}}
}

// selectForEdit returns the requests for the file at path, to which e applies, and for e's
// destination file. destination is nil unless e is a move, copy or rename.
func (s *fileSelector) selectForEdit(e *Edit, path string) (source, destination *fileRequest, err error) {
	mode := openForEdit
	switch e.Op {
	case OpCopy:
		mode = openForRead
	case OpRenameFile:
		mode = openForRename
	}
	needsLines := e.Op != OpRenameFile && (e.Op != OpDeleteFile || !e.Anchor.isZero())
	if source, err = s.selectFile(path, mode, needsLines); err != nil {
		return nil, nil, err
	}
	switch e.Op {
	case OpMove, OpCopy:
		destination, err = s.selectFile(cmp.Or(e.To, path), openForEdit, true)
	case OpDeleteFile:
		err = s.markRemoved(source, path)
	case OpRenameFile:
		if err = cmp.Or(s.markRemoved(source, path), wrapFileError(e.To, s.workspace.checkNewName(s.ctx, e.To))); err == nil {
			destination, err = s.selectNewName(source, e.To)
		}
	}
	return source, destination, err
}

// selectFile returns the request for path, which must exist or be created by the call, with at
// least the access of mode. The file may be binary only if needsLines is false in every
// selectFile call for it.
func (s *fileSelector) selectFile(path string, mode openMode, needsLines bool) (*fileRequest, error) {
	file := s.byRequested[path]
	if file == nil || file.isNewName || file.mode != mode && file.mode != openForCreate {
		var err error
		if file, err = s.findOrRegister(path, mode); err != nil {
			return nil, err
		}
	}
	file.allowsBinary = file.allowsBinary && !needsLines
	s.files = appendUnique(s.files, file)
	return file, nil
}

// findOrRegister resolves path, checks access for mode, and returns the request for its file.
func (s *fileSelector) findOrRegister(path string, mode openMode) (*fileRequest, error) {
	resolved, err := s.workspace.resolvePath(s.ctx, path)
	if err != nil {
		return nil, &fileError{path, err}
	}
	file := cmp.Or(s.byResolved[resolved.path], s.findSameFile(resolved))
	switch {
	case file == nil:
		return s.registerResolved(path, resolved, mode)
	case file.isNewName:
		return nil, &fileError{path, invalidf("a file has that name only after the call. Give its current name")}
	case file.mode == openForCreate:
		mode = openForCreate
	case mode == openForEdit || file.mode == openForRead:
		file.mode = mode
	}
	s.byRequested[path] = file
	return file, wrapFileError(path, s.workspace.checkAccess(s.ctx, resolved, mode))
}

// findSameFile returns the element of s.files that is the same file as resolved, through a
// hard link or another spelling of the path, or nil.
func (s *fileSelector) findSameFile(resolved resolvedPath) *fileRequest {
	if len(s.files) == 0 {
		return nil
	}
	info, _ := s.workspace.storage.lstat(s.ctx, resolved.path) // os.SameFile is false for nil
	for _, file := range s.files {
		if file.info == nil && file.mode != openForCreate {
			file.info, _ = s.workspace.storage.lstat(s.ctx, file.path.path)
		}
		if os.SameFile(file.info, info) {
			return file
		}
	}
	return nil
}

// register returns a new fileRequest for path, or an error if path is already registered. It
// does not add the request to s.files.
func (s *fileSelector) register(path string, mode openMode) (*fileRequest, error) {
	resolved, err := s.workspace.resolvePath(s.ctx, path)
	if err != nil {
		return nil, &fileError{path, err}
	}
	return s.registerResolved(path, resolved, mode)
}

func (s *fileSelector) registerResolved(path string, resolved resolvedPath, mode openMode) (*fileRequest, error) {
	if err := s.workspace.checkAccess(s.ctx, resolved, mode); err != nil {
		return nil, &fileError{path, err}
	}
	switch other := s.byResolved[resolved.path]; {
	case other != nil && other.mode == openForCreate:
		return nil, &fileError{path, errorf(ErrOverlap, "two edits create that name. Give each file its own")}
	case other != nil:
		return nil, &fileError{path, errorf(fs.ErrExist, "another edit names it as an existing file, and a new name must be unused before the call. "+
			"Give each file by its current name")}
	case len(s.byResolved) == maxSelectedFiles && !s.isUnlimited:
		return nil, errTooManyFiles
	}
	file := &fileRequest{requestedPath: path, path: resolved, mode: mode, allowsBinary: true}
	s.byRequested[path], s.byResolved[resolved.path] = file, file
	return file, nil
}

// registerNewFile registers a file that the call creates.
func (s *fileSelector) registerNewFile(path string) error {
	if err := s.workspace.checkNewName(s.ctx, path); err != nil {
		return &fileError{path, err}
	}
	file, err := s.register(path, openForCreate)
	if err != nil {
		return err
	}
	isAncestor := func(a, b *fileRequest) bool {
		return strings.HasPrefix(b.path.path, a.path.path+string(filepath.Separator))
	}
	for _, other := range s.byResolved {
		if isAncestor(other, file) || isAncestor(file, other) {
			return &fileError{path, errorf(ErrOverlap, "the call also creates %s, and one name cannot be both a file and a directory", formatShortPath(other.requestedPath))}
		}
	}
	return nil
}

// markRemoved records that the call deletes or renames file, which the edit names as path. It
// returns an error if the removal is not allowed.
func (s *fileSelector) markRemoved(file *fileRequest, path string) error {
	resolved, err := s.workspace.resolvePath(s.ctx, path)
	if err != nil {
		return &fileError{path, err}
	}
	switch info, err := s.workspace.storage.lstat(s.ctx, resolved.requested); {
	case file.mode == openForCreate:
		return &fileError{path, invalidf("the call creates it, so it cannot also delete or rename it")}
	case file.isRemoved:
		return &fileError{path, invalidf("two edits delete or rename it. Omit one")}
	case err == nil && info.Mode()&fs.ModeSymlink != 0:
		return &fileError{path, invalidf("it is a symbolic link, and only a regular file can be deleted or renamed")}
	case resolved.path != file.path.path:
		return &fileError{path, invalidf("the call also names this file as %s. Use one name", formatShortPath(file.requestedPath))}
	}
	file.isRemoved = true
	return nil
}

// selectNewName returns the request for newPath, to which source is renamed.
func (s *fileSelector) selectNewName(source *fileRequest, newPath string) (*fileRequest, error) {
	resolved, err := s.workspace.resolvePath(s.ctx, newPath)
	if err != nil {
		return nil, &fileError{newPath, err}
	}
	// Windows resolves a path to the letter case of the existing file. Restore the requested case,
	// so that a case-only rename takes effect.
	if base := filepath.Base(resolved.requested); resolved.path == source.path.path && strings.EqualFold(base, filepath.Base(resolved.path)) {
		resolved.path = filepath.Join(filepath.Dir(resolved.path), base)
		resolved.name = path.Join(path.Dir(resolved.name), base)
	}
	resolved.renameSource = source.path.path
	file, err := s.registerResolved(newPath, resolved, openForCreate)
	if err != nil {
		return nil, err
	}
	file.isNewName = true
	s.files = append(s.files, file)
	// A secret file may be created but not edited, so a rename to a secret file name could not be
	// undone.
	return file, wrapFileError(newPath, s.workspace.checkAccess(s.ctx, resolved, openForEdit))
}
