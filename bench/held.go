package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

const (
	heldRuns = 100_000
	// benchPool has no worker but the benchmark, so that claims are timed without Node.
	benchPool = `"runs_on": {"kind": "self-hosted", "pool": "bench"}, `
)

func heldSQLite(b *bench) error {
	return b.with(func(s *server) error {
		db, err := database.OpenSQLite(b.path("data/runner.db"))
		if err != nil {
			return err
		}
		defer db.Close()
		return s.claimsBesideHeldRuns("SQLite", db, sqliteRunColumns)
	}, "--lease=1h")
}

func heldPostgres(b *bench) error {
	b.settings = map[string]string{"TRESTLE_LEASE": "1h"}
	return b.withMesh(func(m *mesh.Mesh, s *server) error {
		db, err := database.OpenPostgres(m.DatabaseURL, 1)
		if err != nil {
			return err
		}
		defer db.Close()
		return s.claimsBesideHeldRuns("PostgreSQL", db, postgresRunColumns)
	})
}

// claimsBesideHeldRuns holds half of the runs in a lane and half behind a rate, in the
// queue that the claims take from. The floor is measured before and after, as a machine's speed drifts.
func (s *server) claimsBesideHeldRuns(databaseName string, db *database.DB, listColumns string) error {
	token, err := s.trestle("workers", "token")
	if err != nil {
		return err
	}
	claim := func() (*runnerv1.Assignment, error) {
		resp, err := runnerv1.NewWorkerServiceClient(s.conn).Claim(rpc.WithToken(s.ctx, token), &runnerv1.ClaimRequest{
			Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "bench", Pool: "bench", Slots: 1},
		})
		if err == nil && resp.GetAssignment() == nil {
			err = errors.New("a claim got no run")
		}
		return resp.GetAssignment(), err
	}
	for slug, limit := range map[string]string{"lane": `"concurrency": {"mode": "limited", "limit": 5}`, "rate": `"rate": {"limit": 5, "per": "1d"}`} {
		if err := errors.Join(s.deploy(slug, benchPool+limit, noop), s.start(slug, "", 6)); err != nil {
			return err
		}
	}
	for range 10 {
		if _, err := claim(); err != nil {
			return err
		}
	}
	if err := s.deploy("free", benchPool, noop); err != nil {
		return err
	}
	before, err := s.claimRates(claim)
	if err != nil {
		return err
	}
	if err := s.copyHeld(db, listColumns); err != nil {
		return err
	}
	beside, err := s.claimRates(claim)
	if err != nil {
		return err
	}
	if err := db.Write(s.ctx, `UPDATE runner_runs SET status = $1, ended_at = 1 WHERE blocked`, int32(runnerv1.RunStatus_RUN_STATUS_CANCELLED)); err != nil {
		return err
	}
	after, err := s.claimRates(claim)
	if err != nil {
		return err
	}
	what := fmt.Sprintf("Claims in %s, with %s runs held back", databaseName, count(heldRuns))
	measure{what, percentile(beside, 50), "a second", "With none", percentile(slices.Concat(before, after), 50)}.atLeast(0.8)
	return nil
}

// claimRates measures several times how fast four workers claim and complete runs that no limit holds.
func (s *server) claimRates(claim func() (*runnerv1.Assignment, error)) (rates []float64, err error) {
	const rounds, runs = 7, 500
	for range rounds {
		if _, err := rate(4, upTo(runs), func() error { return s.start("free", "", 1) }); err != nil {
			return nil, err
		}
		perSecond, err := rate(4, upTo(runs), func() error {
			a, err := claim()
			if err != nil {
				return err
			}
			if a.GetWorkflow() != "free" {
				return fmt.Errorf("a run of %s passed its limit", a.GetWorkflow())
			}
			_, err = runnerv1.NewAttemptServiceClient(s.conn).Report(rpc.WithToken(s.ctx, a.GetRunToken()),
				&runnerv1.ReportRequest{Outcome: &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}})
			return err
		})
		if err != nil {
			return nil, err
		}
		rates = append(rates, perSecond)
	}
	return rates, nil
}

// copyHeld repeats the two runs that are held back.
func (b *bench) copyHeld(db *database.DB, listColumns string) error {
	columns, err := database.List(b.ctx, db.Querier, database.Column[string], listColumns)
	if err != nil {
		return err
	}
	columns[slices.Index(columns, "id")] = `substr(id, 1, 10) || CAST(1000000000000000 + 2 * n + hold / 2 AS TEXT)`
	columns[slices.Index(columns, "request_id")] = `''`
	added, err := db.WriteCount(b.ctx, `WITH RECURSIVE series(n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM series WHERE n < $1)
		INSERT INTO runner_runs SELECT `+strings.Join(columns, ", ")+` FROM series CROSS JOIN (SELECT * FROM runner_runs WHERE blocked) held`, heldRuns/2)
	if err == nil && added != heldRuns {
		err = fmt.Errorf("%d runs are held back, and not %d", added, heldRuns)
	}
	return err
}
