package flow

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

type verdict struct {
	Pass     *bool
	Feedback *string
}

func readVerdict(value json.RawMessage) (v verdict, _ error) {
	if json.Unmarshal(value, &v) != nil || v.Pass == nil || !*v.Pass && v.Feedback == nil {
		return v, failure.New("loop.verify-failed", "the verdict is %.200s", value).WithHint("give { pass: true } or { pass: false, feedback }")
	}
	return v, nil
}

func checkVerdict(value json.RawMessage) error {
	_, err := readVerdict(value)
	return err
}

// verifyTool is a Loop's verify function, which has a tool's context and may be run again.
func verifyTool(p place) declarative.ToolNode {
	return declarative.ToolNode{
		Tool: definition.Tool{Name: "verify"}, Address: declarative.Address{At: p.at[:len(p.at)-2], Fn: "verify"}, Path: p.path, Scope: p.scope,
		AcrossTries: p.acrossTries, Traits: &toolcall.Traits{Effects: tools.Idempotent, CheckOutput: checkVerdict},
	}
}

// decision is what follows an iteration: the Loop's output, or else the next input.
type decision struct {
	Output, Input json.RawMessage
	variant       *definition.Agent
}

func (w *walker) loop(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	run, original := n.Children()[0], w.Definition.Agents[n.Loop.Run.Inner().Agent]
	next, history := decision{Input: input, variant: original}, []jsonvalue.Object{}
	for i := 1; i <= w.LoopIterations; i++ {
		at := p.child(run, input, i)
		at.variant = next.variant
		output, err := w.node(ctx, run.Node, at, next.Input)
		if err != nil {
			return nil, err
		}
		said, err := w.verify(ctx, n, p, input, output, i)
		if err != nil {
			return nil, failure.Recode(err, "loop.verify-failed")
		}
		args := jsonvalue.Object{"input": input, "output": output, "verdict": said, "iteration": i, "history": history}
		if original != nil {
			args["agent"] = w.Mask(jsonvalue.Encode(next.variant))
		}
		if next, err = w.decide(ctx, p, i, args, original, next.variant); err != nil || next.Output != nil {
			return next.Output, err
		}
		defer w.keep(output, said)()
		history = append(history, jsonvalue.Object{"iteration": i, "output": output, "verdict": said})
	}
	return nil, failure.New("loop.too-many-iterations", "decide() wants more than %d iterations, which is the limit", w.LoopIterations).
		WithHint("have it give an output sooner, or raise the worker's --max-loop-iterations")
}

func (w *walker) verify(ctx context.Context, n *definition.Node, p place, input, output json.RawMessage, i int) (json.RawMessage, error) {
	verifier, args := n.Children()[1], jsonvalue.Encode(jsonvalue.Object{"input": input, "output": output, "iteration": i})
	if verifier.Kind() != definition.KindFunction {
		args = fmt.Appendf(nil, `{"task":%s,"response":%s,"iteration":%d}`, input, output, i)
	}
	at := p.child(verifier, input, i)
	at.verifier = true
	said, err := w.node(ctx, verifier.Node, at, args)
	if err != nil {
		return nil, err
	}
	v, err := readVerdict(said)
	if err != nil {
		return nil, err
	}
	_, err = w.Open(facts.KindNode, at.scope, "verdict").Once(ctx, func() (*facts.Outcome, error) {
		verified := &runnerv1.LoopVerified{Path: p.path, Iteration: uint32(i), Pass: *v.Pass}
		if v.Feedback != nil {
			verified.Feedback = *v.Feedback
		}
		w.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_LoopVerified{LoopVerified: verified}})
		return new(facts.Outcome), nil
	})
	return said, err
}

func (w *walker) decide(ctx context.Context, p place, i int, args jsonvalue.Object, original, current *definition.Agent) (decision, error) {
	read := func(o *facts.Outcome) (d decision, err error) {
		if json.Unmarshal(o.Value, &d) != nil || (d.Output == nil) == (d.Input == nil) {
			return decision{}, failure.New("loop.stopped", "decide() returned %.200s", o.Value).WithHint("return { output } to end, or { input } to go on")
		}
		if d.variant = current; len(o.Agent) > 0 && string(o.Agent) != "null" && d.Output == nil {
			d.variant, err = w.vary(original, o.Agent)
		}
		return d, err
	}
	p.scope = journal.Hash(p.scope, fmt.Sprint(i))
	decided, err := w.call(ctx, p, "decide", args, "loop.stopped", func(o *facts.Outcome) error {
		d, err := read(o)
		if err == nil {
			w.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_LoopDecided{LoopDecided: &runnerv1.LoopDecided{Path: p.path, Iteration: uint32(i), Again: d.Output == nil}}})
		}
		return err
	})
	if err != nil {
		return decision{}, err
	}
	return read(decided)
}

func (w *walker) vary(original *definition.Agent, manifest json.RawMessage) (*definition.Agent, error) {
	if original == nil {
		return nil, failure.New("loop.invalid-agent", "decide() gave an agent, but what the Loop runs is none")
	}
	variant, err := definition.ParseAgent(manifest)
	if err != nil {
		return nil, failure.New("loop.invalid-agent", "decide() gave an agent, but %s", fault.From(err).Message)
	}
	varied, ok := original.Vary(variant, func(x, y any) bool { return bytes.Equal(w.Mask(jsonvalue.Encode(x)), w.Mask(jsonvalue.Encode(y))) })
	if !ok {
		return nil, failure.New("loop.invalid-agent", "the agent from decide() must keep its id, hooks, MCP servers and sandbox, and gain no tool").
			WithHint("make it with withInstructions() or withoutTools()")
	}
	return varied, nil
}
