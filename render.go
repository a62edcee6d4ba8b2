package hashline

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// This file formats replies: the row format and the output budget that all
// tools share, then the pages of Read, then the results of Grep.

// DefaultMaxBytes is the size limit of a tool's reply unless [Options] sets
// another. Agent clients truncate longer replies.
const DefaultMaxBytes = 32000

// A Row is a line of a diff or a search result. Its Mark is '+' for an added
// line, '-' for a removed one, '>' for a match and ' ' for context. A removed
// line, and any line of an edit not yet written, has a number but no hash.
type Row struct {
	Mark byte
	Line
}

// A rowStyle says what a row has between its mark and its text.
type rowStyle uint8

const (
	styleAnchor    rowStyle = iota // LINE#HASH:
	styleBlankHash                 // the same, with spaces for the hash: the line cannot be cited
	styleBare                      // nothing
)

// appendRow appends a row to b, as MARK LINE#HASH:text and a newline. Every row
// of every tool is formatted here.
func appendRow(b []byte, row printedRow, hashLength int, style rowStyle, text string) []byte {
	if row.mark != 0 {
		b = append(b, row.mark)
	}
	if style == styleBare {
		return appendLine(b, text)
	}
	b = strconv.AppendUint(b, uint64(row.line+1), 10)
	b = append(b, '#')
	if style == styleBlankHash {
		b = append(b, "    "[:hashLength]...)
	} else {
		b = appendHash(b, row.hash, hashLength)
	}
	return appendLine(append(b, ':'), text)
}

// A rowStyler selects the rows that have an anchor: all of them or, if sparse is set, the first
// of each span.
type rowStyler struct {
	sparse bool

	heads    lineSet // the anchored rows that a bare row has followed
	span     anchorSpan
	nextLine int32 // the only line that can continue span, or 0 if none can
}

// selectStyle returns the style of row, the next one to be printed. text is its whole line.
// needsAnchor forces an anchor, for a line that cannot be quoted as it is displayed.
func (s *rowStyler) selectStyle(row printedRow, text string, needsAnchor bool) rowStyle {
	switch {
	case row.mark == '-':
		s.nextLine = 0
		return styleBlankHash
	case !s.sparse:
		return styleAnchor
	}
	if needsAnchor || row.line != s.nextLine || row.line == 0 {
		s.span.length = 0
	}
	s.nextLine = row.line + 1
	if s.span.add(text) {
		return styleAnchor
	}
	if s.span.length == 2 {
		s.heads = s.heads.add(singleLine(int(row.line) - 1))
	}
	return styleBare
}

// appendLine appends line and a newline to b.
func appendLine(b []byte, line string) []byte { return append(append(b, line...), '\n') }

// measureRow returns the size of what appendRow appends. The size does not
// depend on row.hash, so a search can paginate before it computes hashes.
func measureRow(row printedRow, hashLength int, text string) outputBudget {
	size := len("1#:\n") + hashLength + len(text)
	if row.mark != 0 {
		size++
	}
	for power := int64(10); power <= int64(row.line+1); power *= 10 {
		size++
	}
	return outputBudget{size, 1}
}

// maxRowOverhead is an allowance for the bytes that a row's anchor and truncation
// marker add to its text. It is exceeded only if their numbers are very long.
const maxRowOverhead = 40

// An outputBudget is an amount of reply space: either what remains, or what
// some output needs.
type outputBudget struct{ bytes, lines int }

// newOutputBudget returns the space in a reply of at most maxBytes (0 for no
// limit), less reservedBytes for its final notes. Clients also truncate replies
// by line count: the budget is under 2,000 lines up to DefaultMaxBytes, and
// grows in proportion above it.
func newOutputBudget(maxBytes, reservedBytes int) outputBudget {
	if maxBytes == 0 {
		return outputBudget{math.MaxInt, math.MaxInt}
	}
	return outputBudget{maxBytes - reservedBytes, max(maxBytes, DefaultMaxBytes)/16 - 30}
}

// measureLines returns the size of lines with a final newline added.
func measureLines(lines string) outputBudget {
	return outputBudget{len(lines) + 1, strings.Count(lines, "\n") + 1}
}

