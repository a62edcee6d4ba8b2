package hashline

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// FuzzIgnore compares the indexed lookup of lastMatch with a linear search.
func FuzzIgnore(f *testing.F) {
	f.Add("*.log\n!keep.log\r\n/build/\na/**/b\n\\#x\\ \n[a-c]*.o.d\n", "a/x/keep.log", false)
	f.Fuzz(func(t *testing.T, content, name string, isDir bool) {
		set := parseIgnoreRules(content, false)
		components := strings.Split(name, "/")
		var expected *ignoreRule
		for i, rule := range set.rules {
			applies := isDir || !rule.dirOnly
			if applies && rule.glob.matches(components) {
				expected = &set.rules[i]
			}
		}
		if got := set.findLastMatch(components, isDir); got != expected {
			t.Errorf("lastMatch(%q, %v) = %+v, expected %+v", name, isDir, got, expected)
		}
		unquoteGitConfigValue(content) // must not panic
	})
}

func TestIgnoreFileWithNULs(t *testing.T) {
	toUTF16WithoutBOM := func(s string) string { return toUTF16("\uFEFF" + s)[2:] }
	for _, c := range []struct {
		name, content string
		expected      []string
	}{
		{"UTF-16 appended to UTF-8", "a\n" + toUTF16WithoutBOM("dist\r\n*.log\r\n个\r\n") + "b\n", []string{"a", "dist", "*.log", "个", "b"}},
		{"UTF-16 with a BOM", toUTF16("\uFEFFdist\r\n上"), []string{"dist", "上"}},
		{"NUL in UTF-8", "a\n*\x00.log\nbb\n\x00c\n", []string{"a", "bb", "c"}},
		{"line feed byte in a UTF-16 character", "a\n" + toUTF16WithoutBOM("*.上\r\nb\r\n"), []string{"a", "b"}},
	} {
		t.Run(c.name, func(t *testing.T) { assertEqual(t, splitRuleLines(c.content), c.expected) })
	}
}

// TestIgnoreRuleBrackets checks that brackets are only a class, as in git.
func TestIgnoreRuleBrackets(t *testing.T) {
	set := parseIgnoreRules("[id]\n", false)
	assertEqual(t, len(set.rules), 1)
	if rule := set.findLastMatch([]string{"[id]"}, false); rule != nil {
		t.Errorf("lastMatch([id]) = %+v, expected nil", rule)
	}
}

// assertDenied checks that d.matches returns expected for each of paths.
func assertDenied(t *testing.T, d *denyList, expected bool, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if got := d.matches(path, false); got != expected {
			t.Errorf("matches(%q) = %v, expected %v", path, got, expected)
		}
	}
}

// resolveNothing is the resolve function of parseDenyList for an empty file system.
func resolveNothing(string) string { return "" }

// FuzzDeny checks that a name is denied in any letter case and with any pattern
// prefix, and that no pattern causes a panic.
func FuzzDeny(f *testing.F) {
	f.Add("[id].Pem", "/r/{a,~/b}/**")
	f.Fuzz(func(t *testing.T, name, pattern string) {
		if d, err := parseDenyList([]string{pattern}, []string{"/r", "/"}, "/", func(s string) string { return s }, true); err == nil {
			d.matches(path.Join("/r", name), false)
		}
		if strings.ContainsAny(name, "/\\\x00\r\n") || strings.Trim(name, ". ") == "" || strings.HasSuffix(name, " ") || len(name) > 255 {
			t.Skip()
		}
		for _, prefix := range []string{"./", "/r/", "~/r/", "../r/", "**/"} {
			d := must(parseDenyList([]string{prefix + escapeGlob(name)}, []string{"/r"}, "/", resolveNothing, false))
			assertDenied(t, d, true, "/r/"+name, "/R/"+strings.ToUpper(name)+"/f")
		}
	})
}

