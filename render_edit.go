package hashline

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// This file renders the outcome of a transaction: its results, the brief reply, and refusals. It does
// not update the ledger; it returns the printed rows for the caller to record.

// An editResult is a Batch and the result for the call's primary file, which is set even if that file
// is unchanged.
type editResult struct {
	Batch
	primary *ApplyResult
}

// replyOptions configures the rendering of one transaction.
type replyOptions struct {
	id           string // the Batch.ID to print for a later undo, or ""
	anchorMode   anchorMode
	maxBytes     int  // the size limit of the reply, or 0 for no limit
	brief        bool // a committed call gets the brief reply instead of full diffs
	contextLines int  // the number of context lines around each change in a full diff
	namesFiles   bool // a refusal includes the file path of each edit and row
}

// newResults returns the ApplyResult for d.change. For a rename it returns two results: the new path,
// then the old path.
func newResults(d *fullDiff) []*ApplyResult {
	c := d.change
	newResult := func(file *fileSnapshot, repositoryName string) *ApplyResult {
		return &ApplyResult{Path: file.path.path, reply: d, name: file.path.name, repositoryName: repositoryName, mode: c.metadata.mode}
	}
	r := newResult(c.finalFile(), c.report.newRepositoryName)
	r.New, r.Diff = c.newRaw, d.exportRows()
	r.Added, r.Removed = countChangedLines(c.diff)
	r.Replacements, r.Repairs, r.Moves = c.report.replacementCount, c.report.repairs, c.report.moves
	if c.renameTo == nil {
		r.Old, r.Created, r.Deleted = c.file.raw, c.file.isNew, c.deletes
		return []*ApplyResult{r}
	}
	r.Created, r.renamedFrom = true, newResult(c.file, c.report.oldRepositoryName)
	r.renamedFrom.Old, r.renamedFrom.Deleted = c.file.raw, true
	return []*ApplyResult{r, r.renamedFrom}
}

func countChangedLines(diff []lineChange) (added, removed int) {
	for _, c := range diff {
		added += c.new.len()
		removed += c.old.len()
	}
	return added, removed
}

// previewFile returns the results for c as a preview, whose rows have no hashes.
func previewFile(c *fileChange, opts replyOptions) []*ApplyResult {
	return newResults(newFullDiff(c, nil, opts))
}

// renderPreview returns the result of a call that writes nothing. primary is an index in changes.
func renderPreview(changes []fileChange, primary int, opts replyOptions) *editResult {
	result := &editResult{}
	var diffs []fmt.Stringer
	for i := range changes {
		results := previewFile(&changes[i], opts)
		if i == primary {
			result.primary = results[0]
		}
		if changes[i].needsWrite() {
			result.Files, diffs = append(result.Files, results...), append(diffs, results[0])
		}
	}
	if len(diffs) == 0 {
		diffs = append(diffs, result.primary)
	}
	result.reply, _ = joinDiffs("Preview of a change to "+pluralize(len(diffs), "file")+"; none has been written.", diffs, opts.maxBytes)
	return result
}

// issuedRows holds the rows of one file for which a result issues anchors.
type issuedRows struct {
	diff  []printedRow // the rows in ApplyResult.Diff
	reply []printedRow // the rows that Batch.String prints
}