func (b outputBudget) fits(size outputBudget) bool {
	return size.bytes <= b.bytes && size.lines <= b.lines
}

func (b outputBudget) minus(size outputBudget) outputBudget {
	return outputBudget{b.bytes - size.bytes, b.lines - size.lines}
}

func (b outputBudget) plus(size outputBudget) outputBudget {
	return outputBudget{b.bytes + size.bytes, b.lines + size.lines}
}

// reserve subtracts size from b if it fits, and reports whether it did.
func (b *outputBudget) reserve(size outputBudget) bool {
	fits := b.fits(size)
	if fits {
		*b = b.minus(size)
	}
	return fits
}

// fitsInReply reports whether the rows for lines of t take at most three
// quarters of a reply of maxBytes.
func fitsInReply(maxBytes int, t *text, lines lineRange) bool {
	const anchorBytes = 12
	total := newOutputBudget(maxBytes, 0)
	size := outputBudget{len(t.slice(lines.lo, lines.hi)) + anchorBytes*lines.len(), lines.len()}
	return outputBudget{total.bytes / 4 * 3, total.lines / 4 * 3}.fits(size)
}

// computeMaxLineBytes returns the length above which a line is truncated, so
// that one row fits in newOutputBudget(maxBytes, reservedBytes).
func computeMaxLineBytes(maxBytes, reservedBytes int) int {
	if maxBytes == 0 {
		return math.MaxInt
	}
	return max(min(maxDisplayedLineBytes, maxBytes-reservedBytes-maxRowOverhead), 0)
}

// A printer builds a reply within an output budget. It does not update the
// ledger: the caller records p.rows there.
type printer struct {
	// Configuration.
	anchorHasher anchorHasher
	maxLineBytes int  // longer lines are truncated
	validated    bool // the caller has checked isDisplayable for every line

	// Output state.
	styler           rowStyler
	buf              []byte
	rows             []printedRow
	budget           outputBudget // remaining
	mustPrint        bool         // the next line is printed even if it exceeds budget
	hasUndisplayable bool         // some printed line failed isDisplayable
}

// newPrinter returns a printer for a reply of at most maxBytes (0 for no limit),
// of which reservedBytes are left for printReserved.
func newPrinter(hasher anchorHasher, maxBytes, reservedBytes int) *printer {
	return &printer{
		anchorHasher: hasher,
		maxLineBytes: computeMaxLineBytes(maxBytes, reservedBytes),
		budget:       newOutputBudget(maxBytes, reservedBytes),
	}
}

// printRow prints text as the row for the line at index, and reports whether it
// fit in the budget. A mark of 0 prints no mark.
func (p *printer) printRow(mark byte, index int, text string) bool {
	return p.printRowAround(mark, index, text, 0)
}

// printRowAround is like printRow, but if it truncates text, it keeps the part
// around the byte offset focus.
func (p *printer) printRowAround(mark byte, index int, text string, focus int) bool {
	row, displayed := printedRow{line: int32(index), mark: mark}, text
	undisplayable := !p.validated && !isDisplayable(text)
	if undisplayable || len(text) > p.maxLineBytes {
		displayed, row.truncated = truncateLine(text, p.maxLineBytes, focus)
	}
	style := styleBare
	if p.anchorHasher.hashLength > 0 {
		style, row.hash = p.styler.selectStyle(row, text, undisplayable || row.truncated), p.anchorHasher.hash(index, text)
	}
	extended := appendRow(p.buf, row, p.anchorHasher.hashLength, style, displayed)
	if !p.reserve(outputBudget{len(extended) - len(p.buf), 1}) {
		return false
	}
	p.buf, p.rows = extended, append(p.rows, row)
	p.hasUndisplayable = p.hasUndisplayable || undisplayable
	return true
}

// reserve charges size to the budget, unless it does not fit and p.mustPrint is
// unset. It reports whether it did.
func (p *printer) reserve(size outputBudget) bool {
	if !p.mustPrint {
		return p.budget.reserve(size)
	}
	p.mustPrint, p.budget = false, p.budget.minus(size)
	return true
}

