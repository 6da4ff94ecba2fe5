// Package program serves one running program: it starts it, reads its messages
// and answers its calls, until the program ends.
//
// The program is not trusted, so all that it says is checked. One goroutine
// reads its messages, and accepts each call in the order in which it was made.
// To add a call, give it a message in proto/trestle/host, a file here, and a
// case in accept.
package program

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/console"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/report"
)

var (
	// ErrCancelled tells the program to clean up, when it is the cause of the end of the context of Serve.
	ErrCancelled = fault.New(fault.Cancelled, "the run was cancelled")
	// ErrEnded ends the calls that a program leaves open.
	ErrEnded = fault.New(fault.Cancelled, "the program has ended")
)

// Program is the worker's side of a running program.
type Program struct {
	Config
	console        *console.Console
	stdout, stderr *console.Writer
	phases         atomic.Uint32
	// loggedPhases counts those that the program had entered when it was parked.
	loggedPhases uint32
	// attempt is its context.attempt. To a program, a wake is no new one.
	attempt uint32

	calls sync.WaitGroup
	// openCalls counts the SDK's calls, openEffects those that the program runs itself, and blocked those that hold it up.
	openCalls, openEffects, blocked atomic.Int32
	// callbacks holds what takes each result that the program owes, by the ID of the request.
	callbacks    sync.Map
	lastCallback atomic.Uint32
	// tries holds, by scope, each function of the program's that runs in a try. Its calls may outlast it, so none is removed.
	tries sync.Map
	// toolStarts is shared by the starts of inline tools, so that none falls within the reading of a checkpoint.
	toolStarts sync.RWMutex

	tape *journal.Entry
	// readAnew says that the program has read more than its tapes held.
	readAnew       bool
	firedTimers    map[string]bool
	dueTimers      timerQueue
	overdue        overdue
	printed        printedLines
	failedBranches failedBranches
	tags           runTags
	failures       failures
	unrecorded     unrecordedEffects
	servers        servers
	background     background
	connects       connects
	effectEvents   atomic.Int64

	// probe takes the answer to the probe that is under way.
	probe atomic.Pointer[func(*hostv1.Alive) error]
	// unreplayed names the first of the program's functions that has run, and that a replay would skip.
	unreplayed atomic.Pointer[string]

	shells  chan struct{} // holds a token for each running shell()
	outputs *semaphore.Weighted
	heap    heapWatch
	uploads uploads
	minted  minted
	// runtime is set once a declarative workflow has offered its definition, and decided when that has run.
	runtime *declarative.Runtime
	decided atomic.Pointer[runnerv1.Outcome]
}

// New returns a Program that does nothing until Start is called.
func New(c Config) *Program {
	log := console.New(c.Mask, c.Emit)
	p := &Program{
		Config: c, console: log, stdout: log.Writer("stdout"), stderr: log.Writer("stderr"),
		outputs: semaphore.NewWeighted(outputBytes), shells: make(chan struct{}, maxShells), firedTimers: map[string]bool{},
		printed: printedLines{before: map[string]int{}}, servers: servers{cell: c.Process.Cell, looking: rate.Sometimes{Interval: 100 * time.Millisecond}},
		unrecorded: unrecordedEffects{noted: map[string]journal.Stored{}}, connects: connects{commands: map[string]*journalv1.Outcome{}},
	}
	p.attempt = c.Assignment.GetAttempt()
	if p.continues() {
		p.attempt = cmp.Or(c.Journal.Standing().GetAttempt(), p.attempt)
	}
	log.Once = p.logOnce
	// On a goroutine, since whoever reads the program's messages must not wait for it to read.
	c.Taint.OnMark = func() { go p.send(new(hostv1.WorkerMessage)) }
	if !c.Assignment.GetDeclarative() {
		c.Checkpoints.Still = p.still
	}
	return p
}

// Start hands the waiting process its attempt, once a person has settled any doubt about earlier ones.
func (p *Program) Start(ctx context.Context) error {
	as, inside, env := p.Assignment, p.Process.Cell.Inside(), maps.Clone(p.Process.Env)
	maps.Copy(env, p.Env)
	start := &hostv1.Start{
		Bundle: filepath.Join(inside.Package(), archive.BundleFile), WorkspaceDir: inside.Workspace,
		Env: env, InputJson: as.GetInputJson(), RequestBody: as.GetRequestBody(), ApiUrl: as.GetApiUrl(),
		RunId: as.GetRunId(), OrgId: as.GetOrgId(), Attempt: p.attempt,
		WorkflowId: as.GetWorkflowId(), WorkflowVersion: as.GetWorkflowVersion(),
		EnvironmentId: as.GetEnvironmentId(), Environment: as.GetEnvironment(),
		TriggerJson: as.GetTriggerJson(), ActorJson: as.GetActorJson(), Declarative: as.GetDeclarative(),
		SecretVariables: Withheld(p.Env, p.SafeEnv, nil), Tags: as.GetTags(),
	}
	p.failures.load(p.Journal, as)
	if err := p.resume(ctx, start); err != nil {
		return err
	}
	if err := p.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Start{Start: start}, AgentWrote: p.Taint.Marked()}); err != nil {
		return fault.New(fault.Crashed, "the program's process ended before it could start: %v", err)
	}
	return nil
}

