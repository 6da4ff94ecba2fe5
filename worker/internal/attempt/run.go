package attempt

import (
	"context"
	"io"
	"os"
	"path/filepath"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/flow"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/packages"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/publish"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
)

// run prepares the program and serves it. alive ends when the program must die,
// and wanted as soon as the run is cancelled.
func (a *attempt) run(alive, wanted context.Context) (*runnerv1.Outcome, error) {
	if !a.DiskHasRoom() {
		return nil, errDiskFull
	}
	d, err := readDescriptor(a.assignment.GetDescriptorJson())
	if err != nil {
		return nil, err
	}
	env, err := a.loadEnvironment(wanted, d)
	if err != nil {
		return nil, err
	}
	if err := a.loadJournal(wanted); err != nil {
		return nil, err
	}
	if err := a.takeProcess(wanted, d, env); err != nil {
		return nil, err
	}
	defer a.network.Close()
	defer a.process.Stop()
	if err := a.placePackage(wanted); err != nil {
		return nil, err
	}
	if a.assignment.GetTurn().GetOwnWorkspace() {
		d.Workspace.Persist.All = true
	}
	if a.workspace, err = a.Workspaces.Open(wanted, a.assignment, d.Workspace.Persist, a.process.Dirs.Workspace, a.reporter.Emit); err != nil {
		return nil, err
	}
	workspace, err := os.OpenRoot(a.process.Dirs.Workspace)
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	files, err := os.OpenRoot(a.process.Dirs.Package)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	team := &agent.Team{Loop: a.Agentloop, Mask: a.mask, Emit: a.reporter.Emit, Package: files, Remember: a.workspace.Remember, Tools: tools.Env{
		Root: workspace, Locks: new(tools.Locks), Cell: a.process.Cell, Node: a.process.Node, TempDir: a.process.Dirs.Temp,
		Environ: node.Environ(a.process.Env, env.public), Redactor: a.mask.Redactor, Artifacts: a.publisher(),
		Web: &tools.Web{Network: a.network, Search: a.Search},
	}}
	team.MCP = mcp.Env{
		Cell: a.process.Cell, HTTP: a.network.ForProgram(), Timeout: a.MCPTimeout,
		Environ: func(own map[string]string) []string { return node.Environ(a.process.Env, env.all, own) },
		Warn:    func(code, text string) { a.reporter.Emit(journal.Notice(code, "%s", text)) },
	}
	team.Sessions = &screens.Sessions{
		Client: a.Computer, Patience: a.SessionWait, Network: a.network, Workspace: workspace, Cell: a.process.Cell, TempDir: a.process.Dirs.Temp,
	}
	defer team.Sessions.Close()
	a.oversee(d, team)
	if a.assignment.GetAttempt() > 1 {
		if err := a.budget.Recall(wanted); err != nil {
			return nil, err
		}
	}
	team.Journal, team.Files, team.Unrecorded = a.journal, a.checkpoints(workspace, env), d.Resume != nil && !*d.Resume
	if script := a.assignment.GetModelScript(); script != "" {
		if team.Script, err = modelscript.Parse("of this run", []byte(script)); err != nil {
			return nil, err
		}
	}

	defer context.AfterFunc(alive, func() { _ = a.process.Kill() })()
	prog := program.New(program.Config{
		Assignment: a.assignment, Process: a.process, Lease: a, Children: a.Children, Credentials: a.Credentials,
		Env: env.all, Secret: env.secret, Mask: a.mask, Emit: a.reporter.Emit, Journal: a.journal, Checkpoints: team.Files,
		Workspace: workspace, Sessions: team.Sessions, Publisher: a.publisher(),
		Budget: &a.budget, Waits: &a.waits, LongSleep: a.LongSleep, Ask: a.askPerson, Team: team,
		NewInterpreter: func(d *definition.Definition, call program.Caller) *flow.Interpreter {
			return a.newInterpreter(team, d, call)
		},
	})
	if err := prog.Start(); err != nil {
		return nil, err
	}
	a.reporter.Emit(&runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: runnerv1.RunStatus_RUN_STATUS_RUNNING}}})
	if team.Script != nil {
		a.reporter.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: &runnerv1.Notice{
			Text: "Model replies are scripted: no model is called. The tools really run.",
		}}})
	}
	a.cells.Sandbox = a.Pool.Sandbox()
	a.cells.add(a.process.Cell)
	defer a.watchCompute(wanted)()
	return prog.Serve(wanted)
}

// takeProcess gets a process whose cell holds the run to its egress rules.
func (a *attempt) takeProcess(ctx context.Context, d *descriptor.Descriptor, env *environment) error {
	rules, err := egress.New(d.Egress, a.Guard, a.reporter.Emit)
	if err != nil {
		return err
	}
	var way sandbox.Way
	if rules.Restricted() {
		way = rules
	}
	if a.process, err = a.Pool.Take(ctx, env.all, way); fault.Is(err, fault.Unsupported) {
		why := fault.From(err)
		return fault.New(fault.Unsupported, "this worker cannot enforce the egress level %q: %s", d.Egress.Level, why.Message).WithHint("%s", why.Hint)
	} else if err != nil {
		return err
	}
	a.rules, a.network = rules, rules.Network(a.process.Cell)
	a.network.Trust(a.assignment.GetApiUrl(), a.GatewayRoots)
	return nil
}

func (a *attempt) placePackage(ctx context.Context) error {
	key := packages.Key{Org: a.assignment.GetOrgId(), Digest: a.assignment.GetPackageDigest()}
	download := func(ctx context.Context) (io.Reader, error) {
		stream, err := a.Archives.DownloadPackage(ctx, &artifactv1.DownloadPackageRequest{Digest: key.Digest})
		if err != nil {
			return nil, err
		}
		return rpc.ChunkReader(stream.Recv), nil
	}
	return a.Observe(rpc.Retry(ctx, func() error {
		return a.Packages.Place(ctx, key, download, a.process.Dirs.Package)
	}))
}

func (a *attempt) publisher() *publish.Publisher {
	return &publish.Publisher{
		Client: a.Artifacts, Mask: a.mask, Emit: a.reporter.Emit,
		Dir: filepath.Dir(a.process.Dirs.Workspace), PublicURL: a.assignment.GetApiUrl(),
	}
}

func (a *attempt) newInterpreter(team *agent.Team, d *definition.Definition, call program.Caller) *flow.Interpreter {
	return flow.New(flow.Config{
		Limits: a.Flows, LongSleep: a.LongSleep, Definition: d, Assignment: a.assignment, Team: team, Ask: a.askOnce, Workspace: a.workspace,
		Cells: &a.cells, Dirs: a.process.Dirs, Egress: a.rules, PackageDir: a.process.Cell.Inside().Package,
		OnPark: func() {
			a.reporter.Mute()
			a.compute.stop() // A paused program could not hear that its turn has ended.
		},
		Program: call,
	})
}
