package declarative

import (
	"context"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/pauses"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
)

// box is a sandbox(): a cell beside the program's, around the same workspace,
// with a network of its own. It is nil for a workflow that has none.
type box struct {
	rt      *Runtime
	options *definition.Sandbox
	way     sandbox.Way
	// offered are the tools that agents get. Each starts the cell if need be, and calls its twin in working.
	offered toolcall.Toolset

	// serial is held by the call at work, and guards the rest.
	serial   chan struct{}
	cell     sandbox.Cell
	unlimit  func()
	working  []tools.Tool
	stopIdle func() bool
	calls    int
	warned   bool
}

func (rt *Runtime) newBox(ctx context.Context) (_ *box, err error) {
	b := &box{rt: rt, options: rt.Definition.Sandbox(), serial: make(chan struct{}, 1)}
	if b.options == nil {
		return nil, nil
	}
	if b.way, err = rt.Egress.ForSandbox(b.options.Egress()); err != nil {
		return nil, err
	}
	selected, err := builtin.Select(rt.Team.Tools, "", definition.SandboxTools)
	if err != nil {
		return nil, err
	}
	for _, tool := range selected {
		tool.Run = func(ctx context.Context, call tools.Call) (tools.Result, error) { return b.use(ctx, tool.Name, call) }
		b.offered.Add(tool)
	}
	if b.options.Network == nil && b.options.Resources.Resources == (descriptor.Resources{}) {
		return b, nil
	}
	return b, b.start(ctx) // What cannot be enforced is refused before any model is paid.
}

func (b *box) start(ctx context.Context) (err error) {
	b.cell, err = b.rt.Cells.Isolate(ctx, b.rt.Dirs)
	switch {
	case !fault.Is(err, fault.Unsupported):
	case b.options.Network != nil:
		return fault.New(fault.Unsupported, "this worker cannot enforce the sandbox's network: %s", fault.From(err).Message).WithHint("%s", fault.From(err).Hint)
	default:
		if !b.warned {
			b.rt.Team.Emit(report.Notice("SANDBOX_NETWORK", "The sandbox is not held to the preset \"dev\", and reaches what an agent's commands do: %s.", fault.From(err).Message))
		}
		b.warned, b.way = true, b.rt.Egress
		b.cell, err = b.rt.Cells.Open(b.rt.Dirs)
	}
	if err != nil {
		b.cell = nil
		return err
	}
	if b.unlimit, err = b.rt.Limit(b.rt.alive, b.cell, b.options.Resources.Resources); err != nil {
		_ = b.cell.Close() // It has started no command.
		b.cell = nil
		return err
	}
	var inspect sandbox.Broker
	if b.rt.Inspect != nil {
		inspect = b.rt.Inspect(b.way, b.cell)
	}
	b.cell.Route(b.way, inspect)
	env := b.rt.Team.Tools
	env.Cell = b.cell
	b.working, err = builtin.Select(env, "", definition.SandboxTools)
	return err
}

func (b *box) use(ctx context.Context, name string, call tools.Call) (tools.Result, error) {
	if b == nil || !slices.Contains(definition.SandboxTools, name) {
		return tools.Result{}, fault.New(fault.Validation, "the workflow has no sandbox with a tool %.64q", name).WithHint("give an agent sandbox()")
	}
	select {
	case b.serial <- struct{}{}:
		defer func() { <-b.serial }()
	case <-ctx.Done():
		return tools.Result{}, context.Cause(ctx)
	}
	if b.calls++; b.cell == nil {
		if err := b.start(ctx); err != nil {
			return tools.Result{}, err
		}
	}
	defer b.watchIdle(pauses.Of(ctx), 0)
	result, err := b.working[slices.IndexFunc(b.working, func(t tools.Tool) bool { return t.Name == name })].Run(ctx, call)
	if err != nil && ctx.Err() == nil {
		err = failure.New("tool.execution-failed", "%v", err)
	}
	return result, err
}

// jobsLook is how often, at most, a box that is idle but for a background job looks again.
const jobsLook = time.Second

func (b *box) watchIdle(clock *pauses.Clock, atLeast time.Duration) {
	if b.stopIdle != nil {
		b.stopIdle()
	}
	calls := b.calls
	b.stopIdle = clock.AfterFunc(max(b.options.IdleAfter(), atLeast), func() {
		b.stop(func() bool {
			if b.calls == calls && b.rt.Team.HasJobs() { // The agent may be waiting for a person.
				b.watchIdle(clock, jobsLook)
				return false
			}
			return b.calls == calls
		})
	})
}

func (b *box) stop(due func() bool) {
	b.serial <- struct{}{}
	defer func() { <-b.serial }()
	if b.cell != nil && due() {
		if _ = b.cell.Close(); b.stopIdle != nil { // The removal of the run's directories reports what would not die.
			b.stopIdle()
		}
		b.unlimit()
		b.cell = nil
	}
}

func (b *box) close() {
	if b != nil {
		b.stop(func() bool { return true })
	}
}
