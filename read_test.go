package hashline

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestReadAgreesWithHash(t *testing.T) {
	body := sampleCode(2000) + "é no line ending"
	var expected []string
	for i, line := range strings.Split(body, "\n") {
		expected = append(expected, fmt.Sprintf("%d#%s:%s", i+1, Hash(i+1, line), line))
	}
	for name, content := range map[string]string{
		"lf": body, "crlf": strings.ReplaceAll(body, "\n", "\r\n"), "cr": strings.ReplaceAll(body, "\n", "\r"),
		"bom": bomUTF8 + body, "utf-16": toUTF16("\uFEFF" + body),
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{PlainHashes: true})
			s.writeFile("f", content)
			for range 2 {
				assertEqual(t, must(s.Read(t.Context(), "f", ReadOptions{})).String(), strings.Join(expected, "\n"))
			}
			s.mustApply("f", replaceEdit(must(ParseAnchor(expected[len(expected)-2])), "x"))
		})
	}
}

func TestPagesCoverTheFileWithinMaxBytes(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", strings.Repeat("\n", 5000)+strings.Repeat(strings.Repeat("é", 1500)+"\n\xff\xff\xff\n", 40)+sampleCode(500))
	for _, maxBytes := range []int{400, 1000, DefaultMaxBytes} {
		lineCount := 0
		for offset := 1; offset != 0; {
			page := must(s.Read(t.Context(), "f", ReadOptions{Offset: offset, MaxBytes: maxBytes}))
			if text := page.String(); len(text) > maxBytes || strings.Count(text, "\n") >= 1999 || !utf8.ValidString(text) {
				t.Fatalf("MaxBytes %d, offset %d: got %d bytes, %d newlines, valid UTF-8 %t", maxBytes, offset, len(text), strings.Count(text, "\n"), utf8.ValidString(text))
			}
			assertEqual(t, page.Lines()[0].Anchor.Line, lineCount+1)
			lineCount, offset = lineCount+len(page.Lines()), page.Next
		}
		assertEqual(t, lineCount, 5580)
	}
}

// TestEveryReadPageHasARow reads a line whose number and length both have many digits.
func TestEveryReadPageHasARow(t *testing.T) {
	const line = 100_001
	s := newTestWorkspace(t, Options{})
	s.writeFile("f.py", strings.Repeat("x\n", line-1)+"def f("+strings.Repeat("x", 2_000_000)+"):\n  pass\n")
	for _, view := range []View{"", ViewText, ViewBlock, ViewOutline} {
		for _, maxBytes := range []int{1, 300, 1000} {
			t.Run(fmt.Sprint(view, "/", maxBytes), func(t *testing.T) {
				page := must(s.Read(t.Context(), "f.py", ReadOptions{Offset: line, Limit: 1, MaxBytes: maxBytes, View: view}))
				if len(page.Lines()) == 0 {
					t.Fatalf("the page has no row:\n%s", page)
				}
				assertEqual(t, page.Lines()[0].Anchor.Line, line)
				assertLess(t, len(page.String()), max(maxBytes, 300)+1)
			})
		}
	}
}

func TestEveryDirectoryPageHasAnEntry(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("a", "")
	s.writeFile("b", "")
	page := must(s.Read(t.Context(), ".", ReadOptions{ListFolder: true, MaxBytes: 1}))
	assertEqual(t, page.String(), "a\n[Entries 1-1 of 2. Continue with offset=2.]")
}

func TestUTF16PreservesUnpairedSurrogates(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "\xFE\xFF\xD8\x00\x00\n\x00a\x00\n") // big-endian, with an unpaired surrogate
	anchors := s.readAnchors("f")
	assertErrorIs(t, s.tryApply("f", replaceEdit(anchors[1], "x")), ErrLossy)
	assertEqual(t, s.mustApply("f", replaceEdit(anchors[2], "😀")).New, "\xFE\xFF\xD8\x00\x00\n\xD8\x3D\xDE\x00\x00\n")
}

func TestUnusableFilesAndEditsAreRejected(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Truncate(s.writeFile("huge", "text\n"), maxFileSize+1))
	s.writeFile("late NUL", strings.Repeat("text\n", chunkSize)+"\x00\xff")
	s.writeFile("odd UTF-16", bomUTF16LE+"a")
	s.writeFile("UTF-32", bomUTF16LE+"\x00\x00a\x00\x00\x00")
	s.writeFile("directory/f", "")
	for name, expected := range map[string]error{
		"huge": ErrTooLarge, "late NUL": ErrBinary, "odd UTF-16": ErrBinary, "UTF-32": ErrBinary,
		"directory": ErrInvalid, "": ErrInvalid, "missing": fs.ErrNotExist, "missing/f": fs.ErrNotExist,
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.Read(t.Context(), name, ReadOptions{})
			assertErrorIs(t, err, expected)
			err = s.tryApply(name, appendEdit("x"))
			assertErrorIs(t, err, expected)
			assertContains(t, err.Error(), refusalPrefix)
		})
	}
	s.writeFile("small", strings.Repeat("x\n", 100_000))
	assertErrorIs(t, s.tryApply("small", Edit{Op: OpReplace, OldText: "x", Lines: []string{strings.Repeat("y", 10_000)}, All: true}), ErrTooLarge)
	assertErrorIs(t, s.tryApply("small", Edit{Op: OpReplace, Anchor: s.readAnchors("small")[1]}), ErrInvalid)
	assertErrorIs(t, s.tryApply("small", Edit{}), ErrInvalid)
	assertErrorIs(t, s.tryApply("new/", createEdit()), ErrInvalid)
	assertErrorIs(t, s.tryApply("small", prependEdit(bomUTF16LE+"x")), ErrAmbiguous)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, tool := range s.Tools() {
		args := `{"path":"small","edits":{"op":"append","new_text":"x"}}`
		if tool.ReadOnly {
			args = `{"path":"small","pattern":"x"}`
		}
		_, err := tool.Call(ctx, []byte(args))
		assertErrorIs(t, err, context.Canceled)
	}
	s.assertNoTempFiles()
}

func TestNegativeOffsetReadsTheEnd(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\nb\nc\n")
	s.writeFile("g", "")
	for offset, expected := range map[int]string{-1: "c", -2: "b\nc", -9: "a\nb\nc"} {
		assertEqual(t, must(s.Read(t.Context(), "f", ReadOptions{Offset: offset, View: ViewText})).String(), expected)
	}
	assertEqual(t, must(s.Read(t.Context(), "f", ReadOptions{Offset: -2, Limit: 1})).Next, 3)
	assertEqual(t, must(s.Read(t.Context(), "g", ReadOptions{Offset: -1})).Total, 0)
	assertEqual(t, must(s.Read(t.Context(), ".", ReadOptions{Offset: -1, ListFolder: true})).Entries, []string{"g"})
}
