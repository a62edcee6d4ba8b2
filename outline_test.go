package hashline

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// loadOutlineSamples returns the contents of testdata/outline/NAME.txt, keyed by NAME.
func loadOutlineSamples() map[string]string {
	samples := map[string]string{}
	for _, path := range must(filepath.Glob("testdata/outline/*.txt")) {
		samples[strings.TrimSuffix(filepath.Base(path), ".txt")] = string(must(os.ReadFile(path)))
	}
	return samples
}

func formatOutline(name, body string) string {
	t := must(parseText(body))
	var b strings.Builder
	for _, item := range buildOutline(name, t) {
		if item.note == "" {
			fmt.Fprintf(&b, "%d:%s\n", item.line+1, t.line(item.line))
		} else {
			fmt.Fprintln(&b, item.note)
		}
	}
	return b.String()
}

func TestOutlineGolden(t *testing.T) {
	for name, body := range loadOutlineSamples() {
		t.Run(name, func(t *testing.T) {
			got := formatOutline(name, body)
			assertGolden(t, "testdata/outline/"+name+".golden", got)
			assertEqual(t, formatOutline(name, strings.ReplaceAll(body, "\n", "\r\n")), got)
			assertEqual(t, formatOutline(name, strings.ReplaceAll(body, "\n", "\r")), got)
			assertEqual(t, formatOutline(name, strings.TrimSuffix(body, "\n")), got)
		})
	}
}

func TestEnclosingBlock(t *testing.T) {
	samples := loadOutlineSamples()
	for _, c := range []struct {
		name     string
		line     int
		expected string // the three results; line indexes are 0-based
	}{
		{"a.py", 15, "[8] {13 19} true"},
		{"a.py", 10, "[] {4 25} true"},
		{"a.py", 1, "[] {1 2} true"},
		{"a.py", 2, "[] {2 3} true"},
		{"a.go", 4, "[] {3 6} true"},
		{"a.go", 9, "[] {9 24} true"},
		{"a.cs", 12, "[2 6] {10 16} true"},
		{"a.md", 16, "[3 8] {15 17} true"},
		{"missing.go", 8, "[] {6 10} false"},
	} {
		t.Run(fmt.Sprint(c.name, ":", c.line), func(t *testing.T) {
			defs := findDefinitions(c.name, must(parseText(samples[c.name])))
			assertEqual(t, fmt.Sprint(defs.findEnclosingBlock(c.line)), c.expected)
		})
	}
}

func TestUnknownLanguageIsReported(t *testing.T) {
	const body = "function a() {\n  b()\n}\n\nfunction c() {\n  b()\n}\n"
	for name, expectedCount := range map[string]int{"f.unknown": 1, "f.blade.php": 1, "f.js": 0} {
		s := newTestWorkspace(t, Options{})
		s.writeFile(name, body)
		for view, reply := range map[string]fmt.Stringer{
			"outline":    must(s.Read(t.Context(), name, ReadOptions{View: ViewOutline})),
			"block":      must(s.Read(t.Context(), name, ReadOptions{View: ViewBlock, Offset: 2})),
			"grep block": must(s.Grep(t.Context(), "b", GrepOptions{View: ViewBlock})),
		} {
			t.Run(name+"/"+view, func(t *testing.T) {
				assertEqual(t, strings.Count(reply.String(), indentationNote), expectedCount)
			})
		}
	}
}

// TestMissingBracketMovesNoEnd deletes each bracket in turn, and checks that the end of
// every definition is either unchanged or marked uncertain.
func TestMissingBracketMovesNoEnd(t *testing.T) {
	for name, body := range loadOutlineSamples() {
		if !strings.HasPrefix(name, "a.") || !detectLanguage(name).isCode() {
			continue
		}
		ends := map[int32]int32{}
		for _, d := range findDefinitions(name, must(parseText(body))).all {
			if !d.endUncertain {
				ends[d.header] = d.end
			}
		}
		lexer := codeLexer{lang: detectLanguage(name), source: body, separator: '\n'}
		for found := lexer.next(); found != lexemeEOF; found = lexer.next() {
			if found == lexer.separator {
				continue
			}
			malformed := must(parseText(body[:lexer.start] + body[lexer.offset:]))
			for _, d := range findDefinitions(name, malformed).all {
				if end, ok := ends[d.header]; ok && !d.endUncertain && !d.unlisted && d.end != end {
					t.Errorf("%s without the %c on line %d: line %d ends at %d, expected %d", name, found, malformed.lineIndexAt(lexer.start)+1, d.header+1, d.end, end)
				}
			}
		}
	}
}

