package definition_test

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
)

// A manifest that parses can be drawn, and walked with a path of its own for each node.
func FuzzParse(f *testing.F) {
	f.Add(ship)
	f.Add(`{"agent":` + coder + `}`)
	f.Add(flowOf(`{"parallel":{"id":"p","branches":{"a":` + leaf + `,"b":{"slot":{"run":` + leaf + `}}}}}`))
	f.Fuzz(func(t *testing.T, text string) {
		d, err := definition.Parse([]byte(text))
		if err != nil {
			if !fault.Is(err, fault.Validation) || strings.Contains(err.Error(), "\x1b") {
				t.Fatalf("got %q", err)
			}
			return
		}
		if drawn := d.Tree() + d.Mermaid(); strings.Contains(drawn, "\x1b") {
			t.Fatalf("drew %q", drawn)
		}
		if s := d.Sandbox(); s != nil && (s.IdleAfter() <= 0 || s.Egress().Level == "") {
			t.Fatalf("accepted the sandbox %+v", s)
		}
		seen := map[string]bool{}
		var walk func(n *definition.Node, path string)
		walk = func(n *definition.Node, path string) {
			if seen[path] || n.Kind() == "" || n.Kind() == definition.KindAgent && d.Agents[n.Agent] == nil {
				t.Fatalf("%s is there twice, or cannot be run", path)
			}
			seen[path] = true
			for _, child := range n.Children() {
				walk(child.Node, path+"/"+child.Part)
			}
		}
		if d.Flow != nil {
			walk(d.Flow.Root, d.Flow.ID)
		}
	})
}
