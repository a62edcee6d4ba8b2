package hashline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"
	"strings"
)

// This file is the plan stage, a pure function from snapshots and resolved edits to the
// new content of each file. arrangeEdits turns the edits into sorted hunks and finds
// overlaps; a splicer then applies the hunks of each file in one pass.

// A fileChange describes the change that a transaction will commit to one file.
type fileChange struct {
	file     *fileSnapshot
	renameTo *fileSnapshot // the destination of a rename, or nil
	deletes  bool
	newRaw   string
	newText  *text        // nil if the old or the new content is not text
	metadata fileMetadata // equal to file.metadata, unless an undo recreates the file
	diff     []lineChange // the changes from file.text to newText
	origin   changeOrigin
	// unformatted is the change before Options.Format altered it, or nil.
	unformatted *fileChange
	// sources lists the files from which lines are moved into this file. This file is committed before its
	// sources, so that a crash loses no moved line.
	sources []*fileSnapshot

	report changeReport
}

// A changeOrigin determines how the ledger records a fileChange.
type changeOrigin uint8

const (
	originEdit     changeOrigin = iota // an own edit, whose diff is exact
	originRestore                      // an undo, whose diff was computed by comparing the two texts
	originExternal                     // content from the host program, recorded as an external change
)

// A changeReport holds the information that a result reports about a file, other than the diff.
type changeReport struct {
	replacementCount int // the number of matches replaced by replace-all edits
	repairs          []string
	moves            []Move

	notes      []string // printed in every reply
	diffNotes  []string // printed only in a full diff
	briefNotes []string // printed only in a brief reply

	// The old and new paths relative to the git repository root, set if the file is created, deleted or renamed.
	oldRepositoryName, newRepositoryName string
}

// newFileChange returns a fileChange that leaves file unchanged.
func newFileChange(file *fileSnapshot) fileChange {
	return fileChange{file: file, newRaw: file.raw, newText: file.text, metadata: file.metadata}
}

// withContent returns a copy of c whose new content is raw. raw may be binary.
func (c fileChange) withContent(raw string) fileChange {
	c.newRaw, c.newText, c.diff = raw, nil, nil
	if t, err := parseText(raw); err == nil && c.file.text != nil {
		c.newText, c.diff = t, diffTexts(c.file.text, t)
	}
	return c
}

// withDeletion returns a copy of c that deletes c.file.
func (c fileChange) withDeletion() fileChange {
	c.deletes = true
	return c.withContent("")
}

// needsWrite reports whether committing c changes anything.
func (c *fileChange) needsWrite() bool {
	changesContent := len(c.diff) > 0 || c.newRaw != c.file.raw // the first test avoids comparing the whole text
	return c.file.isNew || c.deletes || c.renameTo != nil || changesContent || c.metadata.mode != c.file.metadata.mode
}

// addsVersion reports whether committing c creates a text version for the ledger to record.
func (c *fileChange) addsVersion() bool { return c.needsWrite() && !c.deletes && c.newText != nil }

// finalFile returns c.renameTo if c is a rename, and otherwise c.file.
func (c *fileChange) finalFile() *fileSnapshot { return cmp.Or(c.renameTo, c.file) }

// maxCallSize limits the total size in bytes of the files of one call, both before and after the edits.
const maxCallSize = 1 << 30

var errCallTooLarge = errorf(ErrTooLarge, "the files of the call are over 1 GiB in total. Split it into smaller calls")

// planChanges returns a fileChange for each element of files, and the union of rejected and the
// rejections found during planning. The changes are valid only if that union is empty. The error
// result is for failures of the whole call.
func planChanges(ctx context.Context, files []*fileSnapshot, edits []*resolvedEdit, rejected rejections) ([]fileChange, rejections, error) {
	plans, overlaps, err := arrangeEdits(ctx, files, slices.DeleteFunc(slices.Clone(edits), func(e *resolvedEdit) bool { return !e.isPlannable }))
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(overlaps, rejected)
	if rejected = overlaps; len(rejected) > 0 {
		return nil, rejected, nil
	}
	changes, transferred := make([]fileChange, len(files)), map[*resolvedEdit]bool{}
	for i, file := range files {
		result, err := plans.splice(ctx, plans[file])
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, nil, err
		}
		changes[i] = result.change
		maps.Copy(rejected, result.rejected)
		maps.Copy(transferred, result.transferred)
	}
	for _, e := range edits {
		if e.is(classTransfer) && !transferred[e] {
			rejected.add(e, errorf(ErrOverlap, "its destination is inside lines that move into it. Send the moves in separate calls"))
		}
	}
	return changes, rejected, nil
}

