package declarative

import (
	"context"
	"encoding/json"
	"sync"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

// MaxValueBytes leaves room in a record for what surrounds a value.
const MaxValueBytes = 25 << 20

// MaxValueDepth does the same within the 10,000 levels that encoding/json reads and writes.
const MaxValueDepth = 9_990

// TooDeep refuses a value that passes MaxValueDepth.
func TooDeep(subject string) *failure.Error {
	return failure.New(fault.LimitExceeded, "%s nested over 9,990 deep", subject).WithHint("make the value flatter")
}

// Address is how the program finds a node, an agent, or a tool of an agent.
type Address struct {
	At         []any  `json:"at,omitzero"`
	Fn         string `json:"fn,omitempty"`
	Agent      string `json:"agent,omitempty"`
	Subagent   string `json:"subagent,omitempty"`
	Capability string `json:"capability,omitempty"`
	Tool       string `json:"tool,omitempty"`
}

// Request is the argument of one of the program's operations.
type Request struct {
	Address
	Input        json.RawMessage  `json:"input,omitempty"`
	Call         jsonvalue.Object `json:"call,omitempty"`
	Hook         *definition.Hook `json:"hook,omitempty"`
	Capabilities []string         `json:"capabilities,omitempty"`
}

// AskProgram has the program do one of its operations. What the program's code throws is in the reply.
func (rt *Runtime) AskProgram(ctx context.Context, operation, scope string, req Request) (*toolcall.Reply, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	input := string(jsonvalue.Encode(req))
	defer rt.Hold(2 * len(input))() // It is sent one at a time, so only this copy lasts.
	result, err := rt.Program(ctx, &hostv1.ToolCall{Name: operation, InputJson: input, Scope: scope})
	defer rt.Hold(watchdog.Copies * len(result.GetText()))()
	resp := new(toolcall.Reply)
	switch {
	case ctx.Err() != nil && (err != nil || json.Unmarshal([]byte(result.GetText()), resp) != nil || resp.Error != nil):
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case len(result.GetText()) > MaxValueBytes:
		resp.Error = failure.New(fault.LimitExceeded, "the result is %d bytes of JSON, and the limit is 25 MiB", len(result.GetText())).
			WithHint("write it to a file in the workspace, and return the path").AsFatal()
	case jsonsize.Of([]byte(result.GetText())).Depth > MaxValueDepth+1: // The value lies in an object.
		resp.Error = TooDeep("the result is").AsFatal()
	case json.Unmarshal([]byte(result.GetText()), resp) != nil:
		return nil, node.Violation("a result that is not JSON")
	}
	if f := resp.Error; f != nil {
		text := rt.Team.Mask.Text
		f.Code, f.Message, f.Stack = text(f.Code), text(f.Message), text(f.Stack)
	}
	return resp, nil
}

// Function calls a function of the program's, or recalls what it gave. It fails with code.
func (rt *Runtime) Function(ctx context.Context, operation, scope string, req Request, code string, accept func(*facts.Outcome) error) (*facts.Outcome, error) {
	e := rt.Open(facts.KindFunction, scope, operation, req.Fn, string(rt.Mask(req.Input)))
	return e.Once(ctx, func() (*facts.Outcome, error) {
		resp, err := rt.AskProgram(ctx, operation, e.Scope(), req)
		if err != nil {
			return nil, err
		}
		resp.Value, resp.Agent = jsonvalue.OrNull(resp.Value), rt.Mask(resp.Agent)
		if resp.Error == nil {
			resp.Error = facts.SecretIn(rt.Team.Mask, "what the function returned", resp.Value, code)
		}
		if resp.Error != nil {
			return nil, failure.Recode(resp.Error, code)
		}
		// What is refused goes unrecorded, so that a retry asks again.
		if accept != nil {
			err = accept(&resp.Outcome)
		}
		return &resp.Outcome, err
	})
}

// Accepting turns what reads an outcome into what checks it.
func Accepting[T any](read func(*facts.Outcome) (T, error)) func(*facts.Outcome) error {
	return func(o *facts.Outcome) error {
		_, err := read(o)
		return err
	}
}

// Traits is what the manifest does not say of a tool, an agent or a builder.
type Traits struct {
	Effects tools.Effects
	// Asks says that the tool has an approval.
	Asks bool
	// These say that the program has a validator, which is then used in place of the JSON Schema.
	ChecksInput, ChecksOutput bool
	// These are a builder's, if they are plain JSON Schema.
	InputSchema, OutputSchema json.RawMessage
	// Directories holds, by capability, where its skills lie in the package.
	Directories map[string]any
}

// TraitsOf asks the program, once for each address.
func (rt *Runtime) TraitsOf(ctx context.Context, operation string, of Address) (Traits, error) {
	return cached(&rt.traits, string(jsonvalue.Encode(of)), func() (t Traits, _ error) {
		resp, err := rt.AskProgram(ctx, operation, "", Request{Address: of})
		if err != nil {
			return t, err
		} else if resp.Error != nil {
			return t, resp.Error
		}
		return t, json.Unmarshal(resp.Value, &t)
	})
}

// cached keeps what compute gives, unless that fails.
func cached[T any](known *sync.Map, key string, compute func() (T, error)) (T, error) {
	if value, ok := known.Load(key); ok {
		return value.(T), nil
	}
	value, err := compute()
	if err == nil {
		known.Store(key, value)
	}
	return value, err
}
