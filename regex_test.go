package hashline

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// newEngineMatchers returns matchers for p that use each engine: the prefilter, the
// DFA alone, and DFAs that flush their cache after a few states and after each one.
func newEngineMatchers(p *searchPattern) map[string]*lineMatcher {
	unfiltered := &searchPattern{program: p.program}
	return map[string]*lineMatcher{
		"prefilter":    {searchPattern: p},
		"DFA":          {searchPattern: unfiltered},
		"small DFA":    {searchPattern: unfiltered, dfa: newLazyDFA(p.program(), 600)},
		"uncached DFA": {searchPattern: unfiltered, dfa: newLazyDFA(p.program(), 0)},
	}
}

// checkEngines compares the lines of body that each engine finds for p, and their
// match counts, with oracle, which returns the number of matches in a line.
func checkEngines(t *testing.T, expr string, p *searchPattern, body string, oracle func(line string) int) {
	t.Helper()
	for _, body := range []string{body, strings.Repeat(body, 1500/(len(body)+1)+1)} { // for one DFA lane, and for four
		lines := splitLines(body, detectLineSeparator(body))
		var expected [][2]int
		for i := range lines.lineCount() {
			if n := oracle(lines.line(i)); n > 0 {
				expected = append(expected, [2]int{int(lines.lineStarts[i]), n})
			}
		}
		for engine, m := range newEngineMatchers(p) {
			var got [][2]int
			mustSucceed(m.forEachMatchingLine(t.Context(), lines, 0, func(start, end int) bool {
				line := lines.trimLineEnding(body[start:end])
				got = append(got, [2]int{start, must(m.countMatches(t.Context(), line))})
				if offset := must(m.findMatchOffset(t.Context(), line)); offset > len(line) {
					t.Errorf("%s: findMatchOffset(%q) = %d, expected at most %d", engine, line, offset, len(line))
				}
				return true
			}))
			if !slices.Equal(got, expected) {
				t.Fatalf("%s: %q in %q: offsets and counts %v, expected %v", engine, expr, body, got, expected)
			}
		}
	}
}

// FuzzMatch compares every engine with package regexp, on the syntax that they share.
func FuzzMatch(f *testing.F) {
	const body = "foo bar\r\n\nſtop \u212Aey Straße\nxfoo\ta1-b2 \xff é\nfar\rx\v\nFOO aaa"
	for _, expr := range []string{
		"foo", "(?i)foo", "^$", "r$", `\bfoo\b`, `\B`, "(?i)stop|key", "f(oo|ar)x?", `[a-z]\d`, `\pL{6}`, ".", `\x{FFFD}`, "(?i)é|ß",
		`\Afar.x\z`, `(?s)r.x`, `[^a-z]$`, `o\nx`, `r\r`, "a|b|c|d|e|f|g|h|i|jk|lm", `(a|b)*a[ab]{4}`, "", `\s$`, `[^\x00-\x{10FFFF}]`,
		`[\w-.]+`, `[^\W\d]`, `[]\W]`, `[[:digit:]\w]`, `\Q\w[\E|\\w`, `\141`, "a|aa", "aa", "a*", "a+?", `(?m)x$[\n-\r]`, `[+--]`,
	} {
		f.Add(expr, body, false)
		f.Add(expr, strings.ReplaceAll(body, "\n", "\r"), true)
	}
	wordEscape, extendedEscape := regexp.MustCompile(`\\[wWbB]`), regexp.MustCompile(`\\[<>]|\\b\{[se]`)
	f.Fuzz(func(t *testing.T, expr, body string, ignoreCase bool) {
		p, err := compilePattern(expr, patternOptions{ignoreCase: ignoreCase})
		re, regexpErr := regexp.Compile(expr)
		if regexpErr != nil || extendedEscape.MatchString(expr) || len(expr) > 100 {
			t.Skip()
		}
		if err != nil {
			assertContains(t, err.Error(), "class operations")
			return
		}
		if len(p.program().Inst) > 500 {
			t.Skip()
		}
		if ignoreCase {
			re = regexp.MustCompile("(?i)" + expr)
		}
		if wordEscape.MatchString(expr) {
			body = strings.Map(func(r rune) rune {
				if r >= utf8.RuneSelf && isWordReference(r) {
					return '→'
				}
				return r
			}, body)
		}
		checkEngines(t, expr, p, body, func(line string) int { return len(re.FindAllStringIndex(line, -1)) })
	})
}

