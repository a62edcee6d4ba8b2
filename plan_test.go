package hashline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// A naiveFile is a file in the reference model of ApplyAll. The model shares no code with the planner.
type naiveFile struct {
	name, lineEnding string
	lines            []*naiveLine
	atEnd            []naiveInsert
	deleted          bool
	newName          string
	sources          []*naiveFile
}

type naiveLine struct {
	original, text, indent                     string
	isOverwritten, isDeleted, hasSubstringEdit bool
	after                                      []naiveInsert
	move                                       *naiveTransfer
}

// A naiveInsert inserts the moved or copied lines of transfer or, if transfer is nil, the line text.
type naiveInsert struct {
	text     string
	transfer *naiveTransfer
}

type naiveTransfer struct {
	from               *naiveFile
	lines              []*naiveLine
	isCopy, isInserted bool
}

type naiveCall struct {
	choices   *choiceReader
	files     []*naiveFile
	transfers []*naiveTransfer
	edits     []Edit
	isValid   bool
}

func (c *naiveCall) addEdit(anchors map[string][]Anchor) {
	f := c.files[c.choices.intN(3)]
	lo := c.choices.intN(len(f.lines))
	hi := min(lo+c.choices.intN(4), len(f.lines)-1)
	line, fileAnchors := f.lines[lo], anchors[f.name]
	e := Edit{Path: f.name, Anchor: fileAnchors[lo+1], Op: chooseOne(c.choices, OpMove, OpMove, OpCopy, OpReplace, OpDelete, OpAppend, OpIndent, "substring", OpDeleteFile, OpRenameFile)}
	text := fmt.Sprint("new", len(c.edits))
	switch e.Op {
	case OpReplace, OpDelete:
		c.isValid = c.isValid && !line.isOverwritten && !line.hasSubstringEdit
		line.isOverwritten, line.isDeleted, line.text = true, e.Op == OpDelete, text
		if !line.isDeleted {
			e.Lines = []string{text}
		}
	case "substring":
		c.isValid = c.isValid && !line.isOverwritten && !line.hasSubstringEdit
		line.hasSubstringEdit, line.text = true, strings.Replace(line.text, "-", text, 1)
		e.Op, e.OldText, e.Lines = OpReplace, "-", []string{text}
	case OpAppend:
		e.Lines, line.after = []string{text}, append(line.after, naiveInsert{text: text})
	case OpIndent:
		e.End, e.Lines = fileAnchors[hi+1], []string{chooseOne(c.choices, " ", "\t")}
		for _, line := range f.lines[lo : hi+1] {
			line.indent = e.Lines[0] + line.indent
		}
	case OpDeleteFile, OpRenameFile:
		c.isValid = c.isValid && !f.deleted && f.newName == ""
		if f.deleted = e.Op == OpDeleteFile; !f.deleted {
			f.newName = "sub/" + f.name
			e.Anchor, e.To = Anchor{}, f.newName
		}
	default:
		e.End = fileAnchors[hi+1]
		c.addTransfer(&e, &naiveTransfer{from: f, lines: f.lines[lo : hi+1], isCopy: e.Op == OpCopy}, anchors)
	}
	c.edits = append(c.edits, e)
}

func (c *naiveCall) addTransfer(e *Edit, transfer *naiveTransfer, anchors map[string][]Anchor) {
	c.transfers = append(c.transfers, transfer)
	for _, l := range transfer.lines {
		if !transfer.isCopy {
			c.isValid = c.isValid && l.move == nil
			l.move = transfer
		}
	}
	destination := chooseOne(c.choices, c.files...)
	e.To, e.After = destination.name, EOF
	if index := c.choices.intN(len(destination.lines) + 1); index < len(destination.lines) {
		e.After = anchors[destination.name][index+1]
		destination.lines[index].after = append(destination.lines[index].after, naiveInsert{transfer: transfer})
		c.isValid = c.isValid && destination.lines[index].move != transfer
	} else {
		destination.atEnd = append(destination.atEnd, naiveInsert{transfer: transfer})
	}
}

