package hashline

import (
	"slices"
	"strings"
)

// This file divides source code into statements and classifies them. It uses heuristics
// over brackets, indentation and keywords, not a parser, so it accepts invalid code.

// A sourceFile is a lexed text. It is immutable.
type sourceFile struct {
	lang       language
	text       *text
	lines      []lineSummary
	wellFormed bool // all brackets are matched, and all strings and comments terminated
}

// A lineSummary describes a logical line in 8 bytes. A logical line includes the
// following lines that its strings, comments and escaped line endings span.
type lineSummary struct {
	extent    int32 // the last line of the brackets, strings and comments that it opens
	indent    uint8 // in columns, at most 255
	kind      sourceLineKind
	lastByte  byte // the last byte of its code
	malformed bool // it has an unmatched bracket, or a string that may be lexed wrongly
}

type sourceLineKind uint8

const (
	lineContinuation sourceLineKind = iota // part of a logical line that starts above
	lineBlank
	lineComment
	lineDirective // a preprocessor directive, such as #if
	lineCode
)

// lexSourceFile summarizes the lines of t, in one pass.
func lexSourceFile(lang language, t *text) *sourceFile {
	lines := make([]lineSummary, t.lineCount())
	lexer := &codeLexer{lang: lang, source: t.body, separator: t.separator}
	matcher := bracketMatcher{lines: lines}
	for line := 0; line < len(lines); line++ {
		first := line
		summary := &lines[first]
		indent := leadingWhitespace(t.body[lexer.offset:])
		summary.indent = uint8(min(measureIndent(indent), 255))
		lexer.offset += len(indent)
		start := lexer.offset
		isSwiftDirective := lang == languageSwift && hasAnyPrefix(t.body[start:], "#if", "#else", "#endif") // not a macro
		isDirective := isSwiftDirective || lang.has(languageC|languageCSharp) && lexer.byteAt(start) == '#'
		matchesBrackets := lang.isCode() && !isDirective
		for {
			found := lexer.next()
			for int(t.lineStarts[line+1]) <= lexer.start && line+1 < len(lines) {
				line++
			}
			if found == lexemeEOF || found == t.separator && !isEscapedLineEnding(lexer) {
				break
			}
			if matchesBrackets && found != t.separator {
				matcher.addBracket(found, int32(first), int32(line))
			}
		}
		summary.extent = int32(line)
		switch codeEnd := lexer.findCodeEnd(start); {
		case isDirective:
			summary.kind = lineDirective
		case codeEnd > start:
			summary.kind = lineCode
			summary.lastByte = t.body[codeEnd-1]
		case lexer.commentEnd > start:
			summary.kind = lineComment
		default:
			summary.kind = lineBlank
		}
	}
	matcher.popUnmatched(0, int32(len(lines)-1))
	if lexer.unterminated {
		// Any multi-line string may be the one that lacks its closing quote, in which
		// case code and strings are swapped after it.
		for i := range lines {
			mayOpenString := i+1 == len(lines) || lines[i+1].kind == lineContinuation
			if mayOpenString && lines[i].kind == lineCode {
				lines[i].malformed = true
			}
		}
	}
	isMalformed := lexer.unterminated || slices.ContainsFunc(lines, func(line lineSummary) bool { return line.malformed })
	return &sourceFile{lang, t, lines, !isMalformed}
}

// isEscapedLineEnding reports whether a backslash in code precedes l's current token,
// a line ending.
func isEscapedLineEnding(l *codeLexer) bool {
	return l.start > l.commentEnd && l.lang.isCode() && (l.source[l.start-1] == '\\' || strings.HasSuffix(l.source[:l.start], "\\\r"))
}

// A bracketMatcher matches brackets with a stack. It sets the extent of each line that
// opens a bracket, and marks a line with an unmatched bracket as malformed.
type bracketMatcher struct {
	lines         []lineSummary
	stack         []openBracket
	overflowCount int // open brackets beyond maxOpenBrackets, which are only counted
}

type openBracket struct {
	line int32 // the start of its logical line
	kind int8  // as in bracketTable
}

const maxOpenBrackets = 1 << 12