// FuzzUnicodeWords builds a pattern from word escapes, and compares it with package
// regexp on a copy of the text in which each non-ASCII rune is replaced by an ASCII
// rune of the same kind.
func FuzzUnicodeWords(f *testing.F) {
	fragments := [][2]string{ // a fragment, and its equivalent for package regexp
		{`\w`, `\w`}, {`\W`, `\W`}, {`\b`, `\b`}, {`\B`, `\B`}, {`[\w-]`, `[\w-]`}, {`[^\w ]`, `[^\w ]`}, {`[\Wa]`, `[\Wa]`},
		{`[^\Wa]`, `[^\Wa]`}, {`[\w\W]`, `[\w\W]`}, {`[^\w\W]`, `[^\w\W]`}, {`[^\W\u00e9]`, `[^\WE]`}, {`\u00e9`, "E"}, {"é", "E"},
		{`\<\w`, `(?:<|\b)\w`}, {`(?:\w\>)`, `(?:\w(?:>|\b))`}, {"a", "a"}, {" ", " "}, {".", "."}, {"^", "^"}, {"$", "$"},
		{"|", "|"}, {`\w+`, `\w+`}, {`\W*?`, `\W*?`}, {`(\w\b|\W){2}`, `(\w\b|\W){2}`},
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		choices := []byte{byte(rng.Uint32()), byte(rng.Uint32()), byte(rng.Uint32())}
		f.Add(choices, "un café noir\nмир—<a>\n\ne\u0301 ½ ٣‿𝒜😀\xffé\r\n日本 a-é")
	}
	toASCII := func(r rune) rune {
		switch {
		case r == 'é':
			return 'E'
		case r == 'E', r >= utf8.RuneSelf && isWordReference(r):
			return 'x'
		case r >= utf8.RuneSelf:
			return '%'
		}
		return r
	}
	f.Fuzz(func(t *testing.T, choices []byte, body string) {
		var expr, asciiExpr string
		for _, c := range choices[:min(len(choices), 12)] {
			expr += fragments[int(c)%len(fragments)][0]
			asciiExpr += fragments[int(c)%len(fragments)][1]
		}
		re := regexp.MustCompile(asciiExpr)
		checkEngines(t, expr, must(compilePattern(expr, patternOptions{})), body, func(line string) int {
			return len(re.FindAllStringIndex(strings.Map(toASCII, line), -1))
		})
	})
}

// findAllInText returns the matches of p in body.
func findAllInText(ctx context.Context, p *textPattern, body string) (matches [][]int, err error) {
	err = p.findAll(ctx, body, func(match []int) bool {
		matches = append(matches, match)
		return true
	})
	return matches, err
}

