package flow

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
)

// The count is set, as running that many nodes takes over half a minute.
func TestATurnRunsNoNodePastItsLimit(t *testing.T) {
	in := New(Config{Assignment: &runnerv1.Assignment{}})
	in.nodes.Store(100_000)
	_, err := in.node(t.Context(), &definition.Node{}, place{}, nil)
	if f := failureOf(err); f == nil || f.Code != "workflow.too-many-nodes" {
		t.Errorf("got %v, want workflow.too-many-nodes", err)
	}
}