// render returns the output lines that lines contribute to f. It includes only the lines
// that move transfers or, if move is nil, the lines that are not moved.
func (c *naiveCall) render(f *naiveFile, lines []*naiveLine, move *naiveTransfer) (out []string) {
	for _, l := range lines {
		switch {
		case l.move != move || l.isDeleted:
		case l.isOverwritten:
			out = append(out, l.text)
		default:
			out = append(out, l.indent+l.text)
		}
		enclosingMove := l.move
		if enclosingMove != nil && l == enclosingMove.lines[len(enclosingMove.lines)-1] {
			enclosingMove = nil // an insert at the end of a moved range is not moved
		}
		if enclosingMove == move {
			out = append(out, c.renderInserts(f, l.after)...)
			c.isValid = c.isValid && !(f.deleted && len(l.after) > 0)
		}
		c.isValid = c.isValid && !(f.deleted && l.move == nil && (l.isOverwritten || l.hasSubstringEdit || l.indent != ""))
	}
	return out
}

func (c *naiveCall) renderInserts(f *naiveFile, inserts []naiveInsert) (out []string) {
	for _, insert := range inserts {
		transfer := insert.transfer
		if transfer == nil {
			out = append(out, insert.text)
			continue
		}
		transfer.isInserted = true
		changesSource := transfer.from.deleted || slices.ContainsFunc(transfer.lines, func(l *naiveLine) bool { return l.move != nil || l.isOverwritten || l.hasSubstringEdit })
		if changesSource && transfer.from != f {
			f.sources = append(f.sources, transfer.from)
		}
		if !transfer.isCopy {
			c.isValid = c.isValid && !(len(transfer.lines) == 1 && transfer.lines[0].isDeleted)
			out = append(out, c.render(f, transfer.lines, transfer)...)
			continue
		}
		for _, l := range transfer.lines {
			out = append(out, l.original)
		}
	}
	return out
}

// expectedFiles returns the files after the call. It clears c.isValid if the call must be refused.
func (c *naiveCall) expectedFiles() map[string]string {
	expected := map[string]string{}
	for _, f := range c.files {
		if !c.isValid {
			return nil
		}
		var body strings.Builder
		for _, line := range append(c.render(f, f.lines, nil), c.renderInserts(f, f.atEnd)...) {
			body.WriteString(line + f.lineEnding)
		}
		c.isValid = c.isValid && !(f.deleted && len(f.atEnd) > 0)
		if f.newName != "" {
			expected[f.newName] = body.String()
		} else if !f.deleted {
			expected[f.name] = body.String()
		}
	}
	var isReachable func(from, to *naiveFile, depth int) bool
	isReachable = func(from, to *naiveFile, depth int) bool {
		return depth < len(c.files) && slices.ContainsFunc(from.sources, func(f *naiveFile) bool { return f == to || isReachable(f, to, depth+1) })
	}
	c.isValid = c.isValid && !slices.ContainsFunc(c.files, func(f *naiveFile) bool { return isReachable(f, f, 0) }) &&
		!slices.ContainsFunc(c.transfers, func(t *naiveTransfer) bool { return !t.isInserted })
	return expected
}

// FuzzManyFiles compares multi-file ApplyAll calls with the naiveCall model. It also checks that
// earlier anchors still resolve to their lines, and that undo restores every byte.
func FuzzManyFiles(f *testing.F) {
	rng := rand.New(rand.NewPCG(11, 12))
	for range 600 {
		f.Add(randomBytes(rng, 60))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		choices, files := choiceReader(data), newMemFS(nil)
		s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files})), t: t}
		call, anchors := &naiveCall{choices: &choices, isValid: true}, map[string][]Anchor{}
		for _, name := range []string{"a", "b", "c"} {
			f, body := &naiveFile{name: name, lineEnding: chooseOne(&choices, "\n", "\r\n")}, ""
			for i := range 2 + choices.intN(6) {
				text := fmt.Sprint(name, "-", i)
				f.lines = append(f.lines, &naiveLine{original: text, text: text})
				body += text + f.lineEnding
			}
			files.setFile(name, body)
			call.files, anchors[name] = append(call.files, f), s.readAnchors(name)
		}
		if choices.intN(3) == 0 {
			call.files = append(call.files, &naiveFile{name: "new", lineEnding: "\n", atEnd: []naiveInsert{{text: "first"}}})
			call.edits = append(call.edits, inFile("new", createEdit("first")))
		}
		for range 1 + choices.intN(6) {
			call.addEdit(anchors)
		}
		before, expected := files.snapshot(), call.expectedFiles()
		batch, err := s.ApplyAll(t.Context(), call.edits...)
		if (err == nil) != call.isValid {
			t.Fatalf("%+v: got error %v, expected success = %v", call.edits, err, call.isValid)
		}
		if !call.isValid || maps.Equal(before, expected) {
			assertEqual(t, files.snapshot(), before)
			return
		}
		assertEqual(t, files.snapshot(), expected)
		for _, f := range call.files {
			if expected[cmp.Or(f.newName, f.name)] == before[f.name] {
				delete(anchors, f.name) // identical content is the same version, so its anchors do not follow moves
			}
		}
		checkAnchorsFollow(s, call, anchors)
		batch = s.mustApplyAll(undoEdit(batch))
		assertEqual(t, files.snapshot(), before)
		s.mustApplyAll(undoEdit(batch))
		assertEqual(t, files.snapshot(), expected)
	})
}

