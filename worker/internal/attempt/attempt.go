// Package attempt executes one attempt at a run, from its claim to its outcome.
//
// Only the runner ends an attempt early; failing to reach it does not. However
// an attempt ends, its processes are gone before its outcome is reported, and
// its files are removed after.
package attempt

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/audit"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/budget"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/packages"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/setup"
	"github.com/trestle-run/trestle/worker/internal/taint"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// afterPanic is how long an attempt that panicked has to report that.
const afterPanic = 30 * time.Second

// runToken names the attempt's own token in its mask.
const runToken = "RUN_TOKEN"

// lastReport is how long a released attempt goes on trying to say so.
const lastReport = 3 * time.Second

var (
	errReleased = fault.New(fault.Cancelled, "the worker is stopping")
	errDiskFull = fault.New(fault.Cancelled, "the worker's disk is full")
)

// Executor is what a worker's attempts share.
type Executor struct {
	Attempts     runnerv1.AttemptServiceClient
	Journals     runnerv1.JournalServiceClient
	Credentials  authv1.CredentialServiceClient
	Gates        runnerv1.GateServiceClient
	Children     runnerv1.ChildServiceClient
	Agentloop    agentloopv1.AgentServiceClient
	Archives     artifactv1.PackageServiceClient
	Artifacts    artifactv1.ArtifactServiceClient
	Environments authv1.EnvironmentServiceClient
	Audit        authv1.AuditServiceClient
	Policies     authv1.PolicyServiceClient
	Pool         *node.Pool
	WorkDir      *workdir.Dir
	Watchdog     *watchdog.Watchdog
	Resources    Resources
	Packages     *packages.Cache
	Workspaces   *workspace.Keeper
	Setups       *setup.Cache
	// SetupEnv has the operator's variables for set-up commands.
	SetupEnv map[string]string
	// DiskHasRoom is asked as an attempt begins, since its claim may have waited long.
	DiskHasRoom func() bool
	// Computer is nil if the worker knows of no such service.
	Computer    computerv1.ComputerServiceClient
	SessionWait time.Duration
	// CheckpointDisk is nil unless the worker is self-hosted.
	CheckpointDisk *workspace.Disk
	CancelGrace    time.Duration
	Guard          *netguard.Guard
	Search         *tools.Search
	MCPTimeout     time.Duration
	GatewayRoots   func() (*x509.CertPool, error)
	LongSleep      time.Duration
	Flows          declarative.Limits
	// ParkAfter is how long a run that only waits keeps its process at least.
	ParkAfter time.Duration
	// Trials holds a token for each trial replay that is under way.
	Trials chan struct{}
	// Local marks a worker on its own user's machine.
	Local bool
	// Unconfined is nil unless runs have no sandbox, and nobody asked for that.
	Unconfined *Unconfined
	// Debugger, if set, gets the program of DebuggedRun, and not those of its children.
	Debugger    Debugger
	DebuggedRun string
	Log         *slog.Logger
}

type attempt struct {
	*Executor
	assignment *runnerv1.Assignment
	slot       Slot
	// account is set once the attempt has its process.
	account  *watchdog.Account
	began    time.Time
	mask     mask.Mask
	reporter *report.Reporter
	journal  *journal.Journal
	env      *environment
	// offline is nil unless the journal holds the calls that it cannot answer, and playback unless there is no network either.
	offline  *journal.Offline
	playback *playback
	// noting is held while the run's standing is recorded.
	noting  sync.Mutex
	process *node.Process
	// setups are the results that the process has as its mounts, and mountsID is as in node.Needs.
	setups   []*setup.Result
	mounts   []sandbox.Mount
	mountsID string
	// network is the one way by which the worker connects for the run.
	network *egress.Network
	rules   *egress.Rules
	// broker is nil unless the run has a brokered secret.
	broker *broker.Broker
	audit  audit.Log
	taint  *taint.State
	// workspace is set once it has been restored.
	workspace *workspace.Workspace
	// checkpointed counts the bytes that its checkpoints have stored.
	checkpointed atomic.Int64
	// heldCheckpoint says that it has taken any.
	heldCheckpoint atomic.Bool
	waits          wait.Tracker
	drain          wait.Drain
	doubts         doubt.Asker
	budget         budget.Budget
	compute        computeClock
	debugging      debugging
	cells          cells
	inbox          agent.Inbox
	// cancel ends the program's calls, and kill the program too.
	kill, cancel context.CancelCauseFunc
}

