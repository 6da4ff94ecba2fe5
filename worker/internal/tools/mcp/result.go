package mcp

import (
	"context"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const maxMedia = 20

// resultOf words a server's answer for the model, with up to files images and PDFs.
func resultOf(ctx context.Context, answer *mcp.CallToolResult, files int) (result tools.Result) {
	var parts []string
	room := media.MaxResultBytes
	for _, content := range answer.Content {
		part := "[The tool also gave a sound, a binary file or more images than fit, which cannot be shown.]"
		var data []byte
		switch c := content.(type) {
		case *mcp.TextContent:
			part = c.Text
		case *mcp.ImageContent:
			data = c.Data
		case *mcp.ResourceLink:
			part = c.Name + ": " + c.URI
		case *mcp.EmbeddedResource:
			if c.Resource != nil && c.Resource.Text != "" {
				part = c.Resource.URI + ":\n" + c.Resource.Text
			} else if c.Resource != nil {
				data = c.Resource.Blob
			}
		}
		if file := media.Of(data, ""); file != nil && len(result.Media) < files {
			if note, err := mediafit.Shrink(ctx, file, mediafit.MaxSide); err != nil {
				part = "[The tool also gave an image, which cannot be shown: " + err.Error() + "]"
			} else if len(file.GetData()) <= room {
				part = strings.TrimSpace("[" + file.GetMimeType() + "] " + note)
				room, result.Media = room-len(file.GetData()), append(result.Media, file)
			}
		}
		parts = append(parts, part)
	}
	if text, ok := answer.StructuredContent.(string); ok && len(parts) == 0 { // As verbatim has left it.
		parts = []string{text}
	}
	result.Text = strings.ReplaceAll(strings.Join(parts, "\n"), "\x00", "\uFFFD")
	return result
}
