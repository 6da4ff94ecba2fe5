package toolcall

import (
	"context"
	"encoding/json"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Tool is anything that a call can run. Most need only the embedded tool.
type Tool struct {
	tools.Tool
	// Inline marks a program's own tool. A reply's calls of those start in the
	// model's order, since a later attempt makes them again in that order.
	Inline bool
	// Traits, if set, finds out what only the program or a server knows of the tool.
	Traits func(context.Context) (Traits, error)
	// Invoke, if set, is called in place of Run, for a tool that gives any JSON value or may pause.
	Invoke func(context.Context, *Call) (*Reply, error)
}

// Traits are what decides whether and when a tool may run. Any function may be nil.
type Traits struct {
	Effects                 tools.Effects
	CheckInput, CheckOutput func(json.RawMessage) error
	// Approval returns what a person must approve before the call runs, if anything.
	Approval func(context.Context, *Call) (*facts.Pause, error)
}

// Reply is how one run of a tool ends: with a Pause, or else with the Outcome.
type Reply struct {
	facts.Outcome
	Pause *facts.Pause `json:"pause"`
}

// Spec describes the tool to a model.
func (t *Tool) Spec() *agentloopv1.ToolSpec {
	return &agentloopv1.ToolSpec{Name: t.Name, Description: t.Description, InputSchemaJson: t.InputSchema, Looks: t.Looks}
}

// Replayed reports whether a later attempt makes the tool's recorded calls again, to fill the program's variables.
func (t *Tool) Replayed() bool { return t != nil && t.Inline && t.Effects.Repeatable() }

// ModelWrites reports whether a model can change files through the tool, with none of the program's code between.
func (t *Tool) ModelWrites() bool {
	return !t.Inline && t.Invoke == nil && t.Effects != tools.Read && !t.NoFiles
}

// MayWriteOutside reports whether a call with some effects may change more than the run's files.
func (t *Tool) MayWriteOutside(effects tools.Effects) bool {
	return effects != tools.Read && !t.StaysInRun
}

func (t *Tool) traits(ctx context.Context) (Traits, error) {
	if t.Traits != nil {
		return t.Traits(ctx)
	}
	return Traits{Effects: t.Effects}, nil
}

func (t Traits) checkOutput(o *facts.Outcome) error {
	if t.CheckOutput == nil || !o.Completed() {
		return nil
	}
	return t.CheckOutput(jsonvalue.OrNull(o.Value))
}

// Toolset is the tools of one caller, in the order in which its model is shown them.
type Toolset []*Tool

// Add appends tools that need nothing more.
func (s *Toolset) Add(plain ...tools.Tool) {
	for _, tool := range plain {
		*s = append(*s, &Tool{Tool: tool})
	}
}

// Find returns nil if no tool has the name.
func (s Toolset) Find(name string) *Tool {
	for _, tool := range s {
		if tool.Name == name {
			return tool
		}
	}
	return nil
}

// Names lists the tools.
func (s Toolset) Names() []string {
	names := []string{}
	for _, tool := range s {
		names = append(names, tool.Name)
	}
	return names
}
