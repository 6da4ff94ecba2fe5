package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
)

// stop is a point on the agent's way at which something must be done again.
type stop struct {
	position, next int64
	// files are restored first, as an inline tool may read what the agent wrote.
	files []*journalv1.Checkpoint
	calls []*hostv1.ToolCall
}

// stops covers the agent's subagents too.
func (a *Agent) stops(past []journal.Recorded) (stops []stop) {
	answered := map[[2]string]bool{}
	for _, record := range past {
		for _, result := range record.GetResults().GetResults() {
			answered[[2]string{record.GetWithin(), result.GetCallId()}] = true
		}
	}
	var files []*journalv1.Checkpoint
	for i, record := range past {
		files = newest(files, record.GetCheckpoint())
		calls := callsOf(record.GetMessage())
		if code := record.GetCodeCall(); code != nil {
			calls = append(calls, code.GetCall())
		}
		var again []*hostv1.ToolCall
		for _, call := range calls {
			finished := answered[[2]string{record.GetWithin(), cmp.Or(record.GetCodeCall().GetToolCallId(), call.GetId())}]
			if finished && a.tools.Find(call.GetName()).Replayed() && jsonvalue.IsObject(call.GetInputJson()) {
				again = append(again, &hostv1.ToolCall{Name: call.GetName(), InputJson: call.GetInputJson(), Scope: a.log.Entry.Scope(record.GetWithin(), call.GetId())})
			}
		}
		if len(again) > 0 || i == len(past)-1 && files != nil {
			stops = append(stops, stop{record.Position, past[min(i+1, len(past)-1)].Position, files, again})
			files = nil
		}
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
// If its files cannot be had, it starts afresh.
func (a *Agent) rewind(ctx context.Context) error {
	stops := a.stops(a.log.Entry.Past())
	afresh := func(why error) error {
		a.log.Entry.Forget(why.Error())
		a.log.Files = new(toolcall.AgentFiles)
		return ctx.Err()
	}
	for _, s := range stops {
		for _, files := range s.files {
			if err := a.team.Files.Check(ctx, files); err != nil {
				return afresh(err)
			} else if a.team.Files.Overwritten(files) {
				return afresh(checkpoint.ErrOverwritten)
			}
			a.log.Files.Changed.Store(a.log.Files.Changed.Load() || files.GetChanged())
			a.log.Files.Kept.Store(true)
		}
	}
	for i, s := range stops {
		if err := a.redo(ctx, s); i == 0 && errors.Is(err, checkpoint.ErrOverwritten) {
			return afresh(err)
		} else if err != nil {
			return a.log.Entry.Abandon(ctx, err)
		}
	}
	return ctx.Err()
}

func (a *Agent) redo(ctx context.Context, s stop) error {
	var running []func() (*hostv1.ToolResult, error)
	err := a.log.Entry.At(ctx, s.position, s.next, func() error {
		for _, files := range s.files {
			if err := a.team.Files.Restore(ctx, files); err != nil {
				return err
			}
		}
		for _, call := range s.calls {
			running = append(running, a.inline(ctx, call))
		}
		return nil
	})
	for _, wait := range running {
		_, _ = wait() // The model keeps the recorded result.
	}
	return err
}
