package objects

import (
	"context"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

type object struct{ org, id string }

// Sweep deletes the objects that nothing holds and whose grace is over. Any
// number of sweeps may run at once, beside any number of saves.
func (s *Store) Sweep(ctx context.Context) error {
	for {
		now := s.Now().UnixMicro()
		due, err := database.List(ctx, s.DB.Querier, func(scan database.Scan) (o object, err error) {
			err = scan(&o.org, &o.id)
			return o, err
		}, `SELECT org_id, id FROM artifact_objects WHERE check_at > 0 AND check_at <= $1 ORDER BY check_at LIMIT 200`, now)
		if err != nil || len(due) == 0 {
			return err
		}
		byOrg := map[string][]string{}
		for _, o := range due {
			byOrg[o.org] = append(byOrg[o.org], o.id)
		}
		for org, ids := range byOrg {
			if err := s.sweep(ctx, org, ids, now); err != nil {
				return err
			}
		}
	}
}

func (s *Store) sweep(ctx context.Context, org string, ids []string, now int64) error {
	doomed := map[string]bool{} // Whether each was written.
	err := quota.Locked(ctx, s.DB, org, func(tx database.Querier) error {
		for _, id := range ids {
			var bytes int64
			var written, already, held bool
			err := tx.Row(ctx, `SELECT bytes, written, doomed,
				EXISTS (SELECT 1 FROM artifact_references WHERE manifest_id = $1) OR EXISTS (SELECT 1 FROM artifact_links WHERE pack_id = $1)
				FROM artifact_objects WHERE id = $1 AND check_at > 0 AND check_at <= $2`, id, now)(&bytes, &written, &already, &held)
			switch {
			case err != nil:
				err = database.OrMissing(err, nil)
			case held:
				err = tx.Exec(ctx, `UPDATE artifact_objects SET check_at = 0 WHERE id = $1`, id)
			default:
				if doomed[id] = written; !already {
					err = doom(ctx, tx, org, id, bytes)
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil || len(doomed) == 0 {
		return err
	}
	for id, written := range doomed {
		if err := blobs.Erase(ctx, s.Bucket, key(org, id), !written); err != nil {
			return err
		}
	}
	return quota.Locked(ctx, s.DB, org, func(tx database.Querier) error {
		for id := range doomed {
			if err := tx.Exec(ctx, `DELETE FROM artifact_objects WHERE id = $1`, id); err != nil {
				return err
			}
		}
		return nil
	})
}

// doom leaves the object due, so that a sweep which is cut off is finished by the next.
func doom(ctx context.Context, tx database.Querier, org, id string, bytes int64) error {
	for _, statement := range []string{
		`UPDATE artifact_objects SET doomed = TRUE WHERE id = $1`,
		`UPDATE artifact_objects SET check_at = 1 WHERE id IN (SELECT pack_id FROM artifact_links WHERE manifest_id = $1)`,
		`DELETE FROM artifact_links WHERE manifest_id = $1`,
	} {
		if err := tx.Exec(ctx, statement, id); err != nil {
			return err
		}
	}
	return quota.Refund(ctx, tx, org, bytes)
}

// mostGivenUp bounds the recordings that go before the quota is tried again.
const mostGivenUp = 256

// WithRoom calls charge, which needs some bytes of an org's quota. If that is refused, it makes room
// and calls it again: by a sweep, as what a reset has freed must not count until the next one, by
// evicting set-ups, and then by giving up recordings, a few at first, so that little more goes than must. None goes for
// bytes that are known not to fit even then.
func (s *Store) WithRoom(ctx context.Context, org string, bytes int64, charge func() error) error {
	err := charge()
	if !fault.Is(err, fault.StorageLimit) || s.Sweep(ctx) != nil {
		return err
	}
	if s.Evicting == nil {
		err = charge()
	} else {
		err = s.Evicting(ctx, org, bytes, charge)
	}
	if !fault.Is(err, fault.StorageLimit) || s.GiveUp == nil {
		return err
	}
	lasting, failure := s.lastingBytes(ctx, org)
	if fault.Is(failure, fault.Unavailable) {
		return failure
	}
	more := lasting+bytes <= int64(s.Quota) // After any other failure, as of an older runner, nothing is known to last.
	for limit := uint32(1); more && fault.Is(err, fault.StorageLimit); limit = min(2*limit, mostGivenUp) {
		count, failure := s.GiveUp(ctx, org, limit)
		if failure == nil {
			failure = s.Sweep(ctx)
		}
		if fault.Is(failure, fault.Unavailable) { // The caller tries again, so an outage does not cost a save.
			return failure
		}
		more, err = failure == nil && count == limit, charge()
	}
	return err
}