// Execute returns when the attempt is over. Once drain has ended, the run is given back
// as soon as no call is under way. If release ends first, it is given back at once.
func (e *Executor) Execute(drain, release context.Context, assignment *runnerv1.Assignment, slot Slot) {
	a := &attempt{Executor: e, assignment: asRecorded(assignment), slot: slot, began: time.Now(), mask: mask.New()}
	a.mask.Add(runToken, assignment.GetRunToken())
	a.inbox.Add(assignment.GetMessages())
	ctx := rpc.WithToken(telemetry.WithTraceparent(context.Background(), assignment.GetTraceparent()), assignment.GetRunToken())
	ctx, span := a.mask.Span(a.withDebugging(ctx), "attempt", "")

	var drop context.CancelCauseFunc
	ctx = panics.WithHandler(ctx, func(report string) {
		a.Log.ErrorContext(ctx, "an attempt panicked", "run", assignment.GetRunId(), "panic", a.mask.Text(report))
		a.kill(panics.Err)
		// It may have left a lock held. Then the lease must run out, so that the run moves on.
		time.AfterFunc(afterPanic, func() { drop(panics.Err) })
	})
	leased, drop := context.WithCancelCause(ctx)
	alive, kill := context.WithCancelCause(leased)
	wanted, cancel := context.WithCancelCause(alive)
	a.wire(drain, wanted, kill, cancel)
	defer drop(program.ErrEnded)
	defer a.cleanUp(ctx)
	defer panics.Catch(ctx, nil)
	defer context.AfterFunc(drain, func() {
		if !assignment.GetDeclarative() && a.drain.AwaitIdle(wanted) {
			kill(errReleased)
		}
	})()
	defer context.AfterFunc(release, func() {
		kill(errReleased)
		time.AfterFunc(lastReport, func() { drop(errReleased) })
	})()
	polls := telemetry.Untraced(leased)
	a.reporter = report.Start(polls, a.mask, a.sendReport, kill)
	a.audit.Mask, a.audit.Send = a.mask, func(actions []*authv1.RunAction) error { return a.sendAudit(polls, actions) }
	go a.renewLease(polls)
	if !assignment.GetStopping() {
		go a.awaitCancel(polls)
	}

	run := a.run
	if assignment.GetVariant().GetReplay() != nil {
		run = a.replay
	}
	outcome, err := run(alive, wanted)
	a.waits.Close()
	if refusal := a.budget.Refusal(); refusal != nil { // Even if the program caught it.
		err = refusal
	}
	// What stopped the attempt says more than the error that followed from it.
	if wanted.Err() != nil && (err != nil || outcome.GetFailure() != nil) {
		err = cmp.Or(context.Cause(alive), context.Cause(wanted))
	}
	if err != nil {
		outcome = outcomeOf(err)
	}
	// A program that throws right after its last recorded answer has all of its files, though it made no new call.
	stoppedShort := a.behind() && (err != nil || outcome.GetFailure() != nil && a.journal.Skipped())
	if !stoppedShort {
		a.saveWorkspace(leased, outcome)
	}
	a.publishCaseFiles(leased, outcome)
	if err := a.audit.Flush(); err != nil {
		a.warn(ctx, "could not write to the audit log", err)
	}
	a.account.Hold(watchdog.Copies * proto.Size(outcome)) // So that the worker takes fewer runs meanwhile.
	if err = a.reporter.Finish(outcome); err != nil && !ended(err) && leased.Err() == nil {
		outcome = outcomeOf(err)
		err = a.reporter.Abandon(polls, outcome)
	}
	a.record(ctx, span, assignment, outcome, err)
	drop(program.ErrEnded)
}

// wire gives the attempt's parts its contexts. wanted ends with kill or cancel.
func (a *attempt) wire(drain, wanted context.Context, kill, cancel context.CancelCauseFunc) {
	a.kill, a.cancel, a.waits.Wanted, a.waits.Slot = kill, cancel, wanted, a.slot
	a.drain.Begun, a.drain.Waits = drain, &a.waits
	a.doubts.Person, a.doubts.Fail = a.askPerson, kill
}

func (a *attempt) cleanUp(ctx context.Context) {
	defer a.account.Close()
	for _, result := range a.setups {
		defer result.Close()
	}
	if a.process == nil {
		return
	}
	if err := a.process.Close(); err != nil {
		a.warn(ctx, "could not clean up after a run", err)
	}
}

func (a *attempt) sendReport(ctx context.Context, request *runnerv1.ReportRequest) error {
	if a.compute.whileWaiting.Load() > 0 {
		request.ComputeTime = durationpb.New(a.computeTime())
	}
	request.LastMessage = new(a.inbox.Last())
	response, err := a.Attempts.Report(ctx, request)
	a.inbox.Add(response.GetMessages())
	return err
}

// outcomeOf blames the run only for what would go wrong again on another worker.
func outcomeOf(err error) *runnerv1.Outcome {
	failure := fault.From(err)
	switch {
	case parkedBy(err) != nil:
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: parkedBy(err)}}
	case errors.Is(err, errReleased), errors.Is(err, errDiskFull), errors.Is(err, journal.ErrStartOver):
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{Released: &runnerv1.Released{}}}
	case failure.Code == fault.Internal || failure.Code == fault.Unavailable || failure.Code == fault.Crashed:
		return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Crash{Crash: failure.Proto()}}
	}
	return &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: failure.Proto()}}
}

// record tells the trace and the worker's log how the attempt ended.
func (a *attempt) record(ctx context.Context, span mask.Span, as *runnerv1.Assignment, outcome *runnerv1.Outcome, unreported error) {
	result, err := "completed", error(nil)
	switch {
	case unreported != nil:
		result, err = "lost", unreported
		a.warn(ctx, "gave up an attempt", unreported)
	case outcome.GetFailure() != nil:
		result, err = "failed", fault.FromProto(outcome.GetFailure())
	case outcome.GetCrash() != nil:
		result, err = "crashed", fault.FromProto(outcome.GetCrash())
	case outcome.GetReleased() != nil:
		result = "released"
	case outcome.GetParked() != nil:
		result = "parked"
	}
	span.Set(attribute.String("trestle.run.id", as.GetRunId()), attribute.String("trestle.org.id", as.GetOrgId()),
		attribute.String("trestle.workflow", as.GetWorkflow()), attribute.Int("trestle.attempt", int(as.GetAttempt())),
		attribute.String("trestle.attempt.outcome", result))
	span.End(err)
	a.Log.InfoContext(ctx, "attempt ended", "run", as.GetRunId(), "attempt", as.GetAttempt(), "outcome", result, "took", time.Since(a.began))
}

func (a *attempt) warn(ctx context.Context, message string, err error) {
	a.Log.WarnContext(ctx, message, "run", a.assignment.GetRunId(), "attempt", a.assignment.GetAttempt(), "error", a.mask.Text(fault.From(err).Error()))
}
