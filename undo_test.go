package hashline

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestUndoKeepsLaterWork(t *testing.T) {
	for name, c := range map[string]struct {
		edit                   func(anchors []Anchor) Edit
		laterContent, expected string // expected is "" if the undo must be refused
	}{
		"later changes outside the edit":                 {func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "C", "C2") }, "X a b C C2 d e Y", "X a b c d e Y"},
		"undo of a move":                                 {func(anchors []Anchor) Edit { return moveEdit(anchors[1], anchors[2], anchors[4]) }, "c d a b e Y", "a b c d e Y"},
		"edited line was reindented":                     {func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "C") }, "a b >C d e", ""},
		"line inserted between the edited lines":         {func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "C", "C2") }, "a b C X C2 d e", ""},
		"line inserted at the deletion point":            {func(anchors []Anchor) Edit { return deleteEdit(anchors[3], anchors[3]) }, "a b X d e", ""},
		"adjacent line was deleted":                      {func(anchors []Anchor) Edit { return deleteEdit(anchors[3], anchors[3]) }, "a d e", ""},
		"adjacent lines were reindented":                 {func(anchors []Anchor) Edit { return deleteEdit(anchors[3], anchors[3]) }, "a >b >d e", ""},
		"line inserted where the first line was deleted": {func(anchors []Anchor) Edit { return deleteEdit(anchors[1], anchors[1]) }, "X b c d e", ""},
		"line inserted where the last line was deleted":  {func(anchors []Anchor) Edit { return deleteEdit(anchors[5], anchors[5]) }, "a b c d X", ""},
	} {
		for _, resetsLedger := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s,resetLedger=%t", name, resetsLedger), func(t *testing.T) {
				s := newTestWorkspace(t, Options{})
				s.writeFile("f", wordsToLines("a b c d e"))
				batch := s.mustApplyAll(inFile("f", c.edit(s.readAnchors("f"))))
				s.writeFile("f", wordsToLines(c.laterContent))
				if resetsLedger {
					s.resetLedger()
				}
				if c.expected == "" {
					assertEqual(t, findConflictReason(s.tryApplyAll(undoEdit(batch))), reasonUndoBlocked)
					return
				}
				assertEqual(t, s.mustApplyAll(undoEdit(batch)).Files[0].New, wordsToLines(c.expected))
				assertErrorIs(t, s.tryApplyAll(undoEdit(batch)), ErrStale)
			})
		}
	}
}

func TestUndoOfFiles(t *testing.T) {
	var approvals []string
	s := newTestWorkspace(t, Options{BeforeWrite: func(_ context.Context, r *ApplyResult) error {
		approvals = append(approvals, fmt.Sprint(filepath.Base(r.Path), " ", r.Created, " ", r.Deleted))
		return nil
	}})
	s.writeFile("logo", "\x89PNG\x00\x00")
	mustSucceed(os.Chmod(s.writeFile("run", "go\n"), 0o755))
	getMode := func(name string) fs.FileMode { return must(os.Stat(s.path(name))).Mode() }
	before, runMode := s.readTree(), getMode("run")
	batch := s.mustApplyAll(inFile("logo", toFile("img/a/logo2", Edit{Op: OpRenameFile})), inFile("img/b/.env", createEdit("A=")),
		inFile("run", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("run")[1]}))
	assertEqual(t, approvals, []string{"logo2 true false", "logo false true", ".env true false", "run false true"})

	s.writeFile("run", "external\n")
	assertErrorIs(t, s.tryApplyAll(undoEdit(batch)), fs.ErrExist)
	mustSucceed(os.Remove(s.path("run")))
	s.writeFile("img/b/.env", "A=secret\n")
	err := s.tryApplyAll(undoEdit(batch))
	assertEqual(t, findConflictReason(err), reasonUndoBlocked)
	assertOmits(t, err.Error(), "secret")
	s.writeFile("img/b/.env", "A=\n")

	approvals = nil
	s.mustApplyAll(undoEdit(batch))
	assertEqual(t, s.readTree(), before)
	assertEqual(t, getMode("run"), runMode)
	assertEqual(t, len(approvals), 4)
}

