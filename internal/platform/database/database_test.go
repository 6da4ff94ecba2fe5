package database_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// opener connects one more replica to the same database.
type opener func() *database.DB

func TestSQLite(t *testing.T) {
	testDatabase(t, func(t *testing.T) opener {
		file := filepath.Join(t.TempDir(), "rows 100%?#é.db")
		return func() *database.DB {
			db, err := database.OpenSQLite(file)
			return closing(t, db, err)
		}
	})
}

func TestPostgres(t *testing.T) {
	testDatabase(t, func(t *testing.T) opener {
		url := servers.Postgres(t)
		return func() *database.DB { return openPostgres(t, url) }
	})
}

func openPostgres(t *testing.T, url string) *database.DB {
	db, err := database.OpenPostgres(url, 2)
	return closing(t, db, err)
}

func closing(t *testing.T, db *database.DB, err error) *database.DB {
	t.Helper()
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const tables = `
	CREATE TABLE items (id TEXT PRIMARY KEY, n BIGINT NOT NULL DEFAULT 0, data BYTEA, done BOOLEAN NOT NULL DEFAULT FALSE);
	CREATE TABLE parts (item TEXT NOT NULL REFERENCES items ON DELETE CASCADE);`

func migrations(steps ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for i, step := range steps {
		files[string(rune('1'+i))+"_step.sql"] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + step)}
	}
	return files
}

func migrated(t *testing.T, db *database.DB, ids ...string) *database.DB {
	t.Helper()
	must(t, db.Migrate(t.Context(), "test", migrations(tables)))
	for _, id := range ids {
		err := db.Write(t.Context(), "INSERT INTO items (id) VALUES ($1)", id)
		must(t, err)
	}
	return db
}

func wantIDs(t *testing.T, db *database.DB, want ...string) {
	t.Helper()
	got, err := database.List(t.Context(), db.Querier, database.Column[string], "SELECT id FROM items ORDER BY id")
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("items = %q, %v; want %q", got, err, want)
	}
}

func testDatabase(t *testing.T, create func(*testing.T) opener) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, opener){
		"replicas that start together migrate once": testMigrateTogether,
		"versions":                                    testVersions,
		"values come back as they went in":            testValues,
		"text that PostgreSQL cannot hold":            testBadText,
		"a transaction is all or nothing":             testTransaction,
		"a transaction that is cut off holds no lock": testCutOff,
		"statements can be nested, and many":          testStatements,
		"constraints hold, and are not retried":       testConstraints,
		"locked rows lose no update":                  testForUpdate,
		"each row is claimed once":                    testSkipLocked,
		"pages give every row once, in order":         testPages,
	} {
		t.Run(name, func(t *testing.T) { test(t, create(t)) })
	}
}

func testCutOff(t *testing.T, open opener) {
	db := migrated(t, open(), "a")
	ctx, cancel := context.WithCancel(t.Context())
	if db.Tx(ctx, func(tx database.Querier) error {
		err := tx.Exec(ctx, "DELETE FROM items")
		cancel()
		return err
	}) == nil {
		t.Error("it committed")
	}
	// Sooner than the server would end an idle transaction.
	ctx, cancel = context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	if n, err := open().WriteCount(ctx, "UPDATE items SET n = 1"); n != 1 || err != nil {
		t.Errorf("changed %d rows: %v", n, err)
	}
}

func testStatements(t *testing.T, open opener) {
	db, ctx := migrated(t, open(), "a", "b"), t.Context()
	const query = "SELECT id FROM items ORDER BY id"
	tx := db.Querier
	read := func() error {
		ids, err := database.List(ctx, tx, func(scan database.Scan) (string, error) {
			for i := range 150 { // More than are kept, so the open one is dropped.
				inner := []string{query, fmt.Sprintf("SELECT 'a' WHERE %d > 0", i)}[min(i, 1)]
				if id, err := database.Column[string](tx.Row(ctx, inner)); id != "a" {
					return "", fmt.Errorf("got %q: %w", id, err)
				}
			}
			return database.Column[string](scan)
		}, query)
		if !slices.Equal(ids, []string{"a", "b"}) {
			t.Errorf("ids = %q", ids)
		}
		return err
	}
	if db.ForUpdate() != "" { // A PostgreSQL connection has one query open at a time.
		must(t, read())
		return
	}
	must(t, db.Tx(ctx, func(q database.Querier) error {
		tx = q
		return errors.Join(read(), read())
	}))
}

func testMigrateTogether(t *testing.T, open opener) {
	var replicas errgroup.Group
	for _, db := range []*database.DB{open(), open(), open(), open(), open(), open()} {
		replicas.Go(func() error {
			return errors.Join(
				db.Migrate(t.Context(), "one", migrations(tables, "INSERT INTO items (id) VALUES ('one');")),
				db.Migrate(t.Context(), "two", migrations("INSERT INTO items (id) VALUES ('two');")))
		})
	}
	must(t, replicas.Wait())
	wantIDs(t, open(), "one", "two")
}

func testVersions(t *testing.T, open opener) {
	const insert = "INSERT INTO items (id) VALUES ('new');"
	db := migrated(t, open(), "kept")
	if err := db.Migrate(t.Context(), "test", migrations(tables, insert+"\nNONSENSE;")); err == nil || fault.Is(err, fault.Unavailable) {
		t.Fatalf("a broken migration gave %v", err)
	}
	wantIDs(t, db, "kept")
	must(t, open().Migrate(t.Context(), "test", migrations(tables, insert)))
	// An old replica may restart in the middle of an upgrade.
	wantIDs(t, migrated(t, open()), "kept", "new")
}