// renderCommitted returns the result of a committed call, and the rows for which the result issues
// anchors. hashers and the returned slice are parallel to changes, and primary is an index in changes.
func renderCommitted(changes []fileChange, primary int, notes []string, hashers []anchorHasher, opts replyOptions) (*editResult, []issuedRows) {
	var written []int // indexes in changes
	var revertedNotes []string
	for i := range changes {
		if changes[i].needsWrite() {
			written = append(written, i)
		} else if changes[i].unformatted != nil {
			revertedNotes = append(revertedNotes, formatShortPath(changes[i].file.requestedPath)+" was not written, since the formatter reverted its edits")
		}
	}
	result, issued, fileOpts := &editResult{Batch: Batch{ID: opts.id}}, make([]issuedRows, len(changes)), opts
	if len(written) > 1 {
		fileOpts.id = "" // the shared headline already includes the ID
	}
	var diffs []fmt.Stringer
	var briefFiles []briefFile
	for _, i := range written {
		d := newFullDiff(&changes[i], &hashers[i], fileOpts)
		results := newResults(d)
		if i == primary {
			result.primary = results[0]
		}
		result.Files, issued[i].diff = append(result.Files, results...), d.rows
		diffs, briefFiles = append(diffs, d), append(briefFiles, briefFile{&changes[i], hashers[i]})
	}
	if result.primary == nil {
		result.primary = previewFile(&changes[primary], opts)[0]
	}
	if opts.brief {
		var rows [][]printedRow
		result.reply, rows = renderBrief(briefFiles, append(revertedNotes, notes...), opts)
		for k := range rows {
			issued[written[k]].reply = rows[k]
		}
	} else {
		var printedCount int
		result.reply, printedCount = joinDiffs(formatApplied(opts.id)+": "+pluralize(len(diffs), "file"), diffs, opts.maxBytes)
		for _, i := range written[:printedCount] {
			issued[i].reply = issued[i].diff
		}
	}
	if len(written) == 1 {
		result.Files[0].reply = &result.Batch
	}
	return result, issued
}

// formatApplied returns the start of the reply to a committed call. id may be "".
func formatApplied(id string) string { return strings.TrimSpace("Edit "+id) + " applied" }

// formatNotes formats notes as "Note:" lines, each preceded by a newline. It stops after maxNotes
// notes or at a third of maxBytes, and then reports the number of omitted notes.
func formatNotes(notes []string, maxBytes int) string {
	const maxNotes = 12
	var lines strings.Builder
	for i, note := range notes {
		if i == maxNotes || maxBytes > 0 && lines.Len()+len(note) > maxBytes/3 {
			fmt.Fprintf(&lines, "\nNote: and %d more.", len(notes)-i)
			break
		}
		lines.WriteString("\nNote: " + note + ".")
	}
	return lines.String()
}

const (
	briefMaxLineBytes = 300
	minLineBytes      = 60 // the minimum truncation limit for a row in an edit's reply, regardless of maxBytes
	omittedLinesMark  = "…"
)

// A briefFile is one changed file in a brief reply.
type briefFile struct {
	*fileChange
	hasher anchorHasher
}

// renderBrief returns the brief reply, and the printed rows of each file whose title fits; rows[i]
// belongs to files[i]. The reply has a headline, then the new lines with one line of context, because
// the caller wrote those lines and needs only their anchors.
func renderBrief(files []briefFile, notes []string, opts replyOptions) (reply string, rows [][]printedRow) {
	var titles []string
	bulkFileCount, replacementCount := 0, 0
	for _, file := range files {
		titles, replacementCount = append(titles, file.formatTitle()), replacementCount+file.report.replacementCount
		for _, note := range slices.Concat(file.report.notes, file.report.briefNotes) {
			if len(files) > 1 {
				note = formatShortPath(file.file.requestedPath) + ": " + note
			}
			notes = append(notes, note)
		}
		if slices.ContainsFunc(file.diff, func(c lineChange) bool { return c.bulk }) {
			bulkFileCount++
		}
	}
	footer := formatNotes(notes, opts.maxBytes)
	p := newPrinter(anchorHasher{}, opts.maxBytes, len(footer)+100)
	p.budget.lines -= strings.Count(footer, "\n")
	p.maxLineBytes = min(briefMaxLineBytes, max(p.budget.bytes/4, minLineBytes))
	if len(files) == 1 {
		titles[0] = formatApplied(opts.id) + ": " + titles[0]
	} else {
		p.printLine(formatApplied(opts.id) + ": " + pluralize(len(files), "file"))
	}

	// Reserve output budget for the titles before printing any rows.
	titleCount := 0
	for titleCount < len(titles) && (p.budget.reserve(measureLines(titles[titleCount])) || len(titles) == 1) {
		titleCount++
	}
	samples, isFull := newSampleBudget(replacementCount, bulkFileCount), false
	for i, file := range files[:titleCount] {
		p.printReserved(titles[i])
		lines, sampleCount := file.selectLines(samples.nextFileLimit())
		samples.remaining -= sampleCount
		if !isFull && !file.printLines(p, lines) {
			p.printReserved("[No space for more rows.]")
			isFull = true
		}
		rows = append(rows, p.takeRows())
	}
	if titleCount < len(titles) {
		p.printReserved("[And " + pluralize(len(titles)-titleCount, "more file") + ".]")
	}
	return p.String() + footer, rows
}

