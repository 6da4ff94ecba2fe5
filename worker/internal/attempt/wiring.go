package attempt

import (
	"os"
	"path/filepath"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/publish"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
	"github.com/trestle-run/trestle/worker/internal/transcript"
)

// newTeam builds what the attempt's agents share, and puts them under its budget.
func (a *attempt) newTeam(d *descriptor.Descriptor, env *environment, workspace, pkg *os.Root) *agent.Team {
	process := a.process
	// The journal does not know every number that has a transcript. If no agent has recorded anything,
	// the same ones start again in the same order, and may keep theirs.
	if a.journal.Agents > 0 || a.journal.Retry || d.Resume != nil && !*d.Resume {
		a.journal.Agents = max(a.journal.Agents, a.assignment.GetAgents())
	}
	team := &agent.Team{
		Loop: a.Agentloop, Mask: a.mask, Emit: a.reporter.Emit, Package: pkg, Remember: a.workspace.Remember, Brokered: env.forAgent,
		Routes: d.Routes, Variant: a.assignment.GetVariant(), Journal: a.journal, Unrecorded: d.Resume != nil && !*d.Resume, Transcripts: transcript.New(a.mask, a.reporter),
		Inbox:     &a.inbox,
		Oversight: agent.Oversight{Waits: &a.waits, Budget: &a.budget, Drain: &a.drain, Doubts: &a.doubts, Ask: a.askPerson, Review: a.newReview(), Taint: a.taint},
		Files: checkpoint.New(checkpoint.Config{
			Dir: filepath.Dir(process.Dirs.Workspace), Storage: storage{a}, Key: a.journal.CheckpointKey, Mapped: a.cells.mappedFiles,
			Epoch: a.journal.Checkpoints, Redactor: a.mask.Redactor, Secrets: env.secrets, Taint: a.taint, Fits: a.account.Level(),
		}),
		Tools: tools.Env{
			Root: workspace, Locks: new(tools.Locks), Cell: process.Cell, Node: process.Node, TempDir: process.Dirs.Temp,
			Environ: node.Environ(process.Env, env.public), Redactor: a.mask.Redactor, Artifacts: a.publisher(),
			Web: &tools.Web{Network: a.network, Search: a.Search}, MayRunCode: a.mayRunCode, Account: a.account,
			Live: &live.Log{Redactor: a.mask.Redactor, Emit: a.reporter.Emit},
		},
		MCP: mcp.Env{
			Cell: process.Cell, HTTP: a.programTransport(), Timeout: a.MCPTimeout, CheckWrite: a.network.CheckMCPTool,
			Environ: func(own map[string]string) []string { return a.serverEnviron(env, own) },
			Warn:    func(code, text string) { a.reporter.Emit(report.Notice(code, "%s", text)) },
		},
		Sessions: &screens.Sessions{
			Client: a.Computer, Patience: a.SessionWait, Network: a.network,
			Workspace: workspace, Cell: process.Cell, TempDir: process.Dirs.Temp,
		},
	}
	a.waits.Emit, a.waits.Save = a.reporter.Emit, a.saveBeforeWait
	if a.playback != nil { // It spends nothing, and could ask nobody.
		a.setBudget(descriptor.Budget{}, team)
	} else {
		a.setBudget(d.Budget, team)
		team.Listen = a.reporter.Listener
	}
	return team
}

func (a *attempt) newProgram(d *descriptor.Descriptor, env *environment, team *agent.Team) *program.Program {
	var refused func(string)
	if a.playback != nil {
		refused = a.playback.refuse
	}
	return program.New(program.Config{
		Offline: a.offline, Refused: refused, OnEnd: a.noteEnd,
		Assignment: a.assignment, Process: a.process, Lease: a, Mask: a.mask, Emit: a.reporter.Emit,
		Env: env.all, SafeEnv: env.safe, Taint: a.taint, Secret: env.secret, Journal: a.journal, Checkpoints: team.Files, Workspace: team.Tools.Root,
		Publisher: a.publisher(), Sessions: team.Sessions, Children: a.Children, Credentials: a.Credentials,
		Budget: &a.budget, Waits: &a.waits, LongSleep: a.LongSleep, Ask: a.askPerson, Team: team,
		Drain: &a.drain, Doubts: &a.doubts, Repeatable: d.Repeatable,
		Account: a.account, SpoolDir: a.spoolDir(), AwaitRoom: a.reporter.AwaitRoom,
		NewRuntime: func(offered *definition.Definition, call program.Caller) *declarative.Runtime {
			return declarative.New(declarative.Config{
				Memory: a.account.Limits.Memory, ParkAfter: a.ParkAfter, MayPark: d.MayPark(),
				Limits: a.Flows, LongSleep: a.LongSleep, Definition: offered, Assignment: a.assignment, Team: team,
				Program: call, Ask: a.askOnce, Workspace: a.workspace,
				Cells: &a.cells, Dirs: a.process.Dirs, Egress: a.rules, Inspect: a.inspectSandbox, Limit: a.limitSandbox, PackageDir: a.process.Cell.Inside().Package(),
				OnPark: func() {
					a.reporter.Mute()
					a.compute.stop() // A paused program could not hear that its turn has ended.
				},
			})
		},
	})
}

func (a *attempt) publisher() *publish.Publisher {
	return &publish.Publisher{
		Client: a.Artifacts, Mask: a.mask, Emit: a.reporter.Emit,
		Dir: filepath.Dir(a.process.Dirs.Workspace), PublicURL: a.assignment.GetApiUrl(),
	}
}
