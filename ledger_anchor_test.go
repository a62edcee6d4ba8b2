package hashline

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPlainRowsNeverPrintedDoNotRenewAnchors(t *testing.T) {
	const oldContent, newContent = "x = 1\ny\nz\ns = \"\".join(p)\n", "x = 1\ny\nz\ns = \" \".join(p)\n"
	for name, change := range map[string]func(s *testWorkspace, anchors []Anchor){
		"edit with a brief reply": func(s *testWorkspace, anchors []Anchor) {
			s.writeFile("f", newContent)
			s.mustApply("f", asModelEdit(replaceEdit(anchors[1], "x = 9")))
		},
		"WriteFile": func(s *testWorkspace, _ []Anchor) {
			must(s.WriteFile(s.t.Context(), "f", []byte(oldContent), []byte(newContent)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{PlainHashes: true})
			s.writeFile("f", oldContent)
			anchors := s.readAnchors("f")
			change(s, anchors)
			s.assertConflict(reasonRespaced, asModelEdit(replaceEdit(anchors[4], `s = "".join(q)`)))
		})
	}
}

// Each round shifts the file by one line, so duplicate lines move to line numbers that other
// duplicates had. The ledger must record every issued anchor to avoid reissuing it for a different line.
func TestPlainAnchorIsNeverIssuedForDuplicateLine(t *testing.T) {
	s := newTestWorkspace(t, Options{PlainHashes: true})
	var file strings.Builder
	for i := range 400 {
		fmt.Fprintf(&file, "line%d\ntwin\n", i)
	}
	s.writeFile("f", file.String())
	offsetByAnchor := map[Anchor]int{} // line offset from the end of the file, which prepends do not change
	for round := range 60 {
		anchors := s.readAnchors("f")
		for line, anchor := range anchors[1:] {
			if previousOffset, issued := offsetByAnchor[anchor]; issued && previousOffset != len(anchors)-line {
				t.Fatalf("round %d: anchor %s was issued for two different lines", round, anchor)
			}
			offsetByAnchor[anchor] = len(anchors) - line
		}
		s.mustApply("f", prependEdit(fmt.Sprint("new", round)))
	}
}

func TestAnchorsNeedNoLedger(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	anchors := s.readAnchors("f")
	s.writeFile("copy", wordsToLines("a b c"))
	fromReply := findAnchor(s.reopen(Options{}).mustApply("copy", replaceEdit(anchors[2], "B")), "B")
	assertEqual(t, s.reopen(Options{}).mustApply("copy", replaceEdit(fromReply, "b")).New, wordsToLines("a b c"))

	s.writeFile("similar", wordsToLines("A b c"))
	s.readAnchors("similar")
	assertErrorIs(t, s.tryApply("similar", replaceEdit(anchors[2], "B")), ErrStale)
}

func TestAcceptedVersions(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", sampleCode(100))
	undisplayed := s.reopen(Options{}).readAnchors("f")
	s.readAnchor(1)
	s.mustApply("f", appendEdit("1"))
	otherWorkspaceAnchors := s.reopen(Options{}).readAnchors("f")
	s.mustApply("f", appendEdit("2"))
	s.assertConflict(reasonAnchorUnknown, insertAfter(otherWorkspaceAnchors[50], "x"))

	cited := s.reopen(Options{}).readAnchors("f")
	s.mustApply("f", substringEdit(cited[93], "lookup", "find")) // after this edit, every anchor of the cited version is accepted
	var issued []Anchor
	for i := range maxRecentTags + 3 {
		s.mustApply("f", appendEdit(fmt.Sprint("more ", i)))
		issued = append(issued, s.readAnchor(33))
	}
	for _, c := range []struct {
		name     string
		anchor   Anchor
		expected conflictReason
	}{
		{"undisplayed line of the first version", undisplayed[33], noConflict},
		{"line 33 of the cited version", cited[33], noConflict},
		{"line 63 of the cited version", cited[63], noConflict},
		{"first issued anchor has expired", issued[0], reasonAnchorUnknown},
		{"second issued anchor has expired", issued[1], reasonAnchorUnknown},
		{"third issued anchor is accepted", issued[2], noConflict},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := s.Preview(t.Context(), Edit{Op: OpAppend, Path: "f", Anchor: Anchor{Line: c.anchor.Line, Hash: c.anchor.Hash}, Lines: []string{"x"}})
			assertEqual(t, findConflictReason(err), c.expected)
		})
		s.ledgerEntry("f").history.currentVersion().issued = lineSet{singleLine(32)} // discard the anchors that a refusal issued
	}
}

func (s *testWorkspace) ledgerEntry(name string) *ledgerEntry { return s.ledger.entries[s.path(name)] }