func TestUndoLogIsBounded(t *testing.T) {
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"big": strings.Repeat("x", maxUndoBytes/2+1)})})), t: t}
	var batches []*Batch
	for i := range maxUndoEntries + 1 {
		batches = append(batches, s.mustApplyAll(inFile(fmt.Sprint(i), createEdit("x"))))
	}
	assertEqual(t, s.mustApplyAll(inFile("big", appendEdit("y"))).ID, "")
	assertErrorIs(t, s.tryApplyAll(undoEdit(batches[0])), ErrStale)
	s.mustApplyAll(undoEdit(batches[1]))
}

func TestUndoAfterFileWasReformatted(t *testing.T) {
	for name, c := range map[string]struct {
		file                   string
		line                   int
		laterContent, expected string // expected is "" if the undo must be refused
	}{
		"no final newline":      {"a\n\nb", 3, "top\na\n\n", "top\na\n\nb"},
		"blank lines collapsed": {"a\n\nb\n\nc\n", 3, "a\n\nc\n", "a\n\nb\n\nc\n"},
		"converted to CRLF":     {"a\nb\nc\n", 2, "a\r\nc\r\n", ""},
		"converted to UTF-8":    {"\xe9\na\n\xef\nc\nd\n", 3, "é\na\nc\nd\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.file)
			anchor := s.readAnchors("f")[c.line]
			batch := s.mustApplyAll(inFile("f", deleteEdit(anchor, anchor)))
			s.writeFile("f", c.laterContent)
			if c.expected == "" {
				assertContains(t, fmt.Sprint(s.tryApplyAll(undoEdit(batch))), "It replaced this text:\n")
				return
			}
			assertEqual(t, s.mustApplyAll(undoEdit(batch)).Files[0].New, c.expected)
		})
	}
}

func TestUndoOfRenameRequiresSameFile(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(s *testWorkspace)
		expected conflictReason
	}{
		"unchanged":                       {func(*testWorkspace) {}, noConflict},
		"external edit":                   {func(s *testWorkspace) { s.writeFile("b", "one\ntwo\n3\nfour\n") }, noConflict},
		"rewritten through the workspace": {func(s *testWorkspace) { s.mustApply("b", substringEdit(Anchor{}, "one\ntwo\nthree", "1")) }, noConflict},
		"overwritten with unrelated text": {func(s *testWorkspace) { s.writeFile("b", "alpha\ntwo\ngamma\n") }, reasonUndoBlocked},
		"overwritten with binary data":    {func(s *testWorkspace) { s.writeFile("b", "\x00\x00\x00") }, reasonUndoBlocked},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("a", "one\ntwo\nthree\n")
			batch := s.mustApplyAll(inFile("a", toFile("b", Edit{Op: OpRenameFile})))
			c.change(s)
			content, finalName := s.readFile("b"), "b"
			if c.expected == noConflict {
				finalName = "a"
			}
			assertEqual(t, findConflictReason(s.tryApplyAll(undoEdit(batch))), c.expected)
			assertEqual(t, s.readTree(), map[string]string{".": "/", finalName: content})
		})
	}
}

func TestUndoConflictsWithSurroundings(t *testing.T) {
	const yamlList = "- size: 1\n  name: staging\n  port: 80\n"
	addFunction := func(anchors []Anchor) Edit { return insertBefore(anchors[5], "def h():\n    three()") }
	for name, c := range map[string]conflictCase{
		"decorator added to the inserted function": {twoFunctions, replaceExternally("def h", "@public\ndef h"), addFunction, reasonAttachedLine},
		"line added to the inserted function":      {twoFunctions, replaceExternally("def g", "    four()\ndef g"), addFunction, reasonAttachedLine},
		"decorator added to the next function":     {twoFunctions, replaceExternally("def g", "@public\ndef g"), addFunction, noConflict},
		"replaced line in a renamed record":        {yamlList, replaceExternally("staging", "production"), func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "  port: 0") }, reasonRecordRenamed},
		"deleted line in a renamed record":         {yamlList + "  a: 1\n  b: 2\n", replaceExternally("staging", "production"), func(anchors []Anchor) Edit { return deleteEdit(anchors[4], anchors[4]) }, reasonRecordRenamed},
		"decorator added to a replaced line":       {twoFunctions, replaceExternally("def f", "@public\ndef f"), func(anchors []Anchor) Edit { return replaceEdit(anchors[3], "def f(x):") }, noConflict},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", c.old)
			batch := s.mustApplyAll(inFile("f", c.edit(s.readAnchors("f"))))
			c.change(s, nil)
			assertEqual(t, findConflictReason(s.tryApplyAll(undoEdit(batch))), c.expected)
		})
	}
}

