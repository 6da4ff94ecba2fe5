package openai

import (
	"cmp"
	"encoding/base64"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

func address(file *agentloopv1.Media) string {
	return cmp.Or(file.GetUrl(), "data:"+file.GetMimeType()+";base64,"+base64.StdEncoding.EncodeToString(file.GetData()))
}

// The APIs want a name with a file's data.
func filename(file *agentloopv1.Media) string { return cmp.Or(file.GetFilename(), "document.pdf") }

// inputPart is a file for the Responses API.
func inputPart(file *agentloopv1.Media) object {
	switch {
	case file.GetMimeType() != media.PDF:
		return object{"type": "input_image", "image_url": address(file), "detail": "auto"}
	case file.GetUrl() != "":
		return object{"type": "input_file", "file_url": file.GetUrl()}
	}
	return object{"type": "input_file", "filename": filename(file), "file_data": address(file)}
}

// output is a result for the Responses API.
func output(result *agentloopv1.ToolResult) any {
	if len(result.GetMedia()) == 0 {
		return resultText(result)
	}
	parts := []object{{"type": "input_text", "text": resultText(result)}}
	for _, file := range result.GetMedia() {
		parts = append(parts, inputPart(file))
	}
	return parts
}

// chatPart is a file for Chat Completions, where only the user may show one.
func (c *conversation) chatPart(file *agentloopv1.Media) object {
	isPDF := file.GetMimeType() == media.PDF
	if isPDF && file.GetUrl() != "" {
		var note string
		note, c.refusal = provider.Unfetched(file)
		return textPart(note)
	}
	if isPDF && !c.google { // Gemini has no file part, and takes a PDF as an image.
		return object{"type": "file", "file": object{"filename": filename(file), "file_data": address(file)}}
	}
	return object{"type": "image_url", "image_url": object{"url": address(file)}}
}