// addBracket processes the bracket c on line, whose logical line starts at first.
func (m *bracketMatcher) addBracket(c byte, first, line int32) {
	kind := bracketTable[c].kind
	switch opens := !isClosingBracket(c); {
	case opens && len(m.stack) < maxOpenBrackets:
		m.stack = append(m.stack, openBracket{first, kind})
		return
	case opens, m.overflowCount > 0:
		m.overflowCount += int(bracketTable[c].delta)
		return
	}
	// If c does not match the top of the stack, either c is extra or a closing bracket
	// is missing. Search a few entries down, but never past an open brace.
	top := len(m.stack) - 1
	for k := top; k >= max(top-3, 0); k-- {
		if m.stack[k].kind == kind {
			m.popUnmatched(k+1, line)
			m.lines[m.stack[k].line].extent = line
			m.stack = m.stack[:k]
			return
		}
		if m.stack[k].kind == bracketTable['{'].kind {
			break
		}
	}
	m.lines[first].malformed = true
}

// popUnmatched truncates the stack to length. The removed brackets are unmatched, and
// their extent ends at line.
func (m *bracketMatcher) popUnmatched(length int, line int32) {
	for _, bracket := range m.stack[length:] {
		m.lines[bracket.line].extent = line
		m.lines[bracket.line].malformed = true
	}
	m.stack = m.stack[:length]
}

// code returns the start of line without its indentation. That is enough to classify
// the line, and limits the cost of a long one.
func (f *sourceFile) code(line int) string {
	const maxLength = 400
	s := f.text.line(line)
	s = s[:min(len(s), maxLength)]
	return s[len(leadingWhitespace(s)):]
}

// firstByte returns the first byte of line, whose kind must be lineCode.
func (f *sourceFile) firstByte(line int) byte { return f.code(line)[0] }

// extent returns the last line of the brackets, strings and comments that line opens.
func (f *sourceFile) extent(line int) int { return int(f.lines[line].extent) }

// Statements.

// A statement is a range of lines that form one statement or declaration, including
// its decorators. The int fields are line indexes.
type statement struct {
	header       int   // the line that has its name
	opener       int   // the line that opens its longest pair of brackets; with featureNewlineTerminators, its last
	lastCode     int   // the start of its last logical line of code
	end          int   // the line after it
	indent       uint8 // the indentation of its first line
	endUncertain bool  // a syntax error makes end unreliable
}

// scanStatement returns the statement that starts at line start and ends at or before
// limit. It includes the lines inside its brackets, and the lines that continue it.
func (f *sourceFile) scanStatement(start, limit int) statement {
	stmt := statement{header: start, opener: start, lastCode: start, end: start + 1, indent: f.lines[start].indent}
	var (
		extent          = start // the last line of the brackets opened so far
		bodyIndented    bool    // the first line after stmt.opener is indented
		commentDetached bool    // a comment since stmt.lastCode belongs to the next statement
		ifDepth         int     // the number of #if minus #endif so far
		ifDepthAtEnd    int     // ifDepth at stmt.lastCode
	)
scan:
	for i := start; i < limit; i++ {
		line := f.lines[i]
		switch {
		case line.kind == lineContinuation && stmt.end == i:
			stmt.end++
			continue
		case line.kind == lineContinuation, line.kind == lineBlank:
			continue
		case line.kind == lineDirective:
			ifDepth += ifDepthDeltas[leadingIdentifier(strings.TrimLeft(f.code(i), "# \t"))]
			continue
		case line.kind == lineComment:
			commentDetached = commentDetached || line.indent <= stmt.indent
			if !commentDetached && !f.lang.has(featureBraces) {
				stmt.end = i + 1
			}
			continue
		case i == start:
			// The first line is always included.
		case i == extent && f.lang.has(featureNewlineTerminators) && f.firstByte(i) == ')' && f.lang.startsDecorator(f.code(stmt.header)) &&
			trimAnnotations(f.code(stmt.header)) == "" && classifyHeader(f.lang, f.code(i), 0) != statementOther:
			stmt.header, stmt.opener = i, i // it follows the arguments of an annotation, as in ") func f() {"
		case i <= extent:
			if stmt.lastCode == stmt.opener {
				bodyIndented = line.indent > stmt.indent
			}
			if line.indent <= stmt.indent && f.impliesUnclosedBracket(stmt, i, bodyIndented) {
				break scan
			}
			// This brace ends the statement by indentation, but not by bracket matching.
			if !f.wellFormed && bodyIndented && line.indent == stmt.indent && i < extent && f.extent(i) == i && f.firstByte(i) == '}' {
				stmt.endUncertain = true
			}
		case f.isHeaderPrefix(stmt, i):
			stmt.header = i
			stmt.opener = i
		case isClosingBracket(f.firstByte(i)) && f.lang.isCode():
			if line.indent < stmt.indent {
				break scan
			}
			stmt.endUncertain = true // the statement did not open this bracket
		case !f.continuesStatement(stmt, i):
			if f.wellFormed || line.indent <= stmt.indent {
				break scan
			}
			stmt.endUncertain = true // the bracket that enclosed this line may be missing
		}
		if f.extent(i) > extent {
			extent = f.extent(i)
			if extent-i > f.extent(stmt.opener)-stmt.opener || f.lang.has(featureNewlineTerminators) {
				stmt.opener = i
			}
		}
		stmt.lastCode = i
		stmt.end = i + 1
		stmt.endUncertain = stmt.endUncertain || line.malformed
		ifDepthAtEnd = ifDepth
		commentDetached = false
	}
	endsInHTML := f.lang == languagePHP && strings.Contains(f.text.slice(stmt.lastCode, stmt.end-1), "?>")
	stmt.endUncertain = stmt.endUncertain || extent >= stmt.end || ifDepthAtEnd != 0 || endsInHTML || !f.wellFormed && f.mayLackBracket(stmt)
	return stmt
}

