package flow

import (
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
)

// The count is set, as running that many nodes takes over half a minute.
func TestATurnRunsNoNodePastItsLimit(t *testing.T) {
	w := new(walker)
	w.nodes.Store(100_000)
	_, err := w.node(t.Context(), &definition.Node{}, place{}, nil)
	if f := failure.Of(err); f == nil || f.Code != "workflow.too-many-nodes" {
		t.Errorf("got %v, want workflow.too-many-nodes", err)
	}
}
