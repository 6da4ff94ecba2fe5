package store

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oklog/ulid/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	// sampleRuns is how many of a filter's newest runs are read to learn how rare they are.
	sampleRuns = 500
	// idSlack is how far the time in a run's ID may lie from that of its creation.
	idSlack = time.Minute
	// indexedErrorBytes is how much of a stored error runner_runs_by_error holds.
	indexedErrorBytes = 8
)

// RunFilter selects runs. Zero fields, other than OrgID, select all.
type RunFilter struct {
	OrgID, WorkflowID, ParentID, SessionID string
	Status                                 runnerv1.RunStatus
	Tags                                   map[string]string
	// Since and Until bound the time of creation. Until is not included.
	Since, Until *time.Time
	// Environment is a name in any letter case, or empty for the base.
	Environment *string
	ErrorCode   string
	// Open and Retryable are as in ListRunsRequest.
	Open, Retryable bool
}

// Runs lists a page of runs, newest first, and gives the next page's token.
func (s *Store) Runs(ctx context.Context, f RunFilter, pageToken string, pageSize uint32) ([]*run.Run, string, error) {
	q, limit := newSearch(f, pageToken), database.PageLimit(pageSize)
	ids, args, err := q.plan(ctx, s.db.Querier)
	if err != nil {
		return nil, "", err
	}
	page := largePage[*run.Run]{
		org: f.OrgID, rows: limit - 1, scan: scanRun,
		size: func(r *run.Run) int { return proto.Size(r.Error) + len(r.TriggerJSON) + tagBytes(r.Tags.Values) },
		id:   func(r *run.Run) string { return r.ID },
	}
	query := fmt.Sprintf(`%sWHERE id IN (%s ORDER BY 1 DESC LIMIT %d) ORDER BY id DESC`, selectRun, ids, limit)
	return page.read(ctx, s.db.Querier, numbered(query), args...)
}

// CountRuns counts the runs on all pages.
func (s *Store) CountRuns(ctx context.Context, f RunFilter) (uint32, error) {
	ids, args, err := newSearch(f, "").plan(ctx, s.db.Querier)
	if err != nil {
		return 0, err
	}
	return database.Column[uint32](s.db.Row(ctx, numbered(`SELECT count(*) FROM (`+ids+`) found`), args...))
}

func tagBytes(tags map[string]string) (size int) {
	for name, value := range tags {
		size += len(name) + len(value)
	}
	return size
}

// condition is SQL with a question mark for each argument.
type condition struct {
	sql  string
	args []any
	// onTags says that it is about a row of runner_run_tags, and not the run's own.
	onTags bool
}

// search reads one filter's runs from its index, newest first, and checks each against the others.
//
// It picks that filter itself, since a database plans a prepared statement without
// knowing whether its tag belongs to one run or to a million.
type search struct {
	org string
	// The IDs lie from first to just below end.
	first, end string
	// indexed holds the conditions whose index gives runs in the order of their IDs.
	indexed, others []condition
}

func newSearch(f RunFilter, pageToken string) *search {
	q := &search{org: f.OrgID, first: "0", end: database.IDsBefore(pageToken)}
	indexed := func(sql string, args ...any) { q.indexed = append(q.indexed, condition{sql: sql, args: args}) }
	other := func(sql string, args ...any) { q.others = append(q.others, condition{sql: sql, args: args}) }
	for _, name := range slices.Sorted(maps.Keys(f.Tags)) {
		q.indexed = append(q.indexed, condition{sql: `tag = ?`, args: []any{tagText(name, f.Tags[name])}, onTags: true})
	}
	if f.WorkflowID != "" {
		indexed(`workflow_id = ?`, f.WorkflowID)
	}
	if f.ParentID != "" {
		indexed(`parent_id = ? AND parent_id <> ''`, f.ParentID)
	}
	if f.SessionID != "" {
		indexed(`session_id = ? AND session_id <> ''`, f.SessionID)
	}
	if f.Status != 0 {
		indexed(fmt.Sprintf(`status = %d`, f.Status))
	}
	if f.Open {
		indexed(isOpen)
	}
	if f.Environment != nil {
		indexed(`lower(environment) = ?`, strings.ToLower(*f.Environment))
	}
	if f.ErrorCode != "" {
		// The code is the first field of a stored error.
		start := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), f.ErrorCode)
		if len(start) >= indexedErrorBytes {
			indexed(fmt.Sprintf(`error IS NOT NULL AND substr(error, 1, %d) = ?`, indexedErrorBytes), start[:indexedErrorBytes])
		} else {
			indexed(`error IS NOT NULL`)
		}
		other(fmt.Sprintf(`substr(error, 1, %d) = ?`, len(start)), start)
	}
	if f.Retryable {
		indexed(fmt.Sprintf(`status = %d`, run.Failed))
		other(`session_id = '' AND NOT awaited AND NOT EXISTS (SELECT 1 FROM runner_runs later WHERE later.retry_of = r.id AND later.retry_of <> '')`)
		other(fmt.Sprintf(`recording <> %d`, run.NeverKept))
		other(`evaluation_id = ''`)
	}
	if f.Since != nil {
		q.first = idAt(f.Since.Add(-idSlack))
		other(`created_at >= ?`, f.Since.UnixMicro())
	}
	if f.Until != nil {
		q.end = min(q.end, idAt(f.Until.Add(idSlack)))
		other(`created_at < ?`, f.Until.UnixMicro())
	}
	return q
}

