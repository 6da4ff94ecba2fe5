// Package retention deletes runs and events that have been kept long enough, and
// sees that the artifacts of whatever is deleted go too. A run that has not
// ended is never touched.
package retention

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Policy is how long things are kept after their run has ended; 0 is for ever.
type Policy struct{ Runs, Events time.Duration }

// Flags binds p to its flags. By default nothing is deleted.
func (p *Policy) Flags(f *pflag.FlagSet) {
	settings.PeriodVar(f, &p.Runs, "run-retention", 0, "delete a run, with its events and artifacts, this long after it ends, such as 90d (default: never)")
	settings.PeriodVar(f, &p.Events, "event-retention", 0, "delete a run's phases, log, agent events and transcripts this long after it ends, such as 30d (default: never)")
}

// Interval is how often to Sweep.
func (p Policy) Interval() time.Duration { return settings.SweepInterval(p.Runs, p.Events) }

const deliveryRetention = 7 * 24 * time.Hour

// Sweep applies the policy once. Any number of replicas may do so at once.
func (p Policy) Sweep(ctx context.Context, rows *store.Store, artifact grpc.ClientConnInterface, now time.Time) error {
	var runs, events error
	if p.Runs > 0 {
		runs = rows.ExpireRuns(ctx, now.Add(-p.Runs))
	}
	if p.Events > 0 {
		events = rows.ExpireEvents(ctx, now.Add(-p.Events), now)
	}
	// A delivery holds a run's input, so it is kept no longer than the run.
	deliveries := rows.ExpireDeliveries(ctx, now.Add(-min(cmp.Or(p.Runs, deliveryRetention), deliveryRetention)))
	return errors.Join(runs, events, deliveries, dropArtifacts(ctx, rows, artifact))
}

// DropArtifactsSoon spends a moment telling the artifact service what has been
// deleted. The rest is left to the next Sweep, which also reports any failure.
func DropArtifactsSoon(ctx context.Context, rows *store.Store, artifact grpc.ClientConnInterface) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	_ = dropArtifacts(ctx, rows, artifact)
}

func dropArtifacts(ctx context.Context, rows *store.Store, artifact grpc.ClientConnInterface) error {
	return rows.AnnounceDeletions(ctx, func(d store.Deletions) error {
		_, err := artifactv1.NewArtifactServiceClient(artifact).DropArtifacts(ctx,
			&artifactv1.DropArtifactsRequest{OrgId: d.OrgID, RunIds: d.RunIDs, WorkflowIds: d.WorkflowIDs})
		return err
	})
}
