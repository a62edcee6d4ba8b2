// Package adapters shows how to give hashline's tools to four Go SDKs. Copy this
// file and the one for your SDK, or fantasy.go, which is a whole harness. It is a
// module of its own so that the library depends on none of them.
package adapters

import (
	"context"
	"encoding/json"

	"github.com/hashline-go/hashline"
)

// callTool runs the tool with the given name.
func callTool(ctx context.Context, tools []hashline.Tool, name string, args json.RawMessage) (hashline.Reply, error) {
	for _, tool := range tools {
		if tool.Name == name {
			return tool.Call(ctx, args)
		}
	}
	return hashline.Reply{Text: "There is no tool named " + name + ".", Refused: true}, nil
}
