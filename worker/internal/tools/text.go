package tools

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// MaxEventChars bounds the copy of any output that goes into an event.
	MaxEventChars = 32_000
	// MaxReadChars is the most that a model gets of a file or an artifact at once.
	MaxReadChars = 40_000
	// SniffSize is how many bytes decide whether a file is text.
	SniffSize = 8 << 10
)

// Clean makes text valid UTF-8 without NUL, which stores and providers refuse.
func Clean(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// FirstChars returns at most n characters of text.
func FirstChars(text string, n int) string {
	for i := range text {
		if n--; n < 0 {
			return text[:i]
		}
	}
	return text
}

// Shorten cuts text to n characters, and shows that it did.
func Shorten(text string, n int) string {
	if short := FirstChars(text, n); short != text {
		return short + "…"
	}
	return text
}

// RuneStart moves an offset in text back to the start of its character.
func RuneStart(text string, i int) int {
	for back := 1; back < utf8.UTFMax && 0 < i && i < len(text) && !utf8.RuneStart(text[i]); back++ {
		i--
	}
	return i
}

// OneRow quotes a file name that would break a list of names.
func OneRow(name string) string {
	if strings.ContainsFunc(name, func(c rune) bool { return c < ' ' }) {
		return strconv.Quote(name)
	}
	return name
}

// Count writes a number with its noun, such as "1 file" or "2 files".
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// IsBinary reports whether the first bytes of a file show that it is not text.
func IsBinary(text []byte) bool {
	return bytes.IndexByte(text[:min(len(text), SniffSize)], 0) >= 0 || bytes.HasPrefix(text, []byte("%PDF-"))
}