// mergeRejections returns the union of primary and secondary. An edit that is in both gets the error
// and destinationLines from primary, and the sourceLines from both.
func mergeRejections(primary, secondary rejections) rejections {
	merged := rejections{}
	maps.Copy(merged, secondary)
	for e, r := range primary {
		merged[e] = rejection{r.error, slices.Concat(r.sourceLines, merged[e].sourceLines), r.destinationLines}
	}
	return merged
}

// A filePlan is the edits of one file, arranged for a single pass over its lines.
type filePlan struct {
	file     *fileSnapshot
	creation *resolvedEdit // the edit that creates the file, or nil
	renameTo *fileSnapshot
	deletes  bool

	hunks      []hunk                   // in file order; excludes the hunks in movedHunks
	movedHunks map[*resolvedEdit][]hunk // maps each move to the hunks inside the moved range
	indents    []indentSegment          // in file order
	// finalNewlineOf determines the final newline: the result omits it if this text does.
	finalNewlineOf *text
	estimatedSize  int // the approximate size of the result in bytes, or 0 if unknown
}

// filePlans holds the plan of each file of a call.
type filePlans map[*fileSnapshot]*filePlan

// A hunk is a planned lineChange whose new range is not yet known. Every line edit except indent is
// converted to hunks, so that overlap detection and splicing have a single implementation.
//
//	kind                        new lines
//	changeInserted              body, the edit's new text
//	changeModified              body, which has one line for each old line
//	changeSplit                 body, from any other substring replacement
//	changeMovedAway             none
//	changeMoved, changeCopied   the lines edit.oldRange of edit.source
type hunk struct {
	lineChange
	order hunkOrder
	edit  *resolvedEdit // nil in an undo, which restores body byte for byte
	body  string        // whole lines, with their endings
}

// A hunkOrder orders the hunks that begin at the same line.
type hunkOrder uint8

const (
	orderAtStart hunkOrder = iota // an insertion at BOF
	orderAfterPrevious
	orderBeforeNext
	orderAtEnd // an insertion at EOF
	orderMovedRange
	orderReplacedRange
)

func compareHunks(a, b hunk) int { return cmp.Or(a.old.lo-b.old.lo, int(a.order)-int(b.order)) }

// arrangeEdits returns a filePlan for each element of files, and the rejections of overlapping edits.
// It returns an error, before allocating the new content, if the estimated size exceeds maxFileSize
// for one file or maxCallSize in total.
func arrangeEdits(ctx context.Context, files []*fileSnapshot, edits []*resolvedEdit) (filePlans, rejections, error) {
	editsByFile := groupByFile(edits)
	plans, rejected := filePlans{}, rejections{}
	var totalSize int64
	for _, file := range files {
		size := estimateSize(file, editsByFile[file])
		if totalSize += size; size > maxFileSize && !isUTF16(detectBOM(file.raw)) {
			return nil, nil, errTooLarge
		} else if totalSize > maxCallSize {
			return nil, nil, errCallTooLarge
		}
		plan, err := newFilePlan(ctx, file, editsByFile[file], rejected)
		if err != nil {
			return nil, nil, err
		}
		plan.estimatedSize, plans[file] = int(size), plan
	}
	return plans, rejected, nil
}

// groupByFile maps each file to the edits that have it as their source or as the destination of a move
// or a copy.
func groupByFile(edits []*resolvedEdit) map[*fileSnapshot][]*resolvedEdit {
	editsByFile := map[*fileSnapshot][]*resolvedEdit{}
	for _, e := range edits {
		editsByFile[e.source] = append(editsByFile[e.source], e)
		if e.is(classTransfer) && e.destination != e.source {
			editsByFile[e.destination] = append(editsByFile[e.destination], e)
		}
	}
	return editsByFile
}

// newFilePlan builds the plan for file from edits, whose source or destination is file. It adds
// overlapping edits to rejected.
func newFilePlan(ctx context.Context, file *fileSnapshot, edits []*resolvedEdit, rejected rejections) (*filePlan, error) {
	p := &filePlan{file: file, finalNewlineOf: file.text}
	if i := slices.IndexFunc(edits, func(e *resolvedEdit) bool { return e.Op == OpCreate }); i >= 0 {
		p.creation = edits[i]
	}
	var hunks []hunk
	var indentEdits, substringEdits []*resolvedEdit
	for _, e := range edits {
		switch {
		case e.Op == OpRenameFile:
			p.renameTo = e.destination
		case e.is(classDeleteFile):
			p.deletes = true
		case e.is(classIndent):
			indentEdits = append(indentEdits, e)
		case e.is(classSubstring):
			substringEdits = append(substringEdits, e)
		case e.is(classTransfer):
			hunks = append(hunks, p.buildTransferHunks(e)...)
		default:
			hunks = append(hunks, p.buildLineHunk(e))
		}
	}
	substringHunks, err := p.buildSubstringHunks(ctx, substringEdits, len(hunks)+len(indentEdits) == 0, rejected)
	if err != nil {
		return nil, err
	}
	hunks = append(substringHunks, hunks...)
	slices.SortStableFunc(hunks, compareHunks)
	p.indents = segmentIndents(indentEdits, rejected)
	p.nestHunks(hunks, rejected)
	if p.deletes {
		p.rejectLostEdits(indentEdits, rejected)
	}
	return p, nil
}

