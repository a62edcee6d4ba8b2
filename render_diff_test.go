package hashline

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestGitAppliesABatch(t *testing.T) {
	requireGit(t)
	repository := newTestWorkspace(t, Options{})
	repository.runGit("", "init", "-q")
	for name, content := range map[string]string{"edited": "a\n", "gone": "b\n", "empty": "", "old name": "c\n", "both": "d\ne\n", "logo": "\x00\xff"} {
		repository.writeFile("sub/"+name, content)
	}
	s := (&testWorkspace{t: t, root: repository.path("sub")}).reopen(Options{})
	rename := Edit{Op: OpRenameFile}
	edits := []Edit{
		inFile("new empty", createEdit()), inFile("empty", Edit{Op: OpDeleteFile}), inFile("old name", toFile("d/new name", rename)), inFile("logo", toFile("logo2", rename)),
		inFile("both", toFile("both2", rename)), inFile("both", appendEdit("f")), inFile("d/new", createEdit("g")), inFile("edited", appendEdit("h")),
		inFile("gone", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("gone")[1]}),
	}
	patch := must(s.Preview(t.Context(), edits...)).Unified()
	batch := s.mustApplyAll(edits...)
	expected := s.readTree()
	s.mustApplyAll(undoEdit(batch))
	s.runGit(patch, "-c", "core.autocrlf=false", "apply")
	assertEqual(t, s.readTree(), expected)
}

func TestFullDiffOfLongPathsIsWithinMaxBytes(t *testing.T) {
	s := newTestWorkspace(t, Options{ManyFiles: true, DiffContext: 3, MaxBytes: 1000})
	name := strings.Repeat("d", 220) + "/f.go"
	s.writeFile(name, "package p\n")
	result := s.mustApply(name, insertAfter(s.readAnchors(name)[1], "{"), Edit{Op: OpRenameFile, To: name + ".go"})
	if size := len(result.String()); size > 1000 {
		t.Errorf("reply has %d bytes, expected at most 1000:\n%s", size, result)
	}
}

func TestGitAppliesUnified(t *testing.T) {
	requireGit(t)
	s, rng := newTestWorkspace(t, Options{}), rand.New(rand.NewPCG(3, 4))
	s.runGit("", "init", "-q")
	for i, body := range slices.Repeat(slices.Concat(sampleBodies, []string{sampleCode(60), bomUTF8 + "a\nb\n"}), 5) {
		name := fmt.Sprint([]string{"f", "d/a b", "é'"}[i%3], i)
		s.writeFile(name, body)
		choices := choiceReader(randomBytes(rng, 40))
		edits, _, isValid := modelBatch(&choices, modelSplit(strings.TrimPrefix(body, bomUTF8)), s.readAnchors(name))
		if !isValid {
			continue
		}
		if result := s.mustApply(name, edits...); result.New != body {
			s.writeFile(name, body)
			s.runGit(result.Unified(), "apply", "--whitespace=nowarn")
			assertEqual(t, s.readFile(name), result.New)
		}
	}
	for name, lines := range map[string][]string{"new file": {"a\r", "b"}, "empty": nil} {
		result := s.mustApply(name, createEdit(lines...))
		mustSucceed(os.Remove(s.path(name)))
		s.runGit(result.Unified(), "apply", "--whitespace=nowarn")
		assertEqual(t, s.readFile(name), result.New)
	}
	assertEqual(t, s.readFile("new file"), "a\r\nb\r\n")
}

func TestMaxDiffContext(t *testing.T) {
	s := newTestWorkspace(t, Options{DiffContext: math.MaxInt})
	s.writeFile("f", wordsToLines("a b c"))
	assertEqual(t, len(s.mustApply("f", replaceEdit(s.readAnchor(2), "B")).Diff), 4)
}