// ifDepthDeltas gives the change in the nesting depth of #if that a directive causes.
var ifDepthDeltas = map[string]int{"if": +1, "ifdef": +1, "ifndef": +1, "endif": -1}

// mayLackBracket reports whether stmt may be the cause of a malformed file: it has no
// terminator, or its closing brace is not aligned with the opening line.
func (f *sourceFile) mayLackBracket(stmt statement) bool {
	last := f.lines[stmt.lastCode]
	endsIndented := f.lang.has(featureBraces) && last.indent > stmt.indent && last.lastByte != ';'
	lacksTerminator := f.lang.has(featureSemicolons) && !isOneOf(last.lastByte, ";}:")
	closer := f.extent(stmt.opener)
	isAligned := f.lines[closer].indent == stmt.indent || f.lines[closer].indent == f.lines[stmt.opener].indent
	endsInBrace := closer > stmt.opener && f.lines[closer].kind == lineCode && f.firstByte(closer) == '}'
	return lacksTerminator || endsIndented || endsInBrace && !isAligned
}

// impliesUnclosedBracket reports whether line, which is inside the brackets of stmt but
// not indented, shows that one of them was never closed. In a well-formed file, only a
// function header after an indented body shows that.
func (f *sourceFile) impliesUnclosedBracket(stmt statement, line int, bodyIndented bool) bool {
	summary := f.lines[line]
	switch first := f.firstByte(line); {
	case isClosingBracket(first):
		return !f.wellFormed && summary.indent < stmt.indent
	case first == '{', summary.lastByte == ':' && f.lang.has(featureBraces):
		return false // a brace on its own line, or a label
	}
	return !f.wellFormed || bodyIndented && summary.lastByte == '{' && classifyHeader(f.lang, f.code(line), '}') == statementFunction
}

// isHeaderPrefix reports whether stmt, so far, is only a prefix of a header at line:
// a decorator or, in C and C++, template parameters or a return type.
func (f *sourceFile) isHeaderPrefix(stmt statement, line int) bool {
	lastByte := f.lines[stmt.lastCode].lastByte
	isMisaligned := f.lang.has(featureAnnotations) && f.lines[line].indent != f.lines[stmt.header].indent
	if isMisaligned || lastByte == ';' || lastByte == '}' || isOneOf(f.firstByte(line), "{}:&|=,") {
		return false
	}
	prefix := f.code(stmt.header)
	switch {
	case f.lang == languageC:
		if lastByte == '>' || lastByte == ']' {
			return leadingIdentifier(prefix) == "template" || strings.HasPrefix(prefix, "[[") || !strings.ContainsAny(prefix, "(=")
		}
		endsInType := isIdentifierByte(lastByte) || lastByte == '*' || lastByte == '&'
		return endsInType && line == stmt.end && stmt.lastCode == stmt.header && !strings.ContainsAny(prefix, "(=")
	case !f.lang.startsDecorator(prefix):
		return false
	case !f.lang.has(featureAnnotations):
		return lastByte == ']'
	}
	rest := trimAnnotations(prefix)
	return rest == "" || rest[0] == '/' || !f.lang.has(featureFreeForm) // no declaration follows the annotations
}

