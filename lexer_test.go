package hashline

import (
	"fmt"
	"strings"
	"testing"
)

func TestCountBrackets(t *testing.T) {
	// Outside its strings and comments, each sample has one unmatched bracket, a (.
	for _, c := range []struct{ name, body string }{
		{"a.go", "f(`\n{\\`, '[', \"\\\"{\" // {\n/* [\n */"},
		{"a.py", "f('''\n{'\n''', r'\\'[', \"a\\\n{\" # {\n, 1 // 2"},
		{"a.js", "f(`{ ${g(`[`, '}')} [`, /[/{]\\[/, a[0] / b[1 / 2], // c\n /{/"},
		{"a.js", "f(n++ / [2 / 3][0], a < b, c > d, x => /{/"},
		{"a.jsx", "f(<p a='{' b={[1]}>it's :) [ http://x {a.map(b => <i>1) {b}</i>)}<br/></p>"},
		{"a.tsx", "f(<T,>(a: T) => [a], <T>(a: T) => { return <A<T> b=\"[\" /> }"},
		{"a.ts", "f(<T>a, n! / [1 / 2]"},
		{"a.rs", "f::<'a>(&'a [u8], '{', '\\'', '\"', r#\"\"{\"#, r\"\\\", \"\n[\" /* /* */ { */"},
		{"a.cpp", "f(R\"x(\n)\" {\n)x\", 1'000, a[1'0], L'{'"},
		{"a.java", "f(\"\"\"\n{ \"\n\"\"\", '['"},
		{"a.cs", "f(@\"\\\", @\"\n\"\"{\", \"\"\"\"\n\"\"\" [\n\"\"\"\""},
		{"a.rb", "f(<<~A, <<'B', %w[{ (], ?{, $', \"#{h[\"{\"]}\", /\\[/ # {\n  {\n  A\n[\nB\n=begin\n{\n=end\n"},
		{"a.sh", "case $# in a) printf \\{ '\\' \"$(b \"[\")\" ${#c} $((1<<n));; esac # {\ncat <<-E <<<x\n{\n\tE\n("},
		{"a.json", `("{"`},
		{"a.txt", "it's (Bob's \"[\" src/* http://x // {\n /* [ */ \"a"},
	} {
		for _, lineEnding := range []string{"\n", "\r\n", "\r"} {
			t.Run(fmt.Sprintf("%s/%q", c.name, lineEnding), func(t *testing.T) {
				source := strings.ReplaceAll(c.body, "\n", lineEnding)
				assertEqual(t, detectLanguage(c.name).countBrackets(source), bracketCount{1, 0, 0})
			})
		}
	}
}
