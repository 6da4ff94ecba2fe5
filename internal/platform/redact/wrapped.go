package redact

import (
	"iter"
	"sort"
	"strings"
)

// How encoders wrap their output, and how far a file may indent it.
const minWidth, maxWidth, maxIndent = 60, 76, 40

var base64Byte = func() (is [256]bool) {
	for c := range is {
		is[c] = c != '.' && plain(rune(c)) || c == '+' || c == '/'
	}
	return is
}()

// block is base64 or hex that was wrapped into lines, of which any may end
// in the middle of a secret.
type block struct {
	text string // the lines, joined
	// lines holds where each begins, in text and in what was scanned.
	lines      [][2]int
	unfinished bool
}

func (b block) offset(inText int) int {
	line := b.lines[sort.Search(len(b.lines), func(i int) bool { return b.lines[i][0] > inText })-1]
	return line[1] + inText - line[0]
}

// lineEnd returns as much of the end of before+s as tells whether a line is full.
func lineEnd(before, s string) string {
	const needed = maxWidth + len(`\n`)
	if len(s) < needed {
		s = before + s
	}
	return s[max(0, len(s)-needed):]
}

// fullLine returns where in s the encoded line begins that ends with s, if it is
// as wide as xxd -p, openssl, ssh-keygen or base64 make one.
func fullLine(before, s string) (start int, full bool) {
	s, length := lineEnd(before, s), len(s)
	width := 0
	for width < len(s) && base64Byte[s[len(s)-1-width]] {
		width++
	}
	if width > 0 && strings.HasSuffix(s[:len(s)-width+1], `\n`) {
		width--
	}
	switch width {
	case minWidth, 70, 72, maxWidth:
		full = true
	case 64: // A log's line often ends with a SHA-256, and must not be held back for it.
		full = strings.Trim(s[len(s)-64:], "0123456789abcdef") != ""
	}
	return max(0, length-width), full
}

// breaks are how a line may end: also as JSON spells it, and as an unquoted echo leaves it.
var breaks = []string{"\n", "\r\n", `\n`, `\r\n`, " "}

func encodedUntil(s string, at int) int {
	for at < len(s) && base64Byte[s[at]] {
		at++
	}
	return at
}

// wrapped returns the blocks in s.
func wrapped(before, s string) iter.Seq[block] {
	return func(yield func(block) bool) {
		// No full line fits between two of the places that are looked at.
		for at := 0; at < len(s); at += minWidth {
			at = encodedUntil(s, at)
			if start, full := fullLine(before, s[:at]); full {
				var b block
				if b, at = readBlock(before, s, start); !yield(b) {
					return
				}
			}
		}
	}
}

func readBlock(before, s string, at int) (b block, end int) {
	var text strings.Builder
	for more := true; more; {
		end = encodedUntil(s, at)
		b.lines = append(b.lines, [2]int{text.Len(), at})
		text.WriteString(s[at:end])
		more, b.unfinished = false, end == len(s)
		if _, full := fullLine(before, s[:end]); !full {
			break
		}
		for _, ending := range breaks {
			if rest, ok := strings.CutPrefix(s[end:], ending); ok {
				indent := min(maxIndent, len(rest)-len(strings.TrimLeft(rest, " \t")))
				more, at = true, len(s)-len(rest)+indent
			} else if strings.HasPrefix(ending, s[end:]) {
				b.unfinished = true
			}
		}
	}
	b.text = text.String()
	return b, end
}
