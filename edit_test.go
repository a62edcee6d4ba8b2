package hashline

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"testing"
)

func TestCallEditsOneFileWithoutManyFiles(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\n")
	s.writeFile("g", "b\n")
	anchor, editTool := s.readAnchors("f")[1], s.Tools()[1]
	call := func(args string, values ...any) Reply {
		return must(editTool.Call(t.Context(), fmt.Appendf(nil, args, values...)))
	}
	for _, term := range []string{"to_file", "glob", "delete_file", "rename_file", "expected_count"} {
		assertOmits(t, editTool.Description+string(editTool.Schema), term)
	}
	created, twoFileBatch := call(`{"file_path":"h","edits":{"op":"create","new_text":"x"}}`), s.mustApplyAll(inFile("f", appendEdit("x")), inFile("g", appendEdit("x")))
	before := s.readTree()
	for _, c := range []struct{ name, args string }{
		{"file_path only in the edit", `{"edits":{"file_path":"f","op":"append","new_text":"y"}}`},
		{"different file_path in the edit", `{"file_path":"f","edits":{"file_path":"g","op":"append","new_text":"y"}}`},
		{"copy with to_file", `{"file_path":"f","edits":{"op":"copy","anchor":"` + anchor.String() + `","after":"EOF","to_file":"g"}}`},
		{"glob", `{"file_path":"f","edits":{"glob":"*","old_text":"x","new_text":"y","expected_count":3}}`},
		{"rename_file", `{"file_path":"f","edits":{"op":"rename_file","to_file":"i"}}`},
		{"delete_file", `{"file_path":"f","edits":{"op":"delete_file","anchor":"` + s.readAnchors("f")[1].String() + `"}}`},
		{"undo of create", `{"file_path":"h","edits":{"op":"undo","id":"` + created.Batch.ID + `"}}`},
		{"undo of a two-file batch", `{"file_path":"f","edits":{"op":"undo","id":"` + twoFileBatch.ID + `"}}`},
	} {
		t.Run(c.name, func(t *testing.T) { assertErrorIs(t, call("%s", c.args).Err, ErrInvalid) })
	}
	assertErrorIs(t, s.tryApply("f", toFile("g", moveEdit(anchor, anchor, EOF))), ErrInvalid)
	id := call(`{"file_path":"f","edits":{"op":"delete","anchor":"%s"}}`, anchor).Batch.ID
	assertErrorIs(t, call(`{"file_path":"g","edits":{"op":"undo","id":"%s"}}`, id).Err, ErrInvalid)
	assertEqual(t, call(`{"file_path":"f","edits":{"op":"undo","id":"%s"}}`, id).Change.New, "a\nx\n")
	assertEqual(t, s.readTree(), before)
}

func TestWriteFile(t *testing.T) {
	s := newTestWorkspace(t, Options{Deny: []string{"denied"}})
	write := func(name string, old, new []byte) error {
		return discardValue(s.WriteFile(t.Context(), name, old, new))
	}
	text, binary := []byte("a\r\nb\nc"), []byte("\x00\xff")
	assertErrorIs(t, write("d/f", nil, binary), nil)
	assertErrorIs(t, write("d/f", nil, text), fs.ErrExist)
	assertErrorIs(t, write("d/f", []byte{}, text), ErrStale)
	assertErrorIs(t, write("d/f", binary, text), nil)
	assertErrorIs(t, write("denied", nil, text), fs.ErrPermission)
	assertErrorIs(t, write("../f", nil, text), ErrOutside)
	anchors := s.readAnchors("d/f")
	assertErrorIs(t, write("d/f", text, []byte("top\na\r\nX\nb\nc")), nil)
	assertErrorIs(t, s.tryApply("d/f", moveEdit(anchors[1], anchors[2], EOF)), ErrStale)
	assertEqual(t, s.mustApply("d/f", replaceEdit(anchors[3], "C")).New, "top\na\r\nX\nb\nC")
}

func TestApplyText(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	result := must(ApplyText(wordsToLines("a b c"), replaceEdit(s.readAnchors("f")[1], "A"), replaceEdit(Anchor{Line: 3, Hash: Hash(3, "c")}, "C")))
	assertEqual(t, result.New, wordsToLines("A b C"))
	assertEqual(t, must(ApplyText(result.New, deleteEdit(findAnchor(result, "A"), findAnchor(result, "b")))).New, wordsToLines("C"))
	assertErrorIs(t, discardValue(ApplyText(wordsToLines("x b c"), replaceEdit(s.readAnchors("f")[2], "B"))), ErrStale)
	assertErrorIs(t, discardValue(ApplyText("a", toFile("f", Edit{Op: OpRenameFile}))), ErrInvalid)
}

