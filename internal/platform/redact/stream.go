package redact

import (
	"errors"
	"io"
	"strings"
	"unicode/utf8"
)

// Stream masks text that arrives in pieces. It serves one goroutine at a time.
type Stream struct {
	redactor  *Redactor
	keepLines bool
	// overwrite is set for a stream that keeps its length.
	overwrite func(Span)
	passed    int64  // bytes before held
	before    string // the end of what was passed on, as it was written
	held      string // not passed on yet
	covered   int    // bytes of held that the last marker already stands for
}

// Stream starts a stream, whose results add up to String of all that was written.
func (r *Redactor) Stream() *Stream { return &Stream{redactor: r} }

// LineStream is like Stream, but the line feeds inside a secret follow its
// marker, so that later lines keep their numbers.
func (r *Redactor) LineStream() *Stream { return &Stream{redactor: r, keepLines: true} }

// Span is a part of a text that holds a secret, or the rest of one.
type Span struct {
	Offset     int64
	Name, Text string
}

// FixedStream is like Stream, but each marker is cut or padded to the length of what
// it replaces, so that binary formats stay whole. found may be nil.
func (r *Redactor) FixedStream(found func(Span)) *Stream {
	if found == nil {
		found = func(Span) {}
	}
	return &Stream{redactor: r, overwrite: found}
}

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

// Holds reports whether some of what was written has not been passed on.
func (s *Stream) Holds() bool { return len(s.held) > s.covered }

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
		var label string
		if h.start >= done {
			out.WriteString(text[done:h.start])
			label, done = marker(h.name), h.start
		}
		if s.overwrite == nil {
			out.WriteString(label)
		}
		if h.end > done {
			if s.overwrite != nil {
				s.overwrite(Span{s.passed + int64(done), h.name, text[done:h.end]})
				out.WriteString((label + strings.Repeat("*", h.end-done))[:h.end-done])
			} else if s.keepLines {
				out.WriteString(strings.Repeat("\n", strings.Count(text[done:h.end], "\n")))
			}
			done = h.end
		}
	}
	s.before = lineEnd(s.before, text[:cut])
	s.held, s.covered, s.passed = text[cut:], max(done-cut, 0), s.passed+int64(cut)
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

// Reader returns what from gives, masked. It takes the place of Write and Flush.
func (s *Stream) Reader(from io.Reader) io.Reader { return &reader{stream: s, from: from} }

type reader struct {
	stream *Stream
	from   io.Reader
	ready  string
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	for r.ready == "" && r.err == nil && len(p) > 0 {
		var n int
		n, r.err = r.from.Read(p)
		r.ready = r.stream.Write(string(p[:n]))
		if errors.Is(r.err, io.EOF) { // After any other error, the tail may be half of a secret.
			r.ready += r.stream.Flush()
		}
	}
	if r.ready == "" {
		return 0, r.err
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
