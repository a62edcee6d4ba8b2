package adapters

import (
	"context"
	"encoding/json"

	"github.com/hashline-go/hashline"
	"google.golang.org/genai"
)

// GoogleTool returns an element for GenerateContentConfig.Tools.
func GoogleTool(tools []hashline.Tool) *genai.Tool {
	param := &genai.Tool{}
	for _, tool := range tools {
		param.FunctionDeclarations = append(param.FunctionDeclarations, &genai.FunctionDeclaration{
			Name: tool.Name, Description: tool.Description, ParametersJsonSchema: tool.Schema,
		})
	}
	return param
}

// GoogleResult runs a function call, and returns the part with its result.
func GoogleResult(ctx context.Context, tools []hashline.Tool, fn *genai.FunctionCall) (*genai.Part, error) {
	args, err := json.Marshal(fn.Args)
	if err != nil {
		return nil, err
	}
	reply, err := callTool(ctx, tools, fn.Name, args)
	key := "output"
	if reply.Refused {
		key = "error"
	}
	return &genai.Part{FunctionResponse: &genai.FunctionResponse{ID: fn.ID, Name: fn.Name, Response: map[string]any{key: reply.Text}}}, err
}
