package hashline

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzGlob compares globs with path.Match on the syntax that they share, and checks
// that a filter never skips a directory that contains a match.
func FuzzGlob(f *testing.F) {
	for _, seed := range [][2]string{{"*.{go,s}", "a/b.go"}, {"a/**/[!x]?", "a/b/cd"}, {"![[:alpha:]-]\\*", "a*"}, {"./a/", "a/b"}, {"a/[id]/*, *.ts", "a/[id]/p"}, {"a*/[b-d]", "ax/c"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		filter, err := parseGlobFilter(pattern)
		components := strings.Split(name, "/")
		if err != nil || filter == nil || slices.Contains(components, "") {
			t.Skip()
		}
		got := filter.matches(components, false)
		for n := 1; n < len(components) && got && len(filter.exclude) == 0; n++ {
			if !filter.matches(components[:n], true) {
				t.Errorf("%q matches %q, but skips the directory %q", pattern, name, components[:n])
			}
		}
		assertEqual(t, filter.intersect(filter).matches(components, false), got)
		for _, g := range filter.include {
			for n := 1; n < len(components); n++ {
				matchesRemainder := func(suffix glob) bool { return suffix.matches(components[n:]) }
				assertEqual(t, slices.ContainsFunc(g.relativeTo(components[:n]), matchesRemainder), g.matches(components))
			}
		}
		if sharedSyntax := regexp.MustCompile(`^[a-z*?]+(/[a-z*?]+)+$`); sharedSyntax.MatchString(pattern) &&
			!strings.Contains(pattern, "**") && len(name) == utf8.RuneCountInString(name) {
			assertEqual(t, got, must(path.Match(pattern, name)))
		}
	})
}

// filterPaths returns the members of paths, a |-separated list, that a directory
// walk with filter f reaches.
func filterPaths(f *globFilter, paths string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(paths, "|"), func(name string) bool {
		components := strings.Split(name, "/")
		for n := 1; n <= len(components); n++ {
			if !f.matches(components[:n], n < len(components)) {
				return true
			}
		}
		return false
	}), "|")
}

func TestGlobFilter(t *testing.T) {
	for _, c := range []struct{ glob, searchDir, expected, excluded string }{
		{"app/[id]/*.tsx", "", "app/[id]/p.tsx|app/i/p.tsx", "app/id/p.tsx"},
		{"[[...slug]]/[...a].{ts,js}", "", "[[...slug]]/[...a].ts", "[...slug]/[...a].ts"},
		{`\[id]`, "", "[id]", "i"},
		{"*.js,*.ts", "", "a.js|b/c.ts", "a.go"},
		{"src/*.{c,h}, *.md,", "", "src/a.h|b/c.md", "a.c"},
		{"a, b.txt", "", "a, b.txt|b.txt", "c.txt"},
		{`a\,b,[,]`, "", "a,b|,", "a|b"},
		{"!*_test.go,*.go", "", "a.go", "a_test.go|b.ts"},
		{"!{*.js,*.ts}", "", "a.go", "a.js|b.ts"},
		{"*.go  *.{ts,tsx} !a.*", "", "b.go|c/b.tsx", "a.go|b.js"},
		{"a/* b/** c/ d.go", "", "a/x|b/y/z|c/x|d.go", "a/x/y|e"},
		{"my docs/*.md", "", "my docs/a.md", "my|docs/a.md"},
		{"* copy.txt,Part *.md", "", "a copy.txt|Part 1.md", "a.txt|a.md"},
		{"!*.js, !*.ts", "", "a.go", "a.js|b.ts"},
		{"*.ts,!*.d.ts,!gen", "", "a.ts", "a.d.ts|gen/a.ts|a.js"},
		{"src/*.go", "./src/", "a.go|src/a.go", "b/a.go"},
		{"!src/*_test.go", "src", "a.go", "a_test.go"},
		{"src/**/*.go", "src/a", "a.go|b/c.go", "a.c"},
		{"*/a.go", "src", "b/a.go", "a.go"},
		{"/r/[id]/src/*.go", "/r/[id]", "src/a.go", "a.go"},
		{"/r/a/*.go,/r/b/", "/r", "a/a.go|b/c/d", "c/a.go"},
		{"/r/src2/*.go", "/r/src", "", "a.go"},
		{"C:/r/*.go", "C:/r", "a.go", "b/a.go"},
	} {
		t.Run(c.glob, func(t *testing.T) {
			filter := must(parseGlobFilter(c.glob)).relativeTo(c.searchDir)
			assertEqual(t, filterPaths(filter, strings.TrimPrefix(c.expected+"|"+c.excluded, "|")), c.expected)
		})
	}
}

func TestGlobFilterIntersection(t *testing.T) {
	const paths = "a.go|a.ts|b/a.go"
	var nilFilter *globFilter
	srcFiles, goFiles := must(parseGlobFilter("src/*")), must(parseGlobFilter("*.go"))
	assertEqual(t, filterPaths(goFiles.intersect(srcFiles).relativeTo("src"), paths), "a.go")
	assertEqual(t, filterPaths(nilFilter.intersect(goFiles).intersect(nilFilter), paths), "a.go|b/a.go")
	assertEqual(t, filterPaths(nilFilter.intersect(nilFilter).relativeTo("src"), paths), paths)
}

func TestSplitGlob(t *testing.T) {
	for path, expected := range map[string][2]string{
		"src/a.go": {"src/a.go", ""}, "src/*.go": {"src", "./*.go"}, "*.go": {".", "*.go"}, "./*.go": {".", "./*.go"},
		"/r/app/[id]/p": {"/r/app", "./[id]/p"}, "/*": {"/", "./*"}, "C:/a?": {"C:/", "./a?"}, "a/{b/c,d}": {"a", "./{b/c,d}"},
		"a/*.js,b/*.ts": {".", "a/*.js,b/*.ts"}, "a,b/*": {"a,b", "./*"},
	} {
		t.Run(path, func(t *testing.T) {
			dir, pattern := splitGlob(path)
			assertEqual(t, [2]string{dir, pattern}, expected)
		})
	}
}

func TestTypeFilter(t *testing.T) {
	const paths = "a.go|a.ts|b/a.tsx|a.rs|Makefile|a.zig|a.Xyz"
	for name, expected := range map[string]string{
		"go": "a.go", "TypeScript": "a.ts|b/a.tsx", ".ts": "a.ts", "*.rs": "a.rs", "rust, go": "a.go|a.rs", "make": "Makefile",
		"Zig": "a.zig", ".Xyz": "a.Xyz", ".[": "", "": paths,
	} {
		t.Run(name, func(t *testing.T) {
			assertEqual(t, filterPaths(must(parseTypeFilter(name)), paths), expected)
		})
	}
	assertErrorIs(t, discardValue(parseTypeFilter("go,function")), ErrInvalid)
}
