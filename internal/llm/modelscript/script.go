// Package modelscript reads and writes the file that stands in for a model:
// the replies that each agent of a run gets, in order.
//
// A file that parses has no unknown key and no value of the wrong type. A file
// that a Recorder wrote gives each agent of the same run the replies it had.
package modelscript

import (
	"strings"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Version is the format that this package reads and writes.
const Version = 1

// File is a parsed script. It is safe for concurrent use.
type File struct {
	name string

	mu     sync.Mutex
	agents []entry
}

type entry struct {
	name, prompt string
	script       *agentloopv1.Script
	used         bool
}

// fit is 0 if e is not for that agent, and higher the more surely it is.
func (e entry) fit(name, prompt string) int {
	switch {
	case (e.name != "" && e.name != name) || !strings.Contains(prompt, e.prompt):
		return 0
	case e.prompt != prompt:
		return 1
	case e.name != name:
		return 2
	}
	return 3
}

// Take hands out, once, the first entry that matches an agent. An entry that
// holds the whole prompt comes before one that holds a part, so that agents
// which start together each get their own.
func (f *File) Take(name, prompt string) (*agentloopv1.Script, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var best *entry
	bestFit := 0
	for i, e := range f.agents {
		if e.used {
			continue
		}
		if fit := e.fit(name, prompt); fit > bestFit {
			best, bestFit = &f.agents[i], fit
		}
	}
	if best == nil {
		who := "the agent"
		if name != "" {
			who += ` "` + name + `"`
		}
		return nil, fault.New(fault.ModelUnresolved, "the script %s has no unused entry for %s whose prompt begins %.80q", f.name, who, prompt).
			WithHint(`add one to its "agents" (each entry serves one agent() call), or record it again with --record`)
	}
	best.used = true
	return best.script, nil
}
