package hashline

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

var benchmarkSizes = []int{200, 2000, 100_000, 1_000_000}

// sink accumulates results so that the compiler cannot eliminate the benchmarked calls.
var sink int

func forEachSize(b *testing.B, f func(b *testing.B, lineCount int)) {
	for _, lineCount := range benchmarkSizes {
		b.Run(fmt.Sprint(lineCount), func(b *testing.B) { f(b, lineCount) })
	}
}

// compareTimings calls baseline and work alternately. It reports the mean duration of work
// and the ratio of work to baseline. prepare, if not nil, runs untimed before each call.
func compareTimings(b *testing.B, prepare, baseline, work func()) {
	var durations [2]time.Duration
	for b.Loop() {
		for i, f := range []func(){baseline, work} {
			if prepare != nil {
				prepare()
			}
			start := time.Now()
			f()
			durations[i] += time.Since(start)
		}
	}
	b.ReportMetric(float64(durations[1].Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(durations[1])/float64(durations[0]), "x-baseline")
}

// sampleFile returns lineCount lines of the file $HASHLINE_BENCH_FILE, repeated as needed.
// If that file is unreadable, it returns sampleCode(lineCount).
func sampleFile(lineCount int) string {
	content, err := os.ReadFile(os.Getenv("HASHLINE_BENCH_FILE"))
	if err != nil {
		return sampleCode(lineCount)
	}
	sourceLines := strings.SplitAfter(string(content), "\n")
	return strings.Join(slices.Repeat(sourceLines[:len(sourceLines)-1], lineCount/(len(sourceLines)-1)+1)[:lineCount], "")
}

func (s *testWorkspace) readAll(name string) {
	sink += len(must(s.Read(s.t.Context(), name, ReadOptions{})).String())
}

func (s *testWorkspace) resetLedger() { s.ledger = ledger{store: s.ledger.store} }

func readAndSplit(path string) { sink += len(strings.Split(string(must(os.ReadFile(path))), "\n")) }

// rewriteFile performs the minimum I/O of an atomic edit of path: read, write, fsync and rename.
func rewriteFile(path string) {
	content := must(os.ReadFile(path))
	f := must(os.Create(path + ".tmp"))
	must(f.Write(content))
	mustSucceed(f.Sync())
	mustSucceed(f.Close())
	mustSucceed(os.Rename(path+".tmp", path))
}

// BenchmarkRead measures an uncached read of a whole file. The baseline is os.ReadFile and strings.Split.
func BenchmarkRead(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s := newTestWorkspace(b, Options{})
		path := s.writeFile("f", sampleFile(lineCount))
		compareTimings(b, s.resetLedger, func() { readAndSplit(path) }, func() { s.readAll("f") })
	})
}

// BenchmarkReadSparse measures an uncached read with sparse anchors. The baseline is one with an anchor on every line.
func BenchmarkReadSparse(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s := newTestWorkspace(b, Options{})
		sparse := s.reopen(Options{SparseAnchors: true})
		s.writeFile("f", sampleFile(lineCount))
		compareTimings(b, func() { s.resetLedger(); sparse.resetLedger() }, func() { s.readAll("f") }, func() { sparse.readAll("f") })
	})
}

// BenchmarkReadShifted measures a read after an edit has shifted every line.
// The baseline is an uncached read.
func BenchmarkReadShifted(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s, content := newTestWorkspace(b, Options{}), sampleFile(lineCount)
		uncached := s.reopen(Options{})
		compareTimings(b, func() {
			s.resetLedger()
			uncached.resetLedger()
			s.writeFile("f", content)
			s.readAll("f")
			s.mustApply("f", prependEdit("// new"))
		}, func() { uncached.readAll("f") }, func() { s.readAll("f") })
	})
}

// BenchmarkReadPage measures an uncached read of 50 lines. The baseline is os.ReadFile and strings.Split.
func BenchmarkReadPage(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s := newTestWorkspace(b, Options{})
		path := s.writeFile("f", sampleFile(lineCount))
		compareTimings(b, s.resetLedger, func() { readAndSplit(path) }, func() {
			must(s.Read(b.Context(), "f", ReadOptions{Offset: lineCount / 2, Limit: 50}))
		})
	})
}

