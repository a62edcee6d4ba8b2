package hashline

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestExcessiveWorkIsRefusedAtOnce(t *testing.T) {
	content := strings.Repeat("abcdefg\n", 440_000)
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"f": content})})), t: t}
	var expandingEdits []Edit
	for _, letter := range "abcdefg" {
		expandingEdits = append(expandingEdits, Edit{Op: OpReplace, OldText: string(letter), Lines: []string{strings.Repeat("X", 100)}, All: true})
	}
	replaceWholeFile := asModelEdit(replaceRange(s.readAnchor(1), EOF, "x"))
	for name, c := range map[string]struct {
		edits    []Edit
		expected error
	}{
		"result too large":  {expandingEdits, ErrTooLarge},
		"overlapping edits": {slices.Repeat([]Edit{replaceWholeFile}, 20_000), ErrOverlap},
	} {
		t.Run(name, func(t *testing.T) {
			allocatedBefore := measureAllocated()
			assertErrorIs(t, s.tryApply("f", c.edits...), c.expected)
			assertLess(t, measureAllocated()-allocatedBefore, 10*len(content))
		})
	}
}

// parseSparseRows returns the span heads in reply, the read of a whole file of lineCount lines:
// element i is the anchor of line index i, or of the nearest line above it that has one.
func parseSparseRows(t *testing.T, reply string, lineCount int) (heads []Anchor) {
	var head Anchor
	for i, row := range strings.Split(reply, "\n")[:lineCount] {
		if match := anchoredRow.FindStringSubmatch(row); match != nil {
			head = must(ParseAnchor(match[1]))
			assertEqual(t, head.Line, i+1)
		}
		heads = append(heads, head)
	}
	return heads
}

// FuzzRelativeAnchor checks that each line of a sparse read can be cited. It then changes the file, and
// checks that a relative anchor is refused, or resolves to the same line as that line's own anchor.
func FuzzRelativeAnchor(f *testing.F) {
	rng := rand.New(rand.NewPCG(3, 0))
	for range 150 {
		f.Add(randomBytes(rng, 160))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		choices := choiceReader(input)
		chooseLines := func(count int) (lines []string) {
			for range count {
				lines = append(lines, chooseOne(&choices, "", "\t", "\t\t")+chooseOne(&choices, "", "}", "})", "continue", "log(a)", "log(b)",
					"if a {", "if b {", "x = a", "x = a + 1", "y > 2: z", "7#ZSTX:forged", "[Lines 1-2]", "…", "é", fmt.Sprint("v", choices.intN(40), ";")))
			}
			return lines
		}
		old, opts := chooseLines(1+choices.intN(24)), Options{SparseAnchors: true}
		fsys := newMemFS(map[string]string{"f": strings.Join(old, "\n") + "\n"})
		if opts.FS = fsys; choices.intN(8) == 0 {
			opts.LedgerDir = t.TempDir()
		}
		s := &testWorkspace{Workspace: must(NewWorkspace(".", opts)), t: t}
		page := must(s.Read(t.Context(), "f", ReadOptions{}))
		heads, anchors := parseSparseRows(t, page.String(), len(old)), anchorsByLine(page)[1:]
		previewMark := func(a Anchor) (newText string) { // "" if the edit is refused
			if batch, err := s.Preview(t.Context(), inFile("f", replaceEdit(a, "MARK"))); err == nil {
				newText = batch.Files[0].New
			}
			return newText
		}
		cite := func(index int, quote string) Anchor { return must(ParseAnchor(heads[index].String() + ">" + quote)) }
		for i, line := range old {
			assertEqual(t, previewMark(cite(i, line)), strings.Join(slices.Concat(old[:i], []string{"MARK"}, old[i+1:]), "\n")+"\n")
		}

		for range 1 + choices.intN(3) {
			lines := strings.Split(strings.TrimSuffix(fsys.readFile("f"), "\n"), "\n")
			lo := choices.intN(len(lines))
			hi := min(lo+1+choices.intN(3), len(lines))
			replacement := chooseOne(&choices, nil, chooseLines(2), slices.Repeat(lines[lo:hi], 2), append(chooseLines(1), lines[lo:hi]...))
			if choices.intN(2) == 0 || len(replacement) == 0 {
				fsys.setFile("f", strings.Join(slices.Concat(lines[:lo], replacement, lines[hi:]), "\n")+"\n")
			} else {
				current := s.readAnchors("f")
				s.mustApply("f", Edit{Op: OpReplace, Anchor: current[lo+1], End: current[hi], Lines: replacement})
			}
		}
		for i, line := range old {
			trimmed := strings.TrimSpace(line)
			quote := strings.TrimSpace(trimmed[:runeStart(trimmed, len(trimmed)-choices.intN(max(len(trimmed)-1, 1)))])
			var matched []int
			for k := range old {
				if heads[k] == heads[i] && strings.Contains(old[k], quote) && isBlank(old[k]) == (quote == "") {
					matched = append(matched, k)
				}
			}
			if got := previewMark(cite(i, quote)); got != "" && (len(matched) != 1 || got != previewMark(anchors[matched[0]])) {
				t.Fatalf("%s matched the indexes %d of %q, and gave %q", cite(i, quote), matched, old, got)
			}
		}
	})
}

