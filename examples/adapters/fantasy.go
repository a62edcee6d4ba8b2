package adapters

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"

	"charm.land/fantasy"
	"github.com/hashline-go/hashline"
)

var imagePattern = regexp.MustCompile(`(?i)\.(png|jpe?g|gif|webp)$`)

// A Harness is a fantasy agent whose only file tools are hashline's. It runs one turn at a time.
type Harness struct {
	fantasy.Agent
	Workspace *hashline.Workspace
	History   []*hashline.Batch // oldest first; json.Marshal stores it
	diagnose  func(path string) string
}

// NewHarness returns a harness for the directory root. ask prompts the user, and diagnose
// returns the errors in a file, as a language server would. The caller must close Workspace.
func NewHarness(model fantasy.LanguageModel, root string, ask func(question string) error, diagnose func(path string) string) (*Harness, error) {
	w, err := hashline.NewWorkspace(root, hashline.Options{
		ManyFiles: true,
		Approve:   func(_ context.Context, batch *hashline.Batch) error { return ask("Apply this?\n" + batch.Unified()) },
		AllowOutside: func(_ context.Context, path string, write bool) error {
			if write {
				return errors.New("files outside the project are read-only")
			}
			return ask("Read " + path + "?")
		},
	})
	if err != nil {
		return nil, err
	}
	h := &Harness{Workspace: w, diagnose: diagnose}
	var tools []fantasy.AgentTool
	for _, tool := range w.Tools() {
		var schema struct{ Properties map[string]any }
		info := fantasy.ToolInfo{Name: tool.Name, Description: tool.Description, Required: []string{}}
		json.Unmarshal(tool.Schema, &info) // sets Required; Schema is always valid
		json.Unmarshal(tool.Schema, &schema)
		info.Parameters = schema.Properties
		run := func(ctx context.Context, args json.RawMessage, _ fantasy.ToolCall) (fantasy.ToolResponse, error) {
			return h.runTool(ctx, tool, args), ctx.Err() // an error ends the turn
		}
		tools = append(tools, toolWithInfo{fantasy.NewAgentTool(tool.Name, "", run), info})
	}
	h.Agent = fantasy.NewAgent(model, fantasy.WithSystemPrompt(w.Guide()), fantasy.WithTools(tools...))
	return h, nil
}

// A toolWithInfo replaces the schema that fantasy derives from a Go type.
type toolWithInfo struct {
	fantasy.AgentTool
	info fantasy.ToolInfo
}

func (t toolWithInfo) Info() fantasy.ToolInfo { return t.info }

func (h *Harness) runTool(ctx context.Context, tool hashline.Tool, args json.RawMessage) fantasy.ToolResponse {
	var fields map[string]any
	json.Unmarshal(args, &fields) // tool.Call reports invalid arguments
	if path, _ := fields["file_path"].(string); tool.Name == "hashline_read" && imagePattern.MatchString(path) {
		image, err := h.Workspace.ReadFile(ctx, path)
		if err != nil {
			return fantasy.NewTextErrorResponse(err.Error())
		}
		return fantasy.NewImageResponse(image, http.DetectContentType(image))
	}
	reply, err := tool.Call(ctx, args)
	if err != nil {
		return fantasy.NewTextErrorResponse(err.Error())
	}
	if reply.Batch != nil {
		h.History = append(h.History, reply.Batch)
		for _, file := range reply.Batch.Files {
			if !file.Deleted {
				reply.Text += h.diagnose(file.Path)
			}
		}
	}
	return fantasy.ToolResponse{Type: "text", Content: reply.Text, IsError: reply.Refused}
}

// Rewind reverts the calls after checkpoint, an earlier value of len(h.History).
func (h *Harness) Rewind(ctx context.Context, checkpoint int) error {
	_, err := h.Workspace.Revert(ctx, h.History[checkpoint:]...)
	if err == nil {
		h.History = h.History[:checkpoint]
	}
	return err
}
