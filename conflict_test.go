package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

// TestConflictChecks reads a file once, runs a scenario that returns an edit, and checks the
// edit's conflict reason. In subtest names, "own" means an edit made through the workspace,
// and "external" a direct write to the file.
func TestConflictChecks(t *testing.T) {
	type scenario func(s *testWorkspace, anchors []Anchor) Edit
	afterExternalChange := func(newContent string, next scenario) scenario {
		return func(s *testWorkspace, anchors []Anchor) Edit {
			s.writeFile("f", wordsToLines(newContent))
			return next(s, anchors)
		}
	}
	afterOwnEdit := func(first func(anchors []Anchor) Edit, next scenario) scenario {
		return func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", first(anchors))
			return next(s, anchors)
		}
	}
	afterRevert := func(intermediateContent string, next scenario) scenario {
		return afterExternalChange(intermediateContent, func(s *testWorkspace, anchors []Anchor) Edit {
			s.readAnchors("f")
			return afterExternalChange("a b c d e f g", next)(s, anchors)
		})
	}
	deleteWithOldAnchors := func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[2], anchors[6]) }
	deleteWithNewAnchors := func(last int) scenario {
		return func(s *testWorkspace, _ []Anchor) Edit { return deleteEdit(s.readAnchor(2), s.readAnchor(last)) }
	}
	moveWithNewAnchors := func(s *testWorkspace, _ []Anchor) Edit {
		return moveEdit(s.readAnchor(2), s.readAnchor(6), BOF)
	}
	replaceD := func(anchors []Anchor) Edit { return replaceEdit(anchors[4], "D") }
	substringD := func(anchors []Anchor) Edit { return substringEdit(anchors[4], "d", "D") }
	moveB := func(anchors []Anchor) Edit { return moveEdit(anchors[2], anchors[2], anchors[6]) }
	indentC := func(anchors []Anchor) Edit { return indentEdit(anchors[3], anchors[3]) }
	for name, c := range map[string]struct {
		run      scenario
		expected conflictReason
	}{
		"anchor: external change":   {afterExternalChange("a b c X e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[4], "x") }), reasonLineChanged},
		"anchor: external deletion": {afterExternalChange("a b c e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[4], "x") }), reasonLineDeleted},
		"anchor: line split by a substring edit": {afterOwnEdit(func(anchors []Anchor) Edit { return substringEdit(anchors[4], "d", "x\ny") },
			func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[4], "z") }), reasonLineChanged},
		"anchor: hash of a different line": {func(_ *testWorkspace, anchors []Anchor) Edit {
			return insertAfter(Anchor{Line: 3, Hash: anchors[2].Hash}, "x")
		}, reasonAnchorUnknown},
		"anchor: two-letter hash": {func(_ *testWorkspace, anchors []Anchor) Edit {
			return insertAfter(Anchor{Line: 2, Hash: anchors[2].Hash[2:]}, "x")
		}, reasonAnchorTooShort},
		"anchor: a plain hash": {func(*testWorkspace, []Anchor) Edit { return insertAfter(Anchor{Line: 2, Hash: Hash(2, "b")}, "x") }, reasonAnchorUnknown},

		"changed: external insertion": {afterExternalChange("a b c X d e f g", deleteWithOldAnchors), reasonRangeChanged},
		"changed: external deletion":  {afterExternalChange("a b c e f g", deleteWithOldAnchors), reasonRangeChanged},
		"changed: old anchors after a new read": {afterExternalChange("a b c X d e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			s.readAnchors("f")
			return deleteEdit(anchors[2], anchors[6])
		}), reasonRangeChanged},
		"changed: new start anchor, old end anchor":                {afterExternalChange("a b c X d e f g", func(s *testWorkspace, anchors []Anchor) Edit { return deleteEdit(s.readAnchors("f")[2], anchors[6]) }), reasonRangeChanged},
		"changed: external deletion adjacent to the range":         {afterExternalChange("a b c e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[5], anchors[6]) }), noConflict},
		"changed: own replace inside the range":                    {afterOwnEdit(replaceD, deleteWithOldAnchors), reasonRangeChanged},
		"changed: own substring edit inside the range":             {afterOwnEdit(substringD, deleteWithOldAnchors), reasonRangeChanged},
		"changed: own substring edit, then a replace of that line": {afterOwnEdit(substringD, func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[4], "x") }), reasonRangeChanged},
		"changed: own indent":                                      {afterOwnEdit(indentC, deleteWithOldAnchors), noConflict},
		"changed: line moved out of the range":                     {afterOwnEdit(moveB, func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[1], anchors[3]) }), reasonRangeChanged},
		"changed: range starts at a moved line":                    {afterOwnEdit(moveB, func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[2], anchors[7]) }), reasonRangeChanged},
		"changed: range is only the moved line":                    {afterOwnEdit(moveB, func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[2], anchors[2]) }), noConflict},
		"changed: two substring edits of one line":                 {afterOwnEdit(substringD, func(_ *testWorkspace, anchors []Anchor) Edit { return substringEdit(anchors[4], "D", "x") }), noConflict},
		"changed: own replace, then a move":                        {afterOwnEdit(replaceD, func(_ *testWorkspace, anchors []Anchor) Edit { return moveEdit(anchors[2], anchors[6], EOF) }), noConflict},
		"changed: external replace, then a move":                   {afterExternalChange("a b c X e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return moveEdit(anchors[2], anchors[6], EOF) }), reasonRangeChanged},
		"changed: external replace, then an indent":                {afterExternalChange("a b c X e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return indentEdit(anchors[2], anchors[6]) }), reasonRangeChanged},
		"changed: end anchor from the reply to own replace": {func(s *testWorkspace, anchors []Anchor) Edit {
			return deleteEdit(anchors[2], findAnchor(s.mustApply("f", replaceD(anchors)), "f"))
		}, noConflict},
		"changed: end anchor from a reply, then an external revert to its version": {func(s *testWorkspace, anchors []Anchor) Edit {
			last := findAnchor(s.mustApply("f", replaceD(anchors)), "f")
			s.mustApply("f", substringEdit(Anchor{}, "D", "x"))
			s.writeFile("f", wordsToLines("a b c D e f g"))
			return deleteEdit(anchors[2], last)
		}, reasonRangeChanged},
		"changed: end anchor from an edit that overwrote an external change": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			newAnchors := s.readAnchors("f")
			return deleteEdit(anchors[2], findAnchor(s.mustApply("f", replaceRange(newAnchors[3], newAnchors[5], "x")), "f"))
		}), reasonRangeChanged},
		"changed: end anchor from a later edit that restored the changed version": {func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", replaceD(anchors))
			added := findAnchor(s.mustApply("f", insertAfter(anchors[7], "x")), "x")
			return deleteEdit(anchors[2], findAnchor(s.mustApply("f", deleteEdit(added, added)), "f"))
		}, reasonRangeChanged},
		"changed: end line moved, then an indent":            {afterOwnEdit(moveB, func(_ *testWorkspace, anchors []Anchor) Edit { return indentEdit(anchors[1], anchors[2]) }), reasonRangeChanged},
		"changed: line moved into the range, then an indent": {afterOwnEdit(moveB, func(_ *testWorkspace, anchors []Anchor) Edit { return indentEdit(anchors[5], anchors[7]) }), noConflict},
		"changed: whole range moved, then an indent": {afterOwnEdit(func(anchors []Anchor) Edit { return moveEdit(anchors[2], anchors[4], anchors[6]) },
			func(_ *testWorkspace, anchors []Anchor) Edit { return indentEdit(anchors[2], anchors[4]) }), noConflict},
		"changed: range to EOF, line appended externally":     {afterExternalChange("a b c d e f g X", func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[6], EOF) }), reasonRangeChanged},
		"changed: range to EOF, last line deleted externally": {afterExternalChange("a b c d e f", func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[5], EOF) }), reasonRangeChanged},
		"changed: range to EOF, line prepended externally":    {afterExternalChange("X a b c d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[5], EOF) }), noConflict},

		"undisplayed: external replace":                  {afterExternalChange("a b c X e f g", deleteWithNewAnchors(6)), reasonUndisplayedChange},
		"undisplayed: external deletion":                 {afterExternalChange("a b c e f g", deleteWithNewAnchors(5)), reasonUndisplayedChange},
		"undisplayed: external replace, then a move":     {afterExternalChange("a b c X e f g", moveWithNewAnchors), reasonUndisplayedChange},
		"undisplayed: own replace":                       {afterOwnEdit(replaceD, deleteWithNewAnchors(6)), reasonUndisplayedChange},
		"undisplayed: own replace, then a move":          {afterOwnEdit(replaceD, moveWithNewAnchors), noConflict},
		"undisplayed: external replace of the last line": {afterExternalChange("a b c d e f X", func(s *testWorkspace, _ []Anchor) Edit { return deleteEdit(s.readAnchor(2), EOF) }), reasonUndisplayedChange},
		"undisplayed: displayed by a search": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			s.grepPaths("X", GrepOptions{})
			return deleteWithNewAnchors(6)(s, anchors)
		}), noConflict},
		"undisplayed: displayed by ViewText": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			must(s.Read(s.t.Context(), "f", ReadOptions{View: ViewText}))
			return deleteWithNewAnchors(6)(s, anchors)
		}), noConflict},
		"undisplayed: context rows of an edit reply do not count": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", substringEdit(anchors[3], "c", "c"), insertAfter(anchors[7], "h"))
			return deleteWithNewAnchors(6)(s, anchors)
		}), reasonUndisplayedChange},
		"undisplayed: displayed in a later version, then reverted": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			first, last := s.readAnchor(2), s.readAnchor(6)
			s.mustApply("f", appendEdit("h"))
			s.readAnchors("f")
			s.writeFile("f", wordsToLines("a b c X e f g"))
			return deleteEdit(first, last)
		}), noConflict},
		"undisplayed: external revert":                   {afterRevert("a b c X e f g", deleteWithNewAnchors(6)), reasonUndisplayedChange},
		"undisplayed: external revert of an insertion":   {afterRevert("a b c d X e f g", deleteWithNewAnchors(6)), reasonUndisplayedChange},
		"undisplayed: external revert, original anchors": {afterRevert("a b c X e f g", deleteWithOldAnchors), noConflict},
		"undisplayed: external revert outside the range": {afterRevert("a b c d e f X", deleteWithNewAnchors(5)), noConflict},
		"undisplayed: external revert, then a full read": {afterRevert("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit { return deleteWithOldAnchors(s, s.readAnchors("f")) }), noConflict},
		"undisplayed: external revert, then an edit": {afterRevert("a b c X e f g", afterOwnEdit(func([]Anchor) Edit { return prependEdit("1", "2", "3") },
			func(s *testWorkspace, _ []Anchor) Edit { return deleteEdit(s.readAnchor(6), s.readAnchor(8)) })), reasonUndisplayedChange},
		"undisplayed: line restored by an undo": {func(s *testWorkspace, anchors []Anchor) Edit {
			e := replaceD(anchors)
			e.Path = "f"
			result := s.mustApply("f", Edit{Op: OpUndo, ID: must(s.ApplyAll(s.t.Context(), e)).ID})
			return deleteEdit(findAnchor(result, "c"), findAnchor(result, "e"))
		}, noConflict},
		"undisplayed: edit reapplied after an external revert": {func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", replaceEdit(anchors[2], "x", "y", "z"))
			s.writeFile("f", wordsToLines("a b c d e f g"))
			result := s.mustApply("f", replaceEdit(anchors[2], "x", "y", "z"))
			return deleteEdit(findAnchor(result, "x"), findAnchor(result, "z"))
		}, noConflict},
		"undisplayed: external line, split by a substring": {afterExternalChange("a b c d (X) e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			result := s.mustApply("f", substringEdit(Anchor{}, "X", "X\nY"))
			return deleteEdit(findAnchor(result, "c"), findAnchor(result, "f"))
		}), reasonUndisplayedChange},
		"undisplayed: substring edit with Repair":    {afterExternalChange("a b c X e f g", func(*testWorkspace, []Anchor) Edit { return asModelEdit(substringEdit(Anchor{}, "X", "x")) }), reasonUndisplayedChange},
		"undisplayed: substring edit without Repair": {afterExternalChange("a b c X e f g", func(*testWorkspace, []Anchor) Edit { return substringEdit(Anchor{}, "X", "x") }), noConflict},
		"undisplayed: substring edit anchored to the changed line": {afterExternalChange("a b c X e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			return asModelEdit(substringEdit(findAnchor(s.mustApply("f", replaceEdit(anchors[3], "C")), "X"), "X", "x"))
		}), noConflict},

		"insertion point: append":                                               {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[3], "x") }), reasonInsertionPoint},
		"insertion point: prepend":                                              {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertBefore(anchors[4], "x") }), reasonInsertionPoint},
		"insertion point: move destination":                                     {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return moveEdit(anchors[6], anchors[6], anchors[3]) }), reasonInsertionPoint},
		"insertion point: prepend, external insertion below the anchor":         {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertBefore(anchors[3], "x") }), noConflict},
		"insertion point: next line replaced":                                   {afterExternalChange("a b c X e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[3], "x") }), noConflict},
		"insertion point: previous line replaced by a decorator":                {afterExternalChange("a b @X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertBefore(anchors[4], "x") }), reasonInsertionPoint},
		"insertion point: previous line replaced":                               {afterExternalChange("a b X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return insertBefore(anchors[4], "x") }), noConflict},
		"insertion point: replace that inserts above":                           {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[4], "x", "d") }), reasonInsertionPoint},
		"insertion point: replace that inserts below":                           {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[3], "c", "x") }), reasonInsertionPoint},
		"insertion point: replace that inserts below, external insertion above": {afterExternalChange("a b c X d e f g", func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[4], "d", "x") }), noConflict},
		"insertion point: external line inserted, then replaced": {afterExternalChange("a b c X d e f g", func(s *testWorkspace, anchors []Anchor) Edit {
			s.readAnchor(1)
			s.writeFile("f", wordsToLines("a b c Y d e f g"))
			return insertAfter(anchors[3], "x")
		}), reasonInsertionPoint},
		"insertion point: own insertion": {afterOwnEdit(func(anchors []Anchor) Edit { return insertAfter(anchors[3], "y") }, func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[3], "x") }), noConflict},

		"repeat: with Repair":    {afterOwnEdit(func(anchors []Anchor) Edit { return asModelEdit(insertAfter(anchors[3], "x")) }, func(_ *testWorkspace, anchors []Anchor) Edit { return asModelEdit(insertAfter(anchors[3], "x")) }), reasonRepeated},
		"repeat: without Repair": {afterOwnEdit(func(anchors []Anchor) Edit { return insertAfter(anchors[3], "x") }, func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[3], "x") }), noConflict},
		"repeat: no anchors":     {afterOwnEdit(func([]Anchor) Edit { return asModelEdit(appendEdit("x")) }, func(*testWorkspace, []Anchor) Edit { return asModelEdit(appendEdit("x")) }), reasonRepeated},
		"repeat: after other edits": {func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", asModelEdit(insertAfter(anchors[3], "x")))
			s.mustApply("f", appendEdit("y"))
			return asModelEdit(insertAfter(anchors[3], "x"))
		}, reasonRepeated},
		"repeat: after a revert": {func(s *testWorkspace, anchors []Anchor) Edit {
			s.mustApply("f", asModelEdit(insertAfter(anchors[3], "x")))
			s.writeFile("f", wordsToLines("a b c d e f g"))
			return asModelEdit(insertAfter(anchors[3], "x"))
		}, noConflict},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", wordsToLines("a b c d e f g"))
			s.assertConflict(c.expected, c.run(s, s.readAnchors("f")))
		})
	}

	// In the following cases, an external change alters only indentation and spacing.
	const old, newContent = "if x:\n  a(1,2)\n\n  b(\"\")\n  c = 1\nend\n", "if x:\n    a(1, 2)\n\n    b(\" \")\n    c  = 1\nend\n"
	for name, c := range map[string]struct {
		run      scenario
		expected conflictReason
	}{
		"indentation: replace at the old width":                     {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[5], "  x") }, reasonReindented},
		"indentation: replace at the new width":                     {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[5], "    x") }, noConflict},
		"indentation: a delete":                                     {func(_ *testWorkspace, anchors []Anchor) Edit { return deleteEdit(anchors[5], anchors[5]) }, noConflict},
		"indentation: an insert":                                    {func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[5], "  x") }, reasonReindented},
		"indentation: insert after a blank line":                    {func(_ *testWorkspace, anchors []Anchor) Edit { return insertAfter(anchors[3], "  x") }, reasonReindented},
		"indentation: move destination reindented":                  {func(_ *testWorkspace, anchors []Anchor) Edit { return moveEdit(anchors[6], anchors[6], anchors[2]) }, reasonReindented},
		"indentation: second line of the range reindented":          {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceRange(anchors[1], anchors[2], "x") }, reasonReindented},
		"indentation: undisplayed lines reindented":                 {func(s *testWorkspace, _ []Anchor) Edit { return replaceRange(s.readAnchor(1), s.readAnchor(6), "x") }, reasonReindented},
		"indentation: single-line substring edit":                   {func(_ *testWorkspace, anchors []Anchor) Edit { return substringEdit(anchors[5], "1", "2") }, noConflict},
		"indentation: substring edit adds a line at the old width":  {func(_ *testWorkspace, anchors []Anchor) Edit { return substringEdit(anchors[5], "1", "1\n  x") }, reasonReindented},
		"indentation: substring edit adds a line at the new width":  {func(_ *testWorkspace, anchors []Anchor) Edit { return substringEdit(anchors[5], "1", "1\n    x") }, noConflict},
		"indentation: unanchored edit adds a line at the old width": {func(*testWorkspace, []Anchor) Edit { return asModelEdit(substringEdit(Anchor{}, "= 1", "= 1\n  x")) }, reasonReindented},
		"indentation: unanchored edit adds a line at the new width": {func(*testWorkspace, []Anchor) Edit { return asModelEdit(substringEdit(Anchor{}, "= 1", "= 1\n    x")) }, noConflict},
		"spacing: replace reverts the new spacing":                  {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[2], "    z(1,2)") }, reasonRespaced},
		"spacing: replace preserves the new spacing":                {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[2], "    z(1, 2)") }, noConflict},
		"spacing: changed inside a string literal":                  {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[4], `    z("  ")`) }, reasonRespaced},
		"spacing: only the width of a whitespace run changed":       {func(_ *testWorkspace, anchors []Anchor) Edit { return replaceEdit(anchors[5], "    abc = 12") }, noConflict},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", old)
			anchors := s.readAnchors("f")
			s.writeFile("f", newContent)
			s.assertConflict(c.expected, c.run(s, anchors))
		})
	}
}

