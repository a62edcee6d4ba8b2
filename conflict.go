package hashline

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// Conflict detection is optimistic concurrency control. Each edit has read sets: the
// lines, and the gaps between lines, that its author relied on. An edit conflicts if one
// of its read sets intersects an invalidating change that the author cannot have seen.
// conflictChecks lists the read sets and the kinds of change for each class of edit.

// A conflict is the error of an edit that is based on a stale version of the file.
type conflict struct {
	reason  conflictReason
	line    int // index of the first conflicting line in the current version
	message string
}

// A conflictReason classifies a conflict. docs/how-it-works.md describes each.
type conflictReason string

const (
	// An anchor names no current line.
	reasonAnchorUnknown   conflictReason = "anchor unknown"
	reasonAnchorTooShort  conflictReason = "anchor too short"
	reasonAnchorAmbiguous conflictReason = "anchor ambiguous"
	reasonLineDuplicated  conflictReason = "line duplicated"
	reasonLineDeleted     conflictReason = "line deleted"
	reasonLineChanged     conflictReason = "line changed"
	reasonSpanChanged     conflictReason = "span changed"

	// A read set intersects a change.
	reasonRangeChanged      conflictReason = "range changed"
	reasonUndisplayedChange conflictReason = "undisplayed change"
	reasonReindented        conflictReason = "reindented"
	reasonRespaced          conflictReason = "respaced"
	reasonInsertionPoint    conflictReason = "insertion point"
	reasonAttachedLine      conflictReason = "attached line"
	reasonNewDecorator      conflictReason = "new decorator"
	reasonPartialWord       conflictReason = "partial word"
	reasonRecordRenamed     conflictReason = "record renamed"

	// Some other precondition fails.
	reasonFileChanged    conflictReason = "file changed"
	reasonNeverDisplayed conflictReason = "never displayed"
	reasonTruncated      conflictReason = "truncated"
	reasonRepeated       conflictReason = "repeated"
	reasonUndoBlocked    conflictReason = "undo blocked"
)

func newConflict(reason conflictReason, line int, format string, args ...any) error {
	return &conflict{reason, line, fmt.Sprintf(format, args...)}
}

func (c *conflict) Error() string { return c.message }

// Unwrap returns the exported errors that correspond to c.reason.
func (c *conflict) Unwrap() []error {
	switch c.reason {
	case reasonAnchorAmbiguous:
		return []error{ErrAmbiguous}
	case reasonLineDuplicated:
		return []error{ErrAmbiguous, ErrStale}
	case reasonTruncated:
		return []error{ErrLossy}
	}
	return []error{ErrStale}
}

// A conflictCheck is one row of conflictChecks.
type conflictCheck struct {
	reason  conflictReason
	classes editClass // edit classes that the check applies to
	authors authorMask
	readSet func(*resolvedEdit) readSet
	windows changeWindow
	// external is the mask of change kinds that invalidate the read set when made by an external
	// change. own is the corresponding mask for own edits.
	external, own changeKind
	// exception, if not nil, filters the invalidating changes and returns only the real conflicts.
	exception func(*resolvedEdit, readSet, []tracedChange) []tracedChange
}

// An authorMask selects edits by their author: a model, a program, or both.
type authorMask uint8

const (
	byModel authorMask = 1 << iota
	byProgram
	byAnyone = byModel | byProgram
)

// A changeWindow selects the changes that a check considers.
type changeWindow uint8

const (
	// sinceAnchor selects the changes to readSet.lines since the versions of its anchors.
	sinceAnchor changeWindow = 1 << iota
	// sinceDisplayed selects the changes to readSet.unanchored since each line was last
	// displayed. Current anchors at both ends of a range do not prove that the author
	// has seen the current lines between them.
	sinceDisplayed
	bothWindows = sinceAnchor | sinceDisplayed
)

const contentChanges = changeInserted | changeDeleted | changeModified

