package store_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// deploy releases a new workflow with these fields, and returns what prepares its runs.
func (f fixture) deploy(fields string) func(launch.Request, time.Time) *run.Run {
	d := must(descriptor.Parse("test", fmt.Appendf(nil, `{"slug": %q, "triggers": [{"kind": "manual"}], %s}`, "w"+rpc.NewID(), fields)))
	w := must(f.Deploy(f.t.Context(), f.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, epoch)).Workflow
	v := must(f.Version(f.t.Context(), w.ID, 1))
	return func(req launch.Request, now time.Time) *run.Run {
		req.Workflow, req.Version = w, v
		return must(launch.Prepare(f.t.Context(), req, now))
	}
}

// mortal is the context of a runner that dies after a number of steps, wherever in a transaction that is.
type mortal struct {
	context.Context
	steps atomic.Int32
	kill  func()
}

func (m *mortal) Done() <-chan struct{} {
	if m.steps.Add(-1) == 0 {
		m.kill()
	}
	return m.Context.Done()
}

// limits is what a random workflow asks for. Zero means none.
type limits struct {
	atOnce, rate int
	per          time.Duration
	fields       string
}

func randomLimits(random *rand.Rand, kind int) (l limits) {
	l.fields = `"retry": {"max_attempts": 2}`
	const key = `"key": "${input.k}"`
	switch kind % 4 {
	case 0, 1:
		l.atOnce = 1 + random.IntN(3)
		l.fields += fmt.Sprintf(`, "concurrency": {"mode": "limited", "limit": %d, %s}`, l.atOnce, key)
	case 2:
		l.atOnce = 1
		l.fields += fmt.Sprintf(`, "concurrency": {"mode": %q, %s}`, []string{"serial", "latest_wins"}[random.IntN(2)], key)
	}
	if kind%4 != 0 {
		l.rate, l.per = 1+random.IntN(3), time.Duration(2+random.IntN(6))*time.Second
		l.fields += fmt.Sprintf(`, "rate": {"limit": %d, "per": %q, %s}`, l.rate, l.per, key)
	}
	if random.IntN(3) == 0 {
		l.fields += `, "debounce": {"period": "1s", "max_wait": "2s", ` + key + `}`
	}
	return l
}

// Several runners start, cancel, claim and end runs at once, and die at random points as they do.
func TestNoLimitIsPassedAndNoRunIsLostWhileRunnersAreKilled(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, f fixture) {
		for seed := range uint64(4) {
			f.org = rpc.NewID()
			limit := randomLimits(rand.New(rand.NewPCG(seed, 0)), int(seed))
			m := &melee{fixture: f, prepare: f.deploy(limit.fields)}
			var runners sync.WaitGroup
			for replica := range uint64(4) {
				runners.Go(func() { m.live(rand.New(rand.NewPCG(seed, replica+1))) })
			}
			runners.Wait()
			runs := m.drain()
			if problem := m.check(runs, limit); problem != "" {
				t.Errorf("seed %d, with %s: %s", seed, limit.fields, problem)
			}
			if m.kills.Load() < 10 {
				t.Errorf("seed %d: only %d runners were killed", seed, m.kills.Load())
			}
		}
		if left := must(database.Column[int](f.DB().Row(t.Context(), `SELECT (SELECT count(*) FROM runner_lanes) + (SELECT count(*) FROM runner_permits)`))); left > 0 {
			t.Errorf("%d lanes and permits outlast their runs", left)
		}
	})
}

type melee struct {
	fixture
	prepare      func(launch.Request, time.Time) *run.Run
	ticks, kills atomic.Int64
	// keys holds each run's, by its ID.
	keys sync.Map
}

// now moves on with each reading, so no two things happen at once.
func (m *melee) now() time.Time {
	return epoch.Add(time.Duration(m.ticks.Add(1)) * 50 * time.Millisecond)
}

