package store_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/migrations"
	"github.com/trestle-run/trestle/services/runner/internal/reaper"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const lease = 10 * time.Second

var epoch = time.Unix(1e9, 0)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type fixture struct {
	*store.Store
	t   *testing.T
	org string
}

func onBoth(t *testing.T, test func(*testing.T, fixture)) {
	for name, open := range map[string]func(*testing.T) (*database.DB, error){
		"sqlite":   func(t *testing.T) (*database.DB, error) { return database.OpenSQLite(filepath.Join(t.TempDir(), "db")) },
		"postgres": func(t *testing.T) (*database.DB, error) { return database.OpenPostgres(servers.Postgres(t), 8) },
	} {
		t.Run(name, func(t *testing.T) {
			db := must(open(t))
			t.Cleanup(func() { _ = db.Close() })
			if err := db.Migrate(t.Context(), rpc.Runner, migrations.FS); err != nil {
				t.Fatal(err)
			}
			test(t, fixture{must(store.New(db, &bus.Memory{})), t, rpc.NewID()})
		})
	}
}

// queue deploys a workflow for a pool and queues n runs of it.
func (f fixture) queue(slug, pool string, n int) {
	d := &descriptor.Descriptor{Slug: slug, RunsOn: descriptor.RunsOn{Pool: pool}, CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}}
	w, err := f.Deploy(f.t.Context(), f.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, epoch)
	for i := 0; i < n && err == nil; i++ {
		origin := run.Origin{ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Slug: slug, Version: 1, PlacementID: run.PlacementOf(d, nil).ID(f.org), Pool: pool}
		err = f.Create(f.t.Context(), run.New(origin, epoch), store.Payloads{})
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) claim(q store.Queue) *run.Run {
	return must(f.Claim(f.t.Context(), q, nil, func(r *run.Run) error {
		r.Claim(run.Holder{}, lease, epoch)
		return nil
	}))
}

func TestRacingClaimsTakeEachRunOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 30)
		f.queue("b", "", 30)
		q, claimed := must(f.Queues(t.Context(), ""))[0], make(chan string, 200)
		var racing sync.WaitGroup
		for range 6 {
			racing.Go(func() {
				for r := f.claim(q); r != nil; r = f.claim(q) {
					claimed <- r.ID
				}
			})
		}
		racing.Wait()
		if active := must(f.Active(t.Context())); len(claimed) != 60 || active != 60 {
			t.Errorf("%d claims took %d runs of 60", len(claimed), active)
		}
	})
}

func TestWorkflowsTakeTurnsAndOrgsSeeTheirOwnQueues(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 4)
		f.queue("b", "", 2)
		other := fixture{f.Store, t, rpc.NewID()}
		other.queue("a", "", 1)
		other.queue("b", "gpu", 1)
		other.queue("idle", "tpu", 0)
		own := must(f.Queues(t.Context(), f.org))
		if others, all := must(f.Queues(t.Context(), other.org)), must(f.Queues(t.Context(), "")); len(own) != 1 || len(others) != 2 || len(all) != 3 {
			t.Fatalf("queues: %v, %v and %v", own, others, all)
		}
		var order []string
		for r := f.claim(own[0]); r != nil; r = f.claim(own[0]) {
			order = append(order, r.Slug)
		}
		if got := strings.Join(order, ""); got != "ababaa" {
			t.Errorf("claimed %s", got)
		}
	})
}

func TestLeasesAreReapedOnlyAfterAWholePeriodOfHealth(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 1)
		id := f.claim(must(f.Queues(t.Context(), ""))[0]).ID
		now, outage := epoch.Add(time.Hour), error(nil)
		p := &reaper.Reaper{
			Store: f.Store, Lease: lease, Log: slog.New(slog.DiscardHandler),
			Now: func() time.Time { return now }, Probe: func(context.Context) error { return outage },
		}
		tick := func(after string, times int, want bool) {
			t.Helper()
			for range times {
				if err := p.Tick(t.Context()); !errors.Is(err, outage) {
					t.Fatal(err)
				}
				now = now.Add(p.Interval())
			}
			if reaped := must(f.Run(t.Context(), f.org, id)).Status == run.Queued; reaped != want {
				t.Fatalf("%s: reaped = %v", after, reaped)
			}
		}
		tick("just started", 10, false)
		now = now.Add(lease)
		tick("after a freeze", 10, false)
		outage = errors.New("auth is away")
		tick("in an outage", 1, false)
		outage = nil
		tick("after an outage", 10, false)
		p.RenewalFailed()
		tick("after a failed renewal", 10, false)
		tick("after a whole period", 1, true)
		if err := f.Renew(t.Context(), f.org, id, 1, now); !errors.Is(err, run.ErrAttemptEnded) {
			t.Errorf("the reaped attempt's renewal: %v", err)
		}
	})
}
