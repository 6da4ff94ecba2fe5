// Package reaper takes runs away from workers that stopped renewing their lease.
//
// A worker cannot renew through a runner that is down, frozen or cut off from
// what it needs. So a reaper acts only once it has itself been well for a whole
// lease period, and an outage of the platform restarts no run.
package reaper

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Reaper is one replica's watch over the leases.
type Reaper struct {
	Store *store.Store
	// Probe fails while a worker's renewal would.
	Probe func(context.Context) error
	Lease time.Duration
	Now   func() time.Time
	Log   *slog.Logger

	wellSince, lastWell time.Time
	renewalFailed       atomic.Bool
}

// RenewalFailed counts as an outage. A database that is full or read-only still
// answers the reaper's own questions.
func (p *Reaper) RenewalFailed() { p.renewalFailed.Store(true) }

// Interval is how often Tick must be called.
func (p *Reaper) Interval() time.Duration { return p.Lease / 10 }

// Tick reaps the leases that have run out.
func (p *Reaper) Tick(ctx context.Context) error {
	expired, err := p.look(ctx)
	if err != nil {
		p.lastWell = time.Time{}
		return err
	}
	// Wall time, since the monotonic clock stops while a laptop sleeps.
	now := p.Now().Round(0)
	if p.renewalFailed.Swap(false) || now.Sub(p.lastWell) > p.Lease/2 {
		p.wellSince = now
	}
	if p.lastWell = now; now.Sub(p.wellSince) < p.Lease {
		return nil
	}
	for _, ref := range expired {
		if err := p.Store.Isolate(ctx, store.ReapLease, ref.ID, now, func() error { return p.reap(ctx, ref, now) }); err != nil {
			return err
		}
		if p.Now().Sub(now) > p.Interval() {
			break // The rest next time, lest a long batch look like an outage.
		}
	}
	return nil
}

func (p *Reaper) reap(ctx context.Context, ref store.Ref, now time.Time) error {
	reaped := false
	r, err := p.Store.Update(ctx, ref.OrgID, ref.ID, func(r *run.Run) error {
		reaped = r.Expire(now)
		return nil
	})
	if err == nil && reaped {
		p.Log.Warn("a worker lost its lease", "run", r.ID, "attempt", r.Attempt, "worker", r.Holder.ID)
	}
	return err
}

func (p *Reaper) look(ctx context.Context) ([]store.Ref, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Lease/2)
	defer cancel()
	if err := p.Probe(ctx); err != nil {
		return nil, err
	}
	return p.Store.Expired(ctx, p.Now())
}
