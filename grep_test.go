package hashline

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestTruncatedResultsArePrefixes(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for i := range 150 {
		s.writeFile(fmt.Sprintf("%d/%d", i%7, i), sampleCode(i))
	}
	for _, context := range []int{0, 2} {
		whole := must(s.Grep(t.Context(), "return", GrepOptions{Context: context}))
		for _, opts := range []GrepOptions{{Limit: 1}, {Limit: 777}, {Limit: whole.Matches - 1}, {MaxBytes: 500}, {MaxBytes: 20_000}} {
			opts.Context = context
			t.Run(fmt.Sprintf("context=%d,limit=%d,maxBytes=%d", context, opts.Limit, opts.MaxBytes), func(t *testing.T) {
				for _, s := range []*testWorkspace{s, s.reopen(Options{})} {
					page := must(s.Grep(t.Context(), "return", opts))
					rows, summary, _ := strings.Cut(page.String(), "[Cut at")
					if !page.Cut || summary == "" {
						t.Errorf("Cut is %t and the summary is %q, expected a truncated result", page.Cut, summary)
					}
					assertEqual(t, rows, whole.String()[:len(rows)])
					assertEqual(t, strings.Count(rows, "\n>"), page.Matches)
					if size := len(page.String()); page.Matches != opts.Limit && size > opts.MaxBytes {
						t.Errorf("got %d matches in %d bytes", page.Matches, size)
					}
				}
			})
		}
		if page := must(s.Grep(t.Context(), "return", GrepOptions{Limit: whole.Matches})); page.Cut {
			t.Errorf("Limit %d equals the match count, but the result is truncated after %d", whole.Matches, page.Matches)
		}
	}
}

func TestGrepAnchorsAreAcceptedByApply(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	long := strings.Repeat("é", 2000) + " pin"
	s.writeFile("cr", "a\rpin\r")
	s.writeFile("latin", "pin \xe9\n")
	s.writeFile("long", long+"\n")
	s.writeFile("utf16", toUTF16("\uFEFFa\r\npin\r\n"))
	var texts []string
	for _, f := range must(s.Grep(t.Context(), `pin\b`, GrepOptions{MaxBytes: 9000})).Files {
		row := f.Rows()[0]
		texts = append(texts, row.Text)
		s.mustApply(f.Path, Edit{Op: OpDelete, Anchor: row.Anchor})
	}
	assertEqual(t, texts, []string{"pin", "pin \xe9", long, "pin"})
	assertEqual(t, s.grepPaths("pin", GrepOptions{}), nil)
}

func TestEveryMatchIsOnSomePageDespiteLongContext(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	long := strings.Repeat("x", 400)
	s.writeFile("f.py", strings.Repeat("class A"+long+":\n def f"+long+"():\n"+strings.Repeat("  "+long+"\n", 12)+"  needle\n", 2))
	for _, opts := range []GrepOptions{{Context: 10, MaxBytes: 4000}, {View: ViewBlock, MaxBytes: 1000}} {
		matchCount := 0
		for opts.Offset = 1; opts.Offset > 0; {
			page := must(s.Grep(t.Context(), "needle", opts))
			matchCount += strings.Count(page.String(), "needle")
			opts.Offset = page.Next
		}
		assertEqual(t, matchCount, 2)
	}
}

func TestEveryGrepPageMakesProgress(t *testing.T) {
	longPath := strings.Repeat(strings.Repeat("d", 99)+"/", 4) + "f"
	content := "a\nneedle " + strings.Repeat("x", 3000) + "\nb\nneedle\n"
	files := newMemFS(map[string]string{"a": content, longPath: content, "z": content})
	w := must(NewWorkspace(".", Options{FS: files}))
	for name, test := range map[string]struct {
		opts     GrepOptions
		item     string // occurs once for each match on a page
		expected int
	}{
		"rows":     {GrepOptions{}, ":needle", 6},
		"context":  {GrepOptions{Context: 2}, "\n>", 6},
		"block":    {GrepOptions{View: ViewBlock}, "\n>", 6},
		"one file": {GrepOptions{Path: longPath}, ":needle", 2},
		"count":    {GrepOptions{View: ViewCount}, ": 2\n", 3},
	} {
		for _, maxBytes := range []int{1, 300, 350, 700, 1000} {
			t.Run(fmt.Sprint(name, "/", maxBytes), func(t *testing.T) {
				opts, total := test.opts, 0
				for opts.Offset, opts.MaxBytes = 1, maxBytes; opts.Offset > 0 && total <= test.expected; {
					page := must(w.Grep(t.Context(), "needle", opts))
					count := strings.Count(page.String(), test.item)
					if count == 0 {
						t.Fatalf("the page at offset %d has no match:\n%s", opts.Offset, page)
					}
					assertLess(t, len(page.String()), max(maxBytes, 250+len(page.Files[0].Path))+1)
					total, opts.Offset = total+count, page.Next
				}
				assertEqual(t, total, test.expected)
			})
		}
	}
}