// TestConflictsAfterExternalChange reads a file, changes it externally, and sends an edit.
func TestConflictsAfterExternalChange(t *testing.T) {
	const yaml2, yaml4 = "a:\n  b:\n    c: 1\n", "a:\n    b:\n        c: 1\n"
	for name, c := range map[string]struct {
		old, newContent string
		edit            func(anchors []Anchor) Edit
		expected        conflictReason
	}{
		"a child at its old indentation": {yaml2, yaml4, func(anchors []Anchor) Edit { return insertAfter(anchors[2], "    d: 2") }, reasonReindented},
		"a child at its new indentation": {yaml2, yaml4, func(anchors []Anchor) Edit { return insertAfter(anchors[2], "        d: 2") }, noConflict},
		"respaced, and not UTF-8":        {"name=\"caf\xe9 noir\"\n", "name = \"caf\xe9 noir\"\n", func(anchors []Anchor) Edit { return replaceEdit(anchors[1], "name=1") }, reasonRespaced},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.old)
			anchors := s.readAnchors("f")
			s.writeFile("f", c.newContent)
			s.assertConflict(c.expected, c.edit(anchors))
		})
	}
}

func TestRevertRestoresUndisplayedLines(t *testing.T) {
	for name, edit := range map[string]func(s *testWorkspace) Edit{
		"a range":     func(s *testWorkspace) Edit { return deleteEdit(s.readAnchor(2), s.readAnchor(6)) },
		"delete_file": func(s *testWorkspace) Edit { return Edit{Op: OpDeleteFile, Anchor: s.readAnchor(1)} },
		"a substring": func(*testWorkspace) Edit { return asModelEdit(substringEdit(Anchor{}, "X", "x")) },
	} {
		for _, dir := range []string{"", t.TempDir()} {
			t.Run(fmt.Sprintf("%s,stored=%t", name, dir != ""), func(t *testing.T) {
				s := newTestWorkspace(t, Options{ManyFiles: true, LedgerDir: dir})
				s.writeFile("f", wordsToLines("a b c (X) d e f"))
				s.readAnchor(1)
				s.writeFile("f", wordsToLines("X a b c d e f"))
				s.readAnchors("f")
				s.writeFile("f", wordsToLines("a b c (X) d e f"))
				s.assertConflict(reasonUndisplayedChange, edit(s))
			})
		}
	}
}

