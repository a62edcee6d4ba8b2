package hashline

import (
	"fmt"
	"slices"
)

// This file renders a change as the full diff with anchors, for a model.

// A fullDiff is the layout of one file's full diff: the rows and notes that fit in a
// reply. ApplyResult.Diff needs the rows, but the text is built only if String is called.
type fullDiff struct {
	change       *fileChange
	opts         replyOptions
	preview      bool // the change has not been written, so its rows have no hashes
	maxLineBytes int

	head     string         // the headline and the notes about the file
	rows     []printedRow   // a row with mark '-' refers to the old text; any other row to the new text
	comments map[int][]byte // maps an index in rows to the non-row lines printed before that row
	hasBody  bool

	// These fields are used only by newFullDiff and the methods that it calls.
	hasher *anchorHasher
	budget outputBudget
}

// newFullDiff computes the layout of the diff of c. If hasher is nil, the diff is a preview.
func newFullDiff(c *fileChange, hasher *anchorHasher, opts replyOptions) *fullDiff {
	const reservedBytes = 200 // reserved for the trailing comments
	d := &fullDiff{change: c, opts: opts, preview: hasher == nil, hasher: hasher, comments: map[int][]byte{}}
	notes := slices.Concat(c.report.diffNotes, c.report.notes)
	if c.report.replacementCount > 0 {
		notes = slices.Insert(notes, 0, pluralize(c.report.replacementCount, "replacement")+" made")
	}
	d.head = d.formatHeadline() + formatNotes(notes, opts.maxBytes)
	if d.hasBody = len(c.diff) > 0 && (d.preview || !c.deletes); !d.hasBody {
		return d
	}
	d.budget = newOutputBudget(opts.maxBytes, reservedBytes)
	d.maxLineBytes = min(computeMaxLineBytes(opts.maxBytes, reservedBytes), max(d.budget.bytes/4, minLineBytes))
	d.budget = d.budget.minus(measureLines(d.head + "\n\n<diff>"))
	d.addComment("--- " + formatShortPath(c.file.requestedPath) + "\n+++ " + formatShortPath(c.finalFile().requestedPath))
	omittedCount := d.addChanges()
	d.budget = newOutputBudget(0, 0)
	if omittedCount > 0 {
		d.addComment("[No space for the rest of the diff: " + pluralize(omittedCount, "change") + " not displayed in full.]")
	}
	if shift := describeShift(c); shift != "" && !d.preview {
		d.addComment("\nNote: later lines moved by " + shift + ". Earlier anchors of unchanged lines still work.")
	}
	return d
}

func (d *fullDiff) formatHeadline() string {
	c, name := d.change, formatShortPath(d.change.file.requestedPath)
	var commitSummary, previewSummary string
	switch {
	case c.file.isNew:
		added, _ := countChangedLines(c.diff)
		commitSummary, previewSummary = "File created ("+pluralize(added, "line")+")", "a new file ("+pluralize(added, "line")+")"
	case c.deletes:
		commitSummary, previewSummary = "File deleted: "+name, "the deletion of "+name
	case c.renameTo != nil:
		names := name + " to " + formatShortPath(c.renameTo.requestedPath)
		commitSummary, previewSummary = "File renamed: "+names, "a rename of "+names
	case !c.needsWrite() && c.unformatted != nil:
		return "No change: the formatter reverted the edits, so the file was not written."
	case !c.needsWrite():
		return "No change: the file already has this content, so it was not written."
	case len(c.diff) == 0: // the file is binary, or only its encoding changed
		commitSummary, previewSummary = "File written: "+name, "a write of "+name
	default:
		position := fmt.Sprintf("(first change at line %d)", c.diff[0].new.lo+1)
		if !d.preview {
			return formatApplied(d.opts.id) + " successfully " + position + "."
		}
		previewSummary = "an edit " + position
	}
	switch {
	case d.preview:
		return "Preview of " + previewSummary + "; it has not been written."
	case d.opts.id != "":
		return formatApplied(d.opts.id) + ". " + commitSummary + "."
	}
	return commitSummary + "."
}

// describeShift returns the signed number of lines by which c shifts the unchanged lines that follow
// its changes. It returns "various amounts" if the shifts differ, and "" if no line shifts.
func describeShift(c *fileChange) string {
	commonShift := 0
	for i, change := range c.diff {
		nextChange := c.file.text.lineCount()
		if i+1 < len(c.diff) {
			nextChange = c.diff[i+1].old.lo
		}
		if shift := change.new.hi - change.old.hi; shift != 0 && nextChange > change.old.hi {
			if commonShift != 0 && commonShift != shift {
				return "various amounts"
			}
			commonShift = shift
		}
	}
	if commonShift == 0 {
		return ""
	}
	return fmt.Sprintf("%+d", commonShift)
}

