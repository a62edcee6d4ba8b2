package hashline

import (
	"fmt"
	"strings"
	"testing"
)

func TestOwnRevertIsNotExternal(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c"))
	insertResult := s.mustApply("f", insertAfter(s.readAnchors("f")[1], "debug"))
	s.mustApply("f", deleteEdit(findAnchor(insertResult, "debug"), Anchor{}))
	if reply := s.mustApply("f", replaceEdit(findAnchor(insertResult, "c"), "C")).String(); strings.Contains(reply, "external change") {
		t.Errorf("reply reports an external change, expected none:\n%s", reply)
	}
}

func TestRewriteThatSwapsBlocks(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("F r G x y r"))
	anchors := s.readAnchors("f")
	s.mustApply("f", Edit{Op: OpReplace, Anchor: anchors[1], End: anchors[6], Lines: strings.Fields("G x y s F r")})
	assertErrorIs(t, s.tryApply("f", replaceEdit(anchors[6], "G's")), ErrStale) // the remaining "r" follows "F"; anchors[6] was the "r" in the "G" block
	assertEqual(t, s.mustApply("f", replaceEdit(anchors[4], "X")).New, wordsToLines("G X y s F r"))
}

func TestRestoredVersionKeepsItsAnchors(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", wordsToLines("a b c d e"))
	anchors := s.readAnchors("f")
	editedContent := s.mustApply("f", prependEdit("top")).New
	s.writeFile("f", "")
	s.readAnchors("f")
	s.writeFile("f", editedContent)
	assertEqual(t, s.mustApply("f", replaceRange(anchors[1], anchors[4], "x")).New, wordsToLines("top x e"))
}

func TestFirstAnchorsOutliveAThousandEdits(t *testing.T) {
	w := must(NewWorkspace(".", Options{FS: newMemFS(map[string]string{"f": sampleCode(300)})}))
	s := &testWorkspace{Workspace: w, t: t}
	initialAnchors := s.readAnchors("f")
	for i := range 1000 {
		s.mustApply("f", insertAfter(s.readAnchors("f")[1], fmt.Sprint("// ", i)))
	}
	assertEqual(t, s.mustApply("f", replaceEdit(initialAnchors[299], "} // end")).Moves, []Move{{initialAnchors[299], 1299}})
	for _, entry := range w.ledger.entries {
		assertLess(t, entry.size, 1<<20)
	}
}

func TestUpdateFingerprintsAgreesWithComputeFingerprints(t *testing.T) {
	s := newTestWorkspace(t, Options{LedgerDir: t.TempDir()})
	path := s.writeFile("f", sampleCode(40))
	anchors := s.readAnchors("f")
	result := s.mustApply("f", replaceEdit(anchors[1], "a", "b"), deleteEdit(anchors[3], anchors[4]), moveEdit(anchors[11], anchors[20], anchors[30]),
		indentEdit(anchors[12], anchors[13]), substringEdit(anchors[33], "value", "v"), substringEdit(anchors[37], "append(", "(\n"), appendEdit("end"))
	edited := must(parseText(result.New))
	mustSucceed(s.withHistory(t.Context(), path, func(h *fileHistory) error {
		assertEqual(t, encodeFingerprints(h.loadFingerprints()), encodeFingerprints(computeFingerprints(edited, edited.allLines())))
		return nil
	}))
}
