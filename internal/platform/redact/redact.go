// Package redact replaces known secrets in text with [redacted:NAME].
//
// It finds a secret as it is and in the forms that ordinary tools give it:
// base64 and hex, wrapped or not, URL, JSON and shell escapes, its lines and its
// long parts. The result is the same however the text is split into writes, and
// masking text again changes nothing. It guards against accidents: a secret that
// is encrypted, reversed or encoded twice gets through.
package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// MinLength is the number of characters below which a value is not masked.
const MinLength = 4

// maxTokens is how many of a kind of token are known by their whole value.
// Each costs about half a megabyte, and older ones are still found by their prefix.
const maxTokens = 16

type secret struct {
	name, value string
	prefix      bool // value only begins it
}

// Redactor masks the secrets added to it. It is safe for concurrent use.
type Redactor struct {
	mu      sync.Mutex
	secrets []secret
	// matcher builds the automaton on first use; it is nil without secrets.
	matcher atomic.Pointer[func() *matcher]
}

// New returns a Redactor that knows no secret yet.
func New() *Redactor { return &Redactor{} }

// Add masks value from now on, in open streams too. A name may have several
// values. A value shorter than MinLength is left alone.
func (r *Redactor) Add(name, value string) {
	r.add(secret{name: name, value: value})
}

// AddPrefix masks every token that begins with prefix and goes on for at least
// 64 characters, as it is or in base64 or hex. It is for tokens whose values may
// not be known.
func (r *Redactor) AddPrefix(name, prefix string) {
	r.add(secret{name: name, value: prefix, prefix: true})
}

func (r *Redactor) add(s secret) {
	if utf8.RuneCountInString(s.value) < MinLength {
		return
	}
	s.name = strings.Map(markerRune, s.name)
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.secrets, s) {
		return
	}
	secrets := forgetOldTokens(append(slices.Clone(r.secrets), s))
	r.secrets = secrets
	build := sync.OnceValue(func() *matcher { return newMatcher(secrets) })
	r.matcher.Store(&build)
}

func forgetOldTokens(secrets []secret) []secret {
	for _, kind := range secrets {
		var tokens []int
		for i := 0; kind.prefix && i < len(secrets); i++ {
			if !secrets[i].prefix && secrets[i].name == kind.name && strings.HasPrefix(secrets[i].value, kind.value) {
				tokens = append(tokens, i)
			}
		}
		if len(tokens) > maxTokens {
			return slices.Delete(secrets, tokens[0], tokens[0]+1)
		}
	}
	return secrets
}

// Names lists the secrets whose values have been added.
func (r *Redactor) Names() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.secrets {
		if !s.prefix {
			names = append(names, s.name)
		}
	}
	return names
}

// String returns s with its secrets masked. Secrets that overlap become one
// marker, which names the first.
func (r *Redactor) String(s string) string {
	hits := r.hits("", s)
	if len(hits) == 0 {
		return s
	}
	return new(Stream).emit(s, hits, len(s))
}

// Find names the first secret in s, in any of its forms.
func (r *Redactor) Find(s string) (name string, ok bool) {
	hits := r.hits("", s)
	if len(hits) == 0 {
		return "", false
	}
	return hits[0].name, true
}

var markerPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\[redacted:([^\[\]]*)\]`)
})

// Markers returns the name in each marker of a known secret in s, in order
// and with repeats.
func (r *Redactor) Markers(s string) []string {
	m := r.current()
	if m == nil {
		return nil
	}
	var names []string
	for _, found := range markerPattern().FindAllStringSubmatch(s, -1) {
		if slices.Contains(m.names, found[1]) {
			names = append(names, found[1])
		}
	}
	return names
}

func (r *Redactor) current() *matcher {
	if build := r.matcher.Load(); build != nil {
		return (*build)()
	}
	return nil
}

func (r *Redactor) hits(before, s string) []hit {
	m := r.current()
	if m == nil {
		return nil
	}
	hits, _ := m.scan(before, s)
	return hits
}

func marker(name string) string { return "[redacted:" + name + "]" }

// markerRune keeps a marker unambiguous, and valid inside a JSON string.
func markerRune(c rune) rune {
	if c < ' ' || strings.ContainsRune(`[]"\`, c) {
		return '_'
	}
	return c
}
