package program

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
)

// maxOutputBytes is the most output of a command that is recorded.
const maxOutputBytes = 24 << 20

// command is a shell() or a child process, outside any step.
type command struct {
	*effect
	text string
	run  runner
}

// runner runs a command with a mark, and says whether it timed out, and whether the program needs a process that it leaves or was.
type runner func(ctx context.Context, mark string, why purpose) (reply *hostv1.Reply, ended shell.Result, err error)

// purpose is why a command runs. Only forResult shows its output, since the others repeat a finished command.
type purpose int

const (
	forResult purpose = iota
	// forProcess starts again a process that the program needs.
	forProcess
	// forServers lets the run's own servers hear from it, and the program must not see its output.
	forServers
)

func (p *Program) shell(call *hostv1.Call) work {
	given := call.GetShell()
	if call.GetUnrecorded() {
		return func(ctx context.Context) (*hostv1.Reply, error) {
			reply, _, err := p.runShell(ctx, given, "", forResult)
			return reply, err
		}
	}
	identity := &hostv1.ProcessCall{Command: given.GetCommand(), Cwd: given.GetCwd(), Env: p.withoutSecrets(given.GetEnv())}
	return p.command(call, identity, func(ctx context.Context, mark string, why purpose) (*hostv1.Reply, shell.Result, error) {
		return p.runShell(ctx, given, mark, why)
	})
}

// process serves a child process, which the program starts itself once it is told to.
func (p *Program) process(call *hostv1.Call) work {
	return p.command(call, call.GetProcess(), func(ctx context.Context, mark string, why purpose) (*hostv1.Reply, shell.Result, error) {
		defer p.Taint.ProgramWorks()()
		usesBefore, leftRunning := p.servers.uses.Load(), p.Process.Cell.FollowChild(mark)
		result, err := p.callBack(ctx, &hostv1.ToolCall{CallId: call.GetId(), Mark: mark, Own: why == forServers})()
		ended := result.GetEffect()
		wasServer := ended.GetKilled() && p.servers.uses.Load() > usesBefore
		needed := shell.Outlasts(time.Now(), leftRunning) || wasServer
		return &hostv1.Reply{Kind: &hostv1.Reply_Effect{Effect: ended}}, shell.Result{LeftRunning: needed}, err
	})
}

func (p *Program) command(call *hostv1.Call, given *hostv1.ProcessCall, run runner) work {
	c := command{text: outline(p.Mask.Text(given.GetCommand())), run: run}
	c.effect = p.newEffect(call, journal.Call{Kind: journal.Command, Args: p.portable(given)}, &journalv1.Started{
		Label: fmt.Sprintf("the command `%s`", c.text), Write: true, Asks: call.GetWrites(),
	})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer c.entry.Close()
		end, _ := c.entry.Ended()
		recorded := end.GetEnd().GetOutcome()
		p.relocate(end.GetEnd().GetReply(), recorded.GetDirectories())
		if recorded.GetAgain() {
			return p.restartCommand(ctx, c)
		}
		if given.GetFollowed() && end.GetEnd().GetReply().GetEffect() != nil {
			if err := p.sendOutputAhead(ctx, c, end); err != nil {
				return nil, err
			}
		}
		if recorded.GetUsedServers() {
			if err := p.repeatForServers(ctx, c, end); err != nil {
				return nil, err
			}
		} else if !p.connects.watched && len(recorded.GetPorts()) > 0 {
			p.connects.warnUnwatched.Do(func() {
				p.notice("", "Without bubblewrap no finished command is repeated, so the run's own servers start anew without what commands sent them.")
			})
		}
		p.servers.awaitOnce(ctx, recorded.GetPorts())
		ran := false
		reply, err := p.do(ctx, c.effect, func(ctx context.Context) (*hostv1.Reply, error) {
			ran = true
			return p.runCommand(ctx, c)
		})
		switch {
		case err != nil:
			return nil, err
		case ran:
			return withoutEffect(reply), nil
		}
		p.logCommand(c, recorded, true)
		return reply, nil
	}
}

// stayedWithin reports whether a command talked to the run's own servers, and had no effect outside.
func (c command) stayedWithin(outcome *journalv1.Outcome) bool {
	return outcome.GetUsedServers() && !outcome.GetReachedOut() && !c.start.GetAsks()
}

// atStart calls redo where a finished command started, and holds back what came after its files.
func (c command) atStart(ctx context.Context, end journal.Recorded, redo func()) error {
	return c.entry.At(ctx, c.entry.Past()[0].Position, cmp.Or(end.GetCheckpoint().GetPosition(), end.Position), func() error {
		redo()
		return nil
	})
}