// conflictChecks is evaluated in order, and the first conflict of an edit is reported.
var conflictChecks = []conflictCheck{
	// An overwrite would discard any change in its range. Changes of whitespace, which
	// formatters make, have narrower checks below.
	{reasonRangeChanged, classOverwrite, byAnyone, readRange, sinceAnchor, contentChanges, contentChanges, nil},
	// A move, copy or indent preserves the text, so it does not conflict with an own edit, unless
	// that edit moved one end of the range without the other.
	{reasonRangeChanged, classTransfer | classIndent, byAnyone, readRange, sinceAnchor, contentChanges, 0, nil},
	{reasonRangeChanged, classRange, byAnyone, readRange, sinceAnchor, changeMoved | changeDeleted, changeMoved | changeDeleted, keepRangeSplittingMoves},

	{reasonUndisplayedChange, classOverwrite, byAnyone, readRange, sinceDisplayed, contentChanges, contentChanges, nil},
	{reasonUndisplayedChange, classTransfer | classIndent, byAnyone, readRange, sinceDisplayed, contentChanges, 0, nil},
	{reasonUndisplayedChange, classDeleteFile, byAnyone, readWholeFile, sinceDisplayed, changeInserted, changeInserted, nil},
	// Unlike a literal, a pattern does not prove that its author saw the text that it matches.
	{reasonRangeChanged, classRegex, byAnyone, readRegexLines, sinceAnchor, contentChanges, contentChanges, nil},
	{reasonUndisplayedChange, classRegex, byModel, readRegexLines, sinceDisplayed, contentChanges, contentChanges, nil},
	// A model cannot have intended old_text to match a line that was never displayed.
	{reasonUndisplayedChange, classOneMatch, byModel, readMatch, sinceDisplayed, changeInserted, 0, dropAnchoredLineChanges},
	// A partial-word match in an undisplayed line is also unintended, such as old_text "retries =
	// 3" matching another agent's "retries = 30".
	{reasonPartialWord, classOneMatch, byModel, readMatchInsideWord, sinceDisplayed, 0, changeInserted | changeModified, nil},

	// Alignment identifies a block by its first line, which does not distinguish list elements.
	{reasonRecordRenamed, classRange | classInsert | classSubstring, byAnyone, readRecordNames, sinceAnchor, changeInserted, 0, keepRecordNameChanges},
	{reasonRecordRenamed, classOneMatch, byModel, readRecordNames, sinceDisplayed, changeInserted, 0, keepRecordNameChanges},
	{reasonRecordRenamed, classTransfer, byAnyone, readDestinationRecordNames, sinceAnchor, changeInserted, 0, keepRecordNameChanges},

	// The edit would omit a new decorator or nested line of the range, which would then attach to
	// other code.
	{reasonAttachedLine, classDelete | classMove | classIndent | classOneMatch, byAnyone, readAttachedAbove, bothWindows, changeInserted, changeInserted, dropOwnReplacements},
	{reasonAttachedLine, classDelete | classMove | classIndent | classOneMatch, byAnyone, readAttachedBelow, bothWindows, changeInserted, changeInserted, dropOwnReplacements},

	// In Python or YAML, text with outdated indentation would join another block. A
	// program knows of its own indent edits, but a model may be one of several agents.
	{reasonReindented, classReplace, byAnyone, readIndentation, bothWindows, changeReindented, changeReindented, dropIfIndentationIsCurrent},
	{reasonReindented, classTransfer | classIndent, byAnyone, readIndentation, bothWindows, changeReindented, 0, nil},
	{reasonReindented, classInsert | classSubstring, byProgram, readIndentation, sinceAnchor, changeReindented, 0, dropIfIndentationIsCurrent},
	{reasonReindented, classInsert | classSubstring, byModel, readIndentation, sinceAnchor, changeReindented, changeReindented, dropIfIndentationIsCurrent},
	{reasonReindented, classOneMatch, byModel, readIndentation, sinceDisplayed, changeReindented, 0, dropIfIndentationIsCurrent},
	{reasonReindented, classTransfer, byAnyone, readDestinationIndentation, sinceAnchor, changeReindented, 0, nil},

	// Alignment ignores whitespace, so it treats "".join and " ".join as the same line.
	{reasonRespaced, classReplace, byAnyone, readRange, bothWindows, changeRespaced, changeRespaced, keepContradictedSpacing},

	// New lines could separate a function from a decorator that was added after the anchor was issued.
	{reasonInsertionPoint, classInsert | classReplace, byAnyone, readLineAbove, sinceAnchor, changeInserted, 0, dropIfNeighborWasReplaced},
	{reasonInsertionPoint, classInsert | classReplace, byAnyone, readLineBelow, sinceAnchor, changeInserted, 0, dropIfNeighborWasReplaced},
	{reasonInsertionPoint, classTransfer, byAnyone, readLineBelowDestination, sinceAnchor, changeInserted, 0, dropIfNeighborWasReplaced},
	{reasonNewDecorator, classInsert | classReplace, byAnyone, readDecoratorAbove, bothWindows, changeInserted, changeInserted, dropOwnReplacements},
}

// conflictMessages has the message for each reason in conflictChecks. %d is a line number.
var conflictMessages = map[conflictReason]string{
	reasonRangeChanged:      "line %d has changed since the anchor was displayed",
	reasonUndisplayedChange: "line %d has a change that has not been displayed",
	reasonReindented:        "line %d has been re-indented since it was displayed. Use its new indentation",
	reasonRespaced:          "the spacing of line %d has changed since it was displayed, and new_text would revert that",
	reasonInsertionPoint:    "an external change inserted line %d at the insertion point",
	reasonAttachedLine:      "line %d is a new decorator, comment or nested line of this range, and the edit does not include it",
	reasonNewDecorator:      "line %d has since been added above it, and would apply to the new lines instead",
	reasonPartialWord:       "it matches part of a word in line %d, which an edit wrote and no read has displayed",
	reasonRecordRenamed:     "an external change altered line %d, which identifies the enclosing record",
}

