package hashline

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// This file is the resolve stage: it converts each edit's anchors to line ranges and its old_text to
// byte ranges. It reads the ledger's file histories but does not modify them.

// A fileSnapshot is the immutable state of one file, loaded by a transaction that holds the file's lock.
type fileSnapshot struct {
	requestedPath string // the path as the caller passed it
	path          resolvedPath
	isNew         bool // the file does not exist yet, so raw is empty
	raw           string
	text          *text // nil if raw is not text, or if the file is the destination of a rename
	metadata      fileMetadata
	backupPath    string // the backup file that an interrupted write left behind, or ""

	history *fileHistory // the ledger's history of the file; its current version is the text field
	anchors *anchorResolver
	textCache
}

// A textCache lazily computes and memoizes properties of a whole text, so that each property is
// computed at most once regardless of the number of edits.
type textCache struct {
	isLegacyEncoding  func() bool
	hasMarkedRows     func() bool
	hasReplyNotes     func() bool
	hasBackslashLines func() bool
	distinctLines     func() map[string]bool
	rowPrefixes       func() map[string]bool // each LINE#HASH: that begins a line
	withLF            func() *text           // the text with every line ending converted to LF
	withoutConfusable func() *text           // the result of withLF, with foldConfusable applied to each rune
	parentLines       func() []int32
	records           func() []record
}