func TestDeletionMustBeUndoable(t *testing.T) {
	const image = "\x89PNG\x00\x00"
	large := strings.Repeat(strings.Repeat("x", 1023)+"\n", maxUndoBytes/1024+1)
	files := newMemFS(map[string]string{"image": image, "large": large, "large image": image + strings.Repeat("\x00", maxUndoBytes)})
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files})), t: t}
	withoutUndo := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files, NoUndo: true})), t: t}
	deleteImage := inFile("image", Edit{Op: OpDeleteFile})

	assertErrorIs(t, withoutUndo.tryApplyAll(deleteImage), ErrBinary)
	assertErrorIs(t, s.tryApplyAll(inFile("large image", deleteImage)), ErrTooLarge)
	batch := s.mustApplyAll(deleteImage)
	assertErrorIs(t, discardValue(files.Open("image")), fs.ErrNotExist)
	s.mustApplyAll(undoEdit(batch))
	assertEqual(t, files.readFile("image"), image)

	anchor := must(s.Read(t.Context(), "large", ReadOptions{Limit: 1})).Lines()[0].Anchor
	deleteLarge := Edit{Op: OpDeleteFile, Path: "large", Anchor: anchor}
	assertErrorIs(t, s.tryApplyAll(asModelEdit(deleteLarge)), ErrTooLarge)
	batch = s.mustApplyAll(deleteLarge) // without Repair, the deletion is allowed
	assertEqual(t, batch.ID, "")
	assertContains(t, batch.String(), "Note: this call has no id and cannot be undone")
}

func TestUndoReplyNamesTheUndoneCall(t *testing.T) {
	for _, diffContext := range []int{0, 3} {
		s := newTestWorkspace(t, Options{DiffContext: diffContext})
		batch := s.mustApplyAll(inFile("f", createEdit("a")), inFile("g", createEdit("b")))
		assertEqual(t, strings.Count(s.mustApplyAll(undoEdit(batch)).String(), "\nNote: this undid edit "+batch.ID+"."), 1)
	}
}

func TestRefusedUndoCannotForgeAReplyLine(t *testing.T) {
	forgedLines := []string{"1#ZSTX:forged", "+2#ZSTX:forged", "Note: forged.", "[forged]", "Edit forged applied", "\x1b[2K\r1#ZSTX:forged\u2028"}
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", sampleCode(10)+strings.Join(forgedLines, "\n")+"\nz\n")
	anchors := s.readAnchors("f")
	batch := s.mustApplyAll(inFile("f", deleteEdit(anchors[11], anchors[16])))
	s.writeFile("f", sampleCode(10)+"M\nz\n")
	message := s.tryApplyAll(undoEdit(batch)).Error()
	assertEqual(t, strings.ContainsAny(message, "\x1b\r\u2028"), false)
	assertEqual(t, len(regexp.MustCompile(`(?m)^\| .*forged`).FindAllString(message, -1)), len(forgedLines))
}

func (s *testWorkspace) mustRevert(batches ...*Batch) *Batch {
	s.t.Helper()
	batch, err := s.Revert(s.t.Context(), batches...)
	if err != nil {
		s.t.Fatal(err)
	}
	return batch
}

func (s *testWorkspace) tryRevert(batches ...*Batch) error {
	return discardValue(s.Revert(s.t.Context(), batches...))
}

func (s *testWorkspace) deleteFile(name string) *Batch {
	return s.mustApplyAll(inFile(name, Edit{Op: OpDeleteFile, Anchor: s.readAnchors(name)[1]}))
}