// findConflicts returns a rejection for each edit that has a conflict. It skips edits with
// invalid anchors.
func findConflicts(ctx context.Context, edits []*resolvedEdit) (rejections, error) {
	conflicts := rejections{}
	for _, e := range edits {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if e.hasValidAnchors {
			conflicts.add(e, findConflict(e))
		}
	}
	for group := range groupByIndex(edits) {
		if i := slices.IndexFunc(group, func(e *resolvedEdit) bool { return len(e.matches) > 0 }); i >= 0 && !slices.ContainsFunc(group, hasUnreplacedMatch) {
			lines := group[i].matchedLines()
			conflicts.add(group[i], withLines(newConflict(reasonRepeated, lines.lo, "every match of old_text is already part of new_text, as in line %d, "+
				"so this edit has been applied. %s", lines.lo+1, formatRepeatAdvice(group[i].Edit)), lines))
		}
	}
	return conflicts, nil
}

// formatRepeatAdvice returns the advice for applying e a second time.
func formatRepeatAdvice(e *Edit) string {
	if e.Glob != "" {
		return "To repeat it on purpose, send it for each file, with a new anchor"
	}
	return "To repeat it on purpose, cite an anchor from its reply, or from below"
}

// hasUnreplacedMatch reports whether some match in e.matches is not contained in an occurrence
// of e's new text. If every match is contained in one, the edit has already been applied. The
// result is always true unless e is a model's old_text edit with no anchor and no Regex.
func hasUnreplacedMatch(e *resolvedEdit) bool {
	if !e.fromModel || e.Anchor.Line > 0 || !e.is(classSubstring) || e.Regex || len(strings.Join(e.newLines, "\n")) < len(e.OldText) {
		return true
	}
	t, newText := e.source.withLF(), strings.Join(e.newLines, "\n")
	return slices.ContainsFunc(e.matches, func(m substringMatch) bool {
		lo, hi := int(translateOffset(e.source.text, t, int(m.lo))), int(translateOffset(e.source.text, t, int(m.hi)))
		margin := len(newText) - (hi - lo)
		return margin <= 0 || !strings.Contains(t.body[max(lo-margin, 0):min(hi+margin, len(t.body))], newText)
	})
}

// findConflict returns the first conflict of e, or nil.
func findConflict(e *resolvedEdit) error {
	if err := cmp.Or(checkDeletedFileVersion(e), checkReplacedFileDisplayed(e)); err != nil {
		return err
	}
	author := byProgram
	if e.fromModel {
		author = byModel
	}
	for i := range conflictChecks {
		if check := &conflictChecks[i]; e.is(check.classes) && check.authors&author != 0 {
			if err := check.run(e); err != nil {
				return err
			}
		}
	}
	return cmp.Or(checkOverwrittenLinesDisplayed(e), checkNotTruncated(e), checkMatchesNotTruncated(e))
}

// run intersects check.readSet(e) with the invalidating changes, and returns the conflict, if any.
func (check *conflictCheck) run(e *resolvedEdit) error {
	set := check.readSet(e)
	var changes []tracedChange
	if check.windows&sinceAnchor != 0 {
		changes = set.changesSinceAnchors()
	}
	if check.windows&sinceDisplayed != 0 && !e.hasComputedAnchor() {
		changes = append(changes, set.changesSinceDisplayed(e)...)
	}
	changes = slices.DeleteFunc(changes, func(c tracedChange) bool {
		invalidating := check.own
		if c.external {
			invalidating = check.external
		}
		return c.kind&invalidating == 0 || c.kind == changeDeleted && !set.gaps.contains(c.new.lo)
	})
	if len(changes) > 0 && check.exception != nil {
		changes = check.exception(e, set, changes)
	}
	if len(changes) == 0 {
		return nil
	}
	line := findFirstChangedLine(changes)
	err := newConflict(check.reason, line, "%s: "+conflictMessages[check.reason], describeReadSet(e, set), line+1)
	if set.atDestination {
		return rejection{err, nil, collectDisplayRanges(changes)}
	}
	return withLines(err, collectDisplayRanges(changes)...)
}

func findFirstChangedLine(changes []tracedChange) int {
	return slices.MinFunc(changes, func(a, b tracedChange) int { return a.new.lo - b.new.lo }).new.lo
}

func collectDisplayRanges(changes []tracedChange) (lines []lineRange) {
	for _, c := range changes {
		lines = append(lines, c.displayRange())
	}
	return lines
}

// describeReadSet names the arguments of e that define set, for an error message.
func describeReadSet(e *resolvedEdit, set readSet) string {
	switch {
	case set.atDestination:
		return "after " + e.After.String()
	case e.is(classSubstring):
		return "old_text"
	case e.End.isZero() || e.End == e.Anchor:
		return "anchor " + e.Anchor.String()
	}
	return "range " + e.Anchor.String() + " to " + e.End.String()
}

// A readSet is a part of a file that an edit relies on. The zero value is empty.
type readSet struct {
	file          *fileSnapshot
	first, last   resolvedAnchor // anchors whose versions identify the content that the author saw
	lines         lineRange
	unanchored    lineRange // subrange of lines that the anchors do not prove was displayed
	gaps          lineRange // gaps in which a deletion is a conflict; gap i is above line i
	recordNames   lineSet   // subset of lines that contains record names, for keepRecordNameChanges
	atDestination bool
}

