package program

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// workflow serves workflows.call, run and schedule.
func (h *Program) workflow(call *hostv1.Call) work {
	given := call.GetWorkflow()
	kind := "workflows." + given.GetMethod()
	if secret, found := h.Mask.Holds(given); found {
		return refuse(fault.New(fault.Validation, "the input of %s(%q) holds the secret %s, and would be stored", kind, h.Mask.Text(given.GetSlug()), secret).
			WithHint("grant the secret to that workflow, and have it call secrets.get()"))
	}
	identity := &hostv1.WorkflowCall{Slug: given.GetSlug(), IdempotencyKey: given.GetIdempotencyKey()}
	if given.GetIdempotencyKey() == "" {
		identity.InputJson = sortedKeys(cmp.Or(given.GetIdentityJson(), given.GetInputJson()))
		identity.Cron, identity.Rate, identity.At, identity.Timezone = given.GetCron(), given.GetRate(), given.GetAt(), given.GetTimezone()
	}
	return h.journaled(call, kind, identity, func(ctx context.Context, entry *journal.Entry) (*hostv1.Reply, error) {
		key := "key " + given.GetIdempotencyKey()
		if given.GetIdempotencyKey() == "" {
			key = h.Assignment.GetRunId() + " " + entry.Key()
		}
		switch given.GetMethod() {
		case "schedule":
			return h.schedule(ctx, given, key)
		case "run":
			id, err := h.startChild(ctx, given, key, false)
			return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: id}}, err
		}
		if err := h.Budget.Check(ctx); err != nil {
			return nil, err
		}
		id, err := h.startChild(ctx, given, key, true)
		if err != nil {
			return nil, err
		}
		return h.awaitChild(ctx, given.GetSlug(), id)
	})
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

func (h *Program) startChild(ctx context.Context, given *hostv1.WorkflowCall, key string, awaited bool) (id string, err error) {
	start := func() error {
		resp, err := h.Children.StartChild(ctx, &runnerv1.StartChildRequest{Workflow: given.GetSlug(), InputJson: given.GetInputJson(), Key: key, Awaited: awaited})
		id = resp.GetRunId()
		return err
	}
	// A full queue drains only if the parents that fill it give up their slots.
	if err = rpc.Retry(ctx, start); fault.Is(err, fault.RateLimit) {
		err = h.Waits.Wait(ctx, wait.Child, time.Time{}, func() error { return h.Lease.Retry(ctx, start) })
	}
	return id, h.Lease.Observe(err)
}

func (h *Program) awaitChild(ctx context.Context, slug, id string) (*hostv1.Reply, error) {
	var end *runnerv1.AwaitChildResponse
	err := h.Waits.Wait(ctx, wait.Child, time.Time{}, func() (err error) {
		for err == nil && end.GetStatus() == runnerv1.RunStatus_RUN_STATUS_UNSPECIFIED {
			err = h.Lease.Retry(ctx, func() (err error) {
				end, err = h.Children.AwaitChild(telemetry.Untraced(ctx), &runnerv1.AwaitChildRequest{RunId: id})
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
		return nil, fault.New(fault.ChildCancelled, "run %s of %s was cancelled", id, slug)
	case why != nil:
		return nil, &fault.Error{Code: fault.ChildFailed, Message: "run " + id + " of " + slug + " failed with " + why.GetCode() + ": " + why.GetMessage(), Hint: why.GetHint()}
	}
	return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: end.GetOutputJson()}}, nil
}

func (h *Program) schedule(ctx context.Context, given *hostv1.WorkflowCall, key string) (*hostv1.Reply, error) {
	var resp *runnerv1.ScheduleChildResponse
	err := h.Lease.Retry(ctx, func() (err error) {
		resp, err = h.Children.ScheduleChild(ctx, &runnerv1.ScheduleChildRequest{
			Workflow: given.GetSlug(), InputJson: given.GetInputJson(), Key: key,
			When: &runnerv1.When{Cron: given.GetCron(), Rate: given.GetRate(), At: given.GetAt(), Timezone: given.GetTimezone()},
		})
		return err
	})
	return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: resp.GetId()}}, err
}
