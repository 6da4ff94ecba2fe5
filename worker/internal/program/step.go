package program

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

const maxStepBytes = 25 << 20

func (p *Program) step(call *hostv1.Call) work {
	label := fmt.Sprintf("step(%q)", p.Mask.Text(call.GetStep().GetName()))
	entry := p.Journal.Open(journal.Call{Kind: journal.Step, Label: label, Scope: call.GetScope(), Args: call.GetStep()})
	if entry.Number() > 1 {
		entry.Close()
		return refuse(fault.New(fault.Validation, "%s has already been called in this scope", label).
			WithHint("give each step its own name; in a loop, put the item or the round in it"))
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer entry.Close()
		if err := p.restoreStep(ctx, label, entry); err != nil {
			return nil, err
		}
		return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
			watch := p.Checkpoints.WatchCall()
			watch.Begin()
			reply, err := p.runStep(ctx, label, &hostv1.ToolCall{CallId: call.GetId(), Scope: entry.Key()})
			if files := watch.Look(); files.GetChanged() && ctx.Err() == nil {
				watch.Store(ctx, files)
				if files.GetSnapshot() == "" && ctx.Err() == nil {
					p.notice("FILES_NOT_KEPT", "The files that %s changed cannot be kept, so after a crash it would run again: %s.", label, files.GetProblem())
				}
				entry.EndWith(files)
			}
			return reply, err
		})
	}
}

// restoreStep puts back the files of a recorded step. If they cannot be had, it runs again.
func (p *Program) restoreStep(ctx context.Context, label string, entry *journal.Entry) error {
	end, _ := entry.Ended()
	files := end.GetCheckpoint()
	if files == nil {
		return nil
	}
	if err := p.Checkpoints.Check(ctx, files); err != nil {
		entry.Forget(err.Error())
		return ctx.Err()
	}
	err := entry.At(ctx, end.Position, end.Position, func() error { return p.Checkpoints.Restore(ctx, files) })
	if errors.Is(err, checkpoint.ErrOverwritten) {
		p.notice("FILES_NOT_KEPT", "%s is not run again. The files that it created are back, but newer work takes the place of its other changes.", label)
	} else if err != nil {
		return entry.Abandon(ctx, err)
	}
	return nil
}

// runStep has the program run a step's function.
func (p *Program) runStep(ctx context.Context, label string, call *hostv1.ToolCall) (*hostv1.Reply, error) {
	result, err := p.callBack(ctx, call)()
	text := result.GetText()
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxStepBytes:
		return nil, fault.New(fault.LimitExceeded, "the result of %s is %d bytes of JSON, and the limit is 25 MiB", label, len(text)).
			WithHint("write it to a file in the workspace, and return the path")
	case text == "" && !result.GetIsError():
		return &hostv1.Reply{}, nil
	case !json.Valid([]byte(text)):
		return nil, node.Violation("a step's result that is not JSON, or is nested over 10,000 deep")
	case result.GetIsError():
		return &hostv1.Reply{Kind: &hostv1.Reply_ThrownJson{ThrownJson: text}}, nil
	}
	reply := valueReply(text)
	if secret, found := p.Mask.Holds(reply); found {
		return nil, fault.New(fault.Validation, "the result of %s holds the secret %s, and would be recorded", label, secret).
			WithHint("leave it out of the result, and call secrets.get() outside the step")
	}
	return reply, nil
}