func TestGapWidthOutsideQuotesDoesNotCount(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "count int\n")
	anchors := s.readAnchors("f")
	s.writeFile("f", "count    int\n")
	s.assertConflict(noConflict, replaceEdit(anchors[1], "count int64"))
}

func TestOwnIndentCountsOnlyForAModel(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	anchors := s.readAnchors("f")
	s.mustApply("f", indentEdit(anchors[2], anchors[2]))
	s.assertConflict(reasonReindented, asModelEdit(insertAfter(anchors[2], "x")))
	s.assertConflict(noConflict, insertAfter(anchors[2], "x"))
}

func TestWholeFileRewriteNeedsEveryLineDisplayed(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	s.assertConflict(noConflict, deleteEdit(s.readAnchor(3), EOF))
	s.writeFile("f", wordsToLines("x y z"))
	s = s.reopen(Options{})
	rewrite := replaceRange(s.readAnchor(1), EOF, "new")
	s.assertConflict(reasonNeverDisplayed, rewrite)
	s.assertConflict(noConflict, rewrite) // the first refusal displayed lines 2 and 3
	s.mustApply("f", appendEdit("own", "lines"))
	s.readAnchors("f")
	s.assertConflict(noConflict, replaceRange(s.readAnchor(1), EOF, "newer"))
}

