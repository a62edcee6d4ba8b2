package hashline

import (
	"slices"
	"sort"
	"strings"
)

// This file relates the lines of different versions of a file. It relocates an old
// line to the current version, and traces current lines back to list their changes.
// No per-line data is stored: both operations take one binary search per version traversed.

// A lineMap lists the lines of a version that derive from lines of the previous one.
// Each element maps a range of old lines one to one onto a range of new lines, and
// has kind 0 if they are unchanged. The elements are sorted by new line, and an empty
// one at the end gives both line counts. Lines in no element were inserted or deleted.
type lineMap []lineChange

// add appends an element that maps lineCount lines from oldLine to newLine. If the last
// element is contiguous with those lines and has the same kind, add extends it instead.
func (m lineMap) add(oldLine, newLine, lineCount int, kind changeKind) lineMap {
	last := len(m) - 1
	switch {
	case lineCount == 0:
		return m
	case last >= 0 && m[last].kind == kind && m[last].old.hi == oldLine && m[last].new.hi == newLine:
		m[last].old.hi += lineCount
		m[last].new.hi += lineCount
		return m
	}
	return append(m, lineChange{kind: kind, old: lineRange{oldLine, oldLine + lineCount}, new: lineRange{newLine, newLine + lineCount}})
}

// terminate appends the empty element that ends every lineMap.
func (m lineMap) terminate(oldLineCount, newLineCount int) lineMap {
	return append(m, lineChange{old: lineRange{oldLineCount, oldLineCount}, new: lineRange{newLineCount, newLineCount}})
}

// lineMapFromDiff returns the exact map for the diff of an own edit.
func lineMapFromDiff(changes []lineChange, oldLineCount, newLineCount int) lineMap {
	m := make(lineMap, 0, 2*len(changes)+2)
	oldLine, newLine := 0, 0
	for _, c := range changes {
		m = m.add(oldLine, newLine, c.new.lo-newLine, 0)
		switch {
		case c.kind.preservesIdentity():
			m = m.add(c.from, c.new.lo, c.new.len(), c.kind)
		case c.kind == changeSplit:
			// The old anchors become invalid, but most of the text remains. Map the split
			// lines anyway, so that tracing can find external changes that were never displayed.
			m = m.add(c.old.lo, c.new.lo, min(c.old.len(), c.new.len()), changeInserted)
		}
		oldLine, newLine = c.old.hi, c.new.hi
	}
	return m.add(oldLine, newLine, newLineCount-newLine, 0).terminate(oldLineCount, newLineCount)
}

// lineMapFromAlignment returns the unterminated map for an external change.
func lineMapFromAlignment(old, new []fingerprint) lineMap {
	var m lineMap
	for i, j := range alignLines(old, new) {
		if j < 0 {
			continue
		}
		var kind changeKind
		if old[i].indent != new[j].indent {
			kind |= changeReindented
		}
		if old[i].spacing != new[j].spacing {
			kind |= changeRespaced
		}
		m = m.add(i, int(j), 1, kind)
	}
	return m
}

// updateFingerprints returns the fingerprints of t, given those of the version from which m leads to t. It
// returns nil if old is nil or t cannot be aligned. Reusing them makes a one-shot edit of a large file
// 1.5 times as fast.
func updateFingerprints(old []fingerprint, m lineMap, t *text) []fingerprint {
	if old == nil || t.lineCount() > maxAlignedLines {
		return nil
	}
	updated := make([]fingerprint, 0, t.lineCount())
	for _, block := range m {
		if block.kind&^changeMoved == 0 { // this includes the last block
			updated = append(updated, computeFingerprints(t, lineRange{len(updated), block.new.lo})...)
			updated = append(updated, old[block.old.lo:block.old.hi]...)
		}
	}
	return updated
}

// invert returns the map from the new version to the old.
func (m lineMap) invert() lineMap {
	inverse := make(lineMap, len(m))
	for i, block := range m {
		inverse[i] = lineChange{kind: block.kind, old: block.new, new: block.old}
	}
	slices.SortFunc(inverse[:len(m)-1], func(a, b lineChange) int { return a.new.lo - b.new.lo })
	return inverse
}

// search returns the index of the first element of m whose new range ends after newLine, or
// len(m)-1 if there is none.
func (m lineMap) search(newLine int) int {
	return sort.Search(len(m)-1, func(k int) bool { return m[k].new.hi > newLine })
}

