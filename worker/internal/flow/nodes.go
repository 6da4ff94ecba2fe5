package flow

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// maxNodes bounds a turn, as Maps and Loops multiply when they are nested.
const maxNodes = 100_000

// place is where a node runs.
type place struct {
	path string
	// scope tells this run of the node from every other in the turn.
	scope string
	at    []any
	// What a slot's input() gets, beside the value.
	input   json.RawMessage
	results map[string]json.RawMessage
	index   *int
	// variant stands in for the agent that a Loop runs. A verifier remembers nothing.
	variant  *definition.Agent
	verifier bool
}

// child is the place of a builder's child. input is the builder's.
func (p place) child(c definition.Child, input json.RawMessage, round int) place {
	return place{
		path: p.path + "/" + c.Part, scope: journal.Hash(p.scope, c.Part, fmt.Sprint(round)), at: slices.Concat(p.at, c.At),
		input: input, results: p.results, index: p.index,
	}
}

func (in *Interpreter) node(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (output json.RawMessage, err error) {
	if in.nodes.Add(1) > maxNodes {
		return nil, fail("workflow.too-many-nodes", "the turn has run %d nodes, which is the limit", maxNodes).hint("split the work over several runs")
	}
	e := in.open(kindNode, p.scope)
	if e.ended == nil {
		in.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_NodeStarted{NodeStarted: &runnerv1.NodeStarted{Path: p.path, Kind: n.Inner().Kind()}}})
	}
	output, err = in.enter(ctx, n, p, value)
	ended := &runnerv1.NodeEnded{Path: p.path}
	switch f := failureOf(err); {
	case ctx.Err() != nil && f == nil && err != nil:
		if err = context.Cause(ctx); !errors.Is(err, errSibling) {
			return nil, err // The node may go on in another attempt.
		}
		ended.Error = fault.From(err).Proto()
	case f != nil:
		if err = f; f.Path == "" {
			f.Path = p.path
		}
		ended.Error = f.proto()
	case err != nil || e.ended != nil:
		return output, err
	}
	if in.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_NodeEnded{NodeEnded: ended}}); err == nil {
		e.end(new(outcome))
	}
	return output, err
}

func (in *Interpreter) enter(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	switch n.Kind() {
	case definition.KindSlot:
		return in.slot(ctx, n, p, value)
	case definition.KindAgent:
		return in.agentNode(ctx, n, p, value)
	case definition.KindTool:
		return in.toolNode(ctx, in.programTool(*n.Tool, address{At: p.at}), p, value)
	case definition.KindFunction:
		return in.toolNode(ctx, in.verifyTool(p), p, value)
	}
	return in.builder(ctx, n, p, value)
}

// call runs one of a builder's or a slot's own functions.
func (in *Interpreter) call(ctx context.Context, p place, name string, argument json.RawMessage, code string, accept func(*outcome) error) (*outcome, error) {
	return in.function(ctx, "call", p.scope, request{address: address{At: p.at, Fn: name}, Input: argument}, code, accept)
}

func (in *Interpreter) slot(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	if n.Slot.Input.Fn {
		args := object{"value": value, "input": p.input, "results": p.results}
		if p.results == nil {
			args["results"] = object{}
		}
		if p.index != nil {
			args["index"] = *p.index
		}
		computed, err := in.call(ctx, p, "input", encode(args), "fn.failed", nil)
		if err != nil {
			return nil, err
		}
		value = computed.Value
	}
	inner := n.Children()[0]
	p.at, p.scope = slices.Concat(p.at, inner.At), journal.Hash(p.scope, "slot")
	return in.enter(ctx, inner.Node, p, value)
}

func (in *Interpreter) agentNode(ctx context.Context, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	s := speaker{manifest: in.Definition.Agents[n.Agent], address: address{Agent: n.Agent}, path: p.path, scope: p.scope, thread: newThread()}
	if p.variant != nil {
		s.manifest = p.variant
	}
	if p.verifier {
		s.accept = checkVerdict
		return in.turn(ctx, s, value)
	}
	s.thread = in.session.thread(p.path)
	output, err := in.turn(ctx, s, value)
	return output, recode(err, "agent.failed")
}

