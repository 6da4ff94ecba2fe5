package definition

import (
	"fmt"
	"strings"
	"unicode"
)

// item is a line of a drawing.
type item struct {
	label    string
	kind     string
	children []item
}

func (d *Definition) outline() item {
	if d.Agent != nil {
		return agentItem(d.Agent.ID, d.Agent)
	}
	return d.nodeItem(d.Flow.ID, d.Flow.Root)
}

func agentItem(name string, a *Agent) item {
	it := item{label: name, kind: KindAgent}
	if name != a.ID {
		it.kind += " " + a.ID
	}
	for _, c := range a.Capabilities {
		for _, t := range c.Tools {
			if t.Agent != nil {
				it.children = append(it.children, agentItem(t.Name, t.Agent))
			} else {
				it.children = append(it.children, item{label: t.Name, kind: KindTool})
			}
		}
	}
	return it
}

func (d *Definition) nodeItem(name string, n *Node) item {
	n = n.Inner()
	if n.Kind() == KindAgent {
		return agentItem(name, d.Agents[n.Agent])
	}
	it := item{label: name, kind: n.Kind()}
	if name != n.ID() {
		it.kind += " " + n.ID()
	}
	for _, child := range n.Children() {
		it.children = append(it.children, d.nodeItem(child.Part, child.Node))
	}
	return it
}

// Tree draws the definition for a terminal.
func (d *Definition) Tree() string {
	var out strings.Builder
	var draw func(it item, lead, below string)
	draw = func(it item, lead, below string) {
		fmt.Fprintf(&out, "%s%s (%s)\n", lead, printable(it.label), it.kind)
		for i, child := range it.children {
			if i == len(it.children)-1 {
				draw(child, below+"└─ ", below+"   ")
			} else {
				draw(child, below+"├─ ", below+"│  ")
			}
		}
	}
	draw(d.outline(), "", "")
	return out.String()
}

// Mermaid draws it as a flowchart, in which each builder is a box around its children.
func (d *Definition) Mermaid() string {
	var out strings.Builder
	out.WriteString("flowchart TD\n")
	count := 0
	var draw func(it item, indent string) string
	draw = func(it item, indent string) string {
		count++
		id, label := fmt.Sprint("n", count), escape(it.label+" ("+it.kind+")")
		if len(it.children) == 0 {
			fmt.Fprintf(&out, "%s%s[\"%s\"]\n", indent, id, label)
			return id
		}
		fmt.Fprintf(&out, "%ssubgraph %s[\"%s\"]\n", indent, id, label)
		var ids []string
		for _, child := range it.children {
			ids = append(ids, draw(child, indent+"  "))
		}
		switch kind, _, _ := strings.Cut(it.kind, " "); {
		case kind == KindLoop:
			fmt.Fprintf(&out, "%s  %s --> %s -. again .-> %[2]s\n", indent, ids[0], ids[1])
		case kind == KindChain && len(ids) > 1:
			fmt.Fprintf(&out, "%s  %s\n", indent, strings.Join(ids, " --> "))
		}
		fmt.Fprintf(&out, "%send\n", indent)
		return id
	}
	draw(d.outline(), "  ")
	return out.String()
}

// printable keeps a name from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// escape keeps a name from being read as Mermaid or as HTML.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" ()_-.", r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}
