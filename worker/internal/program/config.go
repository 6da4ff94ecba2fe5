package program

import (
	"context"
	"os"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/budget"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/publish"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/taint"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

// Config is what a Program needs from its attempt. Every field is required, unless it says otherwise.
type Config struct {
	Assignment *runnerv1.Assignment
	Process    *node.Process
	Lease      Lease
	Mask       mask.Mask
	Emit       func(*runnerv1.Event)
	// Env holds the variables of the program and of its shell() commands.
	Env map[string]string
	// SafeEnv is Env with no secret, for the commands that run once Taint is marked.
	SafeEnv map[string]string
	Taint   *taint.State
	Secret  func(name string) (string, error)

	// Account is charged for what open calls hold, and SpoolDir takes commands' long output.
	Account  *watchdog.Account
	SpoolDir string
	// AwaitRoom returns when the journal has stored most of what it was given.
	AwaitRoom func()

	// Offline is nil unless the journal holds the calls that it cannot answer.
	Offline *journal.Offline
	// Refused is nil unless the run has no network. It is told of an effect that is not recorded.
	Refused func(what string)
	// OnEnd is called as the program says how it has ended, while its last calls are still open.
	OnEnd func(_ *journalv1.Standing, completed bool)

	Journal     *journal.Journal
	Checkpoints *checkpoint.Keeper
	Workspace   *os.Root
	Publisher   *publish.Publisher
	Sessions    *screens.Sessions
	Children    runnerv1.ChildServiceClient
	Credentials authv1.CredentialServiceClient

	Budget *budget.Budget
	Waits  *wait.Tracker
	Drain  *wait.Drain
	Doubts *doubt.Asker
	// Repeatable names the hosts whose effects may happen twice with no question asked.
	Repeatable descriptor.Repeatable
	// LongSleep is the shortest sleep for which the run gives up its slot.
	LongSleep time.Duration
	// Ask waits for a person's answer to a question.
	Ask func(context.Context, *runnerv1.AskRequest) (answerJSON string, err error)

	Team       *agent.Team
	NewRuntime func(*definition.Definition, Caller) *declarative.Runtime
}

// Lease is the attempt's hold on its run.
type Lease interface {
	// Kill ends the attempt for a reason.
	Kill(why error)
	// Observe returns err, and ends the attempt if err says that the lease is lost.
	Observe(err error) error
	// Retry repeats a call to the platform through outages and full queues, and observes its error.
	Retry(ctx context.Context, call func() error) error
}

// Caller has the program run one of its functions, and aborts that if ctx ends.
type Caller = func(context.Context, *hostv1.ToolCall) (*hostv1.ToolResult, error)