// FuzzTextPattern compares a textPattern with package regexp, which reads a copy of the
// text with LF line endings and with ASCII runes of the same kinds.
func FuzzTextPattern(f *testing.F) {
	fragments := []string{
		`\w`, `\W`, `\b`, `\B`, `[\w-]`, `[^\w ]`, `[^\Wa]`, "é", "a", " ", ".", "(?s:.)", "^", "$", "|", `\n`, `\s*`, `(\w+)`, `(?P<x>.*?)`,
		`(a|\n)*`, `[^a]+`, `(\w\b|\W){2}`, `(.*é)?`, `\A`, `\z`, `(?i:A)`, `()`, `(?s:.*b)?`, `(?U:(a+))`, `(a*)+`,
	}
	rng := rand.New(rand.NewPCG(5, 6))
	for range 400 {
		f.Add(randomBytes(rng, 1+rng.IntN(5)), randomBytes(rng, rng.IntN(300)))
	}
	units := [][2]string{{"a", "a"}, {"a", "a"}, {"b", "b"}, {" ", " "}, {"-", "-"}, {"é", "E"}, {"м", "x"}, {"—", "%"}, {"\xff", "%"}, {"\n", "\n"}, {"\r\n", "\n"}}
	f.Fuzz(func(t *testing.T, patternChoices, textChoices []byte) {
		var expr, body, asciiBody string
		for _, c := range patternChoices[:min(len(patternChoices), 8)] {
			expr += fragments[int(c)%len(fragments)]
		}
		offsets := map[int]int{-1: -1, 0: 0} // from asciiBody to body
		for _, c := range textChoices {
			unit := units[int(c)%len(units)]
			body, asciiBody = body+unit[0], asciiBody+unit[1]
			offsets[len(asciiBody)] = len(body)
		}
		re := regexp.MustCompile("(?m)" + strings.ReplaceAll(expr, "é", "E"))
		var expected [][]int
		for _, match := range re.FindAllStringSubmatchIndex(asciiBody, -1) {
			if match[0] < len(asciiBody) || body != "" && !strings.HasSuffix(body, "\n") {
				for i := range match {
					match[i] = offsets[match[i]]
				}
				expected = append(expected, match)
			}
		}
		p := must(compileTextPattern(expr, patternOptions{}))
		assertEqual(t, p.groupNames, re.SubexpNames())
		got, err := findAllInText(t.Context(), p, body)
		if err == errAmbiguousMatch && (strings.Contains(expr, `\A`) || strings.Contains(expr, `\z`)) {
			t.Skip()
		}
		if err != nil || !slices.EqualFunc(got, expected, slices.Equal) {
			t.Fatalf("%q in %q: got %v and error %v, expected %v", expr, body, got, err, expected)
		}
	})
}

func TestTextPattern(t *testing.T) {
	for _, c := range []struct {
		expr, body string
		opts       patternOptions
		expected   [][]int
	}{
		{expr: `a$\n^(b)`, body: "a\rb\r", expected: [][]int{{0, 3, 2, 3}}},
		{expr: `a.*`, body: "a\rb\r\n", expected: [][]int{{0, 3}}},
		{expr: `a\r?\nb`, body: "a\r\nb", expected: [][]int{{0, 4}}},
		{expr: `\<(\w+)\>`, body: "é <b>", expected: [][]int{{0, 2, 0, 2}, {3, 6, 4, 5}}},
		{expr: `\<\-`, body: "a-b <-c", expected: [][]int{{4, 6}}},
		{expr: `\Aa|b\z`, body: "a\na\nb\nb", expected: [][]int{{0, 1}, {6, 7}}},
		{expr: "a.\nÉ", body: "ab\né a.\r\né", opts: patternOptions{literal: true, ignoreCase: true}, expected: [][]int{{6, 12}}},
		{expr: `-a|(b)`, body: "é-a -a bé b", opts: patternOptions{wholeWord: true}, expected: [][]int{{5, 7, -1, -1}, {12, 13, 12, 13}}},
	} {
		t.Run(c.expr, func(t *testing.T) {
			assertEqual(t, must(findAllInText(t.Context(), must(compileTextPattern(c.expr, c.opts)), c.body)), c.expected)
		})
	}
	for _, expr := range []string{`a\r\n`, `(\<a )+`, `\babcdefghijklmnopqrstuvwxyzабвгдежзиклмнопрстуфхABCDEFGHIJKLMNOPQRSTUVWXYZ`, `(`} {
		assertErrorIs(t, discardValue(compileTextPattern(expr, patternOptions{})), ErrInvalid)
	}
	assertErrorIs(t, discardValue(findAllInText(t.Context(), must(compileTextPattern(`x.*\<(.*)`, patternOptions{})), "x ab")), errAmbiguousMatch)
	longMatch := must(compileTextPattern(`(?s).*`, patternOptions{}))
	for _, pollCount := range []int{1, 100} { // in the DFA, and in package regexp
		assertErrorIs(t, discardValue(findAllInText(newCountdownContext(pollCount), longMatch, strings.Repeat("a\n", 1<<17))), context.Canceled)
	}
}

// TestCountIsLinear bounds the work by the number of times that it polls its context.
func TestCountIsLinear(t *testing.T) {
	line := strings.Repeat("fetch(x,y);zzzzzzzzz", 30_000)
	count := func(expr string, pollCount int) (int, error) {
		m := &lineMatcher{searchPattern: must(compilePattern(expr, patternOptions{}))}
		return m.countMatches(newCountdownContext(pollCount), line)
	}
	for _, expr := range []string{"fetch(.*await)?", "fetch(...)*await|fetch"} {
		assertEqual(t, must(count(expr, 20*len(line)/workPerContextPoll)), 30_000)
	}
	assertErrorIs(t, discardValue(count("fetch((.{997})*await)?", 1000)), errTooManyRescans)
}

