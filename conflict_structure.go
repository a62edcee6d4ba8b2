package hashline

import (
	"slices"
	"strings"
)

// This file recognizes, by indentation and punctuation alone, the lines that belong to
// other lines: decorators, continuations, and the names of records. The rules serve
// every language. A false positive costs one refusal, and only if that line has changed.

// isAnnotation reports whether line begins a decorator, an attribute or a template header.
func isAnnotation(line string) bool {
	line = strings.TrimSpace(line)
	name, isDecorator := strings.CutPrefix(line, "@")
	isRubyAssignment := strings.HasPrefix(name[len(leadingIdentifier(name)):], " =")
	return isDecorator && !isRubyAssignment || hasAnyPrefix(line, "#[", "[", "template <", "template<", "__attribute__")
}

// isCommentLine reports whether line consists of a comment, or ends a block comment.
func isCommentLine(line string) bool {
	line = strings.TrimSpace(line)
	endsBlockComment := strings.HasSuffix(line, "*/") && strings.Index(line, "/*") <= 0
	return endsBlockComment || hasAnyPrefix(line, "#", "//", "-- ", "--- ") && !hasAnyPrefix(line, "#include", "#import", "#define")
}

// isDecorator reports whether line is an annotation or a comment, which apply to the line below.
func isDecorator(line string) bool { return isAnnotation(line) || isCommentLine(line) }

// isContinuation reports whether line continues a statement with the indentation of firstLine:
// it is indented further, or begins with a closing bracket.
func isContinuation(line, firstLine string) bool {
	return countIndent(line) > countIndent(firstLine) || hasAnyPrefix(strings.TrimSpace(line), ")", "]", "}")
}

// countIndent returns the number of bytes of leading whitespace in line.
func countIndent(line string) int { return len(leadingWhitespace(line)) }

// findLine returns the first index after start, by step (-1 or +1), of a non-blank line of t that
// satisfies f. It returns limit if it reaches that index first.
func findLine(t *text, start, step, limit int, f func(line string) bool) int {
	i := start + step
	for i != limit && (isBlank(t.line(i)) || !f(t.line(i))) {
		i += step
	}
	return i
}

// findAttachedAbove returns the first line of the decorator above lines, or an empty range. An
// annotation may have several lines, and blank lines below it; a comment must be adjacent.
func findAttachedAbove(t *text, lines lineRange) lineRange {
	const maxAnnotationLines = 50
	if lines.len() == 0 || lines.lo == 0 || isBlank(t.line(lines.lo)) {
		return lineRange{}
	}
	if isDecorator(t.line(lines.lo - 1)) {
		return singleLine(lines.lo - 1)
	}
	first := findLine(t, lines.lo, -1, max(lines.lo-maxAnnotationLines, -1), func(line string) bool { return !isContinuation(line, t.line(lines.lo)) })
	if first < 0 || !isAnnotation(t.line(first)) || countIndent(t.line(first)) != countIndent(t.line(lines.lo)) {
		return lineRange{}
	}
	return singleLine(first)
}

// findAttachedBelow returns the next line below lines if it continues the block that they begin,
// or an empty range. It does if it is indented further, or is an else clause, an item of an
// unindented YAML list, or a key of a TOML table.
func findAttachedBelow(t *text, lines lineRange) lineRange {
	const maxSkippedLines = 50
	if lines.len() == 0 {
		return lineRange{}
	}
	first, limit := t.line(skipBlankLines(t, lines.lo, +1)), min(lines.hi+maxSkippedLines, t.lineCount())
	next := findLine(t, lines.hi-1, +1, limit, func(line string) bool { return countIndent(line) > countIndent(first) || !isCommentLine(line) })
	if next == limit || countIndent(t.line(next)) < countIndent(first) {
		return lineRange{}
	}
	head, line := strings.TrimSpace(first), strings.TrimSpace(t.line(next))
	isClause := slices.Contains([]string{"else", "elif", "except", "catch", "finally"}, leadingIdentifier(line))
	isListItem := strings.HasSuffix(head, ":") && !strings.HasPrefix(head, "- ") && strings.HasPrefix(line, "- ")
	isTableKey := strings.HasPrefix(first, "[") && strings.HasPrefix(strings.TrimSpace(line[len(leadingIdentifier(line)):]), "=")
	if countIndent(t.line(next)) > countIndent(first) || isClause || isListItem || isTableKey {
		return singleLine(next)
	}
	return lineRange{}
}

