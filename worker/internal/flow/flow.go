// Package flow walks the graph of a declarative workflow: its Chains, Switches,
// Parallels, Maps and Loops. Package declarative runs the agents, tools and
// functions that it comes to, and keeps their results.
//
// Each run of a node has a scope that follows from its place in the graph alone,
// so every attempt finds the same entries in the journal, in whatever order it gets there.
package flow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

// maxNodes bounds a turn, as Maps and Loops multiply when they are nested.
const maxNodes = 100_000

// walker serves one attempt.
type walker struct {
	*declarative.Runtime
	nodes atomic.Int64
}

// Walk implements declarative.Walk.
func Walk(ctx context.Context, rt *declarative.Runtime, input json.RawMessage) (json.RawMessage, error) {
	w, flow := &walker{Runtime: rt}, rt.Definition.Flow
	return w.node(ctx, flow.Root, place{path: flow.ID, at: []any{}, input: input, replies: true}, input)
}

// place is where a node runs.
type place struct {
	path string
	// scope tells this run of the node from every other in the turn.
	scope string
	// acrossTries is the same in every try of the slots around the node, and empty if none has tries.
	acrossTries string
	at          []any
	// width is the concurrency that a slot gives a Map or a Parallel, or 0.
	width int
	// What a slot's input() gets, beside the value.
	input   json.RawMessage
	results map[string]json.RawMessage
	index   *int
	// variant stands in for the agent that a Loop runs. A verifier remembers nothing.
	variant  *definition.Agent
	verifier bool
	// replies says that the node's output is the turn's, and that no schema can refuse it and no further try take its place.
	replies bool
}

// child is the place of a builder's child. input is the builder's.
func (p place) child(c definition.Child, input json.RawMessage, round int) place {
	if p.acrossTries != "" {
		p.acrossTries = journal.Hash(p.acrossTries, c.Part, fmt.Sprint(round))
	}
	return place{
		path: p.path + "/" + c.Part, scope: journal.Hash(p.scope, c.Part, fmt.Sprint(round)), at: slices.Concat(p.at, c.At),
		input: input, results: p.results, index: p.index, acrossTries: p.acrossTries,
	}
}

func (w *walker) node(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (output json.RawMessage, err error) {
	if w.nodes.Add(1) > maxNodes {
		return nil, failure.New("workflow.too-many-nodes", "the turn has run %d nodes, which is the limit", maxNodes).WithHint("split the work over several runs")
	}
	e := w.Open(facts.KindNode, p.scope)
	if e.Outcome == nil {
		w.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_NodeStarted{NodeStarted: &runnerv1.NodeStarted{Path: p.path, Kind: n.Inner().Kind()}}})
	}
	output, err = w.enter(ctx, n, p, value)
	ended := &runnerv1.NodeEnded{Path: p.path}
	switch f := failure.Of(err); {
	case ctx.Err() != nil && f == nil && err != nil:
		if err = context.Cause(ctx); !errors.Is(err, branches.ErrSibling) {
			return nil, err // The node may go on in another attempt.
		}
		ended.Error = fault.From(err).Proto()
	case f != nil:
		if err = f; f.Path == "" {
			f.Path = p.path
		}
		ended.Error = f.Proto()
	case err != nil || e.Outcome != nil:
		return output, err
	}
	if w.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_NodeEnded{NodeEnded: ended}}); err == nil {
		e.End(new(facts.Outcome))
	}
	return output, err
}

func (w *walker) enter(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	switch n.Kind() {
	case definition.KindSlot:
		return w.slot(ctx, n, p, value)
	case definition.KindAgent:
		return w.agentNode(ctx, n, p, value)
	case definition.KindTool:
		return w.RunTool(ctx, declarative.ToolNode{
			Tool: *n.Tool, Address: declarative.Address{At: p.at}, Path: p.path, Scope: p.scope, AcrossTries: p.acrossTries,
		}, value)
	case definition.KindFunction:
		return w.RunTool(ctx, verifyTool(p), value)
	}
	return w.builder(ctx, n, p, value)
}

// call runs one of a builder's or a slot's own functions.
func (w *walker) call(ctx context.Context, p place, name string, argument any, code string, accept func(*facts.Outcome) error) (*facts.Outcome, error) {
	release, err := w.Admit(ctx, jsonvalue.RawBytes(argument))
	if err != nil {
		return nil, err
	}
	defer release()
	encoded, isEncoded := argument.(json.RawMessage)
	if !isEncoded {
		encoded = jsonvalue.Encode(argument)
	}
	return w.Function(ctx, "call", p.scope, declarative.Request{Address: declarative.Address{At: p.at, Fn: name}, Input: encoded}, code, accept)
}

func (w *walker) slot(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	if n.Slot.Input.Fn {
		args := jsonvalue.Object{"value": value, "input": p.input, "results": p.results}
		if p.results == nil {
			args["results"] = jsonvalue.Object{}
		}
		if p.index != nil {
			args["index"] = *p.index
		}
		computed, err := w.call(ctx, p, "input", args, "fn.failed", nil)
		if err != nil {
			return nil, err
		}
		value = computed.Value
	}
	inner := n.Children()[0]
	p.at, p.scope = slices.Concat(p.at, inner.At), journal.Hash(p.scope, "slot")
	p.width = n.Slot.Concurrency
	if policy := policyOf(n.Slot.Tries, p.path); !policy.Plain() {
		p.replies = false
		return w.retrying(ctx, policy, inner.Node, p, value)
	}
	return w.enter(ctx, inner.Node, p, value)
}