// Serve answers the program until it ends, and returns when its processes are
// stopped and its last events are queued.
func (p *Program) Serve(wanted context.Context) (*runnerv1.Outcome, error) {
	p.heap.Writer = p.console.Writer("stderr")
	p.Process.CopyOutput(wanted, p.console.Writer("stdout"), &p.heap)
	calls, endCalls := context.WithCancelCause(wanted)
	stop := context.AfterFunc(wanted, func() {
		// A run that is only moving to another worker must not clean up as if cancelled.
		if errors.Is(context.Cause(wanted), ErrCancelled) {
			p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Cancel{Cancel: &hostv1.Cancel{}}})
		}
	})
	defer func() {
		stop()
		endCalls(ErrEnded)
		_ = p.Process.Kill() // Close reports a failure.
		p.calls.Wait()
		p.uploads.discard()
		p.Process.AwaitOutput()
		p.console.Flush()
	}()
	for {
		p.AwaitRoom()
		message, err := p.Process.Receive()
		if errors.Is(err, io.EOF) {
			// Before crash kills the commands, or their ends would be recorded as results.
			endCalls(ErrEnded)
			return nil, p.crash()
		} else if err != nil {
			return nil, err
		}
		if outcome, err := p.handle(calls, message); outcome != nil || err != nil {
			return outcome, err
		}
	}
}

func (p *Program) handle(ctx context.Context, message *hostv1.ProgramMessage) (*runnerv1.Outcome, error) {
	invalid := node.Check(message)
	if call := message.GetCall(); call != nil {
		return nil, p.begin(ctx, call, invalid)
	} else if invalid != nil {
		return nil, node.Violation("a message that breaks its rules (" + invalid.Error() + ")")
	}
	switch kind := message.GetKind().(type) {
	case *hostv1.ProgramMessage_Print:
		to := p.stdout
		if kind.Print.GetStderr() {
			to = p.stderr
		}
		to.WriteIn(kind.Print.Scope, kind.Print.GetData())
	case *hostv1.ProgramMessage_Tape:
		p.recordTape(kind.Tape)
	case *hostv1.ProgramMessage_Phase:
		if number := p.phases.Add(1); number > p.loggedPhases {
			p.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Phase{Phase: &runnerv1.Phase{
				Id: cmp.Or(kind.Phase.GetId(), fmt.Sprintf("phase-%d", number)), Name: kind.Phase.GetName(),
			}}})
		}
	case *hostv1.ProgramMessage_Alive:
		if heard := p.probe.Swap(nil); heard != nil {
			return nil, (*heard)(kind.Alive)
		}
	case *hostv1.ProgramMessage_BranchFailed:
		p.reportBranch(kind.BranchFailed)
	case *hostv1.ProgramMessage_Tag:
		p.tag(kind.Tag)
	case *hostv1.ProgramMessage_ToolResult:
		p.deliver(kind.ToolResult)
	case *hostv1.ProgramMessage_BodyPart:
		p.receivePart(kind.BodyPart)
	case *hostv1.ProgramMessage_Quiet:
		p.Journal.Quiet(kind.Quiet.GetTurn())
	case *hostv1.ProgramMessage_Finish:
		if decided := p.decided.Load(); decided != nil {
			return decided, nil
		}
		if err := p.holdToSchema(kind.Finish); err != nil {
			return nil, err
		}
		p.OnEnd(&journalv1.Standing{Attempt: p.attempt}, kind.Finish.GetFailure() == nil)
		return finished(kind.Finish)
	}
	return nil, nil
}

func finished(finish *hostv1.Finish) (*runnerv1.Outcome, error) {
	if f := finish.GetFailure(); f != nil {
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: &apiv1.Error{
			Code: f.GetCode(), Message: f.GetMessage(), Hint: f.GetHint(), Stack: f.GetStack(), Fatal: f.GetFatal(), Violations: f.GetViolations(),
		}}}, nil
	}
	output := finish.GetOutputJson()
	if output != "" && !json.Valid([]byte(output)) {
		return nil, fault.New(fault.Validation, "the program's output is not JSON, or is nested over 10,000 deep")
	}
	return &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: output}}, nil
}

func (p *Program) crash() error {
	code, exited := p.Process.ExitCode()
	_ = p.Process.Kill() // Close reports a failure.
	p.Process.AwaitOutput()
	switch signal := syscall.Signal(code - 128); {
	case signal == syscall.SIGABRT && p.heap.full.Load():
		return fault.New(fault.OutOfMemory, "the program's JavaScript heap is full").
			WithHint("keep less in variables, or raise it with NODE_OPTIONS=--max-old-space-size=MiB in the descriptor's env, within resources.memory")
	case !exited:
		return fault.New(fault.Crashed, "the program closed its channel to the worker").WithHint("leave descriptors 3 and 4 open")
	case signal == syscall.SIGKILL || signal == syscall.SIGABRT:
		return fault.New(fault.Crashed, "the program's process ended with exit code %d (%s)", code, signal).
			WithHint("it may have run out of memory; see the run's log")
	}
	return fault.New(fault.Crashed, "the program's process exited with code %d before it finished", code).
		WithHint("end a run by returning or throwing, not with process.exit(); see the run's log")
}

func (p *Program) notice(code, format string, args ...any) {
	p.Emit(report.Notice(code, format, args...))
}

// send ignores a failure, since Serve notices a dead process.
func (p *Program) send(message *hostv1.WorkerMessage) {
	message.AgentWrote = p.Taint.Marked()
	_ = p.Process.Send(message)
}