// A record is a block whose first line does not identify it, but which has a member called
// name, id or key: an element of a list, a [[table]] of TOML, or a YAML document.
type record struct {
	lines    lineRange
	nameLine int // the line of that member, or of metadata.name
}

// findRecords returns the records of t, in the order of their name lines.
func findRecords(t *text) (records []record) {
	for i := range t.lineCount() {
		key := parseMemberKey(t.line(i))
		isInlineMetadata := key == "metadata" && strings.Contains(t.line(i), "name")
		if key == "name" || key == "id" || key == "key" || isInlineMetadata {
			records = append(records, record{findRecordLines(t, i), i})
		}
	}
	return records
}

// parseMemberKey returns the key, in lower case, if line begins with KEY: or KEY =, and otherwise "".
func parseMemberKey(line string) string {
	const quotesAndSpaces = " \t\"'"
	member := strings.TrimLeft(line, quotesAndSpaces)
	key := leadingIdentifier(member)
	if !hasAnyPrefix(strings.TrimLeft(member[len(key):], quotesAndSpaces), ":", "=") {
		return ""
	}
	return strings.ToLower(key)
}

// findRecordLines returns the lines of the record that has a member at this line, or an empty range.
func findRecordLines(t *text, member int) lineRange {
	const maxMembersAbove = 1000
	if strings.HasPrefix(t.line(member), "metadata:") {
		isSeparator := func(line string) bool { return strings.HasPrefix(line, "---") }
		return lineRange{findLine(t, member, -1, -1, isSeparator) + 1, findLine(t, member, +1, t.lineCount(), isSeparator)}
	}
	head := findLine(t, member, -1, max(member-maxMembersAbove, -1), func(line string) bool {
		return strings.HasPrefix(line, "[") || countIndent(line) < countIndent(t.line(member)) && !isCommentLine(line)
	})
	if head < 0 {
		return lineRange{}
	}
	headCode := trimComment(t.line(head))
	isEnd := func(line string) bool {
		return countIndent(line) <= countIndent(t.line(head)) && !isCommentLine(line)
	}
	switch {
	case parseMemberKey(headCode) == "metadata":
		return findRecordLines(t, head)
	case strings.HasPrefix(headCode, "[["):
		subtablePrefix := strings.Trim(headCode, "[]") + "."
		isEnd = func(line string) bool {
			return strings.HasPrefix(line, "[") && !strings.HasPrefix(strings.TrimLeft(line, "["), subtablePrefix)
		}
	case !strings.HasPrefix(headCode+" ", "- ") && !opensListElement(t, head):
		return lineRange{}
	}
	return lineRange{head, findLine(t, member, +1, t.lineCount(), isEnd)}
}

// opensListElement reports whether this line of t opens a bracketed element of a list, as in
// "{", "}, {" or "Server(", or an object that is an argument, as in "push({".
func opensListElement(t *text, line int) bool {
	code := trimComment(t.line(line))
	if strings.HasSuffix(code, "({") || strings.HasSuffix(code, "[{") {
		return true
	}
	before := strings.TrimRight(code, "({[")
	if before == code {
		return false
	}
	before = strings.TrimRightFunc(strings.TrimSpace(before), func(r rune) bool { return isWordRuneOrInvalid(r) || r == '.' || r == '&' })
	if previous := findLine(t, line, -1, -1, func(line string) bool { return !isCommentLine(line) }); before == "" && previous >= 0 {
		before = trimComment(t.line(previous))
	}
	before = strings.TrimSpace(before)
	return before != "" && isOneOf(before[len(before)-1], "[,{(")
}

// trimComment returns line without surrounding whitespace and without a final # or // comment.
func trimComment(line string) string {
	line, _, _ = strings.Cut(line, " #")
	line, _, _ = strings.Cut(line, " //")
	return strings.TrimSpace(line)
}

// findRecordNames returns the name lines of the records that contain line.
func findRecordNames(records []record, line int) (names lineSet) {
	for _, r := range records {
		if r.lines.contains(line) {
			names = names.add(singleLine(r.nameLine))
		}
	}
	return names
}