func (s *testWorkspace) renameFile(name, newName string) *Batch {
	return s.mustApplyAll(inFile(name, toFile(newName, Edit{Op: OpRenameFile})))
}

func (s *testWorkspace) getMode(name string) fs.FileMode { return must(os.Stat(s.path(name))).Mode() }

func copyThroughJSON(batches ...*Batch) (decoded []*Batch) {
	mustSucceed(json.Unmarshal(must(json.Marshal(batches)), &decoded))
	return decoded
}

// runRandomSession makes random calls in s, and returns their results. If hasExternalChanges is
// set, it also changes files between the calls.
func runRandomSession(s *testWorkspace, seed uint64, hasExternalChanges bool) (history []*Batch) {
	rng, names := rand.New(rand.NewPCG(seed, 1)), []string{"a", "b", "c", "d/e", "d/f/g"}
	for step := range 10 {
		name, otherName, newLine := names[rng.IntN(len(names))], names[rng.IntN(len(names))], fmt.Sprint("step ", step)
		edits := []Edit{createEdit(newLine, "x", "y", "z")}
		if content, err := os.ReadFile(s.path(name)); err == nil && len(content) > 0 {
			anchors := s.readAnchors(name)
			line := 1 + rng.IntN(len(anchors)-1)
			if hasExternalChanges && rng.IntN(4) == 0 {
				s.writeFile(name, strings.Join(slices.Insert(strings.SplitAfter(string(content), "\n"), line, "external "+newLine+"\n"), ""))
				continue
			}
			anchor, rename := anchors[line], toFile(otherName, Edit{Op: OpRenameFile})
			choices := [][]Edit{
				{replaceEdit(anchor, newLine)}, {insertAfter(anchor, newLine)}, {deleteEdit(anchor, anchor)}, {toFile(otherName, moveEdit(anchor, anchor, EOF))},
				{moveEdit(anchor, anchor, BOF)}, {rename}, {rename, appendEdit(newLine)}, {{Op: OpDeleteFile, Anchor: anchor}},
			}
			edits = choices[rng.IntN(len(choices))]
		}
		for i := range edits {
			edits[i].Path = name
		}
		if batch, err := s.ApplyAll(s.t.Context(), edits...); err == nil && batch.ID != "" {
			history = append(history, batch)
		}
	}
	return history
}

func newRevertWorkspace(t *testing.T) *testWorkspace {
	s := newTestWorkspace(t, Options{})
	for name, mode := range map[string]fs.FileMode{"a": 0o600, "b": 0o750, "c": 0o644} {
		mustSucceed(os.Chmod(s.writeFile(name, strings.ReplaceAll(wordsToLines("N1 N2 N3 } N4 N5 N6 } N7 N8"), "N", name)), mode))
	}
	return s
}

func TestRevertRestoresTheInitialState(t *testing.T) {
	for seed := range uint64(30) {
		s := newRevertWorkspace(t)
		listModes := func() []fs.FileMode { return []fs.FileMode{s.getMode("a"), s.getMode("b"), s.getMode("c")} }
		initial, initialModes := s.readTree(), listModes()
		history := runRandomSession(s, seed, false)
		history = append(history, s.mustApplyAll(undoEdit(history[len(history)-1])), nil)
		final := s.readTree()
		if seed%2 == 0 {
			s, history = s.reopen(Options{NoUndo: true}), copyThroughJSON(history...)
		}
		reverted := s.mustRevert(history...)
		assertEqual(t, s.readTree(), initial)
		assertEqual(t, listModes(), initialModes)

		s.mustRevert(reverted)
		actual := s.readTree()
		for _, tree := range []map[string]string{actual, final} { // an empty directory is not restored
			maps.DeleteFunc(tree, func(_, content string) bool { return content == "/" })
		}
		assertEqual(t, actual, final)
	}
}