// formatTitle returns the file's path and its counts of added lines, removed lines and replacements.
func (f briefFile) formatTitle() string {
	title, replacementCount := formatShortPath(f.file.requestedPath), f.report.replacementCount
	if f.renameTo != nil {
		title += " → " + formatShortPath(f.renameTo.requestedPath)
	}
	added, removed := countChangedLines(f.diff)
	switch {
	case f.file.isNew:
		return fmt.Sprintf("%s created +%d", title, added)
	case f.deletes && f.file.text == nil:
		return title + " deleted"
	case f.deletes:
		return fmt.Sprintf("%s deleted -%d", title, removed)
	case slices.ContainsFunc(f.diff, func(c lineChange) bool { return !c.bulk || replacementCount == 0 }):
		title += fmt.Sprintf(" +%d -%d", added, removed)
	}
	if replacementCount > 0 {
		title += ", " + pluralize(replacementCount, "replacement")
	}
	return title
}

// selectLines returns the lines of f.newText to print. sampleCount, at most maxSamples, is the number
// of those lines that are samples of bulk changes. For a long change, only the first and last lines
// are selected.
func (f briefFile) selectLines(maxSamples int) (_ lineSet, sampleCount int) {
	const maxNewLines, maxKnownLines, endLines = 12, 4, 2
	if f.deletes || len(f.diff) == 0 {
		return nil, 0
	}
	var selected []lineRange
	add := func(lo, hi int) { selected = append(selected, lineRange{lo, hi}.intersect(f.newText.allLines())) }
	if f.file.isNew {
		add(0, 1)
		add(f.newText.lineCount()-1, f.newText.lineCount())
	}
	for _, c := range f.diff {
		maxLines := maxNewLines
		if c.kind&(changeMoved|changeCopied|changeReindented) != 0 {
			maxLines = maxKnownLines
		}
		withContext := lineRange{c.new.lo - 1, c.new.hi + 1}.intersect(f.newText.allLines())
		if isRelocation := c.new.len() == 0 || c.kind&(changeMoved|changeCopied) != 0; isRelocation && withContext.len() > 0 {
			// A blank row would not show where the lines were, or went.
			withContext = lineRange{skipBlankLines(f.newText, withContext.lo, -1), skipBlankLines(f.newText, withContext.hi-1, +1) + 1}
		}
		switch {
		case c.bulk && sampleCount < maxSamples:
			sampledLineCount := min(maxSamples-sampleCount, max(c.new.len(), 1))
			add(c.new.lo, c.new.lo+sampledLineCount)
			sampleCount += sampledLineCount
		case c.bulk, f.file.isNew && c.kind == changeInserted:
		case c.new.len() <= maxLines:
			add(withContext.lo, withContext.hi)
		default:
			add(withContext.lo, c.new.lo+endLines)
			add(c.new.hi-endLines, withContext.hi)
		}
	}
	return newLineSet(selected), sampleCount
}

// printLines prints the rows of f.newText whose indexes are in lines, and the ends of each deletion
// among them. It reports whether all rows fit in p's budget.
func (f briefFile) printLines(p *printer, lines lineSet) bool {
	p.anchorHasher, p.styler = f.hasher, rowStyler{sparse: f.hasher.sparse}
	diff := f.diff
	// advanceTo drops the changes above line from diff.
	advanceTo := func(line int) (fits bool) {
		for fits = true; fits && len(diff) > 0 && diff[0].new.hi <= line; diff = diff[1:] {
			if c := diff[0]; c.kind == changeInserted && c.new.len() == 0 && !f.deletes {
				fits = printRemovedEnds(p, f.file.text, c.old)
			}
		}
		return fits
	}
	for k, r := range lines {
		if k > 0 && !p.printLine(omittedLinesMark) {
			return false
		}
		for i := r.lo; i < r.hi; i++ {
			if !advanceTo(i) {
				return false
			}
			if i == f.newText.lineCount()-1 && isBlank(f.newText.line(i)) {
				p.styler.nextLine = 0 // without an anchor, a blank last line would go unnoticed
			}
			mark, focus := byte(' '), 0
			if len(diff) > 0 && diff[0].new.contains(i) {
				mark, focus = '+', f.findFirstDifference(diff[0], i)
			}
			if !p.printRowAround(mark, i, f.newText.line(i), focus) {
				return false
			}
		}
	}
	return advanceTo(math.MaxInt)
}