// changesSinceAnchors returns the changes to s.lines since the version of s.first or s.last.
//
// It omits the changes of an own edit whose reply issued either anchor, since the author knows
// of that edit. Such changes are still returned if the edit overwrote an earlier change, which
// its reply did not display, or if the edit's lines may be present only because of an external
// revert.
func (s readSet) changesSinceAnchors() (changes []tracedChange) {
	if s.lines.len() <= 0 {
		return nil
	}
	history := s.file.history
	for _, v := range slices.Compact([]int{s.first.version, s.last.version}) {
		changes = append(changes, slices.DeleteFunc(findChangesSince(history, v, s.lines), func(c tracedChange) bool {
			return s.hasAnchorFromReply(c) && !history.versions[c.editVersion].externallyReverted && !overwritesChange(history, c, v)
		})...)
	}
	return changes
}

// changesSinceDisplayed returns the changes to s.unanchored that the author of e cannot have seen.
func (s readSet) changesSinceDisplayed(e *resolvedEdit) []tracedChange {
	if s.unanchored.len() <= 0 {
		return nil
	}
	history := s.file.history
	changes, neverDisplayed := findChangesSinceDisplayed(history, s.unanchored)
	changes = slices.DeleteFunc(changes, s.hasAnchorFromReply)
	// Add the lines that an external revert changed; see revertedLines.
	reverted := history.reverted
	switch {
	case e.Anchor.Line > 0 && (reverted.reissued.contains(s.first.line) || reverted.reissued.contains(s.last.line)):
		return append(changes, reverted.changesIn(s.unanchored)...)
	case e.is(classSubstring):
		return append(changes, reverted.changesIn(neverDisplayed...)...)
	}
	return changes
}

// hasAnchorFromReply reports whether c is part of an own edit whose reply issued s.first or s.last.
func (s readSet) hasAnchorFromReply(c tracedChange) bool {
	return c.editVersion != noVersion && (c.editVersion == s.first.editVersion || c.editVersion == s.last.editVersion)
}

// readRange returns the read set of e.oldRange: its lines and the gaps between them. If e.End is
// EOF, the set includes the gap after the last line.
func readRange(e *resolvedEdit) readSet {
	gaps := lineRange{e.oldRange.lo + 1, e.oldRange.hi}
	if e.End == EOF {
		gaps.hi++
	}
	return readSet{file: e.source, first: e.first, last: e.last, lines: e.oldRange, unanchored: e.getInteriorLines(), gaps: gaps}
}

// readWholeFile returns a read set of all lines of e.source, which is empty for a binary file.
func readWholeFile(e *resolvedEdit) readSet {
	if e.source.text == nil {
		return readSet{}
	}
	return readUnanchored(e, e.source.text.allLines())
}

// readMatch returns the lines of the first match of old_text.
func readMatch(e *resolvedEdit) readSet { return readUnanchored(e, e.matchedLines()) }

// readRegexLines returns the range of a regex edit or, if it has no anchor, the lines of its only match.
func readRegexLines(e *resolvedEdit) readSet {
	switch {
	case e.Anchor.Line > 0:
		return readRange(e)
	case e.is(classOneMatch):
		return readMatch(e)
	}
	return readSet{}
}

// readMatchInsideWord returns readMatch(e) if a match of old_text starts or ends inside a
// word or a decimal number, and an empty read set otherwise.
func readMatchInsideWord(e *resolvedEdit) readSet {
	body := e.source.text.body
	splitsToken := func(offset int32) bool {
		before, after := trailingIdentifier(body[max(offset-1, 0):offset]), body[offset:min(int(offset)+2, len(body))]
		return isInsideWord(body, int(offset)) || before != "" && len(after) == 2 && after[0] == '.' && unicode.IsDigit(rune(after[1]))
	}
	if !slices.ContainsFunc(e.matches, func(m substringMatch) bool { return splitsToken(m.lo) || splitsToken(m.hi) }) {
		return readSet{}
	}
	return readMatch(e)
}

// findDetachedLines returns the lines that e separates from their neighbors: its range or, if
// old_text changes both its first line and the number of lines, the matched lines.
func findDetachedLines(e *resolvedEdit) lineRange {
	if !e.is(classSubstring) {
		return e.oldRange
	}
	oldLines := strings.Split(e.matchedText, "\n")
	if len(e.newLines) == len(oldLines) || len(e.newLines) > 0 && e.newLines[0] == oldLines[0] {
		return lineRange{}
	}
	return e.matchedLines()
}

// readAttachedAbove returns the decorator above the lines that e detaches, if there is one.
func readAttachedAbove(e *resolvedEdit) readSet {
	return readUnanchored(e, findAttachedAbove(e.source.text, findDetachedLines(e)))
}