func TestRevertAgreesWithUndo(t *testing.T) {
	refusedCount, externalLine := 0, regexp.MustCompile(`external step \d+\n`)
	const sessionCount = 50
	for seed := range uint64(sessionCount) {
		s, reference := newRevertWorkspace(t), newRevertWorkspace(t)
		history := runRandomSession(s, seed, true)
		var undoErr error
		for _, batch := range slices.Backward(runRandomSession(reference, seed, true)) {
			if undoErr == nil {
				undoErr = reference.tryApplyAll(undoEdit(batch))
			}
		}
		if seed%2 == 0 {
			s, history = s.reopen(Options{}), copyThroughJSON(history...)
		}
		before := s.readTree()
		switch err := s.tryRevert(history...); {
		case undoErr == nil:
			assertErrorIs(t, err, nil)
			assertEqual(t, s.readTree(), reference.readTree())
		case err != nil:
			refusedCount++
			assertEqual(t, s.readTree(), before)
		default: // undo refuses lines that another undo has restored
			tree := s.readTree()
			for name, content := range tree {
				tree[name] = externalLine.ReplaceAllString(content, "")
			}
			assertEqual(t, tree, newRevertWorkspace(t).readTree())
			for _, line := range externalLine.FindAllString(fmt.Sprint(before), -1) {
				assertContains(t, fmt.Sprint(s.readTree()), line)
			}
		}
	}
	if refusedCount == 0 || refusedCount == sessionCount {
		t.Fatalf("%d of %d sessions were refused, expected both outcomes", refusedCount, sessionCount)
	}
}

func TestRevertExceedsTheLimitsOfUndo(t *testing.T) {
	files := newMemFS(map[string]string{"f": "a\n"})
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files, NoUndo: true})), t: t}
	var history []*Batch
	for i := range maxSelectedFiles + 1 {
		history = append(history, s.mustApplyAll(inFile(fmt.Sprint(i), createEdit("x")), inFile("f", appendEdit(fmt.Sprint(i)))))
	}
	files.setFile("f", "external\n"+files.readFile("f"))
	s.mustRevert(history...)
	assertEqual(t, files.snapshot(), map[string]string{"f": "external\na\n"})
}

func TestRevertWithoutNetChange(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	history := []*Batch{s.mustApplyAll(inFile("d/f", createEdit("a"))), s.deleteFile("d/f")}
	assertEqual(t, len(s.mustRevert().Files), 0)
	assertEqual(t, len(s.mustRevert(history...).Files), 0)
	assertAbsent(t, s.path("d"))
	assertErrorIs(t, s.tryApplyAll(undoEdit(history[1])), ErrStale)
}

func TestRevertAllowsTheSameCallAgain(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	edit := asModelEdit(inFile("f", insertAfter(s.readAnchors("f")[3], "d")))
	batch := s.mustApplyAll(edit)
	s.writeFile("f", wordsToLines("external a b c d"))
	s.mustRevert(copyThroughJSON(batch)...)
	assertEqual(t, s.mustApplyAll(edit).Files[0].New, wordsToLines("external a b c d"))
}

func TestRevertRefusesChangedNames(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("a", "a\n")
	s.writeFile("b", "b\n")
	deletion, rename := s.deleteFile("a"), s.renameFile("b", "c")
	s.writeFile("a", "external\n")
	s.writeFile("b", "external\n")
	assertErrorIs(t, s.tryRevert(deletion), fs.ErrExist)
	assertErrorIs(t, s.tryRevert(deletion), ErrStale)
	assertErrorIs(t, s.tryRevert(rename), fs.ErrExist)
	mustSucceed(os.Remove(s.path("c")))
	assertErrorIs(t, s.tryRevert(rename), fs.ErrNotExist)
	assertEqual(t, s.readTree(), map[string]string{".": "/", "a": "external\n", "b": "external\n"})
}

