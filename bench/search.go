package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

const (
	searchedRuns = 1_000_000
	// seededPerMinute runs share the time in their IDs.
	seededPerMinute = 1000
)

// These list the columns of a run, for a copy of one.
const (
	sqliteRunColumns   = `SELECT name FROM pragma_table_info('runner_runs')`
	postgresRunColumns = `SELECT column_name FROM information_schema.columns WHERE table_name = 'runner_runs' ORDER BY ordinal_position`
)

func searchSQLite(b *bench) error {
	if err := b.with(func(s *server) error { return errors.Join(s.deploy("noop", "", noop), s.run("noop", "")) }); err != nil {
		return err
	}
	db, err := database.OpenSQLite(b.path("data/runner.db"))
	if err != nil {
		return err
	}
	err = b.seedTagged(db, sqliteRunColumns)
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	return b.with(func(s *server) error { return s.searches("SQLite") })
}

func searchPostgres(b *bench) error {
	return b.withMesh(func(m *mesh.Mesh, s *server) error {
		if err := errors.Join(s.deploy("noop", "", noop), s.run("noop", "")); err != nil {
			return err
		}
		db, err := database.OpenPostgres(m.DatabaseURL, 1)
		if err != nil {
			return err
		}
		defer db.Close()
		err = b.seedTagged(db, postgresRunColumns)
		if err != nil {
			return err
		}
		// As autovacuum would have, long before so many runs had gathered.
		if err := db.Write(b.ctx, `VACUUM ANALYZE runner_runs, runner_run_tags`); err != nil {
			return err
		}
		return s.searches("PostgreSQL")
	})
}

// seedTagged copies the one run that there is. Each copy has an order of its own and one of two
// regions; 1 in 11 is in staging, and 1 in 21 has failed, of which 1 in 1,000 with a rare code.
func (b *bench) seedTagged(db *database.DB, listColumns string) error {
	var model string
	if err := db.Row(b.ctx, `SELECT id FROM runner_runs`)(&model); err != nil {
		return err
	}
	columns, err := database.List(b.ctx, db.Querier, database.Column[string], listColumns)
	if err != nil {
		return err
	}
	const id = `CAST($3 AS TEXT) || CAST(1000000000000000 + n AS TEXT)`
	varied := map[string]string{
		"id": id, "request_id": `''`, "created_at": `CAST($5 AS BIGINT)`,
		"environment": `CASE WHEN n % 11 = 0 THEN 'staging' ELSE '' END`,
		"status":      fmt.Sprintf(`CASE WHEN n %% 21 = 0 THEN %d ELSE status END`, runnerv1.RunStatus_RUN_STATUS_FAILED),
		"error":       `CASE WHEN n % 21000 = 0 THEN $6 WHEN n % 21 = 0 THEN $7 ELSE error END`,
	}
	for i, column := range columns {
		columns[i] = cmp.Or(varied[column], column)
	}
	rare, _ := proto.Marshal(&apiv1.Error{Code: "CARD_DECLINED", Message: "no funds"}) // Both are valid.
	usual, _ := proto.Marshal(&apiv1.Error{Code: "PROGRAM_ERROR", Message: "it threw"})
	const series = `WITH RECURSIVE series(n) AS (SELECT CAST($1 AS BIGINT) UNION ALL SELECT n + 1 FROM series WHERE n + 1 < $2) `
	const from = ` FROM series CROSS JOIN (SELECT * FROM runner_runs WHERE id = $4) model`
	at := time.Now().Add(-searchedRuns / seededPerMinute * time.Minute)
	for first := 0; first < searchedRuns; first, at = first+seededPerMinute, at.Add(time.Minute) {
		args := []any{first, first + seededPerMinute, ulid.MustNewDefault(at).String()[:10], model}
		err := db.Tx(b.ctx, func(tx database.Querier) error {
			insertTag := func(tag string) error {
				return tx.Exec(b.ctx, series+`INSERT INTO runner_run_tags (run_id, org_id, tag) SELECT `+id+`, org_id, `+tag+from, args...)
			}
			return errors.Join(
				tx.Exec(b.ctx, series+`INSERT INTO runner_runs SELECT `+strings.Join(columns, ", ")+from, append(args, at.UnixMicro(), rare, usual)...),
				insertTag(`'order=' || CAST(n AS TEXT)`), insertTag(`CASE WHEN n % 2 = 0 THEN 'region=eu' ELSE 'region=us' END`))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// searches times a page of each search through the gateway, beside a page with no filter.
func (s *server) searches(databaseName string) error {
	eu, hourAgo := map[string]string{"region": "eu"}, timestamppb.New(time.Now().Add(-time.Hour))
	list := func(req *runnerv1.ListRunsRequest, want int) func() error {
		return func() error {
			resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(rpc.WithToken(s.ctx, s.Token), req)
			if err == nil && len(resp.GetRuns()) != want {
				err = fmt.Errorf("%v found %d runs, and not %d", req, len(resp.GetRuns()), want)
			}
			return err
		}
	}
	for _, search := range []struct {
		what string
		req  *runnerv1.ListRunsRequest
		want int
	}{
		{"a tag that one has", &runnerv1.ListRunsRequest{Tags: map[string]string{"order": "4711"}}, 1},
		{"a tag that half have", &runnerv1.ListRunsRequest{Tags: eu}, 50},
		{"both tags", &runnerv1.ListRunsRequest{Tags: map[string]string{"order": "4712", "region": "eu"}}, 1},
		{"the common tag and a rare error", &runnerv1.ListRunsRequest{Tags: eu, ErrorCode: "CARD_DECLINED"}, 48},
		{"the common tag, until 10 hours ago", &runnerv1.ListRunsRequest{Tags: eu, Until: timestamppb.New(time.Now().Add(-10 * time.Hour))}, 50},
		{"the common tag, a workflow, an hour, an environment and an error", &runnerv1.ListRunsRequest{
			Tags: eu, Workflow: "noop", Since: hourAgo, Environment: "staging", ErrorCode: "PROGRAM_ERROR",
		}, 50},
	} {
		ms, err := medians(21, unprepared, list(search.req, search.want), list(new(runnerv1.ListRunsRequest), 50))
		if err != nil {
			return err
		}
		what := fmt.Sprintf("Searching %s runs in %s by %s", count(searchedRuns), databaseName, search.what)
		measure{what: what, figure: ms[0], unit: "ms", floorName: "No filter", floor: ms[1]}.under(50)
	}
	ms, err := medians(3, unprepared, list(&runnerv1.ListRunsRequest{Tags: eu, Count: true}, 50),
		list(&runnerv1.ListRunsRequest{Tags: eu, Environment: "base", Status: runnerv1.RunStatus_RUN_STATUS_COMPLETED, Count: true}, 50))
	if err != nil {
		return err
	}
	measure{what: "Counting the 500,000 that have the common tag", figure: ms[0], unit: "ms"}.note()
	measure{what: "Counting them with two more filters that most pass", figure: ms[1], unit: "ms"}.note()
	return nil
}
