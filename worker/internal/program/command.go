package program

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// maxOutputBytes is the most output of a command that is recorded.
const maxOutputBytes = 24 << 20

// command is a shell() or a child process, outside any step.
type command struct {
	*effect
	text string
	// run runs it, and says whether the program needs a process that it leaves or was.
	run func(context.Context) (reply *hostv1.Reply, needed bool, err error)
}

func (p *Program) shell(call *hostv1.Call) work {
	run := func(ctx context.Context) (*hostv1.Reply, bool, error) { return p.runShell(ctx, call.GetShell()) }
	if call.GetUnrecorded() {
		return func(ctx context.Context) (*hostv1.Reply, error) {
			reply, _, err := run(ctx)
			return reply, err
		}
	}
	given := call.GetShell()
	return p.command(call, &hostv1.ProcessCall{Command: given.GetCommand(), Cwd: given.GetCwd(), Env: given.GetEnv()}, run)
}

// process serves a child process, which the program starts itself once it is told to.
func (p *Program) process(call *hostv1.Call) work {
	return p.command(call, call.GetProcess(), func(ctx context.Context) (*hostv1.Reply, bool, error) {
		usesBefore := p.servers.uses.Load()
		result, err := p.callBack(ctx, &hostv1.ToolCall{CallId: call.GetId()})()
		ended := result.GetEffect()
		wasServer := ended.GetKilled() && p.servers.uses.Load() > usesBefore
		return &hostv1.Reply{Kind: &hostv1.Reply_Effect{Effect: ended}}, ended.GetLeftRunning() || wasServer, err
	})
}

func (p *Program) command(call *hostv1.Call, given *hostv1.ProcessCall, run func(context.Context) (*hostv1.Reply, bool, error)) work {
	c := command{text: outline(p.Mask.Text(given.GetCommand())), run: run}
	c.effect = p.newEffect(call, journal.Call{Kind: journal.Command, Args: p.portable(given)}, &journalv1.Started{
		Label: fmt.Sprintf("the command `%s`", c.text), Write: true, Asks: call.GetWrites(),
	})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer c.entry.Close()
		end, _ := c.entry.Ended()
		recorded := end.GetEnd().GetOutcome()
		if recorded.GetAgain() {
			return p.restartCommand(ctx, c)
		}
		if given.GetFollowed() && end.GetEnd().GetReply().GetEffect() != nil {
			if err := p.sendOutputAhead(ctx, c, end); err != nil {
				return nil, err
			}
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
		p.relocate(reply, recorded.GetDirectories())
		return reply, nil
	}
}

// sendOutputAhead gives the program a recorded output where its command started, as the program may act on it before the end.
func (p *Program) sendOutputAhead(ctx context.Context, c command, end journal.Recorded) error {
	start := c.entry.Past()[0].Position
	return c.entry.At(ctx, start, cmp.Or(end.GetCheckpoint().GetPosition(), end.Position), func() error {
		output := &hostv1.Reply{Id: c.call.GetId(), More: true, Turn: p.Journal.Turn(), Kind: end.GetEnd().GetReply().GetKind()}
		p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: output}})
		return nil
	})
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
		reply, outcome.Again, err = c.run(ctx)
		outcome.Microseconds, outcome.TooLarge = time.Since(began).Microseconds(), reply.GetEffect().GetTooLarge() || proto.Size(reply) > maxOutputBytes
		return reply, err
	}, func() bool { return !outcome.GetAgain() && !outcome.GetTooLarge() })
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	outcome.Status, outcome.Error = reply.GetShell().GetExitCode()|reply.GetEffect().GetStatus(), p.Mask.Text(reply.GetEffect().GetError())
	if err != nil {
		outcome.Error = fault.From(err).Code
	}
	if outcome.GetAgain() {
		p.servers.background.Store(true)
	}
	outcome.Ports = p.servers.ports()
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
		p.servers.background.Store(true)
		reply, _, err := c.run(ctx)
		return reply, err
	})
	return withoutEffect(reply), err
}

func (p *Program) logCommand(c command, outcome *journalv1.Outcome, replayed bool) {
	p.emitEffect(&runnerv1.Event{Kind: &runnerv1.Event_Command{Command: &runnerv1.Command{
		Text: c.text, ExitCode: outcome.GetStatus(), Duration: durationOf(outcome), Replayed: replayed,
	}}})
}

// directories are those whose paths differ between attempts, unless the sandbox is bubblewrap.
func (p *Program) directories() []string {
	inside := p.Process.Cell.Inside()
	return []string{inside.Workspace, inside.Temp, inside.Program}
}

// portable returns a command as it would be in any attempt.
func (p *Program) portable(given *hostv1.ProcessCall) *hostv1.ProcessCall {
	var pairs []string
	for i, dir := range p.directories() {
		pairs = append(pairs, dir, fmt.Sprintf("\x00%d", i))
	}
	replace := strings.NewReplacer(pairs...).Replace
	identity := &hostv1.ProcessCall{
		Command: replace(given.GetCommand()), Cwd: replace(given.GetCwd()), Env: map[string]string{},
		Stdin: []byte(replace(string(given.GetStdin()))), RestDigest: given.GetRestDigest(),
	}
	for name, value := range given.GetEnv() {
		identity.Env[name] = replace(value)
	}
	return identity
}

// relocate has a recorded output, such as that of mktemp, name this attempt's directories.
func (p *Program) relocate(reply *hostv1.Reply, then []string) {
	var outputs []*[]byte
	if result := reply.GetShell(); result != nil {
		outputs = append(outputs, &result.Stdout, &result.Stderr)
	}
	if ended := reply.GetEffect(); ended != nil {
		outputs = append(outputs, &ended.Data, &ended.Stderr)
	}
	for i, now := range p.directories() {
		// Bubblewrap's "/tmp" is too common a text to replace.
		if i >= len(then) || then[i] == now || strings.Count(then[i], "/") < 3 {
			continue
		}
		for _, output := range outputs {
			*output = bytes.ReplaceAll(*output, []byte(then[i]), []byte(now))
		}
	}
}
