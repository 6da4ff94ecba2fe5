// Package quota counts the bytes that each org stores. Whatever stores bytes
// charges for them in the transaction that records them, and refunds them in
// the one that gives them up.
package quota

import (
	"context"

	"github.com/dustin/go-humanize"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Quota is the most bytes that one org may store.
type Quota int64

// Locked runs do in a transaction that holds the org's row before any other.
func Locked(ctx context.Context, db *database.DB, org string, do func(database.Querier) error) error {
	return db.Tx(ctx, func(tx database.Querier) error {
		if _, err := add(ctx, tx, org, 0); err != nil {
			return err
		}
		return do(tx)
	})
}

func add(ctx context.Context, tx database.Querier, org string, bytes int64) (int64, error) {
	return database.Column[int64](tx.Row(ctx, `INSERT INTO artifact_usage (org_id, bytes) VALUES ($1, $2)
		ON CONFLICT (org_id) DO UPDATE SET bytes = artifact_usage.bytes + $2 RETURNING bytes`, org, bytes))
}

// Charge adds to the org's bytes, or fails with STORAGE_LIMIT, after which tx
// must not commit. It takes the org's lock.
func (q Quota) Charge(ctx context.Context, tx database.Querier, org string, bytes int64) error {
	used, err := add(ctx, tx, org, bytes)
	if err != nil {
		return err
	}
	return q.fits(used-bytes, bytes)
}

// Refund undoes a Charge. It takes the org's lock.
func Refund(ctx context.Context, tx database.Querier, org string, bytes int64) error {
	_, err := add(ctx, tx, org, -bytes)
	return err
}

// Check fails as Charge would, and changes nothing.
func (q Quota) Check(ctx context.Context, db database.Querier, org string, bytes int64) error {
	used, err := database.Column[int64](db.Row(ctx, `SELECT bytes FROM artifact_usage WHERE org_id = $1`, org))
	if database.OrMissing(err, nil) != nil {
		return err
	}
	return q.fits(used, bytes)
}

func (q Quota) fits(used, more int64) error {
	if used+more <= int64(q) {
		return nil
	}
	return fault.New(fault.StorageLimit, "the org stores %s, and %s more would pass its quota of %s",
		humanize.IBytes(uint64(used)), humanize.IBytes(uint64(more)), humanize.IBytes(uint64(q))).
		WithHint("free some with `trestle workspace reset` or `trestle artifacts delete`, or have the operator raise --storage-quota; " +
			"the checkpoints of open runs count too, even those of a run that is making its last save")
}
