package declarative

import (
	"context"
	"encoding/json"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

var toolErrors = toolcall.Errors{UnknownTool: "tool.unknown", Failed: "tool.execution-failed", OutcomeUnknown: failure.Error{
	Code: "tool.outcome-unknown", Message: "the call was interrupted, and its outcome is unknown",
	Hint: "check what it did, and repeat it if it is still needed", Fatal: true,
}}

// ToolNode is a tool at its place in a flow.
type ToolNode struct {
	Tool        definition.Tool
	Address     Address
	Path, Scope string
	// AcrossTries, if set, names the node alike in every try of the slots around it.
	AcrossTries string
	// Traits, if set, stand in for those that the program would be asked for.
	Traits *toolcall.Traits
}

// RunTool returns the output of a tool node.
func (rt *Runtime) RunTool(ctx context.Context, n ToolNode, input json.RawMessage) (json.RawMessage, error) {
	site := &callSite{path: n.Path, stepID: n.Scope, thread: rt.sessionOf(ctx).thread("")}
	if n.AcrossTries != "" {
		site.idempotencyKey = journal.Hash(n.AcrossTries, string(rt.Mask(input)))
	}
	tool := rt.programTool(n.Tool, n.Address, site)
	if n.Traits != nil {
		tool.Traits = func(context.Context) (toolcall.Traits, error) { return *n.Traits, nil }
	}
	executor := toolcall.Executor{
		Caller: n.Path, IfCutOff: toolcall.AskPerson, Errors: toolErrors,
		Mask: rt.Team.Mask, Reserve: rt.Branches.TakeSeat, Pauses: rt.pauses, Review: rt.Team.Review, Guard: rt.TimedWrites,
	}
	record := rt.callRecord(n.Scope, string(rt.Mask(input)))
	record.NamePoint(n.Path)
	o, err := executor.Run(ctx, &toolcall.Call{Tool: tool, Input: input, Record: record})
	switch {
	case err != nil:
		return nil, err
	case o.Error != nil:
		return nil, o.Error
	case o.Denied != "":
		denied := failure.New("tool.denied", "%s was denied: %s", tool.Name, o.Denied)
		denied.Fatal = true
		return nil, denied
	}
	site.thread.write(o.State, o.Position)
	return o.Value, nil
}

func (rt *Runtime) callRecord(name ...string) *toolcall.FactRecord {
	return &toolcall.FactRecord{Entry: rt.Open(facts.KindTool, name...), Mask: rt.Team.Mask, KeepFiles: rt.KeepFiles}
}

// KeepFiles takes a checkpoint if any file has changed. A tool that has run has had
// its effects, which a sibling's failure must not keep out of the record.
func (rt *Runtime) KeepFiles() error { return rt.files.keep(rt.alive) }

// programTool returns a tool that the program runs.
func (rt *Runtime) programTool(listed definition.Tool, at Address, site *callSite) *toolcall.Tool {
	tool := described(listed)
	tool.Invoke = func(ctx context.Context, c *toolcall.Call) (*toolcall.Reply, error) {
		return rt.runInProgram(ctx, c, at, site)
	}
	tool.Traits = func(ctx context.Context) (toolcall.Traits, error) {
		known, err := rt.TraitsOf(ctx, "toolTraits", at)
		traits := toolcall.Traits{Effects: known.Effects}
		if !known.ChecksInput {
			traits.CheckInput = rt.checker(listed.InputSchema, "tool.invalid-arguments", "the input of "+listed.Name)
		}
		if !known.ChecksOutput {
			traits.CheckOutput = rt.checker(listed.OutputSchema, "tool.invalid-output", "the output of "+listed.Name)
		}
		if known.Asks {
			traits.Approval = func(ctx context.Context, c *toolcall.Call) (*facts.Pause, error) {
				reply, err := rt.AskProgram(ctx, "approval", c.Record.Scope("approval"), Request{Address: at, Input: c.Input})
				if err != nil {
					return nil, err
				} else if reply.Error != nil {
					return nil, reply.Error
				}
				return reply.Pause, nil
			}
		}
		return traits, err
	}
	return tool
}

// described returns a tool that has only what its model is shown.
func described(listed definition.Tool) *toolcall.Tool {
	return &toolcall.Tool{Tool: tools.Tool{Name: listed.Name, Description: listed.Description, InputSchema: string(listed.InputSchema)}}
}

// checker returns what holds a value to a JSON Schema, or nil if there is no schema.
func (rt *Runtime) checker(schema json.RawMessage, code, what string) func(json.RawMessage) error {
	if schema == nil {
		return nil
	}
	return func(value json.RawMessage) error {
		misfit, err := rt.Misfit(schema, value)
		if misfit != nil {
			return failure.New(code, "%s is refused, as %v", what, misfit)
		}
		return err
	}
}
