package api

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/durationpb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// mintTimeout is under the time that PostgreSQL lets a transaction idle.
const mintTimeout = 3 * time.Second

// Claim implements WorkerService.
func (s *Server) Claim(ctx context.Context, req *runnerv1.ClaimRequest) (*runnerv1.ClaimResponse, error) {
	if err := checkContract(req.GetWorker()); err != nil {
		return nil, err
	}
	// A worker that falls silent leaves its claim open. That must end before its
	// leases do, or it would take the worker's own runs back for another period.
	resp, limit := &runnerv1.ClaimResponse{}, min(longPoll, s.Lease/2)
	if req.GetChildrenOnly() || len(req.GetSkipOrgIds())+len(req.GetChildrenOnlyIds()) > 0 { // The worker may soon have room for any run.
		assignment, err := s.claim(ctx, req)
		return &runnerv1.ClaimResponse{Assignment: assignment}, err
	}
	err := s.await(ctx, store.QueueTopic(req.GetWorker().GetPool()), time.After(limit), func() (done bool, err error) {
		resp.Assignment, err = s.claim(ctx, req)
		return resp.Assignment != nil, err
	})
	return resp, err
}

func (s *Server) claim(ctx context.Context, req *runnerv1.ClaimRequest) (*runnerv1.Assignment, error) {
	queues, err := s.Store.Queues(ctx, org(ctx))
	queues = slices.DeleteFunc(queues, func(q store.Queue) bool {
		return !q.Placement.Fits(req.GetWorker()) || slices.Contains(req.GetSkipOrgIds(), q.OrgID)
	})
	if err != nil || len(queues) == 0 {
		return nil, err
	}
	holder := run.Holder{ID: req.GetWorker().GetId(), TokenID: access.From(ctx).GetWorkerTokenId()}
	tokens := authv1.NewTokenServiceClient(s.Auth)
	// The token may have been revoked while this call waited.
	if holder.TokenID != "" {
		if _, err := tokens.Authenticate(ctx, &authv1.AuthenticateRequest{Token: rpc.Token(ctx)}); err != nil {
			return nil, err
		}
	}
	for _, i := range rand.Perm(len(queues)) { // No org comes first.
		var token string
		r, err := s.Store.Claim(ctx, queues[i], req, func(r *run.Run) error {
			r.Claim(holder, s.Lease, s.Now())
			// Before the commit, so that an outage of auth costs the run no attempt.
			ctx, cancel := context.WithTimeout(ctx, mintTimeout)
			defer cancel()
			minted, err := tokens.MintRunToken(ctx, &authv1.MintRunTokenRequest{
				OrgId: r.OrgID, Attempt: &authv1.AttemptRef{RunId: r.ID, Number: r.Attempt},
			})
			token = minted.GetToken()
			return err
		})
		if err != nil {
			return nil, err
		}
		if r != nil {
			return s.assign(ctx, r, token)
		}
	}
	return nil, nil
}

func (s *Server) assign(ctx context.Context, r *run.Run, token string) (_ *runnerv1.Assignment, err error) {
	defer func() {
		if err != nil || ctx.Err() != nil {
			s.unclaim(context.WithoutCancel(ctx), r)
		}
	}()
	v, err := s.Store.Version(ctx, r.WorkflowID, r.Version)
	if err != nil {
		return nil, err
	}
	// The lease is running, so a large input must not wait long for room.
	loading, cancel := context.WithTimeout(ctx, max(s.Lease/2, time.Second))
	defer cancel()
	payloads, turn, err := s.Store.AttemptInputs(loading, r)
	if err != nil && loading.Err() != nil {
		return nil, fault.New(fault.Unavailable, "too many large inputs are on their way to workers").WithHint("claim again")
	}
	if err != nil {
		return nil, err
	}
	head, err := s.firstHead(ctx, r)
	if err != nil {
		return nil, err
	}
	descriptorJSON, err := s.descriptorFor(ctx, r, v, head)
	if err != nil {
		return nil, err
	}
	agents, err := s.Store.LastAgent(ctx, r)
	if err != nil {
		return nil, err
	}
	waitEnds, err := s.Store.WaitEnds(ctx, r)
	if err != nil {
		return nil, err
	}
	messages, err := s.Store.Messages(ctx, r, 0)
	if err != nil {
		return nil, err
	}
	_, span := otel.Tracer("trestle/runner").Start(telemetry.WithTraceparent(ctx, r.Traceparent), "queue",
		trace.WithTimestamp(time.UnixMicro(r.QueuedAt)),
		trace.WithAttributes(attribute.String("trestle.run.id", r.ID), attribute.Int("trestle.run.attempt", int(r.Attempt))))
	span.End()
	retry, retries := r.Retried()
	return &runnerv1.Assignment{
		RunToken: token, Lease: durationpb.New(s.Lease), OrgId: r.OrgID, RunId: r.ID, Attempt: r.Attempt,
		WorkflowId: r.WorkflowID, Workflow: r.Slug, WorkflowVersion: r.Version,
		PackageDigest: v.PackageDigest, DescriptorJson: descriptorJSON,
		EnvironmentId: r.EnvironmentID, Environment: r.Environment,
		InputJson: payloads.Input, TriggerJson: r.TriggerJSON, ActorJson: r.ActorJSON, ModelScript: payloads.Script,
		Usage: r.Usage, ComputeTime: durationpb.New(time.Duration(r.ComputeMicros) * time.Microsecond),
		Traceparent: r.Traceparent, ApiUrl: s.PublicURL, JournalLength: r.Journal.Length, CheckpointShelf: r.Shelf(), Retry: retry,
		Retries: retries, Tags: r.Tags.Values, Woken: r.Woken, WaitEnds: waitEnds, Stopping: r.Status == run.Cancelling,
		CaseFiles: []byte(payloads.CaseFiles), Messages: messages,
		Head: head, Pin: r.Pin.Proto(), PredatesRecording: r.Pin.Late && !v.Declarative,
		Agents: agents, Declarative: v.Declarative, Turn: turn, Variant: r.Variant, RequestBody: []byte(payloads.RequestBody),
	}, nil
}

// unclaim gives back a run whose worker will never hear of it. If this fails
// too, the lease runs out.
func (s *Server) unclaim(ctx context.Context, claimed *run.Run) {
	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	_, err := s.Store.Update(ctx, claimed.OrgID, claimed.ID, func(r *run.Run) error {
		if r.Fence(claimed.Attempt) == nil {
			r.Release(s.Now())
		}
		return nil
	})
	if err != nil {
		s.Log.WarnContext(ctx, "a claim reached no worker; the run waits for its lease to end", "run", claimed.ID, "error", err)
	}
}