// TestFileChangedAfterScanIsRescanned changes a file between its scan and the
// ledger update.
func TestFileChangedAfterScanIsRescanned(t *testing.T) {
	for name, test := range map[string]struct {
		content  string
		expected []string
	}{
		"more matches": {"needle 1\nb\nneedle 2\n", []string{"needle 1", "needle 2"}},
		"no match":     {"b\n", nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", "a\nneedle\n")
			paginator := newGrepPaginator(s.Workspace, must(s.newGrepQuery(t.Context(), "needle", GrepOptions{Path: "f"})))
			mustSucceed(paginator.addPath(t.Context()))
			s.writeFile("f", test.content)
			s.readAnchors("f")

			result := must(paginator.buildResult(t.Context()))
			var texts []string
			for _, file := range result.Files {
				for _, row := range file.Rows() {
					texts = append(texts, row.Text)
					s.mustApply("f", Edit{Op: OpDelete, Anchor: row.Anchor})
				}
			}
			assertEqual(t, texts, test.expected)
			assertEqual(t, result.Matches, len(test.expected))
			assertEqual(t, s.readFile("f"), "b\n")
		})
	}
}

// formatRowNumbers returns the mark and the line number of each row of result.
func formatRowNumbers(result *GrepResult) string {
	var rows []string
	for _, file := range result.Files {
		for _, row := range file.Rows() {
			rows = append(rows, strings.TrimSpace(fmt.Sprintf("%c%d", row.Mark, row.Anchor.Line)))
		}
	}
	return strings.Join(rows, " ")
}

func TestGrepMatchOptions(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f.py", "@cache\r\ndef load():\r\n    pass\r\n\r\n@cache\r\nclass éload:\r\n    pass")
	for _, test := range []struct {
		pattern  string
		opts     GrepOptions
		expected string
	}{
		{`@cache\ndef `, GrepOptions{Multiline: true}, ">1 >2"},
		{`:\s+pass$`, GrepOptions{Multiline: true, Offset: 2, Limit: 2}, ">3 >6"},
		{`pass\n`, GrepOptions{Multiline: true, Context: 1}, "2 >3 4"},
		{`^$`, GrepOptions{Multiline: true}, ">4"},
		{`\z`, GrepOptions{Multiline: true}, ">7"},
		{`\):\n *p`, GrepOptions{Multiline: true, View: ViewBlock}, "1 >2 >3"},
		{`load`, GrepOptions{WholeWord: true}, ">2"},
		{`@CACHE`, GrepOptions{WholeWord: true, Literal: true, IgnoreCase: true}, ">1 >5"},
		{`cla|pass`, GrepOptions{WholeWord: true}, ">3 >7"},
		{`^$`, GrepOptions{After: 2}, ">4 5 6"},
		{`^$`, GrepOptions{Before: 2}, "2 3 >4"},
		{`^$`, GrepOptions{Before: 3, Context: 1}, "1 2 3 >4 5"},
		{`^$`, GrepOptions{Type: "go"}, ""},
	} {
		t.Run(test.pattern, func(t *testing.T) {
			assertEqual(t, formatRowNumbers(must(s.Grep(t.Context(), test.pattern, test.opts))), test.expected)
		})
	}
	assertEqual(t, must(s.Grep(t.Context(), `:\s+pass`, GrepOptions{Multiline: true, View: ViewCount})).Matches, 2)
	for pattern, hasHint := range map[string]bool{`@cache\s+def`: true, `x\ny`: true, `x[^y]`: true, `x\w.*`: false, `\\n`: false} {
		assertEqual(t, strings.Contains(must(s.Grep(t.Context(), pattern, GrepOptions{})).String(), "multiline"), hasHint)
	}

	s.writeFile("large", strings.Repeat("a\n", firstSegmentSize/2)+"b\n")
	assertEqual(t, must(s.Grep(t.Context(), `a\nb`, GrepOptions{Multiline: true})).Matches, 2)
	_, err := s.Grep(t.Context(), `def.*\<(.*)`, GrepOptions{Multiline: true})
	assertErrorIs(t, err, errAmbiguousMatch)
	assertContains(t, err.Error(), "f.py")
}

