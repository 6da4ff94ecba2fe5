package runner

import (
	"context"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/reaper"
)

// renewals tells the reaper of each renewal that the database fails.
type renewals struct {
	runnerv1.AttemptServiceServer
	leases *reaper.Reaper
}

func (r renewals) RenewLease(ctx context.Context, req *runnerv1.RenewLeaseRequest) (*runnerv1.RenewLeaseResponse, error) {
	resp, err := r.AttemptServiceServer.RenewLease(ctx, req)
	// Not the caller's own deadline, by which one worker could keep every lease from ending.
	if fault.Is(err, fault.Unavailable) && ctx.Err() == nil {
		r.leases.RenewalFailed()
	}
	return resp, err
}
