package evals

import (
	"cmp"
	"encoding/json"
	"slices"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Observed gathers what checks are told from the events of a run and its children. It is safe for concurrent use.
type Observed struct {
	mu        sync.Mutex
	calls     []*toolCall
	byID      map[callID]*toolCall
	unsettled map[agentID][]*toolCall
	nodes     []string
	questions []asked
	refused   []refusal
	// models lists those that answered, as provider/model.
	models []string
}

type agentID struct{ run, agent string }

type callID struct {
	agentID
	call string
}

// The JSON of these is as in the SDK's EvalRun.
type (
	toolCall struct {
		Name     string  `json:"name"`
		Input    any     `json:"input"`
		Result   *string `json:"result,omitempty"`
		Error    *string `json:"error,omitempty"`
		Agent    string  `json:"agent"`
		Workflow string  `json:"workflow"`
		// void says that the reply which made it was cut off or discarded.
		void bool
	}
	asked struct {
		Key    string `json:"key"`
		Prompt string `json:"prompt"`
	}
	refusal struct {
		Method string `json:"method"`
		Host   string `json:"host"`
		Reason string `json:"reason"`
	}
)

// Add takes the next event of a run of a workflow.
func (o *Observed) Add(workflow string, e *runnerv1.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID == nil {
		o.byID, o.unsettled = map[callID]*toolCall{}, map[agentID][]*toolCall{}
	}
	agent := agentID{e.GetRunId(), e.GetAgentId()}
	call := func(id string) *toolCall { return cmp.Or(o.byID[callID{agent, id}], &toolCall{}) }
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_ToolCallStart:
		start := kind.ToolCallStart
		c := &toolCall{Name: start.GetToolName(), Agent: cmp.Or(e.GetAgentName(), e.GetAgentId()), Workflow: workflow}
		o.calls, o.byID[callID{agent, start.GetToolCallId()}] = append(o.calls, c), c
		if start.GetParentToolCallId() == "" {
			o.unsettled[agent] = append(o.unsettled[agent], c)
		}
	case *runnerv1.Event_ToolCallInputComplete:
		c, input := call(kind.ToolCallInputComplete.GetToolCallId()), kind.ToolCallInputComplete.GetInputJson()
		if c.Input = input; json.Valid([]byte(input)) {
			c.Input = json.RawMessage(input)
		}
	case *runnerv1.Event_ToolCallResult:
		c := call(kind.ToolCallResult.GetToolCallId())
		c.Result, c.Error = new(kind.ToolCallResult.GetText()), nil
	case *runnerv1.Event_ToolCallError:
		c := call(kind.ToolCallError.GetToolCallId())
		c.Result, c.Error = nil, new(kind.ToolCallError.GetError().GetMessage())
	case *runnerv1.Event_ModelCallEnded:
		delete(o.unsettled, agent)
		o.models = appendNew(o.models, Model{kind.ModelCallEnded.GetProvider(), kind.ModelCallEnded.GetModel()}.String())
	case *runnerv1.Event_TurnReset, *runnerv1.Event_TurnStarted:
		for _, c := range o.unsettled[agent] {
			c.void = true
		}
		delete(o.unsettled, agent)
	case *runnerv1.Event_NodeStarted:
		o.nodes = appendNew(o.nodes, kind.NodeStarted.GetPath())
	case *runnerv1.Event_HumanInputRequested:
		o.questions = append(o.questions, asked{kind.HumanInputRequested.GetKey(), kind.HumanInputRequested.GetPrompt()})
	case *runnerv1.Event_EgressDenied:
		o.refused = appendNew(o.refused, refusal{kind.EgressDenied.GetMethod(), kind.EgressDenied.GetHost(), kind.EgressDenied.GetReason()})
	}
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func (o *Observed) toolCalls() []*toolCall {
	return slices.DeleteFunc(orEmpty(slices.Clone(o.calls)), func(c *toolCall) bool { return c.void })
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