// idAt returns the lowest ID that is made at a time.
func idAt(t time.Time) string {
	var id ulid.ULID
	_ = id.SetTime(min(uint64(max(t.UnixMilli(), 0)), ulid.MaxTime())) // It fails only past MaxTime.
	return id.String()
}

// source returns the query of the IDs that meet one indexed condition, and the name of their column.
func (q *search) source(c condition) (query, id string, args []any) {
	table, id := "runner_runs", "source.id"
	if c.onTags {
		table, id = "runner_run_tags", "source.run_id"
	}
	query = fmt.Sprintf(`SELECT %s AS id FROM %s source WHERE org_id = ? AND %[1]s >= ? AND %[1]s < ? AND %[3]s`, id, table, c.sql)
	return query, id, append([]any{q.org, q.first, q.end}, c.args...)
}

// rarest returns the place of the indexed condition that the fewest runs meet, going by the newest.
func (q *search) rarest(ctx context.Context, db database.Querier) (best int, _ error) {
	var fewest int
	var oldest string
	for i, c := range q.indexed {
		source, _, args := q.source(c)
		var count int
		var last string
		sample := fmt.Sprintf(`SELECT count(*), coalesce(min(id), '') FROM (%s ORDER BY 1 DESC LIMIT %d) sample`, source, sampleRuns)
		if err := db.Row(ctx, numbered(sample), args...)(&count, &last); err != nil {
			return 0, err
		}
		if i == 0 || cmp.Or(cmp.Compare(count, fewest), cmp.Compare(last, oldest)) < 0 {
			best, fewest, oldest = i, count, last
		}
	}
	return best, nil
}

// plan returns the query of the IDs that meet every condition.
func (q *search) plan(ctx context.Context, db database.Querier) (query string, args []any, err error) {
	if len(q.indexed) == 0 {
		q.indexed = []condition{{sql: `TRUE`}}
	}
	best := 0
	if len(q.indexed) > 1 {
		if best, err = q.rarest(ctx, db); err != nil {
			return "", nil, err
		}
	}
	query, id, args := q.source(q.indexed[best])
	// A subquery that gives a value is not made into a join, so no database starts from it.
	var onRun []string
	var runArgs []any
	for _, c := range slices.Concat(q.indexed[:best], q.indexed[best+1:], q.others) {
		if c.onTags {
			query += ` AND (SELECT 1 FROM runner_run_tags t WHERE t.run_id = ` + id + ` AND t.org_id = source.org_id AND ` + c.sql + `) IS NOT NULL`
			args = append(args, c.args...)
		} else {
			onRun, runArgs = append(onRun, c.sql), append(runArgs, c.args...)
		}
	}
	if onRun != nil {
		query += ` AND (SELECT CASE WHEN ` + strings.Join(onRun, ` AND `) + ` THEN 1 END FROM runner_runs r WHERE r.id = ` + id + `) IS NOT NULL`
	}
	return query, append(args, runArgs...), nil
}

// numbered turns a query's question marks into $1, $2 and so on.
func numbered(query string) string {
	for n := 1; strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", marks(n, 1), 1)
	}
	return query
}
