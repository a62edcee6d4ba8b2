package hashline

import (
	"slices"
	"sort"
	"strconv"
	"strings"
)

// An outline is built in four steps, each in linear time:
//
//  1. lexSourceFile summarizes the brackets, strings and comments of each line.
//  2. scanStatement groups the lines into statements.
//  3. findDefinitions selects the statements that are definitions.
//  4. buildOutline selects the lines to display.
//
// There is no parser, so a file with syntax errors also has an outline. Only the ends
// of the definitions near an error are uncertain.

// An outlineItem is one line of an outline: a line of the file, or a note.
type outlineItem struct {
	line   int    // for a note, the line of the previous item, or the first line that it folds
	note   string // "" for a line of the file
	joined bool   // a page must not break before this item
}

const endNotFoundNote = "[end not found]"

// indentationNote accompanies an outline or a block of a file in languageUnknown.
const indentationNote = "[Unknown language: block ends are inferred from indentation.]"

// buildOutline returns the outline of t, the text of the file name, in line order.
// A definition has an item for the first line of its doc comment or decorators, and
// one for its header. One of these follows:
//
//	nothing            if the header is its last line
//	its last line      after "…" if there are lines in between
//	[ends at N]        then its members, then its last line
//	[end not found]    then its members
//
// In an unknown language, only its members follow. The lines between items are folded
// into "[N lines]".
func buildOutline(name string, t *text) []outlineItem {
	all := findDefinitions(name, t).all
	b := outlineBuilder{text: t, omitEnds: detectLanguage(name) == languageUnknown, pending: all, items: make([]outlineItem, 0, 4*len(all))}
	for len(b.pending) > 0 {
		b.addDefinition()
	}
	b.foldLines(t.lineCount())
	return b.items
}

// An outlineBuilder converts definitions to outline items.
type outlineBuilder struct {
	// Immutable.
	text     *text
	omitEnds bool

	pending  []definition // not yet converted
	items    []outlineItem
	nextLine int // the first line that no item covers
}

// addDefinition converts the first pending definition and its members.
func (b *outlineBuilder) addDefinition() {
	def := b.pending[0]
	b.pending = b.pending[1:]
	if def.unlisted {
		return
	}
	hasPendingMember := func() bool { return len(b.pending) > 0 && b.pending[0].start < def.end }
	header, last := int(def.header), int(def.end)-1
	b.foldLines(int(def.start))
	b.addLine(int(def.start), false)
	b.addLine(header, true)
	switch {
	case b.omitEnds:
		return // its members are the next pending definitions
	case def.endUncertain:
		b.addNote(endNotFoundNote)
	case hasPendingMember():
		b.addNote("[ends at " + strconv.Itoa(last+1) + "]")
	default:
		if last > header+1 {
			b.addNote("…")
		}
		b.addLine(last, true)
		return
	}
	b.nextLine = max(b.nextLine, int(def.bodyStart))
	for hasPendingMember() {
		b.addDefinition()
	}
	if !def.endUncertain {
		b.foldLines(last)
		b.addLine(last, false)
	}
	b.foldLines(last + 1)
}

// addLine adds an item for line, unless an item already covers it.
func (b *outlineBuilder) addLine(line int, joined bool) {
	if line >= b.nextLine {
		b.items = append(b.items, outlineItem{line: line, joined: joined})
		b.nextLine = line + 1
	}
}

// addNote adds a note about the previous item.
func (b *outlineBuilder) addNote(note string) {
	b.items = append(b.items, outlineItem{line: b.nextLine - 1, note: note, joined: true})
}

// foldLines covers the lines from nextLine up to end with a "[N lines]" note. N excludes
// leading and trailing blank lines, and there is no note if it is 0.
func (b *outlineBuilder) foldLines(end int) {
	lines := lineRange{b.nextLine, end}
	b.nextLine = max(b.nextLine, end)
	for lines.len() > 0 && isBlank(b.text.line(lines.lo)) {
		lines.lo++
	}
	for lines.len() > 0 && isBlank(b.text.line(lines.hi-1)) {
		lines.hi--
	}
	if lines.len() > 0 {
		b.items = append(b.items, outlineItem{line: lines.lo, note: "[" + pluralize(lines.len(), "line") + "]"})
	}
}

