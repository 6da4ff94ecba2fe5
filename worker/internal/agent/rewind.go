package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// stop is a point on the agent's way at which something must be done again.
type stop struct {
	position, next int64
	// A stop has either files, which come back after the answer at its position, or calls.
	files *journalv1.Checkpoint
	calls []*hostv1.ToolCall
	// cutOff holds the scopes of those calls that had not ended.
	cutOff []string
	// told holds, by scope, what the model was told of the others that it made itself.
	told map[string]toldResult
}

// toldResult is a recorded result, with its position.
type toldResult struct {
	*agentloopv1.ToolResult
	position int64
}

// stops covers the agent's subagents too.
func (a *Agent) stops(past []journal.Recorded) (stops []stop) {
	answered := map[[2]string]toldResult{}
	for _, record := range past {
		for _, result := range record.GetResults().GetResults() {
			answered[[2]string{record.GetWithin(), result.GetCallId()}] = toldResult{result, record.Position}
		}
	}
	_, ended := a.log.Entry.Ended()
	var files []*journalv1.Checkpoint
	for i, record := range past {
		files = newest(files, record.GetCheckpoint())
		calls := callsOf(record.GetMessage())
		if len(calls) > 0 { // A call that was denied has a result, but must never run.
			held := toolcall.HeldCalls(record.GetWithin(), past[i+1:])
			calls = slices.DeleteFunc(calls, func(call *agentloopv1.ToolCall) bool { return held[call.GetId()] })
		}
		if code := record.GetCodeCall(); code != nil {
			calls = append(calls, code.GetCall())
		}
		var again []*hostv1.ToolCall
		var cutOff []string
		told := map[string]toldResult{}
		for _, call := range calls {
			result, finished := answered[[2]string{record.GetWithin(), cmp.Or(record.GetCodeCall().GetToolCallId(), call.GetId())}]
			tool := a.tools.Find(call.GetName())
			// A tool that writes goes on from its wait when agentloop asks for it, which offline it never does.
			waits := tool != nil && tool.Inline && !finished && a.team.Journal.IsOffline()
			if !tool.Replayed() && !waits || !jsonvalue.IsObject(call.GetInputJson()) {
				continue
			}
			scope := a.log.Entry.Scope(record.GetWithin(), call.GetId())
			// One that was cut off starts where it did before, since other branches' checkpoints may hold what it wrote.
			goesOn := !finished && !ended && record.GetCodeCall() == nil && a.team.Journal.HasCallsIn(scope)
			if goesOn {
				cutOff = append(cutOff, scope)
			} else if finished && record.GetCodeCall() == nil {
				told[scope] = result
			}
			if finished || goesOn {
				again = append(again, &hostv1.ToolCall{Name: call.GetName(), InputJson: call.GetInputJson(), Scope: scope})
			}
		}
		if len(again) == 0 && i < len(past)-1 {
			continue
		}
		// The files come first, as an inline tool may read what the agent wrote.
		for _, c := range files {
			stops = append(stops, stop{position: cmp.Or(c.GetPosition(), record.Position-1), next: record.Position, files: c})
		}
		files = nil
		if len(again) > 0 {
			stops = append(stops, stop{position: record.Position, next: past[min(i+1, len(past)-1)].Position, calls: again, cutOff: cutOff, told: told})
		}
	}
	for i := 1; i < len(stops); i++ {
		stops[i-1].next = min(stops[i-1].next, stops[i].position)
	}
	return stops
}

// newest adds c to a list that holds, oldest first, the last checkpoint of each set of directories.
func newest(list []*journalv1.Checkpoint, c *journalv1.Checkpoint) []*journalv1.Checkpoint {
	if c == nil {
		return list
	}
	if i := slices.IndexFunc(list, func(other *journalv1.Checkpoint) bool {
		return slices.Equal(other.GetDirectories(), c.GetDirectories())
	}); i < 0 {
		list = append(list, c)
	} else if c.GetNumber() > list[i].GetNumber() {
		list[i] = c
	}
	slices.SortFunc(list, func(a, b *journalv1.Checkpoint) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	return list
}

// rewind restores the agent's files and calls its inline tools again.
// If its files cannot be had, a person may have it start afresh.
func (a *Agent) rewind(ctx context.Context) error {
	stops := a.stops(a.log.Entry.Past())
	ask := func(why error) error {
		err := a.team.Doubts.Ask(ctx, doubt.FilesLost(a.log.Entry, a.label, why))
		if err == nil {
			a.log.Entry.ForgetWrites()
		}
		return err
	}
	afresh := func(why error) error {
		a.log.Entry.Forget(why.Error())
		a.log.Files = new(toolcall.AgentFiles)
		return ctx.Err()
	}
	for _, s := range stops {
		if s.files == nil {
			continue
		}
		if why := a.team.Files.Check(ctx, s.files); why != nil {
			if err := ask(why); err != nil {
				return err
			}
			return afresh(why)
		} else if a.team.Files.Overwritten(s.files) {
			return afresh(checkpoint.ErrOverwritten)
		}
		a.log.Files.Changed.Store(a.log.Files.Changed.Load() || s.files.GetChanged())
		a.log.Files.Kept.Store(true)
	}
	for i, s := range stops {
		if err := a.redo(ctx, s); i == 0 && errors.Is(err, checkpoint.ErrOverwritten) {
			return afresh(err)
		} else if err != nil {
			return a.log.Entry.Abandon(ctx, err, ask)
		}
	}
	return ctx.Err()
}

func (a *Agent) redo(ctx context.Context, s stop) error {
	if s.files != nil {
		return a.log.Entry.After(ctx, s.position, s.next, func() error { return a.team.Files.Restore(ctx, s.files) })
	}
	var running []func()
	err := a.log.Entry.At(ctx, s.position, s.next, func() error {
		for _, call := range s.calls {
			if result := a.inline(ctx, call); slices.Contains(s.cutOff, call.GetScope()) {
				a.resumedCalls.Store(call.GetScope(), result)
			} else {
				running = append(running, func() { a.awaitAgain(call, result, s.told[call.GetScope()]) })
			}
		}
		return nil
	})
	for _, await := range running {
		await()
	}
	return err
}

// awaitAgain waits for a call that is made again. The model keeps the recorded result, so only a replay minds another.
func (a *Agent) awaitAgain(call *hostv1.ToolCall, result func() (*hostv1.ToolResult, error), told toldResult) {
	now, err := result()
	// The text of an error may be the platform's, as for a call that was cut off.
	if err == nil && told.ToolResult != nil && !told.GetIsError() {
		a.log.Entry.CompareResult(call.GetName(), told.position, told.GetText(), now.GetText())
	}
}

// adopting has a call that rewind has started go on, in place of a second start.
func (a *Agent) adopting(inline Inline) Inline {
	return func(ctx context.Context, call *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
		started, found := a.resumedCalls.LoadAndDelete(call.GetScope())
		if !found {
			return inline(ctx, call)
		}
		return func() (result *hostv1.ToolResult, err error) {
			// What the tool calls lies beside this call and not within it, so this must not count as work.
			err = a.team.Waits.Wait(ctx, wait.Nap, time.Time{}, func() (err error) {
				result, err = started.(func() (*hostv1.ToolResult, error))()
				return err
			})
			return result, err
		}
	}
}
