package api

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/delivery"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// A recipients function says whether a delivery is meant for a target, and refuses one that its sender may not reach.
type recipients func(*store.Workflow, store.Target) (bool, error)

// deliver starts a delivery's runs, and keeps it with what became of it, also if it is refused.
func (s *Server) deliver(ctx context.Context, d *store.Delivery, meant recipients) ([]*runnerv1.DeliveredRun, error) {
	d.Summary.Id, d.Summary.CreateTime, d.Summary.BodyBytes = rpc.NewID(), timestamppb.New(s.Now()), uint32(len(d.Body))
	runs, err := s.startRuns(ctx, d, meant)
	switch {
	case err != nil:
		d.Summary.Reason = "it was refused: " + fault.From(err).Error()
		if fault.From(err).Code == fault.Internal {
			d.Summary.Reason = "it was refused for an internal error"
		}
	case d.Request.GetPing():
		d.Summary.Reason = "the sender was only checking the endpoint"
	case len(d.Summary.GetOutcomes()) == 0 && d.Summary.GetRedeliveryOf() != "":
		d.Summary.Reason = "no release that it was meant for has a trigger for this endpoint in its environment"
	case len(d.Summary.GetOutcomes()) == 0:
		d.Summary.Reason = "no release has a trigger for this endpoint in its environment"
	}
	// The runs have started, and a sender that heard of a failure might start them again.
	if err := s.Store.KeepDelivery(context.WithoutCancel(ctx), d); err != nil {
		s.Log.WarnContext(ctx, "a delivery could not be kept", "webhook", d.Summary.GetWebhook(), "error", err)
	}
	return runs, err
}

func (s *Server) startRuns(ctx context.Context, d *store.Delivery, meant recipients) (runs []*runnerv1.DeliveredRun, err error) {
	if d.Request.GetPing() {
		return nil, nil
	}
	name := d.Summary.GetWebhook()
	req, err := launchOf(d)
	if err != nil {
		return nil, err
	}
	if d.Summary.GetRedeliveryOf() != "" { // Whoever sends it again is its runs' starter.
		sender := userActor(ctx)
		maps.Copy(sender, req.Actor)
		req.Actor = sender
	}
	event := launch.Event{Input: descriptor.NewInput(req.Input), Headers: d.Request.GetHeaders()}
	attached, err := s.Store.Attached(ctx, d.OrgID, name)
	if err := cmp.Or(err, s.Room(d.OrgID)); err != nil {
		return nil, err
	}
	for _, id := range attached {
		if req.Workflow, err = s.Store.Workflow(ctx, d.OrgID, id); err != nil {
			return nil, err
		}
		targets, err := s.Store.Targets(ctx, req.Workflow)
		if err != nil {
			return nil, err
		}
		for _, target := range targets {
			triggers := slices.DeleteFunc(slices.Clone(target.Version.Descriptor.Triggers), func(t descriptor.Trigger) bool {
				return t.Kind != "webhook" || t.Name != name || !t.FiresIn(target.Name)
			})
			if len(triggers) == 0 {
				continue
			}
			isMeant, err := meant(req.Workflow, target)
			if !isMeant {
				continue
			}
			outcome := &runnerv1.DeliveryOutcome{Workflow: req.Workflow.Slug, Environment: target.Name}
			var r *run.Run
			if err == nil {
				req.Version, req.Environment = target.Version, target.Environment
				req.RequestID = launch.OwnID("webhook", name, d.Identity, id+target.ID)
				r, err = s.startOne(ctx, req, target.Follows, triggers, event, outcome)
			}
			if fault.Is(err, fault.WorkflowDisabled) || fault.Is(err, fault.Forbidden) || fault.Is(err, fault.NotFound) {
				outcome.Reason = fault.From(err).Message
			} else if err != nil {
				return nil, err
			} else if r != nil {
				outcome.RunId = r.ID
				runs = append(runs, &runnerv1.DeliveredRun{Id: r.ID, Status: r.Status, Workflow: r.Slug})
			}
			d.Summary.Outcomes = append(d.Summary.Outcomes, outcome)
		}
	}
	return runs, nil
}

// startOne returns a delivery's run for one target, if it has one, and adds to the outcome what there is to say about that.
func (s *Server) startOne(
	ctx context.Context, req launch.Request, followsBase bool, triggers []descriptor.Trigger, event launch.Event, outcome *runnerv1.DeliveryOutcome,
) (r *run.Run, err error) {
	if followsBase {
		if p, err := s.Store.Protection(ctx, req.Workflow.OrgID, req.Environment.ID); p != nil || err != nil {
			outcome.Reason = "the environment is protected, and has no release of its own"
			return nil, err
		}
	}
	if r, outcome.Reason = launch.Match(ctx, req, triggers, event, s.Now()); r == nil {
		return nil, nil
	}
	if err = s.Store.Create(ctx, r, req.Payloads); errors.Is(err, store.ErrRequestTaken) {
		outcome.Repeated = true
		return s.Store.RunByRequest(ctx, r.OrgID, req.RequestID)
	}
	outcome.Reason = r.Error.GetMessage()
	return r, err
}

// launchOf returns what all of a delivery's runs have in common.
func launchOf(d *store.Delivery) (launch.Request, error) {
	input, err := delivery.Input(d.Request.GetHeaders(), d.Body, d.Request.GetPayloadField())
	if err != nil {
		return launch.Request{}, err
	}
	headers := map[string]string{} // Never null.
	maps.Copy(headers, d.Request.GetHeaders())
	query, _ := url.ParseQuery(d.Request.GetQuery()) // It keeps the pairs that it can read.
	request := launch.Object{"method": "POST", "path": d.Request.GetPath(), "query": delivery.Flatten(query), "headers": headers}
	payloads := store.Payloads{Input: input}
	if string(d.Body) == input {
		request["bodyIsInput"] = true // Stored once. The program's host reads this mark and removes it.
	} else {
		payloads.RequestBody = string(d.Body)
	}
	name := d.Summary.GetWebhook()
	return launch.Request{
		Payloads: payloads, Actor: launch.Object{"type": "webhook", "source": name},
		Trigger: launch.Object{"kind": "webhook", "firedAt": d.Summary.GetCreateTime().AsTime().UnixMilli(), "source": name, "request": request},
	}, nil
}
