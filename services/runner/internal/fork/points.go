package fork

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// pointKinds has what people call the kinds of entry that are points.
var pointKinds = map[string]string{kindStep: "step", kindAgent: "agent", kindQuestion: "question", kindTurn: "agent", kindTool: "tool"}

// point is an entry from which a fork can start.
type point struct {
	*entry
	// shown has the name that is unique, and given the one that the workflow gave.
	shown *runnerv1.ForkPoint
	given string
}

// Points lists where a fork can start, in the order of the calls.
func (r *Recording) Points() []*runnerv1.ForkPoint {
	var shown []*runnerv1.ForkPoint
	for _, p := range r.points(r.inOrder()) {
		shown = append(shown, p.shown)
	}
	return shown
}

func (r *Recording) points(entries []*entry) (points []point) {
	sharing := map[string]int{}
	for _, e := range entries {
		kind := pointKinds[e.GetKind()]
		if kind == "" || e.GetKind() == kindTool && e.GetName() == "" { // That is an agent's call, and no node.
			continue
		}
		shown := &runnerv1.ForkPoint{Kind: kind, Status: e.status(), ModelCalls: uint32(len(e.modelCalls()))}
		if number := e.GetAgentNumber(); number > 0 {
			shown.AgentId = fmt.Sprint("agent-", number)
		}
		p := point{entry: e, shown: shown, given: cmp.Or(e.GetName(), shown.GetAgentId(), kind)}
		points = append(points, p)
		sharing[p.given]++
	}
	numbers, names := map[string]int{}, map[*entry]string{}
	for _, p := range points {
		name := p.given
		for taken := sharing[name] > 1; taken; taken = sharing[name] > 0 { // A workflow may itself use a name such as "try#2".
			numbers[p.given]++
			name = fmt.Sprint(p.given, "#", numbers[p.given])
		}
		p.shown.Name, names[p.entry] = name, name
	}
	for _, p := range points {
		p.shown.Within = within(names[r.enclosing(p.entry)], p.GetPath())
	}
	return points
}

func (e *entry) status() string {
	switch {
	case e.failed:
		return "failed"
	case e.end != 0:
		return "completed"
	case e.again:
		return "not recorded"
	}
	return "unfinished"
}

// modelCalls returns the last position before each of an agent's model calls.
func (e *entry) modelCalls() []int64 {
	a := e.agents[""]
	if a == nil {
		return nil
	}
	if e.resumable { // Its last call got no reply.
		return append(slices.Clone(a.asked), e.end-1)
	}
	return a.asked
}

// within describes a scope, which has "/NUMBER.INDEX" for each parallel() on the way to it.
func within(outer, scope string) string {
	var parts []string
	if outer != "" {
		parts = append(parts, outer)
	}
	for part := range strings.SplitSeq(scope, "/") {
		if _, index, isBranch := strings.Cut(part, "."); isBranch && len(parts) < maxNamed {
			parts = append(parts, fmt.Sprintf("branch %.10s", index))
		}
	}
	return strings.Join(parts, ", ")
}

// maxNamed is how many points a message names.
const maxNamed = 10

// find returns the point that a name stands for, and the number after its colon, or 0.
func find(points []point, runID, name string) (_ point, call int, err error) {
	found := named(points, name)
	if colon := strings.LastIndexByte(name, ':'); len(found) == 0 && colon > 0 {
		if n, notNumber := strconv.Atoi(name[colon+1:]); notNumber == nil {
			if name, call = name[:colon], n; n < 1 {
				return point{}, 0, fault.New(fault.Validation, "an agent's model calls count from 1, and not from %d", n).WithHint("write %s:1 for the first", name)
			}
			found = named(points, name)
		}
	}
	const hint = "`trestle runs %s --steps` lists the points"
	switch {
	case len(points) == 0:
		return point{}, 0, fault.New(fault.NotFound, "run %s has no step, agent or question to start from", runID).WithHint("start a new run")
	case len(found) == 0:
		return point{}, 0, fault.New(fault.NotFound, "run %s has no step, agent or question named %q", runID, name).WithHint(hint, runID)
	case len(found) > 1:
		var names []string
		for _, p := range found[:min(len(found), maxNamed)] {
			names = append(names, p.shown.GetName())
		}
		return point{}, 0, fault.New(fault.Validation, "run %s has %d points named %q", runID, len(found), name).
			WithHint("choose one, such as %s; "+hint, strings.Join(names, ", "), runID)
	}
	switch p := found[0]; {
	case call > 0 && p.agents == nil:
		return point{}, 0, fault.New(fault.Validation, "%q is a %s, and only an agent has model calls", name, p.shown.GetKind()).WithHint("leave out :%d", call)
	case call > max(1, len(p.modelCalls())):
		return point{}, 0, fault.New(fault.NotFound, "the agent %q has no model call %d: its recording has %d", name, call, len(p.modelCalls())).WithHint(hint, runID)
	}
	return found[0], call, nil
}

// named returns the points that have a name. One that is listed goes before an agent's ID.
func named(points []point, name string) (found []point) {
	for _, p := range points {
		if p.shown.GetName() == name {
			return []point{p}
		}
		if p.given == name || p.shown.GetAgentId() == name {
			found = append(found, p)
		}
	}
	return found
}
