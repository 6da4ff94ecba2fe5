package api

import (
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
)

// maxRendered bounds the work, which some Markdown makes quadratic.
const maxRendered = 128 << 10

// render turns a README into HTML. By default the library leaves out raw HTML and script links.
func render(readme string) string {
	if len(readme) > maxRendered {
		readme = strings.ToValidUTF8(readme[:maxRendered], "") + "\n\n…"
	}
	var out strings.Builder
	_ = goldmark.New(goldmark.WithExtensions(extension.GFM)).Convert([]byte(readme), &out) // A Builder does not fail.
	return out.String()
}
