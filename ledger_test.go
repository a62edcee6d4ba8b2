package hashline

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestRangeMaySpanUndisplayedLines(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("begin a b c end"))
	rows := must(s.Grep(t.Context(), "begin|end", GrepOptions{})).Files[0].Rows()
	assertEqual(t, s.mustApply("f", Edit{Op: OpDelete, Anchor: rows[0].Anchor, End: rows[1].Anchor}).New, "")
}

func measureHeap() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestLongHistoryIsPruned(t *testing.T) {
	var history fileHistory
	anchors := make([]Anchor, maxVersions+10)
	for i := range anchors {
		history.syncTo(splitLines(fmt.Sprint("kept\n", i, "\n"), '\n'))
		history.recordDisplayed(newDisplayedLines([]printedRow{{}}, false))
		anchors[i] = Anchor{Line: 1, Hash: string(appendHash(nil, versionedHash(0, history.currentVersion().tag), longHashLength))}
		history.prune()
	}
	if decoded := decodeHistory(appendHistory(nil, &history)); decoded.isEmpty() {
		t.Fatalf("invalid history: %d versions, current %d", len(history.versions), history.current)
	}
	resolver := anchorResolver{history: &history, mode: versionedMode}
	assertEqual(t, resolver.resolve(anchors[0]).match, matchNone)
	recent := resolver.resolve(anchors[len(anchors)-5])
	assertEqual(t, recent.match, matchVersion)
	assertEqual(t, recent.status, linePresent)
}

func TestSearchCachesTextForAlignment(t *testing.T) {
	filler := strings.Repeat("filler\n", maxRetainedBytesUncapped/14)
	for maxBytes, expected := range map[int]error{0: ErrStale, DefaultMaxBytes: nil} {
		for _, opts := range []Options{{}, {LedgerDir: t.TempDir()}} {
			t.Run(fmt.Sprintf("MaxBytes=%d,stored=%t", maxBytes, opts.LedgerDir != ""), func(t *testing.T) {
				s := newTestWorkspace(t, opts)
				for _, name := range []string{"d", "e", "f"} {
					s.writeFile(name, wordsToLines("a b on c d")+filler)
				}
				anchor := must(s.Grep(t.Context(), "on", GrepOptions{MaxBytes: maxBytes})).Files[2].Rows()[0].Anchor
				s.writeFile("f", wordsToLines("x y z a b on c d")+filler)
				assertErrorIs(t, s.tryApply("f", replaceEdit(anchor, "off")), expected)
			})
		}
	}
}

func TestCancelledCallsDisplayNothing(t *testing.T) {
	for name, call := range map[string]func(ctx context.Context, s *testWorkspace) error{
		"read": func(ctx context.Context, s *testWorkspace) error {
			return discardValue(s.Read(ctx, "f", ReadOptions{}))
		},
		"grep": func(ctx context.Context, s *testWorkspace) error {
			return discardValue(s.Grep(ctx, "X", GrepOptions{}))
		},
		"edit": func(ctx context.Context, s *testWorkspace) error {
			return discardValue(s.Apply(ctx, "f", substringEdit(Anchor{}, "X\nq", "")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for checkCount := 0; ; checkCount++ {
				s := newTestWorkspace(t, Options{})
				s.writeFile("g", "X\n")
				s.writeFile("f", wordsToLines("a b c d e"))
				s.readAnchors("f")
				s.writeFile("f", wordsToLines("a b X d e"))
				if err := call(newCountdownContext(checkCount), s); !errors.Is(err, context.Canceled) {
					t.Logf("not cancelled after %d context checks", checkCount)
					s.assertConflict(noConflict, deleteEdit(s.readAnchor(1), s.readAnchor(5)))
					break
				}
				s.assertConflict(reasonUndisplayedChange, deleteEdit(s.readAnchor(1), s.readAnchor(5)))
			}
		})
	}
}

func TestLedgerIsBounded(t *testing.T) {
	body, files := strings.Repeat(strings.Repeat("text ", 40)+"\n", 50), newMemFS(nil)
	files.setFile("0", body)
	for i := range 10_000 {
		files.files[fmt.Sprint(i)] = files.files["0"]
	}
	w := must(NewWorkspace(".", Options{FS: files, PlainHashes: true}))
	before := measureHeap()
	for i := range 10_000 {
		must(w.Read(t.Context(), fmt.Sprint(i), ReadOptions{Limit: 1}))
	}
	if heapGrowth := measureHeap() - before; heapGrowth > maxLedgerBytes*9/8 {
		t.Fatalf("heap grew by %d bytes, expected at most %d", heapGrowth, maxLedgerBytes*9/8)
	}
	replaceFirstLine := replaceEdit(Anchor{Line: 1, Hash: Hash(1, strings.Repeat("text", 40))}, "x")
	assertErrorIs(t, discardValue(w.Apply(t.Context(), "0", replaceFirstLine)), ErrStale) // after eviction, the anchor must not be accepted as one computed with Hash
	must(w.Apply(t.Context(), "9999", replaceFirstLine))
}

func TestHugeFileEvictsNoOther(t *testing.T) {
	hugeContent := strings.Repeat(strings.Repeat("x", 1023)+"\n", maxLedgerBytes/1024+1)
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"f": wordsToLines("a b"), "log": hugeContent, "log2": hugeContent})})), t: t}
	anchors := s.readAnchors("f")
	s.mustApply("f", prependEdit("top"))
	for _, name := range []string{"log", "log2"} {
		must(s.Read(t.Context(), name, ReadOptions{Limit: 1}))
	}
	assertLess(t, s.ledger.size, 2*maxLedgerBytes)
	assertEqual(t, s.mustApply("f", replaceEdit(anchors[2], "B")).New, wordsToLines("top a B"))
	assertLess(t, s.ledger.size, maxLedgerBytes)
}
