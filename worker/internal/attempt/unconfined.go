package attempt

import (
	"context"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// Unconfined decides whether models may run commands on a worker that found no sandbox.
type Unconfined struct {
	// Why says what is missing.
	Why string
	// CanAsk says that the person who started the worker sits at its terminal, where questions show.
	CanAsk bool

	// mu is held while that person is asked, whose yes holds for all of the worker's runs.
	mu      sync.Mutex
	allowed bool
}

// mayRunCode ends the run unless a model's command may run. A model that was only told would work around it in silence.
func (a *attempt) mayRunCode(ctx context.Context) (err error) {
	u := a.Unconfined
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.allowed && u.CanAsk && ctx.Err() == nil {
		var answer string
		answer, err = a.askPerson(ctx, &runnerv1.AskRequest{
			Entry: "no sandbox", Key: "no-sandbox", InputJson: question.ApprovalForm(),
			Prompt: "There is no sandbox here, as " + u.Why + ". Let models run commands, which can then reach all that you can?",
		})
		u.allowed = question.Approved(answer)
	}
	if u.allowed || err != nil {
		return err
	}
	err = fault.New(fault.Unsupported, "a model wants to run a command, and there is no sandbox for it: %s", u.Why).
		WithHint("run on Linux with bubblewrap; or, to let models reach all that you can, pass --sandbox=none or set TRESTLE_SANDBOX=none")
	a.kill(err)
	return err
}