// Definitions.

// A definition is a function, type, section or other block, given by line indexes.
type definition struct {
	start        int32 // the first line of its doc comment or decorators; otherwise header
	header       int32
	bodyStart    int32 // the first line that can belong to a member
	end          int32 // the line after it; if endUncertain, after the lines that are certain
	parent       int32 // the index of the enclosing definition, or -1
	endUncertain bool
	unlisted     bool // a top-level statement that only enclosingBlock uses
}

// definitionIndex holds the definitions of one text, sorted by start.
type definitionIndex struct{ all []definition }

const (
	maxOutlineDepth   = 8  // the maximum nesting of definitions; each level is a pass over its lines
	maxDataDepth      = 3  // the same, for a language with featureData
	minStatementLines = 5  // a statement of this length is listed even if it defines nothing
	minExpandedLines  = 40 // a data value of this length has its members listed
)

// findDefinitions returns the definitions in t, the text of the file name, in linear time.
func findDefinitions(name string, t *text) *definitionIndex {
	lang := detectLanguage(name)
	if lang == languageMarkdown {
		return &definitionIndex{findMarkdownSections(t)}
	}
	return &definitionIndex{lexSourceFile(lang, t).appendMembers(nil, t.allLines(), -1, 0)}
}

// findEnclosingBlock returns the lines of the innermost definition that contains line, and
// the headers of that definition's ancestors, outermost first. Outside any definition,
// it returns the statement that contains line. endFound is false if lines.hi is uncertain.
func (d *definitionIndex) findEnclosingBlock(line int) (headers []int, lines lineRange, endFound bool) {
	i := sort.Search(len(d.all), func(i int) bool { return int(d.all[i].start) > line }) - 1
	for i >= 0 && int(d.all[i].end) <= line {
		i = int(d.all[i].parent)
	}
	if i < 0 {
		return nil, singleLine(line), true
	}
	innermost := d.all[i]
	for parent := innermost.parent; parent >= 0; parent = d.all[parent].parent {
		headers = slices.Insert(headers, 0, int(d.all[parent].header))
	}
	return headers, lineRange{int(innermost.start), int(innermost.end)}, !innermost.endUncertain
}

// appendMembers appends to defs the definitions in body, whose nesting depth is depth.
// body is the body of defs[parent], or the whole file if parent is -1.
func (f *sourceFile) appendMembers(defs []definition, body lineRange, parent, depth int) []definition {
	docStart := -1 // the first of the comment lines directly above line i; otherwise i
	for i := body.lo; i < body.hi; i++ {
		line := f.lines[i]
		if line.kind == lineContinuation {
			continue
		}
		if docStart < 0 || f.lines[docStart].indent != line.indent {
			docStart = i
		}
		switch {
		case line.kind == lineComment && !f.isFileComment(i):
			continue
		case line.kind == lineBlank, line.kind == lineComment, parent >= 0 && f.isBlockDelimiter(i, defs[parent]):
			// The line starts no statement, and detaches the comments above it.
		default:
			stmt := statement{header: i, opener: i, lastCode: i, end: min(f.extent(i)+1, body.hi)} // a directive
			if line.kind == lineCode {
				stmt = f.scanStatement(i, body.hi)
			}
			defs = f.appendDefinition(defs, stmt, docStart, parent, depth)
			i = stmt.end - 1
		}
		docStart = -1
	}
	return defs
}

// isBlockDelimiter reports whether line, in the body of def, is part of def's own
// syntax, such as "else" or "}, {".
func (f *sourceFile) isBlockDelimiter(line int, def definition) bool {
	if f.lang.has(featureBraces) {
		return isClosingBracket(f.firstByte(line))
	}
	return f.lang != languageYAML && f.lines[line].indent <= f.lines[def.header].indent
}

// isFileComment reports whether the comment at line applies to the file, not to the next
// statement: a shebang, an inner doc comment in Rust, or text outside PHP's tags.
func (f *sourceFile) isFileComment(line int) bool {
	isShebang := line == 0 && strings.HasPrefix(f.code(line), "#!")
	return isShebang || hasAnyPrefix(f.code(line), "<", "?>") || f.lang == languageRust && strings.HasPrefix(f.code(line), "//!")
}

