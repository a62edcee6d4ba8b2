package adapters

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"charm.land/fantasy"
)

// A scriptedModel makes toolCall, and ends the turn when it receives the result.
type scriptedModel struct {
	fantasy.LanguageModel
	toolCall fantasy.ToolCallContent
	request  fantasy.Call // the latest
	result   fantasy.ToolResultOutputContent
}

func (m *scriptedModel) Generate(_ context.Context, request fantasy.Call) (*fantasy.Response, error) {
	m.request = request
	if part, ok := request.Prompt[len(request.Prompt)-1].Content[0].(fantasy.ToolResultPart); ok {
		m.result = part.Output
		return &fantasy.Response{Content: fantasy.ResponseContent{fantasy.TextContent{Text: "Done."}}, FinishReason: fantasy.FinishReasonStop}, nil
	}
	return &fantasy.Response{Content: fantasy.ResponseContent{m.toolCall}, FinishReason: fantasy.FinishReasonToolCalls}, nil
}

func diagnoseGoFile(path string) string {
	if _, err := parser.ParseFile(token.NewFileSet(), path, nil, 0); err != nil {
		return "\nDiagnostics: " + err.Error()
	}
	return ""
}

func TestHarness(t *testing.T) {
	const source, image = "package a\n\nvar x = 1\n", "\x89PNG\r\n\x1a\n\x00\x00"
	root, outside := t.TempDir(), must(filepath.EvalSymlinks(t.TempDir()))
	sourcePath, notesPath, imagePath := filepath.Join(root, "a.go"), filepath.Join(outside, "notes"), filepath.Join(outside, "logo.png")
	for path, content := range map[string]string{sourcePath: source, notesPath: "private\n", imagePath: image} {
		must(0, os.WriteFile(path, []byte(content), 0o666))
	}
	var questions []string
	var answer error
	model := &scriptedModel{}
	h := must(NewHarness(model, root, func(question string) error {
		questions = append(questions, question)
		return answer
	}, diagnoseGoFile))
	defer h.Workspace.Close()

	// runTurn returns what the model receives for one tool call, which must cause promptCount prompts.
	runTurn := func(promptCount int, tool, args string, values ...any) string {
		t.Helper()
		questions, model.toolCall = nil, fantasy.ToolCallContent{ToolCallID: "1", ToolName: "hashline_" + tool, Input: fmt.Sprintf(args, values...)}
		must(h.Generate(t.Context(), fantasy.AgentCall{Prompt: "Continue."}))
		if len(questions) != promptCount {
			t.Fatalf("got prompts %q, expected %d", questions, promptCount)
		}
		return fmt.Sprintf("%T%v", model.result, model.result)
	}
	assertMatches := func(got, pattern string) []string {
		t.Helper()
		match := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(got)
		if match == nil {
			t.Fatalf("no match for %q in:\n%s", pattern, got)
		}
		return match
	}

	anchor := assertMatches(runTurn(0, "read", `{"file_path":"a.go"}`), `(3#\w+):var x`)[1]
	assertMatches(string(must(json.Marshal(model.request.Tools))), `hashline_read.*"required":\["file_path"\].*hashline_edit.*end_anchor.*hashline_grep.*"required":\[\]`)
	assertMatches(runTurn(0, "grep", `{"glob":"*.go"}`), `Text.*a\.go`)

	// Paths outside the root.
	assertMatches(runTurn(1, "read", `{"file_path":%q}`, notesPath), `Text.*:private`)
	assertMatches(runTurn(1, "read", `{"file_path":%q}`, imagePath), `Media\{`+regexp.QuoteMeta(base64.StdEncoding.EncodeToString([]byte(image)))+` image/png`)
	assertMatches(runTurn(0, "edit", `{"file_path":%q,"edits":[{"op":"append","new_text":"x"}]}`, notesPath), `Error.*read-only`)

	// Declined prompts.
	const twoFiles = `{"edits":[{"file_path":"a.go","op":"replace","anchor":%q,"new_text":"var x ="},{"file_path":"b/b.go","op":"create","new_text":"package b"}]}`
	answer = errors.New("the user declined")
	assertMatches(runTurn(1, "read", `{"file_path":%q}`, imagePath), `Error.*the user declined`)
	assertMatches(runTurn(1, "edit", twoFiles, anchor), `Error.*the user declined`)
	answer = nil

	// An edit with diagnostics, its undo, and a rename.
	id := assertMatches(runTurn(1, "edit", twoFiles, anchor), `Edit (\w+) applied: 2 files.*Diagnostics: .*a\.go:3`)[1]
	assertMatches(questions[0], `\+var x =\n.*\+package b`)
	if reply := runTurn(1, "edit", `{"edits":[{"op":"undo","id":%q}]}`, id); strings.Contains(reply, "Diagnostics") {
		t.Fatalf("unexpected diagnostics after the undo:\n%s", reply)
	}
	assertMatches(runTurn(1, "edit", `{"file_path":"a.go","edits":[{"op":"rename_file","to_file":"c.go"}]}`), `applied`)

	must(0, h.Rewind(t.Context(), 0))
	if entries, content := must(os.ReadDir(root)), string(must(os.ReadFile(sourcePath))); len(entries) != 1 || content != source || len(h.History) != 0 {
		t.Fatalf("after Rewind, the root has %v, a.go has %q, and History has %d batches", entries, content, len(h.History))
	}
}