// printLine prints a line that has no anchor, and reports whether it fit.
func (p *printer) printLine(line string) bool {
	if !p.reserve(measureLines(line)) {
		return false
	}
	p.printReserved(line)
	return true
}

// printReserved prints a line without charging it to the budget. The caller has
// reserved its space.
func (p *printer) printReserved(line string) { p.buf = appendLine(p.buf, line) }

// takeRows returns p.rows and resets it.
func (p *printer) takeRows() []printedRow {
	rows := p.rows
	p.rows = nil
	return rows
}

// String returns the reply without its final newline. The result aliases p.buf,
// which may hold a whole file.
func (p *printer) String() string { return strings.TrimSuffix(unsafeString(p.buf), "\n") }

// newAnchorLookup returns a function that returns the anchor of rows[i]. The hashes
// are substrings of one string.
func newAnchorLookup(rows []printedRow, hashLength int) func(i int) Anchor {
	buf := make([]byte, 0, len(rows)*hashLength)
	for _, row := range rows {
		buf = appendHash(buf, row.hash, hashLength)
	}
	hashes := string(buf)
	return func(i int) Anchor {
		return Anchor{Line: int(rows[i].line) + 1, Hash: hashes[i*hashLength : (i+1)*hashLength]}
	}
}

// rowsToLines returns the anchor and the untruncated text of each row of t.
func rowsToLines(t *text, rows []printedRow, hashLength int) []Line {
	anchorAt, lines := newAnchorLookup(rows, hashLength), make([]Line, len(rows))
	for i, row := range rows {
		lines[i] = Line{anchorAt(i), t.line(int(row.line))}
	}
	return lines
}

// withBackupNote appends backupNote to err, unless backupPath is "" or the
// operation will be retried.
func withBackupNote(err error, backupPath string) error {
	if backupPath == "" || errors.Is(err, errConcurrentWrite) {
		return err
	}
	return errorf(err, "%v. Note: %s", err, formatBackupNote(backupPath))
}

// formatBackupNote returns the warning for a file whose interrupted write left backupPath.
func formatBackupNote(backupPath string) string {
	return "a write of this file was interrupted, so it may be damaged. Its previous content is in " + formatPath(backupPath)
}

// A ReadResult is a page of a file or of a directory listing.
type ReadResult struct {
	Path  string // the absolute path, with symbolic links resolved
	Total int    // lines in the file, or entries in the directory
	Next  int    // the Offset of the next page, or 0 after the last one
	// Entries are the names in a directory. Those of subdirectories end in a slash.
	Entries []string `json:",omitempty"`

	text       *text
	rows       []printedRow
	spanHeads  lineSet
	hashLength int // 0 in ViewText
	reply      string
}

// String returns the page as LINE#HASH:text rows, for a model.
func (r *ReadResult) String() string { return r.reply }

// Lines returns the lines of the page. Their texts are never truncated. In
// [ViewText], their anchors have a number but no hash.
func (r *ReadResult) Lines() []Line {
	return rowsToLines(r.text, r.rows, r.hashLength)
}

// MarshalJSON encodes the exported fields of r, and its Lines.
func (r ReadResult) MarshalJSON() ([]byte, error) {
	type fields ReadResult // has no MarshalJSON method
	return json.Marshal(struct {
		fields
		Lines []Line
	}{fields(r), r.Lines()})
}

const (
	nextPageFormat    = "[Lines %d-%d of %d. Continue with offset=%d.]"
	truncatedLineNote = "[To see more of a clipped line, grep for text in it.]"
	// pageNoteBytes is reserved for the notes that any page may need.
	pageNoteBytes = len(nextPageFormat) + len(undisplayableNote) + len(truncatedLineNote) + 30
)

// A pagePrinter renders one page of a file. Call one of its render methods, once.
// Their line parameters are indexes, counted from 0.
type pagePrinter struct {
	*printer
	text    *text
	maxRows int
	notes   []string
}