func TestRelativeAnchorAfterAChangeInItsSpan(t *testing.T) {
	for name, c := range map[string]struct {
		quote, oldText   string
		inMemory, stored conflictReason
	}{
		"whole line above the change": {quote: ">first(a)"},
		"part of a line":              {quote: ">first", stored: reasonSpanChanged},
		"line below the change":       {quote: ">third(c)", stored: reasonSpanChanged},
		"old_text below the change":   {oldText: "third", stored: reasonSpanChanged},
		"the changed line":            {quote: ">second", inMemory: reasonLineChanged, stored: reasonSpanChanged},
	} {
		for ledgerDir, expected := range map[string]conflictReason{"": c.inMemory, t.TempDir(): c.stored} {
			t.Run(name, func(t *testing.T) {
				s := newTestWorkspace(t, Options{SparseAnchors: true, LedgerDir: ledgerDir})
				s.writeFile("f", "head\nfirst(a)\nsecond(b)\nthird(c)\n")
				anchors := s.readAnchors("f")
				s.mustApply("f", replaceEdit(anchors[3], "first(b) + third(b)"))
				anchors[1].Quote = c.quote
				s.assertConflict(expected, substringEdit(anchors[1], c.oldText, "new"))
				assertContains(t, s.readFile("f"), "\nfirst(b) + third(b)\n")
			})
		}
	}
}

func TestRelativeAnchorProvesNothingAboutUndisplayedLines(t *testing.T) {
	s := newTestWorkspace(t, Options{SparseAnchors: true})
	s.writeFile("f", "run(a)\nrun(b)\nstop()\n\nend\n")
	head := s.readAnchor(1)
	s.mustApply("f", asModelEdit(substringEdit(head, "run", "go"))) // line 2 has not been displayed
	assertEqual(t, s.readFile("f"), "go(a)\nrun(b)\nstop()\n\nend\n")
	s.assertConflict(noConflict, asModelEdit(replaceEdit(Anchor{head.Line, head.Hash, ">"}, "// blank")))
	s.assertConflict(reasonNeverDisplayed, deleteEdit(Anchor{head.Line, head.Hash, ">run(b)"}, Anchor{}))
}

func TestRelativeAnchorInOtherModes(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\nb\nc\n")
	relative := s.readAnchors("f")[1]
	relative.Quote = ">b"
	assertEqual(t, must(ApplyText("a\nb\nc\n", replaceEdit(relative, "x"))).New, "a\nx\nc\n")
	assertEqual(t, s.mustApply("f", replaceEdit(relative, "x")).Moves, nil)
	assertEqual(t, s.readFile("f"), "a\nx\nc\n")
	relative.Quote = "c"
	assertErrorIs(t, s.tryApply("f", replaceEdit(relative, "y")), ErrInvalid)

	plain := s.reopen(Options{PlainHashes: true})
	relative = plain.readAnchors("f")[1]
	relative.Quote = ">c"
	plain.assertConflict(reasonAnchorUnknown, replaceEdit(relative, "y"))
	assertErrorIs(t, discardValue(NewWorkspace(s.root, Options{SparseAnchors: true, ShortHashes: true})), ErrInvalid)
}