// buildLineHunk returns the hunk of an edit that inserts, replaces or deletes whole lines.
func (p *filePlan) buildLineHunk(e *resolvedEdit) hunk {
	h := hunk{lineChange{old: e.oldRange}, orderReplacedRange, e, ""}
	switch e.Op {
	case OpCreate:
		h.order = orderAfterPrevious
	case OpAppend:
		h = p.buildInsertionHunk(e, cmp.Or(e.Anchor, EOF), e.oldRange.hi, orderAfterPrevious)
	case OpPrepend:
		h = p.buildInsertionHunk(e, cmp.Or(e.Anchor, BOF), e.oldRange.lo, orderBeforeNext)
	}
	var body strings.Builder
	for i, line := range e.newLines {
		// Each new line gets the ending of the old line that it replaces or adjoins.
		oldLine := min(h.old.lo+i, h.old.hi-1)
		if h.order == orderBeforeNext {
			oldLine++
		}
		body.WriteString(line)
		body.WriteString(p.lineEnding(oldLine, e))
	}
	h.kind, h.body = changeInserted, body.String()
	return h
}

// buildInsertionHunk returns an empty hunk for e. The hunk is at the start of the file if the anchor a
// is BOF, at the end if a is EOF, and otherwise before the index line.
func (p *filePlan) buildInsertionHunk(e *resolvedEdit, a Anchor, line int, order hunkOrder) hunk {
	switch a {
	case BOF:
		line, order = 0, orderAtStart
	case EOF:
		line, order = p.file.text.lineCount(), orderAtEnd
	}
	return hunk{lineChange{old: lineRange{line, line}}, order, e, ""}
}

// buildTransferHunks returns the hunks that the move or copy e produces in p.file.
func (p *filePlan) buildTransferHunks(e *resolvedEdit) (hunks []hunk) {
	if e.destination == p.file {
		h := p.buildInsertionHunk(e, e.After, e.after.line+1, orderAfterPrevious)
		h.kind = changeCopied
		if e.Op == OpMove {
			h.kind = changeMoved
		}
		hunks = append(hunks, h)
	}
	if e.source == p.file && e.Op == OpMove {
		hunks = append(hunks, hunk{lineChange{kind: changeMovedAway, old: e.oldRange}, orderMovedRange, e, ""})
	}
	return hunks
}

// lineEnding returns the line ending for new text at the old line index line. If p.file has no line
// ending, it returns the first line ending in Lines[0] of p.creation, or of e if p.creation is nil.
// The default is LF. e may be nil.
func (p *filePlan) lineEnding(line int, e *resolvedEdit) string {
	if ending := p.file.text.lineEndingNear(line); ending != "" {
		return ending
	}
	if e = cmp.Or(p.creation, e); e != nil && len(e.Lines) > 0 {
		if firstLine, _, _ := strings.Cut(e.Lines[0], "\n"); strings.HasSuffix(firstLine, "\r") {
			return "\r\n"
		}
	}
	return "\n"
}

// mergeMatches returns the matches of all edits in file order, with editIndex set to the index in edits.
func mergeMatches(edits []*resolvedEdit) (matches []substringMatch) {
	if len(edits) == 1 {
		return edits[0].matches
	}
	for i, e := range edits {
		for _, match := range e.matches {
			matches = append(matches, substringMatch{match.lo, match.hi, int32(i)})
		}
	}
	slices.SortStableFunc(matches, func(a, b substringMatch) int { return cmp.Compare(a.lo, b.lo) })
	return matches
}