// newPagePrinter returns a printer for at most maxRows rows of t in maxBytes; 0
// disables either limit. The notes follow the rows, even if they exceed maxBytes.
func newPagePrinter(t *text, hasher anchorHasher, maxRows, maxBytes int, notes []string) *pagePrinter {
	p := newPrinter(hasher, maxBytes, pageNoteBytes+len(strings.Join(notes, "\n")))
	p.budget.bytes = max(p.budget.bytes, maxRowOverhead)
	if maxRows == 1 {
		p.maxLineBytes = p.budget.bytes - maxRowOverhead
	}
	if maxRows == 0 || maxRows > t.lineCount() {
		maxRows = t.lineCount()
	}
	return &pagePrinter{p, t, maxRows, notes}
}

// renderRows renders the default view: a row for each line, starting at first.
func (p *pagePrinter) renderRows(first int) *ReadResult {
	next := p.printRange(lineRange{first, p.text.lineCount()})
	return p.finishPage(next, p.formatNextPageNote(first, next))
}

// renderText renders ViewText: the lines without anchors, starting at first.
func (p *pagePrinter) renderText(first int) *ReadResult {
	p.anchorHasher = anchorHasher{} // its hashLength is 0
	return p.renderRows(first)
}

// renderOutline renders ViewOutline: the items that start at line first or later.
// An item and the joined items after it are a group. A page ends between groups,
// unless its first group alone exceeds the budget.
func (p *pagePrinter) renderOutline(first int, items []outlineItem) *ReadResult {
	for len(items) > 0 && (items[0].line < first || items[0].joined) {
		items = items[1:]
	}
	if len(items) == 0 && p.text.lineCount() > 0 {
		p.printReserved("[There are no definitions from here on.]")
	}
	p.maxLineBytes = min(p.maxLineBytes, briefMaxLineBytes, max(p.budget.bytes/8-maxRowOverhead, 0))
	var groupLine, groupOffset, groupRowIndex int // where the current group starts in the text, p.buf and p.rows
	p.mustPrint = true
	fits := true
	for _, item := range items {
		if !item.joined {
			groupLine, groupOffset, groupRowIndex, fits = item.line, len(p.buf), len(p.rows), true
		}
		if item.note != "" {
			fits = fits && p.printLine(item.note)
		} else {
			fits = fits && p.printRow(0, item.line, p.text.line(item.line))
		}
		if isFull := !fits || len(p.rows) > p.maxRows; isFull && groupOffset > 0 {
			p.buf, p.rows = p.buf[:groupOffset], p.rows[:groupRowIndex]
			return p.finishPage(groupLine, p.formatNextPageNote(first, groupLine))
		}
	}
	return p.finishPage(0, "")
}

// renderBlock renders ViewBlock: the innermost definition that contains line,
// after the header lines of the definitions that enclose it.
func (p *pagePrinter) renderBlock(line int, defs *definitionIndex) *ReadResult {
	if p.text.lineCount() == 0 {
		return p.finishPage(0, "")
	}
	headers, block, endFound := defs.findEnclosingBlock(line)
	blockBudget := outputBudget{p.budget.bytes / 2, p.budget.lines / 2} // the headers may not use this half
	p.budget = p.budget.minus(blockBudget)
	for _, header := range headers {
		p.printRow(0, header, p.text.line(header))
	}
	p.budget = p.budget.plus(blockBudget)
	p.maxLineBytes = min(p.maxLineBytes, max(p.budget.bytes-maxRowOverhead, 0))
	next := p.printRange(block)
	if next == 0 && !endFound {
		p.printReserved(endNotFoundNote)
	}
	const format = "[Lines %d-%d of %d; it ends at %d. Read on with offset=%d and no view.]"
	return p.finishPage(next, fmt.Sprintf(format, block.lo+1, next, p.text.lineCount(), block.hi, next+1))
}

// printRange prints as many of lines as maxRows and the budget allow, and at
// least one. It returns the first line that it omitted, or 0 if it printed all.
func (p *pagePrinter) printRange(lines lineRange) (next int) {
	page := lineRange{lines.lo, lines.lo + min(lines.len(), p.maxRows, p.budget.lines)}
	body := p.text.slice(page.lo, page.hi)

	// Preallocating makes a large read 1.5 times as fast, and validating the
	// page at once instead of line by line 1.3 times.
	size := len(body) + page.len()*(len(strconv.Itoa(page.hi))+p.anchorHasher.hashLength+len("#:"))
	p.buf = slices.Grow(p.buf, min(size, p.budget.bytes)+pageNoteBytes)
	p.rows = slices.Grow(p.rows, min(page.len(), p.budget.bytes/4))
	p.validated = len(body) <= p.budget.bytes && isDisplayable(body)

	next, p.mustPrint, p.styler.sparse = page.lo, true, p.anchorHasher.sparse
	for next < page.hi && p.printRow(0, next, p.text.line(next)) {
		next++
	}
	if next < lines.hi {
		return next
	}
	return 0
}

