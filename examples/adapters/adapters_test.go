package adapters

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/hashline-go/hashline"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/openai/openai-go/v3/responses"
	"google.golang.org/genai"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// setUpProject returns a new directory that contains one file, and the tools for it.
func setUpProject(t *testing.T) (string, []hashline.Tool) {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, "f"), []byte("import os\n"), 0o666))
	w := must(hashline.NewWorkspace(dir, hashline.Options{}))
	t.Cleanup(func() { w.Close() })
	return dir, w.Tools()
}

// TestWireFormats checks what each SDK would send to its API.
func TestWireFormats(t *testing.T) {
	_, tools := setUpProject(t)
	const args, row, schema = `{"file_path":"f"}`, `"1#NPBN:import os"`, `"required":["file_path","edits"]`
	for _, test := range []struct {
		name       string
		value      any
		substrings []string
	}{
		{"Anthropic tools", must(AnthropicTools(tools)), []string{`"input_schema"`, schema, `"end_anchor"`}},
		{"OpenAI tools", must(OpenAITools(tools)), []string{`"strict":false`, schema, `"end_anchor"`}},
		{"Google tools", GoogleTool(tools), []string{`"parametersJsonSchema"`, schema, `"end_anchor"`}},
		{"Anthropic result", must(AnthropicResult(t.Context(), tools, anthropic.ToolUseBlock{ID: "7", Name: "hashline_read", Input: []byte(args)})), []string{`"tool_use_id":"7"`, row}},
		{"OpenAI result", must(OpenAIResult(t.Context(), tools, responses.ResponseFunctionToolCall{CallID: "7", Name: "hashline_read", Arguments: args})), []string{`"call_id":"7"`, row}},
		{"Google result", must(GoogleResult(t.Context(), tools, &genai.FunctionCall{Name: "hashline_read", Args: map[string]any{"file_path": "f"}})), []string{`"output":` + row}},
		{"Google error", must(GoogleResult(t.Context(), tools, &genai.FunctionCall{Name: "other"})), []string{`"error":`}},
	} {
		t.Run(test.name, func(t *testing.T) {
			encoded := string(must(json.Marshal(test.value)))
			for _, substring := range test.substrings {
				if !strings.Contains(encoded, substring) {
					t.Errorf("%s does not contain %s", encoded, substring)
				}
			}
		})
	}
}

func TestMCPAdapter(t *testing.T) {
	_, tools := setUpProject(t)
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{Instructions: hashline.Guide})
	AddToMCPServer(server, tools)
	clientTransport, serverTransport := mcp.NewInMemoryTransports()
	defer must(server.Connect(t.Context(), serverTransport, nil)).Close()
	testSession(t, clientTransport, "2026-07-28")
}

// TestHashlineServer drives the hashline command with the official client.
func TestHashlineServer(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "hashline.exe")
	must(exec.Command("go", "build", "-o", binary, "github.com/hashline-go/hashline/cmd/hashline").Output())
	for _, revision := range []string{"2026-07-28", "2025-11-25", "2025-06-18", "2024-11-05"} {
		t.Run(revision, func(t *testing.T) {
			dir, _ := setUpProject(t)
			testSession(t, &mcp.CommandTransport{Command: exec.Command(binary, "mcp", "--root", dir)}, revision)
		})
	}
}

// testSession connects over transport, and checks a read, an edit, a refused edit and a search.
func testSession(t *testing.T, transport mcp.Transport, revision string) {
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
	session := must(client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision}))
	defer session.Close()
	if result := session.InitializeResult(); result.ProtocolVersion != revision || !strings.HasPrefix(result.Instructions, hashline.Guide) {
		t.Errorf("InitializeResult = %+v, expected revision %s and the Guide", result, revision)
	}
	if tools := must(session.ListTools(t.Context(), nil)).Tools; len(tools) != 3 {
		t.Errorf("ListTools returned %d tools, expected 3", len(tools))
	}
	const edit = `{"file_path":"f","edits":[{"op":"replace","anchor":"1#NPBN","new_text":"import sys"}]}`
	for _, step := range []struct {
		tool, args, expected string
		isError              bool
	}{
		{"hashline_read", `{"file_path":"f"}`, "1#NPBN:import os", false},
		{"hashline_edit", edit, ":import sys", false},
		{"hashline_edit", edit, "Nothing was written:", true},
		{"hashline_grep", `{"pattern":"sys"}`, ":import sys", false},
	} {
		result := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: step.tool, Arguments: json.RawMessage(step.args)}))
		if text := result.Content[0].(*mcp.TextContent).Text; !strings.Contains(text, step.expected) || result.IsError != step.isError {
			t.Errorf("%s returned %q with IsError %v, expected %q with IsError %v", step.tool, text, result.IsError, step.expected, step.isError)
		}
	}
}