// readAttachedBelow returns the line that continues the lines that e detaches, if there is one.
func readAttachedBelow(e *resolvedEdit) readSet {
	if e.is(classSubstring) && len(e.newLines) > strings.Count(e.matchedText, "\n") {
		return readSet{} // it removes no line
	}
	return readUnanchored(e, findAttachedBelow(e.source.text, findDetachedLines(e)))
}

// readDecoratorAbove returns the decorator above e.oldRange, if e inserts a non-decorator line
// between that decorator and e.oldRange.
func readDecoratorAbove(e *resolvedEdit) readSet {
	if e.Anchor.Line == 0 || readLineAbove(e).file == nil {
		return readSet{}
	}
	inserted := e.newLines
	if e.is(classReplace) {
		inserted = inserted[:slices.Index(inserted, e.source.text.line(e.first.line))]
	}
	isCode := func(line string) bool { return !isDecorator(line) && !isContinuation(line, inserted[0]) }
	if !slices.ContainsFunc(inserted, isCode) && isDecorator(inserted[0]) {
		return readSet{}
	}
	return readAttachedAbove(e)
}

// dropOwnReplacements removes the own edits from changes, unless one of them inserted more lines than
// it deleted next to e. An own edit that replaced an existing comment is therefore no conflict.
func dropOwnReplacements(e *resolvedEdit, set readSet, changes []tracedChange) []tracedChange {
	side := +1
	if set.lines.lo < findDetachedLines(e).lo {
		side = -1
	}
	if hasAdjacentNetInsertion(set.file.history, max(set.first.version, 0), set.lines.lo-side, side, false) {
		return changes
	}
	return slices.DeleteFunc(changes, func(c tracedChange) bool { return !c.external })
}

// readRecordNames returns the name lines of the records that enclose e.oldRange or the match of
// old_text.
func readRecordNames(e *resolvedEdit) readSet {
	set := readSet{file: e.source, first: e.first, last: e.last}
	switch {
	case e.Anchor.Line > 0 && len(e.matches) == 0:
		return set.withRecordNames(e.oldRange.lo)
	case e.Anchor.Line > 0 || e.is(classOneMatch) && len(e.matches) > 0:
		return set.withRecordNames(e.matchedLines().lo)
	}
	return readSet{}
}

// readDestinationRecordNames returns the name lines of the records that enclose e.after.
func readDestinationRecordNames(e *resolvedEdit) readSet {
	if e.After.Line == 0 {
		return readSet{}
	}
	return readSet{file: e.destination, first: e.after, last: e.after, atDestination: true}.withRecordNames(e.after.line)
}

// withRecordNames returns s with recordNames set to the name lines of the records that enclose
// line, and with lines and unanchored spanning those name lines. It returns an empty read set
// if both anchors belong to the current version or the history has no external change.
func (s readSet) withRecordNames(line int) readSet {
	history := s.file.history
	isCurrent := s.first.version == history.current && s.last.version == history.current
	if isCurrent || !hasExternalChange(history) {
		return readSet{} // no conflict is possible, so skip scanning the file for records
	}
	if s.recordNames = findRecordNames(s.file.records(), line); len(s.recordNames) > 0 {
		s.lines = lineRange{s.recordNames[0].lo, s.recordNames[len(s.recordNames)-1].hi}
		s.unanchored = s.lines
	}
	return s
}

// keepRecordNameChanges keeps only the changes that intersect set.recordNames.
func keepRecordNameChanges(_ *resolvedEdit, set readSet, changes []tracedChange) (conflicts []tracedChange) {
	for _, c := range changes {
		if names := set.recordNames.endingAfter(c.new.lo); len(names) > 0 && names[0].lo < c.new.hi {
			c.new = c.new.intersect(names[0])
			conflicts = append(conflicts, c)
		}
	}
	return conflicts
}

// readUnanchored returns a read set of lines, in e.source, for which e has no anchors.
func readUnanchored(e *resolvedEdit, lines lineRange) readSet {
	return readSet{file: e.source, first: e.first, last: e.last, lines: lines, unanchored: lines}
}

// readIndentation returns the lines whose indentation e depends on. For a substring
// replacement, the read set is empty unless the replacement adds lines.
func readIndentation(e *resolvedEdit) readSet {
	set := readRange(e)
	switch {
	case e.is(classIndent):
	case !e.is(classSubstring):
		set.lines = widenBlankLine(e.source.text, e.oldRange)
	case len(e.newLines) <= strings.Count(e.matchedText, "\n")+1:
		return readSet{}
	case e.Anchor.Line > 0:
		set.lines, set.unanchored = e.matchedLines(), lineRange{}
	default:
		return readMatch(e)
	}
	return set
}

// readDestinationIndentation returns the lines that determine the indentation at e.after, the
// destination of a move or copy.
func readDestinationIndentation(e *resolvedEdit) readSet {
	if e.After.Line == 0 {
		return readSet{}
	}
	lines := widenBlankLine(e.destination.text, singleLine(e.after.line))
	return readSet{file: e.destination, first: e.after, last: e.after, lines: lines, atDestination: true}
}