// formatNextPageNote returns the note for a page of the lines from first up to next.
func (p *pagePrinter) formatNextPageNote(first, next int) string {
	return fmt.Sprintf(nextPageFormat, first+1, next, p.text.lineCount(), next+1)
}

// finishPage prints the final notes of a page. next is the first line of the next
// page, or 0 if there is none: nextPageNote is then omitted.
func (p *pagePrinter) finishPage(next int, nextPageNote string) *ReadResult {
	result := &ReadResult{Total: p.text.lineCount(), text: p.text, rows: p.rows, spanHeads: p.styler.heads, hashLength: p.anchorHasher.hashLength}
	if p.hasUndisplayable {
		p.printReserved(undisplayableNote)
	}
	if slices.ContainsFunc(p.rows, func(row printedRow) bool { return row.truncated }) {
		p.printReserved(truncatedLineNote)
	}
	for _, note := range p.notes {
		p.printReserved(note)
	}
	if result.Total == 0 {
		p.printReserved("[The file is empty.]")
	} else if next > 0 {
		result.Next = next + 1
		p.printReserved(nextPageNote)
	}
	result.reply = p.String()
	return result
}

// renderDirectory renders a page of names, starting at index first. It has at
// most maxEntries entries (0 for no limit), and at least one.
func renderDirectory(names []string, first, maxEntries, maxBytes int) *ReadResult {
	p := newPrinter(anchorHasher{}, maxBytes, pageNoteBytes)
	p.mustPrint = true
	result := &ReadResult{Total: len(names)}
	for i, name := range names[first:] {
		withinLimit := maxEntries == 0 || i < maxEntries
		if !withinLimit || !p.printLine(formatPath(name)) {
			result.Next = first + i + 1
			p.printReserved(fmt.Sprintf("[Entries %d-%d of %d. Continue with offset=%d.]", first+1, first+i, result.Total, result.Next))
			break
		}
		result.Entries = append(result.Entries, name)
	}
	if len(names) == 0 {
		p.printReserved("[The directory is empty.]")
	}
	result.reply = p.String()
	return result
}

// A GrepResult is the result of a search.
type GrepResult struct {
	Files []GrepFile // in byte order of their paths
	// Matches is the number of matching lines in Files or, if there are no rows,
	// the number of files. In [ViewCount] it is the number of occurrences in all
	// files, including those that a limit excludes from Files.
	Matches int
	Cut     bool // the result was truncated at Limit or MaxBytes
	Next    int  // the Offset of the next page if Cut is set, or 0
	// Unreadable lists the files and directories that could not be searched, and
	// may contain a match.
	Unreadable []string

	summary  string // the final lines of String
	sparse   bool
	indexErr error // from reading git's index; tracked files may have been skipped
}

// A GrepFile is a file that matched.
type GrepFile struct {
	Path  string // in the form that Read and Apply accept
	Count int    `json:",omitempty"` // the number of occurrences, in ViewCount

	batches []*rowBatch
}

// A rowBatch holds consecutive rows of one file of a search result. A result can
// have millions of rows, so a row takes 12 bytes plus its text, and no pointer.
// A file with many rows has several batches: they bound the copying as a result
// grows, and are the unit of parallel rendering.
type rowBatch struct {
	rows        []printedRow
	text        []byte         // the untruncated lines, concatenated without line endings
	textEnds    []int32        // textEnds[i] is the offset in text at which the line of rows[i] ends
	displayText map[int]string // by row index: the result of truncateLine, for the rows that need it
	notes       []rowNote      // in order
	hashLength  int
	outputBytes int // the length of what appendTo appends, with an anchor on every row
}

