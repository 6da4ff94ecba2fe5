package redact

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// encoded returns value in base64 and hex.
func encoded(value string) []string {
	digits := hex.EncodeToString([]byte(value))
	patterns := []string{digits, strings.ToUpper(digits)}
	// As Node prints a Buffer, of which it shows 50 bytes.
	patterns = append(patterns, fmt.Sprintf("% x", value), fmt.Sprintf("% .50x", value))
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for lead := range 3 {
			text := encoding.EncodeToString(append(make([]byte, lead), value...))
			// Only the characters whose six bits all come from value are stable.
			from, to := (lead*8+5)/6, (lead+len(value))*8/6
			patterns = append(patterns, text[from:to], strings.TrimRight(text[from:], "="), text[from:])
		}
	}
	return slices.DeleteFunc(patterns, func(p string) bool { return len(p) < minDerived })
}

// escaped returns value itself, and as URLs, JSON and shells spell it.
func escaped(value string) []string {
	patterns := []string{value}
	if !strings.ContainsFunc(value, func(c rune) bool { return !plain(c) }) {
		return patterns
	}
	// Encoders differ in the punctuation that they leave alone.
	for _, keep := range []string{
		"~", "*", "~/", "~!*'()", "~!*'();/?:@&=+$,#", "~$&+=:@",
		"~$&+,;=",                    // a password in Go's URL
		"~!$%&'()*+,",                // in JavaScript's
		"~!$%&()*+,/:;=?@[\\]^`{|}#", // its query
		"~!$%&'()*+,/:;=@[]^|?#",     // its path
	} {
		text := percent(value, keep, "%%%02X")
		patterns = append(patterns, text, strings.ReplaceAll(text, "%20", "+"))
	}
	quoted := backslash(value, `"\`, false)
	patterns = append(patterns,
		percent(value, "~", "%%%02x"),
		quoted,
		backslash(value, `"\`, true),
		backslash(value, `"\/`, true),
		strings.NewReplacer("<", `\u003c`, ">", `\u003e`, "&", `\u0026`).Replace(quoted),
		strings.ReplaceAll(value, "'", `'\''`),              // set -x
		strings.ReplaceAll(value, "'", `'"'"'`),             // Python's shlex
		backslash(value, `\`, false),                        // console.log of an object
		backslash(value, `'\`, false),                       // $'...'
		octal(backslash(value, `'\`, false)),                // the same, with no locale
		backslash(value, "\"\\$`", false),                   // export -p
		backslash(value, " !\"$&'()*,;<>?[\\]^`{|}", false), // printf %q
	)
	slices.Sort(patterns)
	return slices.Compact(patterns)
}

func plain(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

func percent(value, keep, format string) string {
	var out []byte
	for _, c := range []byte(value) {
		if plain(rune(c)) || strings.IndexByte(keep, c) >= 0 {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, format, c)
		}
	}
	return string(out)
}

func octal(value string) string {
	var out []byte
	for _, c := range []byte(value) {
		if c < utf8.RuneSelf {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, `\%o`, c)
		}
	}
	return string(out)
}

// backslash escapes control characters, those in special and, if ascii is
// set, all beyond ASCII.
func backslash(value, special string, ascii bool) string {
	var out []byte
	for _, c := range value {
		switch i := strings.IndexRune("\b\f\n\r\t", c); {
		case i >= 0:
			out = append(out, '\\', "bfnrt"[i])
		case strings.ContainsRune(special, c):
			out = append(out, '\\', byte(c))
		case c < ' ' || ascii && c >= utf8.RuneSelf:
			for _, unit := range utf16.AppendRune(nil, c) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		default:
			out = utf8.AppendRune(out, c)
		}
	}
	return string(out)
}