// buildSubstringHunks returns a hunk for each line that contains a match of edits; lines that a match
// spans or joins share one hunk. It adds edits with overlapping matches to rejected. If coalesce is
// set, nearby hunks are merged, so a hunk may include unchanged lines.
func (p *filePlan) buildSubstringHunks(ctx context.Context, edits []*resolvedEdit, coalesce bool, rejected rejections) (hunks []hunk, _ error) {
	t, matches := p.file.text, mergeMatches(edits)
	var bodies []byte // the buffer that the bodies of all hunks share
	if len(matches) > 0 && len(matches) > t.lineCount()/4 {
		bodies = make([]byte, 0, len(t.body)*5/4)
	}
	for line, iteration := 0, 0; len(matches) > 0; iteration++ {
		if err := pollContext(ctx, iteration); err != nil {
			return nil, err
		}
		for line+1 < t.lineCount() && t.lineStarts[line+1] <= matches[0].lo {
			line++
		}
		h := hunk{lineChange{kind: changeSplit, bulk: true, old: singleLine(line)}, orderReplacedRange, edits[matches[0].editIndex], ""}
		bodyStart, offset, previous := len(bodies), t.lineStarts[line], h.edit
		for ; len(matches) > 0 && (matches[0].lo < t.lineStarts[h.old.hi] || h.old.hi == t.lineCount()); matches = matches[1:] {
			match, e := matches[0], edits[matches[0].editIndex]
			if match.lo < offset {
				rejected.addOverlap(previous, e, p.file, h.old.hi-1)
				continue
			}
			bodies = p.appendReplacement(append(bodies, t.body[offset:match.lo]...), e, match, h.old.hi-1)
			offset, previous, h.bulk = match.hi, e, h.bulk && e.is(classAllMatches)
			for h.old.hi < t.lineCount() && offset > t.lineStarts[h.old.hi] {
				h.old.hi++
			}
			// A replacement that removes a line ending joins the next line.
			if h.old.hi < t.lineCount() && offset == t.lineStarts[h.old.hi] && t.lacksLineEnding(unsafeString(bodies[bodyStart:])) {
				h.old.hi++
			}
		}
		bodies = append(bodies, t.body[offset:t.lineStarts[h.old.hi]]...)
		h.body, line = unsafeString(bodies[bodyStart:]), h.old.hi-1
		if h.old.len() == 1 && h.body != "" && strings.IndexByte(h.body[:len(h.body)-1], t.separator) < 0 {
			h.kind = changeModified
		}
		if !coalesce || len(hunks) == 0 || !canCoalesce(t, &hunks[len(hunks)-1], &h) {
			hunks = append(hunks, h)
			continue
		}
		last := &hunks[len(hunks)-1]
		bodies = slices.Insert(bodies, bodyStart, unsafeBytes(t.slice(last.old.hi, h.old.lo))...)
		last.old.hi, last.body = h.old.hi, unsafeString(bodies[bodyStart-len(last.body):])
	}
	return hunks, nil
}

// appendReplacement appends the new lines for match to body, separated by the line ending of the old line at
// index line.
func (p *filePlan) appendReplacement(body []byte, e *resolvedEdit, match substringMatch, line int) []byte {
	for i, newLine := range e.getNewLines(match.lo) {
		if i > 0 {
			body = append(body, p.lineEnding(line, e)...)
		}
		body = append(body, newLine...)
	}
	return body
}

// canCoalesce reports whether the hunks a and b, and the unchanged lines of t between them, can be
// merged into one hunk.
func canCoalesce(t *text, a, b *hunk) bool {
	const maxGapBytes = 64 // about the size of a hunk
	return a.kind == changeModified && b.kind == changeModified && a.bulk == b.bulk && len(t.slice(a.old.hi, b.old.lo)) <= maxGapBytes
}

// nestHunks partitions hunks, which must be sorted, into the hunks outside every moved range (p.hunks)
// and the hunks inside each moved range (p.movedHunks). p.hunks reuses the array of hunks. Overlapping
// edits are added to rejected.
func (p *filePlan) nestHunks(hunks []hunk, rejected rejections) {
	p.hunks, p.movedHunks = hunks[:0], map[*resolvedEdit][]hunk{}
	var move, furthest hunk // the hunks with the greatest old.hi so far: of kind changeMovedAway, and of any other kind
	for _, h := range hunks {
		if h.old.lo < furthest.old.hi {
			rejected.addOverlap(furthest.edit, h.edit, p.file, h.old.lo)
		}
		// A changeSplit hunk must not cross the boundary of an indentSegment, because its new lines cannot be
		// mapped to individual old lines.
		if segments := p.findIndentsAfter(h.old.lo); h.kind == changeSplit && len(segments) > 0 {
			if covered := h.old.intersect(segments[0].lines); covered.len() > 0 && covered != h.old {
				rejected.addOverlap(segments[0].edits[0], h.edit, p.file, covered.lo)
			}
		}
		if h.old.lo < move.old.hi {
			deletesAll := h.edit.Op == OpDelete && h.old == move.old
			if h.kind == changeMovedAway || h.old.hi > move.old.hi || deletesAll {
				rejected.addOverlap(move.edit, h.edit, p.file, h.old.lo)
			}
			p.movedHunks[move.edit] = append(p.movedHunks[move.edit], h)
		} else {
			p.hunks = append(p.hunks, h)
		}
		if h.kind == changeMovedAway && h.old.hi > move.old.hi {
			move = h
		} else if h.kind != changeMovedAway && h.old.hi > furthest.old.hi {
			furthest = h
		}
	}
}