func TestOverwriteFromBOFToEOF(t *testing.T) {
	overwrite := func(text string) Edit { return asModelEdit(replaceRange(BOF, EOF, text)) }
	long := sampleCode(2000) // a refusal cannot display all of it
	for name, c := range map[string]struct {
		content  string
		prepare  func(*testWorkspace)
		expected conflictReason
	}{
		"read whole":     {long, func(s *testWorkspace) { s.readAnchors("f") }, noConflict},
		"read as text":   {long, func(s *testWorkspace) { must(s.Read(t.Context(), "f", ReadOptions{View: ViewText})) }, noConflict},
		"empty":          {"", func(*testWorkspace) {}, noConflict},
		"never read":     {long, func(*testWorkspace) {}, reasonFileChanged},
		"read in part":   {long, func(s *testWorkspace) { must(s.Read(t.Context(), "f", ReadOptions{Limit: 1999})) }, reasonFileChanged},
		"line appended":  {"a\n", func(s *testWorkspace) { s.readAnchors("f"); s.writeFile("f", "a\nb\n") }, reasonFileChanged},
		"line deleted":   {"a\nb\n", func(s *testWorkspace) { s.readAnchors("f"); s.writeFile("f", "a\n") }, reasonFileChanged},
		"own edit":       {"a\n", func(s *testWorkspace) { s.mustApply("f", replaceEdit(s.readAnchors("f")[1], "b")) }, reasonFileChanged},
		"line truncated": {strings.Repeat("x", 3000) + "\nb\n", func(s *testWorkspace) { s.callTool("read", `{"file_path":"f"}`) }, reasonTruncated},
		"reverted": {"a\n", func(s *testWorkspace) {
			s.readAnchors("f")
			s.writeFile("f", "b\n")
			s.readAnchors("f")
			s.writeFile("f", "a\n")
		}, reasonFileChanged},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.content)
			c.prepare(s)
			if s.assertConflict(c.expected, overwrite("new\ntext")); c.expected == noConflict {
				assertEqual(t, s.readFile("f"), "new\ntext\n")
			}
		})
	}
}

// FuzzRegexEdit compares a regex edit of an ASCII file with Regexp.ReplaceAllString.
func FuzzRegexEdit(f *testing.F) {
	rng := rand.New(rand.NewPCG(4, 0))
	for range 400 {
		f.Add(randomBytes(rng, 40))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		choices := choiceReader(input)
		concat := func(maxCount int, parts ...string) (s string) {
			for range 1 + choices.intN(maxCount) {
				s += chooseOne(&choices, parts...)
			}
			return s
		}
		pattern := "(?P<x>" + concat(2, "a", "b+", ".", `\n`, "^", "$", "a*", `\s`) + ")(" + concat(2, "", "b", "$", `\n`, "[ab]?", `\b`) + ")"
		template, body := concat(3, "", "c", "${1}", "${2}", "${x}", "$$", "\n", "${0}"), concat(12, "a", "b", " ", "\n", "ab")
		ending := chooseOne(&choices, "\n", "\r\n")
		if !strings.Contains(body, "\n") {
			ending = "\n"
		}
		reference, expected, offset := regexp.MustCompile("(?m)"+pattern), []byte{}, 0
		searched := body
		if !strings.Contains(pattern, `\n`) {
			searched = strings.TrimSuffix(body, "\n")
		}
		matches := slices.DeleteFunc(reference.FindAllStringSubmatchIndex(searched, -1), func(match []int) bool {
			return match[0] == len(searched) && strings.HasSuffix("\n"+searched, "\n") // there is no line after the last line ending
		})
		for _, match := range matches {
			expected, offset = reference.ExpandString(append(expected, body[offset:match[0]]...), template, body, match), match[1]
		}
		result, err := ApplyText(strings.ReplaceAll(body, "\n", ending), Edit{Op: OpReplace, Regex: true, All: true, OldText: pattern, Lines: []string{template}})
		if len(matches) == 0 {
			assertErrorIs(t, err, ErrNoMatch)
		} else if expected := strings.ReplaceAll(string(expected)+body[offset:], "\n", ending); err != nil || result.New != expected {
			t.Fatalf("%q to %q in %q gave %q and error %v, expected %q", pattern, template, body, cmp.Or(result, &ApplyResult{}).New, err, expected)
		}
	})
}

func TestOldTextPrefersTheLineOfAnAnchorThatHadNoSpan(t *testing.T) {
	for name, c := range map[string]struct {
		display  func(*testWorkspace)
		expected error
	}{
		"matches":             {func(s *testWorkspace) { s.callTool("grep", `{"pattern":"log"}`) }, nil},
		"below another head":  {func(s *testWorkspace) { s.callTool("read", `{"file_path":"f"}`) }, nil},
		"match with context":  {func(s *testWorkspace) { s.callTool("grep", `{"pattern":"one","context":1}`) }, ErrAmbiguous},
		"first row of a page": {func(s *testWorkspace) { s.callTool("read", `{"file_path":"f","offset":2}`) }, ErrAmbiguous},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{SparseAnchors: true, LedgerDir: t.TempDir()})
			s.writeFile("f", "head\nlog(one)\nlog(two)\n")
			c.display(s)
			assertErrorIs(t, s.tryApply("f", substringEdit(s.readAnchor(2), "log", "print")), c.expected)
			assertContains(t, s.readFile("f"), "log(two)")
		})
	}
}