// gapBefore returns the old and the new lines between elements k-1 and k. Next to
// moved lines, old may have a negative length.
func (m lineMap) gapBefore(k int) (old, new lineRange) {
	if k > 0 {
		old.lo, new.lo = m[k-1].old.hi, m[k-1].new.hi
	}
	old.hi, new.hi = m[k].old.lo, m[k].new.lo
	return old, new
}

// A lineStatus says whether a line of one version exists in another.
type lineStatus uint8

const (
	linePresent  lineStatus = iota
	lineReplaced            // the line was replaced by other lines, or its alignment is ambiguous
	lineDeleted
)

// findOldLine returns the old index of newLine or, if the old version lacks that
// line, the nearest index.
func (m lineMap) findOldLine(newLine int) (int, lineStatus) {
	k := m.search(newLine)
	if block := m[k]; block.new.contains(newLine) {
		oldLine := newLine + block.old.lo - block.new.lo
		if block.kind == changeInserted {
			return oldLine, lineReplaced
		}
		return oldLine, linePresent
	}
	old, new := m.gapBefore(k)
	if old.len() <= 0 {
		return old.lo, lineDeleted
	}
	return min(old.lo+newLine-new.lo, old.hi-1), lineReplaced
}

// mapUnchanged maps oldLines to their indexes in the new version. It omits every line that was
// changed in any way other than a move.
func (m lineMap) mapUnchanged(oldLines lineSet) (newLines lineSet) {
	for _, block := range m {
		for _, lines := range oldLines.endingAfter(block.old.lo) {
			if lines.lo >= block.old.hi || block.kind&^changeMoved != 0 {
				break
			}
			newLines = newLines.add(lines.shift(block.new.lo - block.old.lo).intersect(block.new))
		}
	}
	return newLines
}

// A versionEdge is a transition from one version to a chronologically later version. It leads
// from a parent to its child or, if the file was reverted to earlier content, from the child
// to its parent.
type versionEdge struct {
	later    int // index of the edge's target version
	child    *version
	toParent bool
}

// forwardMap returns the lineMap from the earlier version of e to the later version.
func (e versionEdge) forwardMap() lineMap {
	if !e.toParent {
		return e.child.fromParent
	}
	if e.child.toParent == nil {
		e.child.toParent = e.child.fromParent.invert()
	}
	return e.child.toParent
}

// backwardMap returns the inverse of forwardMap.
func (e versionEdge) backwardMap() lineMap { return e.reverse().forwardMap() }

func (e versionEdge) reverse() versionEdge {
	return versionEdge{later: noVersion, child: e.child, toParent: !e.toParent}
}

func (e versionEdge) isExternal() bool {
	if e.toParent {
		return !e.child.undoneByEdit
	}
	return e.child.source != sourceEdit
}

// editVersion returns e.later if e is an own edit from a parent to its child, and noVersion
// otherwise.
func (e versionEdge) editVersion() int {
	if e.toParent || e.isExternal() {
		return noVersion
	}
	return e.later
}

// pathFrom returns the edges from version v to the current version, latest edge first. The
// bool result is false if a version on that path was pruned.
func (h *fileHistory) pathFrom(v int) ([]versionEdge, bool) {
	if path, cached := h.pathCache[v]; cached || v == h.current {
		return path, true
	}
	// Climb from both ends to the lowest common ancestor.
	var down, up []versionEdge
	for to, from := h.current, v; to != from; {
		child := &h.versions[max(to, from)]
		switch {
		case child.parent == noVersion:
			return nil, false
		case to > from:
			down = append(down, versionEdge{later: to, child: child})
			to = child.parent
		default:
			up = append(up, versionEdge{later: child.parent, child: child, toParent: true})
			from = child.parent
		}
	}
	slices.Reverse(up)
	if h.pathCache == nil {
		h.pathCache = map[int][]versionEdge{}
	}
	h.pathCache[v] = append(down, up...)
	return h.pathCache[v], true
}

// A linePosition locates a line of some version in the current version. If status is not
// linePresent, line is the nearest current index.
type linePosition struct {
	line              int
	status            lineStatus
	shiftedExternally bool // an external change altered the line's index
}

// isAt reports whether p.status is linePresent and p.line equals line.
func (p linePosition) isAt(line int) bool { return p.status == linePresent && p.line == line }

// relocateLine maps line, an index in version v, to its position in the current version.
func relocateLine(h *fileHistory, v, line int) linePosition {
	p := linePosition{line: line}
	path, connected := h.pathFrom(v)
	if !connected {
		p.status = lineReplaced
	}
	for _, edge := range slices.Backward(path) {
		laterLine, status := edge.backwardMap().findOldLine(p.line)
		if laterLine != p.line && edge.isExternal() {
			p.shiftedExternally = true
		}
		p.line = laterLine
		if p.status == linePresent {
			p.status = status
		}
	}
	return p
}

