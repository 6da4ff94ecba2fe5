package runner

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// backlog measures the queues, for the limit on them and for metrics. Counting
// is kept out of StartRun, so the limit may be passed for one poll interval.
type backlog struct {
	store *store.Store
	limit int64
	byOrg atomic.Pointer[map[string]int64]
}

func (b *backlog) count(ctx context.Context) error {
	queues, err := b.store.Backlog(ctx)
	if err != nil {
		return err
	}
	blocked, err := b.store.Blocked(ctx)
	if err != nil {
		return err
	}
	byOrg := map[string]int64{}
	for _, q := range append(queues, blocked...) {
		byOrg[q.OrgID] += q.Depth
	}
	b.byOrg.Store(&byOrg)
	return nil
}

func (b *backlog) room(org string) error {
	if byOrg := b.byOrg.Load(); byOrg != nil && (*byOrg)[org] >= b.limit {
		return fault.New(fault.RateLimit, "the org has %d queued runs, and the limit is %d", (*byOrg)[org], b.limit).
			WithHint("wait for some to start, add workers, or raise --max-queued-runs")
	}
	return nil
}

// observe reports the whole installation's queues whenever metrics are read.
func (b *backlog) observe() (metric.Registration, error) {
	meter := otel.Meter("trestle/runner")
	depth, err1 := meter.Int64ObservableGauge("trestle.queue.depth", metric.WithUnit("{run}"), metric.WithDescription("Queued runs, by pool."))
	age, err2 := meter.Float64ObservableGauge("trestle.queue.age", metric.WithUnit("s"), metric.WithDescription("Wait of the oldest queued run, by pool."))
	active, err3 := meter.Int64ObservableGauge("trestle.runs.active", metric.WithUnit("{run}"), metric.WithDescription("Runs that a worker holds."))
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		queues, err := b.store.Backlog(ctx)
		if err != nil {
			return err
		}
		depths, ages := map[string]int64{"": 0}, map[string]float64{}
		for _, q := range queues {
			pool := q.Placement.Pool
			depths[pool] += q.Depth
			ages[pool] = max(ages[pool], time.Since(time.UnixMicro(q.OldestAt)).Seconds())
		}
		for pool, n := range depths {
			label := metric.WithAttributes(attribute.String("pool", pool))
			o.ObserveInt64(depth, n, label)
			o.ObserveFloat64(age, ages[pool], label)
		}
		n, err := b.store.Active(ctx)
		if err == nil {
			o.ObserveInt64(active, n)
		}
		return err
	}, depth, age, active)
}
