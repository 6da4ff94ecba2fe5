package program

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// finalCodes are those after which the runner does not retry a child, and so neither may its parent.
var finalCodes = []string{fault.BudgetExceeded, fault.OutcomeUnknown, fault.LimitExceeded}

// workflow serves workflows.call, run and schedule.
func (p *Program) workflow(call *hostv1.Call) work {
	given := call.GetWorkflow()
	kind := "workflows." + given.GetMethod()
	if secret, found := p.Mask.Holds(given); found {
		return refuse(fault.New(fault.Validation, "the input of %s(%q) holds the secret %s, and would be stored", kind, p.Mask.Text(given.GetSlug()), secret).
			WithHint("grant the secret to that workflow, and have it call secrets.get()"))
	}
	identity := &hostv1.WorkflowCall{Slug: given.GetSlug(), IdempotencyKey: given.GetIdempotencyKey()}
	if given.GetIdempotencyKey() == "" {
		input := cmp.Or(given.GetIdentityJson(), given.GetInputJson())
		if err := p.Account.Decoding([]byte(input), func() { identity.InputJson = sortedKeys(input) }); err != nil {
			return refuse(err)
		}
		identity.Cron, identity.Rate, identity.At, identity.Timezone = given.GetCron(), given.GetRate(), given.GetAt(), given.GetTimezone()
	}
	label := fmt.Sprintf("%s(%q)", kind, given.GetSlug())
	entry := p.Journal.Open(journal.Call{Kind: kind, Label: label, Scope: call.GetScope(), Line: call.GetLine(), Args: identity})
	return p.recorded(entry, p.afterTags(func(ctx context.Context) (*hostv1.Reply, error) {
		// The key is this run's own, and place names the same call in its retries.
		key := "key " + given.GetIdempotencyKey()
		place := key
		if given.GetIdempotencyKey() == "" {
			key, place = p.Assignment.GetRunId()+" "+entry.Key(), entry.Key()
		}
		entry.NoteWrite(label)
		switch given.GetMethod() {
		case "schedule":
			return p.schedule(ctx, given, key)
		case "run":
			id, err := p.startChild(ctx, given, p.failures.key(key), "")
			return textReply(id), err
		}
		if err := p.Budget.Check(ctx); err != nil {
			return nil, err
		}
		if _, err := entry.Remember(ctx, ""); err != nil { // So that a tool which made this call is known to have waited.
			return nil, err
		}
		id, err := p.startChild(ctx, given, p.failures.key(key), place)
		if err != nil {
			return nil, err
		}
		var reply *hostv1.Reply
		err = p.overdue.during(ctx, id, time.Time{}, func() (err error) {
			reply, err = p.awaitChild(ctx, given.GetSlug(), id)
			return err
		})
		if fault.Is(err, fault.ChildFailed) && !failure.Of(err).Fatal {
			p.failures.note(key)
		} else if err != nil && tries.Of(ctx).Failed() {
			p.notice("TRY_STILL_RUNNING", "The try that started run %s of %s is over, but that run goes on until this one ends.", id, given.GetSlug())
		}
		return reply, err
	}))
}

// sortedKeys leaves text that is not JSON as it is, for the runner to refuse.
func sortedKeys(text string) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return text
	}
	sorted, _ := json.Marshal(value) // It was just decoded.
	return string(sorted)
}

// startChild starts one that is awaited if its call has a place.
func (p *Program) startChild(ctx context.Context, given *hostv1.WorkflowCall, key, place string) (id string, err error) {
	start := func() error {
		resp, err := p.Children.StartChild(ctx, &runnerv1.StartChildRequest{
			Workflow: given.GetSlug(), InputJson: given.GetInputJson(), Key: key, Awaited: place != "", Call: place,
		})
		id = resp.GetRunId()
		return err
	}
	// A full queue drains only if the parents that fill it give up their slots.
	err = rpc.Retry(ctx, start)
	if fault.Is(err, fault.RateLimit) {
		err = p.Waits.Wait(ctx, wait.Child, time.Time{}, func() error { return p.Lease.Retry(ctx, start) })
	}
	return id, p.Lease.Observe(err)
}

func (p *Program) awaitChild(ctx context.Context, slug, id string) (*hostv1.Reply, error) {
	var end *runnerv1.AwaitChildResponse
	err := p.Waits.WaitOn(ctx, wait.Child, id, func() (err error) {
		for err == nil && end.GetStatus() == runnerv1.RunStatus_RUN_STATUS_UNSPECIFIED {
			err = p.Lease.Retry(ctx, func() (err error) {
				end, err = p.Children.AwaitChild(telemetry.Untraced(ctx), &runnerv1.AwaitChildRequest{RunId: id})
				return err
			})
		}
		return err
	})
	// The child's own code could pass for the end of this run.
	switch why := end.GetError(); {
	case err != nil:
		return nil, err
	case end.GetStatus() == runnerv1.RunStatus_RUN_STATUS_CANCELLED:
		return nil, failure.New(fault.ChildCancelled, "run %s of %s was cancelled", id, slug).AsFatal()
	case why != nil:
		failed := failure.New(fault.ChildFailed, "run %s of %s failed with %s: %s", id, slug, why.GetCode(), why.GetMessage())
		failed.Fatal = why.GetFatal() || slices.Contains(finalCodes, why.GetCode())
		return nil, failed.WithHint(why.GetHint())
	}
	return valueReply(end.GetOutputJson()), nil
}

func (p *Program) schedule(ctx context.Context, given *hostv1.WorkflowCall, key string) (*hostv1.Reply, error) {
	var resp *runnerv1.ScheduleChildResponse
	err := p.Lease.Retry(ctx, func() (err error) {
		resp, err = p.Children.ScheduleChild(ctx, &runnerv1.ScheduleChildRequest{
			Workflow: given.GetSlug(), InputJson: given.GetInputJson(), Key: key,
			When: &runnerv1.When{Cron: given.GetCron(), Rate: given.GetRate(), At: given.GetAt(), Timezone: given.GetTimezone()},
		})
		return err
	})
	return textReply(resp.GetId()), err
}