// removedLines holds the lines of a version that its child lacks or has altered, other than by
// indentation. With them, recoverLine can tell what a relative anchor named in an earlier version.
type removedLines struct {
	lines lineSet
	body  string // the text of lines, each followed by LF
}

// maxRemovedBytes limits the size of a removedLines, so that a history's size stays proportional
// to its number of versions.
const maxRemovedBytes = 32 << 10

// preservesText reports whether lines with this kind of change have the same trimmed text.
func preservesText(kind changeKind) bool { return kind&^(changeMoved|changeReindented) == 0 }

// newRemovedLines returns the lines of old that m does not preserve. The result is empty if
// they exceed maxRemovedBytes.
func newRemovedLines(old *text, m lineMap) removedLines {
	if len(m) > maxRemovedBytes {
		return removedLines{}
	}
	var preserved []lineRange
	for _, block := range m {
		if preservesText(block.kind) {
			preserved = append(preserved, block.old)
		}
	}
	lines, body := lineSet{old.allLines()}.subtract(newLineSet(preserved)), []byte{}
	for _, r := range lines {
		if len(body)+len(old.slice(r.lo, r.hi)) > maxRemovedBytes {
			return removedLines{}
		}
		for i := r.lo; i < r.hi; i++ {
			body = append(append(body, old.line(i)...), '\n')
		}
	}
	return removedLines{lines, string(body)}
}

// find returns the text of line, and reports whether r has it.
func (r removedLines) find(line int) (string, bool) {
	if !r.lines.contains(line) {
		return "", false
	}
	earlierCount := r.lines.subtract(lineSet{{line, maxFileSize}}).lineCount()
	return strings.SplitN(r.body, "\n", earlierCount+2)[earlierCount], true
}

// recoverLine returns the text that line had in version v, apart from later changes of its
// indentation, or "" if v had no such line. It reports false if the text is no longer known.
func recoverLine(h *fileHistory, v, line int) (_ string, isKnown bool) {
	path, connected := h.pathFrom(v)
	if !connected || line >= h.versions[v].lineCount {
		return "", connected
	}
	for _, edge := range slices.Backward(path) {
		m := edge.backwardMap()
		block := m[m.search(line)]
		switch {
		case block.new.contains(line) && preservesText(block.kind):
			line += block.old.lo - block.new.lo
		case edge.toParent:
			return "", false
		default:
			return edge.child.removed.find(line)
		}
	}
	if line >= h.text.lineCount() { // the history is corrupt
		return "", false
	}
	return h.text.line(line), true
}

// recoverSpan returns the lines of the span that began at the index first in version v. If the
// text of a line is no longer known, it returns the lines before that one, and isComplete is false.
func recoverSpan(h *fileHistory, v, first int) (lines []string, isComplete bool) {
	var span anchorSpan
	for i := first; span.isOpen() && i < h.versions[v].lineCount; i++ {
		line, isKnown := recoverLine(h, v, i)
		if !isKnown || span.add(line) && i > first {
			return lines, isKnown
		}
		lines = append(lines, line)
	}
	return lines, true
}

// A tracedChange is a past change that affects lines of the current version. Its new range is
// in current line indexes; for changeDeleted, new is the empty range at the deletion point.
// Its old range is the replaced lines, indexed in the version before the change.
type tracedChange struct {
	lineChange
	external    bool
	editVersion int // version created by the own edit that made this change, or noVersion
}

// isDeletionWithin reports whether c is a deletion strictly between lines.lo and lines.hi.
func (c tracedChange) isDeletionWithin(lines lineRange) bool {
	return c.kind == changeDeleted && lines.lo < c.new.lo && c.new.lo < lines.hi
}

// displayRange returns the current lines to display for c: c.new or, for a deletion, the line
// on each side of the deletion point.
func (c tracedChange) displayRange() lineRange {
	if c.kind == changeDeleted {
		return lineRange{c.new.lo - 1, c.new.lo + 1}
	}
	return c.new
}

// A lineTracer follows a range of current lines back through the versions.
type lineTracer struct {
	ranges  []tracedRange // traced lines, indexed in the version that the tracer has reached
	spare   []tracedRange // reusable buffer, swapped with ranges at each step
	changes []tracedChange
}

type tracedRange struct {
	lines  lineRange // indexes in the version that the tracer has reached
	offset int       // added to lines to get indexes in the current version
}

