package redact

// tableDepth is how deep states have a full transition table. Ordinary text
// rarely goes deeper, and tables for every state of a few private keys would
// take tens of megabytes.
const tableDepth = 1

// matcher is an Aho-Corasick automaton. It is written here because a stream
// must know how much of its tail may yet become a match, which the libraries
// do not tell.
type matcher struct {
	nodes []node
	table []int32
	names []string // of each secret
	// starts has a bit set for the first MinLength bytes of each pattern.
	starts [1 << startBits / 64]uint64
	// prefixes are the patterns that begin a token, counted from 1.
	prefixes []prefix
}

type prefix struct {
	length int
	name   string
}

type node struct {
	child, sibling, fail int32
	row                  int32  // offset in table, or -1
	open                 int32  // length of the longest suffix that a pattern continues
	length, secret       int32  // of the longest pattern that ends here; length 0 if none
	prefix               uint16 // that ends here, or 0
	label                byte
	marker               bool // a whole marker, which is left alone
}

// hit is one occurrence of a secret, as byte offsets.
type hit struct {
	start, end int
	name       string
}

func newMatcher(secrets []secret) *matcher {
	m := &matcher{nodes: make([]node, 1, 1024), prefixes: make([]prefix, 1)}
	claim := func(pattern string, secret int) {
		at := m.insert(pattern)
		if n := &m.nodes[at]; n.length == 0 {
			n.length, n.secret = int32(len(pattern)), int32(secret)
		}
	}
	// Exact values go first, so that one which is also part of another keeps its name.
	for i, s := range secrets {
		m.names = append(m.names, s.name)
		if !s.prefix {
			claim(s.value, i)
		}
	}
	for i, s := range secrets {
		if s.prefix {
			for _, form := range append(encoded(s.value), s.value) {
				at := m.insert(form)
				m.nodes[at].prefix = uint16(len(m.prefixes))
				m.prefixes = append(m.prefixes, prefix{len(form), s.name})
			}
			continue
		}
		for _, form := range Forms(s.value) {
			claim(form, i)
		}
	}
	for _, name := range m.names {
		at := m.insert(marker(name))
		// A secret that begins with a marker must still be found.
		m.nodes[at].marker = m.nodes[at].child == 0
	}
	m.link()
	return m
}

func (m *matcher) insert(pattern string) (at int32) {
	word, bit := startOf(pattern)
	m.starts[word] |= bit
	for i := range len(pattern) {
		next := m.child(at, pattern[i])
		if next == 0 {
			next = int32(len(m.nodes))
			m.nodes = append(m.nodes, node{label: pattern[i], sibling: m.nodes[at].child, row: -1})
			m.nodes[at].child = next
		}
		at = next
	}
	return at
}

func (m *matcher) child(at int32, c byte) int32 {
	next := m.nodes[at].child
	for next != 0 && m.nodes[next].label != c {
		next = m.nodes[next].sibling
	}
	return next
}

// link fills in, level by level, what each state takes from its longest suffix.
func (m *matcher) link() {
	level, below := []int32{0}, []int32(nil)
	for depth := int32(0); len(level) > 0; depth++ {
		for _, at := range level {
			n := &m.nodes[at]
			suffix := m.nodes[n.fail]
			if n.length == 0 {
				n.length, n.secret = suffix.length, suffix.secret
			}
			if n.prefix == 0 {
				n.prefix = suffix.prefix
			}
			n.open = suffix.open
			if n.child != 0 {
				n.open = depth
			}
			if depth <= tableDepth {
				n.row = int32(len(m.table))
				m.table = append(m.table, make([]int32, 256)...)
				copy(m.table[n.row:], m.table[suffix.row:][:256])
			}
			for next := n.child; next != 0; next = m.nodes[next].sibling {
				label := m.nodes[next].label
				if at != 0 {
					m.nodes[next].fail = m.step(n.fail, label)
				}
				if n.row >= 0 {
					m.table[n.row+int32(label)] = next
				}
				below = append(below, next)
			}
		}
		level, below = below, level[:0]
	}
}

func (m *matcher) step(at int32, c byte) int32 {
	for m.nodes[at].row < 0 {
		if next := m.child(at, c); next != 0 {
			return next
		}
		at = m.nodes[at].fail
	}
	return m.table[m.nodes[at].row+int32(c)]
}
