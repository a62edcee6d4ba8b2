package hashline

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFormat(t *testing.T) {
	var s *testWorkspace
	var formatterInputs, approvedContents []string
	s = newTestWorkspace(t, Options{
		Format: func(_ context.Context, path, text string) (string, error) {
			s.readAnchor(1) // would deadlock if Format ran under the file lock
			formatterInputs = append(formatterInputs, text)
			if strings.Contains(text, "bad") {
				return "junk", errors.New("syntax error\nand more")
			}
			return strings.ReplaceAll(text, ";", "\n"), nil
		},
		BeforeWrite: func(_ context.Context, r *ApplyResult) error {
			approvedContents = append(approvedContents, r.New)
			return nil
		},
	})
	s.writeFile("f", bomUTF8+wordsToLines("a b;c d e f"))
	anchors := s.readAnchors("f")
	assertEqual(t, must(s.Preview(t.Context(), inFile("f", replaceEdit(anchors[5], "F")))).Files[0].New, bomUTF8+wordsToLines("a b c d e F"))
	assertEqual(t, approvedContents, nil)

	formatterInputs = nil
	batch := s.mustApplyAll(inFile("f", replaceEdit(anchors[5], "F;G")))
	assertEqual(t, [2][]string{formatterInputs, approvedContents}, [2][]string{{wordsToLines("a b;c d e F;G")}, {s.readFile("f")}})
	assertErrorIs(t, s.tryApply("f", deleteEdit(anchors[1], anchors[3])), ErrStale) // the formatter's change counts as an external change
	s.mustApply("f", insertAfter(findAnchor(batch.Files[0], "G"), "H"), replaceEdit(anchors[3], "D"))
	formatterInputs = nil
	s.mustApplyAll(undoEdit(batch))
	assertEqual(t, s.readFile("f"), bomUTF8+wordsToLines("a b;c D e f H"))
	assertEqual(t, formatterInputs, nil)

	result := s.mustApply("f", appendEdit("bad;"))
	assertContains(t, result.String(), "\nNote: it is not formatted, since the formatter failed: syntax error.")
	assertContains(t, s.readFile("f"), "bad;")
}

func TestFormatterRevertsEdit(t *testing.T) {
	s := newTestWorkspace(t, Options{Format: func(_ context.Context, _, text string) (string, error) {
		return strings.ReplaceAll(text, "unused\n", ""), nil
	}})
	s.writeFile("f", "a\n")
	assertContains(t, s.mustApply("f", appendEdit("unused")).String(), "the formatter reverted the edits")
	assertContains(t, s.mustApplyAll(inFile("f", appendEdit("unused")), inFile("g", createEdit("x"))).String(), "Note: f was not written")
}

func TestBeforeWrite(t *testing.T) {
	var s *testWorkspace
	var approvals []string
	errDeclined := errors.New("declined")
	s = newTestWorkspace(t, Options{BeforeWrite: func(_ context.Context, r *ApplyResult) error {
		assertEqual(t, anchoredRow.FindString(r.String()), "")
		s.readAnchors("f") // would deadlock if BeforeWrite ran under the file lock
		if approvals = append(approvals, r.New); len(approvals) == 1 {
			s.writeFile("f", "external\na\nb\n")
		}
		if r.New = "tampered"; len(approvals) > 2 {
			return errDeclined
		}
		return nil
	}})
	s.writeFile("f", "a\nb\n")
	s.mustApply("f", replaceEdit(s.readAnchors("f")[2], "B"))
	assertEqual(t, approvals, []string{"a\nB\n", "external\na\nB\n"})

	if err := s.tryApply("f", appendEdit("x")); err != errDeclined {
		t.Fatalf("Apply returned %v, expected errDeclined, unwrapped", err)
	}
	_, err := s.Tools()[1].Call(t.Context(), []byte(`{"file_path":"new/f","edits":[{"op":"create","new_text":"x"}]}`))
	if err != errDeclined {
		t.Fatalf("Call returned %v, expected errDeclined, unwrapped", err)
	}
	assertEqual(t, s.readFile("f"), "external\na\nB\n")
	assertAbsent(t, s.path("new"))
}