// widenBlankLine extends a single blank line, which has no indentation, to its
// non-blank neighbors. It returns any other range unchanged.
func widenBlankLine(t *text, lines lineRange) lineRange {
	if lines.len() != 1 || !isBlank(t.line(lines.lo)) {
		return lines
	}
	return lineRange{skipBlankLines(t, lines.lo, -1), skipBlankLines(t, lines.lo, +1) + 1}
}

// skipBlankLines returns the index of the first non-blank line of t, searching from line in
// direction step (-1 or +1). It stops after 10 lines, or at the first or last line of t.
func skipBlankLines(t *text, line, step int) int {
	for skippedCount := 0; skippedCount < 10 && t.allLines().contains(line+step) && isBlank(t.line(line)); skippedCount++ {
		line += step
	}
	return line
}

// readLineAbove returns the line above e.first, if e inserts lines there.
func readLineAbove(e *resolvedEdit) readSet {
	if e.Op != OpPrepend && !isInsertViaReplace(e, e.first.line, 0) {
		return readSet{}
	}
	return readNeighbor(e.source, e.first, -1)
}

// readLineBelow returns the line below e.last, if e inserts lines there.
func readLineBelow(e *resolvedEdit) readSet {
	if e.Op != OpAppend && !isInsertViaReplace(e, e.last.line, len(e.newLines)-1) {
		return readSet{}
	}
	return readNeighbor(e.source, e.last, +1)
}

// readLineBelowDestination returns the line below e.after, before which a move or copy inserts
// its lines.
func readLineBelowDestination(e *resolvedEdit) readSet {
	set := readNeighbor(e.destination, e.after, +1)
	set.atDestination = true
	return set
}

// readNeighbor returns the line above (side -1) or below (side +1) a.line, if file has such a
// line.
func readNeighbor(file *fileSnapshot, a resolvedAnchor, side int) readSet {
	return readSet{file: file, first: a, last: a, lines: singleLine(a.line + side).intersect(file.text.allLines())}
}

// isInsertViaReplace reports whether e is a replacement that inserts lines beyond oldLine, the
// first or last line of e.oldRange. That is the case if e.newLines contains the non-blank text of
// oldLine, but not at newIndex, the corresponding end of e.newLines.
func isInsertViaReplace(e *resolvedEdit, oldLine, newIndex int) bool {
	if !e.is(classReplace) {
		return false
	}
	line := e.source.text.line(oldLine)
	return !isBlank(line) && line != e.newLines[newIndex] && slices.Contains(e.newLines, line)
}

// keepRangeSplittingMoves keeps only the changes that moved one end of e.oldRange without the
// other. Such a move contains e.first.line or e.last.line, and the same edit has a deletion
// inside e.oldRange.
func keepRangeSplittingMoves(e *resolvedEdit, _ readSet, changes []tracedChange) (conflicts []tracedChange) {
	for _, move := range changes {
		isGapOfMove := func(c tracedChange) bool { return c.editVersion == move.editVersion && c.isDeletionWithin(e.oldRange) }
		coversEnd := move.new.contains(e.first.line) || move.new.contains(e.last.line)
		if move.kind == changeMoved && coversEnd && slices.ContainsFunc(changes, isGapOfMove) {
			conflicts = append(conflicts, move)
		}
	}
	return conflicts
}

// dropAnchoredLineChanges drops the changes to a line that an anchor of e names.
func dropAnchoredLineChanges(e *resolvedEdit, _ readSet, changes []tracedChange) []tracedChange {
	return slices.DeleteFunc(changes, func(c tracedChange) bool {
		return e.Anchor.Line > 0 && (c.new == singleLine(e.first.line) || c.new == singleLine(e.last.line))
	})
}

// dropIfIndentationIsCurrent returns nil if e.newLines is blank, or if it begins with the
// current indentation of the first line of set, which shows that the author knows of the
// re-indentation. Otherwise it returns changes.
func dropIfIndentationIsCurrent(e *resolvedEdit, set readSet, changes []tracedChange) []tracedChange {
	newLines := e.newLines
	if e.is(classSubstring) && leadingWhitespace(newLines[0]) == "" {
		newLines = newLines[1:] // newLines[0] continues an existing line
	}
	firstNew := slices.IndexFunc(newLines, func(line string) bool { return !isBlank(line) })
	if firstNew < 0 {
		return nil
	}
	t := set.file.text
	firstOld := skipBlankLines(t, set.lines.lo, +1)
	expected := leadingWhitespace(t.line(firstOld))
	next := leadingWhitespace(t.line(skipBlankLines(t, min(firstOld+1, t.lineCount()-1), +1)))
	if e.Op == OpAppend && len(next) > len(expected) {
		expected = next // the line opens a block, which the new text joins
	}
	if findFirstChangedLine(changes) == firstOld && leadingWhitespace(newLines[firstNew]) == expected {
		return nil
	}
	return changes
}

// keepContradictedSpacing keeps only the first respaced line whose spacing the new text contradicts.
func keepContradictedSpacing(e *resolvedEdit, set readSet, changes []tracedChange) []tracedChange {
	newSpacing := indexSpacing(e.newLines...)
	for _, c := range changes {
		for line := c.new.lo; line < c.new.hi; line++ {
			if newSpacing.contradicts(indexSpacing(set.file.text.line(line))) {
				c.new = singleLine(line)
				return []tracedChange{c}
			}
		}
	}
	return nil
}