func TestTruncatedLines(t *testing.T) {
	longLine := strings.Repeat("x", maxDisplayedLineBytes+1)
	readFirstAnchor := func(s *testWorkspace, maxBytes int) Anchor {
		return must(s.Read(t.Context(), "f", ReadOptions{MaxBytes: maxBytes})).Lines()[0].Anchor
	}
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", longLine+"\n")
	anchor := readFirstAnchor(s, DefaultMaxBytes)
	s.reopen(Options{MaxBytes: 9000}).assertConflict(reasonTruncated, replaceEdit(anchor, "y")) // the new workspace has an empty ledger
	s = s.reopen(Options{MaxBytes: 9000})
	s.assertConflict(reasonTruncated, replaceEdit(anchor, "y"))
	s.assertConflict(noConflict, replaceEdit(anchor, longLine, "more")) // Lines contains the full text of the truncated line
	s.assertConflict(noConflict, substringEdit(anchor, longLine, longLine+"\n"+longLine))
	s.assertConflict(reasonTruncated, replaceEdit(must(s.Read(t.Context(), "f", ReadOptions{MaxBytes: 9000})).Lines()[1].Anchor, "y"))
	ownLineAnchor := findAnchor(s.mustApply("f", replaceEdit(readFirstAnchor(s, 0), longLine+"own")), longLine+"own")
	s.assertConflict(noConflict, replaceEdit(ownLineAnchor, "y"))

	// A small MaxBytes truncates short lines too.
	s.writeFile("f", longLine[:900]+"\n")
	s = s.reopen(Options{MaxBytes: 1000})
	s.assertConflict(reasonTruncated, replaceEdit(readFirstAnchor(s, 600), "y"))

	path := s.writeFile("g", longLine+"\n")
	must(Apply(t.Context(), path, replaceEdit(Anchor{Line: 1, Hash: Hash(1, longLine)}, "computed")))
}

func TestBatchDigestIdentifiesRepeats(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"a", "b", "c"} {
		s.writeFile(name, "foo foobar\n")
	}
	copyToB := asModelEdit(toFile("b", Edit{Op: OpCopy, Anchor: s.readAnchors("a")[1], After: EOF}))
	s.mustApplyAll(inFile("a", copyToB))
	assertEqual(t, findConflictReason(s.tryApplyAll(inFile("./a", copyToB))), reasonRepeated)

	appendX := asModelEdit(appendEdit("x"))
	s.mustApplyAll(inFile("a", appendX), inFile("b", appendX))
	s.mustApplyAll(inFile("c", appendX), inFile("b", appendX))

	rename := Edit{Path: "c", Op: OpReplace, OldText: "foo", Lines: []string{"f"}, All: true, WholeWord: true, Repair: true}
	s.mustApplyAll(rename)
	rename.WholeWord = false
	s.mustApplyAll(rename)

	insert := inFile("c", asModelEdit(insertBefore(s.readAnchors("c")[1], "y")))
	batch := s.mustApplyAll(insert)
	s.mustApplyAll(inFile("c", appendEdit("later")))
	s.mustApplyAll(undoEdit(batch))
	s.mustApplyAll(insert)
}

// A simulatedLine is a line whose identity is its pointer, so lines with equal text are distinct.
type simulatedLine struct {
	text                string
	author              *simulatedAgent // nil for initial lines and lines from an external change
	isExternalInsertion bool            // an external change inserted the line without replacing any
	undisplayed         bool            // the line is new, and no read, search or refusal has displayed it
}

// An agentView contains the rows of one reply, and all lines of the file at the time of that reply.
type agentView struct {
	rows  []Line
	lines []*simulatedLine
}

type simulatedAgent struct{ views []agentView }

// A simulation runs random actions of two agents that share one ledger, interleaved with
// external changes. It checks that an edit changes only the lines in its agent's view.
type simulation struct {
	*testWorkspace
	rng          *rand.Rand
	agents       [2]simulatedAgent
	lines        []*simulatedLine
	versions     map[string][]*simulatedLine // by file content, so that a revert restores line identities
	pastTexts    []string
	lastSent     []Edit
	newLineCount int

	outcomeCounts map[string]int
}

func TestSimulatedAgents(t *testing.T) {
	t.Run("default", func(t *testing.T) { runSimulations(t, Options{}, 2) })
	// A stored ledger has no text, so it refuses a relative anchor below a line that has changed.
	t.Run("sparse", func(t *testing.T) { runSimulations(t, Options{SparseAnchors: true}, 4) })
}

