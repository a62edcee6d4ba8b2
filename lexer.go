package hashline

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// A language is the syntax of a file type. Each is one bit, so a mask is a set of languages.
type language uint32

const (
	languageUnknown language = 1 << iota // lexed much like C
	languageC                            // and C++
	languageCSharp
	languageDart
	languageGo
	languageJava
	languageJavaScript // with JSX elements; also TSX
	languageJSON
	languageKotlin
	languageMarkdown
	languagePHP
	languagePython
	languageRuby
	languageRust
	languageScala
	languageShell
	languageSwift
	languageTypeScript
	languageYAML
)

// A syntax feature is the set of languages that have it.
const (
	featureBalanced = ^(languageMarkdown | languageYAML | languageUnknown) // brackets must balance
	featureData     = ^featureBalanced | languageJSON                      // the outline uses nesting and size, not keywords
	featureBraces   = featureBalanced &^ (languagePython | languageRuby)   // brackets delimit blocks, not indentation
	featureFreeForm = featureBraces &^ languageShell                       // indentation is not significant
	featureCLike    = featureFreeForm &^ (languageGo | languageJSON)       // modifiers or a type may precede a keyword

	featureSemicolons         = languageC | languageCSharp | languageDart | languageJava | languagePHP | languageRust
	featureNewlineTerminators = languageKotlin | languageScala | languageSwift                                               // and continuation lines are indented
	featureAnnotations        = featureNewlineTerminators | featureECMAScript | languageDart | languageJava | languagePython // @name
	featureECMAScript         = languageJavaScript | languageTypeScript

	featureHashComments   = languagePython | languageRuby | languageShell | languageYAML // instead of // and /* */
	featureNestedComments = languageDart | languageKotlin | languageRust | languageScala | languageSwift
	featureRegexLiterals  = featureECMAScript | languageRuby | languageSwift
	featureHeredocs       = languagePHP | languageRuby | languageShell
)

// has reports whether lang has feature, which may be any set of languages.
func (lang language) has(feature language) bool { return lang&feature != 0 }

// isCode reports whether lang is a known programming language or JSON.
func (lang language) isCode() bool { return lang.has(featureBalanced) }