// checkAnchorsFollow checks that each of anchors resolves to its original line. An anchor may be
// refused only if c overwrote or moved its line, or deleted its file.
func checkAnchorsFollow(s *testWorkspace, c *naiveCall, anchors map[string][]Anchor) {
	for _, f := range c.files {
		if anchors[f.name] == nil {
			continue
		}
		for i, l := range f.lines {
			preview, err := s.Preview(s.t.Context(), inFile(cmp.Or(f.newName, f.name), substringEdit(anchors[f.name][i+1], fmt.Sprint(f.name), "!")))
			if err == nil {
				assertContains(s.t, preview.Files[0].New, "!"+l.text[1:]+f.lineEnding)
			} else if !l.isOverwritten && l.move == nil && !f.deleted {
				s.t.Fatalf("%+v: %v", c.edits, err)
			}
		}
	}
}

func TestEmptyFileGetsLineEndingsOfMovedLines(t *testing.T) {
	s := newTestWorkspace(t, Options{ManyFiles: true})
	s.writeFile("f", "a\r\nb\r\n")
	anchor := s.readAnchors("f")[2]
	batch := s.mustApplyAll(inFile("g", createEdit()), inFile("f", toFile("g", moveEdit(anchor, anchor, EOF))))
	assertEqual(t, s.readFile("g"), "b\r\n")
	assertEqual(t, s.mustApply("f", undoEdit(batch)).Path, s.path("f"))
	assertContains(t, s.mustApply("f", toFile("h", Edit{Op: OpRenameFile})).Unified(), "rename from f")
}

func TestLongPlansAreCancelled(t *testing.T) {
	text := strings.Repeat("a b\n", 20_000)
	countingContext := newCountdownContext(math.MaxInt32)
	edit := Edit{Op: OpReplace, OldText: "a", Lines: []string{"x", "y"}, All: true}
	apply := func(ctx context.Context) error {
		return discardValue(must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"f": text})})).Apply(ctx, "f", edit))
	}
	assertErrorIs(t, apply(countingContext), nil)
	checkCount := math.MaxInt32 - int(countingContext.remainingChecks.Load())
	assertLess(t, 50, checkCount)
	for n := 0; n < checkCount; n += 7 {
		assertErrorIs(t, apply(newCountdownContext(n)), context.Canceled)
	}
}

// A modelLine is a line in the reference model of Apply. The model shares no code with Apply.
type modelLine struct {
	text, ending string
	unchanged    bool // Apply must preserve ending

	before, after      []modelLine // lines inserted before and after this line
	inRange            bool        // a whole-line edit covers this line
	continuesRange     bool        // the same range also covers the previous line
	isDeleted          bool
	replacedSubstrings []string
}

func modelSplit(body string) (lines []modelLine) {
	sep := "\n"
	if !strings.Contains(body, "\n") && strings.Contains(body, "\r") {
		sep = "\r"
	}
	for _, s := range strings.SplitAfter(body, sep) {
		text, hasEnding := strings.CutSuffix(s, sep)
		if hasEnding && sep == "\n" {
			text = strings.TrimSuffix(text, "\r")
		}
		if s != "" {
			lines = append(lines, modelLine{text: text, ending: s[len(text):], unchanged: true})
		}
	}
	return lines
}

