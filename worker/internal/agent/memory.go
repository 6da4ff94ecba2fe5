package agent

import (
	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

// memory is an agent's memory directory, if it has one.
type memory struct {
	*files.Memory
	// shown is the index that the model saw last.
	shown string
}

func (t *Team) equipMemory(e *equipment, dir string) (err error) {
	if e.memory.Memory, err = files.OpenMemory(e.env, dir); err != nil {
		return err
	}
	e.tools = append(e.tools, e.memory.Tools()...)
	return t.Remember(e.memory.Dir())
}

// news returns the index, unless the model has seen it as it is.
func (m *memory) news() string {
	if m.Memory == nil {
		return ""
	}
	index := m.Index()
	if index == m.shown {
		return ""
	}
	m.shown = index
	return index
}

// remind ends a turn's results with the index, if anyone has changed the
// directory. The instructions stay as they are, and so stay cached.
func (m *memory) remind(results []*agentloopv1.ToolResult) {
	if index := m.news(); index != "" && len(results) > 0 {
		results[len(results)-1].Text += "\n\nYour memory has changed. It now holds:\n" + index
	}
}
