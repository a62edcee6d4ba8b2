package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// This file compiles search patterns and matches them against lines, with two engines:
//
//   - A prefilter (regex_literal.go) skips to the lines that contain a literal
//     which every match requires.
//   - A lazy DFA (regex_dfa.go) tests those lines, or all lines if the pattern
//     has no selective literal. It also counts matches.
//
// Each engine polls its context periodically, also within a long line. A textPattern
// applies both to a whole text, and gets the groups of each match from package regexp.

// A searchPattern is a compiled pattern, which is matched against each line
// without its line ending. It is safe for concurrent use.
//
// The syntax is that of package regexp, except that \w and \b use Unicode word
// characters; see parsePattern.
type searchPattern struct {
	prefilter *literalPrefilter    // nil if the pattern has no selective literal
	program   func() *regexProgram // compiled on first use; an exact prefilter needs none
	tree      *syntax.Regexp
	literals  []regexLiteral // each match contains one; nil if unknown
}

type patternOptions struct {
	literal    bool
	ignoreCase bool
	wholeWord  bool // a match is neither preceded nor followed by a word character
	multiline  bool // set by compileTextPattern
}

// A matchError reports that a valid pattern cannot be matched exactly, or in linear
// time, against some input. It wraps ErrInvalid.
type matchError struct{ error }

func (e matchError) Unwrap() error { return e.error }

var (
	errTooManyRescans = matchError{invalidf("the pattern exceeds the limit on rescanning text after its matches. Remove its optional suffix, or replace . in it with a narrower class")}
	errAmbiguousMatch = matchError{invalidf(`the pattern's \<, \>, \A, \z or whole-word option cannot be matched exactly here. Use \b, ^ or $`)}
)

const (
	maxPatternSize = 64 << 10

	// maxExpandedPatternSize bounds the compilation time, since compilation cannot
	// be cancelled. Only counted repetitions can make a pattern exceed it.
	maxExpandedPatternSize = 2 * maxPatternSize
)

// compilePattern compiles expr. Its errors wrap ErrInvalid.
func compilePattern(expr string, opts patternOptions) (*searchPattern, error) {
	if len(expr) > maxPatternSize {
		return nil, invalidf("pattern exceeds the limit of 64 KiB. Search for a part of it")
	}
	re, err := parsePattern(expr, opts)
	if err != nil {
		return nil, err
	}
	if expandedPatternSize(re) > maxExpandedPatternSize {
		return nil, invalidf("pattern is too large with its repetitions expanded. Use + or * instead of large counts")
	}
	simplified := re.Simplify()
	required := findRequiredLiterals(simplified)
	return &searchPattern{
		prefilter: newLiteralPrefilter(required),
		program:   sync.OnceValue(func() *regexProgram { return newRegexProgram(simplified) }),
		tree:      re,
		literals:  required.members,
	}, nil
}

// canMatchNewline reports whether a part of re matches a line ending in a textPattern.
func canMatchNewline(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral:
		return slices.Contains(re.Rune, '\n')
	case syntax.OpCharClass:
		return (&syntax.Inst{Rune: re.Rune}).MatchRune('\n')
	}
	return re.Op == syntax.OpAnyChar || re.Name != wordGroupName && slices.ContainsFunc(re.Sub, canMatchNewline)
}

// expandedPatternSize returns the number of characters and classes in re, with
// counted repetitions expanded.
func expandedPatternSize(re *syntax.Regexp) int {
	size := 0
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedPatternSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return max(size, 1)
}

// Line matching.

// A lineMatcher matches a searchPattern against lines. Each goroutine needs its
// own. Its methods return only the context's error or a matchError.
type lineMatcher struct {
	// immutable
	*searchPattern
	multiline *textPattern // if not nil, a line matches if a match of this pattern overlaps it

	// scanning state
	dfa    *lazyDFA   // created by getDFA
	buffer []lineSpan // the matching lines of the current chunk
}

// A lineSpan is the byte range of a line, including its line ending.
type lineSpan struct{ start, end int32 }

func (m *lineMatcher) getDFA() *lazyDFA {
	if m.dfa == nil {
		m.dfa = newLazyDFA(m.program(), maxDFABytes)
	}
	return m.dfa
}