// languageExtensions lists the file extensions of each language, in lower case. A file
// that has no extension is listed by its name.
var languageExtensions = map[language][]string{
	languageC:          {".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".hxx", ".tcc", ".cu"},
	languageCSharp:     {".cs"},
	languageDart:       {".dart"},
	languageGo:         {".go"},
	languageJava:       {".java"},
	languageJavaScript: {".js", ".jsx", ".mjs", ".cjs", ".tsx"},
	languageJSON:       {".json", ".jsonc", ".ipynb"},
	languageKotlin:     {".kt", ".kts"},
	languageMarkdown:   {".md", ".markdown", ".mdx"},
	languagePHP:        {".php"},
	languagePython:     {".py", ".pyi", ".pyw"},
	languageRuby:       {".rb", ".rake", ".gemspec", "rakefile", "gemfile"},
	languageRust:       {".rs"},
	languageScala:      {".scala", ".sbt"},
	languageShell:      {".sh", ".bash", ".zsh", ".ksh", ".bashrc", ".zshrc"},
	languageSwift:      {".swift"},
	languageTypeScript: {".ts", ".mts", ".cts"},
	languageYAML:       {".yaml", ".yml"},
}

// detectLanguage returns the language of the file with the slash-separated path name.
func detectLanguage(name string) language {
	extension := strings.ToLower(cmp.Or(path.Ext(name), path.Base(name)))
	for lang, extensions := range languageExtensions {
		if slices.Contains(extensions, extension) && !strings.HasSuffix(name, ".blade.php") { // a template, not PHP
			return lang
		}
	}
	return languageUnknown
}

// startsDecorator reports whether code starts with a decorator, annotation or attribute.
func (lang language) startsDecorator(code string) bool {
	if lang.has(languagePHP | languageRust) {
		return strings.HasPrefix(code, "#[")
	}
	return lang.has(featureAnnotations) && strings.HasPrefix(code, "@") || lang == languageCSharp && strings.HasPrefix(code, "[")
}

// A bracketCount is the number of opening minus closing brackets, for (), [] and {}.
type bracketCount [3]int

// bracketTable gives a bracket's index in a bracketCount, and +1 if it opens or -1 if it
// closes. The delta of any other byte is 0.
var bracketTable = [256]struct{ kind, delta int8 }{
	'(': {0, +1}, ')': {0, -1},
	'[': {1, +1}, ']': {1, -1},
	'{': {2, +1}, '}': {2, -1},
}

func isClosingBracket(c byte) bool { return bracketTable[c].delta < 0 }

// add counts found, if it is a bracket.
func (c *bracketCount) add(found byte) {
	c[bracketTable[found].kind] += int(bracketTable[found].delta)
}

// countBrackets counts the brackets of source that are outside strings and comments.
// source may be part of a file, and is assumed to start outside them.
func (lang language) countBrackets(source string) bracketCount {
	count, _ := lang.checkBalance(source)
	return count
}

// checkBalance is like countBrackets, and also returns the lexer's errorOffset.
func (lang language) checkBalance(source string) (count bracketCount, errorOffset int) {
	l := codeLexer{lang: lang, source: source, separator: detectLineSeparator(source)}
	for found := l.next(); found != lexemeEOF; found = l.next() {
		count.add(found)
	}
	return count, l.errorOffset
}

// lexemeEOF is the result of codeLexer.next at the end of the source.
const lexemeEOF = 0

// A codeLexer finds the brackets and line endings of source code that are outside strings
// and comments. A regex literal, the body of a heredoc and a JSX element count as strings.
// It takes linear time on any input: a search for a closing delimiter either consumes the
// bytes that it read, or is not repeated.
//
// Each scan method is called after the first byte of a possible string or comment,
// source[start]. It consumes the rest, or does not advance if none starts there.
type codeLexer struct {
	// Immutable.
	lang      language
	source    string
	separator byte // the last byte of a line ending

	// Scanning state.
	start, offset            int       // the last token is source[start:offset]
	commentStart, commentEnd int       // the last run of comments, with the whitespace before it
	unterminated             bool      // a string or comment reached the end of source
	errorOffset              int       // an offset just after the start of the first unterminated string or comment, or 0
	heredocs                 []heredoc // those opened on the current line
	expressionDepth          int       // the nesting depth of expressions in strings
	parenDepth               int       // the number of open parentheses, in a shell script
	inArithmetic             bool      // inside a shell script's (( ))

	// Failed searches, recorded to keep the time linear.
	noRegexBefore    int  // no regex literal starts before this offset
	noBlockComments  bool // the rest of source has no */
	backtrackedBytes int  // bytes scanned as JSX that were not JSX
}

// startsLexeme is true for each byte that can start a token or an interpolation in some language.
var startsLexeme = [256]bool{
	'(': true, ')': true, '[': true, ']': true, '{': true, '}': true, '\n': true, '\r': true,
	'"': true, '\'': true, '`': true, '/': true, '#': true, '\\': true, '<': true, '%': true, '$': true, '?': true,
}

// next advances past the next bracket or line ending, and returns its last byte or lexemeEOF.
func (l *codeLexer) next() byte {
	isRuby := l.lang == languageRuby
	if isRuby && (l.offset == 0 || l.source[l.offset-1] == l.separator) {
		l.skipRubyDocument()
	}
	source := l.source
	for {
		i := l.offset
		for uint(i) < uint(len(source)) && !startsLexeme[source[i]] {
			i++
		}
		l.start, l.offset = i, min(i+1, len(source))
		if i >= len(source) {
			return lexemeEOF
		}
		if isRuby && l.isRubyCharacter() {
			continue
		}
		switch c := source[i]; c {
		case '(', ')', '[', ']', '{', '}':
			if l.lang != languageShell || l.trackShellBracket(c) {
				return c
			}
		case l.separator:
			l.inArithmetic = false
			if len(l.heredocs) == 0 {
				return c
			}
			l.scanHeredocs()
		case '\\':
			if l.byteAt(l.offset) > ' ' {
				l.offset++
			}
		case '"', '\'', '`':
			l.scanQuote(c)
		case '/':
			l.scanSlash()
		case '#':
			l.scanHash()
		case '<', '?':
			if l.lang == languagePHP && (i == 0 || strings.HasPrefix(source[i:], "?>")) {
				l.scanInlineHTML()
			} else if c == '<' && l.lang == languageJavaScript {
				l.scanJSX()
			} else if c == '<' && l.lang.has(featureHeredocs) {
				l.recordHeredoc()
			}
		case '%':
			l.scanPercentLiteral()
		}
	}
}

// byteAt returns the byte at offset i, or 0 if i is out of range.
func (l *codeLexer) byteAt(i int) byte {
	if uint(i) < uint(len(l.source)) {
		return l.source[i]
	}
	return 0
}

// findLineEnd returns the offset of the first separator at or after i, or len(source).
func (l *codeLexer) findLineEnd(i int) int {
	if n := strings.IndexByte(l.source[i:], l.separator); n >= 0 {
		return i + n
	}
	return len(l.source)
}

// findCodeEnd returns the end offset of the code before l.start, ignoring whitespace and
// comments. If there is no code after minOffset, it returns at most minOffset; the bound
// keeps a call per line linear in a run of blank lines.
func (l *codeLexer) findCodeEnd(minOffset int) int {
	i, minOffset := l.start, max(minOffset, l.commentEnd)
	for i > minOffset && l.source[i-1] <= ' ' {
		i--
	}
	if i == l.commentEnd {
		return l.commentStart
	}
	return i
}

// recordComment records that source[start:offset] is a comment, for findCodeEnd.
func (l *codeLexer) recordComment() {
	l.commentStart = l.findCodeEnd(0)
	l.commentEnd = l.offset
}

// skipPast advances past the next occurrence of closer.
func (l *codeLexer) skipPast(closer string) {
	if n := strings.Index(l.source[l.offset:], closer); n >= 0 {
		l.offset += n + len(closer)
	} else {
		l.skipUnterminated()
	}
}

// skipNested advances past the closer that matches an opener that was just consumed.
func (l *codeLexer) skipNested(opener, closer string) {
	for depth := 1; depth > 0; {
		switch rest := l.source[l.offset:]; {
		case rest == "":
			l.skipUnterminated()
			return
		case rest[0] == '\\' && l.lang == languageRuby:
			l.offset += min(2, len(rest))
		case strings.HasPrefix(rest, closer):
			depth--
			l.offset += len(closer)
		case strings.HasPrefix(rest, opener):
			depth++
			l.offset += len(opener)
		default:
			l.offset++
		}
	}
}

// skipUnterminated consumes the rest of the source as an unterminated string or comment.
func (l *codeLexer) skipUnterminated() {
	l.errorOffset = cmp.Or(l.errorOffset, l.start+1)
	l.offset = len(l.source)
	l.unterminated = true
}

// expectsOperand reports whether the current token is in the position of an operand,
// not of a binary operator. That distinguishes /regex/ from division, for example.
func (l *codeLexer) expectsOperand() bool {
	end := l.findCodeEnd(0)
	switch last, previous := l.byteAt(end-1), l.byteAt(end-2); last {
	case 0, '(', '[', '{', ',', ';', ':', '=', '&', '|', '?', '~', '*':
		return true
	case '!':
		return !isIdentifierByte(previous) && previous != ')' // TypeScript's n! / 2
	case '+', '-':
		return previous != last
	case '>':
		return previous == '='
	}
	word := trailingIdentifier(l.source[:end])
	switch word {
	case "return", "typeof", "case", "yield", "await", "default", "else", "when", "if", "unless", "and", "or", "not":
		return l.byteAt(end-len(word)-1) != '.'
	}
	if l.lang != languageRuby || end == l.start {
		return false
	}
	// In Ruby, "split /,/" is a call, and a line ending terminates an expression.
	next := l.byteAt(l.offset)
	isArgument := word != "" && next > ' ' && next != '='
	return isArgument || strings.IndexByte(l.source[end:l.start], l.separator) >= 0
}

// Comments.

// scanHash scans a comment that starts with #.
func (l *codeLexer) scanHash() {
	previous := l.byteAt(l.start - 1)
	isPartOfWord := l.lang.has(languageShell|languageYAML) && previous > ' ' && previous != ';'
	if l.lang.has(featureHashComments|languagePHP) && !isPartOfWord && !l.lang.startsDecorator(l.source[l.start:]) {
		l.scanLineComment()
	}
}

// scanLineComment scans the rest of the line or, in PHP, up to a closing tag in it.
func (l *codeLexer) scanLineComment() {
	if l.lang != languagePHP {
		l.offset = l.findLineEnd(l.offset)
	}
	for l.offset < len(l.source) && l.source[l.offset] != l.separator && !strings.HasPrefix(l.source[l.offset:], "?>") {
		l.offset++
	}
	l.recordComment()
}

// scanInlineHTML scans the text outside PHP's tags as a comment, through the next opening tag.
func (l *codeLexer) scanInlineHTML() {
	_, code, _ := strings.Cut(l.source[l.start:], "<?")
	l.offset = len(l.source) - len(strings.TrimPrefix(code, "php"))
	l.recordComment()
}

// scanSlash scans a comment or regex literal that starts with /.
func (l *codeLexer) scanSlash() {
	previous, next := l.byteAt(l.start-1), l.byteAt(l.offset)
	isProse := !l.lang.isCode()
	switch {
	case l.lang == languageSwift && previous == '#': // #/regex/#
		l.skipPast("/#")
	case l.lang.has(featureHashComments), next != '/' && next != '*':
		l.scanRegex()
	case isProse && previous == ':', isProse && previous > ' ' && next == '*':
		// A URL or a glob.
	case next == '/':
		l.scanLineComment()
	case isProse && (l.noBlockComments || !strings.Contains(l.source[l.offset+1:], "*/")):
		l.noBlockComments = true // outside code, an unterminated /* is not a comment
	default:
		l.offset++
		if l.lang.has(featureNestedComments) {
			l.skipNested("/*", "*/")
		} else {
			l.skipPast("*/")
		}
		l.recordComment()
	}
}

// Strings.

// A stringSyntax describes one form of string literal.
type stringSyntax struct {
	languages     language
	quotes        string // the bytes that can delimit it
	quoteCount    int    // the length of each delimiter: 1 or 3
	multiline     bool   // it may contain unescaped line endings
	interpolation string // the two bytes that open an expression in it
}

// stringSyntaxes lists the strings that are not raw. The first row that matches applies.
var stringSyntaxes = []stringSyntax{
	{languageC | languageCSharp | languageGo | featureData, `"'`, 1, false, ""},
	{languageJava | languagePython, `"'`, 3, true, ""},
	{languageDart | languageKotlin | languageScala, `"'`, 3, true, "${"},
	{languageSwift, `"`, 3, true, `\(`},
	{featureECMAScript, "`", 1, true, "${"},
	{languageRuby, "\"`", 1, true, "#{"},
	{languageShell, "\"`", 1, true, "$("},
	{languagePHP | languageRuby | languageShell, `"'`, 1, true, ""},
	{languageRust, `"`, 1, true, ""},
	{languageDart | languageKotlin | languageScala, `"'`, 1, false, "${"},
	{languageSwift, `"`, 1, false, `\(`},
	{languageKotlin | languageScala | languageSwift, "`", 1, false, ""}, // a quoted identifier
	{featureBalanced, `"'`, 1, false, ""},
}

// scanQuote scans a string that starts with quote.
func (l *codeLexer) scanQuote(quote byte) {
	if quote == '\'' && l.isApostrophe() {
		return
	}
	if closer := l.findRawStringCloser(quote); closer != "" {
		l.skipPast(closer)
		for l.lang == languageCSharp && l.byteAt(l.offset) == '"' { // "" is an escaped quote
			l.offset++
			l.skipPast(closer)
		}
		return
	}
	isTriple := l.byteAt(l.offset) == quote && l.byteAt(l.offset+1) == quote
	for i := range stringSyntaxes {
		if syntax := &stringSyntaxes[i]; l.lang.has(syntax.languages) && (syntax.quoteCount == 1 || isTriple) && isOneOf(quote, syntax.quotes) {
			l.scanString(*syntax)
			return
		}
	}
}

// isApostrophe reports whether the current token, a single quote, does not open a literal.
func (l *codeLexer) isApostrophe() bool {
	switch l.lang {
	case languageRust, languageScala: // the lifetime 'a, but not the character 'a'
		_, size := utf8.DecodeRuneInString(l.source[l.offset:])
		return l.byteAt(l.offset) != '\\' && l.byteAt(l.offset+size) != '\''
	case languageC: // the digit separator in 1'000, but not the quote in u8'a'
		return !slices.Contains([]string{"", "L", "u", "U", "u8", "case", "return"}, trailingIdentifier(l.source[:l.start]))
	}
	return !l.lang.isCode() && isIdentifierByte(l.byteAt(l.start-1))
}

// scanString scans the string that opens at l.start. An unterminated single-line
// string ends after its last interpolated expression; if it has none, it is not a string.
func (l *codeLexer) scanString(syntax stringSyntax) {
	source, start := l.source, l.start
	delimiter := source[start : start+syntax.quoteCount]
	if l.lang == languageScala && !isIdentifierByte(l.byteAt(start-1)) {
		syntax.interpolation = "" // it requires a prefix, as in s"…"
	}
	hasEscapes := !syntax.multiline || !l.lang.has(languageKotlin|languageScala)
	for i := start + len(delimiter); i < len(source) && (syntax.multiline || source[i] != l.separator); i++ {
		if !startsLexeme[source[i]] {
			continue // most bytes are plain text
		}
		switch rest := source[i:]; {
		case strings.HasPrefix(rest, delimiter) && (hasEscapes || !strings.HasPrefix(rest[1:], delimiter)): // """" ends with the last three
			l.offset = i + len(delimiter)
			return
		case syntax.interpolation != "" && strings.HasPrefix(rest, syntax.interpolation):
			l.offset = i + 2
			l.skipExpression(rest[1])
			i = l.offset - 1
		case strings.HasPrefix(rest, "\\\r\n"):
			i += 2
		case rest[0] == '\\' && hasEscapes:
			i++
		}
	}
	l.errorOffset = cmp.Or(l.errorOffset, start+1)
	if syntax.multiline {
		l.skipUnterminated()
	}
}

// maxExpressionDepth limits the recursion through expressions in strings.
const maxExpressionDepth = 40

// skipExpression advances past the bracket that matches opener, which was just
// consumed. It reports whether the brackets in between are balanced.
func (l *codeLexer) skipExpression(opener byte) bool {
	if l.expressionDepth == maxExpressionDepth {
		return false
	}
	l.expressionDepth++
	if opener == '(' {
		l.parenDepth++
	}
	var count bracketCount
	count.add(opener)
	for count[bracketTable[opener].kind] > 0 && l.offset < len(l.source) {
		count.add(l.next())
	}
	l.expressionDepth--
	return count == bracketCount{}
}

// findRawStringCloser returns the closing delimiter of the raw string that the current
// token, quote, opens, or "" if it opens none. A raw string has no escapes, and may span
// lines. If the opening delimiter has several quotes, they are consumed.
func (l *codeLexer) findRawStringCloser(quote byte) string {
	const maxCppTagLength = 16
	before, after := l.source[:l.start], l.source[l.offset:]
	hashes := before[len(strings.TrimRight(before, "#")):]
	switch lang := l.lang; {
	case lang == languageGo && quote == '`', lang == languageShell && quote == '\'' && !strings.HasSuffix(before, "$"):
		return l.source[l.start:l.offset]
	case lang == languageDart && trailingIdentifier(before) == "r":
		return l.scanQuoteRun()
	case quote != '"':
		// The remaining forms have double quotes.
	case lang == languageSwift && hashes != "": // #"…"#
		return l.scanQuoteRun() + hashes
	case lang == languageRust && slices.Contains([]string{"r", "br", "cr"}, trailingIdentifier(strings.TrimSuffix(before, hashes))):
		return `"` + hashes
	case lang == languageC && strings.HasSuffix(before, "R") && len(trailingIdentifier(before)) <= len("u8R"): // R"tag(…)tag"
		tag, _, ok := strings.Cut(after[:min(maxCppTagLength+1, len(after))], "(")
		if ok && !strings.ContainsAny(tag, " \"\\)\n") {
			return ")" + tag + `"`
		}
	case lang == languageCSharp && strings.HasSuffix(strings.TrimSuffix(before, "$"), "@"):
		return `"`
	case lang == languageCSharp && strings.HasPrefix(after, `""`):
		return l.scanQuoteRun()
	}
	return ""
}

// scanQuoteRun returns the opening delimiter that starts with the current token: three
// equal quotes (in C#, three or more), which it consumes, or else the one quote.
func (l *codeLexer) scanQuoteRun() string {
	quote, after := l.source[l.start:l.offset], l.source[l.offset:]
	if l.lang == languageCSharp {
		l.offset = len(l.source) - len(strings.TrimLeft(after, quote))
	} else if strings.HasPrefix(after, quote+quote) {
		l.offset += 2
	}
	return l.source[l.start:l.offset]
}

// scanRegex scans a regex literal, which must end on the same line.
func (l *codeLexer) scanRegex() {
	if !l.lang.has(featureRegexLiterals) || l.start < l.noRegexBefore || !l.expectsOperand() {
		return
	}
	inClass := false
	i := l.offset
	for ; i < len(l.source) && l.source[i] != l.separator; i++ {
		switch c := l.source[i]; {
		case c == '\\':
			i++
		case c == '[' || c == ']':
			inClass = c == '['
		case c == '/' && !inClass:
			l.offset = i + 1
			return
		}
	}
	l.noRegexBefore = i
}

// Ruby, shell scripts and heredocs.

// skipRubyDocument consumes the comment that =begin or __END__ opens, if the line
// that starts at offset begins with either.
func (l *codeLexer) skipRubyDocument() {
	l.start = l.offset
	switch rest := l.source[l.offset:]; {
	case strings.HasPrefix(rest, "=begin"):
		l.skipPast(string(l.separator) + "=end")
		l.offset = l.findLineEnd(l.offset)
		l.recordComment()
	case strings.HasPrefix(rest, "__END__"):
		l.offset = len(l.source)
		l.recordComment()
	}
}

// isRubyCharacter reports whether the current token is the x of the character literal
// ?x or of the global variable $x.
func (l *codeLexer) isRubyCharacter() bool {
	c, previous := l.source[l.start], l.byteAt(l.start-1)
	if previous == '$' {
		return isOneOf(c, "'\"`/\\<")
	}
	return previous == '?' && isOneOf(l.byteAt(l.start-2), " ,([") && !isOneOf(c, "\\\r\n") && !isIdentifierByte(l.byteAt(l.offset))
}

// scanPercentLiteral scans a Ruby literal such as %w[…] or %r{…}.
func (l *codeLexer) scanPercentLiteral() {
	if l.lang != languageRuby || !l.expectsOperand() {
		return
	}
	i := l.offset
	if isOneOf(l.byteAt(i), "qQwWiIrsx") {
		i++
	}
	const openers, closers = `([{<|!/"'`, `)]}>|!/"'`
	if k := strings.IndexByte(openers, l.byteAt(i)); k >= 0 {
		l.offset = i + 1
		l.skipNested(openers[k:k+1], closers[k:k+1])
	}
}

// trackShellBracket updates parenDepth and inArithmetic for the bracket c, and reports
// whether c is a token. The ) that ends a case pattern is not.
func (l *codeLexer) trackShellBracket(c byte) bool {
	switch c {
	case '(':
		l.parenDepth++
		l.inArithmetic = l.inArithmetic || l.byteAt(l.offset) == '('
	case ')':
		l.inArithmetic = l.inArithmetic && l.byteAt(l.offset) != ')'
		if l.parenDepth == 0 {
			before := strings.TrimRight(l.source[:l.start], " \t")
			return before == "" || before[len(before)-1] == l.separator
		}
		l.parenDepth--
	}
	return true
}

// A heredoc is a string that starts on the next line and ends at a line equal to tag.
type heredoc struct {
	tag         string
	allowIndent bool // the closing tag may be indented
}

// recordHeredoc appends to l.heredocs if the current token, a <, opens a heredoc.
func (l *codeLexer) recordHeredoc() {
	marker := l.byteAt(l.offset + 1) // <<< opens a heredoc in PHP, and only there
	if l.byteAt(l.offset) != '<' || l.byteAt(l.start-1) == '<' || l.inArithmetic || (marker == '<') != (l.lang == languagePHP) {
		return
	}
	rest := l.source[l.offset+1:]
	allowIndent := isOneOf(marker, "-~<")
	if allowIndent {
		rest = rest[1:]
	}
	if l.lang != languageRuby {
		rest = strings.TrimLeft(rest, ` \`)
	}
	// These tests exclude the shift and append operators, and Ruby's "class <<self".
	tag := leadingIdentifier(rest)
	isValid := tag != "" && tag[0] > '9'
	isUpper := isValid && tag[0] <= 'Z'
	if rest != "" && isOneOf(rest[0], `"'`) {
		tag, _, _ = strings.Cut(rest[1:], rest[:1])
		isValid = leadingIdentifier(tag) != ""
		isUpper = tag == strings.ToUpper(tag)
	}
	if isValid && (isUpper || allowIndent || l.lang != languageRuby) {
		l.heredocs = append(l.heredocs, heredoc{tag, allowIndent})
	}
}

// scanHeredocs scans the bodies of l.heredocs, from the current token, a line ending,
// up to the line ending after the last closing tag.
func (l *codeLexer) scanHeredocs() {
	l.offset = l.start
	for len(l.heredocs) > 0 && l.offset < len(l.source) {
		lineStart := l.offset + 1
		l.offset = l.findLineEnd(lineStart)
		line := strings.TrimSuffix(l.source[lineStart:l.offset], "\r")
		if l.heredocs[0].allowIndent {
			line = strings.TrimLeft(line, " \t")
		}
		if l.lang == languagePHP && leadingIdentifier(line) == l.heredocs[0].tag { // code may follow the tag
			line = l.heredocs[0].tag
			l.offset = lineStart + strings.Index(l.source[lineStart:], line) + len(line)
		}
		if line == l.heredocs[0].tag {
			l.heredocs = l.heredocs[1:]
		}
	}
	if len(l.heredocs) > 0 {
		l.skipUnterminated()
	}
}

// JSX.

// scanJSX scans a JSX element. It backtracks if the input is not one (type parameters,
// or a truncated or malformed element). To keep the time linear, it stops trying once
// it has backtracked over a few times the length of the source.
func (l *codeLexer) scanJSX() {
	next := l.byteAt(l.offset)
	startsTag := next == '>' || isIdentifierByte(next)
	if !startsTag || l.backtrackedBytes > 4*len(l.source) || !l.expectsOperand() {
		return
	}
	saved := *l
	if !l.skipJSXElement() {
		saved.backtrackedBytes = l.backtrackedBytes + l.offset - saved.offset
		*l = saved
	}
}

// skipJSXElement consumes an element after its <, and reports whether it is well formed.
func (l *codeLexer) skipJSXElement() bool {
	depth := 1 // the number of open elements
	inTag := true
	isClosingTag := false
	for l.offset < len(l.source) {
		c := l.source[l.offset]
		l.offset++
		switch {
		case c == '{':
			if !l.skipExpression(c) {
				return false
			}
		case c == '}', c == '>' && !inTag, inTag && isOneOf(c, ",;("):
			return false
		case c == '<' && inTag:
			l.skipNested("<", ">") // type arguments
		case c == '<':
			inTag = true
			isClosingTag = l.byteAt(l.offset) == '/'
			if !isClosingTag {
				depth++
			}
		case !inTag:
			// Text between tags.
		case c == '"' || c == '\'':
			l.skipPast(l.source[l.offset-1 : l.offset])
		case c == '/' && !isClosingTag && l.byteAt(l.offset) == '/':
			l.offset = l.findLineEnd(l.offset)
		case c == '/' && l.byteAt(l.offset) == '*':
			l.skipPast("*/")
		case c == '>':
			inTag = false
			if isClosingTag || l.source[l.offset-2] == '/' {
				depth--
			}
			if depth == 0 {
				return true
			}
		}
	}
	return false
}