// appendDefinition appends to defs a definition for stmt, whose doc comment begins at
// start, and then its members. It omits stmt if it is neither listed nor at the top level.
func (f *sourceFile) appendDefinition(defs []definition, stmt statement, start, parent, depth int) []definition {
	kind := f.classifyStatement(stmt)
	if kind == statementOther && stmt.end-start == 1 && !stmt.endUncertain {
		return defs
	}
	lacksEnd := f.lang == languageRuby && kind != statementOther && f.lacksRubyEnd(stmt)
	body := f.findBody(stmt)
	index := len(defs)
	defs = append(defs, definition{
		start:        int32(start),
		header:       int32(stmt.header),
		bodyStart:    int32(body.lo),
		end:          int32(stmt.end),
		parent:       int32(parent),
		endUncertain: stmt.endUncertain || lacksEnd,
	})
	if f.canHaveMembers(stmt, kind, depth) {
		defs = f.appendMembers(defs, body, index, depth+1)
	}
	hasMembers := len(defs) > index+1
	defs[index].unlisted = !hasMembers && !f.isListed(stmt, kind, depth)
	if defs[index].unlisted && depth > 0 {
		return defs[:index]
	}
	return defs
}

// findBody returns the lines of stmt that can belong to its members.
func (f *sourceFile) findBody(stmt statement) lineRange {
	last := f.lines[stmt.lastCode]
	switch {
	case !f.lang.has(featureBraces), f.lang == languageScala && (last.lastByte != '}' || last.indent > stmt.indent):
		return lineRange{min(f.extent(stmt.header)+1, stmt.end), stmt.end}
	case stmt.endUncertain && !f.wellFormed:
		return lineRange{stmt.opener + 1, stmt.end}
	}
	return lineRange{stmt.opener + 1, min(f.extent(stmt.opener), stmt.end)}
}

// canHaveMembers reports whether the body of stmt should be searched for definitions.
func (f *sourceFile) canHaveMembers(stmt statement, kind statementKind, depth int) bool {
	switch {
	case f.lang == languageJSON && depth == 0:
		return true
	case f.lang.has(featureData):
		isScalar := f.lang == languageYAML && f.lines[stmt.header].lastByte != ':' && f.firstByte(stmt.header) != '-'
		return depth < maxDataDepth && stmt.end-stmt.header >= minExpandedLines && !isScalar
	case depth == maxOutlineDepth:
		return false
	case kind != statementOther:
		return kind == statementType
	case f.lang.has(featureSemicolons):
		return f.lang.has(languagePHP|languageRust) || leadingIdentifier(f.code(stmt.header)) == "extern"
	}
	return f.lang != languageGo
}

// isListed reports whether the outline lists stmt even if it has no listed members.
func (f *sourceFile) isListed(stmt statement, kind statementKind, depth int) bool {
	lineCount := stmt.end - stmt.header
	switch {
	case kind == statementFunction || kind == statementType:
		return true
	case f.lang.has(featureData) && depth == 0, f.lang == languageJSON && depth == 1: // a member of the root
		return lineCount > 1
	case f.lang.has(featureData):
		return lineCount >= minStatementLines
	}
	isLong := kind == statementOther && lineCount >= minStatementLines
	return depth == 0 && (isLong || stmt.endUncertain)
}

// Markdown.

