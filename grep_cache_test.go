package hashline

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
)

// newCachedWorkspace returns a workspace of minCachedTreeFiles files, whose cache accepts a file after minAge.
func newCachedWorkspace(t *testing.T, minAge time.Duration) *testWorkspace {
	s := newTestWorkspace(t, Options{PlainHashes: true})
	s.searchCache.minAge = minAge
	for i := range minCachedTreeFiles {
		s.writeFile(fmt.Sprintf("d%d/f%d", i%5, i), fmt.Sprintf("haystack %d\n", i))
	}
	file := must(os.Open(s.path("d0/f0")))
	defer file.Close()
	if key := statKey(fstatKey(file, must(file.Stat()))); key.getChangeTime().Nanosecond() == 0 {
		t.Skip("the file system has no precise change times")
	}
	return s
}

// testCacheAge exceeds the resolution of the kernel's clock for timestamps.
const testCacheAge = 25 * time.Millisecond

// searchAndFill searches for pattern, waits for the filler, and returns the number of cache entries.
func (s *testWorkspace) searchAndFill(pattern string, opts GrepOptions) int {
	must(s.Grep(s.t.Context(), pattern, opts))
	s.searchCache.filler.Wait()
	return len(s.searchCache.entries)
}

// TestCachedSearchIsNeverStale changes, replaces, renames and back-dates files between
// searches, and compares each result with that of a new workspace.
func TestCachedSearchIsNeverStale(t *testing.T) {
	s, rng := newCachedWorkspace(t, testCacheAge), rand.New(rand.NewPCG(22, 5))
	contents := []string{ // all of one size
		"haystack 0\n", "needle 000\n", "NEEDLE 000\n", "a\r\nneedle\r\n", "nee\ndle 00\n", "\x00\xffneedle 0\n", "caf\xe9 00000\n", "café 0000\n",
		"\u212Aelvin 0\n\n", "\u017Ftack 000\n", toUTF16("\uFEFFpin\n\n"),
	}
	queries := []struct {
		pattern string
		opts    GrepOptions
	}{
		{"needle", GrepOptions{}}, {"Needle", GrepOptions{IgnoreCase: true, View: ViewCount}}, {"pin|needle", GrepOptions{FilesOnly: true}},
		{"(?i)kelvin|^stack", GrepOptions{}}, {"café", GrepOptions{}}, {`nee\ndle`, GrepOptions{Multiline: true}}, {"absent", GrepOptions{}},
		{"dle", GrepOptions{WholeWord: true}}, {"nee(dle)?", GrepOptions{Limit: 3}},
	}
	choosePath := func() string { i := rng.IntN(25); return fmt.Sprintf("d%d/f%d", i%5, i) }
	for round := range 90 {
		for range rng.IntN(6) {
			name, content := choosePath(), contents[rng.IntN(len(contents))]
			before, err := os.Stat(s.path(name))
			switch operation := rng.IntN(5); {
			case operation == 0 || err != nil:
				s.writeFile(name, content)
			case operation == 1: // the same inode, size and modification time
				mustSucceed(os.Chtimes(s.writeFile(name, content), before.ModTime(), before.ModTime()))
			case operation == 2: // another inode, or a reused one
				mustSucceed(os.Chtimes(s.writeFile("new", content), before.ModTime(), before.ModTime()))
				mustSucceed(os.Rename(s.path("new"), s.path(name)))
			case operation == 3:
				mustSucceed(os.Rename(s.path(name), s.path(choosePath())))
			default: // swap two directories, which changes the status of no file
				for _, names := range [][2]string{{"d0", "old"}, {"d1", "d0"}, {"old", "d1"}} {
					mustSucceed(os.Rename(s.path(names[0]), s.path(names[1])))
				}
			}
		}
		if rng.IntN(3) == 0 {
			time.Sleep(testCacheAge)
			s.searchAndFill("absent", GrepOptions{})
		}
		query := queries[round%len(queries)]
		cached := must(s.Grep(t.Context(), query.pattern, query.opts)).String()
		assertEqual(t, cached, must(s.reopen(s.opts).Grep(t.Context(), query.pattern, query.opts)).String())
	}
	s.searchCache.filler.Wait()
	assertLess(t, minCachedTreeFiles-50, len(s.searchCache.entries))
}

func TestCacheSkipsFilesAfterTheSecondSearch(t *testing.T) {
	s := newCachedWorkspace(t, testCacheAge)
	time.Sleep(testCacheAge)
	assertEqual(t, s.searchAndFill("absent", GrepOptions{}), 0)
	assertEqual(t, s.searchAndFill("absent", GrepOptions{Path: "d0"}), 0)
	assertEqual(t, s.searchAndFill(`\d{9}`, GrepOptions{}), 0)
	assertEqual(t, s.searchAndFill("absent", GrepOptions{}), minCachedTreeFiles+6) // with the directories
	assertEqual(t, len(s.grepPaths("haystack", GrepOptions{})), minCachedTreeFiles)

	for _, entry := range s.searchCache.entries { // a search that read the files would not notice this
		clear(entry.filter)
	}
	assertEqual(t, s.grepPaths("haystack", GrepOptions{}), nil)
	s.writeFile("d0/new", "haystack\n")
	assertEqual(t, s.grepPaths("haystack", GrepOptions{}), []string{"d0/new"})
}

