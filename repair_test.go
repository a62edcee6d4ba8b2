package hashline

import (
	"strings"
	"testing"
)

func TestDuplicatedContext(t *testing.T) {
	type change struct {
		lo, hi int // line numbers of the range to replace; if hi is 0, text is appended after line lo
		text   string
	}
	for name, c := range map[string]struct {
		file     string
		edits    []change
		expected string // "" if ErrAmbiguous is expected
	}{
		"repeated closing bracket":                              {"f{ a }", []change{{2, 2, "b }"}}, "f{ b }"},
		"repeated opening bracket":                              {"f{ a }", []change{{2, 2, "f{ b"}}, "f{ b }"},
		"repeated closing bracket in an append":                 {"f{ a }", []change{{2, 0, "b }"}}, "f{ a b }"},
		"two repeated closing brackets in a batch":              {"f{ a } g( b )", []change{{2, 2, "A }"}, {5, 5, "B )"}}, "f{ A } g( B )"},
		"either of two closing brackets could be the duplicate": {"f{ a } g{ b }", []change{{2, 2, "h{ A }"}, {5, 5, "B }"}}, ""},
		"closing bracket balances the new text":                 {"f{ a }", []change{{2, 2, "g{ b }"}}, "f{ g{ b } }"},
		"closing bracket balances another edit":                 {"f{ a b c }", []change{{2, 2, "g{ a"}, {4, 4, "c }"}}, "f{ g{ a b c } }"},
		"replaced range also ends in the bracket":               {"{ { a } }", []change{{3, 4, "b }"}}, "{ { b } }"},
		"another edit replaces the repeated line":               {"a b c", []change{{1, 1, "A b"}, {2, 2, "B"}}, "A b B c"},
		"two repeated lines that are unique in the file":        {"a b c d", []change{{3, 3, "a b C"}}, ""},
		"one repeated line at each end":                         {"a b c", []change{{2, 2, "a B c"}}, ""},
		"two repeated lines that have duplicates in the file":   {"a b c a b", []change{{3, 3, "a b C"}}, ""},
		"one repeated line":                                     {"a b c", []change{{2, 2, "B c"}}, ""},
		"file already has unbalanced brackets":                  {"f{ a } }", []change{{2, 2, "b }"}}, ""},
		"a bracket in a string":                                 {"f( g( a ) )", []change{{3, 3, "h(':)', b )"}}, "f( g( h(':)', b ) ) )"},
		"brackets in a comment":                                 {"/* f{ a } */", []change{{3, 3, "b }"}}, "/* f{ b } } */"},
		"repeated blank lines":                                  {"a _ b _ c", []change{{3, 3, "_ B _"}}, "a _ _ B _ _ c"},
		"append consists only of repeated lines":                {"a b c", []change{{2, 0, "a b"}}, "a b a b c"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", wordsToLines(c.file))
			anchors := s.readAnchors("f")
			var edits []Edit
			for _, e := range c.edits {
				op := map[bool]Op{true: OpAppend, false: OpReplace}[e.hi == 0]
				edits = append(edits, Edit{Op: op, Anchor: anchors[e.lo], End: anchors[e.hi], Lines: strings.Split(strings.TrimSuffix(wordsToLines(e.text), "\n"), "\n"), Repair: true})
			}
			if c.expected == "" {
				assertErrorIs(t, s.tryApply("f", edits...), ErrAmbiguous)
			} else {
				assertEqual(t, s.mustApply("f", edits...).New, wordsToLines(c.expected))
			}
		})
	}
}

func TestElisions(t *testing.T) {
	for line, expected := range map[string]bool{
		"// ... rest unchanged ...": true, "  # ... existing code ...": true, "/* ... */": true, "<!-- rest of the page is the same -->": true,
		"{/* … other fields … */}": true, "// rest of the code here": true, "... rest of function ...": true, "// (remaining cases omitted)": true,
		"// ... more code ...": true, "# code omitted for brevity": true,
		"...": false, "...rest,": false, "// wait for the rest.": false, "// retry, then sleep...": false, "x := 1 // ... rest unchanged": false,
		"# Same as above.": false, "//": false, "---": false,
	} {
		t.Run(line, func(t *testing.T) {
			if isElision(line) != expected {
				t.Errorf("isElision(%q) = %v, expected %v", line, !expected, expected)
			}
		})
	}
}

func TestEscapedTabsNeedEvidence(t *testing.T) {
	for name, c := range map[string]struct{ content, line, expected string }{
		"only leading escapes are repaired": {"\ta\n", `\t\tb(\t)`, "\t\tb(\\t)"},
		"escape before a keyword":           {"\ta\n", `\treturn`, "\treturn"},
		"file is indented with spaces":      {"  a\n", `\tb`, `\tb`},
		"file has a leading backslash":      {"\ta\n\\x\n", `\tb`, `\tb`},
		"TeX command times":                 {"\ta\n", `\times 2`, `\times 2`},
		"TeX command with an argument":      {"\ta\n", `\tcbox{x}`, `\tcbox{x}`},
		"line also contains a real tab":     {"\ta\n", "\\tb\tc", "\\tb\tc"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.content)
			lines := []string{c.line}
			result := s.mustApply("f", Edit{Op: OpPrepend, Lines: lines, Repair: true})
			assertEqual(t, result.New, c.expected+"\n"+c.content)
			assertEqual(t, len(result.Repairs) == 0, c.line == c.expected)
			assertEqual(t, lines, []string{c.line}) // Apply must not modify Edit.Lines
		})
	}
}

func TestChatMarkup(t *testing.T) {
	const fenced = "```go\nx := 1\n```\n"
	for name, c := range map[string]struct {
		path, old, newText string
		expected           error
	}{
		"search marker":                     {"a.md", "a\n", "<<<<<<< SEARCH\nx", ErrAmbiguous},
		"replace marker":                    {"a.go", "a\n", "x\n  >>>>>>> REPLACE ", ErrAmbiguous},
		"file already contains the marker":  {"a.go", ">>>>>>> REPLACE\na\n", ">>>>>>> REPLACE", nil},
		"merge marker":                      {"a.go", "a\n", "<<<<<<< HEAD", nil},
		"code fence":                        {"a.go", "a\n", "\n" + fenced + "\n", ErrAmbiguous},
		"code fence in an unknown language": {"a.lua", "a\n", fenced, ErrAmbiguous},
		"code fence in Markdown":            {"a.md", "a\n", fenced, nil},
		"code fence in a string literal":    {"a.py", "a\n", "s = '''\n" + fenced + "'''", nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile(c.path, c.old)
			assertErrorIs(t, s.tryApply(c.path, asModelEdit(appendEdit(c.newText))), c.expected)
			assertErrorIs(t, s.tryApply(c.path, appendEdit(c.newText)), nil) // without Repair, newText is written verbatim
		})
	}
}
