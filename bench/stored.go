package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
)

// storedRuns starts a server whose database is full of runs.
func storedRuns(b *bench) error {
	if err := b.with(func(s *server) error { return errors.Join(s.deploy("noop", "", noop), s.run("noop", "")) }); err != nil {
		return err
	}
	for _, runs := range []int{100_000, 1_000_000} {
		if err := b.copyRuns(runs); err != nil {
			return err
		}
		ready, err := b.typicalStart()
		if err != nil {
			return err
		}
		measure{what: fmt.Sprintf("`trestle dev` ready, with %s stored runs", count(runs)), figure: ready, unit: "ms"}.under(300)
		if err := b.with(func(s *server) error {
			time.Sleep(10 * time.Second)
			idle, err := megabytes(s.PID(), "VmRSS")
			measure{what: "Its memory when idle", figure: idle, unit: "MB"}.under(100)
			return err
		}); err != nil {
			return err
		}
	}
	return b.with(func(s *server) error { return s.latency("A no-op run there") })
}

// copyRuns repeats the newest run of a stopped server, with every row that names
// it, until there are so many. Really running them would take hours.
func (b *bench) copyRuns(total int) error {
	db, err := database.OpenSQLite(b.path("data/runner.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	return db.Tx(b.ctx, func(tx database.Querier) error {
		var model string
		var have int
		if err := tx.Row(b.ctx, `SELECT max(id), count(*) FROM runner_runs`)(&model, &have); err != nil {
			return err
		}
		tables, err := database.List(b.ctx, tx, database.Column[string],
			`SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' AND c.name = 'run_id'`)
		if err != nil {
			return err
		}
		for _, table := range append([]string{"runner_runs"}, tables...) {
			columns, err := database.List(b.ctx, tx, database.Column[string], `SELECT name FROM pragma_table_info($1)`, table)
			if err != nil {
				return err
			}
			key := "run_id"
			if !slices.Contains(columns, key) {
				key = "id"
			}
			for i, column := range columns {
				if column == "id" || column == "run_id" || column == "request_id" {
					columns[i] = `printf('01%024d', n)`
				}
			}
			if err := tx.Exec(b.ctx, `WITH RECURSIVE series(n) AS (SELECT $1 UNION ALL SELECT n + 1 FROM series WHERE n + 1 < $2)
				INSERT INTO `+table+` SELECT `+strings.Join(columns, ", ")+` FROM series CROSS JOIN (SELECT * FROM `+table+` WHERE `+key+` = $3 LIMIT 1000)`, have, total, model); err != nil {
				return fmt.Errorf("%s: %w", table, err)
			}
		}
		return nil
	})
}
