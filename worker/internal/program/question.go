package program

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/tries"
)

func (p *Program) humanInput(call *hostv1.Call) work {
	given := call.GetHumanInput()
	question := &hostv1.HumanInputCall{Key: given.GetKey(), Prompt: given.GetPrompt(), InputJson: given.GetInputJson()}
	entry := p.Journal.Open(journal.Call{Kind: journal.Question, Name: given.GetKey(), Scope: call.GetScope(), Line: call.GetLine(), Args: question})
	// The assignees are no part of the entry's key, which must never change, so they are recorded within it.
	assignees := strings.Join(slices.Sorted(slices.Values(given.GetAssignees())), " ")
	if given.GetExcludeStarter() {
		assignees += " -starter"
	}
	if p.inheritsFromOthers(entry, assignees) {
		entry.Forget("the answer that was recorded may come from someone who is not among its assignees")
	}
	return p.recorded(entry, func(ctx context.Context) (*hostv1.Reply, error) {
		if _, err := entry.Remember(ctx, p.Mask.Text(assignees)); err != nil {
			return nil, err
		}
		req := &runnerv1.AskRequest{
			Entry: p.failures.key(entry.Key()), Key: given.GetKey(), Prompt: given.GetPrompt(),
			InputJson: given.GetInputJson(), Assignees: given.GetAssignees(), ExcludeStarter: given.GetExcludeStarter(),
		}
		if given.GetTimeoutMs() > 0 {
			req.Timeout = durationpb.New(time.Duration(given.GetTimeoutMs()) * time.Millisecond)
		}
		tries.Bound(ctx, req)
		var answer string
		err := p.overdue.during(ctx, req.GetEntry(), time.Time{}, func() (err error) {
			answer, err = p.Ask(ctx, req)
			return err
		})
		if fault.Is(err, fault.InputTimeout) || err != nil && tries.Of(ctx).Failed() {
			p.failures.note(entry.Key())
		}
		return valueReply(answer), err
	})
}

// inheritsFromOthers reports whether a retry or a fork has a question's entry from a run that put it to other assignees.
func (p *Program) inheritsFromOthers(entry *journal.Entry, assignees string) bool {
	if !facts.TookOver(p.Assignment) || entry.Past() == nil {
		return false
	}
	if earlier, ok := entry.Remembered(); ok {
		return earlier != p.Mask.Text(assignees)
	}
	// An earlier release recorded none. A retry that is under way has already acted on such an answer.
	return assignees != "" && p.Assignment.GetAttempt() == 1
}
