package agent

import (
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Exposure is how much of an agent's work is marked for client tokens.
type Exposure int

const (
	// Hidden is for an agent that works inside a tool or a step, and so is part of that one's result.
	Hidden Exposure = iota
	// CallsShown is for one whose words may yet be replaced or refused, or go to another node.
	CallsShown
	// ProseShown adds what the agent says.
	ProseShown
	// Steerable also lets the client send it messages.
	Steerable
)

// exposure is lower for an agent whose answer is JSON, which is a verdict or data for the workflow's code.
func (c *Conversation) exposure() Exposure {
	if c.Spec.GetOutputSchemaJson() != "" {
		return min(c.Exposure, CallsShown)
	}
	return c.Exposure
}

// label says on an event whose it is, and who may see it.
func (c *Conversation) label(e *runnerv1.Event) *runnerv1.Event {
	e.AgentId, e.AgentName, e.ForClient = c.id, c.Name, c.Exposure != Hidden
	switch e.GetKind().(type) {
	case *runnerv1.Event_TextStart, *runnerv1.Event_TextDelta, *runnerv1.Event_TextEnd:
		e.ForClient = c.exposure() >= ProseShown
	}
	return e
}
