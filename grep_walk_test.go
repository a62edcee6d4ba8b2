package hashline

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// TestIgnoreRulesAgreeWithGit compares the files searched with those that git
// lists, in random trees.
func TestIgnoreRulesAgreeWithGit(t *testing.T) {
	requireGit(t)
	directories := []string{"a", "b", "build", "a.d", "x y"}
	files := []string{"f", "a.log", "b.log", "a.o", "#c", "!d", "e ", "[x]", "B.LOG", "é", "ab"}
	components := slices.Concat(directories, []string{
		"f", "*", "*", "**", "*.log", "a.*", "?", "??", "[ab]*", "[!a]*", "[a-c].l[[:alpha:]]g", `\#c`, "#c", `\!d`, `e\ `, "e ", `\[x]`, "[", "a**", "*.d", `f\`, "[]x]*", "é",
	})
	for seed := range uint64(60) {
		s, rng := newTestWorkspace(t, Options{}), rand.New(rand.NewPCG(seed, 7))
		s.runGit("", "init", "-q")
		choose := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
		randomDirectory := func() (path string) {
			for range rng.IntN(4) {
				path += choose(directories...) + "/"
			}
			return path
		}
		randomRules := func() string {
			text := choose("", "", bomUTF8)
			for range 1 + rng.IntN(5) {
				rule := choose("", "", "", "!") + choose("", "", "/", "**/") + choose(components...)
				if !strings.HasSuffix(rule, "a**") { // before a slash, a bug in git treats it as a/**
					rule += choose("", "", "", "/", "/"+choose(components...), "/**/"+choose(components...))
				}
				text += strings.ReplaceAll(rule, "a**", "*a**") + choose("\n", "\n", "\r\n", "  \n")
			}
			return text
		}
		for range 60 {
			s.writeFile(randomDirectory()+choose(files...), "text\n")
		}
		for range 5 {
			s.writeFile(randomDirectory()+".gitignore", randomRules())
		}
		s.writeFile(".git/info/exclude", randomRules())
		if seed%3 == 0 {
			s.runGit("", "config", "core.excludesFile", s.writeFile(".git/my ignores", randomRules()))
		}
		expected := strings.FieldsFunc(s.runGit("", "ls-files", "-z", "--others", "--exclude-standard"), func(r rune) bool { return r == 0 })
		assertEqual(t, append([]string{}, s.grepPaths("", GrepOptions{FilesOnly: true})...), expected)

		// In a workspace rooted at a subdirectory, the rules above its root still apply.
		if i := slices.IndexFunc(expected, func(name string) bool { return strings.Contains(name, "/") }); i >= 0 {
			subdirectory, _, _ := strings.Cut(expected[i], "/")
			var expectedInSubdirectory []string
			for _, name := range expected {
				if rest, ok := strings.CutPrefix(name, subdirectory+"/"); ok {
					expectedInSubdirectory = append(expectedInSubdirectory, rest)
				}
			}
			assertEqual(t, (&testWorkspace{t: t, root: s.path(subdirectory)}).reopen(Options{}).grepPaths("", GrepOptions{FilesOnly: true}), expectedInSubdirectory)
		}
	}
}

func TestGrepFileSelection(t *testing.T) {
	s, home := newTestWorkspace(t, Options{Unconfined: true}), newTestWorkspace(t, Options{})
	for name := range strings.FieldsSeq(`a.go a/b.go a/c/d.ts a/x.log a/kept.log a/own.txt global.tmp vendor/v/v.log .hidden .git/HEAD
		.env .env.local .env.example .ssh/key .npmrc nested/.git/HEAD nested/n.log nested/excluded`) {
		s.writeFile(name, "text\n")
	}
	s.writeFile(".gitignore", "*.log\nvendor/\n!.env\n!own.txt\n")
	s.writeFile(".ignore", "own.txt\n!kept.log\n")
	s.writeFile("nested/.git/info/exclude", "/excluded\n")
	t.Setenv("GIT_CONFIG_GLOBAL", home.writeFile("config", "[include]\n\tpath = more\n"))
	home.writeFile("more", fmt.Sprintf("[Core] # note\n excludesFile = %q ; note\n", home.writeFile("ignore", "*.tmp\n")))
	for _, test := range []struct {
		opts     GrepOptions
		expected string
	}{
		{GrepOptions{}, ".env.example .hidden a.go a/b.go a/c/d.ts a/kept.log nested/n.log"},
		{GrepOptions{Path: "./a/"}, "a/b.go a/c/d.ts a/kept.log"},
		{GrepOptions{Path: "vendor"}, "vendor/v/v.log"},
		{GrepOptions{Path: ".env"}, ".env"},
		{GrepOptions{Glob: "*.{go,t{s,xt}}"}, "a.go a/b.go a/c/d.ts"},
		{GrepOptions{Glob: "./*.go"}, "a.go"},
		{GrepOptions{Glob: "c/*", Path: "a"}, "a/c/d.ts"},
		{GrepOptions{Glob: "c/"}, "a/c/d.ts"},
		{GrepOptions{Glob: "a/**/*.go"}, "a/b.go"},
		{GrepOptions{Glob: "!{a,.*}"}, "a.go nested/n.log"},
		{GrepOptions{Glob: "{*.tmp,HEAD,key}", NoIgnore: true}, ".ssh/key global.tmp"},
	} {
		t.Run(fmt.Sprintf("path=%s,glob=%s", test.opts.Path, test.opts.Glob), func(t *testing.T) {
			assertEqual(t, s.grepPaths("text", test.opts), strings.Fields(test.expected))
		})
	}
}

// openHookFS calls onOpen before it opens a file, and fails if that does.
type openHookFS struct {
	*memFS
	onOpen func(name string) error
}

func (c openHookFS) Open(name string) (fs.File, error) {
	if err := c.onOpen(name); err != nil {
		return nil, err
	}
	return c.memFS.Open(name)
}

func TestSearchStopsEarly(t *testing.T) {
	files := newMemFS(nil)
	for i := range 5000 {
		files.setFile(fmt.Sprint("f", i), "text\n")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var openCount atomic.Int32
	w := must(NewWorkspace(".", Options{FS: openHookFS{files, func(name string) error {
		if openCount.Add(1); name == "f0" {
			return fs.ErrNotExist // deleted after it was listed
		} else if name == "f2" {
			cancel()
		}
		return nil
	}}}))
	assertEqual(t, must(w.Grep(t.Context(), "text", GrepOptions{Limit: 1})).Files[0].Path, "f1")
	if count := openCount.Swap(0); count >= 1000 {
		t.Errorf("a search with Limit 1 opened %d files, expected fewer than 1000", count)
	}
	_, err := w.Grep(ctx, "text", GrepOptions{})
	assertErrorIs(t, err, context.Canceled)
	if count := openCount.Load(); count >= 2500 {
		t.Errorf("a canceled search opened %d files, expected fewer than 2500", count)
	}
}

func TestNativeDirectory(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("d/f", "text\n")
	root := must(newNativeDirectory(os.OpenRoot(s.root)))
	defer root.close()
	assertEqual(t, fmt.Sprint(must(root.list())), fmt.Sprint([]dirEntry{{"d", fs.ModeDir}}))
	subdirectory := must(root.openSubdirectory("d"))
	defer subdirectory.close()
	assertEqual(t, string(must(readTextFile(subdirectory.open("f")))), "text\n")
}

func TestPanicInAnFSReachesTheCaller(t *testing.T) {
	for _, panicName := range []string{"d", "d/f"} {
		t.Run(panicName, func(t *testing.T) {
			w := must(NewWorkspace(".", Options{FS: openHookFS{newMemFS(map[string]string{"d/f": "x\n"}), func(name string) error {
				if name == panicName {
					panic("broken")
				}
				return nil
			}}}))
			defer func() { assertEqual(t, recover(), any("broken")) }()
			w.Grep(t.Context(), "x", GrepOptions{})
		})
	}
}

func TestGlobFollowsALinkInItsLiteralPrefix(t *testing.T) {
	s, outside := newTestWorkspace(t, Options{Deny: []string{"private/"}}), newTestWorkspace(t, Options{})
	for name := range strings.FieldsSeq("shared/guides/setup.md shared/guides/x.log docs.md .ssh/key private/f .git/HEAD") {
		s.writeFile(name, "text\n")
	}
	outside.writeFile("f", "text\n")
	s.writeFile("shared/.gitignore", "*.log\n")
	for name, target := range map[string]string{
		"docs": "shared/guides", "keys": ".ssh", "denied": "private", "store": ".git", "out": outside.root, "file": "docs.md", "shared/guides/loop": "..",
	} {
		s.createSymlink(name, target)
	}
	for glob, expected := range map[string]string{
		"docs/**":                           "docs/setup.md",
		"docs/*.md,docs.md":                 "docs.md docs/setup.md",
		"{docs,shared}/**/*.md":             "docs/setup.md",
		"doc*/*.md":                         "",
		"{keys,denied,store,out,file}/**/*": "",
	} {
		assertEqual(t, strings.Join(s.grepPaths("text", GrepOptions{Glob: glob}), " "), expected)
	}
	entries := must(s.Read(t.Context(), ".", ReadOptions{ListFolder: true})).Entries
	assertEqual(t, strings.Join(entries, " "), ".git/ .ssh/ denied docs.md docs/ file keys out shared/ store")
}

func TestSearchByName(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for name := range strings.FieldsSeq("src/Read.md src/a/f src/b/f src/ignored/f lib/f top a,b") {
		s.writeFile(name, "text\n")
	}
	s.writeFile(".gitignore", "ignored\n")
	search := func(opts GrepOptions) string {
		opts.NamesOnly = true
		return must(s.Grep(t.Context(), "", opts)).String()
	}
	assertEqual(t, search(GrepOptions{Glob: "src/*"}), "src/Read.md\n[Use ** in the glob to include the subdirectories src/a/, src/b/.]")
	assertEqual(t, search(GrepOptions{Glob: "src/*.md"}), "src/Read.md")
	assertEqual(t, search(GrepOptions{Glob: "SRC/rEAD.[L-N]*", IgnoreCase: true}), "src/Read.md")
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "read.md", IgnoreCase: true}), nil)
	assertLess(t, len(formatOmittedDirectories(slices.Repeat([]string{"directory/"}, 1000))), maxOmittedNoteBytes)

	assertEqual(t, search(GrepOptions{Path: "a,b"}), "a,b")
	for _, list := range []string{"lib top src/a/f", "lib/, ./top, src/a/f", `["lib","top","src/a/f"]`} {
		_, err := s.Grep(t.Context(), "text", GrepOptions{Path: list})
		assertErrorIs(t, err, ErrInvalid)
		_, glob, _ := strings.Cut(err.Error(), "set glob to ")
		assertEqual(t, s.grepPaths("text", GrepOptions{Glob: glob}), []string{"lib/f", "src/a/f", "top"})
	}
}

func TestTruncatedResultReportsUnreadablePaths(t *testing.T) {
	w := must(NewWorkspace(".", Options{FS: openHookFS{newMemFS(map[string]string{"a": "x\n", "b": "x\nx\n"}), func(name string) error {
		if name == "a" {
			return fs.ErrPermission
		}
		return nil
	}}}))
	assertContains(t, must(w.Grep(t.Context(), "x", GrepOptions{Limit: 1})).String(), "[Skipped: 1 unreadable.]\n[Cut at")
}

// A countingDirectory tracks the number of directories that are open in a traversal.
type countingDirectory struct {
	directory
	openCount, maxOpenCount *int
}

func (d countingDirectory) openSubdirectory(name string) (directory, error) {
	*d.openCount++
	*d.maxOpenCount = max(*d.maxOpenCount, *d.openCount)
	return countingDirectory{must(d.directory.openSubdirectory(name)), d.openCount, d.maxOpenCount}, nil
}

func (d countingDirectory) close() {
	*d.openCount--
	d.directory.close()
}

func TestSearchKeepsFewDirectoriesOpen(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for i := range 150 {
		s.writeFile(fmt.Sprintf("pkg%d/src/main/a.go", i), "text\n")
	}
	paginator := newGrepPaginator(s.Workspace, must(s.newGrepQuery(t.Context(), "text", GrepOptions{})))
	dir, path, err := s.openSearchPath(t.Context(), ".")
	mustSucceed(err)
	openCount, maxOpenCount := 1, 1
	mustSucceed(paginator.addTree(t.Context(), countingDirectory{dir, &openCount, &maxOpenCount}, path))
	assertEqual(t, [2]int{paginator.matchCount, openCount}, [2]int{150, 0})
	assertLess(t, maxOpenCount, 40)
}

// TestFSIsReadConcurrently blocks the calls for nested directories, and then those for
// files, until 16 of them are in progress.
func TestFSIsReadConcurrently(t *testing.T) {
	const count = 16
	files, barriers := newMemFS(nil), map[string]*sync.WaitGroup{"src": {}, "f": {}}
	arrivals := map[string]func(){}
	for i := range count {
		files.setFile(fmt.Sprint(i, "/src/f"), "text\n")
		for _, name := range []string{fmt.Sprint(i, "/src"), fmt.Sprint(i, "/src/f")} {
			barrier := barriers[path.Base(name)]
			barrier.Add(1)
			arrivals[name] = sync.OnceFunc(func() { barrier.Done(); barrier.Wait() })
		}
	}
	w := must(NewWorkspace(".", Options{FS: openHookFS{files, func(name string) error {
		if arrive := arrivals[name]; arrive != nil {
			arrive()
		}
		return nil
	}}}))
	assertEqual(t, must(w.Grep(t.Context(), "text", GrepOptions{})).Matches, count)
}

// BenchmarkSearchWithLatency searches 436 files in 124 directories of an FS whose Open takes 20 ms.
func BenchmarkSearchWithLatency(b *testing.B) {
	files := newMemFS(nil)
	for i := range 436 {
		files.setFile(fmt.Sprintf("pkg%d/src/main/f%d.go", i%41, i), sampleCode(100))
	}
	var openCount atomic.Int64
	slowFS := openHookFS{files, func(string) error {
		openCount.Add(1)
		time.Sleep(20 * time.Millisecond)
		return nil
	}}
	for _, pattern := range []string{"absent", "handle11"} {
		b.Run(pattern, func(b *testing.B) {
			for b.Loop() {
				must(must(NewWorkspace(".", Options{FS: slowFS})).Grep(b.Context(), pattern, GrepOptions{MaxBytes: DefaultMaxBytes}))
			}
			b.ReportMetric(float64(openCount.Swap(0))/float64(b.N), "calls/op")
		})
	}
}

func TestSearchThroughALinkAppliesTheGuardsToItsName(t *testing.T) {
	s := newTestWorkspace(t, Options{Deny: []string{"alias/denied"}})
	for _, name := range []string{"dotfiles/docker/config.json", "dotfiles/docker/denied", "dotfiles/docker/other"} {
		s.writeFile(name, "text\n")
	}
	for _, link := range []string{".docker", "alias"} {
		s.createSymlink(link, filepath.Join("dotfiles", "docker"))
	}
	for _, opts := range []GrepOptions{{Path: ".docker"}, {Glob: ".docker/*"}} {
		assertEqual(t, s.grepPaths("text", opts), []string{".docker/denied", ".docker/other"})
	}
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "alias/*"}), []string{"alias/config.json", "alias/other"})
	assertEqual(t, must(s.Read(t.Context(), "alias", ReadOptions{ListFolder: true})).Entries, []string{"config.json", "other"})
}

func TestListingDoesNotRequestAccessToLinkTargets(t *testing.T) {
	s := newTestWorkspace(t, Options{AllowOutside: func(_ context.Context, path string, _ bool) error {
		t.Errorf("AllowOutside was called for %s", path)
		return nil
	}})
	s.createSymlink("link", t.TempDir())
	assertEqual(t, must(s.Read(t.Context(), ".", ReadOptions{ListFolder: true})).Entries, []string{"link"})
}

func TestSpaceInAnExistingDirectoryDoesNotSeparateGlobs(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"v1.2 notes/a.md", "notes/b.md", "c.go"} {
		s.writeFile(name, "text\n")
	}
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "v1.2 notes/*.md"}), []string{"v1.2 notes/a.md"})
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "c.go notes/*.md"}), []string{"c.go", "notes/b.md"})
}
