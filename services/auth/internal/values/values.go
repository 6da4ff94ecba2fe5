// Package values makes secret values change together with the database's rows,
// although the secret store takes part in no transaction.
//
// Every value is written once, to a location of its own, and a row points its
// name at that location. From before it is written until it is deleted, a
// location is either pointed at or listed in an outbox, which Sweep empties. So
// no failure leaves a value behind, and a late delete cannot hit a newer value
// of the same name.
//
// A replaced value stays in the outbox for a day, since a backup of the database
// may point at it and the secret store is copied later. Removing its owner
// deletes it at once.
package values

import (
	"context"
	"database/sql"
	"errors"
	"path"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
)

const (
	// stagingTime is how long a value may wait to be named. It is far longer
	// than a write that we gave up on could still take to reach the store.
	stagingTime = 10 * time.Minute
	// replacedTime is how long a replaced value is kept for backups.
	replacedTime = 24 * time.Hour
	// condemned is the delete_after of a location that Set no longer accepts.
	condemned = 0
)

// Store holds values by name. Callers must not change one name in two
// transactions at once.
type Store struct {
	DB      *database.DB
	Backend secretstore.Store
	Now     func() time.Time
}

// Staged is a value that is in the secret store and has no name yet.
type Staged struct{ location string }

// Stage writes a value, which is deleted again unless Set names it.
func (s *Store) Stage(ctx context.Context, org, value string) (Staged, error) {
	staged := Staged{path.Join("values", org, rpc.NewID())}
	err := s.DB.Write(ctx, `INSERT INTO auth_value_outbox (location, delete_after) VALUES ($1, $2)`,
		staged.location, s.Now().Add(stagingTime).UnixMicro())
	if err != nil {
		return Staged{}, err
	}
	return staged, s.Backend.Put(ctx, staged.location, value)
}

// Abandon lets the next Sweep delete a staged value. It does nothing if Set has
// committed, so it is safe after a commit whose outcome is unknown.
func (s *Store) Abandon(ctx context.Context, staged Staged) error {
	return s.DB.Write(ctx, `UPDATE auth_value_outbox SET delete_after = $2 WHERE location = $1`, staged.location, condemned)
}

// Set gives a staged value its name, and retires the value that had the name.
func (s *Store) Set(ctx context.Context, tx database.Querier, name string, staged Staged) error {
	taken, err := tx.ExecCount(ctx, `DELETE FROM auth_value_outbox WHERE location = $1 AND delete_after <> $2`, staged.location, condemned)
	if err != nil {
		return err
	}
	if taken == 0 {
		return fault.New(fault.Unavailable, "storing the value took over %s, and nothing has changed", stagingTime).WithHint("try again")
	}
	if err := s.Retire(ctx, tx, name, name); err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO auth_values (name, location) VALUES ($1, $2)`, name, staged.location)
}

// Retire takes a replaced value out of use, and keeps it for a day or until
// its owner is purged. A name without a value is no error.
func (s *Store) Retire(ctx context.Context, tx database.Querier, name, owner string) error {
	location, err := locate(ctx, tx, name)
	if err != nil {
		return err
	}
	if err := tx.Exec(ctx, `DELETE FROM auth_values WHERE name = $1`, name); err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO auth_value_outbox (location, delete_after, owner) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		location, s.Now().Add(replacedTime).UnixMicro(), owner)
}

// Purge lets the next Sweep delete all of an owner's retired values.
func (s *Store) Purge(ctx context.Context, tx database.Querier, owner string) error {
	return tx.Exec(ctx, `UPDATE auth_value_outbox SET delete_after = $2 WHERE owner = $1`, owner, condemned)
}

// Remove lets the next Sweep delete a name's value, and those that Set replaced.
func (s *Store) Remove(ctx context.Context, tx database.Querier, name string) error {
	if err := s.Retire(ctx, tx, name, name); err != nil {
		return err
	}
	return s.Purge(ctx, tx, name)
}

// Get returns a name's value, and whether it has one. A value that is replaced
// meanwhile gives the old or the new one.
func (s *Store) Get(ctx context.Context, name string) (value string, found bool, err error) {
	for tried := ""; ; {
		location, err := locate(ctx, s.DB.Querier, name)
		if err != nil || location == tried {
			return "", false, err
		}
		if value, found, err = s.Backend.Get(ctx, location); found || err != nil {
			return value, found, err
		}
		tried = location
	}
}

// locate falls back on the name itself, where the first release put its values.
func locate(ctx context.Context, q database.Querier, name string) (string, error) {
	location, err := database.Column[string](q.Row(ctx, `SELECT location FROM auth_values WHERE name = $1`, name))
	if errors.Is(err, sql.ErrNoRows) {
		return name, nil
	}
	return location, err
}

// Sweep deletes what is due in the outbox. Any number of replicas may run it.
func (s *Store) Sweep(ctx context.Context) error {
	for {
		due, err := database.List(ctx, s.DB.Querier, database.Column[string],
			`SELECT location FROM auth_value_outbox WHERE delete_after <= $1 LIMIT 100`, s.Now().UnixMicro())
		if err != nil || len(due) == 0 {
			return err
		}
		for _, location := range due {
			if err := s.delete(ctx, location); err != nil {
				return err
			}
		}
	}
}

// delete condemns a location first, so that it is either named or deleted and
// never both, whatever the replicas' clocks say.
func (s *Store) delete(ctx context.Context, location string) error {
	listed, err := s.DB.WriteCount(ctx, `UPDATE auth_value_outbox SET delete_after = $2 WHERE location = $1`, location, condemned)
	if err != nil || listed == 0 {
		return err
	}
	if err := s.Backend.Delete(ctx, location); err != nil {
		return err
	}
	return s.DB.Write(ctx, `DELETE FROM auth_value_outbox WHERE location = $1`, location)
}