// maxBatchBytes is the output size at which a new rowBatch starts.
const maxBatchBytes = 256 << 10

// A rowNote is a line without an anchor, printed after the row at rowIndex.
type rowNote struct {
	rowIndex int
	text     string
}

// lineText returns the untruncated text of b.rows[i]. It aliases b.text.
func (b *rowBatch) lineText(i int) string {
	start := int32(0)
	if i > 0 {
		start = b.textEnds[i-1]
	}
	return unsafeString(b.text[start:b.textEnds[i]])
}

// appendTo appends the rows and notes of b to buf. If sparse is set, a context row that
// continues a span is the bare line.
func (b *rowBatch) appendTo(buf []byte, sparse bool) []byte {
	notes, styler := b.notes, rowStyler{sparse: sparse}
	for i, row := range b.rows {
		text, replaced := b.displayText[i]
		if !replaced {
			text = b.lineText(i)
		}
		style := styleAnchor
		if sparse {
			style = styler.selectStyle(row, b.lineText(i), replaced || row.mark == '>' || resemblesPath(text))
		}
		if style == styleBare {
			row.mark = 0
		}
		buf = appendRow(buf, row, b.hashLength, style, text)
		for ; len(notes) > 0 && notes[0].rowIndex == i; notes = notes[1:] {
			buf, styler.nextLine = appendLine(buf, notes[0].text), 0
		}
	}
	return buf
}

// resemblesPath reports whether line could be mistaken for the heading of a file in a search result.
func resemblesPath(line string) bool {
	return strings.ContainsAny(line, "./") && !strings.ContainsAny(line, "\t(){};,=*") && !hasAnyPrefix(line, " ", "#", "//")
}

// Rows returns the matching lines and their context. Texts are never truncated.
// Each call builds a new slice.
func (f GrepFile) Rows() []Row {
	rows := []Row{}
	for _, batch := range f.batches {
		anchorAt := newAnchorLookup(batch.rows, batch.hashLength)
		rows = slices.Grow(rows, len(batch.rows))
		for i, row := range batch.rows {
			rows = append(rows, Row{row.mark, Line{anchorAt(i), batch.lineText(i)}})
		}
	}
	return rows
}

// MarshalJSON encodes the exported fields of f, and its Rows.
func (f GrepFile) MarshalJSON() ([]byte, error) {
	type fields GrepFile // has no MarshalJSON method
	return json.Marshal(struct {
		fields
		Rows []Row `json:",omitempty"`
	}{fields(f), f.Rows()})
}

// formatHeading returns the line that precedes the rows of f.
func (f *GrepFile) formatHeading() string {
	if f.Count > 0 {
		return formatPath(f.Path) + ": " + strconv.Itoa(f.Count)
	}
	return formatPath(f.Path)
}

// String returns each path followed by its rows, for a model. It says whether
// the result was truncated and, if it is empty, what was searched and skipped.
func (r *GrepResult) String() string {
	headings, size := make([]string, len(r.Files)), len(r.summary)
	for i, file := range r.Files {
		headings[i] = file.formatHeading()
		size += len(headings[i]) + 1
		for _, batch := range file.batches {
			size += batch.outputBytes
		}
	}
	// Every size is known, so each batch is assigned its own region of buf.
	buf := make([]byte, 0, size)
	var renderers []func()
	for i, file := range r.Files {
		buf = appendLine(buf, headings[i])
		for _, batch := range file.batches {
			if r.sparse { // batch.outputBytes is only an upper bound
				buf = batch.appendTo(buf, true)
				continue
			}
			prefix := buf
			renderers = append(renderers, func() { batch.appendTo(prefix, false) })
			buf = buf[:len(buf)+batch.outputBytes]
		}
	}
	// If every line matches, rendering is a sixth of the CPU time of a search, and
	// would be its largest serial part.
	workerCount := min(1+size/maxBatchBytes, runtime.GOMAXPROCS(0))
	runConcurrently(workerCount, func(worker int) {
		for i := worker; i < len(renderers); i += workerCount {
			renderers[i]()
		}
	})
	return strings.TrimSuffix(unsafeString(append(buf, r.summary...)), "\n")
}