func TestCacheOmitsRecentlyChangedFiles(t *testing.T) {
	s := newCachedWorkspace(t, time.Hour)
	for range 3 {
		assertEqual(t, s.searchAndFill("absent", GrepOptions{}), 0)
	}
}

func TestFullCacheEvictsIdleEntries(t *testing.T) {
	s := newCachedWorkspace(t, testCacheAge)
	s.searchCache.maxBytes = minCachedTreeFiles / 2 * cacheEntryBytes
	time.Sleep(testCacheAge)
	isCached := func(name string) bool {
		return s.searchCache.entries[statKey(lstatKey(nil, s.root+"/", name)).getFileID()] != nil
	}
	for range 3 {
		s.searchAndFill("absent", GrepOptions{})
	}
	assertEqual(t, [2]bool{isCached("d0/f0"), isCached("d4/f4")}, [2]bool{true, false})
	for range maxIdleSearches + 1 {
		s.searchAndFill("absent", GrepOptions{Path: "d4"})
		assertLess(t, s.searchCache.size, s.searchCache.maxBytes+1)
	}
	assertEqual(t, [2]bool{isCached("d0/f0"), isCached("d4/f4")}, [2]bool{false, true})
}

func TestCloseStopsTheFiller(t *testing.T) {
	s := newCachedWorkspace(t, time.Nanosecond)
	runConcurrently(4, func(int) { must(s.Grep(t.Context(), "absent", GrepOptions{})) })
	mustSucceed(s.Close())
	assertEqual(t, s.searchCache.cancelFill == nil, true)
	assertEqual(t, len(s.searchCache.entries), 0)
}

func TestTrigramFilter(t *testing.T) {
	rng, scratch := rand.New(rand.NewPCG(1, 1)), make(trigramFilter, maxFilterWords)
	for _, size := range []int{3, 100, 5000, 1 << 20} {
		content, falsePositiveCount := string(randomBytes(rng, size)), 0
		filter := newTrigramFilter(content, scratch)
		assertEqual(t, filter.mayContainAll(slices.Collect(hashTrigrams(content))), true)
		for range 1000 {
			if filter.mayContainAll(slices.Collect(hashTrigrams(string(randomBytes(rng, 10))))) {
				falsePositiveCount++
			}
		}
		assertLess(t, falsePositiveCount, 20)
	}
}

// BenchmarkRepeatedGrep times the first search of a workspace, and a search with a full cache,
// against ripgrep. The trees are Go's src, and nine copies of it, which take 1.4 GB.
func BenchmarkRepeatedGrep(b *testing.B) {
	for _, copyCount := range []int{1, 9} {
		b.Run(fmt.Sprint("copies=", copyCount), func(b *testing.B) {
			tree := cmp.Or(os.Getenv("HASHLINE_BENCH_TREE"), findGoSource())
			if source := tree; copyCount > 1 {
				tree = b.TempDir()
				for i := range copyCount {
					mustSucceed(os.CopyFS(filepath.Join(tree, fmt.Sprint(i)), os.DirFS(source)))
				}
				exec.Command("sync").Run() // writeback would disturb the timings
				time.Sleep(minCachedFileAge)
			}
			warm := (&testWorkspace{t: b, root: tree}).reopen(Options{})
			warm.searchAndFill("quixoticZebra", GrepOptions{})
			runtime.GC() // with the next cycle, this empties the pools
			heapBefore := measureHeap()
			must(warm.Grep(b.Context(), "quixoticZebra", GrepOptions{}))
			fillStart := time.Now()
			warm.searchCache.filler.Wait()
			fillTime := time.Since(fillStart)
			runtime.GC()
			fmt.Printf("%d entries for %d files in %.2f s: %.1f MiB by the cache's count, %.1f MiB of heap\n", len(warm.searchCache.entries),
				len(warm.grepPaths("", GrepOptions{NamesOnly: true})), fillTime.Seconds(), float64(warm.searchCache.size)/(1<<20), float64(measureHeap()-heapBefore)/(1<<20))

			for _, p := range benchPatterns {
				if slices.Contains([]string{"common", "classes", "every-line"}, p.name) { // their output dominates; see BenchmarkGrep
					continue
				}
				search := func(w *Workspace) { sink += len(must(w.Grep(b.Context(), p.pattern, GrepOptions{})).String()) }
				times := measureMedians(func() {
					w := must(NewWorkspace(tree, Options{}))
					defer w.Close()
					search(w)
				}, func() { search(warm.Workspace) }, func() { newRipgrepCommand(b, tree, p.pattern, ".").Run() })
				fmt.Printf("%-17s rg %7.1f ms  first %.2f  repeated %.2f (%.1f ms)\n", p.name, times[2].Seconds()*1e3,
					float64(times[0])/float64(times[2]), float64(times[1])/float64(times[2]), times[1].Seconds()*1e3)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