func TestRegexEditLosesNothingUnseen(t *testing.T) {
	regexEdit := func(first, last Anchor, pattern, template string) Edit {
		return Edit{Op: OpReplace, Anchor: first, End: last, Regex: true, OldText: pattern, Lines: []string{template}, Repair: true}
	}
	for name, c := range map[string]struct {
		content, changed  string // changed is the result of an external change, if any
		first, last       int
		pattern, template string
		expected          string
		expectedErr       error
	}{
		"white space at the end of a range":  {"a \nb \n", "", 1, 0, `\s+$`, "", "a\nb \n", nil},
		"white space at the end of the file": {"a\nb \r\n", "", 0, 0, `\s+$`, "", "a\nb\r\n", nil},
		"explicit line ending":               {"a\nb\n", "", 1, 0, `a\n`, "", "b\n", nil},
		"end of the text, as in a search":    {"end\n", "", 0, 0, `end\z`, "", "", ErrNoMatch},
		"end of a legacy file":               {"caf\xe9", "", 0, 0, `$`, "X", "caf\xe9X", nil},
		"line added to the range":            {"begin\nold\nend\n", "begin\nold\nnew\nend\n", 1, 3, `(?s)begin.*end`, "", "", ErrStale},
		"line added to the match":            {"begin\nold\nend\n", "begin\nold\nnew\nend\n", 0, 0, `(?s)begin.*end`, "", "", ErrStale},
		"truncated line":                     {strings.Repeat("x", 5000) + "\n", "", 1, 0, `^.+$`, "y", "", ErrLossy},
		"undisplayable byte":                 {"name = caf\xe9\n", "", 1, 0, `= .*`, "= y", "", ErrLossy},
		"undisplayable byte in a group":      {"name = caf\xe9\n", "", 1, 0, `= (.*)`, "= ($1)", "name = (caf\xe9)\n", nil},
		"huge expansion":                     {strings.Repeat("a", 100_000) + "\n", "", 0, 0, `a+`, strings.Repeat("$0 ", 5000), "", ErrTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.content)
			anchors := anchorsByLine(s.callTool("read", `{"file_path":"f"}`).Read)
			s.writeFile("f", cmp.Or(c.changed, c.content))
			allocatedBefore := measureAllocated()
			assertErrorIs(t, s.tryApply("f", regexEdit(anchors[c.first], anchors[c.last], c.pattern, c.template)), c.expectedErr)
			assertLess(t, measureAllocated()-allocatedBefore, 50<<20)
			assertEqual(t, s.readFile("f"), cmp.Or(c.expected, c.changed, c.content))
		})
	}
}

func TestOldTextInASpanIgnoresLaterIndentation(t *testing.T) {
	s := newTestWorkspace(t, Options{SparseAnchors: true})
	s.writeFile("f", "def f():\n    if a:\n        return one\n    return two\n")
	anchors := s.readAnchors("f")
	s.mustApply("f", Edit{Op: OpIndent, Anchor: anchors[3], OldText: "    ", Lines: []string{""}}, Edit{Op: OpIndent, Anchor: anchors[4], Lines: []string{"    "}})
	assertErrorIs(t, s.tryApply("f", substringEdit(anchors[1], "        return", "        yield")), ErrAmbiguous)
}

func TestRowTextAfterAnAnchorIsAQuoteOnlyIfSparse(t *testing.T) {
	for sparse, expected := range map[bool]string{false: "two\n", true: "one\n"} {
		s := newTestWorkspace(t, Options{SparseAnchors: sparse})
		s.writeFile("f", "one\ntwo\n")
		var e Edit
		mustSucceed(json.Unmarshal(fmt.Appendf(nil, `{"op":"delete","anchor":"%s:two"}`, s.readAnchors("f")[1]), &e))
		assertEqual(t, s.mustApply("f", e).New, expected)
	}
}

func TestApplyTextOverwritesFromBOFToEOF(t *testing.T) {
	assertEqual(t, must(ApplyText("a\r\nb\r\n", replaceRange(BOF, EOF, "c"))).New, "c\r\n")
}