func (w *walker) agentNode(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	agent := declarative.AgentNode{
		Manifest: cmp.Or(p.variant, w.Definition.Agents[n.Agent]), Address: declarative.Address{Agent: n.Agent}, Path: p.path, Scope: p.scope,
		Replies: p.replies,
	}
	if p.verifier {
		agent.Forgetful, agent.CheckOutput = true, checkVerdict
		return w.RunAgent(ctx, agent, value)
	}
	output, err := w.RunAgent(ctx, agent, value)
	return output, failure.Recode(err, "agent.failed")
}

func (w *walker) chain(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (value json.RawMessage, err error) {
	value, p.results = input, map[string]json.RawMessage{}
	steps := n.Children()
	for i, step := range steps {
		at := p.child(step, input, 0)
		at.replies = p.replies && i == len(steps)-1
		if value, err = w.node(ctx, step.Node, at, value); err != nil {
			return nil, err
		}
		defer w.keep(value)()
		p.results = maps.Clone(p.results)
		p.results[step.Part] = value
	}
	return value, nil
}

func (w *walker) choose(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	cases := n.Children()
	find := func(o *facts.Outcome) (definition.Child, error) {
		var key *string
		if json.Unmarshal(o.Value, &key) != nil || key == nil {
			return definition.Child{}, failure.New("fn.failed", "on() must return a string, and returned %.200s", o.Value)
		}
		// The default comes last.
		if i := slices.IndexFunc(cases, func(c definition.Child) bool { return c.Key == *key || c.Key == "default" }); i >= 0 {
			return cases[i], nil
		}
		return definition.Child{}, failure.New("switch.no-match", "on() returned %.200q, which is no case", *key).WithHint("add that case, or a default")
	}
	key, err := w.call(ctx, p, "on", input, "fn.failed", declarative.Accepting(find))
	if err != nil {
		return nil, err
	}
	chosen, err := find(key)
	if err != nil {
		return nil, err
	}
	at := p.child(chosen, input, 0)
	at.replies = p.replies
	return w.node(ctx, chosen.Node, at, input)
}

func (w *walker) parallel(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	children := n.Children()
	return w.gather(ctx, p.width, "{", len(children), "}", func(ctx context.Context, i int) ([]byte, error) {
		output, err := w.node(ctx, children[i].Node, p.child(children[i], input, 0), input)
		return slices.Concat(jsonvalue.Encode(children[i].Key), []byte(":"), output), err
	})
}

func (w *walker) each(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	check := func(o *facts.Outcome) error {
		var items []ignored // Only counted, since millions of small ones would take far more than their text.
		if json.Unmarshal(o.Value, &items) != nil || items == nil {
			return failure.New("map.not-a-list", "over() must return an array, and returned %.200s", o.Value)
		} else if len(items) > w.MapItems {
			return failure.New("map.too-many-items", "over() returned %d items, and the limit is %d", len(items), w.MapItems).
				WithHint("work in batches, or raise the worker's --max-map-items")
		}
		return nil
	}
	list, err := w.call(ctx, p, "over", input, "fn.failed", check)
	if err != nil {
		return nil, err
	}
	if err := check(list); err != nil { // A list from the journal has not been checked by this worker.
		return nil, err
	}
	var items []json.RawMessage
	if err := json.Unmarshal(list.Value, &items); err != nil {
		return nil, err
	}
	defer w.keep(list.Value)()
	each := n.Children()[0]
	return w.gather(ctx, p.width, "[", len(items), "]", func(ctx context.Context, i int) ([]byte, error) {
		at := p
		at.path, at.index = fmt.Sprintf("%s[%d]", p.path, i), &i
		return w.node(ctx, each.Node, at.child(each, input, i), items[i])
	})
}

// ignored is any JSON value, and takes no memory.
type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// keep charges the run for values that wait for a later node, and for the garbage that Go allows beside them.
func (w *walker) keep(values ...json.RawMessage) (release func()) {
	return w.Hold(2 * jsonvalue.RawBytes(values))
}

// gather runs n branches, and joins what they give. It fails as soon as that is too much.
func (w *walker) gather(ctx context.Context, width int, open string, n int, end string, branch func(context.Context, int) ([]byte, error)) (json.RawMessage, error) {
	parts, releases := make([][]byte, n), make([]func(), n)
	defer func() {
		for _, release := range releases {
			if release != nil {
				release()
			}
		}
	}()
	var size atomic.Int64
	err := w.fan(ctx, n, width, func(ctx context.Context, i int) (err error) {
		if parts[i], err = branch(ctx, i); err != nil {
			return err
		}
		releases[i] = w.keep(parts[i])
		if size.Add(int64(len(parts[i]))) > declarative.MaxValueBytes {
			return failure.New(fault.LimitExceeded, "the outputs together are over the limit of 25 MiB of JSON").
				WithHint("write them to files in the workspace, and return the paths")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	all := slices.Concat([]byte(open), bytes.Join(parts, []byte(",")), []byte(end))
	if jsonsize.Of(all).Depth > declarative.MaxValueDepth {
		return nil, declarative.TooDeep("the outputs together are")
	}
	return all, nil
}

// fan runs n branches. Unless width is 0, no more than so many are under way, counting those that wait.
func (w *walker) fan(ctx context.Context, n, width int, run func(context.Context, int) error) error {
	if width == 0 {
		return w.Branches.Fan(ctx, n, w.Concurrency, run)
	}
	var taken atomic.Int64
	var failed atomic.Bool
	return w.Branches.Fan(ctx, min(n, width), w.Concurrency, func(ctx context.Context, _ int) error {
		for i := int(taken.Add(1)) - 1; i < n && !failed.Load(); i = int(taken.Add(1)) - 1 {
			if err := run(ctx, i); err != nil {
				failed.Store(true)
				return err
			}
		}
		return nil
	})
}