// newTextCache returns the cache for t, which is the current version of history.
func newTextCache(t *text, history *fileHistory) textCache {
	hasLine := func(f func(string) bool) func() bool { return sync.OnceValue(func() bool { return t.hasLine(f) }) }
	withLF := sync.OnceValue(t.withLF)
	return textCache{
		isLegacyEncoding:  sync.OnceValue(t.isLegacyEncoding),
		hasMarkedRows:     hasLine(isMarkedRow),
		hasReplyNotes:     hasLine(isReplyNote),
		hasBackslashLines: hasLine(func(line string) bool { return strings.HasPrefix(strings.TrimLeft(line, " \t"), `\`) }),
		distinctLines: sync.OnceValue(func() map[string]bool {
			return collectFromLines(t, func(line string) (string, bool) { return line, true })
		}),
		rowPrefixes:       sync.OnceValue(func() map[string]bool { return collectFromLines(t, findRowPrefix) }),
		withLF:            withLF,
		records:           sync.OnceValue(func() []record { return findRecords(t) }),
		withoutConfusable: sync.OnceValue(func() *text { return splitLines(foldRunes(withLF().body, foldConfusable), '\n') }),
		parentLines:       sync.OnceValue(func() []int32 { return computeParents(history.currentFingerprints()) }),
	}
}

// collectFromLines returns the set of keys that extract finds in the lines of t.
func collectFromLines(t *text, extract func(line string) (key string, found bool)) map[string]bool {
	keys := map[string]bool{}
	for i := range t.lineCount() {
		if key, found := extract(t.line(i)); found {
			keys[key] = true
		}
	}
	return keys
}

// A boundEdit is an edit and the files that it applies to. An edit with a glob is
// bound once for each of its files.
type boundEdit struct {
	*Edit
	editSyntax
	index       int  // the index of Edit in the batch
	fromModel   bool // a model sent the call
	source      *fileSnapshot
	destination *fileSnapshot // the destination file of a move, a copy or a rename; otherwise nil
}

// A resolvedEdit is a boundEdit with positions in the snapshot instead of anchors
// and old_text. It is immutable once resolveEdits has returned it.
type resolvedEdit struct {
	boundEdit
	first, last, after resolvedAnchor // the resolved Anchor, End and After, respectively
	hasValidAnchors    bool           // all anchors resolved; if false, the fields below are incomplete
	isPlannable        bool           // the anchors and old_text resolved, and newLines passed validation
	// oldRange is the anchored line range. If the edit has no anchor, it is the whole file for a substring
	// replacement, and is empty for any other edit.
	oldRange lineRange

	newLines []string // Edit.Lines, split and repaired
	repairs  []string // a description of each repair to newLines
	matches  []substringMatch
	// matchedText is OldText or, if Regex is set, the text of its first match.
	matchedText string
	// expansions holds the new text of each element of matches, if Regex is set. Its lines end in LF.
	expansions []string
	// longerWords is a sample of the words that contain a match as a proper substring. The edit skips
	// these words if WholeWord is set, and otherwise modifies them.
	longerWords []string
}

// A substringMatch is one match of old_text.
type substringMatch struct {
	lo, hi    int32 // byte offsets in the text's body
	editIndex int32 // the index of the matching edit in the argument of mergeMatches, which sets this field
}

// findLines returns the lines of t that m overlaps or, if m is empty, the line that it is in or ends.
func (m substringMatch) findLines(t *text) lineRange {
	first := min(t.lineIndexAt(int(m.lo)), t.lineCount()-1)
	return lineRange{first, max(t.lineIndexAt(int(m.hi)-1), first) + 1}
}

// matchedLines returns the lines of e's first match, or an empty range.
func (e *resolvedEdit) matchedLines() lineRange {
	if len(e.matches) == 0 {
		return lineRange{}
	}
	return e.matches[0].findLines(e.source.text)
}

// getNewLines returns the lines that replace the match of e that starts at offset.
func (e *resolvedEdit) getNewLines(offset int32) []string {
	if e.expansions == nil {
		return e.newLines
	}
	return strings.Split(e.expansions[e.searchMatches(offset)], "\n")
}

// searchMatches returns the index of the first match of e that starts at or after offset.
func (e *resolvedEdit) searchMatches(offset int32) int {
	return sort.Search(len(e.matches), func(i int) bool { return e.matches[i].lo >= offset })
}

// getInteriorLines returns e.oldRange without the end lines that e's anchors name. The length of the
// result may be negative.
func (e *resolvedEdit) getInteriorLines() lineRange {
	lines := e.oldRange
	if e.Anchor != BOF {
		lines.lo++
	}
	if e.End != EOF {
		lines.hi--
	}
	return lines
}

// hasComputedAnchor reports whether the caller computed e.Anchor or e.End instead of receiving it from
// the ledger. Such a caller read the file by other means, so the ledger has no record of which lines
// the caller has seen.
func (e *resolvedEdit) hasComputedAnchor() bool {
	return e.Anchor.Line > 0 && (e.first.version == noVersion || e.last.version == noVersion)
}

// A rejection is the error of one edit, with the lines that its author needs for a retry.
type rejection struct {
	error
	sourceLines, destinationLines []lineRange
}

func (r rejection) Unwrap() error { return r.error }

// withLines attaches lines of the edit's source file to err.
func withLines(err error, lines ...lineRange) error { return rejection{err, lines, nil} }

// rejections holds the first error of each edit that cannot be applied.
type rejections map[*resolvedEdit]rejection

// add records err as the rejection of e, unless err is nil or e is already rejected.
func (r rejections) add(e *resolvedEdit, err error) {
	if err != nil && !r.contains(e) {
		attached, _ := err.(rejection)
		r[e] = rejection{cmp.Or(attached.error, err), attached.sourceLines, attached.destinationLines}
	}
}

func (r rejections) contains(e *resolvedEdit) bool { return r[e].error != nil }

// addOverlap rejects the edits a and b with ErrOverlap. line is the index of a line in file that both change.
func (r rejections) addOverlap(a, b *resolvedEdit, file *fileSnapshot, line int) {
	for _, pair := range [...][2]*resolvedEdit{{a, b}, {b, a}} {
		e, other := pair[0], pair[1]
		if r.contains(e) {
			continue
		}
		err := errorf(ErrOverlap, "it overlaps edit %d at line %d. Merge the two, or send them in separate calls", other.index+1, line+1)
		if e.source == file {
			err = withLines(err, singleLine(line))
		}
		r.add(e, err)
	}
}

const (
	maxPassesPerFile    = 500       // applies separately to unanchored old_text edits and to anchored ranges
	maxMatchesPerFile   = 5_000_000 // total old_text matches of all edits to one file
	maxAmbiguousMatches = 10        // matches displayed when old_text is not unique
	maxLongerWords      = 8         // elements of longerWords listed in a message
)

// A sampleBudget limits the rows that a reply displays for replace-all edits.
type sampleBudget struct{ remaining, perFile int }

// newSampleBudget returns the budget for matchCount matches in fileCount files. A few matches are all
// displayed; of more, only a sample is, spread over the first files.
func newSampleBudget(matchCount, fileCount int) sampleBudget {
	const maxUnsampledMatches, maxRowsPerMatch, maxSampleRows = 8, 4, 3
	if matchCount <= maxUnsampledMatches {
		return sampleBudget{maxUnsampledMatches * maxRowsPerMatch, math.MaxInt}
	}
	return sampleBudget{maxSampleRows, max(maxSampleRows+1-fileCount, 1)}
}

func (b sampleBudget) nextFileLimit() int { return min(b.remaining, b.perFile) }

// resolveEdits returns a resolvedEdit for each element of edits, and a rejection for each edit that
// cannot be resolved or repaired. The error result is for failures of the whole call.
func resolveEdits(ctx context.Context, edits []boundEdit) ([]*resolvedEdit, rejections, error) {
	resolved, anchorErrs := make([]*resolvedEdit, len(edits)), make([]error, len(edits))
	for i, bound := range edits {
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		resolved[i], anchorErrs[i] = resolveAnchors(bound)
	}
	if err := checkWorkLimits(resolved); err != nil {
		return nil, nil, err
	}
	rejected, matchers := rejections{}, map[*fileSnapshot]*substringMatcher{}
	regex := &regexState{patterns: map[*Edit]*textPattern{}}
	for i, e := range resolved {
		err := anchorErrs[i]
		switch {
		case err != nil:
		case e.is(classSubstring):
			if matchers[e.source] == nil {
				matchers[e.source] = &substringMatcher{rejected: rejected, regex: regex}
			}
			err = matchers[e.source].resolve(ctx, e)
		case e.is(classOverwrite | classInsert):
			e.newLines, e.repairs, err = repairNewLines(e, true)
		case e.is(classTransfer):
			err = checkTransfer(e)
		}
		if err := ctx.Err(); err != nil {
			return nil, nil, err
		}
		e.isPlannable = err == nil || e.is(classDeleteFile)
		rejected.add(e, err)
	}
	for group := range groupByIndex(resolved) {
		if hasCount := group[0].Glob != "" || group[0].Count > 0; hasCount && !slices.ContainsFunc(group, rejected.contains) {
			checkMatchCount(group, rejected)
		}
	}
	for _, fileEdits := range groupByFile(resolved) {
		for _, e := range fileEdits {
			if e.is(classAllMatches) && e.Anchor.isZero() && !e.Regex && !rejected.contains(e) {
				e.matches = dropOverwrittenMatches(e, fileEdits)
			}
		}
	}
	return resolved, rejected, nil
}

// dropOverwrittenMatches returns e.matches without those inside the lines that other edits replace or
// delete, so that a rename can accompany them. If the new text of such an edit contains e.OldText, its
// author may expect e to apply there too, so those matches remain, and are refused as overlaps.
func dropOverwrittenMatches(e *resolvedEdit, fileEdits []*resolvedEdit) []substringMatch {
	var ranges []lineRange
	for _, other := range fileEdits {
		if other.is(classOverwrite) && other.hasValidAnchors && !strings.Contains(strings.Join(other.newLines, "\n"), e.OldText) {
			ranges = append(ranges, other.oldRange)
		}
	}
	if len(ranges) == 0 {
		return e.matches
	}
	t, overwritten := e.source.text, newLineSet(ranges)
	return slices.DeleteFunc(slices.Clone(e.matches), func(match substringMatch) bool {
		rest := overwritten.endingAfter(t.lineIndexAt(int(match.lo)))
		return len(rest) > 0 && t.lineStarts[rest[0].lo] <= match.lo && match.hi <= t.lineStarts[rest[0].hi]
	})
}

// checkWorkLimits returns an error if edits would need more than maxPassesPerFile passes over one
// file, or if replace-all edits would grow a file by more than maxFileSize. It runs before matches are
// collected and new text is repaired, to bound the cost of those steps.
func checkWorkLimits(edits []*resolvedEdit) error {
	type workload struct{ unanchoredCount, spanBytes, growth int64 }
	const negligibleBytes = 16 << 20
	workloads := map[*fileSnapshot]workload{}
	for _, e := range edits {
		if !e.hasValidAnchors || e.oldRange.len() == 0 || e.destination == e.source {
			continue
		}
		t, work := e.source.text, workloads[e.source]
		span := t.slice(e.oldRange.lo, e.oldRange.hi)
		if e.Anchor.isZero() {
			work.unanchoredCount++
		} else {
			work.spanBytes += int64(len(span))
		}
		if e.is(classAllMatches) && !e.WholeWord && !e.Regex {
			if growth := int64(len(strings.Join(e.newLines, "\n")) - len(e.OldText)); growth*int64(len(span)/len(e.OldText)) > negligibleBytes {
				work.growth += growth * int64(strings.Count(span, e.OldText))
			}
		}
		switch workloads[e.source] = work; {
		case work.unanchoredCount > maxPassesPerFile:
			return invalidf("a file takes at most %d old_text edits with no anchor in a call. Add anchors, or split the call", maxPassesPerFile)
		case work.spanBytes > max(maxPassesPerFile*int64(len(t.body)), negligibleBytes):
			return errorf(ErrOverlap, "the ranges of the edits overlap: together they cover a file over %d times. Narrow them, or split the call", maxPassesPerFile)
		case work.growth > maxFileSize:
			return errTooLarge
		}
	}
	return nil
}

// groupByIndex yields each run of consecutive edits that have the same index field. A run is a single
// edit, or the per-file edits that one glob edit expanded to.
func groupByIndex(edits []*resolvedEdit) iter.Seq[[]*resolvedEdit] {
	return groupAdjacent(edits, func(a, b *resolvedEdit) bool { return a.index == b.index })
}

// groupAdjacent splits list into maximal runs in which sameGroup is true for each adjacent pair.
func groupAdjacent[T any](list []T, sameGroup func(a, b T) bool) iter.Seq[[]T] {
	var groups [][]T
	for start, end := 0, 1; end <= len(list); end++ {
		if end == len(list) || !sameGroup(list[end-1], list[end]) {
			groups, start = append(groups, list[start:end]), end
		}
	}
	return slices.Values(groups)
}

// resolveAnchors resolves the anchors of bound. On error, the returned edit holds the nearest line
// positions, so that the refusal can display them.
func resolveAnchors(bound boundEdit) (*resolvedEdit, error) {
	none := newUnversionedAnchor(matchNone, 0)
	e := &resolvedEdit{boundEdit: bound, first: none, last: none, after: none, matchedText: bound.OldText, newLines: splitNewText(bound.Edit)}
	var firstErr, lastErr, afterErr rejection
	switch {
	case e.Anchor.Line > 0:
		var oldText string
		if e.source.anchors.mode.sparse && e.is(classSubstring) && e.End.isZero() && !e.Regex {
			oldText = e.OldText
		}
		e.first, firstErr = resolveAnchor(e.source, e.Anchor, oldText)
		e.last = e.first
		if e.End.Line > 0 && e.End != e.Anchor {
			e.last, lastErr = resolveAnchor(e.source, e.End, "")
		}
		e.oldRange = lineRange{e.first.line, e.last.line + 1}
		if e.End == EOF {
			e.oldRange.hi = e.source.text.lineCount()
		}
	case e.replacesFile() && e.source.text.lineCount() == 0:
		e.Edit = &Edit{Op: OpAppend, Lines: e.Lines, Repair: e.Repair} // there is no line to replace
	case e.is(classSubstring), e.replacesFile():
		e.oldRange = e.source.text.allLines()
		e.last.line = max(e.oldRange.hi-1, 0)
	}
	if e.After.Line > 0 {
		e.after, afterErr = resolveAnchor(e.destination, e.After, "")
	}
	if err := joinErrors(firstErr.error, lastErr.error, afterErr.error); err != nil {
		return e, rejection{err, append(firstErr.sourceLines, lastErr.sourceLines...), afterErr.sourceLines}
	}
	isNearbyRange := e.End.Line > 0 && (e.first.match == matchNearby || e.last.match == matchNearby)
	switch {
	case e.last.line < e.first.line:
		return e, invalidf("end_anchor %s is above anchor %s. Give the first line of the range as anchor", e.End, e.Anchor)
	case isNearbyRange && e.last.line-e.first.line != e.End.Line-e.Anchor.Line:
		return e, newConflict(reasonRangeChanged, e.first.line, "range %s to %s: its length has changed", e.Anchor, e.End)
	}
	e.hasValidAnchors = true
	return e, nil
}

// resolveAnchor resolves the anchor a in file. If oldText is set, a may name any line of its span in which
// oldText starts. If a identifies no current line, the returned rejection holds the reason and the
// relevant lines of file.
func resolveAnchor(file *fileSnapshot, a Anchor, oldText string) (resolvedAnchor, rejection) {
	lineCount := file.text.lineCount()
	if a.Hash == "" {
		err := invalidf("a line number alone cannot be checked. Copy LINE#HASH from the row of line %d", a.Line)
		return newUnversionedAnchor(matchNone, min(a.Line, lineCount)-1), rejection{error: err}
	}
	resolved := file.anchors.resolve(a)
	var err error
	if resolved.match == matchVersion && a.Quote != "" {
		resolved, err = newCitedSpan(file, a, resolved).resolveQuote()
	} else if resolved.match == matchVersion && oldText != "" {
		resolved, err = newCitedSpan(file, a, resolved).resolveOldText(oldText)
	}
	if err != nil {
		return resolved, err.(rejection)
	}
	reject := func(reason conflictReason, detail string, lines ...lineRange) (resolvedAnchor, rejection) {
		return resolved, rejection{newConflict(reason, resolved.line, "anchor %s: %s", a, detail), lines, nil}
	}
	switch {
	case resolved.isValid():
		return resolved, rejection{}
	case resolved.match == matchAmbiguous && resolved.status == linePresent:
		return reject(reasonAnchorAmbiguous, "it matches both the line that was displayed and a duplicate line that now has its number", singleLine(a.Line-1))
	case resolved.match == matchAmbiguous:
		return reject(reasonLineDuplicated, "the line has changed since it was displayed, or a duplicate line has replaced it", singleLine(a.Line-1))
	case resolved.match == matchNone && file.anchors.mode.plain && a.Quote != "":
		return reject(reasonAnchorUnknown, "plain hashes cannot be combined with >text. Copy LINE#HASH from the row of the line")
	case resolved.match == matchNone && len(a.Hash) == shortHashLength && !file.anchors.mode.plain:
		return reject(reasonAnchorTooShort, "it has two letters, but anchors here have four. Copy the whole anchor from a row")
	case resolved.match == matchNone && file.anchors.mode.plain && a.Line > lineCount:
		return reject(reasonAnchorUnknown, "the file has only "+pluralize(lineCount, "line"))
	case resolved.match == matchNone && file.anchors.mode.sparse:
		return reject(reasonAnchorUnknown, "it was never displayed for this file, or has expired. Cite a line without an anchor as LINE#HASH>text, with the anchor above it")
	case resolved.match == matchNone:
		return reject(reasonAnchorUnknown, "it was never displayed for this file, or has expired")
	case resolved.status == lineDeleted:
		return reject(reasonLineDeleted, "the line has been deleted or moved since it was displayed")
	}
	detail, parents := "the line has changed since it was displayed", findChangedParents(file, resolved)
	if len(parents) > 0 {
		detail += ", or its enclosing block has"
	}
	if shift := resolved.line + 1 - a.Line - resolved.spanOffset; max(shift, -shift) > 1 {
		detail += fmt.Sprintf(". Its position is now near line %d", resolved.line+1)
	}
	return reject(reasonLineChanged, detail, append(findReplacingLines(file, resolved), parents...)...)
}

// A citedSpan is the span of an anchor's line, as it was in the anchor's version. Selecting a line from it
// can therefore never yield one that has entered the span since.
type citedSpan struct {
	file       *fileSnapshot
	anchor     Anchor
	head       resolvedAnchor // the anchor's own line
	lines      []string
	isComplete bool // if false, the text of the line after lines is no longer known
}

func newCitedSpan(file *fileSnapshot, a Anchor, head resolvedAnchor) *citedSpan {
	lines, isComplete := recoverSpan(file.history, head.version, a.Line-1)
	return &citedSpan{file, a, head, lines, isComplete}
}

// resolveQuote resolves the line that contains the anchor's quote.
func (s *citedSpan) resolveQuote() (resolvedAnchor, error) {
	quote := strings.TrimSpace(s.anchor.Quote[1:])
	offsets := s.findOffsets(func(offset int) bool {
		return strings.Contains(s.lines[offset], quote) && isBlank(s.lines[offset]) == (quote == "")
	})
	switch {
	case len(offsets) > 1:
		return s.reject(errorf(ErrAmbiguous, "anchor %s: %d lines there contain the quote. Use the anchor of the line", s.anchor, len(offsets)))
	case !s.isComplete && !s.selectsWholeLine(offsets, quote):
		return s.rejectChanged()
	case len(offsets) == 0:
		return s.reject(errorf(ErrNoMatch, "anchor %s: its span of %s has no such line. Use the anchor of the line", s.anchor, pluralize(len(s.lines), "line")))
	}
	resolved := s.file.anchors.resolveBelow(s.anchor, s.head, offsets[0])
	if quote == "" || s.isDisplayed(offsets[0]) || !resolved.isValid() {
		return resolved, nil
	}
	// The author may have seen the line in another reply.
	changes, neverDisplayed := findChangesSinceDisplayed(s.file.history, singleLine(resolved.line))
	if len(neverDisplayed) > 0 || slices.ContainsFunc(changes, func(c tracedChange) bool { return c.kind != changeDeleted }) {
		return s.reject(newConflict(reasonNeverDisplayed, resolved.line, "anchor %s: the quote is only in line %d, which has not been displayed", s.anchor, resolved.line+1))
	}
	return resolved, nil
}

// resolveOldText resolves the displayed line in which oldText started.
func (s *citedSpan) resolveOldText(oldText string) (resolvedAnchor, error) {
	history, oldLines := s.file.history, strings.Split(strings.ReplaceAll(oldText, "\r\n", "\n"), "\n")
	offsets := s.findOffsets(func(offset int) bool {
		return s.isDisplayed(offset) && startsInVersion(history, s.head.version, s.anchor.Line-1+offset, oldLines)
	})
	hadSpan := s.head.unissuedVersion != noVersion || history.versions[s.head.version].spanHeads.contains(s.anchor.Line-1)
	hasUnknownLine := !s.isComplete && lineRange{len(s.lines), maxSpanLines}.containsFunc(s.isDisplayed)
	switch {
	case !hadSpan && (len(s.lines) == 0 || slices.Contains(offsets, 0)):
		// The anchor was displayed only for its own line, as by a search or a refusal.
	case len(offsets) > 1:
		return s.reject(errorf(ErrAmbiguous, "old_text is in %d lines of the span of %s. Cite its line as %[2]s>text, or set end_anchor", len(offsets), s.anchor))
	case hasUnknownLine && !s.selectsWholeLine(offsets, oldLines[0]):
		return s.rejectChanged()
	case len(offsets) == 1:
		return s.file.anchors.resolveBelow(s.anchor, s.head, offsets[0]), nil
	}
	return s.head, nil // with no offsets, an edit may have written oldText into this line since
}

// findOffsets returns the indexes in s.lines that satisfy isSelected.
func (s *citedSpan) findOffsets(isSelected func(offset int) bool) (offsets []int) {
	for offset := range s.lines {
		if isSelected(offset) {
			offsets = append(offsets, offset)
		}
	}
	return offsets
}

// selectsWholeLine reports whether offsets has one line, and selector contains all of it. No other
// line of the span can then have contained selector, even one whose text is unknown.
func (s *citedSpan) selectsWholeLine(offsets []int, selector string) bool {
	return len(offsets) == 1 && isNotBlank(s.lines[offsets[0]]) && strings.Contains(selector, strings.TrimSpace(s.lines[offsets[0]]))
}

// isDisplayed reports whether the line at offset has been displayed with the anchor's tag. If another
// process issued the anchor, any line may have been.
func (s *citedSpan) isDisplayed(offset int) bool {
	return s.head.unissuedVersion != noVersion || s.file.history.versions[s.head.version].hasIssued(extractTag(s.anchor), s.anchor.Line-1+offset)
}

// reject returns s.head, and err with the current lines at the position of the span.
func (s *citedSpan) reject(err error) (resolvedAnchor, error) {
	lineCount := maxSpanLines
	if s.isComplete {
		lineCount = len(s.lines)
	}
	return s.head, withLines(err, lineRange{s.head.line, s.head.line + lineCount})
}

func (s *citedSpan) rejectChanged() (resolvedAnchor, error) {
	return s.reject(newConflict(reasonSpanChanged, s.head.line, "anchor %s: the lines there have changed since they were displayed", s.anchor))
}

// startsInVersion reports whether a substring, given as oldLines, may have started in line in version v.
// A line whose text is unknown matches, and so does any indentation of an earlier version.
func startsInVersion(h *fileHistory, v, line int, oldLines []string) bool {
	for i, part := range oldLines {
		text, isKnown := recoverLine(h, v, line+i)
		if v != h.current {
			text, part = strings.TrimLeft(text, " \t"), strings.TrimLeft(part, " \t")
		}
		matches := text == part
		switch last := len(oldLines) - 1; {
		case last == 0:
			matches = strings.Contains(text, part)
		case i == 0:
			matches = strings.HasSuffix(text, part)
		case i == last:
			matches = strings.HasPrefix(text, part)
		}
		if isKnown && !matches {
			return false
		}
	}
	return true
}

// findReplacingLines returns the ranges of file that were inserted in place of the line that anchor a named.
func findReplacingLines(file *fileSnapshot, a resolvedAnchor) (lines []lineRange) {
	const maxDistance = 12
	nearby := lineRange{a.line - maxDistance, a.line + maxDistance + 1}.intersect(file.text.allLines())
	for _, c := range findChangesSince(file.history, a.version, nearby) {
		if c.kind == changeInserted && c.new.contains(a.line) {
			lines = append(lines, c.new)
		}
	}
	return lines
}

// findChangedParents returns the ancestor lines of a.line that an external change inserted after a.version.
func findChangedParents(file *fileSnapshot, a resolvedAnchor) (lines []lineRange) {
	const maxNesting = 32
	parents := file.parentLines()
	isExternalInsertion := func(c tracedChange) bool { return c.external && c.kind == changeInserted }
	for line, nesting := a.line, 0; line < len(parents) && parents[line] >= 0 && nesting < maxNesting; nesting++ {
		line = int(parents[line])
		if slices.ContainsFunc(findChangesSince(file.history, a.version, singleLine(line)), isExternalInsertion) {
			lines = append(lines, singleLine(line))
		}
	}
	return lines
}

// checkTransfer validates the move or copy e. A move's destination must be outside e.oldRange, and lines
// that go to another file must be representable in that file's encoding and line endings.
func checkTransfer(e *resolvedEdit) error {
	source, destination := e.source, e.destination
	if source == destination {
		if e.Op == OpMove && e.After.Line > 0 && e.oldRange.contains(e.after.line) {
			return invalidf("the destination %s is inside the moved range. Name a line outside it", e.After)
		}
		return nil
	}
	lines := source.text.slice(e.oldRange.lo, e.oldRange.hi)
	switch {
	case !isASCII(lines) && (source.isLegacyEncoding() || destination.isLegacyEncoding() || !utf8.ValidString(lines)):
		return errorf(ErrLossy, "the lines are not all ASCII, and one of the two files is not UTF-8. Convert it to UTF-8 first")
	case hasNUL(lines):
		return errorf(ErrLossy, "the lines contain a NUL byte, which cannot go to another file. Exclude that line")
	case source.text.separator == '\n' && destination.text.separator == '\r' && strings.Count(lines, "\r") > strings.Count(lines, "\r\n"):
		return errorf(ErrLossy, "the lines contain a bare CR, which would end a line in the other file. Exclude that line")
	}
	return nil
}

// A substringMatcher resolves the old_text edits of one file. It enforces maxMatchesPerFile across
// those edits, and detects overlapping matches.
type substringMatcher struct {
	rejected   rejections      // receives overlap errors, which also reject a previously accepted edit
	accepted   []*resolvedEdit // the edits resolved successfully so far
	matchCount int             // the total number of matches in accepted
	regex      *regexState     // shared by the matchers of one call

	// occupied is a bitmap of the bytes covered by the matches of accepted[:occupiedCount]. Detecting
	// overlaps during the search bounds the number of matches by the size of the file.
	occupied      []uint64
	occupiedCount int
}

// resolve sets the fields of e that describe its matches and their new text.
func (m *substringMatcher) resolve(ctx context.Context, e *resolvedEdit) (err error) {
	var matches []substringMatch
	var longerWords []string
	if !e.Regex {
		matches, longerWords, err = m.findMatches(ctx, e)
	} else if e.newLines, e.repairs, err = repairNewLines(e, false); err == nil {
		matches, e.expansions, err = m.findRegexMatches(ctx, e)
	}
	if err != nil {
		return err
	}
	t, scope := e.source.text, "the file"
	if e.Anchor.Line > 0 {
		scope = "the anchored lines"
	}
	switch {
	case len(matches) == 0 && e.Glob == "" && e.Regex:
		return errorf(ErrNoMatch, "the pattern in old_text has no match in %s", scope)
	case len(matches) == 0 && e.Glob == "":
		advice, lines := findNearMatch(e.source, e.OldText)
		return withLines(errorf(ErrNoMatch, "old_text is not in %s. %s", scope, advice), lines...)
	case len(matches) > 1 && e.is(classOneMatch):
		err := errorf(ErrAmbiguous, "old_text matches more than once in %s. Add the anchor of its line, make it longer, or set replace_all", scope)
		return withLines(err, findFirstMatchLines(t, matches, maxAmbiguousMatches)...)
	}
	e.matches, e.longerWords = matches, longerWords
	if len(matches) == 0 {
		return nil
	}
	startsLine := matches[0].lo == 0 || t.body[matches[0].lo-1] == t.separator
	if e.Regex {
		e.matchedText, e.newLines = strings.ReplaceAll(t.body[matches[0].lo:matches[0].hi], "\r\n", "\n"), strings.Split(e.expansions[0], "\n")
	} else if e.newLines, e.repairs, err = repairNewLines(e, startsLine); err != nil {
		return err
	}
	m.accepted, m.matchCount = append(m.accepted, e), m.matchCount+len(matches)
	return nil
}

// findMatches returns the matches of e.OldText that start in e.oldRange, and a sample of the longer words
// that contain a match. For classAllMatches, it returns all non-overlapping matches from left to
// right. Otherwise it returns at most maxAmbiguousMatches+1 matches, which may overlap.
func (m *substringMatcher) findMatches(ctx context.Context, e *resolvedEdit) (matches []substringMatch, longerWords []string, _ error) {
	oldText, t := strings.ReplaceAll(e.OldText, "\r\n", "\n"), e.source.text
	if strings.ContainsAny(oldText, "\r\n") {
		t = e.source.withLF()
	}
	replacesAll := e.is(classAllMatches)
	window := t.body[:min(int(t.lineStarts[e.oldRange.hi])+len(oldText)-1, len(t.body))] // a match may end after the span
	for offset, iteration := int(t.lineStarts[e.oldRange.lo]), 0; offset < len(window); iteration++ {
		if err := pollContext(ctx, iteration); err != nil {
			return nil, nil, err
		}
		i := strings.Index(window[offset:], oldText)
		if i < 0 || !replacesAll && len(matches) > maxAmbiguousMatches {
			break
		}
		lo, hi := offset+i, offset+i+len(oldText)
		offset = lo + 1
		splitsWord := (e.WholeWord || replacesAll) && (isInsideWord(t.body, lo) || isInsideWord(t.body, hi))
		if splitsWord && len(longerWords) <= maxLongerWords {
			longerWords = appendUnique(longerWords, expandToWord(t.body, lo, hi))
		}
		if splitsWord && e.WholeWord {
			offset = max(offset, len(t.body)-len(strings.TrimLeftFunc(t.body[lo:], isWordRuneOrInvalid))) // no match can start in this word
			continue
		}
		var err error
		if matches, err = m.appendMatch(matches, e, t, lo, hi); err != nil {
			return nil, nil, err
		}
		if replacesAll {
			offset = hi
		}
	}
	return matches, longerWords, nil
}

// A regexState is what the regex edits of one call share across their files.
type regexState struct {
	patterns      map[*Edit]*textPattern
	expandedBytes int64 // an upper bound on the size of all expansions so far
}

// compile returns the pattern of e, which it compiles once for all the files of a glob.
func (s *regexState) compile(e *Edit) (_ *textPattern, err error) {
	if s.patterns[e] == nil {
		s.patterns[e], err = compileTextPattern(e.OldText, patternOptions{wholeWord: e.WholeWord})
	}
	return s.patterns[e], err
}

// findRegexMatches is findMatches for an edit with Regex set. It returns the matches within e.oldRange, and the
// expansion of e.newLines for each.
func (m *substringMatcher) findRegexMatches(ctx context.Context, e *resolvedEdit) (matches []substringMatch, expansions []string, err error) {
	template, t := strings.Join(e.newLines, "\n"), e.source.withLF()
	pattern, err := m.regex.compile(e.Edit)
	if err != nil {
		return nil, nil, err
	}
	expander, err := compileExpander(e.Edit, pattern, template)
	if err != nil {
		return nil, nil, err
	}
	body, start := t.slice(e.oldRange.lo, e.oldRange.hi), int(t.lineStarts[e.oldRange.lo])
	if !slices.ContainsFunc([]string{"\n", `\n`, `\z`}, func(s string) bool { return strings.Contains(e.OldText, s) }) {
		body = t.trimLineEnding(body) // otherwise \s*$ would join the line after the range
	}
	referenceCount := int64(strings.Count(template, "$"))
	searchErr := pattern.findAll(ctx, body, func(groups []int) bool {
		matched, expansion := body[groups[0]:groups[1]], template
		if m.regex.expandedBytes += int64(len(template)) + referenceCount*int64(len(matched)); m.regex.expandedBytes > maxFileSize {
			err = errorf(ErrTooLarge, "the new text of the call's regex edits could exceed 256 MiB. Split the call")
			return false
		}
		if referenceCount > 0 {
			expansion = string(expander.ExpandString(nil, template, body, groups))
		}
		if e.Repair && !isDisplayable(matched) && isDisplayable(expansion) {
			err = errorf(ErrLossy, "a match in line %d has bytes that a row cannot display, and new_text drops them. Narrow the pattern, "+verbatimAdvice, t.lineIndexAt(start+groups[0])+1)
			return false
		}
		expansions = append(expansions, expansion)
		matches, err = m.appendMatch(matches, e, t, start+groups[0], start+groups[1])
		return err == nil && (e.is(classAllMatches) || len(matches) <= maxAmbiguousMatches)
	})
	return matches, expansions, cmp.Or(err, searchErr)
}

// groupReferencePattern matches a reference to a group as Regexp.Expand parses it, and also \1 and $&,
// which other tools expand.
var groupReferencePattern = compileLazily(`\$\$|\$\{([\pL\p{Nd}_]+)\}|\$([\pL\p{Nd}_]+)|\\([1-9])|\$&`)

// compileExpander checks that pattern has the groups that template, the new text of e, refers to. It
// returns a Regexp with the same groups, for use with Regexp.Expand.
func compileExpander(e *Edit, pattern *textPattern, template string) (*regexp.Regexp, error) {
	isGroup, groups := map[string]bool{"0": true}, ""
	for i, name := range pattern.groupNames[1:] {
		isGroup[name], isGroup[strconv.Itoa(i+1)] = name != "", true
		groups += "(?P<" + cmp.Or(name, strconv.Itoa(i+1)) + ">)"
	}
	for _, reference := range groupReferencePattern().FindAllStringSubmatch(template, -1) {
		if name := reference[1] + reference[2]; name != "" && !isGroup[name] {
			return nil, invalidf("new_text has %.40s, but the pattern has no such group. Write ${1}x for a group before a letter, and $$ for a dollar sign", reference[0])
		}
		if e.Repair && (isGroup[reference[3]] || reference[0] == "$&") {
			return nil, errorf(ErrAmbiguous, "new_text has %s, which would not be expanded. Write ${%s}, "+verbatimAdvice, reference[0], cmp.Or(reference[3], "0"))
		}
	}
	return regexp.Compile(groups)
}

// appendMatch appends the match of e at the byte offsets lo to hi of t, which is e.source.text but for its
// line endings.
func (m *substringMatcher) appendMatch(matches []substringMatch, e *resolvedEdit, t *text, lo, hi int) ([]substringMatch, error) {
	match := substringMatch{lo: translateOffset(t, e.source.text, lo), hi: translateOffset(t, e.source.text, hi)}
	err := checkCharacterBoundary(e.source, int(match.lo))
	if err == nil && e.is(classAllMatches) {
		err = m.checkAvailable(e, match, len(matches))
	}
	return append(matches, match), err
}

// checkAvailable returns an error if match would exceed maxMatchesPerFile or overlaps a match of an
// accepted edit. previousCount is the number of matches already found for e.
func (m *substringMatcher) checkAvailable(e *resolvedEdit, match substringMatch, previousCount int) error {
	if m.matchCount+previousCount >= maxMatchesPerFile {
		return invalidf("old_text has more than %d matches in %s; set anchor and end_anchor", maxMatchesPerFile, formatShortPath(e.source.requestedPath))
	}
	if len(m.accepted) == 0 || !m.isOccupied(match) {
		return nil
	}
	i := slices.IndexFunc(m.accepted, func(other *resolvedEdit) bool {
		k := sort.Search(len(other.matches), func(k int) bool { return other.matches[k].hi > match.lo })
		return k < len(other.matches) && other.matches[k].lo < match.hi
	})
	m.rejected.addOverlap(m.accepted[i], e, e.source, e.source.text.lineIndexAt(int(match.lo)))
	return m.rejected[e]
}

// isOccupied reports whether match shares a byte with a match of an accepted edit.
func (m *substringMatcher) isOccupied(match substringMatch) bool {
	if m.occupied == nil {
		m.occupied = make([]uint64, len(m.accepted[0].source.text.body)/64+1)
	}
	for ; m.occupiedCount < len(m.accepted); m.occupiedCount++ {
		for _, other := range m.accepted[m.occupiedCount].matches {
			for offset := other.lo; offset < other.hi; offset++ {
				m.occupied[offset/64] |= 1 << (offset % 64)
			}
		}
	}
	for offset := match.lo; offset < match.hi; offset++ {
		if m.occupied[offset/64]&(1<<(offset%64)) != 0 {
			return true
		}
	}
	return false
}

// hasMatch reports whether t contains a match for the glob edit e. It also returns true if the search
// fails, so that the edit reports the error.
func hasMatch(ctx context.Context, e *Edit, t *text) bool {
	file := &fileSnapshot{text: t, textCache: newTextCache(t, nil)}
	matches, _, err := new(substringMatcher).findMatches(ctx, &resolvedEdit{boundEdit: boundEdit{Edit: e, source: file}, oldRange: t.allLines()})
	return err != nil || len(matches) > 0
}

// translateOffset converts offset, a byte offset in from.body, to the corresponding offset in to.body.
// The two texts must differ only in their line endings.
func translateOffset(from, to *text, offset int) int32 {
	if from == to {
		return int32(offset)
	}
	line := from.lineIndexAt(offset)
	return to.lineStarts[line] + int32(offset) - from.lineStarts[line]
}

// isWordRuneOrInvalid reports whether r is a word character or utf8.RuneError. An invalid byte counts
// as a word character because it may be a letter in another encoding.
func isWordRuneOrInvalid(r rune) bool {
	if r < utf8.RuneSelf {
		return isIdentifierByte(byte(r))
	}
	return unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r) || r == utf8.RuneError
}

// isInsideWord reports whether the characters on both sides of offset in s are part of a word.
func isInsideWord(s string, offset int) bool {
	before, _ := utf8.DecodeLastRuneInString(s[:offset])
	after, _ := utf8.DecodeRuneInString(s[offset:])
	return 0 < offset && offset < len(s) && isWordRuneOrInvalid(before) && isWordRuneOrInvalid(after)
}

// expandToWord returns s[lo:hi], with each end that is inside a word extended toward the word boundary
// by at most 40 bytes.
func expandToWord(s string, lo, hi int) string {
	const maxExtension = 40
	if start := max(lo-maxExtension, 0); isInsideWord(s, lo) {
		lo = start + len(strings.TrimRightFunc(s[start:lo], isWordRuneOrInvalid))
	}
	if end := min(hi+maxExtension, len(s)); isInsideWord(s, hi) {
		hi = end - len(strings.TrimLeftFunc(s[hi:end], isWordRuneOrInvalid))
	}
	return s[lo:hi]
}

// formatLongerWords lists the distinct longerWords of edits, for a message.
func formatLongerWords(edits []*resolvedEdit) string {
	var words []string
	for _, e := range edits {
		for _, word := range e.longerWords {
			if len(words) <= maxLongerWords {
				words = appendUnique(words, fmt.Sprintf("%.60s", strings.Join(strings.Fields(strings.ToValidUTF8(word, "")), " ")))
			}
		}
	}
	if len(words) > maxLongerWords {
		words[maxLongerWords] = "and more"
	}
	return strings.Join(words, ", ")
}

// findFirstMatchLines returns up to limit distinct lines of t in which matches start.
func findFirstMatchLines(t *text, matches []substringMatch, limit int) (lines []lineRange) {
	for ; len(matches) > 0 && len(lines) < limit; matches = matches[1:] {
		lines = appendUnique(lines, singleLine(matches[0].findLines(t).lo))
	}
	return lines
}

// findNearMatch returns advice for the error message when oldText is not found in file, and the lines
// that approximately match oldText.
func findNearMatch(file *fileSnapshot, oldText string) (advice string, lines []lineRange) {
	if advice, lines := findConfusableMatch(file, oldText); advice != "" {
		return advice, []lineRange{lines}
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(oldText), "\n")
	if offset := strings.Index(file.text.body, strings.TrimSpace(firstLine)); offset >= 0 && firstLine != "" {
		line := file.text.lineIndexAt(offset)
		lines = []lineRange{{line, line + 1 + strings.Count(oldText, "\n")}}
	}
	return "It must match exactly, including whitespace, and contain no anchors", lines
}

var (
	errWrongCount    = errorf(ErrAmbiguous, "wrong expected_count")
	errNoMatchInGlob = errorf(ErrNoMatch, "old_text is in none of the files of the glob. Search for it")
)

// checkMatchCount compares the total number of matches in group with the edit's Count. group holds one
// resolvedEdit for each file of a single edit. If there is no match or the total differs from Count,
// it adds each element of group to rejected, with sample matching lines attached.
func checkMatchCount(group []*resolvedEdit, rejected rejections) {
	const maxListedFiles = 40
	total := 0
	var fileCounts []string
	for _, e := range group {
		total += len(e.matches)
		if len(e.matches) > 0 {
			fileCounts = append(fileCounts, fmt.Sprint(formatShortPath(e.source.path.name), " ", len(e.matches)))
		}
	}
	if total > 0 && total == group[0].Count {
		return
	}
	budget := newSampleBudget(total, len(fileCounts))
	if len(fileCounts) > maxListedFiles {
		fileCounts = append(fileCounts[:maxListedFiles], "and "+pluralize(len(fileCounts)-maxListedFiles, "more file"))
	}
	words := formatLongerWords(group)
	switch {
	case words == "":
	case group[0].WholeWord:
		words = " It skips " + words + "."
	default:
		words = " It is also part of " + words + ", which whole_word would skip."
	}
	err := errorf(errWrongCount, "old_text has %s: %s.%s If that is intended, send expected_count %d. Samples follow",
		pluralize(total, "occurrence"), strings.Join(fileCounts, ", "), words, total)
	if total == 0 {
		err = errNoMatchInGlob
	}
	for _, e := range group {
		samples := findFirstMatchLines(e.source.text, e.matches, budget.nextFileLimit())
		rejected.add(e, withLines(err, samples...))
		budget.remaining -= len(samples)
	}
}

// pollContext returns ctx.Err on every 1,024th iteration of a loop, and otherwise nil.
func pollContext(ctx context.Context, iteration int) error {
	if iteration%1024 != 1023 {
		return nil
	}
	return ctx.Err()
}
