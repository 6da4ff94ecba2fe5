package attempt

import (
	"context"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// askOnce opens a question or polls it. The runner holds the call for a while if nobody has answered.
func (a *attempt) askOnce(ctx context.Context, req *runnerv1.AskRequest) (resp *runnerv1.AskResponse, err error) {
	if a.offline != nil {
		return nil, a.offline.Depart(ctx, "", "A person would have to be asked this: "+req.GetPrompt())
	}
	entry := req.GetEntry()
	a.mask.Pass(req)
	req.Entry, ctx = entry, telemetry.Untraced(ctx)
	err = a.Retry(ctx, func() (err error) {
		resp, err = a.Gates.Ask(ctx, req)
		return err
	})
	if fault.Is(err, fault.Unanswered) { // A program that caught this would go a way that no person chose.
		a.kill(err)
	}
	return resp, err
}

// askPerson waits for a person's answer, and lets the attempt be suspended meanwhile.
func (a *attempt) askPerson(ctx context.Context, req *runnerv1.AskRequest) (answer string, err error) {
	err = a.waits.WaitOn(ctx, wait.Human, req.GetEntry(), func() error {
		for answer == "" {
			resp, err := a.askOnce(ctx, req)
			if err != nil {
				return err
			}
			answer = resp.GetAnswerJson()
			if answer == "" && resp.GetTimedOut() {
				return fault.New(fault.InputTimeout, "nobody answered %.200q within %s", req.GetPrompt(), req.GetTimeout().AsDuration()).
					WithHint("give humanInput() a longer timeout, or onTimeout: { value }")
			}
		}
		return nil
	})
	return answer, err
}