// trimAnnotations returns code without its leading annotations, such as @A or @B(1, 2).
func trimAnnotations(code string) string {
	depth := 0
	for i := 1; i < len(code); i++ {
		if depth == 0 && code[i-1] == ' ' && !isOneOf(code[i], " @(") {
			return code[i:]
		}
		depth += int(bracketTable[code[i]].delta)
	}
	return ""
}

// continuesStatement reports whether line, which is outside the brackets of stmt, is
// part of stmt.
func (f *sourceFile) continuesStatement(stmt statement, line int) bool {
	indent, lastByte := f.lines[line].indent, f.lines[stmt.lastCode].lastByte
	isOneLine := stmt.lastCode == stmt.header
	hasTerminator := lastByte == '}' || lastByte == ';'
	isIndentedBody := f.lang.has(featureNewlineTerminators) && f.lines[stmt.lastCode].indent > stmt.indent
	isMisaligned := f.lang.has(featureNewlineTerminators) && indent == stmt.indent+1 // one column is not a level
	isComplete := hasTerminator && f.lang.has(featureFreeForm) && !isIndentedBody
	switch {
	case f.lang == languageC && lastByte == ':' && isOneLine && isCppLabel(f.code(stmt.header)),
		indent < stmt.indent && (!f.lang.has(featureFreeForm) || f.lang == languageScala):
		return false
	case indent > stmt.indent && !isComplete && !isMisaligned:
		return true
	}
	code := f.code(line)
	if f.startsClause(stmt, code) {
		return true
	}
	opensBody := code[0] == '{' && lastByte != '}'
	switch f.lang {
	case languageJSON:
		return lastByte == ':' || code[0] == ','
	case languageYAML:
		isFirstLevelItem := isYAMLListItem(code) && !isYAMLListItem(f.code(stmt.header))
		return isFirstLevelItem || isClosingBracket(code[0])
	case languageUnknown:
		return opensBody || isClosingBracket(code[0])
	case languageShell:
		if code[0] == '{' {
			return opensBody && isOneLine && classifyHeader(f.lang, f.code(stmt.header), lastByte) == statementFunction
		}
		endsInAnd := lastByte == '&' && strings.HasSuffix(f.code(stmt.lastCode), "&&")
		return endsInAnd || lastByte == '|'
	case languageKotlin, languageScala, languageSwift:
		return opensBody && line == stmt.end || isOneOf(code[0], ".?:=|&") || lastByte == '=' || f.startsPrimaryConstructor(stmt, line)
	case languagePython:
		return false
	case languageRuby:
		return code[0] == '.'
	}
	switch {
	case f.lang == languageRust && opensBody && lastByte == ',':
		return true // the body after a where clause
	case f.lang == languageC && f.continuesCDeclaration(stmt, line), code[0] == '>': // > closes a list of type parameters
		return true
	case lastByte == ',' || lastByte == ';':
		return false
	case opensBody || isOneOf(code[0], ".?:=|&,<"):
		return true
	case !f.lang.has(featureSemicolons):
		previous := f.code(stmt.lastCode)
		return isOneOf(lastByte, "=|&?.") || strings.HasSuffix(previous, " +") || strings.HasSuffix(previous, "=>")
	case f.lang == languageC && line > stmt.end,
		f.lang == languageC && lastByte == ')' && !slices.Contains(cppFunctionQualifiers, leadingIdentifier(code)):
		return false // a macro may be a complete statement without a semicolon
	}
	return !isComplete && lastByte != ']'
}

// startsPrimaryConstructor reports whether stmt is the name of a Kotlin class, and line
// may start its constructor or that constructor's annotation.
func (f *sourceFile) startsPrimaryConstructor(stmt statement, line int) bool {
	if f.firstByte(line) == '@' && trimAnnotations(f.code(line)) == "" && line+1 < len(f.lines) {
		line++
	}
	isConstructor := strings.Contains(f.code(line), "constructor(") && classifyHeader(f.lang, f.code(line), 0) == statementFunction
	return (isConstructor || f.lines[line].malformed) && !isClosingBracket(f.lines[stmt.lastCode].lastByte) && f.classifyStatement(stmt) == statementType
}