// printRemovedEnds prints the first and the last non-blank line of removed, a range of old, so that a
// wrong range is evident. If all are blank, it prints their number. It reports whether that fit in p's budget.
func printRemovedEnds(p *printer, old *text, removed lineRange) bool {
	if isBlank(old.slice(removed.lo, removed.hi)) {
		p.styler.nextLine = 0
		return p.printLine("[" + pluralize(removed.len(), "blank line") + " removed]")
	}
	first, last := skipBlankLines(old, removed.lo, +1), skipBlankLines(old, removed.hi-1, -1)
	fits := p.printRow('-', first, old.line(first))
	if last > first+1 {
		fits = fits && p.printLine(omittedLinesMark)
	}
	return fits && (last == first || p.printRow('-', last, old.line(last)))
}

// findFirstDifference returns the byte offset at which the line at index newLine, in c.new, first
// differs from the corresponding old line. It returns 0 if the lines are equal or there is no
// corresponding old line.
func (f briefFile) findFirstDifference(c lineChange, newLine int) int {
	oldLine := c.from + newLine - c.new.lo
	if !c.kind.preservesIdentity() && !c.old.contains(oldLine) {
		return 0
	}
	old, new := f.file.text.line(oldLine), f.newText.line(newLine)
	if old == new {
		return 0
	}
	return commonPrefixLength(old, new)
}

// A refusal lists the edits that prevent a call from being written.
type refusal struct {
	edits    []refusedEdit
	isRepeat bool // the call has already been applied
}

// A refusedEdit is the error of one edit, and the lines that its author needs for a retry.
type refusedEdit struct {
	*EditError
	ranges []contextRange
}

// A contextRange is a range of lines in one file that a refusal displays.
type contextRange struct {
	file  *fileSnapshot
	lines lineRange
	// preview is what the line lines.lo would become, if it is a sample of a regex edit.
	preview []string
}

const (
	refusalContextLines = 2 // context lines added on each side of a contextRange
	// maxRefusalBytes caps the size of a refusal, unless maxBytes is 0 (unlimited). Claude Code removes
	// the middle of a longer error, and the ledger would still record the removed lines as displayed.
	maxRefusalBytes = 10_000
)

// newRefusal returns a refusal that lists each element of edits that is in rejected. maxBytes is the
// size limit of the reply.
func newRefusal(edits []*resolvedEdit, rejected rejections, maxBytes int) *refusal {
	r := &refusal{}
	for group := range groupByIndex(slices.DeleteFunc(slices.Clone(edits), func(e *resolvedEdit) bool { return !rejected.contains(e) })) {
		first := group[0]
		refused := refusedEdit{EditError: &EditError{Index: first.index, Path: first.source.requestedPath, Err: rejected[first].error}}
		if first.Glob != "" && errors.Is(refused.Err, errWrongCount) {
			refused.Path = "" // the count error applies to all files of the glob
		}
		for _, e := range group {
			refused.ranges = append(refused.ranges, selectContext(e, rejected[e], maxBytes)...)
		}
		r.edits = append(r.edits, refused)
	}
	return r
}

// newRepeatRefusal returns the refusal for a batch that has already been applied. first is the batch's
// first edit; the refusal displays the lines at its position, in case the original reply was lost.
func newRepeatRefusal(first *resolvedEdit, rejected rejections, maxBytes int) *refusal {
	var r rejection
	if !first.hasValidAnchors {
		r = rejected[first]
	}
	line := first.first.line
	if first.Op == OpAppend && first.Anchor.Line == 0 {
		line = first.source.text.lineCount() - 1
	}
	r.error = newConflict(reasonRepeated, line, "this batch has already been applied, so do not send it again. %s", formatRepeatAdvice(first.Edit))
	r.sourceLines = append(r.sourceLines, singleLine(line))
	repeat := newRefusal([]*resolvedEdit{first}, rejections{first: r}, maxBytes)
	repeat.isRepeat = true
	return repeat
}