func newLineTracer(lines lineRange) *lineTracer {
	if lines.len() <= 0 {
		return &lineTracer{}
	}
	return &lineTracer{ranges: []tracedRange{{lines: lines}}}
}

// stepBack moves t to the earlier version of edge, and appends to t.changes the changes that
// edge made in t.ranges or at their boundaries. Lines that edge inserted are not traced
// further.
func (t *lineTracer) stepBack(edge versionEdge) {
	m := edge.forwardMap()
	earlier := t.spare[:0]
	for _, r := range t.ranges {
		addChange := func(kind changeKind, old, new lineRange) {
			change := lineChange{kind: kind, old: old, new: new.shift(r.offset)}
			t.changes = append(t.changes, tracedChange{change, edge.isExternal(), edge.editVersion()})
		}
		for k := m.search(r.lines.lo); k < len(m); k++ {
			oldGap, newGap := m.gapBefore(k)
			if newGap.lo > r.lines.hi {
				break
			}
			if inserted := newGap.intersect(r.lines); inserted.len() > 0 {
				addChange(changeInserted, oldGap, inserted)
			} else if newGap.len() == 0 && oldGap.len() != 0 && newGap.lo >= r.lines.lo {
				addChange(changeDeleted, oldGap, newGap)
			}
			mapped := m[k].new.intersect(r.lines)
			if mapped.len() == 0 {
				continue
			}
			if m[k].kind != 0 {
				addChange(m[k].kind, lineRange{}, mapped)
			}
			shift := m[k].old.lo - m[k].new.lo
			earlier = append(earlier, tracedRange{mapped.shift(shift), r.offset - shift})
		}
	}
	t.ranges, t.spare = earlier, t.ranges
}

// stopTracing removes lines from t.ranges. lines is indexed in the version that t has reached.
func (t *lineTracer) stopTracing(lines lineSet) {
	kept := t.spare[:0]
	for _, r := range t.ranges {
		for part := range r.lines.subtract(lines) {
			kept = append(kept, tracedRange{part, r.offset})
		}
	}
	t.ranges, t.spare = kept, t.ranges
}

// remainingLines returns the current indexes of the lines that stopTracing never removed:
// t.ranges, lines inserted by an external change and, if includeOwn is set, lines inserted by
// an own edit.
func (t *lineTracer) remainingLines(includeOwn bool) lineSet {
	var lines []lineRange
	for _, r := range t.ranges {
		lines = append(lines, r.lines.shift(r.offset))
	}
	for _, c := range t.changes {
		if c.kind == changeInserted && (c.external || includeOwn) {
			lines = append(lines, c.new)
		}
	}
	return newLineSet(lines)
}

// traceChanges returns the changes that the edges in path made within lines or at its
// boundaries. path has the latest edge first, and lines is indexed in the latest version of
// path.
func traceChanges(path []versionEdge, lines lineRange) []tracedChange {
	t := newLineTracer(lines)
	for _, edge := range path {
		t.stepBack(edge)
	}
	return t.changes
}

// findChangesSince returns the changes since version v to lines, a range in the current
// version. It returns nil if v is noVersion.
func findChangesSince(h *fileHistory, v int, lines lineRange) []tracedChange {
	if v == noVersion || v == h.current {
		return nil
	}
	path, _ := h.pathFrom(v)
	return traceChanges(path, lines)
}

// linesChangedByRevert returns the display ranges, in the restored version, of the changes
// that a revert made. path leads from the restored version to the version that was current
// before the revert. allLines is the full range of the restored version.
func linesChangedByRevert(path []versionEdge, allLines lineRange) lineSet {
	var revert []versionEdge
	for _, edge := range slices.Backward(path) {
		revert = append(revert, edge.reverse())
	}
	var changed []lineRange
	for _, c := range traceChanges(revert, allLines) {
		changed = append(changed, c.displayRange().intersect(allLines))
	}
	return newLineSet(changed)
}

// changesIn returns an external insertion for each part of r.undisplayed that intersects
// ranges.
func (r revertedLines) changesIn(ranges ...lineRange) (changes []tracedChange) {
	for _, lines := range ranges {
		for _, undisplayed := range r.undisplayed.endingAfter(lines.lo) {
			if undisplayed.lo >= lines.hi {
				break
			}
			changes = append(changes, tracedChange{lineChange{kind: changeInserted, new: undisplayed.intersect(lines)}, true, noVersion})
		}
	}
	return changes
}