// cppFunctionQualifiers may appear between a function's parameters and its body.
var cppFunctionQualifiers = []string{"noexcept", "requires", "throw", "override"}

// continuesCDeclaration reports whether line continues stmt, in C or C++, although stmt
// ends in a semicolon or a closing brace.
func (f *sourceFile) continuesCDeclaration(stmt statement, line int) bool {
	code := f.code(line)
	switch f.lines[stmt.lastCode].lastByte {
	case ';': // K&R parameter declarations, and the body after them
		isParameterOrBody := f.lines[line].indent > stmt.indent || code[0] == '{'
		return isParameterOrBody && stmt.lastCode > stmt.header && f.extent(stmt.opener) == stmt.header
	case '}': // a constructor's body after a braced initializer, or the name after a typedef's body
		return code[0] == '{' || strings.HasPrefix(code[len(leadingIdentifier(code)):], ";")
	}
	return false
}

// startsClause reports whether code starts with a keyword, such as "else", that
// continues stmt.
func (f *sourceFile) startsClause(stmt statement, code string) bool {
	word := leadingIdentifier(code)
	isKey := f.lang.has(featureBraces) && strings.HasPrefix(code[len(word):], ":")
	if isKey || f.lang == languageYAML {
		return false
	}
	switch word {
	case "else", "elseif":
		return true
	case "elif", "except":
		return !f.lang.has(featureFreeForm)
	case "catch", "finally": // also method names in JavaScript
		return !f.lang.has(featureECMAScript) || leadingIdentifier(f.code(stmt.header)) == "try"
	case "end", "elsif", "when", "in", "rescue", "ensure":
		usesKeyword := f.lang.has(languageRuby|languageUnknown) || f.lang == languageScala && word == "end"
		return usesKeyword && !f.hasEndKeyword(stmt)
	case "extends", "with", "where", "yield":
		return f.lang.has(featureNewlineTerminators)
	case "then", "do", "done", "fi", "esac":
		return f.lang == languageShell || f.lang == languageUnknown && !f.hasEndKeyword(stmt)
	}
	return false
}

// hasEndKeyword reports whether the last line of stmt is the "end" that closes it.
func (f *sourceFile) hasEndKeyword(stmt statement) bool {
	return f.lines[stmt.lastCode].indent == stmt.indent && leadingIdentifier(f.code(stmt.lastCode)) == "end"
}

// lacksRubyEnd reports whether stmt, in Ruby, is a block that requires an "end" and has none.
func (f *sourceFile) lacksRubyEnd(stmt statement) bool {
	header := f.code(stmt.header)
	keyword := leadingIdentifier(header)
	opensBlock := keyword == "def" || keyword == "class" || keyword == "module" || strings.HasSuffix(header, " do")
	signature, _, hasAssignment := strings.Cut(header, " = ")
	isEndlessMethod := hasAssignment && strings.Count(signature, "(") == strings.Count(signature, ")")
	hasEnd := f.hasEndKeyword(stmt) || strings.Contains(header, " end") || strings.Contains(header, ";end")
	return opensBlock && !isEndlessMethod && !hasEnd
}

// isCppLabel reports whether code, which ends in a colon, is a label such as "public:".
func isCppLabel(code string) bool {
	label, _, _ := strings.Cut(code, ":")
	keyword := leadingIdentifier(label)
	return !strings.HasPrefix(code[len(label):], "::") && !strings.Contains(label, "(") && keyword != "class" && keyword != "struct"
}

func isYAMLListItem(code string) bool { return code == "-" || strings.HasPrefix(code, "- ") }

// Classification.

// A statementKind determines how an outline treats a statement.
type statementKind uint8

const (
	statementOther    statementKind = iota // listed if it is long or contains definitions
	statementImport                        // never listed
	statementFunction                      // listed without its members; also a type that has no methods
	statementType                          // listed with its members
)

