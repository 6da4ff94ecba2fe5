package program

import (
	"cmp"
	"context"
	"slices"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	restLook = 5 * time.Millisecond
	// stuckAfter allows for work that Node does not list, such as hashing on a thread.
	stuckAfter = 500 * time.Millisecond
)

// Probe asks the program what it has going on. If then is not nil, it is called with the answer before any
// further message is read, and its error ends Serve. Only one probe may be under way.
func (p *Program) Probe(ctx context.Context, then func(*hostv1.Alive) error) (*hostv1.Alive, error) {
	answered := make(chan *hostv1.Alive, 1)
	heard := func(alive *hostv1.Alive) (err error) {
		if then != nil {
			err = then(alive)
		}
		answered <- alive
		return err
	}
	p.probe.Store(&heard)
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Probe{Probe: true}})
	select {
	case alive := <-answered:
		return alive, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Holds names something that the program has said is alive, or that the worker sees is, or is empty.
func (p *Program) Holds(alive *hostv1.Alive) string {
	switch holds := cmp.Or(p.Team.Holds(), p.Mask.Text(alive.GetHolds())); {
	case holds != "":
		return holds
	case !p.Process.Cell.ProgramIsAlone():
		return "a process in the background"
	case len(p.Process.Cell.Ports()) > 0:
		return "a server that listens"
	}
	return ""
}

// HasEffectsOpen reports whether a request, a child process or a timer awaits its answer.
func (p *Program) HasEffectsOpen() bool { return p.openEffects.Load() > 0 }

// Unreplayed names a function of the program's that has run in this attempt, and that a replay would skip, or is empty.
func (p *Program) Unreplayed() string { return *cmp.Or(p.unreplayed.Load(), new("")) }

// Standing is the program's part of where it stands.
func (p *Program) Standing() *journalv1.Standing {
	return &journalv1.Standing{Phases: p.phases.Load(), Attempt: p.attempt, Waits: p.overdue.waits()}
}

// notingWrites wraps what waits for an inline tool. One that writes is not called again once it has returned.
func (p *Program) notingWrites(agent *hostv1.AgentCall, name string, wait func() (*hostv1.ToolResult, error)) func() (*hostv1.ToolResult, error) {
	if !slices.ContainsFunc(agent.GetTools(), func(t *hostv1.InlineTool) bool {
		return t.GetName() == name && tools.Effects(t.GetEffects()) == tools.Write
	}) {
		return wait
	}
	return func() (*hostv1.ToolResult, error) {
		defer p.unreplayed.CompareAndSwap(nil, new("the tool "+name))
		return wait()
	}
}

// continues reports whether the program must be just as an earlier attempt left it, and not merely get as far.
func (p *Program) continues() bool { return p.Offline != nil || p.Assignment.GetWoken() }

// depart holds a call that no recording can answer.
func (p *Program) depart(call *hostv1.Call, why string) work {
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return nil, p.Offline.Depart(ctx, call.GetLine(), why)
	}
}

// AwaitRest follows a program that is offline, and returns true once all of its open calls are held and arrived
// agrees. It returns false if the program can get no further, or ctx ends.
func (p *Program) AwaitRest(ctx context.Context, arrived func(*hostv1.Alive) bool) bool {
	var stuckSince time.Time
	for chore.Pause(ctx, restLook) {
		alive, resting := p.lookAtRest(ctx)
		switch held, _, _ := p.Offline.Held(); {
		case resting && arrived(alive):
			return true
		case !resting || held == 0 || alive.GetHolds() != "" || alive.GetAwaitsTimer():
			stuckSince = time.Time{}
		case stuckSince.IsZero():
			stuckSince = time.Now()
		case time.Since(stuckSince) > stuckAfter:
			return false
		}
	}
	return false
}

func (p *Program) lookAtRest(ctx context.Context) (alive *hostv1.Alive, resting bool) {
	rests := func() bool {
		held, resting, _ := p.Offline.Held()
		return resting && int(p.openCalls.Load()+p.openEffects.Load()) == held
	}
	if _, _, blocked := p.Offline.Held(); blocked {
		return nil, true
	}
	if !rests() {
		return nil, false
	}
	alive, err := p.Probe(ctx, nil)
	return alive, err == nil && rests()
}
