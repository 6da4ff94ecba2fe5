package redact

import (
	"cmp"
	"slices"
)

const (
	startBits = 18
	// What follows a token's prefix is this long.
	minTail, maxTail = 64, 16 << 10
)

// startOf places the first MinLength bytes of s in a matcher's starts.
func startOf(s string) (word uint32, bit uint64) {
	_ = s[3]
	hash := (uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24) * 0x9E3779B1 >> (32 - startBits)
	return hash / 64, 1 << (hash % 64)
}

// scan returns the secrets in s, leftmost and then longest first, and the
// offset from which s may be the beginning of one. before is as from lineEnd.
func (m *matcher) scan(before, s string) (hits []hit, open int) {
	hits, open = m.walk(s)
	for b := range wrapped(before, s) {
		found, from := m.walk(b.text)
		for _, h := range found {
			hits = append(hits, hit{b.offset(h.start), b.offset(h.end-1) + 1, h.name})
		}
		if b.unfinished && from < len(b.text) {
			open = min(open, b.offset(from))
		}
	}
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	return hits, open
}

// skip returns the first offset from i at which a pattern may begin. Nearly
// all of ordinary text is passed over here, and never enters the automaton.
func (m *matcher) skip(s string, i int) int {
	for ; i+MinLength <= len(s); i++ {
		if word, bit := startOf(s[i : i+MinLength]); m.starts[word]&bit != 0 {
			break
		}
	}
	return i
}

func (m *matcher) walk(s string) (hits []hit, open int) {
	var at int32
	open, tailEnd := len(s), 0
	entered := m.skip(s, 0)
	for i := entered; i < len(s); {
		at = m.step(at, s[i])
		i++
		n := &m.nodes[at]
		if n.prefix != 0 {
			for tailEnd = max(tailEnd, i); tailEnd < min(len(s), i+maxTail) && (base64Byte[s[tailEnd]] || s[tailEnd] == '.'); {
				tailEnd++
			}
			p := m.prefixes[n.prefix]
			if tailEnd-i >= minTail {
				hits = append(hits, hit{i - p.length, tailEnd, p.name})
			}
			if tailEnd == len(s) {
				open = min(open, i-p.length)
			}
		}
		from := i - int(n.open)
		if n.marker {
			hits, from = outside(hits, s[:i]), i
		} else if n.length > 0 {
			hits = append(hits, hit{i - int(n.length), i, m.names[n.secret]})
		}
		// No pattern is shorter than MinLength, so going back finds none twice.
		if from > entered && i-from < MinLength {
			entered = m.skip(s, from)
			at, i = 0, entered
		}
	}
	return hits, min(open, len(s)-int(m.nodes[at].open))
}

// outside forgets what matched inside the marker that ends s, or ran into it.
func outside(hits []hit, s string) []hit {
	start := len(s) - 1
	for s[start] != '[' {
		start--
	}
	for len(hits) > 0 && hits[len(hits)-1].end > start {
		hits = hits[:len(hits)-1]
	}
	return hits
}
