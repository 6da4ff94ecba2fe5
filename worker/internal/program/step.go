package program

import (
	"context"
	"encoding/json"
	"fmt"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

const maxStepBytes = 25 << 20

func (p *Program) step(call *hostv1.Call) work {
	label := fmt.Sprintf("step(%q)", p.Mask.Text(call.GetStep().GetName()))
	e := p.newEffect(call, journal.Call{Kind: journal.Step, Args: call.GetStep()}, &journalv1.Started{Label: label, Write: true, Asks: call.GetWrites()})
	if e.entry.Number() > 1 {
		e.entry.Close()
		return refuse(fault.New(fault.Validation, "%s has already been called in this scope", label).
			WithHint("give each step its own name; in a loop, put the item or the round in it"))
	}
	run := func(ctx context.Context) (*hostv1.Reply, error) {
		return p.runStep(ctx, label, &hostv1.ToolCall{CallId: call.GetId(), Scope: e.entry.Key()})
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return p.do(ctx, e, func(ctx context.Context) (*hostv1.Reply, error) {
			end, err := p.announce(ctx, e)
			if err != nil {
				return nil, err
			}
			defer end()
			return p.keepingFiles(ctx, e, run, func(*checkpoint.Watch) bool { return true })
		})
	}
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