// classifyStatement returns the kind of stmt.
func (f *sourceFile) classifyStatement(stmt statement) statementKind {
	if f.lang.has(featureData) || f.lines[stmt.header].kind == lineDirective {
		return statementOther
	}
	lastByte := f.lines[stmt.lastCode].lastByte
	if lastByte == ',' && strings.HasPrefix(f.code(stmt.lastCode), "},") {
		lastByte = '}' // a method in an object literal
	}
	return classifyHeader(f.lang, f.code(stmt.header), lastByte)
}

// A keywordGroup is a list of words that introduce one kind of statement in some languages.
type keywordGroup struct {
	kind      statementKind
	languages language
	words     []string
}

// keywords lists the words that determine the kind of a statement. In a language with
// featureCLike, they may follow other words; otherwise they start the statement. A word
// must have the same kind in all its groups.
var keywords = []keywordGroup{
	{statementFunction, languageGo, []string{"func", "type"}},
	{statementFunction, languagePython | languageRuby | languageScala, []string{"def"}},
	{statementFunction, languagePHP | languageShell, []string{"function"}},
	{statementFunction, languageDart, []string{"get"}},
	{statementFunction, languageKotlin, []string{"fun", "constructor", "init"}},
	{statementFunction, languageSwift, []string{"func", "init", "deinit", "subscript"}},
	{statementFunction, featureECMAScript | languageRust, []string{"function", "fn", "macro_rules", "type"}},
	{statementFunction, featureCLike, []string{"typedef"}},
	{statementType, languageDart | languageSwift, []string{"actor", "extension", "mixin", "protocol"}},
	{statementType, languageKotlin | languageScala, []string{"extension", "given", "object"}},
	{statementType, languagePython, []string{"class"}},
	{statementType, languageRuby, []string{"class", "module"}},
	{statementType, featureCLike, []string{"class", "struct", "union", "enum", "interface", "namespace", "trait", "impl", "mod", "module", "record"}},
	{statementImport, languageGo, []string{"import"}},
	{statementImport, languagePython, []string{"import", "from"}},
	{statementImport, featureCLike, []string{"import", "use", "using", "package"}},
	{statementOther, featureCLike, []string{"if", "for", "while", "switch", "try", "return", "throw"}},
}

// keywordsByWord maps each word of keywords to its kind and all its languages.
var keywordsByWord = func() map[string]keywordGroup {
	index := make(map[string]keywordGroup, 64)
	for _, group := range keywords {
		for _, word := range group.words {
			index[word] = keywordGroup{kind: group.kind, languages: group.languages | index[word].languages}
		}
	}
	return index
}()

// classifyHeader returns the kind of the statement that starts with header and ends
// with lastByte.
func classifyHeader(lang language, header string, lastByte byte) statementKind {
	if lang.has(featureCLike) {
		return classifyCLikeHeader(lang, header, lastByte)
	}
	word := leadingIdentifier(header)
	switch entry := keywordsByWord[word]; {
	case lang.has(entry.languages):
		return entry.kind
	case lang.has(languagePython|languageRuby) && strings.HasPrefix(header[len(word):], " def "): // after async or private
		return statementFunction
	case lang == languagePython && len(word) < 2 && strings.IndexAny(header, `"'`) == len(word): // a docstring
		return statementImport
	case lang == languageRuby:
		return classifyTestCall(header)
	case lang == languageShell:
		if name, _, ok := strings.Cut(header, "()"); ok && !strings.ContainsAny(strings.TrimSpace(name), " =$\"'") {
			return statementFunction
		}
	}
	return statementOther
}

// classifyTestCall returns the kind of header if it is a call that defines a suite or a
// case in a test framework.
func classifyTestCall(header string) statementKind {
	word := leadingIdentifier(header)
	switch rest := header[len(word):]; {
	case rest == "" || !isOneOf(rest[0], "( .") || strings.HasPrefix(rest, " ="): // not a call
	case word == "describe", word == "suite":
		return statementType
	case word == "it", word == "test", word == "specify":
		return statementFunction
	}
	return statementOther
}