// BenchmarkUnchanged measures a one-line read of an unchanged file that the ledger has cached.
// The baseline is os.ReadFile and a string comparison.
func BenchmarkUnchanged(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s, content := newTestWorkspace(b, Options{}), sampleFile(lineCount)
		path := s.writeFile("f", content)
		s.readAll("f")
		compareTimings(b, nil, func() { panicUnless(string(must(os.ReadFile(path))) == content) }, func() {
			must(s.Read(b.Context(), "f", ReadOptions{Limit: 1}))
		})
	})
}

func panicUnless(isUnchanged bool) {
	if !isUnchanged {
		panic("the file has changed")
	}
}

// oneLineEditor returns a function that replaces the given line of the file name
// with different text on each call.
func (s *testWorkspace) oneLineEditor(name string, line int) func() {
	anchor, editCount := s.readAnchors(name)[line], 0
	return func() {
		editCount++
		result := s.mustApply(name, replaceEdit(anchor, fmt.Sprint("\tcount = ", editCount)))
		sink += len(result.String())
		anchor = result.Diff[slices.IndexFunc(result.Diff, func(r Row) bool { return r.Mark == '+' })].Anchor
	}
}

// BenchmarkApply measures a one-line edit. The baseline is rewriteFile.
func BenchmarkApply(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s := newTestWorkspace(b, Options{})
		path := s.writeFile("f", sampleFile(lineCount))
		compareTimings(b, nil, func() { rewriteFile(path) }, s.oneLineEditor("f", lineCount/2))
	})
}

// compareWithOneEdit measures the batch that buildEdits returns, in a file with the given content.
// The baseline is a one-line edit of the same file.
func compareWithOneEdit(b *testing.B, content string, opts Options, buildEdits func(anchors []Anchor) []Edit) {
	s := newTestWorkspace(b, opts)
	var singleEdit Edit
	var batch []Edit
	compareTimings(b, func() {
		s.resetLedger()
		s.writeFile("f", content)
		anchors := s.readAnchors("f")
		singleEdit, batch = replaceEdit(anchors[500], "one"), buildEdits(anchors)
		runtime.GC()
	}, func() { s.mustApply("f", singleEdit) }, func() { s.mustApply("f", batch...) })
}

func BenchmarkBatchOf1000(b *testing.B) {
	compareWithOneEdit(b, sampleFile(100_000), Options{}, func(anchors []Anchor) (edits []Edit) {
		for i := 1; i < len(anchors); i += 100 {
			edits = append(edits, replaceEdit(anchors[i], fmt.Sprint("first ", i), "second"))
		}
		return edits
	})
}

func BenchmarkReplaceAll100000(b *testing.B) {
	for name, content := range map[string]string{
		"every line":       strings.Repeat("\ttotal = add(total, oldName[i])\n", 100_000),
		"every other line": strings.Repeat("\ttotal = add(oldName, oldName[i])\n\ti++ // and on to the next one\n", 50_000),
	} {
		b.Run(name, func(b *testing.B) {
			compareWithOneEdit(b, content, Options{MaxBytes: DefaultMaxBytes}, func([]Anchor) []Edit {
				return []Edit{{Op: OpReplace, OldText: "oldName", Lines: []string{"newerName"}, All: true}}
			})
		})
	}
}

// BenchmarkApplyMemory reports the bytes that an edit allocates with an empty ledger,
// as a multiple of the file size.
func BenchmarkApplyMemory(b *testing.B) {
	forEachSize(b, func(b *testing.B, lineCount int) {
		s, content := newTestWorkspace(b, Options{}), sampleFile(lineCount)
		var before, after runtime.MemStats
		for b.Loop() {
			s.resetLedger()
			s.writeFile("f", content)
			runtime.ReadMemStats(&before)
			s.mustApply("f", appendEdit("more"))
			runtime.ReadMemStats(&after)
		}
		b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(len(content)), "x-file")
	})
}