func modelLines(texts []string) (lines []modelLine) {
	for _, text := range texts {
		lines = append(lines, modelLine{text: text})
	}
	return lines
}

// modelBatch generates edits from choices, and returns them with the expected result of applying
// them to lines. isValid is false if Apply must refuse the batch.
func modelBatch(choices *choiceReader, lines []modelLine, anchors []Anchor) (edits []Edit, expected []modelLine, isValid bool) {
	var prepended, appended []modelLine
	isValid = true
	// FuzzManyFiles covers moves and indents that overlap other edits, so this
	// generator skips such overlaps.
	overlapsEdit := func(lo, hi int) bool {
		return slices.ContainsFunc(lines[lo:hi+1], func(l modelLine) bool {
			return l.inRange || l.replacedSubstrings != nil || l.before != nil || l.after != nil
		})
	}
	isMovedOrIndented := make([]bool, len(lines))
	markRange := func(lo, hi int) {
		for i := lo; i <= hi; i++ {
			isValid = isValid && !lines[i].inRange && lines[i].replacedSubstrings == nil
			lines[i].inRange, lines[i].unchanged, lines[i].continuesRange = true, false, lines[i].continuesRange || i > lo
		}
	}
	original := slices.Clone(lines)
	for range 1 + choices.intN(4) {
		var texts []string
		for range 1 + choices.intN(3) {
			texts = append(texts, chooseOne(choices, "new", "", "}", "  a", "b", "x y"))
		}
		if len(lines) == 0 || choices.intN(8) == 7 {
			if choices.intN(2) == 0 {
				edits, prepended = append(edits, prependEdit(texts...)), append(prepended, modelLines(texts)...)
			} else {
				edits, appended = append(edits, appendEdit(texts...)), append(appended, modelLines(texts)...)
			}
			continue
		}
		lo := choices.intN(len(lines))
		hi := min(lo+choices.intN(3), len(lines)-1)
		e := Edit{Op: chooseOne(choices, OpReplace, OpDelete, OpAppend, OpPrepend, OpMove, OpIndent, "all"), Anchor: anchors[lo+1], End: anchors[hi+1]}
		isMoveOrIndent := e.Op == OpMove || e.Op == OpIndent
		if slices.Contains(isMovedOrIndented[lo:hi+1], true) || isMoveOrIndent && overlapsEdit(lo, hi) {
			continue
		}
		for i := lo; i <= hi; i++ {
			isMovedOrIndented[i] = isMoveOrIndent
		}
		switch e.Op {
		case OpAppend:
			e.End, e.Lines, lines[lo].after = Anchor{}, texts, append(lines[lo].after, modelLines(texts)...)
		case OpPrepend:
			e.End, e.Lines, lines[lo].before = Anchor{}, texts, append(lines[lo].before, modelLines(texts)...)
		case OpIndent:
			markRange(lo, hi)
			e.OldText, e.Lines = chooseOne(choices, "", "", " "), []string{chooseOne(choices, "\t", "  ", "")}
			for i := lo; i <= hi; i++ {
				if rest, hasPrefix := strings.CutPrefix(lines[i].text, e.OldText); strings.TrimSpace(lines[i].text) != "" {
					lines[i].text, isValid = e.Lines[0]+rest, isValid && hasPrefix
				}
				lines[i].unchanged = true
			}
		case "all":
			e.Op, e.All, e.OldText, e.Lines = OpReplace, true, chooseOne(choices, "a", "b"), []string{chooseOne(choices, "zz", "z")}
			found := false
			for i := lo; i <= hi; i++ {
				if l := &lines[i]; strings.Contains(original[i].text, e.OldText) {
					isValid = isValid && !l.inRange && !slices.Contains(l.replacedSubstrings, e.OldText)
					found, l.replacedSubstrings = true, append(l.replacedSubstrings, e.OldText)
					l.text = strings.ReplaceAll(l.text, e.OldText, e.Lines[0])
				}
			}
			isValid = isValid && found
		default:
			markRange(lo, hi)
			for i := lo; i <= hi; i++ {
				lines[i].isDeleted = true
			}
			if e.Op == OpReplace {
				e.Lines, lines[lo].isDeleted, lines[lo].text = texts, false, strings.Join(texts, "\n")
				isValid = isValid && !slices.ContainsFunc(original[lo:hi+1], func(l modelLine) bool { return strings.ToValidUTF8(l.text, "") != l.text })
			} else if destinationIndex := choices.intN(len(lines) + 2); e.Op == OpMove {
				insertionPoint := &prepended
				if e.After = BOF; destinationIndex == len(lines) {
					e.After, insertionPoint = EOF, &appended
				} else if destinationIndex < len(lines) && isMovedOrIndented[destinationIndex] && (destinationIndex < lo || destinationIndex > hi) {
					e.After, insertionPoint = EOF, &appended
				} else if destinationIndex < len(lines) {
					e.After, insertionPoint, isValid = anchors[destinationIndex+1], &lines[destinationIndex].after, isValid && (destinationIndex < lo || destinationIndex > hi)
				}
				*insertionPoint = append(*insertionPoint, original[lo:hi+1]...)
			}
		}
		edits = append(edits, e)
	}
	expected = prepended
	for i, l := range lines {
		isValid = isValid && !(l.continuesRange && (l.before != nil || lines[i-1].after != nil))
		if expected = append(expected, l.before...); !l.isDeleted && l.unchanged {
			expected = append(expected, l)
		} else if !l.isDeleted {
			expected = append(expected, modelLines(strings.Split(l.text, "\n"))...)
		}
		expected = append(expected, l.after...)
	}
	return edits, append(expected, appended...), isValid
}

