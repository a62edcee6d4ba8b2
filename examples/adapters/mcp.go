package adapters

import (
	"context"

	"github.com/hashline-go/hashline"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// AddToMCPServer adds the tools to a server of the official MCP SDK.
func AddToMCPServer(server *mcp.Server, tools []hashline.Tool) {
	for _, tool := range tools {
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema,
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: tool.ReadOnly},
		}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			reply, err := tool.Call(ctx, req.Params.Arguments)
			if err != nil {
				return nil, err
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: reply.Text}}, IsError: reply.Refused}, nil
		})
	}
}