// checkOutlineInvariants checks the properties that items, the outline of source, and
// the definitions of source must have for any input.
func checkOutlineInvariants(t *testing.T, name string, source *text, items []outlineItem) {
	t.Helper()
	lastDisplayed, lastCovered := -1, -1
	for _, item := range items {
		if annotatesLine := item.note != "" && item.joined; annotatesLine {
			if item.line != lastDisplayed {
				t.Fatalf("note %+v follows line %d", item, lastDisplayed)
			}
		} else if item.line <= lastCovered || item.line >= source.lineCount() {
			t.Fatalf("item %+v follows line %d, in a file of %d lines", item, lastCovered, source.lineCount())
		}
		lastCovered = item.line
		if item.note == "" {
			lastDisplayed = item.line
		}
	}
	if len(items) == 0 && !isBlank(source.body) {
		t.Fatalf("the outline of %d lines is empty", source.lineCount())
	}
	defs := findDefinitions(name, source)
	for line := range source.lineCount() {
		headers, block, _ := defs.findEnclosingBlock(line)
		if !block.contains(line) || block.lo < 0 || block.hi > source.lineCount() {
			t.Fatalf("line %d of %d is in block %v", line, source.lineCount(), block)
		}
		if len(headers) > maxOutlineDepth {
			t.Fatalf("block %v has %d ancestors, expected at most %d", block, len(headers), maxOutlineDepth)
		}
		limit := block.lo
		for _, header := range slices.Backward(headers) {
			if header >= limit {
				t.Fatalf("block %v has ancestors at lines %v", block, headers)
			}
			limit = header
		}
	}
}

// TestOutlineOfExtremeFiles checks the invariants and the memory use for files that repeat
// one token. A quadratic algorithm would exceed the test timeout.
func TestOutlineOfExtremeFiles(t *testing.T) {
	const (
		fileSize           = 200_000
		maxStackSize       = 1 << 20
		bytesPerDefinition = 600 // with its outline items, and the growth of both slices
	)
	defer debug.SetMaxStack(debug.SetMaxStack(maxStackSize)) // unbounded recursion is fatal
	tokens := []string{"a\n", "(", "{\n", "class a {\n", "`${", `"#{`, `"$(`, "=/[", `\'`, "(<a>", "(<a b={", "/* ", " <<'A", "// a\n", "@a\n", "a;", " ", `"${`, `"\(`, "//?><?", `"`}
	for _, name := range []string{"a.go", "a.py", "a.jsx", "a.rs", "a.cpp", "a.rb", "a.sh", "a.md", "a.txt", "a.kt", "a.php", "a.swift"} {
		for _, repeated := range tokens {
			t.Run(fmt.Sprintf("%s/%q", name, repeated), func(t *testing.T) {
				source := must(parseText(strings.Repeat(repeated, fileSize/len(repeated))))
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				items := buildOutline(name, source)
				runtime.ReadMemStats(&after)
				checkOutlineInvariants(t, name, source, items)

				limit := 5 * fileSize
				if repeated != "a\n" { // the others may also allocate per bracket, heredoc or definition
					limit += 25*fileSize + bytesPerDefinition*len(findDefinitions(name, source).all)
				}
				if allocated := int(after.TotalAlloc - before.TotalAlloc); allocated > limit {
					t.Errorf("allocated %d bytes, expected at most %d", allocated, limit)
				}
			})
		}
	}
}

// TestOutlineOfManyBlankLines checks a run of blank lines that is long enough for a
// quadratic algorithm to exceed the test timeout.
func TestOutlineOfManyBlankLines(t *testing.T) {
	const blankLineCount = 2_000_000
	for _, blankLine := range []string{"\n", " \t\r\n"} {
		t.Run(fmt.Sprintf("%q", blankLine), func(t *testing.T) {
			body := "func a() {}\n" + strings.Repeat(blankLine, blankLineCount) + "func b() {}\n"
			assertEqual(t, formatOutline("a.go", body), fmt.Sprintf("1:func a() {}\n%d:func b() {}\n", blankLineCount+2))
		})
	}
}

func FuzzOutline(f *testing.F) {
	for name, body := range loadOutlineSamples() {
		f.Add(name, body)
	}
	f.Add("a.dart", "\"${\n}\n\na") // an unterminated string whose expression spans lines
	f.Fuzz(func(t *testing.T, name, body string) {
		source, err := parseText(body)
		if err != nil {
			return
		}
		checkOutlineInvariants(t, name, source, buildOutline(name, source))
		checkEditSyntax(name, "", source.raw)
		if !source.hasNUL { // otherwise a prefix may be rejected as binary
			middle := source.lineStart(len(source.body) / 2)
			checkEditSyntax(name, source.body[:middle], source.body)
			checkEditSyntax(name, source.body, source.body[:middle]+source.body)
		}
	})
}

func BenchmarkOutline(b *testing.B) {
	samples := loadOutlineSamples()
	samples["sample.go"] = sampleCode(100)
	for _, name := range []string{"sample.go", "a.py", "a.ts", "a.java"} {
		text := must(parseText(strings.Repeat(samples[name], 200)))
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				buildOutline(name, text)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*text.lineCount()), "ns/line")
		})
	}
}
