// Package mediatype decides how a stored file of a declared type is treated.
package mediatype

import (
	"mime"
	"slices"
	"strings"
)

// Valid reports whether declared is a type and subtype, with any parameters.
func Valid(declared string) bool {
	base, _, err := mime.ParseMediaType(declared)
	return err == nil && strings.Contains(base, "/")
}

// IsText reports whether files of the type hold text.
func IsText(declared string) bool {
	base, _, _ := mime.ParseMediaType(declared)
	kind, subtype, _ := strings.Cut(base, "/")
	syntax := subtype[strings.LastIndexAny(subtype, "+-")+1:] // "xml" of "svg+xml"
	return kind == "text" || slices.Contains([]string{"json", "ndjson", "jsonl", "xml", "yaml", "toml", "sql", "sh", "javascript", "ecmascript"}, syntax)
}

// shown lists what a browser displays without running any of it.
var shown = []string{
	"application/json", "image/png", "image/jpeg", "image/gif", "image/webp", "image/avif",
	"audio/mpeg", "audio/ogg", "audio/wav", "video/mp4", "video/webm",
}

// Served returns the Content-Type to give a browser, and whether it may show the
// file in place of saving it. Nothing that it may show can become a page.
func Served(declared string) (contentType string, inline bool) {
	base, parameters, _ := mime.ParseMediaType(declared)
	switch {
	case slices.Contains(shown, base):
		return base, true
	case IsText(declared) && parameters["charset"] != "":
		return mime.FormatMediaType("text/plain", map[string]string{"charset": parameters["charset"]}), true
	case IsText(declared):
		return "text/plain; charset=utf-8", true
	case slices.Contains([]string{"application/pdf", "application/zip", "application/gzip"}, base):
		return base, false
	}
	return "application/octet-stream", false
}
