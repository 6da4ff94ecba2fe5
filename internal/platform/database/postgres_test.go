package database_test

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

func TestPostgresOutage(t *testing.T) {
	t.Parallel()
	server := servers.For(t, servers.StartPostgres)
	db := migrated(t, openPostgres(t, server.URL("postgres")), "kept")
	for name, end := range map[string]func(){"stopped": func() { must(t, server.Stop()) }, "killed": server.Kill} {
		cutOff := db.Tx(t.Context(), func(tx database.Querier) error {
			err := tx.Exec(t.Context(), "DELETE FROM items")
			end()
			return err
		})
		write := db.Write(t.Context(), "DELETE FROM items")
		for _, err := range []error{cutOff, write, db.Ping(t.Context()), db.Migrate(t.Context(), "test", migrations(tables))} {
			if !fault.Is(err, fault.Unavailable) || strings.Contains(err.Error(), server.Password) {
				t.Errorf("%s: %v", name, err)
			}
		}
		must(t, server.Start())
		must(t, rpc.Retry(t.Context(), func() error { return db.Ping(t.Context()) }))
		wantIDs(t, db, "kept")
	}

	// Waiting would not mend this one.
	wrong := openPostgres(t, strings.Replace(server.URL("postgres"), server.Password, "wrong", 1))
	if err := wrong.Ping(t.Context()); err == nil || fault.Is(err, fault.Unavailable) {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestFrozenReplicaLosesItsLocks(t *testing.T) {
	t.Parallel()
	url := servers.Postgres(t)
	frozen, other := migrated(t, openPostgres(t, url), "a"), openPostgres(t, url)
	err := frozen.Tx(t.Context(), func(tx database.Querier) error {
		err := tx.Exec(t.Context(), "UPDATE items SET id = 'frozen'")
		must(t, err)
		err = other.Write(t.Context(), "UPDATE items SET id = 'other'")
		must(t, err)
		return nil
	})
	if !fault.Is(err, fault.Unavailable) {
		t.Errorf("the frozen replica's commit gave %v", err)
	}
	wantIDs(t, other, "other")
}

func TestMalformedAddressHidesItsPassword(t *testing.T) {
	for _, address := range []string{"", "postgres://me:hunter2@127.0.0.1:port/db", "hunter2"} {
		_, err := database.OpenPostgres(address, 2)
		if !fault.Is(err, fault.Validation) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("OpenPostgres(%q) = %v", address, err)
		}
	}
}