// runSimulations runs seeded simulations with baseOptions, a third of them with a stored ledger.
func runSimulations(t *testing.T, baseOptions Options, maxFalseConflictPercent int) {
	t.Parallel()
	outcomeCounts := map[string]int{}
	for seed := range uint64(150) {
		opts := baseOptions
		if seed%3 == 2 {
			opts.LedgerDir = t.TempDir()
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := &simulation{testWorkspace: newTestWorkspace(t, opts), rng: rand.New(rand.NewPCG(seed, 0)), versions: map[string][]*simulatedLine{}, outcomeCounts: outcomeCounts}
			var lines []*simulatedLine
			for text := range strings.Lines(sampleCode(80)) {
				lines = append(lines, &simulatedLine{text: strings.TrimSuffix(text, "\n")})
			}
			s.writeExternally(lines)
			s.readRandomPage(&s.agents[0])
			s.readRandomPage(&s.agents[1])
			actions := slices.Concat(slices.Repeat([]func(*simulatedAgent){s.readRandomPage, s.searchRandomLine, s.editRandomRange, s.editRandomRange, s.editRandomRange, s.changeExternally, s.editAcrossUndisplayedLine}, 3),
				[]func(*simulatedAgent){s.resendLastEdit, s.resendLastEdit, s.revertExternally, s.clearLedger, s.readWithCancellation, s.readWithCancellation})
			for step := 0; step < 50 && len(s.lines) > 30; step++ {
				actions[s.rng.IntN(len(actions))](&s.agents[s.rng.IntN(2)])
			}
		})
	}
	t.Log(outcomeCounts)
	for _, kind := range []string{"deleted", "changed", "undisplayed", "insertion point", "resend", "cancelled"} {
		if outcomeCounts[kind] <= 20 {
			t.Errorf("%d cases of %q, expected over 20", outcomeCounts[kind], kind)
		}
	}
	if falseConflictCount, appliedCount := outcomeCounts["false conflict"], outcomeCounts["applied"]; falseConflictCount*100 > maxFalseConflictPercent*appliedCount {
		t.Errorf("%d false conflicts for %d applied edits, expected at most %d%%", falseConflictCount, appliedCount, maxFalseConflictPercent)
	}
}

// citeRow returns the anchor that an agent has for rows[index]. With sparse anchors, that is a relative
// anchor unless the row begins a span.
func (s *simulation) citeRow(rows []Line, index int) Anchor {
	styler, cited := rowStyler{sparse: s.opts.SparseAnchors}, Anchor{}
	for _, row := range rows[:index+1] {
		cited.Quote = ">" + row.Text
		if styler.selectStyle(printedRow{line: int32(row.Anchor.Line - 1)}, row.Text, false) == styleAnchor {
			cited = row.Anchor
		}
	}
	return cited
}

func joinSimulatedLines(lines []*simulatedLine) string {
	var b strings.Builder
	for _, l := range lines {
		b.WriteString(l.text + "\n")
	}
	return b.String()
}

func (s *simulation) setLines(lines []*simulatedLine) {
	text := joinSimulatedLines(lines)
	if known := s.versions[text]; known != nil {
		lines = known
		for _, l := range lines {
			l.undisplayed, l.isExternalInsertion = false, false // a refusal is not required for lines that a revert restores
		}
	}
	s.lines, s.versions[text] = lines, lines
	s.pastTexts = append(s.pastTexts, text)
}

func (s *simulation) writeExternally(lines []*simulatedLine) {
	s.setLines(lines)
	s.writeFile("f", joinSimulatedLines(s.lines))
}

// deliverRows checks rows against s.lines and, unless isEditReply is set, marks them as displayed.
// It appends rows to agent.views with probability 4/5, or always if agent has no view yet.
func (s *simulation) deliverRows(agent *simulatedAgent, rows []Line, isEditReply bool) {
	for _, row := range rows {
		l := s.lines[row.Anchor.Line-1]
		assertEqual(s.t, row.Text, l.text)
		l.undisplayed = l.undisplayed && isEditReply
	}
	if len(rows) > 0 && (len(agent.views) == 0 || s.rng.IntN(5) > 0) {
		agent.views = append(agent.views, agentView{rows, s.lines})
	}
}

func (s *simulation) readPage(offset, limit int) []Line {
	return must(s.Read(s.t.Context(), "f", ReadOptions{Offset: offset, Limit: limit})).Lines()
}

func (s *simulation) readRandomPage(agent *simulatedAgent) {
	s.deliverRows(agent, s.readPage(1+s.rng.IntN(len(s.lines)), 1+s.rng.IntN(40)), false)
}

func (s *simulation) searchRandomLine(agent *simulatedAgent) {
	opts := GrepOptions{Literal: true, Context: s.rng.IntN(2), Limit: 5}
	for _, f := range must(s.Grep(s.t.Context(), s.lines[s.rng.IntN(len(s.lines))].text, opts)).Files {
		s.deliverRows(agent, anchoredLines(f.Rows()), false)
	}
}

func (s *simulation) readWithCancellation(agent *simulatedAgent) {
	page, err := s.Read(newCountdownContext(s.rng.IntN(3)), "f", ReadOptions{})
	if err == nil {
		s.deliverRows(agent, page.Lines(), false)
		return
	}
	assertErrorIs(s.t, err, context.Canceled)
	s.outcomeCounts["cancelled"]++
	s.editAcrossUndisplayedLine(agent)
}

func (s *simulation) newLine(author *simulatedAgent) *simulatedLine {
	s.newLineCount++
	return &simulatedLine{text: fmt.Sprintf("\tfresh(%d)", s.newLineCount), author: author, undisplayed: true}
}

// changeExternally inserts, deletes or replaces random lines as an external change, and then reads
// line 1 to update the ledger. It skips a change whose diff alignment would be ambiguous.
func (s *simulation) changeExternally(agent *simulatedAgent) {
	lo, sourceIndex := 1+s.rng.IntN(len(s.lines)-8), s.rng.IntN(len(s.lines)-8)
	hi := lo
	var added []*simulatedLine
	switch size := 1 + s.rng.IntN(6); s.rng.IntN(4) {
	case 0:
		for _, l := range s.lines[sourceIndex : sourceIndex+size] {
			added = append(added, &simulatedLine{text: l.text, undisplayed: true})
		}
	case 1:
		hi += size
	case 2:
		hi++
		fallthrough
	case 3:
		added = []*simulatedLine{s.newLine(nil)}
	}
	block := added
	if block == nil {
		block = s.lines[lo:hi]
	}
	hasEqualText := func(x, y *simulatedLine) bool { return strings.TrimSpace(x.text) == strings.TrimSpace(y.text) }
	if hasEqualText(block[0], s.lines[hi]) || hasEqualText(block[len(block)-1], s.lines[lo-1]) {
		return // a diff could align block at another offset
	}
	for _, l := range added {
		l.isExternalInsertion = lo == hi
	}
	adjacentView := agentView{s.readPage(lo, 2), s.lines}
	s.deliverRows(agent, adjacentView.rows, false)
	s.writeExternally(slices.Concat(s.lines[:lo], added, s.lines[hi:]))
	s.deliverRows(agent, s.readPage(1, 1), false)
	if s.rng.IntN(4) == 0 {
		s.sendEdit(agent, OpAppend, adjacentView, 0, 0)
	}
}