// addChanges adds the rows of each change and its context lines, and returns the number of changes
// that did not fit in d.budget.
func (d *fullDiff) addChanges() (omittedCount int) {
	diff, lineCount := d.change.diff, d.change.newText.lineCount()
	contextLines, next := min(d.opts.contextLines, lineCount), 0 // next is the index of the first unprocessed line of newText
	for i, c := range diff {
		before := lineRange{max(c.new.lo-contextLines, next), c.new.lo}
		after := lineRange{c.new.hi, min(c.new.hi+contextLines, lineCount)}
		if i+1 < len(diff) {
			after.hi = min(after.hi, diff[i+1].new.lo)
		}
		isContiguous := i == 0 || before.lo == next
		if fits := (isContiguous || d.addComment("...")) && d.addRows(' ', before) && d.addChange(c) && d.addRows(' ', after); !fits {
			return len(diff) - i
		}
		next = after.hi
	}
	return 0
}

// addChange adds the rows of c, and reports whether they fit in d.budget. For a range longer than
// maxRunLines, it adds only the first and last endLines rows.
func (d *fullDiff) addChange(c lineChange) bool {
	const maxRunLines, endLines = 30, 5
	addRun := func(mark byte, lines lineRange, verb string) bool {
		if lines.len() <= maxRunLines {
			return d.addRows(mark, lines)
		}
		return d.addRows(mark, lineRange{lines.lo, lines.lo + endLines}) &&
			d.addComment(fmt.Sprintf("[... %d more lines %s ...]", lines.len()-2*endLines, verb)) &&
			d.addRows(mark, lineRange{lines.hi - endLines, lines.hi})
	}
	switch c.kind {
	case changeMovedAway:
		return d.addComment("[... " + pluralize(c.old.len(), "line") + " moved from here ...]")
	case changeMoved:
		return addRun('+', c.new, "moved here")
	case changeReindented:
		return addRun('+', c.new, "indented")
	}
	return addRun('-', c.old, "removed") && addRun('+', c.new, "added")
}

// addRows adds a row with the given mark for each index in lines, and reports whether all rows fit in
// d.budget.
func (d *fullDiff) addRows(mark byte, lines lineRange) bool {
	for i := lines.lo; i < lines.hi; i++ {
		row := printedRow{line: int32(i), mark: mark}
		displayed, truncated := truncateLine(d.rowText(row), d.maxLineBytes, 0)
		if !d.budget.reserve(measureRow(row, d.opts.anchorMode.hashLength, displayed)) {
			return false
		}
		if row.truncated = truncated; d.hasHash(row) {
			row.hash = d.hasher.hash(i, d.rowText(row))
		}
		d.rows = append(d.rows, row)
	}
	return true
}

// addComment adds comment as non-row text before the next row, and reports whether it fit in d.budget.
func (d *fullDiff) addComment(comment string) bool {
	if !d.budget.reserve(measureLines(comment)) {
		return false
	}
	d.comments[len(d.rows)] = appendLine(d.comments[len(d.rows)], comment)
	return true
}

func (d *fullDiff) hasHash(row printedRow) bool { return !d.preview && row.mark != '-' }

func (d *fullDiff) rowText(row printedRow) string {
	if row.mark == '-' {
		return d.change.file.text.line(int(row.line))
	}
	return d.change.newText.line(int(row.line))
}

// String returns the diff as a reply.
func (d *fullDiff) String() string {
	if !d.hasBody {
		return d.head
	}
	out, styler := []byte(d.head+"\n\n<diff>\n"), rowStyler{sparse: d.opts.anchorMode.sparse}
	for i, row := range d.rows {
		displayed, _ := truncateLine(d.rowText(row), d.maxLineBytes, 0)
		style := styleBlankHash
		if !d.preview {
			style = styler.selectStyle(row, d.rowText(row), displayed != d.rowText(row) || d.comments[i] != nil)
		}
		out = appendRow(append(out, d.comments[i]...), row, d.opts.anchorMode.hashLength, style, displayed)
	}
	out = append(out, d.comments[len(d.rows)]...)
	return string(append(out, "</diff>"...))
}

// exportRows returns the rows for ApplyResult.Diff.
func (d *fullDiff) exportRows() []Row {
	exported, anchorAt := slices.Grow([]Row(nil), len(d.rows)), newAnchorLookup(d.rows, d.opts.anchorMode.hashLength)
	for i, row := range d.rows {
		anchor := anchorAt(i)
		if !d.hasHash(row) {
			anchor.Hash = ""
		}
		exported = append(exported, Row{row.mark, Line{anchor, d.rowText(row)}})
	}
	return exported
}

// joinDiffs returns headline followed by as many elements of diffs as fit in maxBytes, and the number
// of diffs included. A single diff is returned without headline.
func joinDiffs(headline string, diffs []fmt.Stringer, maxBytes int) (string, int) {
	if len(diffs) == 1 {
		return diffs[0].String(), 1
	}
	p := newPrinter(anchorHasher{}, maxBytes, 100)
	p.printLine(headline)
	for i, diff := range diffs {
		if !p.printLine("\n" + diff.String()) {
			p.printReserved("[No space for " + pluralize(len(diffs)-i, "more file") + ".]")
			return p.String(), i
		}
	}
	return p.String(), len(diffs)
}
