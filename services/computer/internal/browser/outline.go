package browser

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
)

const (
	maxOutlineNodes = 100_000
	maxOutlineBytes = 16 << 20
	// frameTimeout keeps an advertisement that hangs from hiding the page.
	frameTimeout = 5 * time.Second
)

type axValue struct{ Value any }

func (v axValue) String() string {
	if text, ok := v.Value.(string); ok || v.Value == nil {
		return text
	}
	return fmt.Sprint(v.Value)
}

type axNode struct {
	NodeID            string
	Ignored           bool
	Role, Name, Value axValue
	Properties        []struct {
		Name  string
		Value axValue
	}
	ChildIDs         []string
	BackendDOMNodeID int
}

func (n *axNode) property(name string) string {
	for _, p := range n.Properties {
		if p.Name == name {
			return p.Value.String()
		}
	}
	return ""
}

var (
	// inline roles do not break a run of text, and containers give no line unless they have a name.
	inline     = []string{"strong", "emphasis", "code", "mark", "time", "Abbr", "subscript", "superscript", "insertion", "deletion"}
	containers = []string{"generic", "none", "RootWebArea", "paragraph", "LabelText", "LineBreak", "MenuListPopup", "rowgroup", "LayoutTable", "LayoutTableRow"}
	// Chromium names these after all that they hold.
	cells = []string{"cell", "gridcell", "row", "columnheader", "rowheader", "LayoutTableCell"}
	// A click on any part of these is a click on them.
	wholes = []string{"button", "link", "checkbox", "radio", "switch", "image"}
	states = []string{"checked", "pressed", "selected", "expanded", "disabled", "readonly", "required", "invalid", "focused", "level"}
)

// outliner turns the accessibility trees of a tab's frames into one list.
type outliner struct {
	*Browser
	tab    *tab
	layout layout
	// clickables are those of the frame that is being read.
	clickables *clickables
	nodes      []*computerv1.Node
	// of holds the element of each node.
	of    []*element
	bytes int
	// running is set while more text would go on the last line.
	running bool
	// owner is the clickable that the last text is in.
	owner int
}

func (b *Browser) read(ctx context.Context, t *tab) (*computerv1.View, error) {
	l, err := b.layout(ctx, t)
	if err != nil {
		return nil, err
	}
	o := &outliner{Browser: b, tab: t, layout: l}
	if err := o.frame(ctx, &frame{id: t.id, session: t.session}, 0); err != nil {
		return nil, err
	}
	texts := l.texts(t.id)
	b.mu.Lock()
	defer b.mu.Unlock()
	if o.full() {
		b.note("The page is too large, and its outline ends early.")
	}
	known := make(map[identity]string, len(t.refs))
	for ref, e := range t.refs {
		known[e.identity()] = ref
	}
	t.refs = make(map[string]*element, len(o.nodes))
	for i, node := range o.nodes {
		if node.Name = strings.TrimSpace(node.GetName()); o.of[i].node == 0 {
			continue
		}
		if node.Ref = known[o.of[i].identity()]; node.GetRef() == "" {
			b.lastRef++
			node.Ref = fmt.Sprint("e", b.lastRef)
		}
		t.refs[node.GetRef()] = o.of[i]
	}
	return &computerv1.View{Nodes: o.nodes, Texts: texts}, nil
}

func (o *outliner) full() bool { return len(o.nodes) >= maxOutlineNodes || o.bytes > maxOutlineBytes }

func (o *outliner) frame(ctx context.Context, f *frame, depth uint32) error {
	if err := o.layout.silent[f.session]; err != nil {
		return err
	}
	o.locked(func() { f.load = o.tab.loads[f.id] })
	var tree struct{ Nodes []*axNode }
	if err := o.Call(ctx, f.session, "Accessibility.getFullAXTree", args{"frameId": f.id}, &tree); err != nil || len(tree.Nodes) == 0 {
		return err
	}
	byID := make(map[string]*axNode, len(tree.Nodes))
	for _, n := range tree.Nodes {
		byID[n.NodeID] = n
	}
	outer := o.clickables
	o.clickables = findClickables(o.layout.frames[f.id])
	o.walk(ctx, f, byID, tree.Nodes[0], depth)
	o.icons(f, o.clickables.within(tree.Nodes[0].BackendDOMNodeID), depth)
	o.clickables = outer
	return context.Cause(ctx)
}