// BenchmarkHistory measures one round (a read, and an insert after line 1) on a file with a
// history of 1,000 rounds. The baseline has a history of 10 rounds. Both start at 3,000 lines.
func BenchmarkHistory(b *testing.B) {
	for _, ledger := range []string{"memory", "stored"} {
		b.Run(ledger, func(b *testing.B) {
			var historySize int
			newRoundRunner := func(roundCount int) func() {
				var opts Options
				if ledger == "stored" {
					opts.LedgerDir = b.TempDir()
				}
				s := newTestWorkspace(b, opts)
				s.writeFile("f", sampleFile(3000-roundCount))
				runRound := func() {
					page := must(s.Read(b.Context(), "f", ReadOptions{MaxBytes: DefaultMaxBytes}))
					s.mustApply("f", Edit{Op: OpAppend, Anchor: page.Lines()[0].Anchor, Lines: []string{fmt.Sprint(rand.Int())}, Repair: true})
				}
				for range roundCount {
					runRound()
				}
				historySize = s.ledger.size
				for _, path := range must(filepath.Glob(filepath.Join(opts.LedgerDir, "*", "*"+historyFileSuffix))) {
					historySize = int(must(os.Stat(path)).Size())
				}
				return runRound
			}
			var runShortHistory, runLongHistory func()
			callCount := 0
			compareTimings(b, func() { // recreate the workspaces periodically to limit history growth
				if callCount%20 == 0 {
					runShortHistory = newRoundRunner(10)
				}
				if callCount%200 == 0 {
					runLongHistory = newRoundRunner(1000)
					b.ReportMetric(float64(historySize)/1000, "kB-history")
				}
				callCount++
			}, func() { runShortHistory() }, func() { runLongHistory() })
		})
	}
}

// BenchmarkManyFiles measures one ApplyAll call that changes 200 files.
// The baseline calls rewriteFile on each file sequentially.
func BenchmarkManyFiles(b *testing.B) {
	s := newTestWorkspace(b, Options{})
	var paths []string
	for i := range 200 {
		paths = append(paths, s.writeFile(fmt.Sprintf("%d/%d", i%10, i), sampleFile(300)+"oldName\n"))
	}
	edit := Edit{Op: OpReplace, Glob: "*", OldText: "newName", Lines: []string{"oldName"}, Count: len(paths)}
	compareTimings(b, nil, func() {
		for _, path := range paths {
			rewriteFile(path)
		}
	}, func() {
		edit.OldText, edit.Lines = edit.Lines[0], []string{edit.OldText}
		sink += len(s.mustApplyAll(edit).String())
	})
}

// copyStandardLibrarySample copies every 40th standard library Go file of 1 to 100 kB
// into a new workspace, and returns the workspace and the file names.
func copyStandardLibrarySample(b *testing.B) (s *testWorkspace, names []string) {
	s, candidateCount := newTestWorkspace(b, Options{}), 0
	mustSucceed(filepath.WalkDir(findGoSource(), func(path string, entry fs.DirEntry, err error) error {
		if entry.Name() == "testdata" {
			return fs.SkipDir
		}
		if info := must(entry.Info()); strings.HasSuffix(path, ".go") && 1000 < info.Size() && info.Size() < 100_000 {
			if candidateCount++; candidateCount%40 == 0 {
				names = append(names, fmt.Sprint(len(names), "/", entry.Name()))
				s.writeFile(names[len(names)-1], string(must(os.ReadFile(path))))
			}
		}
		return err
	}))
	return s, names
}

// BenchmarkOutlineView measures ViewOutline reads of standard library files.
// The baseline is a full read of the same files.
func BenchmarkOutlineView(b *testing.B) {
	s, names := copyStandardLibrarySample(b)
	bytesByView := map[View]int{}
	newReadFunc := func(view View) func() {
		return func() {
			for _, name := range names {
				bytesByView[view] += len(must(s.Read(b.Context(), name, ReadOptions{View: view})).String())
			}
		}
	}
	compareTimings(b, s.resetLedger, newReadFunc(""), newReadFunc(ViewOutline))
	b.ReportMetric(100*float64(bytesByView[ViewOutline])/float64(bytesByView[""]), "%-of-read")
}

// BenchmarkReplySize reports the median size in bytes of the reply to a one-line edit of a
// standard library file, in the brief format and with DiffContext 5.
func BenchmarkReplySize(b *testing.B) {
	s, names := copyStandardLibrarySample(b)
	for b.Loop() {
		for unit, s := range map[string]*testWorkspace{"B-brief": s, "B-full": s.reopen(Options{DiffContext: 5})} {
			rng := rand.New(rand.NewPCG(1, 2))
			var sizes []int
			for _, name := range slices.Repeat(names, 3) {
				lines := must(s.Read(b.Context(), name, ReadOptions{})).Lines()
				lines = slices.DeleteFunc(lines, func(l Line) bool { return isBlank(l.Text) })
				line := lines[rng.IntN(len(lines))]
				result := s.mustApply(name, replaceEdit(line.Anchor, line.Text+" "))
				sizes = append(sizes, len(result.String()))
				s.writeFile(name, result.Old)
			}
			slices.Sort(sizes)
			b.ReportMetric(float64(sizes[len(sizes)/2]), unit)
		}
	}
}