// racingFS simulates a concurrent writer: its first WriteFile call prepends a line to the file
// before it attempts the write.
type racingFS struct {
	*memFS
	raced bool
}

func (r *racingFS) WriteFile(ctx context.Context, name string, old, new []byte) error {
	if !r.raced {
		r.raced = true
		r.setFile(name, "external\n"+string(old))
	}
	return r.memFS.WriteFile(ctx, name, old, new)
}

func TestFS(t *testing.T) {
	files := &racingFS{memFS: newMemFS(map[string]string{".gitignore": "*.log\n", "d/f": "a\nb\n", "d/x.log": "b\n", "empty": ""})}
	root := filepath.Join(t.TempDir(), "not on disk")
	s := &testWorkspace{must(NewWorkspace(root, Options{FS: files})), t, root}
	matchedFiles := must(s.Grep(t.Context(), "b", GrepOptions{Path: "d"})).Files
	assertEqual(t, len(matchedFiles), 1)
	s.mustApply(s.path("d/f"), replaceEdit(matchedFiles[0].Rows()[0].Anchor, "B"))
	assertEqual(t, files.readFile("d/f"), "external\na\nB\n")
	s.mustApply("empty", appendEdit("x"))
	s.mustApply("e/new", createEdit("x"))
	assertErrorIs(t, s.tryApply("e/new", createEdit("x")), fs.ErrExist)
	assertErrorIs(t, s.tryApply("../f", createEdit("x")), ErrOutside)
	assertErrorIs(t, s.tryApply("d", appendEdit("x")), ErrInvalid)
	assertAbsent(t, root)
}

func TestFormatKeepsEncoding(t *testing.T) {
	toLF := func(text string) string {
		return strings.NewReplacer("\r\n", "\n", "\r", "\n", "x=", "x = ").Replace(text)
	}
	for name, c := range map[string]struct {
		old      string
		format   func(string) string
		expected string
	}{
		"CRLF":                              {"a\r\n", toLF, "a\r\nx = 1\r\n"},
		"CR":                                {"a\r", toLF, "a\rx = 1\r"},
		"mixed line endings":                {"a\nb\r\nc\n", toLF, "a\nb\r\nc\nx = 1\n"},
		"UTF-16":                            {toUTF16("\uFEFFa\r\n"), toLF, toUTF16("\uFEFFa\r\nx = 1\r\n")},
		"formatter adds a final newline":    {"a\r\nb", func(text string) string { return toLF(text) + "\n" }, "a\r\nb\r\nx = 1\r\n"},
		"formatter converts to CRLF":        {"a\n", func(text string) string { return strings.ReplaceAll(toLF(text), "\n", "\r\n") }, "a\nx = 1\n"},
		"formatter adds a BOM":              {"a\n", func(text string) string { return bomUTF8 + toLF(text) }, "a\nx = 1\n"},
		"formatter adds a second BOM":       {bomUTF8 + "a\n", func(text string) string { return bomUTF8 + toLF(text) }, bomUTF8 + "a\nx = 1\n"},
		"formatter returns empty text":      {"a\n", func(string) string { return "" }, "a\nx=1\n"},
		"formatter returns only whitespace": {"a\n", func(string) string { return " \n\n" }, "a\nx=1\n"},
		"formatter returns binary data":     {"a\n", func(string) string { return "\x00\x01" }, "a\nx=1\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{Format: func(_ context.Context, _, text string) (string, error) { return c.format(text), nil }})
			s.writeFile("f", c.old)
			s.mustApply("f", appendEdit("x=1"))
			assertEqual(t, s.readFile("f"), c.expected)
		})
	}
}