// forEachMatchingLine calls yield with the byte range of each matching line of t,
// in order, until yield returns false. It starts at offset from, which must be a
// line start. It searches one chunk at a time, so stopping early saves the rest.
func (m *lineMatcher) forEachMatchingLine(ctx context.Context, t *text, from int, yield func(start, end int) bool) (err error) {
	if m.multiline != nil {
		return m.multiline.forEachMatchingLine(ctx, t, yield) // t is a whole file, so from is 0
	}
	for from < len(t.body) {
		to := t.nextLineStart(min(from+chunkSize, len(t.body)))
		m.buffer, err = m.appendMatchingLines(ctx, m.buffer[:0], t, from, to)
		if err != nil {
			return err
		}
		for _, line := range m.buffer {
			if !yield(int(line.start), int(line.end)) {
				return nil
			}
		}
		from = to
		if from < len(t.body) && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// appendMatchingLines appends the matching lines of t.body[from:to] to lines.
// Both offsets must be line boundaries.
func (m *lineMatcher) appendMatchingLines(ctx context.Context, lines []lineSpan, t *text, from, to int) ([]lineSpan, error) {
	if !m.prefilter.canSearch(t.body[from:to]) {
		return m.getDFA().appendMatchingLines(ctx, lines, t, from, to)
	}
	for from < to {
		i, err := m.prefilter.index(ctx, t.body[from:to])
		if i < 0 {
			return lines, err
		}
		start, end := lineBounds(t, from, from+i)
		if m.prefilter.exact {
			lines = append(lines, lineSpan{int32(start), int32(end)})
		} else if lines, err = m.getDFA().appendMatchingLines(ctx, lines, t, start, end); err != nil {
			return nil, err
		}
		from = end
	}
	return lines, nil
}

// lineBounds returns the byte range of the line of t that contains offset. The
// line must not start before minStart.
func lineBounds(t *text, minStart, offset int) (start, end int) {
	end = t.nextLineStart(offset)
	// Only the forward byte search is vectorized, so use it to step back through a
	// long line by chunks. A search of 1 MiB lines is 2.9 times as fast.
	for offset-minStart > 2*chunkSize && strings.IndexByte(t.body[offset-chunkSize:offset], t.separator) < 0 {
		offset -= chunkSize
	}
	return t.lineStart(offset), end
}

// findMatchOffset returns an offset inside or at the end of the first match in
// line. If there is none, or on an error, the offset is 0.
func (m *lineMatcher) findMatchOffset(ctx context.Context, line string) (offset int, err error) {
	if m.prefilter.canSearch(line) && m.prefilter.exact {
		offset, err = m.prefilter.index(ctx, line)
	} else {
		_, offset, err = m.getDFA().findMatch(ctx, line, 0, earliestMatch, nil)
	}
	return max(offset, 0), err
}

// countMatches returns the number of matches that regexp's FindAll finds in line,
// which must not include its line ending.
func (m *lineMatcher) countMatches(ctx context.Context, line string) (count int, err error) {
	if p := m.prefilter; len(line) <= chunkSize && p.canSearch(line) && p.exact && len(p.literals) == 1 {
		return p.countInBlock(line), nil // a search is twice as fast as with the DFA
	}
	err = m.getDFA().forEachMatch(ctx, line, func(int, int) bool {
		count++
		return true
	})
	return count, err
}

// Text matching.

// A textPattern is a pattern that is matched against a whole text. LF, CRLF, and CR in a
// text with no LF, are each one character, which \n matches and . does not. ^ and $ match
// at line boundaries. It is safe for concurrent use.
//
// The DFA finds the end of each match. Package regexp then reads only that match, to find
// its start and its groups. Its \b is ASCII, so it does not read the text itself: each
// equivalence class of the DFA is encoded as one rune, which for a class of word characters
// is an ASCII word character, and the pattern is translated to that alphabet.
//
// Package regexp has no look-ahead, which \< and \> need, and does not see the ends of the
// text. So those assertions are relaxed, captured as empty groups, and verified after the
// match. If the preferred match of the relaxed pattern satisfies them, it is also the
// preferred match of the exact pattern. Otherwise the result is errAmbiguousMatch.
type textPattern struct {
	*searchPattern
	groupNames []string // as from Regexp.SubexpNames

	alphabet   []rune           // the encoding of each equivalence class
	encoded    *regexp.Regexp   // matches the rune before minStart, to the rune after the match
	assertions []syntax.EmptyOp // for each group of encoded from 1, what to verify; 0 for those in groupNames
	dfaPool    sync.Pool
}

// compileTextPattern compiles expr, which has the syntax of compilePattern. Its errors wrap ErrInvalid.
func compileTextPattern(expr string, opts patternOptions) (*textPattern, error) {
	opts.multiline = true
	compiled, err := compilePattern(expr, opts)
	if err != nil {
		return nil, err
	}
	if len(compiled.program().representatives) > maxAlphabetSize {
		return nil, invalidf("pattern has too many distinct characters. Use a part of it")
	}
	p := &textPattern{searchPattern: compiled, alphabet: encodeAlphabet(compiled.program())}
	p.dfaPool.New = func() any { return newLazyDFA(p.program(), maxDFABytes) }
	whole := &syntax.Regexp{Op: syntax.OpCapture, Sub: []*syntax.Regexp{p.tree}}
	encoded, err := p.encodeTree(whole, 0, false)
	if err == nil {
		p.encoded, err = regexp.Compile(`\A(?s:..*?)` + encoded.String() + `(?s:.)\z`)
	}
	if err != nil {
		return nil, invalidf("invalid pattern: %.200v", err)
	}
	return p, nil
}

// encodeAlphabet returns a distinct rune for each equivalence class of program. The classes
// of word characters get ASCII word characters, while those last.
func encodeAlphabet(program *regexProgram) []rune {
	alphabet := make([]rune, len(program.representatives))
	unused := "0123456789_ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	firstNonASCII, _ := slices.BinarySearch(program.rangeStarts, utf8.RuneSelf+1)
	for i, symbol := range program.representatives {
		class := int32(i)
		mayOccur := slices.Contains(program.byteClasses[:], class) || slices.Contains(program.rangeClasses[firstNonASCII-1:], class-1)
		switch {
		case class <= newlineClass: // so that ^ and $ also match at the ends of the text
			alphabet[class] = '\n'
		case symbol.kind != wordSymbol || !mayOccur:
			alphabet[class] = firstNonWordEncoding + class
		case unused == "":
			alphabet[class] = firstOverflowEncoding + class
		default:
			alphabet[class], unused = rune(unused[0]), unused[1:]
		}
	}
	return alphabet
}

const (
	// maxAlphabetSize bounds the time of encodeTree, which tests every class for each character of a pattern.
	maxAlphabetSize = 4096

	// The ranges of runes for the classes that are not encoded as ASCII word characters.
	firstNonWordEncoding  = utf8.RuneSelf
	firstOverflowEncoding = firstNonWordEncoding + maxAlphabetSize
)

// encodeTree returns a copy of re for p.alphabet, and appends its groups to p.groupNames and
// p.assertions. lookAhead has the assertions of the enclosing word groups, and isRepeated is
// set inside a repetition.
func (p *textPattern) encodeTree(re *syntax.Regexp, lookAhead syntax.EmptyOp, isRepeated bool) (_ *syntax.Regexp, err error) {
	encoded := &syntax.Regexp{Op: re.Op, Flags: re.Flags & syntax.NonGreedy, Min: re.Min, Max: re.Max}
	captureAssertion := func(assertion syntax.EmptyOp, relaxed syntax.Op) (*syntax.Regexp, error) {
		if isRepeated { // a group captures only its last repetition
			return nil, errors.New(`\<, \>, \A and \z cannot be repeated. Use \b, ^, $, or a plain < or >`)
		}
		p.assertions = append(p.assertions, assertion)
		return &syntax.Regexp{Op: syntax.OpCapture, Sub: []*syntax.Regexp{{Op: relaxed}}}, nil
	}
	switch re.Op {
	case syntax.OpLiteral:
		if strings.Contains(string(re.Rune), "\r\n") {
			return nil, errors.New(`\r\n never matches, because \n matches a whole line ending, CRLF included. Remove the \r`)
		}
		encoded.Op = syntax.OpConcat
		for _, r := range re.Rune {
			encoded.Sub = append(encoded.Sub, p.encodeClass(syntax.Inst{Rune: []rune{r}, Arg: uint32(re.Flags)}, lookAhead))
		}
		return encoded, nil
	case syntax.OpCharClass:
		return p.encodeClass(syntax.Inst{Rune: re.Rune}, lookAhead), nil
	case syntax.OpAnyChar:
		return p.encodeClass(syntax.Inst{Rune: []rune{0, unicode.MaxRune}}, lookAhead), nil
	case syntax.OpAnyCharNotNL:
		return p.encodeClass(syntax.Inst{Rune: []rune{0, '\n' - 1, '\n' + 1, unicode.MaxRune}}, lookAhead), nil
	case syntax.OpBeginText:
		return captureAssertion(syntax.EmptyBeginText, syntax.OpBeginLine)
	case syntax.OpEndText:
		return captureAssertion(syntax.EmptyEndText, syntax.OpEndLine)
	case syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		if slices.Max(p.alphabet) >= firstOverflowEncoding {
			return nil, errors.New(`\b cannot be combined with more than 62 distinct letters and digits. Shorten the pattern`)
		}
	case syntax.OpStar, syntax.OpPlus, syntax.OpRepeat:
		isRepeated = true
	case syntax.OpCapture:
		switch assertion := groupAssertions[re.Name]; {
		case assertion == 0:
			p.groupNames, p.assertions = append(p.groupNames, re.Name), append(p.assertions, 0)
		case re.Sub[0].Op == syntax.OpEmptyMatch:
			return captureAssertion(assertion, syntax.OpEmptyMatch)
		default:
			return p.encodeTree(re.Sub[0], lookAhead|assertion, isRepeated)
		}
	}
	encoded.Sub = make([]*syntax.Regexp, len(re.Sub))
	for i := 0; i < len(re.Sub) && err == nil; i++ {
		encoded.Sub[i], err = p.encodeTree(re.Sub[i], lookAhead, isRepeated)
	}
	return encoded, err
}

// encodeClass returns the class of the encoded symbols that match inst and satisfy lookAhead.
func (p *textPattern) encodeClass(inst syntax.Inst, lookAhead syntax.EmptyOp) *syntax.Regexp {
	encoded := &syntax.Regexp{Op: syntax.OpCharClass}
	for class, symbol := range p.program().representatives {
		if inst.MatchRune(symbol.r) && lookAhead&^assertionsBetween(boundarySymbol, symbol.kind) == 0 {
			encoded.Rune = append(encoded.Rune, p.alphabet[class], p.alphabet[class])
		}
	}
	return encoded
}

// findAll calls yield for each match in body, in order, until yield returns false. Its
// argument is as from Regexp.FindSubmatchIndex, for p.groupNames. The matches are those of
// Regexp.FindAll, except that none starts after the last line. findAll takes time linear
// in len(body). Its error is the context's or a matchError.
func (p *textPattern) findAll(ctx context.Context, body string, yield func(match []int) bool) error {
	if p.prefilter.canSearch(body) {
		if i, err := p.prefilter.index(ctx, body); i < 0 {
			return err
		}
	}
	if detectLineSeparator(body) == '\r' {
		body = strings.ReplaceAll(body, "\r", "\n")
	}
	isTerminated := body == "" || strings.HasSuffix(body, "\n")
	dfa := p.dfaPool.Get().(*lazyDFA)
	defer p.dfaPool.Put(dfa)
	var groupErr error
	err := dfa.forEachMatch(ctx, body, func(minStart, end int) bool {
		var match []int
		match, groupErr = p.findGroups(ctx, body, minStart, end)
		return groupErr == nil && !(isTerminated && match[0] == len(body)) && yield(match)
	})
	return cmp.Or(err, groupErr)
}

// findGroups returns the offsets of the groups of the match in body that ends at end, and
// starts at or after minStart.
func (p *textPattern) findGroups(ctx context.Context, body string, minStart, end int) (match []int, _ error) {
	program := p.program()
	offsets := p.encoded.FindReaderSubmatchIndex(&encodingReader{ctx, p, body, minStart, minStart - 1, end})
	if offsets == nil {
		return nil, cmp.Or(ctx.Err(), error(errAmbiguousMatch))
	}
	for i, offset := range offsets[2:] {
		if offset >= 0 {
			offset += minStart - 1
		}
		if assertion := p.assertions[i/2]; assertion == 0 {
			match = append(match, offset)
		} else if offset >= 0 {
			next, _ := program.decodeClass(body[offset:])
			previous := program.decodeLastClass(body[:offset])
			if assertion&assertionsBetween(program.representatives[previous].kind, program.representatives[next].kind) == 0 {
				return nil, errAmbiguousMatch
			}
		}
	}
	return match, ctx.Err()
}

// An encodingReader reads body[start:end] in the alphabet of pattern, with one rune of
// context on each side. A rune has the size of the text that it encodes, but the first has size 1.
type encodingReader struct {
	ctx                context.Context
	pattern            *textPattern
	body               string
	start, offset, end int
}

func (r *encodingReader) ReadRune() (_ rune, size int, _ error) {
	var class int32
	switch {
	case r.offset > r.end || r.offset%checkpointStride < utf8.UTFMax && r.ctx.Err() != nil:
		return 0, 0, io.EOF
	case r.offset < r.start:
		class = r.pattern.program().decodeLastClass(r.body[:r.start])
	default:
		class, size = r.pattern.program().decodeClass(r.body[r.offset:])
	}
	size = max(size, 1)
	r.offset += size
	return r.pattern.alphabet[class], size, nil
}

// forEachMatchingLine calls yield with the byte range of each line of t that a match
// overlaps, in order, until yield returns false.
func (p *textPattern) forEachMatchingLine(ctx context.Context, t *text, yield func(start, end int) bool) error {
	offset := 0 // of the first line that has not been yielded
	return p.findAll(ctx, t.body, func(match []int) bool {
		if match[0] > offset {
			offset = t.lineStart(match[0])
		}
		for offset < min(max(match[1], match[0]+1), len(t.body)) {
			start := offset
			if offset = t.nextLineStart(start); !yield(start, offset) {
				return false
			}
		}
		return true
	})
}

// Pattern syntax.

// Models write patterns for ripgrep, whose \w is a class with hundreds of Unicode
// ranges. Compiling that class would take as long as a small search. Instead, \w
// is translated to "any rune" inside a group with a reserved name, and
// newRegexProgram replaces the start of that group with a look-ahead assertion.
const (
	wordGroupName    = "hashline_word"
	nonWordGroupName = "hashline_non_word"

	openWordGroup    = "(?P<" + wordGroupName + ">"
	openNonWordGroup = "(?P<" + nonWordGroupName + ">"

	wordRuneExpr    = openWordGroup + "(?s:.))"
	nonWordRuneExpr = openNonWordGroup + "(?s:.))"
	wordStartExpr   = `\b` + openWordGroup + ")"
	wordEndExpr     = `\b` + openNonWordGroup + ")"

	notBeforeWordExpr = openNonWordGroup + ")"
	notAfterWordExpr  = "(?:" + wordStartExpr + `|\B` + notBeforeWordExpr + ")"
)

// wordEscapes has the translations of escapes outside a character class.
var wordEscapes = map[string]string{
	`\w`:        wordRuneExpr,
	`\W`:        nonWordRuneExpr,
	`\<`:        "(?:<|" + wordStartExpr + ")",
	`\>`:        "(?:>|" + wordEndExpr + ")",
	`\b{start}`: "(?:" + wordStartExpr + ")",
	`\b{end}`:   "(?:" + wordEndExpr + ")",
}

// The lexical grammar of a pattern.
const (
	characterSyntax      = `\\[pPx]\{[^}]*\}?|\\[pP].|\\x[[:ascii:]]{0,2}|\\[0-7]{1,3}|\\?.` // a character or escape, as in Go
	unicodeEscapeSyntax  = `\\[uU]\{[[:xdigit:]]+\}|\\u[[:xdigit:]]{4}|\\U[[:xdigit:]]{8}`
	quoteSyntax          = `\\Q.*?(?:\\E|$)`
	wordAnchorSyntax     = `\\b\{(?:start|end)\}`
	lookAroundSyntax     = `\(\?<?[=!]`
	groupReferenceSyntax = `\(\?P=|\\[kg][<{'1-9]`
)

var (
	scanCharacter     = newPrefixScanner(characterSyntax)
	scanUnicodeEscape = newPrefixScanner(unicodeEscapeSyntax)
	scanBackReference = newPrefixScanner(groupReferenceSyntax, `\\[1-9]$`) // as in Go, more digits are an octal escape
	scanPatternToken  = newPrefixScanner(quoteSyntax, wordAnchorSyntax, lookAroundSyntax, groupReferenceSyntax, characterSyntax)
)

// newPrefixScanner returns a function that returns the prefix of s that the first
// matching expression of alternatives matches, or "".
func newPrefixScanner(alternatives ...string) func(s string) string {
	pattern := compileLazily("^(?s:" + strings.Join(alternatives, "|") + ")")
	return func(s string) string { return pattern().FindString(s) }
}

// compileLazily returns a function that returns the compiled expr. Compiling on first use keeps
// the package's initialization out of the start-up time of every program that imports it.
func compileLazily(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// The advice that ends each kind of pattern error.
const (
	patternSyntaxAdvice  = "The syntax is Go's; to search for plain text, set literal"
	lookAroundAdvice     = `Match the adjacent text too: ab for a(?=b) or (?<=a)b, a([^b]|$) for a(?!b), and (^|[^a])b for (?<!a)b`
	backReferenceAdvice  = "Repeat the group's pattern instead; that also matches lines where the two parts differ"
	classOperationAdvice = `List the remaining characters, as in [a-df-z], or negate, as in [^\W\d] for \w without digits. To match the operator literally, escape each character with a backslash`
	surrogateAdvice      = `Use the code point, as in \u{1F600}, or a range such as [\u{10000}-\u{10FFFF}]`
)

// parsePattern parses expr, which has Go's syntax plus ripgrep's word escapes and
// \u escapes. Its errors quote expr, never the translated pattern.
func parsePattern(expr string, opts patternOptions) (*syntax.Regexp, error) {
	flags := syntax.Perl
	if opts.ignoreCase {
		flags |= syntax.FoldCase
	}
	if opts.multiline {
		flags &^= syntax.OneLine
	}
	t := &patternTranslator{source: expr}
	if opts.literal {
		flags |= syntax.Literal
		t.copyBytes(len(expr))
	}
	for t.offset < len(expr) {
		if err := t.translateToken(); err != nil {
			return nil, err
		}
	}
	re, err := syntax.Parse(string(t.output), flags)
	if err == nil && opts.wholeWord {
		re, err = syntax.Parse(notAfterWordExpr+"(?:"+re.String()+")"+notBeforeWordExpr, syntax.Perl)
	}
	syntaxErr, ok := err.(*syntax.Error)
	if !ok {
		return re, err
	}
	if syntaxErr.Expr != "" && strings.Contains(expr, syntaxErr.Expr) {
		expr = syntaxErr.Expr
	}
	return nil, newPatternError(syntaxErr.Code.String(), expr, patternSyntaxAdvice)
}

// A patternTranslator translates a pattern to Go's syntax. It copies malformed
// input unchanged, so that syntax.Parse reports it.
type patternTranslator struct {
	source string // immutable
	offset int    // of the next byte of source
	output []byte
}

func (t *patternTranslator) remaining() string { return t.source[t.offset:] }

func (t *patternTranslator) hasPrefix(prefix string) bool {
	return strings.HasPrefix(t.remaining(), prefix)
}

// copyBytes copies the next n bytes of the source to the output.
func (t *patternTranslator) copyBytes(n int) { t.replaceBytes(n, t.remaining()[:n]) }

// replaceBytes skips the next n bytes of the source, and outputs replacement.
func (t *patternTranslator) replaceBytes(n int, replacement string) {
	t.output = append(t.output, replacement...)
	t.offset += n
}

// translateToken translates the next byte, escape, class or \Q…\E quote.
func (t *patternTranslator) translateToken() error {
	if !isOneOf(t.source[t.offset], `\[(`) {
		t.copyBytes(1)
		return nil
	}
	switch token := scanPatternToken(t.remaining()); {
	case wordEscapes[token] != "":
		t.replaceBytes(len(token), wordEscapes[token])
		return nil
	case strings.HasPrefix(token, `\Q`):
		t.copyBytes(len(token))
		return nil
	case scanBackReference(token) != "":
		return t.rejectBytes(len(token), "back-references are not supported", backReferenceAdvice)
	case token == "(?=", token == "(?!":
		return t.rejectBytes(len(token), "look-around (look-ahead) is not supported", lookAroundAdvice)
	case token == "(?<=", token == "(?<!":
		return t.rejectBytes(len(token), "look-around (look-behind) is not supported", lookAroundAdvice)
	case token == "[":
		return t.translateClass()
	}
	return t.translateCharacter()
}

// translateCharacter translates the next character or escape.
func (t *patternTranslator) translateCharacter() error {
	r, size := parseUnicodeEscape(t.remaining())
	if size == 0 {
		t.copyBytes(len(scanCharacter(t.remaining())))
		return nil
	}
	if utf16.IsSurrogate(r) {
		low, lowSize := parseUnicodeEscape(t.remaining()[size:])
		if r = utf16.DecodeRune(r, low); r == unicode.ReplacementChar {
			return t.rejectBytes(size, "incomplete surrogate pair", surrogateAdvice)
		}
		size += lowSize
	}
	t.replaceBytes(size, fmt.Sprintf(`\x{%X}`, r))
	return nil
}

// translateClass translates a character class. A \w or \W in it is reduced to an
// ASCII subset, and a group around the class handles the other runes.
func (t *patternTranslator) translateClass() error {
	outputStart := len(t.output)
	negated := t.hasPrefix("[^")
	t.copyBytes(1)
	if negated {
		t.copyBytes(1)
	}
	hasWord, hasNonWord := false, false
	for first := t.offset; t.offset == first || !t.hasPrefix("]"); { // a leading ] is a member
		switch {
		case t.remaining() == "":
			return nil
		case t.offset > first && t.hasClassOperator():
			return t.rejectBytes(2, "class operations (&&, -- and ~~) are not supported", classOperationAdvice)
		case t.hasPrefix(`\w`):
			hasWord = true
			t.copyBytes(2)
		case t.hasPrefix(`\W`):
			hasNonWord = true
			t.replaceBytes(2, `\s`)
		default:
			if err := t.translateClassMember(); err != nil {
				return err
			}
		}
	}
	t.copyBytes(1)

	// [a\w] also matches any word rune, and [^a\w] matches only non-word runes.
	// \W is symmetric.
	wordPrefix, nonWordPrefix := "(?:"+wordRuneExpr+"|", "(?:"+nonWordRuneExpr+"|"
	if negated {
		wordPrefix, nonWordPrefix = openNonWordGroup, openWordGroup
	}
	wrapClass := func(prefix string) { t.output = append(slices.Insert(t.output, outputStart, []byte(prefix)...), ')') }
	if hasWord {
		wrapClass(wordPrefix)
	}
	if hasNonWord {
		wrapClass(nonWordPrefix)
	}
	return nil
}

// translateClassMember translates the next named class, character or range.
func (t *patternTranslator) translateClassMember() error {
	if t.hasPrefix("[:") {
		if name, _, closed := strings.Cut(t.remaining()[2:], ":]"); closed {
			t.copyBytes(len("[:" + name + ":]"))
			return nil
		}
	}
	isClassEscape := hasAnyPrefix(t.remaining(), `\d`, `\D`, `\s`, `\S`, `\p`, `\P`) // it cannot start a range
	if err := t.translateCharacter(); err != nil || isClassEscape {
		return err
	}
	if !t.hasPrefix("-") || t.hasPrefix("-]") || t.hasClassOperator() {
		return nil
	}
	t.copyBytes(1)
	return t.translateCharacter()
}

// hasClassOperator reports whether a set operator and its right operand are next.
func (t *patternTranslator) hasClassOperator() bool {
	return hasAnyPrefix(t.remaining(), "&&", "--", "~~") && !strings.HasPrefix(t.remaining()[2:], "]")
}

// parseUnicodeEscape parses the \uXXXX, \UXXXXXXXX or \u{X…} at the start of s.
// The size is 0 if there is none.
func parseUnicodeEscape(s string) (r rune, size int) {
	escape := scanUnicodeEscape(s)
	codePoint, err := strconv.ParseUint(strings.Trim(escape, `\uU{}`), 16, 31)
	if err != nil {
		return 0, 0
	}
	return rune(codePoint), len(escape)
}

// rejectBytes returns an error that quotes the next n bytes of the source.
func (t *patternTranslator) rejectBytes(n int, reason, advice string) error {
	return newPatternError(reason, t.remaining()[:n], advice)
}

func newPatternError(reason, excerpt, advice string) error {
	return invalidf("invalid pattern: %s: %.80q. %s", reason, excerpt, advice)
}