var benchPatterns = []struct{ name, pattern string }{
	{"rare", `ErrUnexpectedEOF`},
	{"common", `return`},
	{"none", `quixoticZebra`},
	{"fold", `(?i)deadline`},
	{"fold-ks", `(?i)socket`},
	{"word", `\bctx\b`},
	{"alternation", `TODO|FIXME|XXX|BUG`},
	{"fold-alternation", `(?i)timeout|cancel|retry`},
	{"prefix", `^func \(\w+ \*\w+\) Close\(`},
	{"inner", `\w+Error\(`},
	{"classes", `[A-Z]{3}[a-z]+[0-9]`},
	{"digits", `[0-9]{3}-[0-9]{4}`},
	{"no-literal", `[a-z]{12}[A-Z]\d{3}`},
	{"every-line", `.`},
}

// BenchmarkGrep times Grep and String against ripgrep, which must be on the
// PATH, and prints the line counts, to check that both find the same number of lines. The trees are Go's src and its
// net directory, or $HASHLINE_BENCH_TREE; the large file is all of that Go code.
func BenchmarkGrep(b *testing.B) {
	src := findGoSource()
	for _, tree := range [][2]string{{"large", cmp.Or(os.Getenv("HASHLINE_BENCH_TREE"), src)}, {"small", filepath.Join(src, "net")}, {"file", ""}} {
		b.Run(tree[0], func(b *testing.B) {
			target := "."
			if tree[0] == "file" {
				tree[1], target = writeLargeFile(b, src), "all"
			}
			var logRatioSum float64
			for _, p := range benchPatterns {
				var result *GrepResult
				times := measureMedians(func() {
					w := must(NewWorkspace(tree[1], Options{}))
					defer w.Close()
					result = must(w.Grep(b.Context(), p.pattern, GrepOptions{Path: target}))
					sink += len(result.String())
				}, func() { newRipgrepCommand(b, tree[1], p.pattern, target).Run() })
				hashlineTime, ripgrepTime := times[0], times[1]
				listing := newRipgrepCommand(b, tree[1], p.pattern, target)
				listing.Args = append(listing.Args, "--no-heading")
				out, _ := listing.Output()
				logRatioSum += math.Log(float64(hashlineTime) / float64(ripgrepTime))
				fmt.Printf("%-6s %-17s %8d lines (rg %8d) %8.1f ms  rg %8.1f ms  %.2f\n", tree[0], p.name,
					result.Matches, bytes.Count(out, []byte("\n")), hashlineTime.Seconds()*1e3, ripgrepTime.Seconds()*1e3, float64(hashlineTime)/float64(ripgrepTime))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(math.Exp(logRatioSum/float64(len(benchPatterns))), "x-ripgrep")
		})
	}
}

// newRipgrepCommand returns a command that searches the same files as Grep, or skips b if
// ripgrep is not on the PATH. By default its output goes to the null device, which favors it.
func newRipgrepCommand(b *testing.B, dir, pattern, target string) *exec.Cmd {
	cmd := exec.Command("rg", "--no-config", "-n", "--heading", "--hidden", "--no-require-git", "-g", "!.git", "-e", pattern, target)
	if cmd.Dir = dir; cmd.Err != nil {
		b.Skip(cmd.Err)
	}
	return cmd
}

// measureMedians times the functions alternately, for at least one second and 7 runs each.
func measureMedians(functions ...func()) (medians []time.Duration) {
	times := make([][]time.Duration, len(functions))
	for begin := time.Now(); len(times[0]) < 7 || time.Since(begin) < time.Second; {
		for i, run := range functions {
			start := time.Now()
			run()
			times[i] = append(times[i], time.Since(start))
		}
	}
	for _, durations := range times {
		slices.Sort(durations)
		medians = append(medians, durations[len(durations)/2])
	}
	return medians
}

// findGoSource returns the src directory of the Go installation.
func findGoSource() string {
	return filepath.Join(strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output()))), "src")
}

// writeLargeFile concatenates the Go files under tree into a file named "all", and
// returns its directory.
func writeLargeFile(b *testing.B, tree string) string {
	var all []byte
	mustSucceed(filepath.WalkDir(tree, func(path string, d fs.DirEntry, err error) error {
		if d.Type().IsRegular() && strings.HasSuffix(path, ".go") && !strings.Contains(path, "testdata") {
			all = append(all, must(os.ReadFile(path))...)
		}
		return err
	}))
	return filepath.Dir(newTestWorkspace(b, Options{}).writeFile("all", string(all)))
}