func (in *Interpreter) toolNode(ctx context.Context, t *tool, p place, value json.RawMessage) (json.RawMessage, error) {
	own := in.session.thread("")
	c := &invocation{in: in, tool: t, entry: in.open(kindTool, p.scope, string(in.mask(value))), input: value, path: p.path, stepID: p.scope, thread: own}
	o, err := c.settle(ctx)
	switch {
	case err != nil:
		return nil, err
	case o.Error != nil:
		return nil, o.Error
	case o.Denied != "":
		return nil, fail("tool.denied", "%s was denied: %s", t.Name, o.Denied)
	}
	own.write(o.State, o.position)
	return o.Value, nil
}

func (in *Interpreter) chain(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (value json.RawMessage, err error) {
	value, p.results = input, map[string]json.RawMessage{}
	for _, step := range n.Children() {
		if value, err = in.node(ctx, step.Node, p.child(step, input, 0), value); err != nil {
			return nil, err
		}
		p.results = maps.Clone(p.results)
		p.results[step.Part] = value
	}
	return value, nil
}

func (in *Interpreter) choose(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	cases := n.Children()
	find := func(o *outcome) (definition.Child, error) {
		var key *string
		if json.Unmarshal(o.Value, &key) != nil || key == nil {
			return definition.Child{}, fail("fn.failed", "on() must return a string, and returned %.200s", o.Value)
		}
		// The default comes last.
		if i := slices.IndexFunc(cases, func(c definition.Child) bool { return c.Key == *key || c.Key == "default" }); i >= 0 {
			return cases[i], nil
		}
		return definition.Child{}, fail("switch.no-match", "on() returned %.200q, which is no case", *key).hint("add that case, or a default")
	}
	key, err := in.call(ctx, p, "on", input, "fn.failed", accepting(find))
	if err != nil {
		return nil, err
	}
	chosen, err := find(key)
	if err != nil {
		return nil, err
	}
	return in.node(ctx, chosen.Node, p.child(chosen, input, 0), input)
}

// accepting turns what reads an outcome into what checks it.
func accepting[T any](read func(*outcome) (T, error)) func(*outcome) error {
	return func(o *outcome) error {
		_, err := read(o)
		return err
	}
}

func (in *Interpreter) parallel(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	branches := n.Children()
	fields := make([][]byte, len(branches))
	err := in.fan(ctx, len(branches), in.Concurrency, func(ctx context.Context, i int) error {
		output, err := in.node(ctx, branches[i].Node, p.child(branches[i], input, 0), input)
		fields[i] = slices.Concat(encode(branches[i].Key), []byte(":"), output)
		return err
	})
	return joined("{", fields, "}", err)
}

func (in *Interpreter) each(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	read := func(o *outcome) (items []json.RawMessage, _ error) {
		if json.Unmarshal(o.Value, &items) != nil || items == nil {
			return nil, fail("map.not-a-list", "over() must return an array, and returned %.200s", o.Value)
		} else if len(items) > in.MapItems {
			return nil, fail("map.too-many-items", "over() returned %d items, and the limit is %d", len(items), in.MapItems).
				hint("work in batches, or raise the worker's --max-map-items")
		}
		return items, nil
	}
	list, err := in.call(ctx, p, "over", input, "fn.failed", accepting(read))
	if err != nil {
		return nil, err
	}
	items, err := read(list)
	if err != nil {
		return nil, err
	}
	each, outputs := n.Children()[0], make([][]byte, len(items))
	err = in.fan(ctx, len(items), in.Concurrency, func(ctx context.Context, i int) (err error) {
		at := p
		at.path, at.index = fmt.Sprintf("%s[%d]", p.path, i), &i
		outputs[i], err = in.node(ctx, each.Node, at.child(each, input, i), items[i])
		return err
	})
	return joined("[", outputs, "]", err)
}

func joined(open string, parts [][]byte, end string, err error) (json.RawMessage, error) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if err != nil {
		return nil, err
	} else if size > maxValueBytes {
		return nil, fail(fault.LimitExceeded, "the outputs are %d bytes of JSON together, and the limit is 25 MiB", size).
			hint("write them to files in the workspace, and return the paths")
	}
	all := slices.Concat([]byte(open), bytes.Join(parts, []byte(",")), []byte(end))
	if jsonsize.Of(all).Depth > maxValueDepth {
		return nil, tooDeep("the outputs together are")
	}
	return all, nil
}
