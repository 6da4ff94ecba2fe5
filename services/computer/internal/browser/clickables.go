package browser

import (
	"cmp"
	"slices"
	"strings"
)

// controls have a line of their own, which stands for all that they hold.
var controls = []string{"button", "input", "label", "select", "summary", "textarea", "iframe"}

// clickables are the elements of a document that take clicks and have no role to say so.
type clickables struct {
	boxes []box
	// index holds the place in boxes of each node, and owner that of the nearest clickable around it.
	index map[int]int
	owner []int
	// icons are those without text that the outline has not come to yet.
	icons []int
}

func findClickables(boxes []box) *clickables {
	c := &clickables{boxes: boxes, index: make(map[int]int, len(boxes)), owner: make([]int, len(boxes))}
	// Nothing in a closed box is listed, and a filled one is listed by what it holds.
	closed, filled, pointer := make([]bool, len(boxes)), make([]bool, len(boxes)), make([]bool, len(boxes))
	for i, b := range boxes {
		if c.index[b.id] = i; b.parent < 0 {
			continue
		}
		_, inert := b.attributes["inert"]
		_, link := b.attributes["href"]
		control := slices.Contains(controls, b.tag) || b.tag == "a" && link
		// An icon is often hidden from screen readers itself.
		closed[i] = closed[b.parent] || inert || control || boxes[b.parent].attributes["aria-hidden"] == "true"
		pointer[i] = b.pointer || !b.drawn && pointer[b.parent]
		// The cursor tells of a handler that is further up, as frameworks have them.
		clickable := (b.listens || b.pointer && !pointer[b.parent]) && !slices.Contains([]string{"html", "body", "#text"}, b.tag) && !strings.HasPrefix(b.tag, "::")
		if c.owner[i] = c.owner[b.parent]; clickable && !closed[b.parent] {
			c.owner[i] = i
		}
		if b.drawn && (control || c.owner[i] == i && b.sized || b.tag == "#text" && strings.TrimSpace(b.text) != "") {
			for up := b.parent; up >= 0 && !filled[up]; up = boxes[up].parent {
				filled[up] = true
			}
		}
	}
	for i, b := range boxes {
		if c.owner[i] == i && b.sized && !closed[i] && !filled[i] && b.parent >= 0 {
			c.icons = append(c.icons, i)
		}
	}
	return c
}

// around returns the same number for the nodes of one clickable.
func (c *clickables) around(node int) int {
	if i, known := c.index[node]; known {
		return c.owner[i]
	}
	return 0
}

// before takes the icons that come before a node, which is about to get a line.
// One that is the node or holds it needs no other.
func (c *clickables) before(node int) []box {
	i, known := c.index[node]
	if !known {
		return nil
	}
	icons := c.upTo(i)
	if n := len(icons) - 1; n >= 0 && icons[n].last >= i && !strings.HasPrefix(c.boxes[i].tag, "::") {
		return icons[:n]
	}
	return icons
}

// within takes the icons up to the end of a node.
func (c *clickables) within(node int) []box {
	if i, known := c.index[node]; known {
		return c.upTo(c.boxes[i].last)
	}
	return nil
}

func (c *clickables) upTo(index int) (icons []box) {
	for ; len(c.icons) > 0 && c.icons[0] <= index; c.icons = c.icons[1:] {
		icons = append(icons, c.boxes[c.icons[0]])
	}
	return icons
}

// hint is the best that there is to tell an icon by.
func (b box) hint() string {
	return cmp.Or(b.attributes["aria-label"], b.attributes["title"], b.attributes["class"], b.attributes["id"])
}
