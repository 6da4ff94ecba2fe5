package attempt

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const maxSleep = 365 * 24 * time.Hour

// oversee puts an attempt and its agents under its budget, and lets them wait.
func (a *attempt) oversee(d *descriptor.Descriptor, team *agent.Team) {
	a.waits.Emit, a.waits.Save = a.reporter.Emit, a.saveBeforeWait
	a.setBudget(d.Budget, team)
	team.Oversight = agent.Oversight{Waits: &a.waits, Budget: &a.budget, Ask: a.askPerson}
}

// patiently repeats a call to the runner through outages and full queues.
func (a *attempt) patiently(ctx context.Context, call func() error) error {
	return a.heed(rpc.Retry(ctx, func() error {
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
	err = a.patiently(ctx, func() (err error) {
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

func (h *host) humanInput(call *hostv1.Call) work {
	given := call.GetHumanInput()
	question := &hostv1.HumanInputCall{Key: given.GetKey(), Prompt: given.GetPrompt(), InputJson: given.GetInputJson()}
	entry := h.journal.Open(journal.Call{Kind: "humanInput", Scope: call.GetScope(), Args: question})
	// The assignees are no part of the entry's key, which must never change, so they are recorded within it.
	assignees := strings.Join(slices.Sorted(slices.Values(given.GetAssignees())), " ")
	if h.inheritsFromOthers(entry, assignees) {
		entry.Forget("the answer that was recorded may come from someone who is not among its assignees")
	}
	ask := func(ctx context.Context) (*hostv1.Reply, error) {
		if _, err := entry.Remember(ctx, h.mask.Text(assignees)); err != nil {
			return nil, err
		}
		req := &runnerv1.AskRequest{
			Entry: entry.Key(), Key: given.GetKey(), Prompt: given.GetPrompt(), InputJson: given.GetInputJson(), Assignees: given.GetAssignees(),
		}
		if given.GetTimeoutMs() > 0 {
			req.Timeout = durationpb.New(time.Duration(given.GetTimeoutMs()) * time.Millisecond)
		}
		answer, err := h.askPerson(ctx, req)
		return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: answer}}, err
	}
	return func(ctx context.Context) (*hostv1.Reply, error) { return entry.Do(ctx, ask) }
}

// inheritsFromOthers reports whether a retry has a question's entry from a run that put it to other assignees.
func (h *host) inheritsFromOthers(entry *journal.Entry, assignees string) bool {
	if !h.assignment.GetRetry() || entry.Past() == nil {
		return false
	}
	if recorded, ok := entry.Remembered(); ok {
		return recorded != h.mask.Text(assignees)
	}
	// An earlier release recorded none. A retry that is under way has already acted on such an answer.
	return assignees != "" && h.assignment.GetAttempt() == 1
}

func (h *host) sleep(call *hostv1.Call) work {
	return h.journaled(call, "sleep", call.GetSleep(), func(ctx context.Context, entry *journal.Entry) (*hostv1.Reply, error) {
		if err := h.budget.Check(ctx); err != nil {
			return nil, err
		}
		ms := call.GetSleep().GetDurationMs()
		if until, ok := call.GetSleep().GetKind().(*hostv1.SleepCall_UntilMs); ok {
			ms = until.UntilMs - float64(time.Now().UnixMilli())
		}
		if ms > float64(maxSleep.Milliseconds()) {
			return nil, fault.New(fault.Validation, "a sleep may last at most 365 days").WithHint("use workflows.schedule() for a later time")
		}
		if ms <= 0 {
			return &hostv1.Reply{}, nil
		}
		length := time.Duration(ms * float64(time.Millisecond))
		text, _ := json.Marshal(time.Now().Add(length)) // It fails only past the year 9999.
		first, err := entry.Remember(ctx, string(text))
		var deadline time.Time
		if err == nil {
			err = json.Unmarshal([]byte(first), &deadline)
		}
		if err != nil {
			return nil, err
		}
		reason := wait.Nap
		if length >= h.LongSleep && time.Until(deadline) > 0 {
			reason = wait.Sleep
			h.saveBeforeWait(ctx) // Now, as other work may keep the run from being suspended.
		}
		return &hostv1.Reply{}, h.waits.Wait(ctx, reason, deadline, func() error { return wait.Until(ctx, deadline) })
	})
}
