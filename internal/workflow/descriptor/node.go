package descriptor

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"strconv"
)

// A node is a JSON value that remembers its place in the file and the order
// of its keys. Both descriptor forms are read into nodes and checked alike.
// The lookup methods accept a nil node, so checks need not test each step.
type node struct {
	offset, keyOffset int
	parent            *node
	key               string // in the parent: the field's name, or the item's index

	kind     byte   // '{', '[', or 0 for a scalar
	scalar   any    // nil, bool, string or float64
	digits   string // a number's JSON text, which may be more exact than scalar
	children []*node
	byKey    map[string]*node

	// In the meta form, these keep one mistake from being reported twice.
	invalid bool // not a literal
	partial bool // an object with a member whose key is unknown
}

// adopt makes child the next member of n. A repeated key is reported, and the
// first one kept.
func (n *node) adopt(r *report, key string, keyOffset int, child *node) {
	child.parent, child.key, child.keyOffset = n, key, keyOffset
	if n.byKey[key] != nil {
		r.atKey(child, "is set twice; keep one")
		return
	}
	if n.byKey == nil {
		n.byKey = map[string]*node{}
	}
	n.byKey[key] = child
	n.children = append(n.children, child)
}

// setNumber spells whole numbers plainly, so that 1e6 can fill an integer field.
func (n *node) setNumber(r *report, digits string) {
	f, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		r.atValue(n, "is too large for a number")
		f = 1
	}
	if f == math.Trunc(f) && math.Abs(f) < 1<<53 {
		digits = strconv.FormatFloat(f, 'f', -1, 64)
	}
	n.scalar, n.digits = f, digits
}

func (n *node) get(keys ...string) *node {
	for _, key := range keys {
		if n == nil {
			break
		}
		n = n.byKey[key]
	}
	return n
}

// members returns n's children if it is of that kind.
func (n *node) members(kind byte) []*node {
	if n == nil || n.kind != kind {
		return nil
	}
	return n.children
}

func (n *node) text() (string, bool) {
	if n == nil {
		return "", false
	}
	s, ok := n.scalar.(string)
	return s, ok
}

func (n *node) is(want string) bool {
	s, ok := n.text()
	return ok && s == want
}

var plainKey = regexp.MustCompile(`^[A-Za-z_$][\w$]{0,79}$`)

func (n *node) path() string {
	switch {
	case n.parent == nil:
		return ""
	case n.parent.kind == '[':
		return fmt.Sprintf("%s[%s]", n.parent.path(), n.key)
	case !plainKey.MatchString(n.key):
		return fmt.Sprintf("%s[%s]", n.parent.path(), quote(n.key))
	case n.parent.parent == nil:
		return n.key
	}
	return n.parent.path() + "." + n.key
}

// value returns n as encoding/json would decode it.
func (n *node) value() any {
	switch n.kind {
	case '{':
		object := make(map[string]any, len(n.children))
		for _, child := range n.children {
			object[child.key] = child.value()
		}
		return object
	case '[':
		list := make([]any, len(n.children))
		for i, child := range n.children {
			list[i] = child.value()
		}
		return list
	}
	return n.scalar
}

func (n *node) writeJSON(out *bytes.Buffer) {
	switch {
	case n.digits != "":
		out.WriteString(n.digits)
	case n.kind == 0:
		out.Write(marshal(n.scalar))
	default:
		out.WriteByte(n.kind)
		for i, child := range n.children {
			if i > 0 {
				out.WriteByte(',')
			}
			if n.kind == '{' {
				out.Write(marshal(child.key))
				out.WriteByte(':')
			}
			child.writeJSON(out)
		}
		out.WriteByte(closer(n.kind))
	}
}

func closer(kind byte) byte {
	if kind == '{' {
		return '}'
	}
	return ']'
}