// rejectLostEdits adds to rejected each edit whose output would be lost because p.file is deleted.
func (p *filePlan) rejectLostEdits(indentEdits []*resolvedEdit, rejected rejections) {
	err := errorf(ErrOverlap, "it edits a file that the call deletes. Omit it, or edit the file that the lines move to")
	var movedAway lineSet
	for _, h := range p.hunks {
		if h.kind == changeMovedAway {
			movedAway = movedAway.add(h.old)
		} else {
			rejected.add(h.edit, err)
		}
	}
	for _, e := range indentEdits {
		if len(lineSet{e.oldRange}.subtract(movedAway)) > 0 {
			rejected.add(e, err)
		}
	}
}

// estimateSize returns the approximate length of the body of file after edits.
func estimateSize(file *fileSnapshot, edits []*resolvedEdit) int64 {
	var added, removed int64
	for _, e := range edits {
		if e.source.text == nil {
			return 0
		}
		newSize, spanSize := int64(max(len(e.newLines)-1, 0)), int64(len(e.source.text.slice(e.oldRange.lo, e.oldRange.hi)))
		for _, line := range e.newLines {
			newSize += int64(len(line))
		}
		switch {
		case e.Regex:
			for i, match := range e.matches {
				added += int64(len(e.expansions[i])) - int64(match.hi-match.lo)
			}
		case e.is(classSubstring):
			added += (newSize - int64(len(e.OldText))) * int64(len(e.matches))
		case e.is(classIndent):
			added += max(newSize-int64(len(e.OldText)), 0) * int64(e.oldRange.len())
		case e.is(classTransfer) && e.destination == file:
			added += spanSize
		case e.is(classReplace | classInsert):
			added += newSize + 1
		}
		if e.is(classOverwrite|classMove) && e.source == file {
			removed += spanSize
		}
	}
	return max(max(int64(len(file.raw))-removed, 0)+added, 0)
}

// removesLines reports whether p deletes, moves or replaces any old line in the range lines.
func (p *filePlan) removesLines(lines lineRange) bool {
	first := sort.Search(len(p.hunks), func(i int) bool { return p.hunks[i].old.hi > lines.lo })
	for i := first; i < len(p.hunks) && p.hunks[i].old.lo < lines.hi; i++ {
		if p.hunks[i].old.len() > 0 {
			return true
		}
	}
	return p.deletes
}

// An indentSegment is a range of lines and the indent edits that cover the whole range.
type indentSegment struct {
	lines lineRange
	edits []*resolvedEdit // in call order
}

// segmentIndents uses a sweep-line algorithm to split the lines that edits cover into segments, with a
// boundary at each end of every edit's span. It sorts edits in place, and adds an edit to rejected if
// a line would have more than maxIndentsPerLine edits.
func segmentIndents(edits []*resolvedEdit, rejected rejections) (segments []indentSegment) {
	const maxIndentsPerLine = 8
	slices.SortStableFunc(edits, func(a, b *resolvedEdit) int { return a.oldRange.lo - b.oldRange.lo })
	var active []*resolvedEdit
	for line, pending := 0, edits; len(pending)+len(active) > 0; {
		if len(active) == 0 {
			line = pending[0].oldRange.lo
		}
		for ; len(pending) > 0 && pending[0].oldRange.lo == line; pending = pending[1:] {
			if len(active) == maxIndentsPerLine {
				rejected.addOverlap(active[0], pending[0], pending[0].source, line)
			} else {
				active = append(active, pending[0])
			}
		}
		end := slices.MinFunc(active, func(a, b *resolvedEdit) int { return a.oldRange.hi - b.oldRange.hi }).oldRange.hi
		if len(pending) > 0 {
			end = min(end, pending[0].oldRange.lo)
		}
		inCallOrder := slices.SortedFunc(slices.Values(active), func(a, b *resolvedEdit) int { return a.index - b.index })
		segments = append(segments, indentSegment{lineRange{line, end}, inCallOrder})
		active = slices.DeleteFunc(active, func(e *resolvedEdit) bool { return e.oldRange.hi == end })
		line = end
	}
	return segments
}

// findIndentsAfter returns the elements of p.indents that contain line or follow it.
func (p *filePlan) findIndentsAfter(line int) []indentSegment {
	return p.indents[sort.Search(len(p.indents), func(i int) bool { return p.indents[i].lines.hi > line }):]
}

// indentEditsAt returns the indent edits that cover line.
func (p *filePlan) indentEditsAt(line int) []*resolvedEdit {
	if segments := p.findIndentsAfter(line); len(segments) > 0 && segments[0].lines.contains(line) {
		return segments[0].edits
	}
	return nil
}

