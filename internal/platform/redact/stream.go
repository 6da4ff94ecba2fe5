package redact

import (
	"strings"
	"unicode/utf8"
)

// Stream masks text that arrives in pieces. It serves one goroutine at a time.
type Stream struct {
	redactor  *Redactor
	keepLines bool
	before    string // the end of what was passed on, as it was written
	held      string // not passed on yet
	covered   int    // bytes of held that the last marker already stands for
}

// Stream starts a stream, whose results add up to String of all that was written.
func (r *Redactor) Stream() *Stream { return &Stream{redactor: r} }

// LineStream is like Stream, but the line feeds inside a secret follow its
// marker, so that later lines keep their numbers.
func (r *Redactor) LineStream() *Stream { return &Stream{redactor: r, keepLines: true} }

// Write returns the text that is now safe to pass on. It holds back a tail
// that may be the beginning of a secret or a marker, and an incomplete character.
func (s *Stream) Write(chunk string) string {
	text := s.held + chunk
	cut := wholeRunes(text)
	m := s.redactor.current()
	if m == nil {
		return s.emit(text, nil, cut)
	}
	hits, open := m.scan(s.before, text)
	cut = min(cut, open)
	// A hit that runs into what may become a marker is not settled yet.
	if i := strings.IndexByte(text[open:], '['); i >= 0 {
		for _, h := range hits {
			if h.end > open+i {
				cut = min(cut, h.start)
			}
		}
	}
	return s.emit(text, hits, cut)
}

// Flush returns what was held back. Call it only when the text has ended.
func (s *Stream) Flush() string {
	return s.emit(s.held, s.redactor.hits(s.before, s.held), len(s.held))
}

// emit masks text up to cut and holds the rest.
func (s *Stream) emit(text string, hits []hit, cut int) string {
	var out strings.Builder
	done := s.covered
	for _, h := range hits {
		if h.start >= cut {
			break
		}
		if h.start >= done {
			out.WriteString(text[done:h.start])
			out.WriteString(marker(h.name))
			done = h.start
		}
		if h.end > done {
			if s.keepLines {
				out.WriteString(strings.Repeat("\n", strings.Count(text[done:h.end], "\n")))
			}
			done = h.end
		}
	}
	s.before = lineEnd(s.before, text[:cut])
	s.held, s.covered = text[cut:], max(done-cut, 0)
	rest := text[min(done, cut):cut]
	if out.Len() == 0 {
		return rest
	}
	out.WriteString(rest)
	return out.String()
}

// wholeRunes returns the length of s without a last, incomplete character.
func wholeRunes(s string) int {
	for i := len(s) - 1; i >= 0 && i > len(s)-utf8.UTFMax; i-- {
		if utf8.RuneStart(s[i]) {
			if !utf8.FullRuneInString(s[i:]) {
				return i
			}
			break
		}
	}
	return len(s)
}