func (m *melee) live(random *rand.Rand) {
	replica := must(store.New(m.DB(), &bus.Memory{}))
	var started, held []string
	for range 60 {
		alive, kill := context.WithCancel(m.t.Context())
		ctx := &mortal{Context: alive, kill: kill}
		if random.IntN(4) == 0 {
			ctx.steps.Store(1 + random.Int32N(30))
		}
		var err error
		switch action := random.IntN(12); {
		case action < 4:
			key := fmt.Sprint(random.IntN(2))
			req := launch.Request{Payloads: store.Payloads{Input: `{"k": ` + key + `}`}, Priority: random.Int32N(2)}
			r := m.prepare(req, m.now())
			m.keys.Store(r.ID, key)
			if err = replica.Create(ctx, r, req.Payloads); err == nil {
				started = append(started, r.ID)
			}
		case action < 8:
			var r *run.Run
			if r, err = m.take(ctx, replica); r != nil {
				held = append(held, r.ID)
			}
		case action < 9 && len(held) > 0:
			err = m.end(ctx, replica, held[0], random.IntN(3) == 0)
			held = held[1:]
		case action < 10 && len(started) > 0:
			_, err = replica.Update(ctx, m.org, started[random.IntN(len(started))], func(r *run.Run) error {
				if r.Attempt == 0 && !r.Ended() {
					return r.Cancel(m.now())
				}
				return nil
			})
		default:
			err = m.tick(ctx, replica)
		}
		if alive.Err() != nil {
			m.kills.Add(1)
			replica = must(store.New(m.DB(), &bus.Memory{}))
		} else if err != nil {
			m.t.Errorf("a living runner failed: %v", err)
		}
		kill()
	}
}

func (m *melee) take(ctx context.Context, replica *store.Store) (*run.Run, error) {
	return replica.Claim(ctx, store.Queue{ID: run.Placement{}.ID(m.org)}, nil, func(r *run.Run) error {
		r.Claim(run.Holder{}, time.Hour, m.now())
		return nil
	})
}

func (m *melee) end(ctx context.Context, replica *store.Store, id string, fails bool) error {
	outcome := &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}
	if fails {
		outcome.Kind = &runnerv1.Outcome_Failure{Failure: &apiv1.Error{Code: "FLAKY"}}
	}
	_, err := replica.Update(ctx, m.org, id, func(r *run.Run) error {
		if r.LeaseUntil != 0 {
			r.Finish(outcome, m.now())
		}
		return nil
	})
	return err
}

func (m *melee) tick(ctx context.Context, replica *store.Store) error {
	if _, err := replica.PassPermits(ctx, m.now()); err != nil {
		return err
	}
	return replica.WakeDue(ctx, m.now())
}

// drain works, with no more kills, until all runs have ended or it is plain that some never will.
func (m *melee) drain() (runs []*run.Run) {
	ctx := m.t.Context()
	for range 300 {
		must(0, m.tick(ctx, m.Store))
		for must(m.take(ctx, m.Store)) != nil {
			continue
		}
		for _, id := range must(database.List(ctx, m.DB().Querier, database.Column[string], `SELECT id FROM runner_runs WHERE lease_until > 0`)) {
			must(0, m.end(ctx, m.Store, id, false))
		}
		m.ticks.Add(30)
		if must(database.Column[int](m.DB().Row(ctx, `SELECT count(*) FROM runner_runs WHERE ended_at = 0`))) == 0 {
			break
		}
	}
	m.ticks.Add(1000)
	must(0, m.tick(ctx, m.Store))
	for _, id := range must(database.List(ctx, m.DB().Querier, database.Column[string], `SELECT id FROM runner_runs WHERE org_id = $1`, m.org)) {
		runs = append(runs, must(m.Run(ctx, m.org, id)))
	}
	return runs
}

func (m *melee) check(runs []*run.Run, limit limits) string {
	started, reached := map[any][]*run.Run{}, false
	for _, r := range runs {
		if !r.Ended() {
			return fmt.Sprintf("run %s is stuck: %+v", r.ID, r)
		}
		if key, _ := m.keys.Load(r.ID); r.StartedAt != 0 {
			started[key] = append(started[key], r)
		}
	}
	for key, runs := range started {
		for _, r := range runs {
			beside := len(slices.DeleteFunc(slices.Clone(runs), func(o *run.Run) bool { return o.StartedAt > r.StartedAt || o.EndedAt < r.StartedAt }))
			within := len(slices.DeleteFunc(slices.Clone(runs), func(o *run.Run) bool {
				return o.StartedAt > r.StartedAt || o.StartedAt <= r.StartedAt-limit.per.Microseconds()
			}))
			if limit.atOnce > 0 && beside > limit.atOnce || limit.rate > 0 && within > limit.rate {
				return fmt.Sprintf("with the key %s, %d runs went at once, and %d started in one period", key, beside, within)
			}
			reached = reached || beside == limit.atOnce || limit.rate > 0 && within == limit.rate
		}
	}
	if !reached {
		return "no limit was even reached"
	}
	return ""
}
