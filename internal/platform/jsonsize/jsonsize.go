// Package jsonsize measures JSON text without parsing it, so that a caller can
// refuse what would cost a parser too much stack or memory.
package jsonsize

import "bytes"

// Size is how much a parser would have to build.
type Size struct {
	// Depth is how deep objects and lists nest, and DeepestAt the offset at which they first do.
	Depth, DeepestAt int
	// Values counts the members of objects and lists, and one for each that is empty.
	Values int
}

// Of measures text, which may have comments. If text is not JSON, the result
// still covers all that a parser reads before it gives up.
func Of(text []byte) (size Size) {
	skipTo := func(from int, end string) int {
		if n := bytes.Index(text[from:], []byte(end)); n >= 0 {
			return from + n + len(end) - 1
		}
		return len(text)
	}
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '/':
			if bytes.HasPrefix(text[i:], []byte("//")) {
				i = skipTo(i, "\n")
			} else if bytes.HasPrefix(text[i:], []byte("/*")) {
				i = skipTo(i+2, "*/")
			}
		case '{', '[':
			size.Values++
			if depth++; depth > size.Depth {
				size.Depth, size.DeepestAt = depth, i
			}
		case '}', ']':
			depth--
		case ',':
			size.Values++
		}
	}
	return size
}