func TestRipgrepSyntax(t *testing.T) {
	for _, c := range []struct {
		expr, line string
		count      int
	}{
		{`\bcafé\b`, "un café noir", 1}, {`\bcafé\b`, "cafés", 0}, {`\bcaf\b`, "café", 0}, {`\w+ мир`, "привет мир", 1},
		{`(?i)[^\W\d]+`, "Ǆé 12 ſ", 2}, {`\W`, "aé—b", 1},
		{`\<main\>`, "main() <main> domain", 2}, {`Vec\<String\>`, "Vec<String>", 1}, {`\-\>`, "a-b", 0}, {`\<\-`, "a-b <-c", 1},
		{`[\<\>]`, "a b", 0}, {`\\<`, `\a`, 0}, {`\b{start}a`, "a ba a", 2}, {`a\b{end}`, "ab ba", 1},
		{`caf\u00e9`, "café", 1}, {`\uD83D\uDE00+`, "😀😀", 1}, {`\u{1F600}|\U0001F601`, "😀😁", 2}, {`[\u0400-\u04FF]`, "мир", 3},
		{`[\uD83D\uDE00-\uD83D\uDE4F]`, "a😁", 1}, {`\u002e`, "a", 0}, {`\\u00e9`, `\u00e9`, 1},
		{`[&&]`, "&", 1}, {`[--/]`, ".", 1}, {`[(?=]`, "=", 1}, {`\(?=`, "=", 1}, {`(?<name>a)`, "a", 1},
	} {
		t.Run(c.expr, func(t *testing.T) {
			p := must(compilePattern(c.expr, patternOptions{}))
			checkEngines(t, c.expr, p, c.line+"\n", func(string) int { return c.count })
		})
	}
	for _, expr := range []string{`\w(?=`, `\<A\u00e9`, "[k&&S]"} {
		t.Run("literal "+expr, func(t *testing.T) {
			p := must(compilePattern(expr, patternOptions{literal: true, ignoreCase: true}))
			checkEngines(t, expr, p, strings.ToUpper(expr)+expr+"\n", func(string) int { return 2 })
		})
	}
}