func (o *outliner) walk(ctx context.Context, f *frame, byID map[string]*axNode, n *axNode, depth uint32) {
	if n == nil || o.full() {
		return
	}
	children := func(depth uint32) {
		for _, id := range n.ChildIDs {
			o.walk(ctx, f, byID, byID[id], depth)
		}
	}
	role, name := n.Role.String(), n.Name.String()
	at := &element{frame: f, node: n.BackendDOMNodeID}
	switch plain := n.property("focusable") != "true" && name == ""; {
	case role == "InlineTextBox" || role == "ListMarker":
	case role == "StaticText":
		o.icons(f, o.clickables.before(at.node), depth)
		o.text(name, at, depth)
	case plain && slices.Contains(inline, role):
		children(depth)
	case n.Ignored || role == "RootWebArea" || role == "LineBreak" || plain && slices.Contains(containers, role):
		o.running = false
		children(depth)
		o.running = false
	default:
		node := &computerv1.Node{Depth: depth, Role: strings.ToLower(role), Name: name, Value: n.Value.String(), States: statesOf(n)}
		if role == "link" {
			node.Url = n.property("url")
		}
		o.icons(f, o.clickables.before(at.node), depth)
		o.add(node, at)
		first := len(o.nodes)
		if strings.HasPrefix(role, "Iframe") {
			o.embed(ctx, node, at)
		} else if n.property("editable") != "plaintext" { // Its value has all that it holds.
			children(depth + 1)
		}
		if inside := o.clickables.within(at.node); !slices.Contains(wholes, role) {
			o.icons(f, inside, depth+1)
		}
		o.running = false
		o.tidy(node, first, slices.Contains(cells, role))
	}
}

func (o *outliner) add(node *computerv1.Node, at *element) {
	if o.bytes += len(node.GetName()) + len(node.GetValue()) + len(node.GetUrl()); o.bytes <= maxOutlineBytes {
		o.nodes, o.of = append(o.nodes, node), append(o.of, at)
	}
	o.running = false
}

func (o *outliner) icons(f *frame, icons []box, depth uint32) {
	for _, icon := range icons {
		if !o.full() {
			o.add(&computerv1.Node{Depth: depth, Role: "clickable", Name: icon.hint()}, &element{frame: f, node: icon.id})
		}
	}
}

func (o *outliner) text(text string, at *element, depth uint32) {
	// A sentence is one line whatever its markup, but what takes a click needs its own reference.
	if owner := o.clickables.around(at.node); owner != o.owner && at.node != 0 {
		o.running, o.owner = false, owner
	}
	if o.running {
		if o.bytes += len(text); !o.full() {
			o.nodes[len(o.nodes)-1].Name += text
		}
	} else if strings.TrimSpace(text) != "" {
		o.add(&computerv1.Node{Depth: depth, Role: "text", Name: text}, at)
		o.running = true
	}
}

// tidy drops what a node and its children, from first on, would say twice.
func (o *outliner) tidy(node *computerv1.Node, first int, isCell bool) {
	children := o.nodes[first:]
	if len(children) == 1 && children[0].GetRole() == "text" {
		text := strings.TrimSpace(children[0].GetName())
		if node.GetName() == "" && node.GetValue() == "" {
			node.Name = text
		}
		if text == strings.TrimSpace(node.GetName()) || text == node.GetValue() {
			o.nodes, o.of = o.nodes[:first], o.of[:first]
		}
	} else if isCell && len(children) > 0 {
		node.Name = ""
	}
}

// embed adds the document in an iframe, which may be in another process.
func (o *outliner) embed(ctx context.Context, node *computerv1.Node, owner *element) {
	node.Role = "iframe"
	ctx, cancel := context.WithTimeout(ctx, frameTimeout)
	defer cancel()
	var described struct{ Node struct{ FrameID string } }
	err := o.Call(ctx, owner.frame.session, "DOM.describeNode", args{"backendNodeId": owner.node}, &described)
	if err == nil && described.Node.FrameID != "" {
		f := &frame{id: described.Node.FrameID, session: owner.frame.session, owner: owner}
		o.locked(func() {
			if session, own := o.tab.frames[f.id]; own {
				f.session = session
			}
		})
		err = o.frame(ctx, f, node.GetDepth()+1)
	}
	if err != nil {
		node.States = append(node.States, "unreadable")
	}
}

func statesOf(n *axNode) (list []string) {
	for _, name := range states {
		switch value := n.property(name); {
		case value == "true":
			list = append(list, name)
		case name == "expanded" && value == "false":
			list = append(list, "collapsed")
		case value != "" && value != "false" && (name != "level" || n.Role.String() == "heading"):
			list = append(list, name+"="+value)
		}
	}
	return list
}