// refuseInvalidEdits returns the refusal, of at most maxBytes, for edits that are
// invalid regardless of the content of any file.
func refuseInvalidEdits(errs []*EditError, maxBytes int) error {
	r := &refusal{}
	for _, err := range errs {
		r.edits = append(r.edits, refusedEdit{EditError: err})
	}
	_, err := renderRefusal(r, nil, replyOptions{maxBytes: maxBytes})
	return err
}

// selectContext returns the line ranges to display for the edit e and its rejection r: ranges of
// e.source, followed by ranges of e.destination.
func selectContext(e *resolvedEdit, r rejection, maxBytes int) (ranges []contextRange) {
	margin, isSample := refusalContextLines, errors.Is(r.error, errWrongCount)
	if isSample {
		margin = 0
	}
	add := func(file *fileSnapshot, lines ...lineRange) {
		for _, selected := range lines {
			context := contextRange{file: file, lines: lineRange{selected.lo - margin, selected.hi + margin}.intersect(file.text.allLines())}
			if isSample && e.Regex {
				context.preview = previewLine(e, selected.lo)
			}
			ranges = append(ranges, context)
		}
	}
	if e.source.text == nil {
		return nil
	}
	add(e.source, r.sourceLines...)
	isStale := errors.Is(r.error, ErrStale) || !e.hasValidAnchors
	// If only the new text is in error, the anchors are still valid and no rows are needed.
	concernsOldLines := isStale || errors.Is(r.error, ErrNoMatch) || errors.Is(r.error, ErrLossy) && !e.is(classInsert)
	concernsDestination := e.After.Line > 0 && (!e.after.isValid() || len(r.destinationLines) > 0)
	isSourceValid := e.first.isValid() && e.last.isValid() && len(r.sourceLines) == 0
	if e.Anchor.Line > 0 && concernsOldLines && !(concernsDestination && isSourceValid) {
		add(e.source, singleLine(e.first.line), singleLine(max(e.last.line, e.oldRange.hi-1)))
		span := e.oldRange.intersect(e.source.text.allLines())
		if isStale && span.len() > 0 && fitsInReply(cmp.Or(min(maxBytes, maxRefusalBytes), DefaultMaxBytes), e.source.text, span) {
			add(e.source, span)
		}
	}
	if e.After.Line > 0 && isStale {
		add(e.destination, r.destinationLines...)
		add(e.destination, singleLine(e.after.line))
	}
	return ranges
}

// previewLine returns the first lines of the text that e would make of line, in which a match of e starts.
func previewLine(e *resolvedEdit, line int) []string {
	const maxLines = 4
	t := e.source.text
	var preview strings.Builder
	offset, end := t.lineStarts[line], t.lineStarts[line+1]
	if i := e.searchMatches(offset); i > 0 && e.matches[i-1].hi > offset {
		return nil // the preview of the previous match includes this line
	}
	for i := e.searchMatches(offset); i < len(e.matches) && (e.matches[i].lo < end || int(end) == len(t.body)); i++ {
		preview.WriteString(t.body[offset:e.matches[i].lo] + e.expansions[i])
		offset = e.matches[i].hi
		end = max(end, int32(t.nextLineStart(max(int(offset)-1, 0))))
	}
	lines := strings.SplitN(preview.String()+t.trimLineEnding(t.body[offset:end]), "\n", maxLines+1)
	return lines[:min(len(lines), maxLines)]
}

