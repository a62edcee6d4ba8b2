package hashline

import (
	"fmt"
	"strings"
	"testing"
)

func TestRefusalDisplaysWholeRange(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", sampleCode(200))
	anchors := s.readAnchors("f")
	s.writeFile("f", strings.Replace(sampleCode(200), "r.Key, 72)", "external)", 1))
	var editErr *EditError
	for range 2 { // displaying the change does not make the old anchors valid
		editErr = asEditError(t, s.tryApply("f", deleteEdit(anchors[11], anchors[150])))
	}
	assertEqual(t, len(editErr.Current), 140+2*refusalContextLines)
	s.mustApply("f", deleteEdit(editErr.Current[2].Anchor, editErr.Current[141].Anchor))
	assertEqual(t, strings.Count(s.readFile("f"), "\n"), 60)
}

func TestRefusalDisplaysChangedParentLine(t *testing.T) {
	s, body := newTestWorkspace(t, Options{}), ""
	for i := range 60 {
		body += fmt.Sprintf("  key%d: 1\n\n", i)
	}
	s.writeFile("f", "staging:\n"+body)
	anchors := s.readAnchors("f")
	s.writeFile("f", "production:\n"+body)
	editErr := asEditError(t, s.tryApply("f", replaceEdit(anchors[100], "  x")))
	assertEqual(t, findConflictReason(editErr), reasonLineChanged)
	assertEqual(t, editErr.Current[0].Text, "production:")
}

func TestRepliesAreWithinMaxBytes(t *testing.T) {
	for _, maxBytes := range []int{1000, DefaultMaxBytes} {
		s, name := newTestWorkspace(t, Options{MaxBytes: maxBytes}), strings.Repeat("n", 250)
		s.writeFile(name, strings.Repeat("x\n\n", 5000)+strings.Repeat(strings.Repeat("x", 3000)+"\n", 50))
		var staleEdits, invalidEdits, shiftedEdits []string
		for i, anchor := range s.readAnchors(name)[1:3000] {
			staleEdits, invalidEdits = append(staleEdits, fmt.Sprintf(`{"op":"delete","anchor":"%d#ZZ"}`, 3*i+1)), append(invalidEdits, `{"op":"?"}`)
			shiftedEdits = append(shiftedEdits, fmt.Sprintf(`{"op":"replace","anchor":"%s","new_text":%q}`, anchor, []string{"", anchor.String() + ":y"}[i%2]))
		}
		s.mustApply(name, prependEdit("top"))
		for _, call := range []struct {
			name      string
			toolIndex int // index in Tools(): 0 is read, 1 is edit, 2 is grep
			args      string
		}{
			{"read with an unknown argument", 0, `"offset":10002,"limit":1,"zzz":1`},
			{"grep with context", 2, `"pattern":"^","limit":1e9,"context":99`},
			{"grep of long lines", 2, `"pattern":"xx","limit":1e9`},
			{"invalid ops", 1, `"edits":[` + strings.Join(invalidEdits, ",") + `]`},
			{"shifted anchors", 1, `"edits":[` + strings.Join(shiftedEdits, ",") + `]`},
			{"stale anchors", 1, `"edits":[` + strings.Join(staleEdits, ",") + `]`},
			{"replace_all", 1, `"edits":{"old_text":"x","new_text":"y","replace_all":true}`},
		} {
			t.Run(fmt.Sprintf("%s,MaxBytes=%d", call.name, maxBytes), func(t *testing.T) {
				text := must(s.Tools()[call.toolIndex].Call(t.Context(), fmt.Appendf(nil, `{"path":%q,%s}`, name, call.args))).Text
				if len(text) >= maxBytes || strings.Count(text, "\n") >= 1999 || strings.Contains(text, truncationMarker) && !strings.HasSuffix(text, "]") && !strings.HasSuffix(text, "</diff>") {
					t.Errorf("reply is too long or truncated mid-text: %d bytes, %d lines, suffix %q", len(text), strings.Count(text, "\n"), text[len(text)-40:])
				}
			})
		}
	}
}

func TestLongRefusalDisplaysOnlyWhatItPrints(t *testing.T) {
	s := newTestWorkspace(t, Options{MaxBytes: DefaultMaxBytes})
	s.writeFile("f", sampleCode(500))
	edit := asModelEdit(replaceRange(s.readAnchor(1), s.readAnchor(499), "x"))
	err := s.tryApply("f", edit)
	assertLess(t, len(err.Error()), maxRefusalBytes)
	assertLess(t, maxRefusalBytes*9/10, len(err.Error()))
	s.assertConflict(reasonNeverDisplayed, edit)
}

func TestReplyCountsRemovedBlankLines(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\n\n \nb\n")
	anchors := s.readAnchors("f")
	assertContains(t, s.mustApply("f", Edit{Op: OpDelete, Anchor: anchors[2], End: anchors[3]}).String(), ":a\n[2 blank lines removed]\n 2#")
}

func TestReplyDisplaysWhereTwoMovesMeet(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("source", "a1\na2\na3\na4\na5\nkept\nb1\nb2\nb3\nb4\nb5\n")
	s.writeFile("destination", "")
	anchors := s.readAnchors("source")
	moveLines := func(first, last int) Edit {
		return inFile("source", toFile("destination", moveEdit(anchors[first], anchors[last], EOF)))
	}
	reply := s.mustApplyAll(moveLines(1, 5), moveLines(7, 11)).String()
	assertContains(t, reply, ":a5\n+6#")
}
