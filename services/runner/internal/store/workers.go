package store

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const maxWorkers = 10_000

// SeeWorker notes a worker of an org, or with "" of the platform.
func (s *Store) SeeWorker(ctx context.Context, org, tokenID string, info *runnerv1.WorkerInfo, now, onlineUntil time.Time) error {
	body, err := proto.Marshal(info)
	if err != nil {
		return err
	}
	args := []any{org, info.GetId(), tokenID, body, now.UnixMicro(), onlineUntil.UnixMicro()}
	return s.db.Tx(ctx, func(tx database.Querier) error {
		n, err := tx.ExecCount(ctx, `UPDATE runner_workers SET token_id = $3, info = $4, seen_at = $5, online_until = $6 WHERE org_id = $1 AND id = $2`, args...)
		if err != nil || n > 0 {
			return err
		}
		err = tx.Exec(ctx, `INSERT INTO runner_workers (org_id, id, token_id, info, seen_at, online_until)
			VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`, args...)
		if err != nil || org == "" {
			return err
		}
		return checkRoom(ctx, tx, maxWorkers, "workers online",
			`SELECT count(*) FROM runner_workers WHERE org_id = $1 AND online_until > $2`, org, now.UnixMicro())
	})
}

// Workers lists an org's workers and the platform's that are online, those
// online first and then the newest.
func (s *Store) Workers(ctx context.Context, org string, now time.Time) ([]*runnerv1.Worker, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*runnerv1.Worker, error) {
		w := &runnerv1.Worker{Info: &runnerv1.WorkerInfo{}}
		var body []byte
		var seen int64
		if err := scan(&w.TokenId, &body, &seen, &w.Online); err != nil {
			return nil, err
		}
		w.SeenTime = database.Timestamp(seen)
		return w, proto.Unmarshal(body, w.Info)
	}, `SELECT token_id, info, seen_at, online_until > $2 AS online FROM runner_workers
		WHERE org_id = $1 OR (org_id = '' AND online_until > $2) ORDER BY online DESC, id DESC LIMIT 1000`, org, now.UnixMicro())
}

// RunsByWorker counts an org's living attempts by the ID of their worker.
func (s *Store) RunsByWorker(ctx context.Context, org string) (map[string]uint32, error) {
	counts := map[string]uint32{}
	_, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (id string, err error) {
		var n uint32
		err = scan(&id, &n)
		counts[id] = n
		return id, err
	}, `SELECT worker_id, count(*) FROM runner_runs WHERE lease_until > 0 AND org_id = $1 GROUP BY worker_id`, org)
	return counts, err
}

// WorkerToken returns the ID of the token that one of an org's workers uses.
func (s *Store) WorkerToken(ctx context.Context, org, id string) (string, error) {
	token, err := database.Column[string](s.db.Row(ctx, `SELECT token_id FROM runner_workers WHERE org_id = $1 AND id = $2`, org, id))
	return token, database.OrMissing(err, fault.New(fault.NotFound, "the org has no worker %s of its own", id).
		WithHint("`trestle workers` lists them; the platform's own cannot be removed"))
}

// ForgetToken drops the workers that use a token.
func (s *Store) ForgetToken(ctx context.Context, org, tokenID string) error {
	return s.db.Write(ctx, `DELETE FROM runner_workers WHERE org_id = $1 AND token_id = $2`, org, tokenID)
}

// ForgetIdleWorkers drops the workers that Workers has no more reason to list.
func (s *Store) ForgetIdleWorkers(ctx context.Context, now time.Time) error {
	return s.db.Write(ctx, `DELETE FROM runner_workers WHERE seen_at < $1 OR (org_id = '' AND online_until < $2)`,
		now.Add(-24*time.Hour).UnixMicro(), now.UnixMicro())
}