// checkAgainstModel applies random batches to body, and to a UTF-16 copy of it, in the anchor mode of opts.
func checkAgainstModel(t *testing.T, opts Options, body string, choices choiceReader) {
	bom := chooseOne(&choices, "", "", "\uFEFF")
	if strings.Contains(body, "\x00") || strings.Contains(body, "\uFEFF") || strings.Contains(body, "\xff") {
		t.Skip()
	}
	files, utf16Files := newMemFS(map[string]string{"f": bom + body}), newMemFS(map[string]string{"f": toUTF16("\uFEFF" + body)})
	openWorkspace := func(fsys FS) *Workspace {
		opts.FS = fsys
		return must(NewWorkspace(".", opts))
	}
	w, utf16Workspace := openWorkspace(files), openWorkspace(utf16Files)
	for round := 0; round < 3; round++ {
		lines, before := modelSplit(body), files.readFile("f")
		page := must(w.Read(t.Context(), "f", ReadOptions{}))
		assertEqual(t, len(page.Lines()), len(lines))
		for i, line := range page.Lines() {
			assertEqual(t, line.Text, lines[i].text)
		}
		sameChoices := choices
		edits, expected, isValid := modelBatch(&choices, slices.Clone(lines), anchorsByLine(page))
		result, err := w.Apply(t.Context(), "f", edits...)
		if !utf8.ValidString(body) && strings.Contains(fmt.Sprint(err), "inside a two-byte character") {
			isValid = false // the reference model does not handle multibyte legacy encodings
		}
		if (err == nil) != isValid || !isValid && files.readFile("f") != before {
			t.Fatalf("%q, %+v: got error %v, expected success = %v", before, edits, err, isValid)
		}
		if round == 0 && isValid && strings.ToValidUTF8(body, "") == body {
			utf16Page := must(utf16Workspace.Read(t.Context(), "f", ReadOptions{}))
			utf16Edits, _, _ := modelBatch(&sameChoices, slices.Clone(lines), anchorsByLine(utf16Page))
			must(utf16Workspace.Apply(t.Context(), "f", utf16Edits...))
			assertEqual(t, utf16Files.readFile("f"), toUTF16("\uFEFF"+strings.TrimPrefix(result.New, bom)))
		}
		if !isValid {
			continue
		}
		assertEqual(t, [2]string{result.Old, result.New}, [2]string{before, files.readFile("f")})
		after, hasBOM := strings.CutPrefix(result.New, bom)
		if !hasBOM {
			t.Fatalf("result %q has no BOM, expected the original BOM", result.New)
		}
		checkLines(t, lines, modelSplit(after), expected)
		body = after
	}
}

