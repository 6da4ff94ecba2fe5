package attempt

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// oversee puts an attempt and its agents under its budget, and lets them wait.
func (a *attempt) oversee(d *descriptor.Descriptor, team *agent.Team) {
	a.waits.Emit, a.waits.Save = a.reporter.Emit, a.saveBeforeWait
	a.setBudget(d.Budget, team)
	team.Oversight = agent.Oversight{Waits: &a.waits, Budget: &a.budget, Ask: a.askPerson}
}

// Retry repeats a call to the runner through outages and full queues.
func (a *attempt) Retry(ctx context.Context, call func() error) error {
	return a.Observe(rpc.Retry(ctx, func() error {
		err := call()
		if fault.Is(err, fault.RateLimit) {
			return fault.New(fault.Unavailable, "%v", err)
		}
		return err
	}))
}

func (a *attempt) askOnce(ctx context.Context, req *runnerv1.AskRequest) (resp *runnerv1.AskResponse, err error) {
	entry := req.GetEntry()
	a.mask.Pass(req)
	req.Entry, ctx = entry, telemetry.Untraced(ctx)
	err = a.Retry(ctx, func() (err error) {
		resp, err = a.Gates.Ask(ctx, req)
		return err
	})
	return resp, err
}

// ask returns a gate's answer.
func (a *attempt) ask(ctx context.Context, req *runnerv1.AskRequest) (string, error) {
	for {
		resp, err := a.askOnce(ctx, req)
		if err != nil || resp.GetAnswerJson() != "" {
			return resp.GetAnswerJson(), err
		}
		if resp.GetTimedOut() {
			return "", fault.New(fault.InputTimeout, "nobody answered %.200q within %s", req.GetPrompt(), req.GetTimeout().AsDuration()).
				WithHint("give humanInput() a longer timeout, or onTimeout: { value }")
		}
	}
}

// askPerson is ask as a wait.
func (a *attempt) askPerson(ctx context.Context, req *runnerv1.AskRequest) (answer string, err error) {
	err = a.waits.Wait(ctx, wait.Human, time.Time{}, func() error {
		answer, err = a.ask(ctx, req)
		return err
	})
	return answer, err
}