// A spacingIndex maps each sequence of four non-space characters to the distinct
// triples of whitespace that occur between them.
type spacingIndex map[[4]rune][][3]string

// indexSpacing returns the spacingIndex of lines. Outside quotes, any run of whitespace counts as one space.
func indexSpacing(lines ...string) spacingIndex {
	index := spacingIndex{}
	for _, line := range lines {
		var characters [4]rune
		var gaps [3]string
		var openQuote rune
		gapStart := 0
		for offset, r := range line {
			if unicode.IsSpace(r) {
				continue
			}
			gap := line[gapStart:offset]
			if openQuote == 0 && gap != "" {
				gap = " "
			}
			_, size := utf8.DecodeRuneInString(line[offset:])
			gapStart = offset + size
			isEscaped := characters[3] == '\\'
			characters = [4]rune{characters[1], characters[2], characters[3], r}
			gaps = [3]string{gaps[1], gaps[2], gap}
			if characters[0] != 0 {
				index[characters] = appendUnique(index[characters], gaps)
			}
			if r == openQuote && !isEscaped {
				openQuote = 0
			} else if openQuote == 0 && strings.ContainsRune("\"'`", r) {
				openQuote = r
			}
		}
	}
	return index
}

// contradicts reports whether some character sequence occurs in both s and current, and none
// of its spacings in s occurs in current.
func (s spacingIndex) contradicts(current spacingIndex) bool {
	for characters, spacings := range current {
		isCurrent := func(gaps [3]string) bool { return slices.Contains(spacings, gaps) }
		if s[characters] != nil && !slices.ContainsFunc(s[characters], isCurrent) {
			return true
		}
	}
	return false
}

// dropIfNeighborWasReplaced returns nil if the neighboring line in set.lines only replaced
// another line. It returns changes if lines were added there, or if the neighbor is a
// decorator above the anchored line.
func dropIfNeighborWasReplaced(_ *resolvedEdit, set readSet, changes []tracedChange) []tracedChange {
	anchor, neighbor := set.first, set.lines.lo
	decorates := neighbor < anchor.line && isDecorator(set.file.text.line(neighbor))
	if decorates || hasAdjacentNetInsertion(set.file.history, anchor.version, anchor.line, neighbor-anchor.line, true) {
		return changes
	}
	return nil
}

// checkDeletedFileVersion returns an error if e is a delete_file edit whose anchor does not
// belong to the current version. An empty or binary file needs no anchor.
func checkDeletedFileVersion(e *resolvedEdit) error {
	if !e.is(classDeleteFile) || e.source.text == nil {
		return nil
	}
	history, allLines := e.source.history, e.source.text.allLines()
	switch {
	case e.Anchor.isZero() && allLines.len() > 0:
		return withLines(invalidf("delete_file needs an anchor of the file. Check that it is the right file, and copy LINE#HASH from any row"), singleLine(0))
	case e.Anchor.isZero(), e.first.match == matchComputed, e.first.version == history.current:
		return nil
	}
	err := newConflict(reasonFileChanged, e.first.line, "anchor %s: the file has changed since it was displayed", e.Anchor)
	return withLines(err, collectDisplayRanges(findChangesSince(history, e.first.version, allLines))...)
}

// checkReplacedFileDisplayed returns a conflict if e overwrites a file from BOF to EOF, unless all of
// its current version has been displayed. Such an edit has no anchor to identify another version.
func checkReplacedFileDisplayed(e *resolvedEdit) error {
	if !e.replacesFile() {
		return nil
	}
	history := e.source.history
	undisplayed := lineSet{e.oldRange}.subtract(history.currentVersion().displayed).union(history.reverted.undisplayed)
	if len(undisplayed) == 0 {
		return nil
	}
	return withLines(newConflict(reasonFileChanged, undisplayed[0].lo, "BOF to EOF needs a read of the whole file as it is now, and line %d has not been displayed "+
		"since the file last changed", undisplayed[0].lo+1), undisplayed...)
}

// checkOverwrittenLinesDisplayed returns a conflict if e overwrites lines that were neither
// displayed nor written by an own edit, because the new text is then based on another version.
// It checks a model's replacements, and any overwrite from line 1 to EOF. Computed anchors are
// exempt, and so are anchors that this ledger did not issue, since the lines may have been
// displayed elsewhere.
func checkOverwrittenLinesDisplayed(e *resolvedEdit) error {
	coversFile := e.is(classOverwrite) && e.oldRange.lo == 0 && e.End == EOF
	isIssuedElsewhere := e.first.unissuedVersion != noVersion || e.last.unissuedVersion != noVersion
	if isChecked := coversFile || e.fromModel && e.is(classReplace); !isChecked || isIssuedElsewhere || e.hasComputedAnchor() {
		return nil
	}
	_, neverDisplayed := findChangesSinceDisplayed(e.source.history, e.getInteriorLines())
	if len(neverDisplayed) == 0 {
		return nil
	}
	line := neverDisplayed[0].lo
	return withLines(newConflict(reasonNeverDisplayed, line, "it would overwrite %s never displayed, from line %d on",
		pluralize(neverDisplayed.lineCount(), "line"), line+1), neverDisplayed...)
}