// classifyCLikeHeader implements classifyHeader for the languages with C-like syntax.
// It splits header at the first "(", "{" or "=". A keyword in the first part determines
// the kind; if there is none, the second part does.
func classifyCLikeHeader(lang language, header string, lastByte byte) statementKind {
	if strings.HasPrefix(header, "pub(") {
		_, header, _ = strings.Cut(header, ")")
	} else if lang.has(featureNewlineTerminators|languageDart) && lang.startsDecorator(header) {
		header = trimAnnotations(header)
	}
	declarator, rest := header, ""
	if i := strings.IndexAny(header, "({="); i >= 0 {
		declarator, rest = header[:i], header[i:]
	}
	if kind, ok := classifyByKeyword(lang, declarator, rest, lastByte); ok {
		return kind
	}
	hasBody, hasParameters := lastByte == '}', strings.HasPrefix(rest, "(")
	isProperty := lang.has(languageCSharp|languageSwift) && (hasBody || hasAnyPrefix(rest, "=>", "{"))
	switch {
	case lang.has(featureECMAScript):
		return classifyJavaScriptHeader(header, rest, lastByte)
	case lang.has(languagePHP | languageRust), lastByte != ';' && !hasBody: // the latter is a macro or an enum constant
		return statementOther
	case hasParameters && declarator != "", hasParameters && hasBody, strings.Contains(declarator, "operator"), isProperty:
		return statementFunction
	}
	return statementOther
}

// classifyByKeyword returns the kind given by the first keyword in words, if there is
// one. words and rest are the two parts of a header, as in classifyCLikeHeader.
func classifyByKeyword(lang language, words, rest string, lastByte byte) (kind statementKind, ok bool) {
	hasParameters, isAssignment := strings.HasPrefix(rest, "("), strings.HasPrefix(rest, "=")
	for words != "" {
		word := leadingIdentifier(words)
		words = words[len(word):]
		entry := keywordsByWord[word]
		// Each case but the last is a word that is not a keyword here.
		switch kind, isKeyword := entry.kind, lang.has(entry.languages); {
		case strings.HasPrefix(words, "."):
			words = words[1+len(leadingIdentifier(words[1:])):] // a selector, as in Symbol.for
		case word == "":
			words = words[1:]
		case !isKeyword, words != "" && !isOneOf(words[0], " <*!") && word != "init": // as in "type: string", but not init?()
		case word == "fun" && strings.HasPrefix(words, " interface "):
		case word == "class" && lang == languageSwift && (strings.Contains(words, " func ") || strings.Contains(words, " var ")):
		case word == "package" && (lastByte == '}' || strings.HasPrefix(words, " object ")): // a modifier in Swift, and a block in Scala
		case word == "type" && isBlank(words):
		case word == "fn" && lang == languageRust && lastByte != '}' && (rest == "" || isAssignment):
		case kind == statementImport && (words == "" || hasParameters):
		case kind == statementType && words == "" && hasParameters: // the name of a function
		case kind == statementType && isAssignment && !strings.Contains(words, "<") && !strings.Contains(words, " where "): // the name of a variable
		case kind == statementType && lang == languageC && rest != "" && rest[0] != '{' && word != "namespace" && word != "class":
			// "struct s *f(void)" declares a function.
		default:
			return kind, true
		}
	}
	return statementOther, false
}

// classifyJavaScriptHeader recognizes the JavaScript definitions that do not start with
// a keyword. rest is the suffix of header from its first "(", "{" or "=".
func classifyJavaScriptHeader(header, rest string, lastByte byte) statementKind {
	if kind := classifyTestCall(header); kind != statementOther {
		return kind
	}
	name := header[:len(header)-len(rest)]
	hasParameters := strings.HasPrefix(rest, "(") && leadingIdentifier(strings.TrimLeft(name, "*#[ ")) != ""
	value, isAssignment := strings.CutPrefix(rest, "=")
	value = strings.TrimPrefix(strings.TrimSpace(value), "async ")
	switch word := leadingIdentifier(value); {
	case isAssignment && word == "class":
		return statementType
	case isAssignment && word == "function", isAssignment && strings.HasPrefix(value[len(word):], " =>"):
		return statementFunction
	case isAssignment || strings.Contains(name, ":"):
		mayBeArrow := strings.Contains(value, "=>") || strings.HasSuffix(value, "(") || strings.HasSuffix(value, "({") || strings.HasSuffix(value, "<")
		isInvoked := strings.HasPrefix(value, "((") || strings.HasPrefix(value, "(function")
		if mayBeArrow && isOneOf(value[0], "(<") && !isInvoked {
			return statementFunction
		}
	case hasParameters && (lastByte == '}' || strings.Contains(rest, "): ")):
		return statementFunction // a method or a method signature
	}
	return statementOther
}