// parseTestDeny parses patterns for two roots: /app, and /home/u/p with its symbolic
// link /link.
func parseTestDeny(patterns ...string) (*denyList, error) {
	return parseDenyList(patterns, []string{"/home/u/p", "/link", "/app"}, "/home/u", func(name string) string {
		if name == "/link" {
			return "/home/u/p"
		}
		if slices.Contains(strings.Fields("/home /home/u /home/u/p /app /etc /etc/ssh /var /var/log /app/var"), name) {
			return name
		}
		return ""
	}, false)
}

func TestDenyPatterns(t *testing.T) {
	for _, c := range []struct{ patterns, denied, allowed string }{
		{"*.{pem,key}|!public.pem", "/app/a/K.PEM|/link/a.key|/x/a.pem|/app/a.pem. |/app/a.pem::$DATA|/app/a:b.pem", "/app/public.pem|/app/pem"},
		{"./x", "/app/x|/link/x/f|/app/x./f", "/app/a/x|/x"},
		{"/private/", "/app/private/f|/private/f", "/app/private|/app/a/private/f"},
		{"/link/s", "/home/u/p/s|/link/s", "/app/s"},
		{"~/p/s", "/home/u/p/s|/link/s", "/app/s"},
		{"~/**/*.pem", "/link/a/b.pem", "/app/b.pem"},
		{"~/", "/link/f", "/app/f"},
		{"../p/a/../s", "/link/s", "/link/a"},
		{"/home/*/p/s", "/link/s", "/link/t"},
		{"/app/s", "/app/s|/app/app/s|/link/app/s", "/link/s"},
		{"/app", "/app/f", "/link/f"},
		{"*.pem|!/app/a.pem", "/app/app/a.pem|/link/a.pem", "/app/a.pem"},
		{"/home/|/home/*|/home/**|/etc|/var/log", "/link/home/f|/app/etc|/app/var/log", "/link/f|/home/u/p/f"},
		{"/*|!/src", "/app/f", "/app/src/f"},
		{"./", "/app/f", "/x"},
		{"app/[id]|{{name}}", "/link/app/[id]/f|/link/app/i|/link/{{name}}", "/link/app/x"},
		{"Secret.|ſ|[[:upper:]]z", "/app/secret|/app/secret.|/app/S|/app/Az", "/app/secrets"},
		{`keys\a|.\.b|*\.c|# x||d` + "\r", "/app/keys/a|/app/.b|/app/a.c|/app/d", "/app/keys/b|/app/# x"},
	} {
		t.Run(c.patterns, func(t *testing.T) {
			d := must(parseTestDeny(strings.Split(c.patterns, "|")...))
			assertDenied(t, d, true, strings.Split(c.denied, "|")...)
			assertDenied(t, d, false, strings.Split(c.allowed, "|")...)
		})
	}
	t.Run("no patterns", func(t *testing.T) { assertDenied(t, must(parseTestDeny()), false, "/app/f") })
	t.Run("roots with a drive and with braces", func(t *testing.T) {
		d := must(parseDenyList([]string{`c:\Proj\.s`, "proj", "/a{b}/t"}, []string{"C:/proj", "/a{b}"}, "", resolveNothing, false))
		assertDenied(t, d, true, "C:/PROJ/.s.", "/a{b}/t")
		assertDenied(t, d, false, "C:/proj/f")
	})
}

func TestInvalidDenyPatterns(t *testing.T) {
	for _, pattern := range []string{"[oops", "a\x00", "*.{pem", `a\`, "!", "/", "../x", "~/x", "~/{p,q}/x", "/etc/ssh/key", "/home/u/other", "/home/u", "D:/x"} {
		t.Run(pattern, func(t *testing.T) {
			_, err := parseTestDeny(pattern)
			assertErrorIs(t, err, ErrInvalid)
		})
	}
	assertDenied(t, must(parseTestDeny("./etc/ssh/key")), true, "/app/etc/ssh/key") // as the error advises
}
