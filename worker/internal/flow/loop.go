package flow

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

type verdict struct {
	Pass     *bool
	Feedback *string
}

func readVerdict(value json.RawMessage) (v verdict, _ *failure) {
	if json.Unmarshal(value, &v) != nil || v.Pass == nil || !*v.Pass && v.Feedback == nil {
		return v, fail("loop.verify-failed", "the verdict is %.200s", value).hint("give { pass: true } or { pass: false, feedback }")
	}
	return v, nil
}

func checkVerdict(value json.RawMessage) *failure {
	_, f := readVerdict(value)
	return f
}

// verifyTool is a Loop's verify function, which has a tool's context and may be run again.
func (in *Interpreter) verifyTool(p place) *tool {
	return &tool{
		Tool: definition.Tool{Name: "verify"}, address: address{At: p.at[:len(p.at)-2], Fn: "verify"},
		traits: func(context.Context) (traits, error) { return traits{Effects: "idempotent"}, nil },
		accept: checkVerdict,
	}
}

// decision is what follows an iteration: the Loop's output, or else the next input.
type decision struct {
	Output, Input json.RawMessage
	variant       *definition.Agent
}

func (in *Interpreter) loop(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	run, original := n.Children()[0], in.Definition.Agents[n.Loop.Run.Inner().Agent]
	next, history := decision{Input: input, variant: original}, []object{}
	for i := 1; i <= in.LoopIterations; i++ {
		at := p.child(run, input, i)
		at.variant = next.variant
		output, err := in.node(ctx, run.Node, at, next.Input)
		if err != nil {
			return nil, err
		}
		said, err := in.verify(ctx, n, p, input, output, i)
		if err != nil {
			return nil, recode(err, "loop.verify-failed")
		}
		args := object{"input": input, "output": output, "verdict": said, "iteration": i, "history": history}
		if original != nil {
			args["agent"] = in.mask(encode(next.variant))
		}
		if next, err = in.decide(ctx, p, i, args, original, next.variant); err != nil || next.Output != nil {
			return next.Output, err
		}
		history = append(history, object{"iteration": i, "output": output, "verdict": said})
	}
	return nil, fail("loop.too-many-iterations", "decide() wants more than %d iterations, which is the limit", in.LoopIterations).
		hint("have it give an output sooner, or raise the worker's --max-loop-iterations")
}

func (in *Interpreter) verify(ctx context.Context, n *definition.Node, p place, input, output json.RawMessage, i int) (json.RawMessage, error) {
	verifier, args := n.Children()[1], encode(object{"input": input, "output": output, "iteration": i})
	if verifier.Kind() != definition.KindFunction {
		args = fmt.Appendf(nil, `{"task":%s,"response":%s,"iteration":%d}`, input, output, i)
	}
	at := p.child(verifier, input, i)
	at.verifier = true
	said, err := in.node(ctx, verifier.Node, at, args)
	if err != nil {
		return nil, err
	}
	v, f := readVerdict(said)
	if f != nil {
		return nil, f
	}
	_, err = in.open(kindNode, at.scope, "verdict").once(ctx, func() (*outcome, error) {
		verified := &runnerv1.LoopVerified{Path: p.path, Iteration: uint32(i), Pass: *v.Pass}
		if v.Feedback != nil {
			verified.Feedback = *v.Feedback
		}
		in.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_LoopVerified{LoopVerified: verified}})
		return new(outcome), nil
	})
	return said, err
}

func (in *Interpreter) decide(ctx context.Context, p place, i int, args object, original, current *definition.Agent) (decision, error) {
	read := func(o *outcome) (d decision, err error) {
		if json.Unmarshal(o.Value, &d) != nil || (d.Output == nil) == (d.Input == nil) {
			return decision{}, fail("loop.stopped", "decide() returned %.200s", o.Value).hint("return { output } to end, or { input } to go on")
		}
		if d.variant = current; len(o.Agent) > 0 && string(o.Agent) != "null" && d.Output == nil {
			d.variant, err = in.vary(original, o.Agent)
		}
		return d, err
	}
	p.scope = journal.Hash(p.scope, fmt.Sprint(i))
	decided, err := in.call(ctx, p, "decide", encode(args), "loop.stopped", func(o *outcome) error {
		d, err := read(o)
		if err == nil {
			in.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_LoopDecided{LoopDecided: &runnerv1.LoopDecided{Path: p.path, Iteration: uint32(i), Again: d.Output == nil}}})
		}
		return err
	})
	if err != nil {
		return decision{}, err
	}
	return read(decided)
}

func (in *Interpreter) vary(original *definition.Agent, manifest json.RawMessage) (*definition.Agent, error) {
	if original == nil {
		return nil, fail("loop.invalid-agent", "decide() gave an agent, but what the Loop runs is none")
	}
	variant, err := definition.ParseAgent(manifest)
	if err != nil {
		return nil, fail("loop.invalid-agent", "decide() gave an agent, but %s", fault.From(err).Message)
	}
	varied, ok := original.Vary(variant, func(x, y any) bool { return bytes.Equal(in.mask(encode(x)), in.mask(encode(y))) })
	if !ok {
		return nil, fail("loop.invalid-agent", "the agent from decide() must keep its id, hooks, MCP servers and sandbox, and gain no tool").
			hint("make it with withInstructions() or withoutTools()")
	}
	return varied, nil
}