// checkNotTruncated returns a conflict if e replaces a line that was displayed only truncated,
// unless e.newLines contains the whole line. The author cannot have reproduced the truncated
// part.
func checkNotTruncated(e *resolvedEdit) error {
	if !e.is(classReplace) || e.hasComputedAnchor() {
		return nil
	}
	truncated := findTruncatedLines(e.source.history, e.oldRange)
	if len(truncated) == 0 {
		return nil
	}
	newLines := slices.Sorted(slices.Values(e.newLines))
	for _, lines := range truncated {
		for line := lines.lo; line < lines.hi; line++ {
			if _, isKept := slices.BinarySearch(newLines, e.source.text.line(line)); !isKept {
				return withLines(newConflict(reasonTruncated, line,
					"line %d has not been displayed whole, so replacing it could lose the rest. "+partialEditAdvice, line+1), singleLine(line))
			}
		}
	}
	return nil
}

// checkMatchesNotTruncated is checkNotTruncated for a model's regex edit. It returns a conflict if a
// match in a truncated line has more text than the pattern and its expansion can account for.
func checkMatchesNotTruncated(e *resolvedEdit) error {
	if !e.Regex || !e.Repair {
		return nil
	}
	truncated := sync.OnceValue(func() lineSet { return findTruncatedLines(e.source.history, e.oldRange) })
	for i, match := range e.matches {
		if int(match.hi-match.lo) <= len(e.OldText)+len(e.expansions[i]) {
			continue
		}
		if rest := truncated().endingAfter(e.source.text.lineIndexAt(int(match.lo))); len(rest) > 0 && e.source.text.lineStarts[rest[0].lo] < match.hi {
			line := max(rest[0].lo, e.source.text.lineIndexAt(int(match.lo)))
			return withLines(newConflict(reasonTruncated, line, "line %d has not been displayed whole, so the pattern could drop unseen text. Narrow it, "+verbatimAdvice, line+1), singleLine(line))
		}
	}
	return nil
}

// computeBatchDigest returns a digest of the arguments of edits. It hashes resolved paths, so
// the digest does not depend on how the caller spelled a path.
func computeBatchDigest(edits []*resolvedEdit) uint64 {
	var digests []byte
	add := func(fields ...string) {
		for _, field := range fields {
			digests = binary.LittleEndian.AppendUint64(digests, computeDigest(field))
		}
	}
	for group := range groupByIndex(edits) {
		e := group[0]
		add(string(e.Op), cmp.Or(e.Glob, e.source.path.path))
		if e.is(classTransfer) {
			add(e.destination.path.path)
		}
		add(e.Anchor.String(), e.End.String(), e.After.String(), e.OldText, fmt.Sprint(e.is(classAllMatches), e.WholeWord, e.Regex, e.Count))
		add(splitNewText(e.Edit)...)
		add("\n") // no line is equal to this separator
	}
	return xxh64(digests)
}

// isRepeatedBatch reports whether edits, whose digest is batch, were already applied: the same
// batch was committed since the version of one of its anchors, or produced the current version
// of one of its files. A batch with no anchors also counts as repeated if a file still
// contains lines that the batch wrote.
func isRepeatedBatch(edits []*resolvedEdit, batch uint64) bool {
	hasAnchor := func(e *resolvedEdit) bool { return e.Anchor.Line > 0 }
	// If an edit of every match leaves no match behind, any that it finds again is new.
	mayApplyTwice := func(e *resolvedEdit) bool {
		return !e.is(classAllMatches) || e.Regex || strings.Contains(strings.Join(e.newLines, "\n"), e.OldText)
	}
	if !slices.ContainsFunc(edits, hasAnchor) && slices.ContainsFunc(edits, mayApplyTwice) {
		for file := range groupByFile(edits) {
			if file.text != nil && containsBatchLines(file.history, batch) {
				return true
			}
		}
	}
	type fileVersion struct {
		file    *fileSnapshot
		version int
	}
	checked := map[fileVersion]bool{}
	wasApplied := func(file *fileSnapshot, anchors ...resolvedAnchor) bool {
		if file == nil || file.text == nil {
			return false
		}
		return slices.ContainsFunc(append(anchors, resolvedAnchor{version: file.history.current}), func(a resolvedAnchor) bool {
			if a.version == noVersion || checked[fileVersion{file, a.version}] {
				return false
			}
			checked[fileVersion{file, a.version}] = true
			return hasAppliedBatch(file.history, batch, a.version)
		})
	}
	return slices.ContainsFunc(edits, func(e *resolvedEdit) bool {
		return wasApplied(e.source, e.first, e.last) || wasApplied(e.destination, e.after)
	})
}
