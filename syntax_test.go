package hashline

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

// checkEditSyntax returns the warnings, one a line, for an edit of the file name from before to after.
func checkEditSyntax(name, before, after string) string {
	old, new := must(parseText(before)), must(parseText(after))
	diff := diffTexts(old, new)
	if len(diff) == 0 {
		return ""
	}
	return strings.Join(checkSyntax(name, old, new, diff), "\n")
}

// A warningCase replaces the first from in body with to. expected is part of the
// warning, or "" if there must be none.
type warningCase struct{ name, body, from, to, expected string }

func runWarningCases(t *testing.T, cases []warningCase) {
	for _, c := range cases {
		t.Run(fmt.Sprintf("%s/%.20q to %.20q", c.name, c.from, c.to), func(t *testing.T) {
			assertContains(t, c.body, c.from)
			got := checkEditSyntax(c.name, c.body, strings.Replace(c.body, c.from, c.to, 1))
			if c.expected == "" {
				assertEqual(t, got, "")
			}
			assertContains(t, got, c.expected)
		})
	}
}

func TestSyntaxWarning(t *testing.T) {
	const (
		code   = "package a\n\nfunc e() {}\n\nfunc f() {\n\tg(1)\n}\n\nconst s = `\nfunc h() {}\nvar v = 1\nvar w = 2\n`\n"
		object = "{\n  \"a\": 1,\n  \"b\": 2\n}\n"
		script = "function f() {\n  if (x) {\n    g()\n  }\n  /* a\n  */\n}\n"
	)
	runWarningCases(t, []warningCase{
		{"a.go", code, "g(1)", `g("}")`, ""},
		{"a.go", code, "g(1)", "g(1", "the file no longer parses as Go (line 6: missing ',' before newline in argument list)"},
		{"a.go", code, "\tg(1)", "//line b.go:90\n\tg(1 2)", "line 7:"},
		{"a.go", code, "package a\n", "", "line 2:"},
		{"a.go", code, "func f", "import \"b\"\nfunc f", "line 5:"},
		{"a.go", code, "v = 1", "v = (", ""},
		{"a.go", code, "v = 1", "v = `x`", "line 11:"},
		{"a.go", code + "}\n", "g(1)", "g(1", ""},
		{"a.go", "", "", "package a\nfunc {\n", "does not parse as Go (line 2:"},
		{"a.go", code + strings.Repeat("\n", maxParsedGoBytes), "g(1)", "g(1", "1 more ( than )"},
		{"a.json", object, "2", "2,", "no longer parses as JSON (line 4:"},
		{"a.json", object, "2", "[]", ""},
		{"a.json", object, object, "", "line 1:"},
		{"a.json", "", "", "{", "does not parse as JSON"},
		{"a.json", "", "", "// a\n{}", "does not parse as JSON"},
		{"b/tsconfig.base.json", object, "2", "2, // c", ""},
		{"tsconfig-base.json", object, "2", "2,", ""},
		{"deno.json", object, "2", "2 // c", ""},
		{"a/.zed/settings.json", object, "2", "2, // c", ""},
		{"package.json", object, "2", "2 // c", "no longer parses as JSON"},
		{"a.ipynb", object, "2", "\"a\nb\"", "no longer parses as JSON (line 3:"},
		{"a.js", "", "", script, ""},
		{"a.js", "", "", script + "{\n", "1 more { than }"},
		{".vscode/launch.json", object, "2", "[", "1 more [ than ]"},
		{"a.js", script, "g()", "g(':)') // 1)", ""},
		{"a.js", script, "(x) {", "(x)", "the file's brackets do not balance: 1 more } than {"},
		{"a.js", script, "*/", "", "unterminated string or comment (near line 5)"},
		{"a.js", script, "  */", "(\n  */", ""},
		{"a.js", script + "}", "g()", "g(", ""},
		{"a.sh", "f() {\ncat <<E\nE\n}\n", "\nE\n", "\n", "unterminated"},
		{"a.md", script, "g()", "g(", ""},
		{"a.yaml", script, "g()", "g(", ""},
		{"a.unknown", script, "g()", "g(", ""},
	})
}

