package values_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/auth/internal/migrations"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// backend is a real store that lets a test step in between its calls.
type backend struct {
	secretstore.Store
	lastPut   string
	putError  error
	beforeGet func()
}

func (b *backend) Put(ctx context.Context, path, value string) error {
	b.lastPut = path
	return errors.Join(b.Store.Put(ctx, path, value), b.putError)
}

func (b *backend) Get(ctx context.Context, path string) (string, bool, error) {
	if step := b.beforeGet; step != nil {
		b.beforeGet = nil
		step()
	}
	return b.Store.Get(ctx, path)
}

func TestSQLite(t *testing.T) {
	testValues(t, must(database.OpenSQLite(filepath.Join(t.TempDir(), "auth.db"))))
}

func TestPostgres(t *testing.T) {
	testValues(t, must(database.OpenPostgres(servers.Postgres(t), 2)))
}

func testValues(t *testing.T, db *database.DB) {
	defer db.Close()
	ctx, now := t.Context(), time.Now()
	must(0, db.Migrate(ctx, rpc.Auth, migrations.FS))
	b := &backend{Store: must(secretstore.OpenFile(ctx, t.TempDir(), ""))}
	s := &values.Store{DB: db, Backend: b, Now: func() time.Time { return now }}
	set := func(name string, staged values.Staged) error {
		return db.Tx(ctx, func(tx database.Querier) error { return s.Set(ctx, tx, name, staged) })
	}
	sweepLater := func() {
		now = now.Add(time.Hour)
		must(0, s.Sweep(ctx))
	}
	want := func(t *testing.T, from func(context.Context, string) (string, bool, error), name, want string) {
		t.Helper()
		if got, found, err := from(ctx, name); got != want || found != (want != "") || err != nil {
			t.Errorf("%s = %q, %v, %v; want %q", name, got, found, err, want)
		}
	}

	t.Run("a write whose answer was lost is deleted", func(t *testing.T) {
		b.putError = errors.New("timed out")
		if _, err := s.Stage(ctx, "org", "lost"); err == nil {
			t.Error("Stage hid the failure")
		}
		b.putError = nil
		want(t, b.Get, b.lastPut, "lost")
		sweepLater()
		want(t, b.Get, b.lastPut, "")
	})
	t.Run("a value that was swept cannot be named", func(t *testing.T) {
		staged := must(s.Stage(ctx, "org", "slow"))
		sweepLater()
		if err := set("slow", staged); !fault.Is(err, fault.Unavailable) {
			t.Errorf("Set() = %v", err)
		}
	})
	t.Run("a named value outlives sweeps and Abandon", func(t *testing.T) {
		staged := must(s.Stage(ctx, "org", "kept"))
		must(0, s.Sweep(ctx))
		must(0, set("kept", staged))
		must(0, s.Abandon(ctx, staged))
		sweepLater()
		want(t, s.Get, "kept", "kept")
	})
	t.Run("a replaced value is kept for a day", func(t *testing.T) {
		must(0, set("replaced", must(s.Stage(ctx, "org", "first"))))
		first := b.lastPut
		must(0, set("replaced", must(s.Stage(ctx, "org", "second"))))
		now = now.Add(22 * time.Hour)
		sweepLater()
		want(t, b.Get, first, "first")
		sweepLater()
		want(t, b.Get, first, "")
		want(t, s.Get, "replaced", "second")
	})
	t.Run("a value that lies at its name is replaced under a reader", func(t *testing.T) {
		must(0, b.Put(ctx, "orgs/A", "old"))
		want(t, s.Get, "orgs/A", "old")
		b.beforeGet = func() {
			must(0, set("orgs/A", must(s.Stage(ctx, "org", "new"))))
			now = now.Add(24 * time.Hour)
			must(0, s.Sweep(ctx))
		}
		want(t, s.Get, "orgs/A", "new")
		want(t, b.Get, "orgs/A", "")
	})
}