func TestTagCollisionUsesNextFreeTag(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	firstContent, collidingContent := wordsToLines("a b"), ""
	for i := 0; collidingContent == "" || tagFromDigest(computeDigest(collidingContent)) != tagFromDigest(computeDigest(firstContent)); i++ {
		collidingContent = wordsToLines(fmt.Sprint("x", i, " a b"))
	}
	s.writeFile("f", firstContent)
	oldAnchors := s.readAnchors("f")
	s.writeFile("f", collidingContent)
	grepAnchor := must(s.Grep(t.Context(), "^x", GrepOptions{})).Files[0].Rows()[0].Anchor
	if grepAnchor == oldAnchors[1] {
		t.Fatalf("both versions have the anchor %s", grepAnchor)
	}
	assertEqual(t, grepAnchor, s.readAnchor(1))
	assertEqual(t, s.mustApply("f", replaceEdit(oldAnchors[1], "A"), replaceEdit(grepAnchor, "X")).New, wordsToLines("X A b"))
}

func TestPackageLevelApply(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	computeAnchor := func(line int, text string) Anchor { return Anchor{Line: line, Hash: Hash(line, text)} }
	for i, c := range []struct {
		name     string
		file     string
		edit     Edit
		expected string // "" if ErrStale is expected
	}{
		{"exact match", "a b c", replaceEdit(computeAnchor(2, "b"), "B"), "a B c"},
		{"short hash", "a b c", replaceEdit(Anchor{Line: 2, Hash: Hash(2, "b")[2:]}, "B"), "a B c"},
		{"shifted line", "x a b c", replaceEdit(computeAnchor(2, "b"), "B"), "x a B c"},
		{"shifted line with a short hash", "x a b c", replaceEdit(Anchor{Line: 2, Hash: Hash(2, "b")[2:]}, "B"), ""},
		{"shifted line with a duplicate", "x a b b", replaceEdit(computeAnchor(2, "b"), "B"), ""},
		{"shifted line without a letter or digit", "x a }", replaceEdit(Anchor{Line: 2, Hash: Hash(3, "}")}, "B"), ""},
		{"shifted by 20 lines", strings.Repeat("x ", 21) + "b", replaceEdit(computeAnchor(2, "b"), "B"), strings.Repeat("x ", 21) + "B"},
		{"shifted by 21 lines", strings.Repeat("x ", 22) + "b", replaceEdit(computeAnchor(2, "b"), "B"), ""},
		{"range length changed", "a x b", Edit{Op: OpDelete, Anchor: computeAnchor(1, "a"), End: computeAnchor(2, "b")}, ""},
		{"line number past EOF", "a", replaceEdit(computeAnchor(99, "b"), "B"), ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			result, err := Apply(t.Context(), s.writeFile(fmt.Sprint(i), wordsToLines(c.file)), c.edit)
			if c.expected == "" {
				assertErrorIs(t, err, ErrStale)
			} else if assertErrorIs(t, err, nil); result.New != wordsToLines(c.expected) {
				t.Errorf("got %q, expected %q", result.New, wordsToLines(c.expected))
			}
		})
	}

	// The file was never read, so the anchor from Hash refers to the current line 3.
	path := s.writeFile("unread", wordsToLines("on x on"))
	must(Apply(t.Context(), path, prependEdit("a", "b")))
	assertEqual(t, must(Apply(t.Context(), path, replaceEdit(computeAnchor(3, "on"), "off"))).New, wordsToLines("a b off x on"))

	// After a Read, the anchor is ambiguous: it matches both the old and the current line 3.
	path = s.writeFile("read", wordsToLines("on x on"))
	must(Read(t.Context(), path, ReadOptions{}))
	must(Apply(t.Context(), path, prependEdit("a", "b")))
	_, err := Apply(t.Context(), path, replaceEdit(computeAnchor(3, "on"), "off"))
	assertErrorIs(t, err, ErrAmbiguous)
	editErr := asEditError(t, err)
	assertEqual(t, must(Apply(t.Context(), path, replaceEdit(editErr.Current[2].Anchor, "off"))).New, wordsToLines("a b off x on"))
}

func TestPlainHashesAfterAShift(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	path := s.writeFile("f", sampleCode(30))
	initialAnchors := anchorsByLine(must(Read(t.Context(), path, ReadOptions{})))
	must(Apply(t.Context(), path, prependEdit("a")))
	rows := anchoredLines(must(Grep(t.Context(), "", GrepOptions{Path: path})).Files[0].Rows())
	assertEqual(t, must(Read(t.Context(), path, ReadOptions{})).Lines(), rows)
	for _, row := range rows {
		assertEqual(t, row.Anchor.Hash, Hash(row.Anchor.Line, row.Text))
	}
	assertEqual(t, must(Apply(t.Context(), path, replaceEdit(initialAnchors[3], "x"))).Moves, []Move{{initialAnchors[3], 4}})
}