// renderRefusal returns the rows printed for each file, and r formatted as an error. It sets the
// Current field of each EditError to the printed rows in that edit's ranges.
func renderRefusal(r *refusal, notes []string, opts replyOptions) (map[*fileSnapshot][]printedRow, error) {
	opts.maxBytes = min(opts.maxBytes, maxRefusalBytes)
	footer := formatNotes(notes, opts.maxBytes)
	p := newPrinter(anchorHasher{}, opts.maxBytes, 200+len(footer))
	p.maxLineBytes = min(p.maxLineBytes, max(p.budget.bytes/4, minLineBytes))
	rowBudget := outputBudget{p.budget.bytes / 3, p.budget.lines / 3}
	p.budget = p.budget.minus(rowBudget)
	printEditErrors(p, r.edits, opts.namesFiles)
	p.budget = p.budget.plus(rowBudget)

	var causes []error
	var files []*fileSnapshot
	rangesByFile := map[*fileSnapshot][]contextRange{}
	for _, e := range r.edits {
		causes = append(causes, e.EditError)
		for _, context := range e.ranges {
			if rangesByFile[context.file] == nil {
				files = append(files, context.file)
			}
			rangesByFile[context.file] = append(rangesByFile[context.file], context)
		}
	}
	if len(files) > 0 && !r.isRepeat && errors.Is(errors.Join(causes...), ErrStale) {
		p.printReserved("Check these rows, and retry with their anchors:")
	}
	rows, isFull := map[*fileSnapshot][]printedRow{}, false
	for _, file := range files {
		isFull = isFull || !printContext(p, file, rangesByFile[file], opts.namesFiles)
		rows[file] = p.takeRows()
	}
	for _, e := range r.edits {
		e.Current = e.selectCurrentLines(rows)
	}
	return rows, &messageError{p.String() + footer, causes}
}

// printEditErrors prints the headline of a refusal and as many errors from edits as fit in p's budget.
func printEditErrors(p *printer, edits []refusedEdit, namesFiles bool) {
	format := func(e refusedEdit) string {
		if namesFiles && e.Path != "" {
			return fmt.Sprintf("edit %d, in %s: %v.", e.Index+1, formatShortPath(e.Path), e.Err)
		}
		return e.Error() + "."
	}
	if len(edits) == 1 {
		line := refusalPrefix + format(edits[0])
		line = line[:runeStart(line, min(len(line), p.budget.bytes))]
		p.budget = p.budget.minus(measureLines(line))
		p.printReserved(line)
		return
	}
	p.printLine(refusalPrefix + pluralize(len(edits), "edit") + " failed.")
	for i, e := range edits {
		if !p.printLine("- " + format(e)) {
			p.printReserved(fmt.Sprintf("- and %d more.", len(edits)-i))
			return
		}
	}
}

// printContext prints the rows of file that are in ranges, preceded by the file's path if
// withName is set. It reports whether all rows fit in p's budget.
func printContext(p *printer, file *fileSnapshot, ranges []contextRange, withName bool) bool {
	var lines []lineRange
	previews := map[int][]string{}
	for _, context := range ranges {
		lines, previews[context.lines.lo] = append(lines, context.lines), append(previews[context.lines.lo], context.preview...)
	}
	p.anchorHasher = file.history.anchorHasher(file.anchors.mode, false)
	if withName && !p.printLine(formatShortPath(file.requestedPath)) {
		return false
	}
	if file.text.lineCount() == 0 {
		return p.printLine("[The file is empty.]")
	}
	for k, r := range newLineSet(lines) {
		if k > 0 {
			p.printLine(omittedLinesMark)
		}
		for i := r.lo; i < r.hi; i++ {
			if !p.printRow(0, i, file.text.line(i)) {
				p.printReserved(fmt.Sprintf("[No space for more rows. Read from offset=%d before you retry.]", i+1))
				return false
			}
			for _, line := range previews[i] {
				displayed, _ := truncateLine(line, p.maxLineBytes, commonPrefixLength(line, file.text.line(i)))
				p.printLine("→ " + displayed)
			}
		}
	}
	return true
}

// selectCurrentLines returns the rows in printed that lie within e.ranges. Only the file of
// e.ranges[0] is considered.
func (e refusedEdit) selectCurrentLines(printed map[*fileSnapshot][]printedRow) (lines []Line) {
	if len(e.ranges) == 0 {
		return nil
	}
	file := e.ranges[0].file
	var ranges []lineRange
	for _, context := range e.ranges {
		if context.file == file {
			ranges = append(ranges, context.lines)
		}
	}
	for _, r := range newLineSet(ranges) {
		lo, _ := searchRows(printed[file], r.lo)
		hi, _ := searchRows(printed[file], r.hi)
		lines = append(lines, rowsToLines(file.text, printed[file][lo:hi], file.anchors.mode.hashLength)...)
	}
	return lines
}