func (s *simulation) revertExternally(agent *simulatedAgent) {
	s.writeExternally(s.versions[s.pastTexts[max(len(s.pastTexts)-1-s.rng.IntN(5), 0)]])
	s.lastSent = nil
	s.deliverRows(agent, s.readPage(1, 1), false)
}

// clearLedger evicts every ledger entry, and deletes LedgerDir if it is set.
func (s *simulation) clearLedger(agent *simulatedAgent) {
	if s.opts.LedgerDir != "" {
		mustSucceed(os.RemoveAll(s.opts.LedgerDir))
	}
	for s.ledger.lru.Len() > 0 {
		s.ledger.evict(s.ledger.lru.Back())
	}
	for _, l := range s.lines {
		l.undisplayed = false
	}
	s.pastTexts = s.pastTexts[len(s.pastTexts)-1:]
	s.readRandomPage(agent)
}

func (s *simulation) resendLastEdit(agent *simulatedAgent) {
	if s.lastSent == nil {
		return
	}
	err := s.tryApply("f", s.lastSent...)
	assertEqual(s.t, s.readFile("f"), joinSimulatedLines(s.lines))
	var editErr *EditError
	if errors.As(err, &editErr) {
		s.deliverRows(agent, editErr.Current, findConflictReason(err) == reasonRepeated)
	}
	s.outcomeCounts["resend"]++
}

// editAcrossUndisplayedLine reads one line above and one line below an undisplayed line,
// and replaces or deletes the range that they delimit.
func (s *simulation) editAcrossUndisplayedLine(agent *simulatedAgent) {
	index := slices.IndexFunc(s.lines[2:len(s.lines)-2], func(l *simulatedLine) bool { return l.undisplayed }) + 2
	if index < 2 {
		return
	}
	rows := append(s.readPage(index-s.rng.IntN(2), 1), s.readPage(index+2+s.rng.IntN(2), 1)...)
	s.deliverRows(agent, rows, false)
	s.sendEdit(agent, []Op{OpReplace, OpDelete}[s.rng.IntN(2)], agentView{rows, s.lines}, 0, 1)
}

func (s *simulation) editRandomRange(agent *simulatedAgent) {
	view := agent.views[max(len(agent.views)-1-s.rng.IntN(6), 0)]
	first := s.rng.IntN(len(view.rows))
	last := min(first+s.rng.IntN(2)*s.rng.IntN(6), len(view.rows)-1)
	op := []Op{OpReplace, OpReplace, OpDelete, OpAppend, OpPrepend}[s.rng.IntN(5)]
	if op == OpAppend || op == OpPrepend || view.rows[last].Anchor.Line > view.rows[first].Anchor.Line+10 {
		last = first
	}
	s.sendEdit(agent, op, view, first, last)
}

// sendEdit applies op to the range from view.rows[first] to view.rows[last],
// and checks the outcome against predictConflict.
func (s *simulation) sendEdit(agent *simulatedAgent, op Op, view agentView, first, last int) {
	e := Edit{Op: op, Anchor: s.citeRow(view.rows, first), End: s.citeRow(view.rows, last), Repair: true}
	viewedLines := view.lines[view.rows[first].Anchor.Line-1 : view.rows[last].Anchor.Line]
	lo, hi := slices.Index(s.lines, viewedLines[0]), slices.Index(s.lines, viewedLines[len(viewedLines)-1])+1
	var added []*simulatedLine
	if op != OpDelete {
		added = append(added, s.newLine(agent))
		e.Lines = []string{added[0].text}
	}
	required, allowed := s.predictConflict(agent, op, view, viewedLines, lo, hi)

	result, err := s.Apply(s.t.Context(), "f", e)
	var editErr *EditError
	switch {
	case errors.As(err, &editErr):
		s.deliverRows(agent, editErr.Current, findConflictReason(err) == reasonRepeated)
		s.outcomeCounts[cmp.Or(required, allowed, "false conflict")]++
	case err != nil || required != "":
		s.t.Fatalf("Apply(%+v) returned error %v; required conflict: %q", e, err, required)
	default:
		if op == OpAppend {
			lo = hi
		} else if op == OpPrepend {
			hi = lo
		}
		s.setLines(slices.Concat(s.lines[:lo], added, s.lines[hi:]))
		s.deliverRows(agent, anchoredLines(result.Diff), true)
		s.lastSent = nil
		if joinSimulatedLines(s.lines) != joinSimulatedLines(view.lines) {
			s.lastSent = []Edit{e}
		}
		s.outcomeCounts["applied"]++
	}
	assertEqual(s.t, s.readFile("f"), joinSimulatedLines(s.lines))
}

// predictConflict predicts the outcome of op on viewedLines, whose current range is s.lines[lo:hi].
// required is a reason for which Apply must refuse the edit, and allowed is a reason for which
// it may. Both are "" if the edit should succeed.
func (s *simulation) predictConflict(agent *simulatedAgent, op Op, view agentView, viewedLines []*simulatedLine, lo, hi int) (required, allowed string) {
	if lo < 0 || hi == 0 {
		return "deleted", ""
	}
	if hi < lo || !slices.Equal(s.lines[lo:hi], viewedLines) {
		return "changed", ""
	}
	for _, l := range viewedLines[min(1, len(viewedLines)-1) : len(viewedLines)-1] {
		if l.undisplayed && l.author != agent {
			return "undisplayed", ""
		} else if l.undisplayed {
			allowed = "own and undisplayed"
		}
	}
	if adjacentIndex := map[Op]int{OpAppend: hi, OpPrepend: lo - 1}[op]; (op == OpAppend || op == OpPrepend) && 0 <= adjacentIndex && adjacentIndex < len(s.lines) {
		if l := s.lines[adjacentIndex]; l.author == nil && !slices.Contains(view.lines, l) {
			allowed = "beside an external change"
		}
		if l := s.lines[adjacentIndex]; l.isExternalInsertion && !slices.Contains(view.lines, l) {
			return "insertion point", ""
		}
	}
	// A new comment directly above viewedLines, or a new line nested below them, is an attached line.
	isNew := func(l *simulatedLine) bool { return l.undisplayed || !slices.Contains(view.lines, l) }
	if lo > 0 && strings.HasPrefix(s.lines[lo-1].text, "//") && isNew(s.lines[lo-1]) && (op == OpDelete || op == OpPrepend) {
		allowed = "attached"
	}
	if i := slices.IndexFunc(s.lines[hi:], func(l *simulatedLine) bool { return l.text != "" }); op == OpDelete && i >= 0 {
		if below := s.lines[hi+i]; isNew(below) && strings.Count(below.text, "\t") > strings.Count(viewedLines[0].text, "\t") {
			allowed = "attached"
		}
	}
	if !slices.Contains(s.pastTexts, joinSimulatedLines(view.lines)) {
		allowed = "version evicted"
	}
	return "", allowed
}

