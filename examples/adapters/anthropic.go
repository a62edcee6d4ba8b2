package adapters

import (
	"context"
	"encoding/json"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/hashline-go/hashline"
)

// AnthropicTools returns the value for MessageNewParams.Tools.
func AnthropicTools(tools []hashline.Tool) (params []anthropic.ToolUnionParam, err error) {
	for _, tool := range tools {
		p := anthropic.ToolParam{Name: tool.Name, Description: anthropic.String(tool.Description)}
		if err := json.Unmarshal(tool.Schema, &p.InputSchema); err != nil {
			return nil, err
		}
		params = append(params, anthropic.ToolUnionParam{OfTool: &p})
	}
	return params, nil
}

// AnthropicResult runs a tool_use block, and returns the block with its result.
func AnthropicResult(ctx context.Context, tools []hashline.Tool, block anthropic.ToolUseBlock) (anthropic.ContentBlockParamUnion, error) {
	reply, err := callTool(ctx, tools, block.Name, block.Input)
	return anthropic.NewToolResultBlock(block.ID, reply.Text, reply.Refused), err
}
