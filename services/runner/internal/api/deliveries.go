package api

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/url"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/delivery"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Deliver implements DeliveryService.
func (s *Server) Deliver(ctx context.Context, req *runnerv1.DeliverRequest) (*runnerv1.DeliverResponse, error) {
	verified, err := authv1.NewWebhookServiceClient(s.Auth).VerifyDelivery(ctx, &authv1.VerifyDeliveryRequest{
		Org: req.GetOrg(), Name: req.GetName(), Headers: req.GetHeaders(), Body: req.GetBody(),
	})
	resp := &runnerv1.DeliverResponse{Challenge: verified.GetChallenge(), Ping: verified.GetPing()}
	if err != nil || resp.GetPing() {
		return resp, err
	}
	input, err := delivery.Input(req.GetHeaders(), req.GetBody(), verified.GetPayloadField())
	if err != nil {
		return nil, err
	}
	org, headers := verified.GetOrgId(), map[string]string{}
	maps.Copy(headers, req.GetHeaders())
	for _, name := range append(verified.GetProofHeaders(), "authorization", "cookie", "proxy-authorization") {
		delete(headers, name)
	}
	query, _ := url.ParseQuery(req.GetQuery()) // It keeps the pairs that it can read.
	request := launch.Object{"method": "POST", "path": req.GetPath(), "query": delivery.Flatten(query), "headers": headers}
	payloads := store.Payloads{Input: input}
	if string(req.GetBody()) == input {
		request["bodyIsInput"] = true // Stored once. The program's host reads this mark and removes it.
	} else {
		payloads.RequestBody = string(req.GetBody())
	}
	now := s.Now()
	attached, err := s.Store.Attached(ctx, org, req.GetName())
	if err := cmp.Or(err, s.Room(org)); err != nil {
		return nil, err
	}
	for _, id := range attached {
		w, v, err := s.Store.Current(ctx, org, id)
		if err != nil {
			return nil, err
		}
		launching := launch.Request{
			Workflow: w, Version: v, Payloads: payloads,
			RequestID: launch.OwnID("webhook", req.GetName(), cmp.Or(verified.GetDeliveryId(), req.GetRequestId()), id),
			Actor:     launch.Object{"type": "webhook", "source": req.GetName()},
			Trigger:   launch.Object{"kind": "webhook", "firedAt": now.UnixMilli(), "source": req.GetName(), "request": request},
		}
		r := launch.Triggered(ctx, launching, now)
		if err = s.Store.Create(ctx, r, launching.Payloads); errors.Is(err, store.ErrRequestTaken) {
			r, err = s.Store.RunByRequest(ctx, org, launching.RequestID)
		}
		if err == nil && r != nil {
			resp.Runs = append(resp.Runs, &runnerv1.DeliveredRun{Id: r.ID, Status: r.Status, Workflow: r.Slug})
		} else if err != nil && !fault.Is(err, fault.WorkflowDisabled) {
			return nil, err
		}
	}
	return resp, nil
}