// findMarkdownSections returns a definition for each heading of t. A section ends at the
// last non-blank line before the next heading of the same or a higher rank. Before the
// first heading, each run of two or more non-blank lines is an unlisted definition.
func findMarkdownSections(t *text) []definition {
	var (
		sections       []definition
		openLevels     []int  // the heading levels of the open sections, outermost first
		current        = -1   // the index of the innermost open section
		fence          string // the delimiter that opened the current code block or comment
		paragraphStart = -1   // the first line of the current paragraph
		textEnd        int    // the line after the last non-blank line
		sectionEnd     int    // textEnd before the current paragraph or heading
	)
	closeSections := func(level, end int) {
		for len(openLevels) > 0 && openLevels[len(openLevels)-1] >= level {
			sections[current].end = int32(end)
			sections[current].endUncertain = fence != ""
			current = int(sections[current].parent)
			openLevels = openLevels[:len(openLevels)-1]
		}
	}
	for i := skipFrontMatter(t); i < t.lineCount(); i++ {
		line := t.line(i)
		trimmed := strings.TrimSpace(line)
		if trimmed == "" {
			paragraphStart = -1
			continue
		}
		header, level := i, 0 // level is 0 unless line i completes a heading
		switch {
		case fence != "" && closesFence(trimmed, fence):
			fence = ""
		case fence != "":
			// The line is inside a code block or comment.
		case parseOpeningFence(trimmed) != "":
			fence = parseOpeningFence(trimmed)
			paragraphStart = -1
		case strings.HasPrefix(line, "    ") || line[0] == '\t':
			// An indented code block.
		case parseATXLevel(trimmed) > 0:
			level = parseATXLevel(trimmed)
			sectionEnd = textEnd
		case paragraphStart < 0:
			paragraphStart = i
			sectionEnd = textEnd
		case parseSetextLevel(trimmed) > 0 && !isOneOf(t.line(paragraphStart)[0], "-*+>|< "):
			header, level = paragraphStart, parseSetextLevel(trimmed)
		}
		last := len(sections) - 1
		switch {
		case level > 0:
			closeSections(level, sectionEnd)
			if last >= 0 && sections[last].unlisted {
				sections[last].end = min(sections[last].end, int32(header))
			}
			sections = append(sections, definition{start: int32(header), header: int32(header), bodyStart: int32(i + 1), parent: int32(current)})
			openLevels = append(openLevels, level)
			current = last + 1
			paragraphStart = -1
		case current >= 0 || textEnd != i || i == 0:
			// The line is in a section, or is the first of its run.
		case last >= 0 && int(sections[last].end) == i:
			sections[last].end++
		default:
			sections = append(sections, definition{start: int32(i - 1), header: int32(i - 1), end: int32(i + 1), parent: -1, unlisted: true})
		}
		textEnd = i + 1
	}
	closeSections(0, textEnd)
	return sections
}

// skipFrontMatter returns the index of the line after t's front matter, a leading block
// between two "---" lines, or 0 if it has none.
func skipFrontMatter(t *text) int {
	hasOpener := t.lineCount() > 1 && t.line(0) == "---" && t.line(1) != ""
	for i := 1; hasOpener && i < t.lineCount(); i++ {
		if t.line(i) == "---" {
			return i + 1
		}
	}
	return 0
}

// parseATXLevel returns the level of line if it is a heading such as "## Title", or 0.
func parseATXLevel(line string) int {
	title := strings.TrimLeft(line, "#")
	hasSpace := title == "" || title[0] <= ' '
	if level := len(line) - len(title); level <= 6 && hasSpace {
		return level
	}
	return 0
}

// parseSetextLevel returns 1 if line is a heading underline of "=", 2 if it is one of
// "-", and otherwise 0.
func parseSetextLevel(line string) int {
	if strings.TrimLeft(line, line[:1]) != "" {
		return 0
	}
	return strings.IndexByte("=-", line[0]) + 1
}

// parseOpeningFence returns the delimiter with which line opens a code block or an HTML
// comment, or "".
func parseOpeningFence(line string) string {
	line = strings.TrimLeft(line, "-*+.0123456789 ") // a list marker
	switch info := strings.TrimLeft(line, line[:min(1, len(line))]); {
	case strings.HasPrefix(line, "<!--") && !strings.Contains(line, "-->"):
		return "<!--"
	case strings.HasPrefix(line, "~~~"), strings.HasPrefix(line, "```") && !strings.Contains(info, "`"): // not inline code
		return line[:len(line)-len(info)]
	}
	return ""
}

// closesFence reports whether line closes the block that fence opened.
func closesFence(line, fence string) bool {
	if fence == "<!--" {
		return strings.Contains(line, "-->")
	}
	return strings.HasPrefix(line, fence) && strings.TrimLeft(line, fence[:1]) == ""
}
