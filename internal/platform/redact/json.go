package redact

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// JSON masks the strings of a JSON text, keys included, however they are
// escaped. A number that holds a secret becomes a string. Every other byte
// stays, so the result is valid JSON in the same order. Text that is not JSON
// is masked as by String.
func (r *Redactor) JSON(text string) string {
	if r.current() == nil {
		return text
	}
	if !json.Valid([]byte(text)) {
		return r.String(text)
	}
	var out strings.Builder
	out.Grow(len(text))
	for i := 0; i < len(text); {
		end := i + 1
		switch c := text[i]; {
		case c == '"':
			for ; text[end] != '"'; end++ {
				if text[end] == '\\' {
					end++
				}
			}
			end++
			r.maskLiteral(&out, text[i:end])
		case c == '-' || '0' <= c && c <= '9':
			end = len(text) - len(strings.TrimLeft(text[i:], "+-.0123456789eE"))
			if masked := r.String(text[i:end]); masked != text[i:end] {
				out.WriteString(`"` + masked + `"`)
			} else {
				out.WriteString(masked)
			}
		default:
			out.WriteByte(c)
		}
		i = end
	}
	return out.String()
}

// maskLiteral finds secrets in the decoded string and replaces the bytes that spell them.
func (r *Redactor) maskLiteral(out *strings.Builder, literal string) {
	raw := literal[1 : len(literal)-1]
	var decoded strings.Builder
	for i := 0; i < len(raw); {
		text, size := unescape(raw[i:])
		decoded.WriteString(text)
		i += size
	}
	inRaw, inDecoded := 0, 0
	advance := func(to int) string {
		from := inRaw
		for inDecoded < to {
			text, size := unescape(raw[inRaw:])
			inRaw, inDecoded = inRaw+size, inDecoded+len(text)
		}
		return raw[from:inRaw]
	}
	out.WriteByte('"')
	for _, h := range r.hits("", decoded.String()) {
		if h.start >= inDecoded {
			out.WriteString(advance(h.start))
			out.WriteString(marker(h.name))
		}
		advance(h.end)
	}
	out.WriteString(raw[inRaw:])
	out.WriteByte('"')
}

// unescape decodes the first byte or escape of the inside of a valid JSON string.
func unescape(raw string) (text string, size int) {
	if raw[0] != '\\' {
		return raw[:1], 1
	}
	if i := strings.IndexByte(`"\/bfnrt`, raw[1]); i >= 0 {
		return "\"\\/\b\f\n\r\t"[i : i+1], 2
	}
	unit := func(digits string) rune {
		n, _ := strconv.ParseUint(digits, 16, 16)
		return rune(n)
	}
	c := unit(raw[2:6])
	if strings.HasPrefix(raw[6:], `\u`) {
		if pair := utf16.DecodeRune(c, unit(raw[8:12])); pair != utf8.RuneError {
			return string(pair), 12
		}
	}
	return string(c), 6
}