// overwritesChange reports whether c, which is part of an own edit, overwrote an earlier
// insertion or deletion that was made within c.old since version v.
func overwritesChange(h *fileHistory, c tracedChange, v int) bool {
	path, _ := h.pathFrom(v)
	i := slices.IndexFunc(path, func(edge versionEdge) bool { return edge.editVersion() == c.editVersion })
	return i >= 0 && slices.ContainsFunc(traceChanges(path[i+1:], c.old), func(earlier tracedChange) bool {
		return earlier.kind == changeInserted || earlier.isDeletionWithin(c.old)
	})
}

// hasAdjacentNetInsertion reports whether a change since version v inserted more lines than it
// deleted directly above (side -1) or below (side +1) line, an index in the current version.
// It considers only external changes if external is true, and otherwise only own edits.
func hasAdjacentNetInsertion(h *fileHistory, v, line, side int, external bool) bool {
	path, _ := h.pathFrom(v)
	for _, edge := range path {
		m := edge.forwardMap()
		old, new := m.gapBefore(m.search(line + side))
		if edge.isExternal() == external && new.contains(line+side) && new.len() > old.len() {
			return true
		}
		line, _ = m.findOldLine(line)
	}
	return false
}

// traceUntil traces lines, a range in the current version, back through that version's
// ancestors. It stops tracing a line at the first version v for which stopSet(v) contains the
// line.
func traceUntil(h *fileHistory, lines lineRange, stopSet func(*version) lineSet) *lineTracer {
	t := newLineTracer(lines)
	for i := h.current; ; i = h.versions[i].parent {
		v := &h.versions[i]
		t.stopTracing(stopSet(v))
		if len(t.ranges) == 0 || v.parent == noVersion {
			return t
		}
		t.stepBack(versionEdge{later: i, child: v})
	}
}

// findChangesSinceDisplayed returns the changes to lines, a range in the current version,
// since each line was last displayed. neverDisplayed is the subset of lines that was neither
// displayed nor written by an own edit.
func findChangesSinceDisplayed(h *fileHistory, lines lineRange) (changes []tracedChange, neverDisplayed lineSet) {
	t := traceUntil(h, lines, func(v *version) lineSet { return v.displayed })
	return t.changes, t.remainingLines(false)
}

// maxDisplayedLineBytes is the length at which a size-limited reply truncates a line. A longer
// line counts as truncated unless it is recorded in version.whole.
const maxDisplayedLineBytes = 2000

// findTruncatedLines returns the subset of lines, a range in the current version, that may
// have been displayed only in truncated form.
func findTruncatedLines(h *fileHistory, lines lineRange) (truncated lineSet) {
	neverWhole := traceUntil(h, lines, func(v *version) lineSet { return v.whole }).remainingLines(true)
	if len(neverWhole) == 0 {
		return nil
	}
	neverTruncated := traceUntil(h, lines, func(v *version) lineSet { return v.truncated }).remainingLines(true)
	for _, r := range neverWhole {
		for i := r.lo; i < r.hi; i++ {
			if len(h.text.line(i)) > maxDisplayedLineBytes || !neverTruncated.contains(i) {
				truncated = truncated.add(singleLine(i))
			}
		}
	}
	return truncated
}

// hasAppliedBatch reports whether the batch with digest batch produced version v, or any
// version on the path from v to the current version.
func hasAppliedBatch(h *fileHistory, batch uint64, v int) bool {
	isResult := func(v int) bool { return h.versions[v].findBatch(batch) != nil }
	path, _ := h.pathFrom(v)
	return isResult(v) || slices.ContainsFunc(path, func(edge versionEdge) bool { return isResult(edge.later) })
}

// containsBatchLines reports whether the current version still contains, unchanged, a
// non-blank line that the batch with digest batch wrote in any version.
func containsBatchLines(h *fileHistory, batch uint64) bool {
	for v := range h.versions {
		applied := h.versions[v].findBatch(batch)
		if applied == nil {
			continue
		}
		lines := applied.writtenLines
		path, connected := h.pathFrom(v)
		for _, edge := range slices.Backward(path) {
			lines = edge.forwardMap().mapUnchanged(lines)
		}
		hasText := func(r lineRange) bool {
			return r.intersect(h.text.allLines()).containsFunc(func(i int) bool { return !isBlank(h.text.line(i)) })
		}
		if connected && slices.ContainsFunc(lines, hasText) {
			return true
		}
	}
	return false
}

// hasExternalChange reports whether any change in h is external.
func hasExternalChange(h *fileHistory) bool {
	isExternal := func(v *version) bool { return v.externallyReverted || v.parent != noVersion && v.source != sourceEdit }
	return h.findLast(isExternal) != noVersion
}
