// Package flow interprets declarative agents and flows.
//
// Every attempt walks the definition from its root. Whatever has an effect or
// could come out differently (a model call, a tool, a hook, a function, a pause)
// has an entry in the journal, named by where in the walk it lies, and is taken
// from there if an earlier attempt finished it. So the journal is all of a
// turn's state, and a turn that only waits can give up its process.
package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// Limits are the operator's.
type Limits struct {
	Concurrency, MapItems, LoopIterations int
	// ParkAfter is how long a turn that only waits keeps its process.
	ParkAfter time.Duration
}

// Config is what one attempt's interpreter works with. Every field is required.
type Config struct {
	Limits
	LongSleep  time.Duration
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
	// PackageDir is where the run's processes see the package.
	PackageDir string
}

// Interpreter runs one turn of a definition.
type Interpreter struct {
	Config
	// alive ends with the attempt, and not with a branch.
	alive   context.Context
	session sessionState
	files   files
	box     *box
	servers servers
	parking parking
	// seats holds a token for each tool node and each model call that is at work.
	seats chan struct{}
	nodes atomic.Int64
	// traits holds what the program has said of its tools and agents, and schemas the compiled ones.
	traits, schemas sync.Map
	// running holds, by ID, the invocations that the program is at.
	running sync.Map
}

// New returns an Interpreter, whose Run may be called once.
func New(c Config) *Interpreter {
	in := &Interpreter{Config: c, seats: make(chan struct{}, c.Concurrency)}
	in.files.team, in.files.workspace, in.servers.in = c.Team, c.Workspace, in
	return in
}

// Run returns the attempt's outcome. An error is no fault of the workflow's.
func (in *Interpreter) Run(ctx context.Context) (*runnerv1.Outcome, error) {
	in.alive = ctx
	walk, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	in.parking.begin(in.ParkAfter, in.canPark, func() {
		in.OnPark()
		stop(errParked)
	})
	output, err := in.walk(walk)
	parked := in.parking.end()
	in.box.close()
	in.servers.close()

	outcome := &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: string(output)}}
	switch f := failureOf(err); {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case parked != nil:
		in.files.handOver(ctx)
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: parked}}, nil
	case f != nil:
		outcome.Kind = &runnerv1.Outcome_Failure{Failure: f.proto()}
	case err != nil:
		return nil, err
	case in.Assignment.GetTurn() != nil:
		outcome.SessionState = in.session.stored()
	}
	if in.Assignment.GetTurn() != nil {
		outcome.Mcp = in.servers.found
	}
	return outcome, nil
}

var errParked = errors.New("the turn waits without a process")

func (in *Interpreter) walk(ctx context.Context) (_ json.RawMessage, err error) {
	if err := cmp.Or(in.session.load(in.Assignment.GetTurn().GetState()), in.files.restore(ctx)); err != nil {
		return nil, err
	}
	if in.box, err = in.newBox(ctx); err != nil {
		return nil, err
	}
	if err := in.servers.pin(ctx); err != nil {
		return nil, err
	}
	d, input := in.Definition, orNull(json.RawMessage(in.Assignment.GetInputJson()))
	if jsonsize.Of(input).Depth > maxValueDepth {
		return nil, tooDeep("the input is")
	}
	if d.Agent != nil {
		return in.turn(ctx, speaker{manifest: d.Agent, path: d.Agent.ID, thread: in.session.thread(d.Agent.ID)}, input)
	}
	return in.node(ctx, d.Flow.Root, place{path: d.Flow.ID, at: []any{}, input: input}, input)
}

// canPark reports whether another attempt, on any worker, would get as far as this one.
func (in *Interpreter) canPark() bool {
	return in.Team.Journal.Whole() && !in.files.stranded.Load() && !in.Team.Sessions.Any()
}

// seat waits until the flow may do one more thing at once, and its budget allows that.
// No seat is held while a person is asked, so that all branches come to wait, and the turn can be parked.
func (in *Interpreter) seat(ctx context.Context) (leave func(), err error) {
	for {
		select {
		case in.seats <- struct{}{}:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if in.Team.Budget.Allows() {
			return func() { <-in.seats }, nil
		}
		<-in.seats
		if err := in.checkBudget(ctx); err != nil {
			return nil, err
		}
	}
}

func (in *Interpreter) checkBudget(ctx context.Context) error {
	return in.Team.Budget.CheckWith(ctx, func(ctx context.Context, entry string, fn func() error) error {
		return in.idle(ctx, wait.Human, waiting{gate: entry}, fn)
	})
}

func (in *Interpreter) info() json.RawMessage {
	return json.RawMessage(in.Assignment.GetTurn().GetInfoJson())
}