func TestRevertGuardsDecodedPaths(t *testing.T) {
	s, outside := newTestWorkspace(t, Options{Deny: []string{"denied"}, DenyWrite: []string{"protected"}}), t.TempDir()
	s.writeFile(".env", "A=1\n")
	s.writeFile("f", "A=1\n")
	expectedByPath := map[string]error{
		filepath.Join(outside, "f"): ErrOutside, s.path("denied"): fs.ErrPermission, s.path("protected"): fs.ErrPermission,
		s.path(".git/hooks/pre-commit"): fs.ErrPermission,
		s.path(".ssh/id_rsa"):           fs.ErrPermission, s.path(journalName): fs.ErrPermission, "": ErrInvalid,
	}
	if os.Symlink(outside, s.path("link")) == nil && pathExists(s.path("link")) {
		defer assertAbsent(t, filepath.Join(outside, "f"))
		expectedByPath[s.path("link/f")] = ErrOutside
	}
	decode := func(files string, values ...any) (batch *Batch) {
		mustSucceed(json.Unmarshal(fmt.Appendf(nil, `{"Version":1,"Files":[`+files+`]}`, values...), &batch))
		return batch
	}
	const renameToF = `{"Path":%s,"Created":true,"New":"A=1\n","Renamed":true,"Undo":{}},{"Path":%s,"Deleted":true,"Old":"A=1\n"}`
	for path, expected := range expectedByPath {
		assertErrorIs(t, s.tryRevert(decode(`{"Path":%s,"Deleted":true,"Old":"x","Undo":{}}`, quoteJSON(path))), expected)
		assertErrorIs(t, s.tryRevert(decode(renameToF, quoteJSON(s.path("f")), quoteJSON(path))), expected)
	}
	secret := quoteJSON(s.path(".env"))
	creation := decode(`{"Path":%s,"Created":true,"New":"A=1\n","Undo":{}}`, secret)
	assertErrorIs(t, s.tryRevert(decode(renameToF, secret, quoteJSON(s.path("copy")))), fs.ErrPermission)
	assertErrorIs(t, s.tryRevert(decode(`{"Path":%s,"Old":"x","New":"A=1\n","Undo":{}}`, secret), creation), fs.ErrPermission)
	assertEqual(t, s.readFile(".env")+s.readFile("f"), "A=1\nA=1\n")
}

func TestRevertFromJSONDoesNotWidenAccess(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	for name, c := range map[string]struct {
		mode, expected fs.FileMode
		groupOffset    int
	}{
		"same group":  {0o660, 0o660, 0},
		"read-only":   {0o400, 0o400, 0},
		"other group": {0o674, 0o644, 1},
		"setuid":      {0o755 | fs.ModeSetuid, 0o755, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("f", "private\n")
			history := copyThroughJSON(s.deleteFile("f"), s.mustApplyAll(inFile("f", createEdit("public"))))
			*history[0].Files[0].undo.Access = fileAccess{Mode: c.mode, Group: os.Getegid() + c.groupOffset}
			s.mustRevert(history...)
			assertEqual(t, s.getMode("f"), c.expected)
		})
	}
}

func TestRevertFromJSONKeepsTheACL(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the ACL has the format of Linux")
	}
	// user::rw- user:1000:r-- group::--- mask::r-- other::---, which stat reports as 0640.
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xe8\x03\x00\x00" +
		"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	s := newTestWorkspace(t, Options{})
	file := must(os.Open(s.writeFile("f", "private\n")))
	defer file.Close()
	if err := writeAttributes(file, fileMetadata{attributes: map[string]string{aclAttribute: acl}}); err != nil {
		t.Skip("cannot set an ACL: ", err)
	}
	s.mustRevert(copyThroughJSON(s.deleteFile("f"))...)
	restored := must(os.Open(s.path("f")))
	defer restored.Close()
	assertEqual(t, must(readAttributes(restored))[aclAttribute], acl)
}

func TestRevertOfRenameInAnotherWorkspace(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("a", wordsToLines("one two three"))
	rename := s.renameFile("a", "b")
	s.writeFile("b", wordsToLines("unrelated text"))
	assertEqual(t, findConflictReason(s.reopen(Options{}).tryRevert(rename)), reasonUndoBlocked)
	s.writeFile("b", wordsToLines("one two three external"))
	s.reopen(Options{}).mustRevert(rename)
	assertEqual(t, s.readTree(), map[string]string{".": "/", "a": wordsToLines("one two three external")})
}

