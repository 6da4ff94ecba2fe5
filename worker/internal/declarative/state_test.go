package declarative

import (
	"errors"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestASessionInANewerFormatIsRefused(t *testing.T) {
	turn := &runnerv1.Turn{
		State: &runnerv1.SessionState{Format: stateFormat + 1},
		Mcp:   &runnerv1.McpSnapshot{SnapshotJson: `{"mcpTools": {}, "snapshotSchemaVersion": 2}`, DiagnosticsJson: "[]"},
	}
	rt := New(Config{Assignment: &runnerv1.Assignment{Turn: turn}})
	for what, err := range map[string]error{"state": rt.session.load(turn.GetState()), "MCP tools": rt.servers.pin(t.Context())} {
		if !errors.Is(err, errNewerSession) {
			t.Errorf("its %s: got %v, want %v", what, err, errNewerSession)
		}
	}
}
