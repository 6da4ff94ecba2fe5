package flow

import (
	"context"
	"encoding/json"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

// maxValueBytes leaves room in a record for what surrounds a value.
const maxValueBytes = 25 << 20

// maxValueDepth does the same within the 10,000 levels that encoding/json reads and writes.
const maxValueDepth = 9_990

func tooDeep(subject string) *failure {
	return fail(fault.LimitExceeded, "%s nested over 9,990 deep", subject).hint("make the value flatter")
}

// address is how the program finds a node, an agent, or a tool of an agent.
type address struct {
	At         []any  `json:"at,omitzero"`
	Fn         string `json:"fn,omitempty"`
	Agent      string `json:"agent,omitempty"`
	Subagent   string `json:"subagent,omitempty"`
	Capability string `json:"capability,omitempty"`
	Tool       string `json:"tool,omitempty"`
}

type request struct {
	address
	Input        json.RawMessage  `json:"input,omitempty"`
	Call         object           `json:"call,omitempty"`
	Hook         *definition.Hook `json:"hook,omitempty"`
	Capabilities []string         `json:"capabilities,omitempty"`
}

type response struct {
	outcome
	Pause *pause `json:"pause"`
}

// ask has the program do one of its operations. What the program's code throws is in the response.
func (in *Interpreter) ask(ctx context.Context, operation, scope string, req request) (*response, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	result, err := in.Program(ctx, &hostv1.ToolCall{Name: operation, InputJson: string(encode(req)), Scope: scope})
	resp := new(response)
	switch {
	case ctx.Err() != nil && (err != nil || json.Unmarshal([]byte(result.GetText()), resp) != nil || resp.Error != nil):
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case len(result.GetText()) > maxValueBytes:
		resp.Error = fail(fault.LimitExceeded, "the result is %d bytes of JSON, and the limit is 25 MiB", len(result.GetText())).
			hint("write it to a file in the workspace, and return the path")
	case jsonsize.Of([]byte(result.GetText())).Depth > maxValueDepth+1: // The value lies in an object.
		resp.Error = tooDeep("the result is")
	case json.Unmarshal([]byte(result.GetText()), resp) != nil:
		return nil, node.Violation("a result that is not JSON")
	}
	if f := resp.Error; f != nil {
		text := in.Team.Mask.Text
		f.Code, f.Message, f.Stack = text(f.Code), text(f.Message), text(f.Stack)
	}
	return resp, nil
}

// function calls a function of the program's, or recalls what it gave. It fails with code.
func (in *Interpreter) function(ctx context.Context, operation, scope string, req request, code string, accept func(*outcome) error) (*outcome, error) {
	e := in.open(kindFunction, scope, operation, req.Fn, string(in.mask(req.Input)))
	return e.once(ctx, func() (*outcome, error) {
		resp, err := in.ask(ctx, operation, e.Scope(), req)
		if err != nil {
			return nil, err
		}
		resp.Value, resp.Agent = orNull(resp.Value), in.mask(resp.Agent)
		if resp.Error == nil {
			resp.Error = in.secretIn("what the function returned", resp.Value, code)
		}
		if resp.Error != nil {
			return nil, recode(resp.Error, code)
		}
		// What is refused goes unrecorded, so that a retry asks again.
		if accept != nil {
			err = accept(&resp.outcome)
		}
		return &resp.outcome, err
	})
}

// traits is what the manifest does not say of a tool, an agent or a builder.
type traits struct {
	Effects string
	// Asks says that the tool has an approval.
	Asks bool
	// These say that the program has a validator, which is then used in place of the JSON Schema.
	ChecksInput, ChecksOutput bool
	// These are a builder's, if they are plain JSON Schema.
	InputSchema, OutputSchema json.RawMessage
	// Directories holds, by capability, where its skills lie in the package.
	Directories map[string]string
}

func (t traits) repeatable() bool { return t.Effects == "read" || t.Effects == "idempotent" }

func (in *Interpreter) traitsOf(ctx context.Context, operation string, of address) (traits, error) {
	return cached(&in.traits, string(encode(of)), func() (t traits, _ error) {
		resp, err := in.ask(ctx, operation, "", request{address: of})
		if err != nil {
			return t, err
		} else if resp.Error != nil {
			return t, resp.Error
		}
		return t, json.Unmarshal(resp.Value, &t)
	})
}