func TestRevertOfOneLineThatChangedTwice(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c d"))
	first := s.mustApplyAll(inFile("f", replaceEdit(s.readAnchors("f")[3], "C")))
	second := s.mustApplyAll(inFile("f", replaceEdit(s.readAnchors("f")[3], "C2")))
	history := []*Batch{first, second, s.mustApplyAll(undoEdit(second))}
	s.writeFile("f", wordsToLines("external a b X d"))
	assertErrorIs(t, s.reopen(Options{}).tryRevert(history...), ErrStale)
	s.writeFile("f", wordsToLines("external a b C d"))
	s.mustRevert(history...)
	assertEqual(t, s.readFile("f"), wordsToLines("external a b c d"))
}

func TestRevertOfARecreatedFileRestoresItsMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Chmod(s.writeFile("f", "private\n"), 0o700))
	s.mustRevert(s.deleteFile("f"), s.mustApplyAll(inFile("f", createEdit("private"))))
	assertEqual(t, s.getMode("f"), 0o700)

	history := []*Batch{s.deleteFile("f"), s.mustApplyAll(inFile("f", createEdit("public")))}
	mustSucceed(os.Link(s.path("f"), s.path("link")))
	assertErrorIs(t, s.tryRevert(history...), fs.ErrPermission)
	assertEqual(t, s.readTree(), map[string]string{".": "/", "f": "public\n", "link": "public\n"})
}

func TestRevertOfANameThatWasAFileAndADirectory(t *testing.T) {
	for _, names := range [][2]string{{"a/b", "a"}, {"a", "a/b"}} {
		s := newTestWorkspace(t, Options{})
		creation := s.mustApplyAll(inFile(names[0], createEdit("x")))
		s.mustRevert(creation, s.mustApplyAll(undoEdit(creation)), s.mustApplyAll(inFile(names[1], createEdit("y"))))
		assertEqual(t, s.readTree(), map[string]string{".": "/"})
	}
	s := newTestWorkspace(t, Options{})
	s.writeFile("a", "x\n")
	assertErrorIs(t, s.tryRevert(s.deleteFile("a"), s.mustApplyAll(inFile("a/b", createEdit("y")))), ErrStale)
	assertEqual(t, s.readFile("a/b"), "y\n")
}

func TestRevertOfAnAddedPrivateKey(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	appendLine := func(line string) *Batch { return s.mustApplyAll(inFile("a.pem", appendEdit(line))) }
	const key = "-----BEGIN " + "PRIVATE KEY-----"
	creation := s.mustApplyAll(inFile("a.pem", createEdit("first")))
	s.mustApplyAll(undoEdit(appendLine(key)))
	s.mustRevert(appendLine("second"), appendLine(key))
	assertEqual(t, s.readFile("a.pem"), "first\n")

	addition := appendLine(key)
	s.writeFile("a.pem", "hunter2\nfirst\n"+key+"\n")
	for _, err := range []error{s.tryRevert(addition), s.tryApplyAll(undoEdit(addition))} {
		assertErrorIs(t, err, ErrStale)
		assertOmits(t, err.Error(), "hunter2")
	}
	s.writeFile("a.pem", addition.Files[0].New)
	s.mustRevert(creation, addition)
	assertAbsent(t, s.path("a.pem"))
}

func TestRevertOfACreatedFileThatIsMissing(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	history := []*Batch{
		s.mustApplyAll(inFile("a", createEdit("x")), inFile("other", createEdit("x"))),
		s.renameFile("a", "b"),
		s.mustApplyAll(inFile("b", appendEdit("y"))),
	}
	mustSucceed(os.Remove(s.path("b")))
	assertErrorIs(t, s.tryRevert(history[1:]...), ErrStale)
	s.mustRevert(history...)
	assertEqual(t, s.readTree(), map[string]string{".": "/"})
}

func TestNilFileOfBatchIsSkipped(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	batch := s.mustApplyAll(inFile("a", createEdit("x")))
	batch.Files = append(batch.Files, nil)
	assertEqual(t, copyThroughJSON(batch)[0].Unified(), batch.Unified())
	s.mustRevert(batch)
	assertAbsent(t, s.path("a"))
}
