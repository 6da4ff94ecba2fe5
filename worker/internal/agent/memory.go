package agent

import "github.com/trestle-run/trestle/worker/internal/tools/files"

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
	e.tools.Add(e.memory.Tools()...)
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
