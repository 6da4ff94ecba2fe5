package mediatype_test

import (
	"testing"

	"github.com/trestle-run/trestle/internal/platform/mediatype"
)

func TestServed(t *testing.T) {
	type answer struct {
		contentType string
		inline      bool
	}
	for want, declared := range map[answer][]string{
		{"text/plain; charset=utf-8", true}: {
			"text/html", " TEXT/Html ", "image/svg+xml", "application/xhtml+xml", "application/xml", "text/xsl", "text/css",
			"text/javascript", "application/javascript", "application/x-javascript", "application/x-ecmascript", "application/ld+json",
		},
		{"text/plain; charset=latin1", true}: {"text/html; charset=latin1; other=1"},
		{"image/png", true}:                  {"image/png", "Image/PNG; x=y"},
		{"application/pdf", false}:           {"application/pdf"},
		{"application/octet-stream", false}:  {"", "html", "image/png, text/html", "multipart/x-mixed-replace", "message/rfc822", "application/wasm"},
	} {
		for _, each := range declared {
			if contentType, inline := mediatype.Served(each); (answer{contentType, inline}) != want {
				t.Errorf("Served(%q) = %q, %v; want %v", each, contentType, inline, want)
			}
		}
	}
}
