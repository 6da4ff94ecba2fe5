package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Deliver implements DeliveryService.
func (s *Server) Deliver(ctx context.Context, req *runnerv1.DeliverRequest) (*runnerv1.DeliverResponse, error) {
	verified, err := authv1.NewWebhookServiceClient(s.Auth).VerifyDelivery(ctx, &authv1.VerifyDeliveryRequest{
		Org: req.GetOrg(), Name: req.GetName(), Headers: req.GetHeaders(), Body: req.GetBody(),
	})
	if err != nil {
		return nil, err
	}
	headers := maps.Clone(req.GetHeaders())
	for _, name := range append(verified.GetProofHeaders(), "authorization", "cookie", "proxy-authorization") {
		delete(headers, name)
	}
	d := &store.Delivery{
		OrgID: verified.GetOrgId(), Identity: cmp.Or(verified.GetDeliveryId(), req.GetRequestId()), Body: req.GetBody(),
		Summary: &runnerv1.Delivery{Webhook: req.GetName(), SenderId: fmt.Sprintf("%.200s", verified.GetDeliveryId())},
		Request: &runnerv1.DeliveredRequest{
			Path: req.GetPath(), Query: req.GetQuery(), Headers: headers, PayloadField: verified.GetPayloadField(), Ping: verified.GetPing(),
		},
	}
	runs, err := s.deliver(ctx, d, func(*store.Workflow, store.Target) (bool, error) { return true, nil })
	return &runnerv1.DeliverResponse{Challenge: verified.GetChallenge(), Ping: verified.GetPing(), Runs: runs}, err
}

// Redeliver implements DeliveryService.
func (s *Server) Redeliver(ctx context.Context, req *runnerv1.RedeliverRequest) (*runnerv1.RedeliverResponse, error) {
	d, err := s.Store.Delivery(ctx, org(ctx), strings.ToUpper(req.GetId()))
	if err != nil {
		return nil, err
	}
	workflowID, err := s.filterID(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	only, err := s.onlyEnvironment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	first := d.Summary
	if err := s.audit(ctx, "webhook.redeliver", first.GetWebhook()+" "+first.GetId()); err != nil {
		return nil, err
	}
	d.Summary = &runnerv1.Delivery{Webhook: first.GetWebhook(), SenderId: first.GetSenderId(), RedeliveryOf: first.GetId(), Actor: access.From(ctx).Actor()}
	if req.GetAgain() {
		d.Identity = launch.Hash(d.Identity, cmp.Or(req.GetRequestId(), rpc.NewID()))
	}
	_, err = s.deliver(ctx, d, func(w *store.Workflow, target store.Target) (bool, error) {
		if workflowID != "" && w.ID != workflowID || only != nil && target.ID != only.ID {
			return false, nil
		}
		// The other forms of callable_by keep people from choosing an input, which a redelivery does not let them do.
		if target.Version.Descriptor.CallableBy.Mode == descriptor.ListedRoles {
			if err := checkCaller(access.From(ctx), target.Version.Descriptor); err != nil {
				return true, err
			}
		}
		return true, s.mayStart(ctx, target.Environment)
	})
	return &runnerv1.RedeliverResponse{Delivery: d.Summary}, err
}

// ListDeliveries implements DeliveryService.
func (s *Server) ListDeliveries(ctx context.Context, req *runnerv1.ListDeliveriesRequest) (*runnerv1.ListDeliveriesResponse, error) {
	page, next, err := s.Store.Deliveries(ctx, org(ctx), req.GetWebhook(), req.GetPageToken(), req.GetPageSize())
	// A misspelt name must not look like an endpoint that nobody has called.
	if err == nil && len(page) == 0 {
		_, err = authv1.NewWebhookServiceClient(s.Auth).CheckWebhook(ctx, &authv1.CheckWebhookRequest{OrgId: org(ctx), Name: req.GetWebhook()})
	}
	return &runnerv1.ListDeliveriesResponse{Deliveries: page, NextPageToken: next}, err
}

// GetDelivery implements DeliveryService.
func (s *Server) GetDelivery(ctx context.Context, req *runnerv1.GetDeliveryRequest) (*runnerv1.GetDeliveryResponse, error) {
	d, err := s.Store.Delivery(ctx, org(ctx), strings.ToUpper(req.GetId()))
	if err != nil {
		return nil, err
	}
	return &runnerv1.GetDeliveryResponse{Delivery: d.Summary, Request: d.Request, Body: d.Body}, nil
}

// ForgetDeliveries implements WorkflowService.
func (s *Server) ForgetDeliveries(ctx context.Context, req *runnerv1.ForgetDeliveriesRequest) (*runnerv1.ForgetDeliveriesResponse, error) {
	return &runnerv1.ForgetDeliveriesResponse{}, s.Store.ForgetDeliveries(ctx, req.GetOrgId(), req.GetWebhook())
}
