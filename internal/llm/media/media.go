// Package media says which files a model can be shown, and how many of them.
package media

import (
	"net/http"
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
)

const (
	// MaxResultBytes limits the media of one tool result.
	MaxResultBytes = 8 << 20
	// KeptResults is how many tool results keep their media in a model's context.
	KeptResults = 3
	// PDF is the one type that is no image.
	PDF = "application/pdf"
)

// Supported reports whether every provider takes the MIME type.
func Supported(mimeType string) bool {
	return slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp", PDF}, mimeType)
}

// Of returns data as media, or nil if it is none. The content decides the type,
// because providers refuse a file that is mislabelled.
func Of(data []byte, filename string) *agentloopv1.Media {
	if mimeType := http.DetectContentType(data); Supported(mimeType) {
		return &agentloopv1.Media{MimeType: mimeType, Data: data, Filename: filename}
	}
	return nil
}

// Shed drops the bytes that the model will not see again, so that a transcript
// stays small enough to send.
func Shed(transcript []*agentloopv1.Message) {
	newer := 0
	for _, m := range slices.Backward(transcript) {
		for _, b := range slices.Backward(m.GetBlocks()) {
			files := b.GetToolResult().GetMedia()
			if len(files) == 0 {
				continue
			}
			if newer++; newer > KeptResults {
				for _, file := range files {
					file.Data = nil
				}
			}
		}
	}
}

// InResults reports whether new messages give Shed anything to do.
func InResults(messages []*agentloopv1.Message) bool {
	return slices.ContainsFunc(messages, func(m *agentloopv1.Message) bool {
		return slices.ContainsFunc(m.GetBlocks(), func(b *agentloopv1.Block) bool { return len(b.GetToolResult().GetMedia()) > 0 })
	})
}

// WasShed reports whether Shed has emptied the result's files.
func WasShed(result *agentloopv1.ToolResult) bool {
	files := result.GetMedia()
	return len(files) > 0 && len(files[0].GetData()) == 0 && files[0].GetUrl() == ""
}
