package api

import (
	"context"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const contractVersion = 1

func checkContract(worker *runnerv1.WorkerInfo) error {
	if worker.GetContractVersion() == contractVersion {
		return nil
	}
	return fault.New(fault.Unsupported, "the worker speaks contract version %d, and this runner speaks %d", worker.GetContractVersion(), contractVersion).
		WithHint("upgrade the runners before the workers")
}

// Announce implements WorkerService.
func (s *Server) Announce(ctx context.Context, req *runnerv1.AnnounceRequest) (*runnerv1.AnnounceResponse, error) {
	if err := checkContract(req.GetWorker()); err != nil {
		return nil, err
	}
	now, interval := s.Now(), s.Lease/2
	until := now.Add(3 * interval)
	if req.GetLeaving() {
		until = now
	}
	return &runnerv1.AnnounceResponse{Interval: durationpb.New(interval)},
		s.Store.SeeWorker(ctx, org(ctx), access.From(ctx).GetWorkerTokenId(), req.GetWorker(), now, until)
}

// ListWorkers implements WorkerService.
func (s *Server) ListWorkers(ctx context.Context, _ *runnerv1.ListWorkersRequest) (*runnerv1.ListWorkersResponse, error) {
	workers, err := s.Store.Workers(ctx, org(ctx), s.Now())
	if err != nil {
		return nil, err
	}
	active, err := s.Store.RunsByWorker(ctx, org(ctx))
	for _, w := range workers {
		w.ActiveRuns = active[w.GetInfo().GetId()]
	}
	return &runnerv1.ListWorkersResponse{Workers: workers}, err
}

// RemoveWorker implements WorkerService. The worker's row goes last, so a call
// that was cut off can be repeated.
func (s *Server) RemoveWorker(ctx context.Context, req *runnerv1.RemoveWorkerRequest) (*runnerv1.RemoveWorkerResponse, error) {
	token, err := s.Store.WorkerToken(ctx, org(ctx), strings.ToUpper(req.GetId()))
	if err != nil {
		return nil, err
	}
	if _, err := authv1.NewTokenServiceClient(s.Auth).RevokeWorkerToken(ctx, &authv1.RevokeWorkerTokenRequest{
		OrgId: org(ctx), Id: token, Actor: access.From(ctx).Actor(),
	}); err != nil {
		return nil, err
	}
	held, err := s.Store.HeldWith(ctx, org(ctx), token)
	if err != nil {
		return nil, err
	}
	for _, ref := range held {
		if _, err := s.Store.Update(ctx, ref.OrgID, ref.ID, func(r *run.Run) error {
			if r.LeaseUntil != 0 && r.Holder.TokenID == token {
				r.Release(s.Now())
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return &runnerv1.RemoveWorkerResponse{}, s.Store.ForgetToken(ctx, org(ctx), token)
}
