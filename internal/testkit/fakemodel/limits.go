package fakemodel

import (
	"encoding/base64"
	"fmt"
	"image"
	_ "image/gif" // The vendors take these formats.
	_ "image/jpeg"
	_ "image/png"
	"net/http"
	"regexp"
	"strings"

	_ "golang.org/x/image/webp" // They take WebP too.
)

const (
	// TokensPerFile is what an image or a PDF counts for, whatever its size.
	TokensPerFile = 1500

	bytesPerToken    = 4
	tokensPerMessage = 4
)

// refusal is an error that the server sends as it is, and not as a plain 400.
type refusal struct{ Reply }

func (r refusal) Error() string { return r.Reply.Error }

func refuse(code, format string, args ...any) refusal {
	return refusal{Reply{Status: http.StatusBadRequest, Code: code, Error: fmt.Sprintf(format, args...)}}
}

// SetWindow gives every model a context window. A request with more Tokens is
// refused in the vendor's words, and a reply without a Usage reports the count.
func (s *Server) SetWindow(tokens int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window = tokens
}

// Tokens is the size of the request, as the server counts it against a window.
func (r Request) Tokens() int {
	size := len(r.System) + len(r.Schema) + r.toolBytes
	for _, m := range r.Messages {
		size += len(m.Text)
		for _, call := range m.ToolCalls {
			size += len(call.Name) + len(call.Input)
		}
		for _, result := range m.ToolResults {
			size += len(result.Text)
		}
	}
	return size/bytesPerToken + len(r.Messages)*tokensPerMessage + len(r.Media())*TokensPerFile
}

func (r Reply) tokens() int {
	size := len(r.Reasoning) + len(r.Text)
	for _, call := range r.ToolCalls {
		size += len(call.Name) + len(call.Input)
	}
	return size/bytesPerToken + 1
}

// checkWindow refuses a request that is too long. Bedrock and the Responses
// API name no numbers, and the latter says so inside a stream.
func (r Request) checkWindow(window int) error {
	tokens := r.Tokens()
	if window == 0 || tokens <= window {
		return nil
	}
	switch r.Wire {
	case Anthropic:
		return refuse("", "prompt is too long: %d tokens > %d maximum", tokens, window)
	case Bedrock:
		return refuse("", "Input is too long for requested model.")
	case Google:
		return refuse("", "The input token count (%d) exceeds the maximum number of tokens allowed (%d).", tokens, window)
	case Responses:
		const text = "Your input exceeds the context window of this model. Please adjust your input and try again."
		const event = `{"type":"error","error":{"type":"invalid_request_error","code":"context_length_exceeded","message":%q,"param":"input"}}`
		return refusal{Reply{Error: text, Raw: fmt.Sprintf("event: error\ndata: "+event+"\n\n", text)}}
	}
	return refuse("context_length_exceeded", "This model's maximum context length is %d tokens. "+
		"However, your messages resulted in %d tokens. Please reduce the length of the messages.", window, tokens)
}

var pdfPage = regexp.MustCompile(`/Type\s*/Page\b`)

// checkMedia refuses the files that the wire's vendor refuses.
func (r Request) checkMedia() error {
	if r.Wire.Claude() && len(r.Body) > 32<<20 {
		return refusal{Reply{Status: http.StatusRequestEntityTooLarge, Error: "Request exceeds the maximum size"}}
	}
	pages, many := 0, len(r.Media()) > 20
	for i, m := range r.Messages {
		for j, file := range m.Media {
			at := fmt.Sprintf("messages.%d.content.%d", i, j)
			var err error
			switch {
			case file.URL != "" && r.Wire == Bedrock:
				err = refuse("", "URL sources are not supported")
			case file.URL != "":
			case file.Type == "application/pdf":
				pages += file.Pages()
				err = r.Wire.checkPDF(at, file, pages)
			default:
				err = r.Wire.checkImage(at, file, many)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Pages counts the pages of a PDF whose objects are not compressed.
func (m Media) Pages() int { return len(pdfPage.FindAllStringIndex(m.Data, -1)) }

// checkPDF is given the pages of all the request's documents so far.
func (w Wire) checkPDF(at string, file Media, pages int) error {
	broken := !strings.HasPrefix(file.Data, "%PDF-") || !strings.Contains(file.Data, "%%EOF")
	switch {
	case broken && w.Claude():
		return refuse("", "%s.pdf.source.base64.data: The PDF specified was not valid.", at)
	case broken && w == Google:
		return refuse("", "The document has no pages.")
	case broken:
		return refuse("invalid_file", "The file you uploaded is badly formatted or corrupted. Please fix the file and try again.")
	case pages > 100 && w.Claude():
		return refuse("", "%s.pdf.source.base64.data: A maximum of 100 PDF pages may be provided.", at)
	}
	return nil
}

func (w Wire) checkImage(at string, file Media, many bool) error {
	encoded, most := base64.StdEncoding.EncodedLen(len(file.Data)), 10<<20
	if w == Bedrock {
		most = 5 << 20
	}
	config, _, _ := image.DecodeConfig(strings.NewReader(file.Data)) // Decode reports what is wrong.
	side := max(config.Width, config.Height)
	switch {
	case w.Claude() && encoded > most:
		return refuse("", "%s.image.source.base64: image exceeds %d MB maximum: %d bytes > %d bytes", at, most>>20, encoded, most)
	case w.Claude() && side > 8000:
		return refuse("", "%s.image.source.base64.data: At least one of the image dimensions exceed max allowed size: 8000 pixels", at)
	case w.Claude() && side > 2000 && many:
		return refuse("", "%s.image.source.base64.data: At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels", at)
	}
	_, _, err := image.Decode(strings.NewReader(file.Data))
	switch {
	case err == nil && len(file.Data) <= 20<<20:
		return nil
	case w.Claude():
		return refuse("", "Could not process image")
	case w == Google:
		return refuse("", "Unable to process input image. Please retry or report in https://developers.generativeai.google/guide/troubleshooting")
	case w == Responses:
		return refuse("invalid_value", "The image data you provided does not represent a valid image. Please check your input and try again.")
	}
	return refuse("image_parse_error", "You uploaded an unsupported image. Please make sure your image is below 20 MB in size "+
		"and is of one the following formats: ['png', 'jpeg', 'gif', 'webp'].")
}
