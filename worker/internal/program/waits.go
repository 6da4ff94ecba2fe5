package program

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
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const maxSleep = 365 * 24 * time.Hour

func (h *Program) humanInput(call *hostv1.Call) work {
	given := call.GetHumanInput()
	question := &hostv1.HumanInputCall{Key: given.GetKey(), Prompt: given.GetPrompt(), InputJson: given.GetInputJson()}
	entry := h.Journal.Open(journal.Call{Kind: "humanInput", Scope: call.GetScope(), Args: question})
	// The assignees are no part of the entry's key, which must never change, so they are recorded within it.
	assignees := strings.Join(slices.Sorted(slices.Values(given.GetAssignees())), " ")
	if h.inheritsFromOthers(entry, assignees) {
		entry.Forget("the answer that was recorded may come from someone who is not among its assignees")
	}
	ask := func(ctx context.Context) (*hostv1.Reply, error) {
		if _, err := entry.Remember(ctx, h.Mask.Text(assignees)); err != nil {
			return nil, err
		}
		req := &runnerv1.AskRequest{
			Entry: entry.Key(), Key: given.GetKey(), Prompt: given.GetPrompt(), InputJson: given.GetInputJson(), Assignees: given.GetAssignees(),
		}
		if given.GetTimeoutMs() > 0 {
			req.Timeout = durationpb.New(time.Duration(given.GetTimeoutMs()) * time.Millisecond)
		}
		answer, err := h.Ask(ctx, req)
		return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: answer}}, err
	}
	return func(ctx context.Context) (*hostv1.Reply, error) { return entry.Do(ctx, ask) }
}

// inheritsFromOthers reports whether a retry has a question's entry from a run that put it to other assignees.
func (h *Program) inheritsFromOthers(entry *journal.Entry, assignees string) bool {
	if !h.Assignment.GetRetry() || entry.Past() == nil {
		return false
	}
	if recorded, ok := entry.Remembered(); ok {
		return recorded != h.Mask.Text(assignees)
	}
	// An earlier release recorded none. A retry that is under way has already acted on such an answer.
	return assignees != "" && h.Assignment.GetAttempt() == 1
}

func (h *Program) sleep(call *hostv1.Call) work {
	return h.journaled(call, "sleep", call.GetSleep(), func(ctx context.Context, entry *journal.Entry) (*hostv1.Reply, error) {
		if err := h.Budget.Check(ctx); err != nil {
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
			h.Waits.Save(ctx) // Now, as other work may keep the run from being suspended.
		}
		return &hostv1.Reply{}, h.Waits.Wait(ctx, reason, deadline, func() error { return wait.Until(ctx, deadline) })
	})
}
