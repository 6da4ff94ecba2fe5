// Package setups keeps the results of set-up commands, and lets one attempt at a time make each.
//
// A row is claimed, then stored, then dropped, and changes state only under its org's lock.
// It comes before its bytes and goes after them, so a crash leaves nothing that a sweep does not find.
package setups

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

const (
	// claimTime is well over the hour that a command may take and its upload.
	claimTime  = 3 * time.Hour
	unusedTime = 30 * 24 * time.Hour
	uploadTime = 30 * time.Minute
	// droppedTime outlasts an upload, so that no bytes land after the sweep has looked for them.
	droppedTime = uploadTime + 10*time.Minute
)

const (
	claimed = "claimed"
	stored  = "stored"
	dropped = "dropped"
)

// Attempt is who calls, or holds a claim.
type Attempt struct {
	Org, Pool, RunID string
	Number           uint32
}

// Store is the set-ups of every org. All fields are required.
type Store struct {
	DB      *database.DB
	Bucket  *blob.Bucket
	Uploads *blobs.Uploads
	Quota   quota.Quota
	// Alive fails with ATTEMPT_ENDED for an attempt that is over.
	Alive func(context.Context, Attempt) error
	Now   func() time.Time
}

type row struct {
	holder                     Attempt
	id, state, digest, failure string
	bytes                      int64
}

const selectRow = `SELECT org_id, pool, run_id, attempt, id, state, digest, failure, bytes FROM artifact_setups WHERE `

func scanRow(scan database.Scan) (r row, err error) {
	err = scan(&r.holder.Org, &r.holder.Pool, &r.holder.RunID, &r.holder.Number, &r.id, &r.state, &r.digest, &r.failure, &r.bytes)
	return r, err
}

func (r row) object() string { return "orgs/" + r.holder.Org + "/setups/" + r.id }

func (r row) as(state artifactv1.Setup_State) *artifactv1.Setup {
	return &artifactv1.Setup{Id: r.id, State: state, RunId: r.holder.RunID, Digest: r.digest, Failure: r.failure}
}

// byID returns an empty row if the caller has no such one.
func byID(ctx context.Context, q database.Querier, by Attempt, id string) (row, error) {
	r, err := scanRow(q.Row(ctx, selectRow+`org_id = $1 AND pool = $2 AND id = $3`, by.Org, by.Pool, id))
	return r, database.OrMissing(err, nil)
}

func (s *Store) after(d time.Duration) int64 { return s.Now().Add(d).UnixMicro() }

// Claim is as ClaimSetup describes.
func (s *Store) Claim(ctx context.Context, by Attempt, req *artifactv1.ClaimSetupRequest) (*artifactv1.Setup, error) {
	const current = `org_id = $1 AND pool = $2 AND setup_key = $3 AND state <> 'dropped'`
	err := s.DB.Write(ctx, `UPDATE artifact_setups SET due_at = $4 WHERE state = 'stored' AND `+current, by.Org, by.Pool, req.GetKey(), s.after(unusedTime))
	if err != nil || req.GetHasCopy() {
		return nil, err
	}
	for {
		r, err := scanRow(s.DB.Row(ctx, selectRow+current, by.Org, by.Pool, req.GetKey()))
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
		// This is read second, so that a failure between the two reads is not taken for a free key.
		if awaited, err := byID(ctx, s.DB.Querier, by, req.GetAwaitedId()); err != nil || awaited.failure != "" {
			return awaited.as(artifactv1.Setup_STATE_FAILED), err
		}
		switch {
		case r.id == "":
			err = s.DB.Write(ctx, `INSERT INTO artifact_setups (id, org_id, pool, setup_key, state, run_id, attempt, bytes, digest, failure, due_at)
				VALUES ($1, $2, $3, $4, 'claimed', $5, $6, 0, '', '', $7) ON CONFLICT DO NOTHING`,
				rpc.NewID(), by.Org, by.Pool, req.GetKey(), by.RunID, by.Number, s.after(claimTime))
		case r.state == stored && r.id == req.GetDamagedId():
			err = s.drop(ctx, r, "")
		case r.state == stored:
			return r.as(artifactv1.Setup_STATE_STORED), nil
		case r.holder == by:
			return r.as(artifactv1.Setup_STATE_CLAIMED), nil
		default:
			if err = s.Alive(ctx, r.holder); !fault.Is(err, fault.AttemptEnded) {
				return r.as(artifactv1.Setup_STATE_BUSY), err
			}
			err = s.drop(ctx, r, "")
		}
		if err != nil {
			return nil, err
		}
	}
}