// sendOutputAhead gives the program a recorded output where its command started, as the program may act on it before the end.
func (p *Program) sendOutputAhead(ctx context.Context, c command, end journal.Recorded) error {
	return c.atStart(ctx, end, func() {
		output := &hostv1.Reply{Id: c.call.GetId(), More: true, Turn: p.Journal.Turn(), Kind: end.GetEnd().GetReply().GetKind()}
		p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: output}})
	})
}

// execute runs a command among the servers that it should find, and notes in outcome what it did with them.
func (p *Program) execute(ctx context.Context, c command, outcome *journalv1.Outcome, why purpose) (reply *hostv1.Reply, err error) {
	p.stopServersBefore(c.entry)
	p.noteStoppedServers(ctx, 0)
	defer p.noteStoppedServersSoon(ctx)
	defer p.connects.follow(c.entry.Key(), outcome)()
	reply, ended, err := c.run(ctx, c.entry.Key(), why)
	outcome.Again, outcome.TimedOut = ended.LeftRunning, ended.TimedOut
	if outcome.GetAgain() {
		p.servers.background.Store(true)
	}
	return reply, err
}

func (p *Program) runCommand(ctx context.Context, c command) (*hostv1.Reply, error) {
	end, err := p.announce(ctx, c.effect)
	if err != nil {
		return nil, err
	}
	defer end()
	outcome := &journalv1.Outcome{Directories: p.directories()}
	c.entry.Conclude(outcome)
	reply, err := p.keepingFiles(ctx, c.effect, func(ctx context.Context) (reply *hostv1.Reply, err error) {
		began := time.Now()
		reply, err = p.execute(ctx, c, outcome, forResult)
		outcome.Microseconds, outcome.TooLarge = time.Since(began).Microseconds(), reply.GetEffect().GetTooLarge() || proto.Size(reply) > maxOutputBytes
		return reply, err
	}, func(files *checkpoint.Watch) bool {
		// The new servers will write their own files again, and must not have these laid over them.
		repeated := c.stayedWithin(outcome) && files.ChangedOnly(p.Process.Cell.OpenFiles())
		return !outcome.GetAgain() && !outcome.GetTooLarge() && !repeated
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	outcome.Status, outcome.Error = exitCodeOf(reply), p.Mask.Text(reply.GetEffect().GetError())
	if err != nil {
		outcome.Error = fault.From(err).Code
	}
	if outcome.GetUsedServers() || p.servers.background.Load() {
		outcome.Ports = p.servers.ports()
	}
	p.logCommand(c, outcome, false)
	if err == nil && outcome.GetTooLarge() {
		err = p.noteUnrecorded(ctx, &hostv1.UnrecordedCall{What: c.start.GetLabel() + ", whose output is over 24 MiB", Line: reply.GetEffect().GetLine()})
	}
	return reply, err
}

// restartCommand runs a finished command again, for the process that the program needs.
func (p *Program) restartCommand(ctx context.Context, c command) (*hostv1.Reply, error) {
	reply, err := c.entry.Again(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
		p.notice("RUNS_ANEW", "This runs again, as the program needs a process that it started: %s.", c.start.GetLabel())
		return p.execute(ctx, c, new(journalv1.Outcome), forProcess)
	})
	return withoutEffect(reply), err
}

// repeatForServers lets this attempt's servers hear from a finished command, if that is all that it did.
// The program still gets the first output, on which its later calls rest.
func (p *Program) repeatForServers(ctx context.Context, c command, end journal.Recorded) error {
	recorded, label := end.GetEnd().GetOutcome(), c.start.GetLabel()
	if !c.stayedWithin(recorded) || end.GetCheckpoint() != nil {
		p.notice("", "This is not repeated, as it did more than talk to a server of the run's own, so the new server does not hear from it: %s.", label)
		return nil
	}
	if err := c.atStart(ctx, end, func() {}); err != nil {
		return err
	}
	p.notice("RUNS_ANEW", "This runs again, as it connected only to a server of the run's own, which has started anew: %s.", label)
	p.servers.awaitAll(ctx, recorded.GetPorts())
	reply, err := p.execute(ctx, c, new(journalv1.Outcome), forServers)
	if code := exitCodeOf(reply); err == nil && code != recorded.GetStatus() {
		p.notice("", "This exited with %d now, but the program gets its first result, with the code %d: %s.", code, recorded.GetStatus(), label)
	}
	return context.Cause(ctx)
}

func exitCodeOf(reply *hostv1.Reply) int32 {
	return reply.GetShell().GetExitCode() | reply.GetEffect().GetStatus()
}

func (p *Program) logCommand(c command, outcome *journalv1.Outcome, replayed bool) {
	p.emitEffect(&runnerv1.Event{Kind: &runnerv1.Event_Command{Command: &runnerv1.Command{
		Text: c.text, ExitCode: outcome.GetStatus(), Duration: durationOf(outcome), Replayed: replayed,
	}}})
}
