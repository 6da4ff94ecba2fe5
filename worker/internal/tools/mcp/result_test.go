package mcp

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestImagesReachTheModelIfTheyFit(t *testing.T) {
	const png = "\x89PNG\r\n\x1a\n"
	result := resultOf(t.Context(), &mcp.CallToolResult{Content: []mcp.Content{
		&mcp.ImageContent{MIMEType: "image/jpeg", Data: []byte(png)},
		&mcp.ImageContent{MIMEType: "image/png", Data: []byte("no image")},
		&mcp.ImageContent{MIMEType: "image/png", Data: []byte(png + strings.Repeat("x", 8<<20))},
		&mcp.ImageContent{MIMEType: "image/png", Data: fakemodel.PNG(100, 8001)},
	}}, maxMedia)
	if len(result.Media) != 2 || !strings.Contains(result.Text, "from 100 by 8001") ||
		result.Media[0].GetMimeType() != "image/png" || strings.Count(result.Text, "cannot be shown") != 2 {
		t.Errorf("got %d files and %q", len(result.Media), result.Text)
	}
}
