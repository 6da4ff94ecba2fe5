// Package declarative runs one turn of a declarative workflow: its agents, tools,
// hooks and functions. Package flow walks the graph that connects them.
//
// Every attempt starts from the root. Whatever has an effect or could come out
// differently (a model call, a tool, a hook, a function, a pause) has an entry in
// the journal, named by where in the walk it lies, and is taken from there if an
// earlier attempt finished it. So the journal is all of a turn's state, and a
// turn that only waits can give up its process.
package declarative

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// Limits are the operator's.
type Limits struct {
	Concurrency, MapItems, LoopIterations int
}

// Config is what one attempt's Runtime works with. Every field is required.
type Config struct {
	Limits
	// Memory is the run's limit, in bytes.
	Memory    int64
	LongSleep time.Duration
	// ParkAfter is how long a turn that only waits keeps its process, if it MayPark.
	ParkAfter  time.Duration
	MayPark    bool
	Definition *definition.Definition
	Assignment *runnerv1.Assignment
	Team       *agent.Team
	// Program calls one of the program's operations, and aborts it if ctx ends.
	Program func(context.Context, *hostv1.ToolCall) (*hostv1.ToolResult, error)
	// Ask asks the runner about a gate, once.
	Ask func(context.Context, *runnerv1.AskRequest) (*runnerv1.AskResponse, error)
	// OnPark is called before the waits are given up.
	OnPark    func()
	Workspace *workspace.Workspace
	// Cells, Dirs and Egress make the cell of a sandbox().
	Cells  sandbox.Sandbox
	Dirs   sandbox.Dirs
	Egress *egress.Rules
	// Inspect, if set, returns what serves that cell's connections.
	Inspect func(sandbox.Way, sandbox.Cell) sandbox.Broker
	// Limit holds that cell to its resources, until end is called.
	Limit func(context.Context, sandbox.Cell, descriptor.Resources) (end func(), err error)
	// PackageDir is where the run's processes see the package.
	PackageDir string
}

// Walk takes a flow from its input to its output.
type Walk func(ctx context.Context, rt *Runtime, input json.RawMessage) (json.RawMessage, error)

// Runtime serves one attempt.
type Runtime struct {
	Config
	Branches    *branches.Group
	TimedWrites *TimedWrites
	// alive ends with the attempt, and not with a branch.
	alive   context.Context
	pauses  *toolcall.Pauses
	session sessionState
	files   files
	box     *box
	servers servers
	// traits holds what the program has said of its tools and agents, and schemas the compiled ones.
	traits, schemas sync.Map
	// running holds, by ID, the calls whose tools the program is running.
	running    sync.Map
	arguments  *semaphore.Weighted
	toldOfJobs sync.Once
}

// New returns a Runtime, whose Run may be called once.
func New(c Config) *Runtime {
	rt := &Runtime{Config: c}
	rt.arguments = semaphore.NewWeighted(rt.argumentBytes())
	rt.files.team, rt.files.workspace, rt.servers.rt = c.Team, c.Workspace, rt
	return rt
}

// Run returns the attempt's outcome. An error is no fault of the workflow's.
func (rt *Runtime) Run(ctx context.Context, walk Walk) (*runnerv1.Outcome, error) {
	rt.alive, rt.TimedWrites = ctx, newTimedWrites(rt.Team.Journal)
	unparked, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	rt.Branches = branches.New(branches.Config{
		Waits: rt.Team.Waits, Budget: rt.Team.Budget, Seats: rt.Concurrency,
		BeforeWait: rt.files.keep, // Hooks and functions may have written some.
		ParkAfter:  rt.ParkAfter, CanPark: rt.canPark, Park: func() {
			rt.OnPark()
			stop(branches.ErrParked)
		},
	})
	rt.pauses = &toolcall.Pauses{Run: rt.Assignment, Branches: rt.Branches, Ask: rt.Ask, LongSleep: rt.LongSleep}
	output, err := rt.runRoot(unparked, walk)
	rt.box.close()
	rt.servers.close()

	outcome := &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: string(output)}}
	parked, failed := rt.Branches.Parked(), failure.Of(err)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case parked != nil:
		rt.files.handOver(ctx)
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: parked}}, nil
	case failed != nil:
		outcome.Kind = &runnerv1.Outcome_Failure{Failure: failed.Proto()}
	case err != nil:
		return nil, err
	case rt.Assignment.GetTurn() != nil:
		outcome.SessionState = rt.session.stored()
	}
	if rt.Assignment.GetTurn() != nil {
		outcome.Mcp = rt.servers.found
	}
	return outcome, nil
}

func (rt *Runtime) runRoot(ctx context.Context, walk Walk) (_ json.RawMessage, err error) {
	if err := rt.session.load(rt.Assignment.GetTurn().GetState()); err != nil {
		return nil, err
	}
	if err := rt.files.restore(ctx); err != nil {
		return nil, err
	}
	if rt.box, err = rt.newBox(ctx); err != nil {
		return nil, err
	}
	if err := rt.servers.pin(ctx); err != nil {
		return nil, err
	}
	input := jsonvalue.OrNull(json.RawMessage(rt.Assignment.GetInputJson()))
	if jsonsize.Of(input).Depth > MaxValueDepth {
		return nil, TooDeep("the input is")
	}
	if root := rt.Definition.Agent; root != nil {
		return rt.RunAgent(ctx, AgentNode{Manifest: root, Path: root.ID, Replies: true}, input)
	}
	return walk(ctx, rt, input)
}

// canPark reports whether another attempt, on any worker, would get as far as this one.
func (rt *Runtime) canPark() bool {
	if rt.Team.HasJobs() {
		rt.toldOfJobs.Do(func() {
			rt.Team.Emit(report.Notice("NOT_PARKED", "The turn keeps its process while it waits, as an agent's background job would be lost."))
		})
		return false
	}
	return rt.MayPark && rt.Team.Journal.Whole() && !rt.files.stranded.Load() && !rt.Team.Sessions.Any()
}

// Open returns an entry of the run's journal.
func (rt *Runtime) Open(kind string, name ...string) *facts.Entry {
	return facts.Open(rt.Team.Journal, kind, name...)
}

// Mask returns a value with its secrets masked.
func (rt *Runtime) Mask(value json.RawMessage) json.RawMessage { return rt.Team.Mask.Value(value) }

func (rt *Runtime) info() json.RawMessage {
	return json.RawMessage(rt.Assignment.GetTurn().GetInfoJson())
}