func TestPlainAnchorBelongsToLastIssuingVersion(t *testing.T) {
	s := newTestWorkspace(t, Options{PlainHashes: true})
	s.writeFile("f", wordsToLines("a b c"))
	anchors := s.readAnchors("f")
	s.writeFile("f", wordsToLines("a X c"))
	s.assertConflict(reasonRangeChanged, deleteEdit(anchors[1], anchors[3]))
	s.assertConflict(noConflict, deleteEdit(anchors[1], anchors[3]))
}

func TestModeBelongsToTheCall(t *testing.T) {
	versioned := newTestWorkspace(t, Options{LedgerDir: t.TempDir()})
	short := versioned.reopen(Options{LedgerDir: versioned.opts.LedgerDir, ShortHashes: true})
	versioned.writeFile("f", wordsToLines("a b c"))
	shortAnchors, versionedAnchors := short.readAnchors("f"), versioned.readAnchors("f")
	assertEqual(t, [2]string{shortAnchors[1].Hash, versionedAnchors[1].Hash}, [2]string{Hash(1, "a")[2:], string(appendHash(nil, versionedHash(0, tagFromDigest(computeDigest(wordsToLines("a b c")))), longHashLength))})
	versioned.assertConflict(reasonAnchorTooShort, replaceEdit(shortAnchors[1], "x"))
	short.mustApply("f", replaceEdit(shortAnchors[1], "A"), replaceEdit(versionedAnchors[3], "C"))
}

func TestShortHashIsNeverIssuedTwice(t *testing.T) {
	s := newTestWorkspace(t, Options{ShortHashes: true})
	var recentAnchors []Anchor
	for i := range 400 { // more versions than the 256 two-letter hashes
		s.writeFile("f", fmt.Sprintln(i))
		anchor := s.readAnchor(1)
		assertEqual(t, slices.Index(recentAnchors, anchor), -1)
		recentAnchors = append(recentAnchors[max(len(recentAnchors)-150, 0):], anchor)
	}
	s.assertConflict(reasonLineChanged, replaceEdit(recentAnchors[len(recentAnchors)-2], "x"))
	s.assertConflict(noConflict, replaceEdit(recentAnchors[len(recentAnchors)-1], "x"))
}

func TestShortHashCollisionIsAmbiguous(t *testing.T) {
	s := newTestWorkspace(t, Options{PlainHashes: true})
	s.writeFile("f", "first\n")
	oldAnchor, collidingNumber := s.readAnchor(1), 0
	shortAnchor := Anchor{Line: 1, Hash: oldAnchor.Hash[2:]}
	for Hash(1, fmt.Sprint(collidingNumber))[2:] != shortAnchor.Hash {
		collidingNumber++
	}
	newAnchor := findAnchor(s.mustApply("f", replaceEdit(shortAnchor, fmt.Sprint(collidingNumber))), fmt.Sprint(collidingNumber))
	assertErrorIs(t, s.tryApply("f", replaceEdit(shortAnchor, "x")), ErrAmbiguous)
	s.assertConflict(noConflict, replaceEdit(newAnchor, "x"))
}

func TestAcceptedHashesAreBounded(t *testing.T) {
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"f": sampleCode(20)})})), t: t}
	initialAnchors := s.readAnchors("f")
	for i := range 100 {
		s.mustApply("f", replaceEdit(s.readAnchors("f")[2], fmt.Sprint("value ", i))) // issues anchors for lines 1 to 7 in both the old and the new version
	}
	resolver := anchorResolver{history: &s.ledger.entries[must(filepath.Abs("f"))].history, mode: versionedMode}
	for _, line := range []int{3, 15} {
		acceptedCount := 0
		for hash := range 1 << 16 {
			if resolver.resolve(Anchor{Line: line, Hash: string(appendHash(nil, uint16(hash), longHashLength))}).match != matchNone {
				acceptedCount++
			}
		}
		assertLess(t, acceptedCount, 17)
		assertLess(t, 10, acceptedCount)
		assertEqual(t, resolver.resolve(initialAnchors[line]).match, matchVersion)
	}
}

func TestPlainRowsAreBounded(t *testing.T) {
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{PlainHashes: true, FS: newMemFS(map[string]string{"f": sampleCode(2000)})})), t: t}
	initialAnchors := s.readAnchors("f")
	for i := range 200 {
		s.mustApply("f", insertAfter(s.readAnchors("f")[1], fmt.Sprint("// ", i)))
	}
	assertLess(t, s.ledger.size, 3<<19) // without pruning, the 400,000 issued anchors would use over 3 MB
	assertEqual(t, s.mustApply("f", replaceEdit(initialAnchors[1993], "x")).Moves, []Move{{initialAnchors[1993], 2193}})
}