// A conflictCase writes and reads a file with the content old, calls change, and then applies
// the result of edit. expected is the conflict reason of that edit.
type conflictCase struct {
	old      string
	change   func(s *testWorkspace, anchors []Anchor)
	edit     func(anchors []Anchor) Edit
	expected conflictReason
}

func runConflictCases(t *testing.T, cases map[string]conflictCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{ManyFiles: true})
			s.writeFile("f", c.old)
			anchors := s.readAnchors("f")
			c.change(s, anchors)
			s.assertConflict(c.expected, asModelEdit(c.edit(anchors)))
		})
	}
}

// replaceExternally returns a conflictCase.change that replaces the first occurrence of old
// with new in the file "f", as an external change.
func replaceExternally(old, new string) func(*testWorkspace, []Anchor) {
	return func(s *testWorkspace, _ []Anchor) { s.writeFile("f", strings.Replace(s.readFile("f"), old, new, 1)) }
}

// applyOwn returns a conflictCase.change that applies the result of edit to the file "f" through the workspace.
func applyOwn(edit func(anchors []Anchor) Edit) func(*testWorkspace, []Anchor) {
	return func(s *testWorkspace, anchors []Anchor) { s.mustApply("f", edit(anchors)) }
}

const twoFunctions = "import x\n\ndef f():\n    one()\ndef g():\n    two()\n"

func TestAttachedLines(t *testing.T) {
	deleteF := func(anchors []Anchor) Edit { return deleteEdit(anchors[3], anchors[4]) }
	moveF := func(anchors []Anchor) Edit { return moveEdit(anchors[3], anchors[4], EOF) }
	decorate := replaceExternally("def f", "@public\ndef f")
	ownDecorator := applyOwn(func(anchors []Anchor) Edit { return insertBefore(anchors[3], "@public") })
	runConflictCases(t, map[string]conflictCase{
		"delete below a decorator":                    {twoFunctions, decorate, deleteF, reasonAttachedLine},
		"move below a decorator":                      {twoFunctions, decorate, moveF, reasonAttachedLine},
		"indent below a decorator":                    {twoFunctions, decorate, func(anchors []Anchor) Edit { return indentEdit(anchors[3], anchors[4]) }, reasonAttachedLine},
		"copy below a decorator":                      {twoFunctions, decorate, func(anchors []Anchor) Edit { return Edit{Op: OpCopy, Anchor: anchors[3], End: anchors[4], After: EOF} }, noConflict},
		"decorator instead of a blank":                {twoFunctions, replaceExternally("\n\n", "\n/// Doc.\n"), deleteF, reasonAttachedLine},
		"own decorator":                               {twoFunctions, ownDecorator, deleteF, reasonAttachedLine},
		"statement above":                             {twoFunctions, replaceExternally("def f", "x = 1\ndef f"), deleteF, noConflict},
		"decorator on the next function":              {twoFunctions, replaceExternally("def g", "@public\ndef g"), deleteF, noConflict},
		"nested line below":                           {twoFunctions, replaceExternally("def g", "    more()\ndef g"), deleteF, reasonAttachedLine},
		"nested line after a blank":                   {twoFunctions, replaceExternally("def g", "\n    more()\ndef g"), moveF, reasonAttachedLine},
		"sibling below":                               {twoFunctions, replaceExternally("def g", "def h():\n    more()\ndef g"), deleteF, noConflict},
		"code below an own decorator":                 {twoFunctions, ownDecorator, func(anchors []Anchor) Edit { return insertBefore(anchors[3], "x = 1") }, reasonNewDecorator},
		"replace inserts code below an own decorator": {twoFunctions, ownDecorator, func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "x = 1", "def f():") }, reasonNewDecorator},
		"decorator below own decorator":               {twoFunctions, ownDecorator, func(anchors []Anchor) Edit { return insertBefore(anchors[3], "@audited") }, noConflict},
		"delete by old_text":                          {twoFunctions, decorate, func([]Anchor) Edit { return substringEdit(Anchor{}, "def f():\n    one()\n", "") }, reasonAttachedLine},
		"insert by old_text":                          {twoFunctions, ownDecorator, func([]Anchor) Edit { return substringEdit(Anchor{}, "def f():", "x = 1\ndef f():") }, reasonAttachedLine},
		"rename by old_text":                          {twoFunctions, decorate, func([]Anchor) Edit { return substringEdit(Anchor{}, "def f", "def h") }, noConflict},
		"own change of a comment":                     {"# old\nx\n", applyOwn(func(anchors []Anchor) Edit { return replaceEdit(anchors[1], "# new") }), func(anchors []Anchor) Edit { return deleteEdit(anchors[2], anchors[2]) }, noConflict},
		"multi-line decorator below own":              {twoFunctions, ownDecorator, func(anchors []Anchor) Edit { return insertBefore(anchors[3], "@role(\n    1,\n)") }, noConflict},
	})
	t.Run("fresh anchors, undisplayed decorator", func(t *testing.T) {
		s := newTestWorkspace(t, Options{})
		s.writeFile("f", twoFunctions)
		decorate(s, s.readAnchors("f"))
		edit := deleteEdit(s.readAnchor(4), s.readAnchor(5))
		s.assertConflict(reasonAttachedLine, edit)
		s.assertConflict(noConflict, edit) // the first refusal displayed the decorator
	})
}

func TestOwnIndent(t *testing.T) {
	indent := applyOwn(func(anchors []Anchor) Edit { return indentEdit(anchors[3], anchors[4]) })
	runConflictCases(t, map[string]conflictCase{
		"delete":          {twoFunctions, indent, func(anchors []Anchor) Edit { return deleteEdit(anchors[3], anchors[4]) }, noConflict},
		"new indentation": {twoFunctions, indent, func(anchors []Anchor) Edit { return replaceEdit(anchors[4], "     x()") }, noConflict},
		"old indentation": {twoFunctions, indent, func(anchors []Anchor) Edit { return replaceEdit(anchors[4], "    x()") }, reasonReindented},
	})
}