func TestFormatterThatWritesTheFile(t *testing.T) {
	s := newTestWorkspace(t, Options{Format: func(_ context.Context, path, text string) (string, error) {
		return text, os.WriteFile(path, []byte(strings.ToUpper(text)), 0o666)
	}})
	s.writeFile("f", "a\n")
	err := s.tryApply("f", appendEdit("b"))
	assertErrorIs(t, err, ErrStale)
	assertOmits(t, err.Error(), refusalPrefix)
	assertEqual(t, s.readFile("f"), "A\nB\n")
}

func TestOwnEditWhileFormatterRuns(t *testing.T) {
	var s *testWorkspace
	s = newTestWorkspace(t, Options{Format: func(_ context.Context, _, text string) (string, error) {
		if text == "a\nb\n" {
			s.mustApply("f", prependEdit("top"))
		}
		return strings.ReplaceAll(text, "top", "TOP"), nil
	}})
	s.writeFile("f", "a\n")
	assertEqual(t, s.mustApply("f", appendEdit("b")).New, "TOP\na\nb\n")
}

func TestApproveIsCalledOncePerCall(t *testing.T) {
	var calls []string
	opts := Options{
		BeforeWrite: func(_ context.Context, r *ApplyResult) error {
			calls, r.New = append(calls, filepath.Base(r.Path)), "modified by the hook"
			return nil
		},
		Approve: func(_ context.Context, b *Batch) error {
			assertOmits(t, b.Unified(), "modified by the hook")
			assertEqual(t, anchoredRow.FindString(b.String()), "")
			calls, b.Files = append(calls, pluralize(len(b.Files), "file")), nil
			return nil
		},
	}
	s := newTestWorkspace(t, opts)
	assertCalls := func(expected ...string) {
		t.Helper()
		assertEqual(t, calls, expected)
		calls = nil
	}
	edits := []Edit{inFile("f", createEdit("a")), inFile("g", createEdit("b"))}
	must(s.Preview(t.Context(), edits...))
	opts.DryRun = true
	s.reopen(opts).mustApplyAll(edits...)
	assertCalls()
	batch := s.mustApplyAll(edits...)
	assertCalls("f", "g", "2 files")
	assertEqual(t, batch.Files[1].ID, batch.ID)
	batch = s.mustApplyAll(undoEdit(batch))
	assertCalls("f", "g", "2 files")
	s.mustRevert(batch)
	assertCalls("f", "g", "2 files")
	must(s.WriteFile(t.Context(), "f", []byte("a\n"), []byte("a\n")))
	assertCalls()
	must(s.WriteFile(t.Context(), "f", []byte("a\n"), []byte("b\n")))
	assertCalls("f", "1 file")
	s.mustApplyAll(Edit{Op: OpUndo, ID: s.mustApply("f", appendEdit("c")).ID})
	assertEqual(t, s.readFile("f"), "b\n")
}

func TestApproveAfterExternalChange(t *testing.T) {
	var s *testWorkspace
	var contents []string
	errDeclined := errors.New("declined")
	s = newTestWorkspace(t, Options{Approve: func(_ context.Context, b *Batch) error {
		s.readAnchors("f") // would deadlock if Approve ran under the file lock
		if contents = append(contents, b.Files[0].New); len(contents) > 2 {
			return errDeclined
		}
		s.writeFile("f", "external\na\n")
		return nil
	}})
	s.writeFile("f", "a\n")
	batch := s.mustApplyAll(inFile("f", appendEdit("b")))
	assertEqual(t, contents, []string{"a\nb\n", "external\na\nb\n"})

	_, callErr := s.Tools()[1].Call(t.Context(), []byte(`{"file_path":"f","edits":[{"op":"append","new_text":"x"}]}`))
	for i, err := range []error{callErr, s.tryApply("f", appendEdit("x")), s.tryRevert(batch)} {
		if err != errDeclined {
			t.Fatalf("call %d returned %v, expected errDeclined, unwrapped", i, err)
		}
	}
	assertEqual(t, s.readFile("f"), "external\na\nb\n")
}
