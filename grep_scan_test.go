package hashline

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// TestLargeFilesStream compares a streaming scan with a scan of the whole text.
// The matches are near segment boundaries.
func TestLargeFilesStream(t *testing.T) {
	rng := rand.New(rand.NewPCG(8, 9))
	for round := range 12 {
		var b strings.Builder
		b.WriteString([]string{"", bomUTF8}[round%2])
		for _, end := range []int{firstSegmentSize, firstSegmentSize + segmentSize, firstSegmentSize + 3*segmentSize} {
			b.WriteString(strings.Repeat(strings.Repeat(".", 999)+"\n", (end-b.Len()-300)/1000))
			mayMatch := round%3 > 0 || end > firstSegmentSize
			for b.Len() < end+200 {
				word := "hay"
				if nearBoundary := b.Len() > end-200; nearBoundary && rng.IntN(8) == 0 && mayMatch {
					word = "needle"
				}
				fmt.Fprintf(&b, "%s %*d\r\n", word, rng.IntN(30), b.Len())
			}
		}
		b.WriteString(strings.Repeat("long ", round/10*firstSegmentSize) + "needle")
		s := newTestWorkspace(t, Options{})
		s.writeFile("f", b.String())
		opts := GrepOptions{Context: []int{0, 1, 5, 3000}[round%4], Limit: round / 8 * 3, Offset: round % 3}
		if round == 4 {
			opts = GrepOptions{Context: 1 << 20}
		}
		expected := scanWholeText(t, s.Workspace, b.String(), "needle", opts)
		for _, opts.Path = range []string{".", "f"} { // on one goroutine, and on several
			s.resetLedger()
			streamed := &GrepResult{Files: must(s.Grep(t.Context(), "needle", opts)).Files}
			if got := streamed.String(); got != expected {
				t.Fatalf("round %d, %+v: got %d bytes that differ from the expected %d", round, opts, len(got), len(expected))
			}
		}
		assertEqual(t, must(s.Grep(t.Context(), "needle", GrepOptions{Path: "f", View: ViewCount})).Matches, strings.Count(b.String(), "needle"))
		s.writeFile("f", b.String()+"\x00\xff")
		assertEqual(t, s.grepPaths("needle", GrepOptions{FilesOnly: true}), nil)
		s.writeFile("f", b.String()+"\x00")
		assertEqual(t, s.grepPaths("needle", GrepOptions{Path: "f", Limit: 1}), []string{"f"})
	}
}

// scanWholeText returns the output of a search in a file "f" that contains
// content, without streaming and without the summary.
func scanWholeText(t *testing.T, w *Workspace, content, pattern string, opts GrepOptions) string {
	paginator := newGrepPaginator(w, must(w.newGrepQuery(t.Context(), pattern, opts)))
	matches := must(paginator.scanner.scanText(t.Context(), must(parseText(content)), "f", paginator.remaining))
	matches.setHashes(newAnchorHasher(w.anchorMode, tagFromDigest(computeDigest(content))))
	return (&GrepResult{Files: []GrepFile{matches.GrepFile}}).String()
}

func TestLongLineIsTruncatedAroundItsMatch(t *testing.T) {
	s, filler := newTestWorkspace(t, Options{}), strings.Repeat("pins é ", 1000)
	s.writeFile("f", filler+"pin 7 "+filler+"end\n")
	for pattern, expected := range map[string]string{"pin 7": "pin 7", `\bpin\b`: "pin 7", `\d`: "pin 7", `d$`: "end…", "^p": ":pins"} {
		t.Run(pattern, func(t *testing.T) {
			assertContains(t, must(s.Grep(t.Context(), pattern, GrepOptions{MaxBytes: 5000})).String(), expected)
		})
	}
}

// TestUndisplayableRowAmongValidRows puts an invalid byte at each distance from the
// start of the range that isRowDisplayable validates ahead.
func TestUndisplayableRowAmongValidRows(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for lineCount := range 120 {
		valid := strings.Repeat("pin é\n", lineCount)
		s.writeFile("a", valid+valid)
		s.writeFile("b", valid+"pin \xe9\n"+valid)
		text := must(s.Grep(t.Context(), "pin", GrepOptions{})).String()
		assertEqual(t, strings.Count(text, ":pin \uFFFD"), 1)
		assertEqual(t, strings.Count(text, ":pin é"), 4*lineCount)
	}
}