func testValues(t *testing.T, open opener) {
	type item struct {
		ID   string
		N    int64
		Data []byte
		Done bool
	}
	db := migrated(t, open())
	for _, want := range []item{{"'; -- é😀 $2\r\n", math.MaxInt64, []byte{0, 0xff}, true}, {"007", math.MinInt64, []byte("12"), false}} {
		err := db.Write(t.Context(), "INSERT INTO items (done, data, n, id) VALUES ($4, $3, $2, $1)", want.ID, want.N, want.Data, want.Done)
		must(t, err)
		var got item
		must(t, db.Row(t.Context(), "SELECT id, n, data, done FROM items WHERE id = $1 AND id >= $1", want.ID)(&got.ID, &got.N, &got.Data, &got.Done))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("read %+v, want %+v", got, want)
		}
	}
	if err := db.Row(t.Context(), "SELECT n FROM items WHERE id = 'none'")(new(int64)); !errors.Is(err, sql.ErrNoRows) {
		t.Errorf("no row gave %v", err)
	}
}

func testBadText(t *testing.T, open opener) {
	db := migrated(t, open())
	for _, text := range []string{"a\x00b", "a\xffb"} {
		write := db.Write(t.Context(), "INSERT INTO items (id) VALUES ($1)", text)
		_, list := database.List(t.Context(), db.Querier, database.Column[string], "SELECT id FROM items WHERE id = $1", text)
		row := db.Row(t.Context(), "SELECT id FROM items WHERE id = $1", text)(new(string))
		for _, err := range []error{write, list, row} {
			if !fault.Is(err, fault.Validation) {
				t.Errorf("%q gave %v", text, err)
			}
		}
	}
}

func testTransaction(t *testing.T, open opener) {
	db, other := migrated(t, open()), open()
	for _, outcome := range []error{errors.New("changed my mind"), nil} {
		err := db.Tx(t.Context(), func(tx database.Querier) error {
			if n, err := tx.ExecCount(t.Context(), "INSERT INTO items (id) VALUES ('a'), ('b')"); n != 2 || err != nil {
				t.Fatalf("Exec() = %d, %v", n, err)
			}
			wantIDs(t, other)
			return outcome
		})
		if !errors.Is(err, outcome) {
			t.Fatalf("Tx() = %v, want %v", err, outcome)
		}
	}
	wantIDs(t, other, "a", "b")
}

func testConstraints(t *testing.T, open opener) {
	db := migrated(t, open(), "a")
	for _, statement := range []string{"INSERT INTO items (id) VALUES ('a')", "INSERT INTO parts VALUES ('none')"} {
		if err := db.Write(t.Context(), statement); err == nil || fault.Is(err, fault.Unavailable) {
			t.Errorf("%s: %v", statement, err)
		}
	}
	if n, err := db.WriteCount(t.Context(), "INSERT INTO items (id) VALUES ('a') ON CONFLICT DO NOTHING"); n != 0 || err != nil {
		t.Errorf("a conflict changed %d rows, %v", n, err)
	}
}

// inReplicas has three replicas each commit five transactions, all at once.
func inReplicas(t *testing.T, open opener, fn func(*database.DB, database.Querier) error) {
	var group errgroup.Group
	for _, db := range []*database.DB{open(), open(), open()} {
		for range 5 {
			group.Go(func() error { return db.Tx(t.Context(), func(tx database.Querier) error { return fn(db, tx) }) })
		}
	}
	must(t, group.Wait())
}

func testForUpdate(t *testing.T, open opener) {
	db := migrated(t, open(), "a")
	inReplicas(t, open, func(db *database.DB, tx database.Querier) error {
		var n int
		if err := tx.Row(t.Context(), "SELECT n FROM items"+db.ForUpdate())(&n); err != nil {
			return err
		}
		return tx.Exec(t.Context(), "UPDATE items SET n = $1", n+1)
	})
	var n int
	if err := db.Row(t.Context(), "SELECT n FROM items"+db.ForShare())(&n); n != 15 {
		t.Errorf("n = %d, %v", n, err)
	}
}

func testSkipLocked(t *testing.T, open opener) {
	db := migrated(t, open(), letters(15)...)
	inReplicas(t, open, func(db *database.DB, tx database.Querier) error {
		var id string
		if err := tx.Row(t.Context(), "SELECT id FROM items ORDER BY id LIMIT 1"+db.SkipLocked())(&id); err != nil {
			return err
		}
		return tx.Exec(t.Context(), "DELETE FROM items WHERE id = $1", id)
	})
	wantIDs(t, db)
}

func letters(count int) (all []string) {
	for i := range count {
		all = append(all, string(rune('A'+i)))
	}
	return all
}

func testPages(t *testing.T, open opener) {
	want := letters(6)
	db := migrated(t, open(), want...)
	slices.Reverse(want)
	for size := range uint32(8) {
		var got []string
		for token := ""; len(got) == 0 || token != ""; {
			rows, err := database.List(t.Context(), db.Querier, database.Column[string],
				"SELECT id FROM items WHERE id < $1 ORDER BY id DESC LIMIT $2", database.IDsBefore(token), database.PageLimit(size))
			if rows, token = database.Page(rows, size, func(id string) string { return id }); len(rows) == 0 {
				t.Fatalf("an empty page of size %d: %v", size, err)
			}
			got = append(got, rows...)
		}
		if !slices.Equal(got, want) {
			t.Errorf("pages of %d gave %q", size, got)
		}
	}
}