// withFormattedText returns a text with the lines of formatted and the BOM, encoding and line endings
// of t. formatted may have any line endings and a UTF-8 BOM.
func withFormattedText(ctx context.Context, t *text, formatted string) (*text, error) {
	formatted = strings.TrimPrefix(formatted, bomUTF8)
	lines := splitLines(formatted, detectLineSeparator(formatted)).withLF()
	body := strings.ReplaceAll(lines.body, "\n", cmp.Or(t.lineEndingNear(0), "\n"))
	plan := &filePlan{file: &fileSnapshot{text: t}, finalNewlineOf: lines, estimatedSize: len(body)}
	plan.hunks = []hunk{{lineChange{kind: changeInserted, old: t.allLines()}, orderReplacedRange, &resolvedEdit{}, body}}
	result, err := filePlans{}.splice(ctx, plan)
	return result.change.newText, err
}

// A spliceResult is the result of applying one filePlan.
type spliceResult struct {
	change      fileChange
	rejected    rejections             // indent edits for which a line does not begin with old_text
	transferred map[*resolvedEdit]bool // moves and copies whose lines the file received
}

// A splicer builds the new text and the diff of one file. It copies unchanged lines once, and shifts
// their offsets instead of rescanning them for line endings.
type splicer struct {
	plans filePlans // all plans of the call, used to read lines that are moved or copied from other files
	plan  *filePlan
	old   *text

	spliceResult
	buffer            []byte // the BOM, then the new body
	lineStarts        []int32
	omitsFinalNewline bool
	lastDestination   *hunk // the value of destination for the last element of the diff

	// These fields are set only while the lines of a move or a copy are being appended. destination is the
	// outermost destination hunk. lineEnding replaces the endings of lines from another file.
	destination *hunk
	lineEnding  string
}

// splice applies plan to its file. Lines that are moved or copied into the file are read from plans.
func (plans filePlans) splice(ctx context.Context, plan *filePlan) (spliceResult, error) {
	change, old := newFileChange(plan.file), plan.file.text
	change.renameTo = plan.renameTo
	if plan.deletes {
		return spliceResult{change: change.withDeletion()}, nil
	}
	if len(plan.hunks)+len(plan.indents) == 0 {
		return spliceResult{change: change}, nil
	}
	s := splicer{
		plans: plans, plan: plan, old: old,
		spliceResult:      spliceResult{change: change, rejected: rejections{}, transferred: map[*resolvedEdit]bool{}},
		buffer:            append(make([]byte, 0, plan.estimatedSize+plan.estimatedSize/256+64), old.bom...),
		lineStarts:        make([]int32, 0, old.lineCount()+2*len(plan.hunks)+32),
		omitsFinalNewline: plan.finalNewlineOf.lacksLineEnding(plan.finalNewlineOf.body),
	}
	if err := s.appendRange(ctx, plan, old.allLines(), plan.hunks); err != nil {
		return spliceResult{}, err
	}
	t, err := s.buildText()
	if err != nil {
		return spliceResult{}, err
	}
	s.change.newText, s.change.newRaw = t, t.raw
	if t.raw == old.raw {
		s.change.diff = nil
	}
	return s.spliceResult, nil
}

// appendRange appends the range lines of source.file with hunks applied. Every hunk must lie within lines.
func (s *splicer) appendRange(ctx context.Context, source *filePlan, lines lineRange, hunks []hunk) error {
	old := source.file.text
	for i := range hunks {
		h, err := &hunks[i], pollContext(ctx, i)
		s.appendBetweenHunks(source, lineRange{lines.lo, h.old.lo})
		lines.lo = h.old.hi
		switch {
		case err != nil:
		case h.edit == nil:
			restored := splitLines(h.body, old.separator)
			s.appendChange(source, h.lineChange, restored, restored.allLines())
		case h.kind == changeInserted:
			s.appendReplacement(source, h, h.body)
		case h.kind == changeSplit:
			s.appendReplacement(source, h, s.applyIndents(source, h.old, h.body))
		case h.kind == changeModified:
			s.appendLineForLine(source, h.lineChange, s.applyIndents(source, h.old, h.body))
		case h.kind == changeMovedAway:
			s.appendChange(source, h.lineChange, old, lineRange{})
		default:
			err = s.appendTransfer(ctx, h)
		}
		if err != nil {
			return err
		}
		if h.kind&(changeSplit|changeModified) != 0 && s.destination == nil && h.old.hi == old.lineCount() {
			s.omitsFinalNewline = old.lacksLineEnding(h.body) // an old_text edit can add or remove the final newline
		}
	}
	s.appendBetweenHunks(source, lines)
	return nil
}

// appendBetweenHunks appends the range lines of source.file, which overlaps no hunk, with any indent
// edits applied.
func (s *splicer) appendBetweenHunks(source *filePlan, lines lineRange) {
	for _, segment := range source.findIndentsAfter(lines.lo) {
		indented := segment.lines.intersect(lines)
		if indented.len() == 0 {
			break
		}
		s.appendUnchanged(source, lineRange{lines.lo, indented.lo})
		body := s.applyIndents(source, indented, source.file.text.slice(indented.lo, indented.hi))
		s.appendLineForLine(source, lineChange{kind: changeReindented, old: indented}, body)
		lines.lo = indented.hi
	}
	s.appendUnchanged(source, lines)
}

