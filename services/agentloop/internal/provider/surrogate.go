package provider

import (
	"bytes"
	"regexp"
)

// escapes matches, in JSON, an escaped backslash, a surrogate pair, or half of one.
var escapes = regexp.MustCompile(`\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u[dD][89a-fA-F]..`)

// mendSurrogates replaces each half of a surrogate pair that stands alone in
// valid JSON. JavaScript writes one when it cuts an emoji in two, and APIs refuse it.
func mendSurrogates(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\ud`)) && !bytes.Contains(text, []byte(`\uD`)) {
		return text
	}
	return escapes.ReplaceAllFunc(text, func(escape []byte) []byte {
		if len(escape) == len(`\ud800`) {
			return []byte(`\ufffd`)
		}
		return escape
	})
}