func TestLinesOfAnotherAgent(t *testing.T) {
	const old = "a\nretries = 3\nb\n"
	replaceLine := applyOwn(func(anchors []Anchor) Edit { return replaceEdit(anchors[2], "retries = 30") })
	modifyLine := applyOwn(func(anchors []Anchor) Edit { return substringEdit(anchors[2], "3", "30") })
	splitWord := func([]Anchor) Edit { return substringEdit(Anchor{}, "retries = 3", "retries = 4") }
	runConflictCases(t, map[string]conflictCase{
		"old_text matches part of a changed word":            {old, replaceLine, splitWord, reasonPartialWord},
		"partial word with an anchor from before the change": {old, modifyLine, func(anchors []Anchor) Edit { return substringEdit(anchors[2], "= 3", "= 4") }, reasonPartialWord},
		"whole words": {old, replaceLine, func([]Anchor) Edit { return substringEdit(Anchor{}, "= 30", "= 4") }, noConflict},
		"old_text matches part of a displayed word": {old, func(s *testWorkspace, anchors []Anchor) { replaceLine(s, anchors); s.readAnchors("f") }, splitWord, noConflict},
		"part of a decimal number":                  {old, applyOwn(func(anchors []Anchor) Edit { return replaceEdit(anchors[2], "retries = 3.5") }), splitWord, reasonPartialWord},
	})
	t.Run("delete_file", func(t *testing.T) {
		s := newTestWorkspace(t, Options{ManyFiles: true})
		s.writeFile("f", old)
		s.readAnchors("f")
		s.mustApply("f", appendEdit("first"))
		s.assertConflict(reasonUndisplayedChange, Edit{Op: OpDeleteFile, Anchor: s.readAnchor(1)})
		fromReply := findAnchor(s.mustApply("f", appendEdit("second")), "second")
		s.assertConflict(noConflict, Edit{Op: OpDeleteFile, Anchor: fromReply})
	})
}

func TestReplaceOfUndisplayedLines(t *testing.T) {
	replace := func(s *testWorkspace) Edit { return replaceRange(s.readAnchor(2), s.readAnchor(4), "x") }
	for name, c := range map[string]struct {
		edit     func(s *testWorkspace) Edit
		expected conflictReason
	}{
		"with Repair":    {func(s *testWorkspace) Edit { return asModelEdit(replace(s)) }, reasonNeverDisplayed},
		"without Repair": {replace, noConflict},
		"a delete":       {func(s *testWorkspace) Edit { return asModelEdit(deleteEdit(s.readAnchor(2), s.readAnchor(4))) }, noConflict},
		"after a text view": {func(s *testWorkspace) Edit {
			must(s.Read(s.t.Context(), "f", ReadOptions{View: ViewText}))
			return asModelEdit(replace(s))
		}, noConflict},
		"anchors from before a restart": {func(s *testWorkspace) Edit { return asModelEdit(replace(s.reopen(Options{}))) }, noConflict},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", wordsToLines("a b c d e"))
			s.assertConflict(c.expected, c.edit(s))
		})
	}
}

func TestRenamedRecord(t *testing.T) {
	const (
		json     = "{\n \"servers\": [\n  {\n   \"name\": \"dev\",\n   \"size\": 1\n  },\n  {\n   \"name\": \"staging\",\n   \"limits\": {\n    \"cpu\": 2\n   },\n   \"port\": 80\n  }\n ]\n}\n"
		yamlList = "- size: 1\n  id: dev\n- size: 2\n  id: staging\n  port: 80\n"
		toml     = "[[host]]\nsize = 1\nkey = \"staging\"\n[host.limits]\ncpu = 2\n[other]\nx = 3\n"
		manifest = "kind: A\nmetadata:\n  name: staging\nspec:\n  size: 1\n---\nkind: B\nspec:\n  port: 2\n"
		function = "void F()\n{\n  name = \"staging\";\n  Run();\n}\n"
	)
	rename := replaceExternally("staging", "production")
	deleteLine := func(line int) func([]Anchor) Edit {
		return func(anchors []Anchor) Edit { return deleteEdit(anchors[line], Anchor{}) }
	}
	runConflictCases(t, map[string]conflictCase{
		"JSON element":                       {json, rename, deleteLine(12), reasonRecordRenamed},
		"nested member":                      {json, rename, deleteLine(10), reasonRecordRenamed},
		"other element":                      {json, rename, deleteLine(5), noConflict},
		"member other than the name changed": {json, replaceExternally("80", "81"), deleteLine(10), noConflict},
		"insert":                             {json, rename, func(anchors []Anchor) Edit { return insertAfter(anchors[10], "    x") }, reasonRecordRenamed},
		"move destination":                   {json, rename, func(anchors []Anchor) Edit { return moveEdit(anchors[5], anchors[5], anchors[11]) }, reasonRecordRenamed},
		"old_text":                           {json, rename, func([]Anchor) Edit { return substringEdit(Anchor{}, "80", "0") }, reasonRecordRenamed},
		"own rename":                         {json, applyOwn(func(anchors []Anchor) Edit { return replaceEdit(anchors[8], `   "name": "x",`) }), deleteLine(12), noConflict},
		"YAML element":                       {yamlList, rename, deleteLine(5), reasonRecordRenamed},
		"first line of the YAML element":     {yamlList, rename, func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "- size: 0") }, reasonRecordRenamed},
		"other YAML element":                 {yamlList, rename, func(anchors []Anchor) Edit { return replaceEdit(anchors[1], "- size: 0") }, noConflict},
		"TOML table":                         {toml, rename, deleteLine(2), reasonRecordRenamed},
		"TOML subtable":                      {toml, rename, deleteLine(5), reasonRecordRenamed},
		"other TOML table":                   {toml, rename, deleteLine(7), noConflict},
		"YAML document":                      {manifest, rename, deleteLine(5), reasonRecordRenamed},
		"other YAML document":                {manifest, rename, deleteLine(9), noConflict},
		"function body":                      {function, rename, deleteLine(4), noConflict},
	})
}

func TestResentBatchWithoutAnchors(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "debug = False\nfetch(1)\n")
	s.readAnchors("f")
	appendCall := asModelEdit(appendEdit("", "charge()"))
	addedAnchor := findAnchor(s.mustApply("f", appendCall), "charge()")
	s.mustApply("f", prependEdit("import os"))
	s.assertConflict(reasonRepeated, appendCall)
	s.mustApply("f", deleteEdit(addedAnchor, addedAnchor))
	s.assertConflict(noConflict, appendCall)

	for i := range 4 {
		values := [2]string{"False", "True"}
		s.assertConflict(noConflict, asModelEdit(substringEdit(Anchor{}, values[i%2], values[1-i%2])))
		s.mustApply("f", appendEdit(fmt.Sprint(i)))
	}

	rename := asModelEdit(Edit{Op: OpReplace, OldText: "charge", Lines: []string{"bill"}, All: true})
	for range 2 { // the second time, its match is new
		s.assertConflict(noConflict, rename)
		s.mustApply("f", appendEdit("charge(2)"))
	}

	qualifyCall := asModelEdit(substringEdit(Anchor{}, "fetch(", "api.fetch("))
	s.assertConflict(noConflict, qualifyCall)
	s = s.reopen(Options{}) // the new workspace has an empty ledger
	s.assertConflict(reasonRepeated, qualifyCall)
	qualifyCall.Anchor = s.readAnchor(3)
	s.assertConflict(noConflict, qualifyCall)
}
