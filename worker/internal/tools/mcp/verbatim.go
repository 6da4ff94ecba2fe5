package mcp

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// verbatim is a transport whose results hold their structured content as a string of
// JSON. The library would otherwise decode its numbers as floats, and round long IDs.
type verbatim struct {
	mcp.Transport
	// agreed receives the protocol's version. The library tells that only to a
	// connection of its own, so withHeaders sends it instead.
	agreed *atomic.Pointer[string]
}

func (t verbatim) Connect(ctx context.Context) (mcp.Connection, error) {
	conn, err := t.Transport.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return verbatimConnection{conn, t.agreed}, nil
}

type verbatimConnection struct {
	mcp.Connection
	agreed *atomic.Pointer[string]
}

func (c verbatimConnection) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := c.Connection.Read(ctx)
	response, ok := message.(*jsonrpc.Response)
	var result map[string]json.RawMessage
	if !ok || err != nil || json.Unmarshal(response.Result, &result) != nil {
		return message, err
	}
	var version string
	if json.Unmarshal(result["protocolVersion"], &version) == nil {
		c.agreed.CompareAndSwap(nil, &version)
	}
	if content := result["structuredContent"]; content != nil && string(content) != "null" {
		compact, _ := json.Marshal(content) // All of these were just decoded.
		result["structuredContent"], _ = json.Marshal(string(compact))
		response.Result, _ = json.Marshal(result)
	}
	return response, nil
}
