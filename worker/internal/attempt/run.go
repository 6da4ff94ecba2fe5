package attempt

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"google.golang.org/protobuf/proto"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/casefiles"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

// run prepares the program and serves it. alive ends when the program must die,
// and wanted as soon as the run is cancelled.
func (a *attempt) run(alive, wanted context.Context) (_ *runnerv1.Outcome, err error) {
	defer panics.Catch(alive, &err)
	if !a.DiskHasRoom() {
		return nil, errDiskFull
	}
	d, err := readDescriptor(a.assignment.GetDescriptorJson())
	if err != nil {
		return nil, err
	}
	memory, disk := d.Resources.Bytes()
	if err := a.Resources.check(memory, disk); err != nil {
		return nil, err
	}
	env, err := a.loadEnvironment(wanted, d)
	if err != nil {
		return nil, err
	}
	if err := a.loadJournal(wanted, d, env); err != nil {
		return nil, err
	}
	if err := a.layVariables(d); err != nil {
		return nil, err
	}
	if err := a.getSetups(wanted, d); err != nil {
		return nil, err
	}
	if err := a.takeProcess(wanted, d, env); err != nil {
		return nil, err
	}
	a.showSetup(a.setupDir(ownSetup))
	defer a.network.Close()
	defer func() { _ = a.process.Kill() }() // Close reports a failure.
	if err := a.keepPaths(); err != nil {
		return nil, err
	}
	a.cells.Sandbox = a.Pool.Sandbox()
	a.cells.add(a.process.Cell)
	a.account = a.watch(alive, memory)
	a.account.Hold(len(a.assignment.GetInputJson()) + len(a.assignment.GetRequestBody()) + int(a.journal.Bytes()))
	a.account.Hold(watchdog.Copies * proto.Size(a.assignment.GetTurn()))
	if err := a.placePackage(wanted); err != nil {
		return nil, err
	}
	if err := a.linkModules(); err != nil {
		return nil, err
	}
	if a.assignment.GetTurn().GetOwnWorkspace() {
		d.Workspace.Persist.All = true
	}
	a.taint = a.newTaint()
	a.workspace, err = a.Workspaces.Open(wanted, a.assignment, d.Workspace.Persist, a.process.Dirs.Workspace, a.reporter.Emit, a.workspaceGuards(disk))
	if err != nil {
		return nil, err
	}
	a.account.LimitDisk(a.Resources.diskOf(disk, a.workspace.Bytes(), a.WorkDir.Path), a.workspace.Bytes())
	workspace, err := os.OpenRoot(a.process.Dirs.Workspace)
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	a.account.Hold(len(a.assignment.GetCaseFiles()))
	if err := casefiles.Place(workspace, a.assignment.GetCaseFiles()); err != nil {
		return nil, err
	}
	files, err := os.OpenRoot(a.process.Dirs.Package())
	if err != nil {
		return nil, err
	}
	defer files.Close()
	team := a.newTeam(d, env, workspace, files)
	defer team.Sessions.Close()
	defer team.Files.Close()
	if a.assignment.GetAttempt() > 1 && a.playback == nil {
		if err := a.budget.Recall(wanted); err != nil {
			return nil, err
		}
	}
	if script := a.assignment.GetModelScript(); script != "" {
		if team.Script, err = modelscript.Parse("of this run", []byte(script)); err != nil {
			return nil, err
		}
	}

	defer context.AfterFunc(alive, func() { _ = a.process.Kill() })()
	a.reporter.Emit(&runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: runnerv1.RunStatus_RUN_STATUS_RUNNING}}})
	endDebugging, err := a.awaitDebugger(wanted, d)
	if err != nil {
		return nil, err
	}
	defer endDebugging()
	prog := a.newProgram(d, env, team)
	a.slot.Follow(&use{attempt: a})
	parker := &parker{attempt: a, program: prog, descriptor: d, told: map[string]bool{}}
	if a.offline == nil && !a.assignment.GetDeclarative() && !a.debugged() {
		defer parker.watch(wanted)()
	}
	if err := prog.Start(wanted); err != nil {
		return nil, err
	}
	parker.started.Store(true)
	switch {
	case a.playback != nil:
		defer a.followPlayback(wanted, prog)()
		return prog.Serve(wanted)
	case a.assignment.GetStopping():
		go a.stopAtWait(alive, prog)
	}
	if team.Script != nil && !a.assignment.GetWoken() {
		a.reporter.Emit(report.Notice("", "Model replies are scripted: no model is called. The tools really run."))
	}
	defer a.watchCompute(wanted)()
	return prog.Serve(wanted)
}

// keepPaths gives each attempt and retry of a run the same workspace path and $TMPDIR, as
// bubblewrap does. A restored file may hold them, as a Python virtual environment does.
func (a *attempt) keepPaths() error {
	if !a.process.SeesHostPaths() {
		return nil
	}
	dir, err := a.WorkDir.Named(journal.Hash(a.assignment.GetCheckpointShelf())[:16])
	if errors.Is(err, fs.ErrExist) {
		a.reporter.Emit(report.Notice("", "Another retry of this run, or a frozen worker, is using its directories on this host. "+
			"So the workspace and $TMPDIR have other paths now, and a file that holds the old ones leads to that other copy."))
		return nil
	} else if err != nil {
		return err
	}
	return a.process.MoveInto(dir)
}

func (a *attempt) loadJournal(ctx context.Context, d *descriptor.Descriptor, env *environment) (err error) {
	config := journal.Config{
		Client: a.Journals, Length: a.assignment.GetJournalLength(), Mask: a.mask, Log: a.reporter, Secrets: env.secrets,
		RunID: a.assignment.GetRunId(), Retry: a.assignment.GetRetry(), Retries: a.assignment.GetRetries(),
		MaxAttempts: d.Retry.MaxAttempts, Repeatable: d.Repeatable.Covers,
		Key: func() (key []byte, err error) {
			err = a.Retry(ctx, func() error {
				response, err := a.Credentials.GetRecordingKey(ctx, &authv1.GetRecordingKeyRequest{})
				key = response.GetKey()
				return err
			})
			return key, err
		},
	}
	if a.playback != nil {
		config.Log = withoutRecords{a.reporter}
	}
	if a.journal, err = journal.Load(ctx, config); err != nil {
		return a.Observe(err)
	}
	a.journal.Abort, a.journal.Retry = a.abort(ctx), a.assignment.GetRetry() || a.assignment.GetRetries() > 0
	if a.playback != nil || a.assignment.GetStopping() {
		a.offline = a.journal.GoOffline()
	} else if a.journal.Resuming() && !a.assignment.GetDeclarative() && !a.assignment.GetWoken() {
		a.reporter.Emit(report.Notice("RESUMING", "The program starts from the top, and what it had finished is answered from its journal."))
	}
	return nil
}

// abort spares a cancelled program, which has its time to clean up.
func (a *attempt) abort(wanted context.Context) func(error) {
	return func(why error) {
		if wanted.Err() == nil {
			a.kill(why)
		}
	}
}