// applyIndents returns body with the indent edits that cover oldLines applied. body is the new text
// for the range oldLines of source.file. An edit is rejected if a non-blank line does not begin with
// its OldText.
func (s *splicer) applyIndents(source *filePlan, oldLines lineRange, body string) string {
	for _, e := range source.indentEditsAt(oldLines.lo) {
		t, indentation := splitLines(body, source.file.text.separator), strings.Join(e.newLines, "")
		var indented strings.Builder
		indented.Grow(len(body) + len(indentation)*t.lineCount())
		for i := range t.lineCount() {
			line, hasOldText := t.slice(i, i+1), true
			if !isBlank(line) {
				line, hasOldText = strings.CutPrefix(line, e.OldText)
				indented.WriteString(indentation)
			}
			indented.WriteString(line)
			if oldLine := min(oldLines.lo+i, oldLines.hi-1); !hasOldText && !s.rejected.contains(e) {
				s.rejected.add(e, withLines(errorf(ErrNoMatch, "line %d does not begin with old_text %.40q", oldLine+1, e.OldText), singleLine(oldLine)))
			}
		}
		body = indented.String()
	}
	return body
}

// appendTransfer appends the lines that a move or a copy inserts at its destination hunk h.
func (s *splicer) appendTransfer(ctx context.Context, h *hunk) error {
	e, source := h.edit, s.plans[h.edit.source]
	outerDestination, outerLineEnding := s.destination, s.lineEnding
	defer func() { s.destination, s.lineEnding = outerDestination, outerLineEnding }()
	s.destination, s.lineEnding = cmp.Or(s.destination, h), ""
	s.transferred[e] = true
	if source != s.plan {
		s.lineEnding = s.plan.lineEnding(s.destination.old.lo-1, nil)
		hasNoEnding := s.old.lineCount() == 0 && (s.plan.creation == nil || len(s.plan.creation.Lines) == 0)
		if hasNoEnding && source.file.text.separator == '\n' {
			s.lineEnding = source.lineEnding(e.oldRange.lo, nil)
		}
		if source.removesLines(e.oldRange) {
			s.change.sources = appendUnique(s.change.sources, source.file)
		}
	}
	if h.kind == changeMoved {
		return s.appendRange(ctx, source, e.oldRange, source.movedHunks[e])
	}
	s.appendChange(source, lineChange{kind: changeCopied}, source.file.text, e.oldRange)
	return nil
}

// appendReplacement appends body in place of the lines h.old. Lines common to body and h.old are
// treated as unchanged, so they keep their line endings and anchors.
func (s *splicer) appendReplacement(source *filePlan, h *hunk, body string) {
	old := source.file.text
	new := splitLines(body, old.separator)
	equal := func(i, j int) bool {
		sameTermination := old.lacksLineEnding(old.slice(i, i+1)) == new.lacksLineEnding(new.slice(j, j+1))
		return old.line(i) == new.line(j) && (sameTermination || h.kind == changeInserted)
	}
	line := h.old.lo
	for _, c := range diffRanges(old, h.old, new, new.allLines(), equal) {
		c.kind, c.bulk = h.kind, h.bulk
		if h.kind == changeSplit && c.old.len() == c.new.len() {
			c.kind = changeModified
		}
		s.appendUnchanged(source, lineRange{line, c.old.lo})
		s.appendChange(source, c, new, c.new)
		line = c.old.hi
	}
	s.appendUnchanged(source, lineRange{line, h.old.hi})
}

// appendLineForLine appends body, which has exactly one line for each line in c.old. Each run of lines
// that differ from the old lines is recorded as a change of kind c.kind.
func (s *splicer) appendLineForLine(source *filePlan, c lineChange, body string) {
	old, first := source.file.text, c.old.lo
	new := &text{body: body, separator: old.separator, lineStarts: []int32{0, int32(len(body))}}
	if c.old.len() > 1 {
		new.indexLines()
	}
	differs := func(i int) bool { return new.slice(i, i+1) != old.slice(first+i, first+i+1) }
	for lo := 0; lo < new.lineCount(); {
		isChange, hi := differs(lo), lo+1
		for hi < new.lineCount() && differs(hi) == isChange {
			hi++
		}
		c.old = lineRange{first + lo, first + hi}
		if isChange {
			s.appendChange(source, c, new, lineRange{lo, hi})
		} else {
			s.appendUnchanged(source, c.old)
		}
		lo = hi
	}
}

// appendUnchanged appends the range lines of source.file unmodified.
func (s *splicer) appendUnchanged(source *filePlan, lines lineRange) {
	if s.destination != nil {
		s.appendChange(source, lineChange{kind: changeMoved, old: lines}, source.file.text, lines)
	} else {
		s.appendLines(source.file.text, lines)
	}
}