func TestUnterminatedStringWarning(t *testing.T) {
	const (
		python = "def f():\n    \"\"\"Help.\n    More.\n    \"\"\"\n    a = \"x\"\n    return a\n"
		shell  = "a='x'\nb\nc='y'\n"
	)
	runWarningCases(t, []warningCase{
		{"a.py", python, `"x"`, `"x`, "unterminated string or comment (near line 5)"},
		{"a.py", python, `"x"`, `'it's'`, "near line 5"},
		{"a.py", python, `"x"`, `"it's" # don't`, ""},
		{"a.py", python, "More.", "It's more.", ""},
		{"a.py", python, "    \"\"\"\n", "", "near line 2"},
		{"a.py", python + "b = 'y\n", `"x"`, `"x`, ""},
		{"a.py", "", "", "a = 'x", "near line 1"},
		{"a.sh", shell, "'x'", "'x", "near line 1"},
		{"a.kt", "val a = 1\n", "1", `"${b["'"]}"`, ""},
		{"a.rs", "fn f() {}\n", "f()", "f<'a>()", ""},
		{"a.tsx", "f(<p>\n  a\n</p>)\n", "  a", "  it's", ""},
	})
}

func TestConflictMarkerWarning(t *testing.T) {
	const (
		conflict = "<<<<<<< HEAD\nours\n=======\nincoming\n>>>>>>> main\n"
		diff3    = "<<<<<<< HEAD\nours\n||||||| base\n=======\n>>>>>>> main\n"
		heading  = "Summary\n=======\n"
	)
	runWarningCases(t, []warningCase{
		{"a.md", conflict, "<<<<<<< HEAD\n", "", "only part of a merge conflict's markers (line numbers: [2 4])"},
		{"a.md", conflict, "=======\nincoming\n>>>>>>> main\n", "", "[1]"},
		{"a.md", conflict, conflict, "ours\n=======\nincoming\n", "[2]"},
		{"a.md", diff3, diff3, "ours\n||||||| base\n", "[2]"},
		{"a.md", conflict + conflict, conflict, "ours\n", ""},
		{"a.md", conflict, "ours", "other", ""},
		{"a.rst", heading + conflict, conflict, "ours\n", ""},
		{"a.rst", "a\n", "a\n", heading, ""},
		{"a.txt", "", "", conflict, ""},
		{"a.txt", "", "", "a\r\n>>>>>>>\r\n", "[2]"},
	})
}

func TestDetachedDocCommentWarning(t *testing.T) {
	const (
		rust   = "/// Adds one.\nfn inc() {\n}\n"
		java   = "class A {\n  /**\n   * Runs.\n   */\n  void run() {\n    // Start.\n    start();\n  }\n  @Inject B b;\n  int c;\n}\n"
		python = "#!/bin/python\ndef a(): pass\n@route(\n    '/',\n)\ndef b(): pass\n"
		golang = "package a\n\n// F runs.\nfunc F() {}\n"
	)
	runWarningCases(t, []warningCase{
		{"a.rs", rust, "fn inc", "fn dec() {\n}\n\nfn inc", "separates the doc comment or decorator at line 1 from its definition, now at line 5"},
		{"a.rs", rust, "fn inc", "/// More.\n#[cfg(\n    test\n)]\nfn inc", ""},
		{"a.rs", rust, "fn inc() {", "fn inc(\n) {", ""},
		{"a.rs", rust, "///", "fn dec() {}\n///", ""},
		{"A.java", java, "  void run", "  int d;\n  void run", "at line 2 from its definition, now at line 6"},
		{"A.java", java, "  void run", "  @Override\n  void run", ""},
		{"A.java", java, "   * Runs", "   * First.\n   * Runs", ""},
		{"A.java", java, "    start", "    prepare();\n    start", ""},
		{"A.java", java, "  int c", "  int d;\n  int c", ""},
		{"a.py", python, "def b", "def c(): pass\ndef b", "at line 3 from its definition, now at line 7"},
		{"a.py", python, "def b", "@public\ndef b", ""},
		{"a.py", python, "def a", "import b\ndef a", ""},
		{"a.go", golang, "func F", "var v int\n\nfunc F", "at line 3"},
		{"a.md", rust, "fn inc", "text\nfn inc", ""},
	})
}

func TestSyntaxWarningIsOneShortLine(t *testing.T) {
	got := checkEditSyntax("a.go", "", "package `a\n"+strings.Repeat("é\n", 500)+"`")
	if got == "" || len(got) > 250 || strings.Contains(got, "\n") || !utf8.ValidString(got) {
		t.Fatalf("got %q, expected one line of 1 to 250 bytes of valid UTF-8", got)
	}
}

func BenchmarkSyntaxWarning(b *testing.B) {
	body := "package a\n" + sampleCode(100_000)
	old := must(parseText(body))
	new := must(parseText(strings.Replace(body, "Key, 50002)", "Key, 1)", 1)))
	for _, name := range []string{"a.go", "a.js"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				checkSyntax(name, old, new, []lineChange{{kind: changeInserted, old: singleLine(50003), new: singleLine(50003)}})
			}
		})
	}
}