// TestInvalidPatterns checks each error message, and that the pattern corrected as
// it advises matches line.
func TestInvalidPatterns(t *testing.T) {
	for _, c := range []struct{ expr, message, corrected, line string }{
		{`\wa(?=b)`, `(look-ahead) is not supported: "(?="`, `\wab`, "xab"},
		{`a(?!b)`, `look-around`, `a([^b]|$)`, "a"},
		{`(?<=a)b`, `(look-behind) is not supported: "(?<="`, `ab`, "ab"},
		{`(?<!a)b`, `look-behind`, `(^|[^a])b`, "b"},
		{`(\w)\1`, `back-references are not supported: "\\1"`, `(\w)\w`, "éé"},
		{`(?P<x>a)(?P=x)`, `back-references`, `(?P<x>a)a`, "aa"},
		{`(?<x>a)\k<x>`, `back-references`, `(?<x>a)a`, "aa"},
		{`[a-z&&[^e]]`, `are not supported: "&&"`, `[a-df-z]`, "f"},
		{`[\w--\d]`, `class operations`, `[^\W\d]`, "é"},
		{`[a--b]`, `class operations`, `[a\-\-b]`, "-"},
		{`[a~~b]`, `class operations`, `[a\~\~b]`, "~"},
		{`a[\uD800-\uDBFF]`, `surrogate pair: "\\uD800"`, `a[\u{10000}-\u{10FFFF}]`, "a😀"},
		{`\w[(](\<`, `missing closing ): "\\w[(](\\<"`, "", ""},
		{`\w\Q(\E)`, `unexpected ): "\\w\\Q(\\E)"`, "", ""},
		{`\w?|?`, `repetition operator: "?"`, "", ""},
		{`\w[\W\u00e9`, `missing closing ]: "\\w[\\W\\u00e9"`, "", ""},
		{`\W[\w\u00e9-\u0041]`, `range: "\\W[\\w\\u00e9-\\u0041]"`, "", ""},
		{`\w\u12`, `escape sequence: "\\u"`, "", ""},
		{`\w\u{110000}x`, `: "\\w\\u{110000}x"`, "", ""},
		{strings.Repeat("[ab]{1000}", 200), `instead of large counts`, strings.Repeat("[ab]+", 200), strings.Repeat("a", 200)},
		{`\w\`, `trailing backslash at end of expression: "\\w\\"`, "", ""},
	} {
		t.Run(fmt.Sprintf("%.30s", c.expr), func(t *testing.T) {
			_, err := compilePattern(c.expr, patternOptions{})
			assertErrorIs(t, err, ErrInvalid)
			assertContains(t, err.Error(), c.message)
			if c.corrected != "" {
				checkEngines(t, c.corrected, must(compilePattern(c.corrected, patternOptions{})), c.line+"\n", func(string) int { return 1 })
			}
		})
	}
}

// A pollLimitContext is cancelled after pollsLeft calls of Err.
type pollLimitContext struct {
	context.Context
	pollsLeft int
}

func (c *pollLimitContext) Err() error {
	c.pollsLeft--
	if c.pollsLeft < 0 {
		return context.Canceled
	}
	return nil
}

func TestCancellationWithinALine(t *testing.T) {
	newContext := func() context.Context { return &pollLimitContext{t.Context(), 3} }
	rng := rand.New(rand.NewPCG(3, 4))
	random := make([]byte, 1<<20)
	for i := range random {
		random[i] = "ab"[rng.IntN(2)]
	}
	for expr, line := range map[string]string{
		"needle":                 strings.Repeat("needl ", 1<<17) + "needle",
		"(?i)stick|pin":          strings.Repeat("hay ", 1<<18) + "pin",
		`\w\d`:                   strings.Repeat("é", 1<<19) + "1",
		`[ab]*a[ab]{999}[^ab]|c`: string(random) + "c",
	} {
		for engine, m := range newEngineMatchers(must(compilePattern(expr, patternOptions{}))) {
			t.Run(expr+"/"+engine, func(t *testing.T) {
				assertErrorIs(t, m.forEachMatchingLine(newContext(), &text{body: line, separator: '\n'}, 0, func(int, int) bool { return true }), context.Canceled)
				_, err := m.findMatchOffset(newContext(), line)
				assertErrorIs(t, err, context.Canceled)
				_, err = m.countMatches(newContext(), line)
				assertErrorIs(t, err, context.Canceled)
				assertEqual(t, must(m.countMatches(t.Context(), line[len(line)-6:])), 1) // m is still usable
			})
		}
	}
	for _, expr := range []string{"a", "a.*b|a"} { // many matches, and a long scan after one
		m := &lineMatcher{searchPattern: must(compilePattern(expr, patternOptions{}))}
		_, err := m.countMatches(newContext(), strings.Repeat("a", 1<<20))
		assertErrorIs(t, err, context.Canceled)
	}
}

// TestMatchAtPrefilterBlockBoundary moves a match across the boundary between two
// blocks of a long line.
func TestMatchAtPrefilterBlockBoundary(t *testing.T) {
	for _, expr := range []string{"needle", "needle|pin", `(?i)\bneedles?`} {
		p := must(compilePattern(expr, patternOptions{}))
		for offset := 3*prefilterStride - 7; offset < 3*prefilterStride+2; offset++ {
			line := strings.Repeat(" ", offset) + "needle" + strings.Repeat(" ", 100)
			m := &lineMatcher{searchPattern: p}
			var got []int
			mustSucceed(m.forEachMatchingLine(t.Context(), &text{body: "x\n" + line, separator: '\n'}, 0, func(start, end int) bool {
				got = append(got, start, end)
				return true
			}))
			assertEqual(t, got, []int{2, 2 + len(line)})
			if got := must(m.findMatchOffset(t.Context(), line)); got < offset || got > offset+6 {
				t.Errorf("%s: findMatchOffset = %d, expected %d to %d", expr, got, offset, offset+6)
			}
			assertEqual(t, must(m.countMatches(t.Context(), line+line)), 2)
		}
	}
}
