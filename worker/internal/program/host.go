package program

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/worker/internal/flow"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/console"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

var (
	// ErrCancelled, as the cause of the end of Serve's context, tells the program to clean up.
	ErrCancelled = fault.New(fault.Cancelled, "the run was cancelled")
	// ErrEnded ends the calls that a program leaves open.
	ErrEnded = fault.New(fault.Cancelled, "the program has ended")
)

// Program is the worker's side of a running program.
type Program struct {
	Config
	console        *console.Console
	stdout, stderr io.Writer
	phases         int
	shells         chan struct{} // holds a token for each running shell()
	calls          sync.WaitGroup
	uploads        uploads
	minted         minted
	// interpreter is set once a declarative workflow has offered its definition, and decided when that has run.
	interpreter *flow.Interpreter
	decided     atomic.Pointer[runnerv1.Outcome]

	mu        sync.Mutex
	openCalls int
	lastTool  uint32
	openTools map[uint32]chan *hostv1.ToolResult
}

// New returns a Program that does nothing until Start is called.
func New(c Config) *Program {
	log := console.New(c.Mask, c.Emit)
	return &Program{
		Config: c, console: log, stdout: log.Writer("stdout"), stderr: log.Writer("stderr"),
		shells: make(chan struct{}, maxShells), openTools: map[uint32]chan *hostv1.ToolResult{},
	}
}

// Serve answers the program until it ends, and returns when its processes are
// stopped and its last events are queued.
func (h *Program) Serve(wanted context.Context) (*runnerv1.Outcome, error) {
	h.Process.CopyOutput(h.console.Writer("stdout"), h.console.Writer("stderr"))
	calls, endCalls := context.WithCancelCause(wanted)
	stop := context.AfterFunc(wanted, func() {
		// A run that is only moving to another worker must not clean up as if cancelled.
		if errors.Is(context.Cause(wanted), ErrCancelled) {
			_ = h.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Cancel{Cancel: &hostv1.Cancel{}}})
		}
	})
	defer func() {
		stop()
		endCalls(ErrEnded)
		h.Process.Stop()
		h.calls.Wait()
		h.uploads.discard()
		h.Process.AwaitOutput()
		h.console.Flush()
	}()
	for {
		message, err := h.Process.Receive()
		if errors.Is(err, io.EOF) {
			return nil, h.crash()
		} else if err != nil {
			return nil, err
		}
		if outcome, err := h.handle(calls, message); outcome != nil || err != nil {
			return outcome, err
		}
	}
}

func (h *Program) handle(ctx context.Context, message *hostv1.ProgramMessage) (*runnerv1.Outcome, error) {
	invalid := node.Check(message)
	if call := message.GetCall(); call != nil {
		return nil, h.begin(ctx, call, invalid)
	} else if invalid != nil {
		return nil, node.Violation("a message that breaks its rules (" + invalid.Error() + ")")
	}
	switch kind := message.GetKind().(type) {
	case *hostv1.ProgramMessage_Print:
		to := h.stdout
		if kind.Print.GetStderr() {
			to = h.stderr
		}
		_, _ = to.Write(kind.Print.GetData())
	case *hostv1.ProgramMessage_Phase:
		h.phases++
		h.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Phase{Phase: &runnerv1.Phase{
			Id: cmp.Or(kind.Phase.GetId(), fmt.Sprintf("phase-%d", h.phases)), Name: kind.Phase.GetName(),
		}}})
	case *hostv1.ProgramMessage_ToolResult:
		h.deliver(kind.ToolResult)
	case *hostv1.ProgramMessage_BodyPart:
		h.receivePart(kind.BodyPart)
	case *hostv1.ProgramMessage_Quiet:
		h.Journal.Quiet(kind.Quiet.GetTurn())
	case *hostv1.ProgramMessage_Finish:
		if decided := h.decided.Load(); decided != nil {
			return decided, nil
		}
		return finished(kind.Finish)
	}
	return nil, nil
}

func finished(finish *hostv1.Finish) (*runnerv1.Outcome, error) {
	if f := finish.GetFailure(); f != nil {
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: &apiv1.Error{
			Code: f.GetCode(), Message: f.GetMessage(), Hint: f.GetHint(), Stack: f.GetStack(),
		}}}, nil
	}
	output := finish.GetOutputJson()
	if output != "" && !json.Valid([]byte(output)) {
		return nil, fault.New(fault.Validation, "the program's output is not JSON, or is nested over 10,000 deep")
	}
	return &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: output}}, nil
}

func (h *Program) crash() error {
	code, exited := h.Process.ExitCode()
	switch signal := syscall.Signal(code - 128); {
	case !exited:
		return fault.New(fault.Crashed, "the program closed its channel to the worker").WithHint("leave descriptors 3 and 4 open")
	case signal == syscall.SIGKILL || signal == syscall.SIGABRT:
		return fault.New(fault.Crashed, "the program's process ended with exit code %d (%s)", code, signal).
			WithHint("it may have run out of memory; see the run's log")
	}
	return fault.New(fault.Crashed, "the program's process exited with code %d before it finished", code).
		WithHint("end a run by returning or throwing, not with process.exit(); see the run's log")
}

// Start hands the waiting process its attempt.
func (h *Program) Start() error {
	as, inside := h.Assignment, h.Process.Cell.Inside()
	err := h.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Start{Start: &hostv1.Start{
		Bundle: filepath.Join(inside.Package, archive.BundleFile), WorkspaceDir: inside.Workspace,
		Env: h.Env, InputJson: as.GetInputJson(), RequestBody: as.GetRequestBody(), ApiUrl: as.GetApiUrl(),
		RunId: as.GetRunId(), OrgId: as.GetOrgId(), Attempt: as.GetAttempt(),
		WorkflowId: as.GetWorkflowId(), WorkflowVersion: as.GetWorkflowVersion(),
		EnvironmentId: as.GetEnvironmentId(), Environment: as.GetEnvironment(),
		TriggerJson: as.GetTriggerJson(), ActorJson: as.GetActorJson(), Resuming: h.Journal.Resuming(), Declarative: as.GetDeclarative(),
	}}})
	if err != nil {
		return fault.New(fault.Crashed, "the program's process ended before it could start: %v", err)
	}
	return nil
}

func (h *Program) notice(code, format string, args ...any) {
	h.Emit(journal.Notice(code, format, args...))
}