func TestLimitsOfACall(t *testing.T) {
	files := newMemFS(map[string]string{"f": sampleCode(20_000), "legacy": "caf\xe9\nplain\n", "wide": "é\nplain\n"})
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files})), t: t}
	for i := range maxChangedFiles + 1 {
		files.setFile(fmt.Sprint("many/", i), "old\n")
	}
	before := files.snapshot()
	assertContains(t, fmt.Sprint(s.tryApplyAll(Edit{Op: OpReplace, Glob: "many/*", OldText: "old", Count: maxChangedFiles + 1})), "at most 500 files")
	assertContains(t, fmt.Sprint(s.tryApply("f", slices.Repeat([]Edit{substringEdit(Anchor{}, "x", "y")}, maxPassesPerFile+1)...)), "at most 500 old_text")

	anchors := s.readAnchors("f")
	replaceSpaces := Edit{Op: OpReplace, OldText: " ", Lines: []string{"_"}, All: true}
	copyWholeFile := Edit{Op: OpCopy, Anchor: anchors[1], End: EOF, After: EOF}
	for expected, edits := range map[error][]Edit{ErrOverlap: slices.Repeat([]Edit{replaceSpaces}, 300), ErrTooLarge: slices.Repeat([]Edit{copyWholeFile}, 600)} {
		allocatedBefore := measureAllocated()
		assertErrorIs(t, s.tryApply("f", edits...), expected)
		assertLess(t, measureAllocated()-allocatedBefore, 30*len(before["f"]))
	}

	legacyAnchors, utf8Anchors := s.readAnchors("legacy"), s.readAnchors("wide")
	assertErrorIs(t, s.tryApplyAll(inFile("legacy", toFile("wide", moveEdit(legacyAnchors[1], legacyAnchors[1], EOF)))), ErrLossy)
	assertErrorIs(t, s.tryApplyAll(inFile("wide", toFile("legacy", moveEdit(utf8Anchors[1], utf8Anchors[1], EOF)))), ErrLossy)
	assertEqual(t, files.snapshot(), before)
	s.mustApplyAll(inFile("wide", toFile("legacy", moveEdit(utf8Anchors[2], utf8Anchors[2], EOF))))
}

func measureAllocated() int {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.TotalAlloc)
}

func TestGlobLocksOnlyMatchingFiles(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Chmod(s.writeFile("generated", "a longer line\nother\n"), 0o444))
	s.writeFile("legacy", "caf\xe9 = caf\n")
	mustSucceed(os.Link(s.writeFile("f", "a longer line\nend\n"), s.path("duplicate")))
	s.mustApplyAll(Edit{Op: OpReplace, Glob: "*", OldText: "a longer line\nend", Lines: []string{"x"}, Count: 1},
		Edit{Op: OpReplace, Glob: "*", OldText: "caf", Lines: []string{"X"}, WholeWord: true, Count: 1})
	assertEqual(t, [2]string{s.readFile("duplicate"), s.readFile("legacy")}, [2]string{"x\n", "caf\xe9 = X\n"})
}

func TestRenameToSecretIsRefused(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("settings", "A=1\n")
	rename := inFile("settings", toFile(".env", Edit{Op: OpRenameFile}))
	assertErrorIs(t, s.tryApplyAll(rename), fs.ErrPermission)
	s.reopen(Options{AllowSecrets: true}).mustApplyAll(rename)
}

// unreadableFS returns fs.ErrPermission from Open for the file or directory called name.
type unreadableFS struct {
	*memFS
	name string
}

func (u unreadableFS) Open(name string) (fs.File, error) {
	if name == u.name {
		return nil, fs.ErrPermission
	}
	return u.memFS.Open(name)
}

func TestGlobEditNeedsEveryFile(t *testing.T) {
	for _, unreadable := range []string{"sub/b.go", "sub"} {
		t.Run(unreadable, func(t *testing.T) {
			files := newMemFS(map[string]string{"a.go": "old\n", "sub/b.go": "old\n"})
			s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: unreadableFS{files, unreadable}})), t: t}
			err := s.tryApplyAll(Edit{Op: OpReplace, Glob: "*.go", OldText: "old", Lines: []string{"new"}, Count: 1})
			assertErrorIs(t, err, fs.ErrPermission)
			assertContains(t, err.Error(), "could not read "+unreadable)
			assertEqual(t, files.readFile("a.go"), "old\n")
			s.mustApplyAll(Edit{Op: OpReplace, Glob: "*.go,!" + unreadable, OldText: "old", Lines: []string{"new"}, Count: 1})
		})
	}
}