// drop gives up a row, unless its state has changed since it was read.
func (s *Store) drop(ctx context.Context, r row, failure string) error {
	return quota.Locked(ctx, s.DB, r.holder.Org, func(tx database.Querier) error {
		bytes, err := database.Column[int64](tx.Row(ctx, `UPDATE artifact_setups SET state = 'dropped', failure = $3, due_at = $4
			WHERE id = $1 AND state = $2 RETURNING bytes`, r.id, r.state, failure, s.after(droppedTime)))
		if err != nil {
			return database.OrMissing(err, nil)
		}
		return quota.Refund(ctx, tx, r.holder.Org, bytes)
	})
}

// WithRoom calls charge, and for as long as the quota refuses its bytes, drops the result that was used longest ago and calls it again.
// A result can be made again, so it gives way to all else, and takes the room of nothing but another.
func (s *Store) WithRoom(ctx context.Context, org string, bytes int64, charge func() error) error {
	for {
		refusal := charge()
		if !fault.Is(refusal, fault.StorageLimit) || bytes > int64(s.Quota) {
			return refusal
		}
		oldest, err := scanRow(s.DB.Row(ctx, selectRow+`org_id = $1 AND state = 'stored' ORDER BY due_at LIMIT 1`, org))
		if err != nil {
			return database.OrMissing(err, refusal)
		}
		if err := s.drop(ctx, oldest, ""); err != nil {
			return err
		}
	}
}

// Release gives up a claim, if it is the caller's.
func (s *Store) Release(ctx context.Context, by Attempt, id, failure string) error {
	r, err := byID(ctx, s.DB.Querier, by, id)
	if err != nil || r.state != claimed || r.holder != by {
		return err
	}
	return s.drop(ctx, r, failure)
}

var errClaimLost = fault.New(fault.Conflict, "the claim to make this set-up is not the caller's, or has run out")

// Put stores the result of the caller's claim.
func (s *Store) Put(ctx context.Context, by Attempt, header *artifactv1.SetupHeader, body io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, uploadTime)
	defer cancel()
	var r row
	err := s.WithRoom(ctx, by.Org, header.GetSize(), func() error {
		return quota.Locked(ctx, s.DB, by.Org, func(tx database.Querier) (err error) {
			switch r, err = byID(ctx, tx, by, header.GetId()); {
			case err != nil:
				return err
			case r.holder != by || r.state == dropped || r.digest != "" && r.digest != header.GetDigest():
				return errClaimLost
			case r.digest != "": // An earlier try has paid for it.
				return nil
			}
			if err := s.Quota.Charge(ctx, tx, by.Org, header.GetSize()); err != nil {
				return err
			}
			r.bytes, r.digest = header.GetSize(), header.GetDigest()
			return tx.Exec(ctx, `UPDATE artifact_setups SET bytes = $2, digest = $3 WHERE id = $1`, r.id, r.bytes, r.digest)
		})
	})
	if err != nil || r.state == stored {
		return err
	}
	if err := s.Uploads.Receive(ctx, by.Org, r.object(), r.bytes, r.digest, body); err != nil {
		return err
	}
	return quota.Locked(ctx, s.DB, by.Org, func(tx database.Querier) error {
		n, err := tx.ExecCount(ctx, `UPDATE artifact_setups SET state = 'stored', due_at = $2 WHERE id = $1 AND state <> 'dropped'`, r.id, s.after(unusedTime))
		if err == nil && n == 0 {
			return errClaimLost
		}
		return err
	})
}

// Open reads a stored result.
func (s *Store) Open(ctx context.Context, by Attempt, id string) (io.ReadCloser, error) {
	missing := fault.New(fault.NotFound, "there is no set-up %s", id)
	r, err := byID(ctx, s.DB.Querier, by, id)
	if err != nil {
		return nil, err
	} else if r.state != stored {
		return nil, missing
	}
	reader, err := s.Bucket.NewReader(ctx, r.object(), nil)
	if gcerrors.Code(err) == gcerrors.NotFound {
		return nil, missing
	}
	return reader, blobs.Unavailable(err)
}

// Sweep drops the results and claims that are past their time, and erases what was dropped. Any number may run at once.
func (s *Store) Sweep(ctx context.Context) error {
	const batch = 200
	due, err := database.List(ctx, s.DB.Querier, scanRow, selectRow+`due_at < $1 ORDER BY due_at LIMIT $2`, s.after(0), batch)
	for _, r := range due {
		err = errors.Join(err, s.retire(ctx, r))
	}
	return err
}

func (s *Store) retire(ctx context.Context, r row) error {
	if r.state != dropped {
		return s.drop(ctx, r, "")
	}
	if r.bytes > 0 {
		if err := blobs.Erase(ctx, s.Bucket, r.object(), true); err != nil {
			return err
		}
	}
	return s.DB.Write(ctx, `DELETE FROM artifact_setups WHERE id = $1`, r.id)
}
