package api

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// RenewLease implements AttemptService.
func (s *Server) RenewLease(ctx context.Context, _ *runnerv1.RenewLeaseRequest) (*runnerv1.RenewLeaseResponse, error) {
	attempt := access.From(ctx).GetAttempt()
	return &runnerv1.RenewLeaseResponse{}, s.Store.Renew(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber(), s.Now().Add(s.Lease))
}

// AwaitCancel implements AttemptService.
func (s *Server) AwaitCancel(ctx context.Context, req *runnerv1.AwaitCancelRequest) (*runnerv1.AwaitCancelResponse, error) {
	attempt, resp := access.From(ctx).GetAttempt(), &runnerv1.AwaitCancelResponse{}
	if req.GetLastMessage() > 0 {
		s.Bus.Publish(heardTopic(attempt.GetRunId()))
	}
	return resp, s.await(ctx, store.StatusTopic(attempt.GetRunId()), time.After(longPoll), func() (bool, error) {
		r, err := s.living(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber())
		if err != nil {
			return false, err
		}
		resp.Cancelled = r.Status == run.Cancelling
		resp.Messages, err = s.newMessages(ctx, r, req.LastMessage)
		return resp.Cancelled || len(resp.Messages) > 0, err
	})
}

// Report implements AttemptService.
func (s *Server) Report(ctx context.Context, req *runnerv1.ReportRequest) (*runnerv1.ReportResponse, error) {
	attempt := access.From(ctx).GetAttempt()
	invalid := run.CheckReport(req) // Outside the lock: the output may be large.
	r, err := s.Store.Update(ctx, org(ctx), attempt.GetRunId(), func(r *run.Run) error {
		if err := r.Fence(attempt.GetNumber()); err != nil {
			return err
		}
		if invalid != nil {
			return invalid
		}
		now := s.Now()
		// A report is a sign of life too. The lease has an index, so it moves in strides.
		if r.LeaseUntil < now.Add(s.Lease*7/8).UnixMicro() {
			r.LeaseUntil = now.Add(s.Lease).UnixMicro()
		}
		return r.Report(req, now)
	})
	if err == nil {
		err = s.enforceEvaluationBudget(ctx, r, req)
	}
	resp := &runnerv1.ReportResponse{}
	if err == nil && req.GetOutcome() == nil {
		resp.Messages, err = s.newMessages(ctx, r, req.LastMessage)
	}
	return resp, orEnded(err)
}

// newMessages returns those that a worker lacks. An older worker names no last one, and is sent none.
func (s *Server) newMessages(ctx context.Context, r *run.Run, last *uint32) ([]*runnerv1.InboxMessage, error) {
	if last == nil {
		return nil, nil
	}
	return s.Store.Messages(ctx, r, *last)
}

// GetGrant implements AttemptService.
func (s *Server) GetGrant(ctx context.Context, req *runnerv1.GetGrantRequest) (*runnerv1.GetGrantResponse, error) {
	r, err := s.living(ctx, req.GetOrgId(), req.GetRunId(), req.GetAttempt())
	if err != nil {
		return nil, err
	}
	v, err := s.Store.Version(ctx, r.WorkflowID, r.Version)
	if err != nil {
		return nil, err
	}
	start, err := s.startOf(ctx, r)
	if err != nil {
		return nil, err
	}
	may := v.Descriptor.Permissions
	pool, _, _ := v.Descriptor.Placement()
	return &runnerv1.GetGrantResponse{Grant: narrowGrant(&runnerv1.Grant{
		Permissions:   []string{"contents:" + may.Contents, "artifacts:" + may.Artifacts, "id_token:" + may.IDToken},
		PackageDigest: v.PackageDigest, EnvironmentId: r.EnvironmentID, Secrets: v.Descriptor.SecretNames(),
		WorkflowId: r.WorkflowID, Workflow: r.Slug, ScopeId: r.Scope().ID(), Pool: pool, Start: start,
	}, r.Variant.GetEvaluation())}, nil
}

func (s *Server) startOf(ctx context.Context, r *run.Run) (*runnerv1.RunStart, error) {
	start := &runnerv1.RunStart{EvaluationId: r.EvaluationID, Child: r.RootID != ""}
	if start.GetChild() {
		root, err := s.Store.Run(ctx, r.OrgID, r.RootID)
		if fault.Is(err, fault.NotFound) { // A child may outlive it.
			return start, nil
		} else if err != nil {
			return nil, err
		}
		r = root
	}
	start.RequestId, start.SessionId = r.RequestID, r.SessionID
	return start, nil
}

func (s *Server) living(ctx context.Context, org, id string, attempt uint32) (*run.Run, error) {
	r, err := s.Store.Run(ctx, org, id)
	if err != nil {
		return nil, orEnded(err)
	}
	return r, r.Fence(attempt)
}

// orEnded answers for a run that has been deleted as for any that has ended.
func orEnded(err error) error {
	if fault.Is(err, fault.NotFound) {
		return run.ErrAttemptEnded
	}
	return err
}
