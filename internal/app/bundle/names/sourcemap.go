package names

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf16"
)

// sourceMap is one as esbuild prints it. It names the original of each identifier that was renamed.
type sourceMap struct {
	code []byte
	// head, lines and tail make up its text. lines holds the mappings of each line of the code.
	head, tail []byte
	lines      [][]byte
	// starts holds the offset of each line of the code, and names the originals on it.
	starts []int
	names  map[int][]string
}

func readMap(text, code []byte) *sourceMap {
	const key = "\n  \"mappings\": \""
	start := bytes.LastIndex(text, []byte(key)) + len(key)
	end := start + bytes.IndexByte(text[start:], '"')
	m := &sourceMap{code: code, head: text[:start], tail: text[end:], lines: bytes.Split(text[start:end], []byte(";")), names: map[int][]string{}}
	var rest struct{ Names []string }
	_ = json.Unmarshal(append([]byte(`{"mappings": "`), m.tail...), &rest) // Without names, none is restored.
	name := 0
	for line, mappings := range m.lines {
		for field := 0; len(mappings) > 0; field++ {
			if mappings[0] == ',' {
				field, mappings = 0, mappings[1:]
			}
			var value int
			if value, mappings = readNumber(mappings); field == 4 {
				if name += value; name < len(rest.Names) {
					m.names[line] = append(m.names[line], rest.Names[name])
				}
			}
		}
	}
	m.starts = []int{0}
	for i, c := range code {
		if c == '\n' {
			m.starts = append(m.starts, i+1)
		} else if c == 0xe2 && (bytes.HasPrefix(code[i:], []byte("\u2028")) || bytes.HasPrefix(code[i:], []byte("\u2029"))) {
			m.starts = append(m.starts, i+len("\u2028"))
		}
	}
	return m
}

func (m *sourceMap) lineOf(offset int) int {
	next, _ := slices.BinarySearch(m.starts, offset+1)
	return next - 1
}

// namesNear returns the originals on the line of an offset.
func (m *sourceMap) namesNear(offset int) []string { return m.names[m.lineOf(offset)] }

// shifted returns the map of the code with the insertions, which are sorted.
func (m *sourceMap) shifted(insertions []insertion) []byte {
	// From the last to the first, so that each finds the columns before it unchanged.
	for _, in := range slices.Backward(insertions) {
		line := m.lineOf(in.at)
		if line >= len(m.lines) {
			continue
		}
		column := len(utf16.Encode(bytes.Runes(m.code[m.starts[line]:in.at])))
		for rest := m.lines[line]; len(rest) > 0; _, rest, _ = bytes.Cut(rest, []byte(",")) {
			step, fields := readNumber(rest)
			if column -= step; column <= 0 {
				m.lines[line] = slices.Concat(m.lines[line][:len(m.lines[line])-len(rest)], number(step+len(utf16.Encode([]rune(in.text)))), fields)
				break
			}
		}
	}
	return slices.Concat(m.head, bytes.Join(m.lines, []byte(";")), m.tail)
}

// A number is written five bits to a digit, the lowest first. A sixth bit says that more follow, and the very first is the sign.
const (
	digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	more   = 32
)

var digitValues = func() (values [256]int) {
	for c := range values {
		values[c] = max(0, strings.IndexRune(digits, rune(c)))
	}
	return values
}()

func readNumber(text []byte) (value int, rest []byte) {
	for shift, digit := 0, more; digit >= more && len(text) > 0; shift, text = shift+5, text[1:] {
		digit = digitValues[text[0]]
		value |= digit % more << shift
	}
	if value&1 == 1 {
		return -(value >> 1), text
	}
	return value >> 1, text
}

// number writes one that is not negative.
func number(value int) (text []byte) {
	for value <<= 1; value >= more; value /= more {
		text = append(text, digits[more+value%more])
	}
	return append(text, digits[value])
}
