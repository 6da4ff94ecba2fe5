// Package claimbench gives bench/ the runner's claim transaction with no RPC
// around it. The product does not use it.
package claimbench

import (
	"context"
	"errors"
	"fmt"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/migrations"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Queue is the runner's tables with the queued runs of ten workflows.
type Queue struct {
	store *store.Store
	queue store.Queue
}

// Fill makes a Queue of so many runs in an empty PostgreSQL database.
func Fill(ctx context.Context, db *database.DB, runs int) (*Queue, error) {
	const workflows = 10
	if err := db.Migrate(ctx, rpc.Runner, migrations.FS); err != nil {
		return nil, err
	}
	s, err := store.New(db, &bus.Memory{})
	if err != nil {
		return nil, err
	}
	org := rpc.NewID()
	for i := range workflows {
		d := &descriptor.Descriptor{Slug: fmt.Sprint("workflow-", i), CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}}
		w, _, err := s.Deploy(ctx, org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, time.Now())
		if err != nil {
			return nil, err
		}
		origin := run.Origin{
			ID: rpc.NewID(), OrgID: org, WorkflowID: w.ID, Slug: d.Slug, Version: 1, PlacementID: run.PlacementOf(d).ID(org),
			RequestID: rpc.NewID(), RequestHash: fmt.Sprintf("%064d", i), TriggerJSON: `{"kind":"manual"}`, ActorJSON: `{"type":"user","user_id":"` + org + `"}`,
		}
		if err := s.Create(ctx, run.New(origin, time.Now()), store.Payloads{}); err != nil {
			return nil, err
		}
	}
	// The other runs are copies, as storing each by itself would take minutes.
	if _, err := db.Write(ctx, fmt.Sprintf(`
		CREATE TEMP TABLE copies ON COMMIT DROP AS SELECT r.* FROM generate_series(2, %d) n, runner_runs r ORDER BY n;
		CREATE TEMP SEQUENCE serial;
		UPDATE copies SET id = '01' || lpad(nextval('serial')::text, 24, '0'), request_id = md5(random()::text);
		INSERT INTO runner_runs SELECT * FROM copies;
		INSERT INTO runner_events SELECT e.org_id, c.id, e.position, e.channel, e.body FROM copies c, (SELECT * FROM runner_events LIMIT 1) e`, runs/workflows)); err != nil {
		return nil, err
	}
	queues, err := s.Queues(ctx, "")
	if err != nil {
		return nil, err
	}
	return &Queue{s, queues[0]}, nil
}

// Claim takes one run.
func (q *Queue) Claim(ctx context.Context) error {
	r, err := q.store.Claim(ctx, q.queue, &runnerv1.ClaimRequest{}, func(r *run.Run) error {
		r.Claim(run.Holder{ID: q.queue.OrgID}, 10*time.Second, time.Now())
		return nil
	})
	if err == nil && r == nil {
		err = errors.New("the queue is empty")
	}
	return err
}
