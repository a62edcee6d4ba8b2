package adapters

import (
	"context"
	"encoding/json"

	"github.com/hashline-go/hashline"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
)

// OpenAITools returns the value for ResponseNewParams.Tools. Strict mode is off,
// because it would make every optional argument required.
func OpenAITools(tools []hashline.Tool) (params []responses.ToolUnionParam, err error) {
	for _, tool := range tools {
		p := responses.FunctionToolParam{Name: tool.Name, Description: openai.String(tool.Description), Strict: openai.Bool(false)}
		if err := json.Unmarshal(tool.Schema, &p.Parameters); err != nil {
			return nil, err
		}
		params = append(params, responses.ToolUnionParam{OfFunction: &p})
	}
	return params, nil
}

// OpenAIResult runs a function call, and returns the input item with its result.
func OpenAIResult(ctx context.Context, tools []hashline.Tool, fn responses.ResponseFunctionToolCall) (responses.ResponseInputItemUnionParam, error) {
	reply, err := callTool(ctx, tools, fn.Name, json.RawMessage(fn.Arguments))
	item := responses.ResponseInputItemParamOfFunctionCallOutput(reply.Text)
	item.OfFunctionCallOutput.CallID = openai.String(fn.CallID)
	return item, err
}
