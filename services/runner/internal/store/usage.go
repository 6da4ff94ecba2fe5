package store

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
)

// DayUsage is what one workflow's runs of one day consumed.
type DayUsage struct {
	// Day counts from 1970, in UTC.
	Day                 int64
	Slug                string
	Runs, ComputeMicros int64
	Usage               *apiv1.Usage
}

func (d *DayUsage) fields() []any {
	u := d.Usage
	return []any{
		&d.Day, &d.Slug, &d.Runs, &d.ComputeMicros,
		&u.InputTokens, &u.OutputTokens, &u.CacheReadTokens, &u.CacheWriteTokens, &u.CostUsd, &u.ModelCalls, &u.UnpricedCalls,
	}
}

const (
	microsPerDay = 24 * 60 * 60 * 1_000_000
	// consumed are the columns that a run and a sum of runs both have, in the order of fields.
	consumed = `compute_micros, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_usd, model_calls, unpriced_calls`
)

var (
	// runUsage reads a run as a DayUsage.
	runUsage = fmt.Sprintf(`created_at / %d AS day, slug, 1 AS runs, %s`, microsPerDay, consumed)
	// summed are the columns of a DayUsage that add up.
	summed = strings.Split("runs, "+consumed, ", ")
)

// eachSummed fills a format with the name of each summed column, and lists the results.
func eachSummed(format string) string {
	terms := make([]string, len(summed))
	for i, column := range summed {
		terms[i] = fmt.Sprintf(format, column)
	}
	return strings.Join(terms, ", ")
}

// Usage sums an org's runs from the start of a day on, the deleted ones too.
func (s *Store) Usage(ctx context.Context, org string, from time.Time) ([]DayUsage, error) {
	var first ulid.ULID // IDs begin with their time, so they serve as its index.
	if err := first.SetTime(ulid.Timestamp(from)); err != nil {
		return nil, err
	}
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (DayUsage, error) {
		d := DayUsage{Usage: &apiv1.Usage{}}
		err := scan(d.fields()...)
		return d, err
	}, `SELECT day, slug, `+eachSummed("sum(%s)")+` FROM (
			SELECT `+runUsage+` FROM runner_runs WHERE org_id = $1 AND id >= $2
			UNION ALL
			SELECT day, slug, runs, `+consumed+` FROM runner_past_usage WHERE org_id = $1 AND day >= $3
		) AS all_runs GROUP BY day, slug`, org, first.String(), from.UnixMicro()/microsPerDay)
}

// deleteRuns is the one way to delete runs, since what they consumed must stay.
// It counts only the rows that it deleted itself, so none is counted twice.
func deleteRuns(ctx context.Context, tx database.Querier, condition string, args ...any) (int, error) {
	if err := recheckFiles(ctx, tx, condition, args...); err != nil {
		return 0, err
	}
	deleted, err := database.List(ctx, tx, func(scan database.Scan) ([]any, error) {
		d := DayUsage{Usage: &apiv1.Usage{}}
		row := append(d.fields(), new(string))
		return row, scan(row...)
	}, `DELETE FROM runner_runs WHERE `+condition+` RETURNING `+runUsage+`, org_id`, args...)
	if err != nil {
		return 0, err
	}
	for _, row := range deleted {
		err := tx.Exec(ctx, `INSERT INTO runner_past_usage (day, slug, runs, `+consumed+`, org_id) VALUES (`+marks(1, len(row))+`)
			ON CONFLICT (org_id, day, slug) DO UPDATE SET `+eachSummed("%[1]s = runner_past_usage.%[1]s + excluded.%[1]s"), row...)
		if err != nil {
			return 0, err
		}
	}
	return len(deleted), nil
}