// checkLines asserts that got has the text of expected, that unchanged lines keep their line
// endings, and that other lines use a line ending that occurs in old.
func checkLines(t *testing.T, old, got, expected []modelLine) {
	oldEndings := map[string]bool{}
	for _, l := range old {
		oldEndings[l.ending] = true
	}
	lacksFinalNewline := oldEndings[""]
	delete(oldEndings, "")
	assertEqual(t, len(got), len(expected))
	for i, l := range got {
		if expectedLine := expected[i]; expectedLine.ending == "" && strings.HasSuffix(expectedLine.text, "\r") && l.ending != "" {
			l.text, l.ending = expectedLine.text, strings.TrimPrefix(l.text+l.ending, expectedLine.text) // modelSplit parsed the trailing CR of the text as part of the line ending
		}
		assertEqual(t, l.text, expected[i].text)
		switch {
		case i == len(got)-1 && lacksFinalNewline && l.text != "" && (i > 0 || !strings.Contains(l.text, "\r")):
			assertEqual(t, l.ending, "")
		case expected[i].unchanged && expected[i].ending != "":
			assertEqual(t, l.ending, expected[i].ending)
		case !oldEndings[l.ending] && (len(oldEndings) > 0 || l.ending != "\n"):
			t.Fatalf("line %d ends in %q, which the file did not use", i+1, l.ending)
		}
	}
}

// FuzzApply compares random batches with the modelBatch reference model, with versioned and with plain hashes.
func FuzzApply(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		for _, body := range sampleBodies {
			f.Add(body, randomBytes(rng, 80))
		}
	}
	f.Fuzz(func(t *testing.T, body string, choices []byte) {
		checkAgainstModel(t, Options{}, body, choices)
		checkAgainstModel(t, Options{PlainHashes: true}, body, choices)
	})
}

// FuzzOldText compares an OldText replacement with strings.ReplaceAll.
func FuzzOldText(f *testing.F) {
	for _, s := range [][3]string{{"a\nb\n", "a\n", "x"}, {"a\nb", "b", ""}, {"a\nb", "b", "b\n"}, {"a\nb\n", "a\nb\n", "a\nb"}, {"x\nx\nx\n", "x\nx", "\n\n"}, {"a a\nb\n", "a", "\n"}} {
		f.Add(s[0], s[1], s[2], true, true)
		f.Add(s[0], s[1], s[2], false, false)
	}
	f.Fuzz(func(t *testing.T, body, old, new string, all, crlf bool) {
		if s := body + old + new; old == "" || strings.ContainsAny(s, "\r\x00\uFEFF") || !utf8.ValidString(body) || !utf8.ValidString(old) || !utf8.ValidString(new) {
			t.Skip()
		}
		convertLineEndings := func(s string) string {
			if crlf && strings.Contains(body, "\n") {
				return strings.ReplaceAll(s, "\n", "\r\n")
			}
			return s
		}
		files := newMemFS(map[string]string{"f": convertLineEndings(body)})
		w := must(NewWorkspace(".", Options{FS: files}))
		_, err := w.Apply(t.Context(), "f", Edit{Op: OpReplace, OldText: old, Lines: strings.Split(new, "\n"), All: all})
		expected := body
		if firstIndex := strings.Index(body, old); firstIndex < 0 {
			assertErrorIs(t, err, ErrNoMatch)
		} else if !all && firstIndex != strings.LastIndex(body, old) {
			assertErrorIs(t, err, ErrAmbiguous)
		} else {
			assertErrorIs(t, err, nil)
			expected = strings.ReplaceAll(body, old, new)
		}
		assertEqual(t, files.readFile("f"), convertLineEndings(expected))
		// The line offsets that the ledger updated incrementally must match a new split of the file.
		got := must(w.Read(t.Context(), "f", ReadOptions{})).Lines()
		expectedLines := modelSplit(convertLineEndings(expected))
		assertEqual(t, len(got), len(expectedLines))
		for i, line := range got {
			assertEqual(t, line.Text, expectedLines[i].text)
		}
	})
}