// appendChange appends the range lines of t in place of the range c.old of source.file, and adds c to
// the diff.
func (s *splicer) appendChange(source *filePlan, c lineChange, t *text, lines lineRange) {
	c.from, c.new = c.old.lo, lineRange{len(s.lineStarts), len(s.lineStarts) + lines.len()}
	s.appendLines(t, lines)
	if s.destination != nil {
		c.old = s.destination.old
		if source != s.plan && c.kind.preservesIdentity() {
			c.kind = changeCopied
		}
	}
	diff := s.change.diff
	switch last := len(diff) - 1; {
	case c.old.len()+c.new.len() == 0:
	case last >= 0 && s.lastDestination == s.destination && canMergeChanges(&diff[last], &c): // a reply displays the ends of each transfer
		diff[last].old.hi, diff[last].new.hi = c.old.hi, c.new.hi
	default:
		s.change.diff, s.lastDestination = append(diff, c), s.destination
	}
}

// canMergeChanges reports whether b continues a, so that one lineChange can describe both.
func canMergeChanges(a, b *lineChange) bool {
	if a.kind != b.kind || a.bulk != b.bulk || a.old.hi != b.old.lo || a.new.hi != b.new.lo {
		return false
	}
	hasContiguousSource := a.kind.preservesIdentity() && a.from+a.new.len() == b.from && (a.old.len() == 0) == (b.old.len() == 0)
	return hasContiguousSource || a.kind == changeCopied
}

func (s *splicer) body() string { return unsafeString(s.buffer[len(s.old.bom):]) }

// terminateLastLine appends a line ending to s.buffer if its last line has none.
func (s *splicer) terminateLastLine() {
	if s.old.lacksLineEnding(s.body()) {
		s.buffer = append(s.buffer, s.plan.lineEnding(s.old.lineCount(), nil)...)
	}
}

// appendLines appends the range lines of t to s.buffer, and their offsets to s.lineStarts.
func (s *splicer) appendLines(t *text, lines lineRange) {
	if lines.len() <= 0 {
		return
	}
	s.terminateLastLine()
	if s.lineEnding != "" {
		for i := lines.lo; i < lines.hi; i++ {
			s.lineStarts = append(s.lineStarts, int32(len(s.body())))
			s.buffer = append(append(s.buffer, t.line(i)...), s.lineEnding...)
		}
		return
	}
	shift, first := int32(len(s.body()))-t.lineStarts[lines.lo], len(s.lineStarts)
	s.lineStarts = append(s.lineStarts, t.lineStarts[lines.lo:lines.hi]...)
	for i := first; shift != 0 && i < len(s.lineStarts); i++ {
		s.lineStarts[i] += shift
	}
	s.buffer = append(s.buffer, t.slice(lines.lo, lines.hi)...)
}

// buildText adds or removes the final newline, encodes s.buffer in the file's encoding, and returns
// the new text.
func (s *splicer) buildText() (*text, error) {
	old := s.old
	// The final newline is omitted only if the lines parse the same without it: an
	// empty last line would disappear, and a CR in the only line would become its ending.
	unterminated, last := old.trimLineEnding(s.body()), len(s.lineStarts)-1
	canOmit := last >= 0 && len(unterminated) > int(s.lineStarts[last]) && (last > 0 || detectLineSeparator(unterminated) == '\n')
	if s.omitsFinalNewline && canOmit {
		s.buffer = s.buffer[:len(old.bom)+len(unterminated)]
	} else {
		s.terminateLastLine()
	}
	t := &text{raw: unsafeString(s.buffer), body: s.body(), bom: old.bom, separator: detectLineSeparator(s.body())}
	t.lineStarts = append(s.lineStarts, int32(len(t.body)))
	if isUTF16(t.bom) {
		var ok bool
		if t.raw, ok = encodeBody(t.body, t.bom); !ok {
			return nil, invalidf("the edit would split a character of this UTF-16 file")
		}
	}
	if len(t.raw) > maxFileSize {
		return nil, errTooLarge
	}
	if detectBOM(t.raw) == t.bom && t.separator == old.separator && !old.hasNUL {
		return t, nil
	}
	// Reparse t.raw: the next read must produce the same lines that the ledger is about to record.
	parsed, err := parseText(t.raw)
	switch {
	case err != nil && old.hasNUL:
		return nil, errorf(ErrBinary, "the result would be binary, given its proportion of NUL bytes. Delete their lines too")
	case err != nil || parsed.lineCount() != t.lineCount() || isUTF16(parsed.bom) != isUTF16(t.bom):
		return nil, errorf(ErrAmbiguous, "the result would be read with another encoding or other line endings. Omit the BOM or the bare CR")
	}
	return parsed, nil
}
