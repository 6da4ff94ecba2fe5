// Package database gives a service its rows, in SQLite or PostgreSQL.
//
// Services write SQL that both understand, with $1 placeholders and times as
// microseconds. A failure that may pass becomes fault.Unavailable.
package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"time"

	"github.com/gofrs/flock"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
	"google.golang.org/protobuf/types/known/timestamppb"
	"modernc.org/sqlite"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// DB is a database. Its own Querier is for reads; writes go through Tx.
type DB struct {
	Querier
	read, write *sql.DB
	file        string // Empty for PostgreSQL.
}

// OpenSQLite opens or creates a file that several processes may share.
func OpenSQLite(file string) (*DB, error) {
	// SQLite gives its side files this file's mode.
	f, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = f.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	dsn := (&url.URL{Scheme: "file", OmitHost: true, Path: file}).String() + "?_pragma=busy_timeout(20000)&_pragma=foreign_keys(1)"
	_, _ = sqlite.Fdatasync(true) // As durable as fsync, and quicker. macOS has none.
	// FULL: an acknowledged write survives a power cut too.
	write, err := openPrepared(dsn + "&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	write.SetMaxOpenConns(1) // Writers queue here, not in SQLite's sleeping busy handler.
	read, err := openPrepared(dsn + "&_pragma=query_only(1)")
	if err != nil {
		return nil, errors.Join(err, write.Close())
	}
	read.SetMaxOpenConns(4)
	read.SetMaxIdleConns(4)
	return &DB{Querier{read}, read, write, file}, nil
}

// OpenPostgres returns a pool of at most conns connections.
func OpenPostgres(address string, conns int) (*DB, error) {
	config, err := pgx.ParseConfig(address)
	if address == "" || err != nil { // The error may quote the password.
		return nil, fault.New(fault.Validation, "the PostgreSQL address is missing or malformed").
			WithHint("set --database-url to postgres://user:password@host:5432/database")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	pool := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		// A replica that freezes inside a transaction must not keep its locks.
		_, err := conn.Exec(ctx, "SET idle_in_transaction_session_timeout = '5s'")
		return err
	}))
	pool.SetMaxOpenConns(conns)
	pool.SetMaxIdleConns(conns)
	pool.SetConnMaxLifetime(time.Hour)
	return &DB{Querier{pool}, pool, pool, ""}, nil
}

// Migrate applies a service's migrations. Replicas may call it together.
func (db *DB) Migrate(ctx context.Context, service string, migrations fs.FS) error {
	dialect := goose.DialectSQLite3
	if db.file == "" {
		dialect = goose.DialectPostgres
	}
	unlock, err := db.lock(ctx)
	if err != nil {
		return classify(err)
	}
	defer unlock()
	provider, err := goose.NewProvider(dialect, db.write, migrations,
		goose.WithTableName(service+"_migrations"), goose.WithDisableGlobalRegistry(true))
	if err == nil {
		_, err = provider.Up(ctx)
	}
	if err != nil {
		return fmt.Errorf("migrating the %s's tables: %w", service, classify(err))
	}
	return nil
}

// lock is taken around goose, not through it: it makes its version table before
// it takes a lock of its own.
func (db *DB) lock(ctx context.Context) (unlock func(), err error) {
	if db.file != "" {
		file := flock.New(db.file + ".lock")
		_, err := file.TryLockContext(ctx, 5*time.Millisecond)
		return func() { _ = file.Close() }, err
	}
	conn, err := db.write.Conn(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.ExecContext(ctx, "SELECT pg_advisory_lock($1)", lock.DefaultLockID); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return func() {
		// If this fails the session is gone, and the lock with it.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "SELECT pg_advisory_unlock($1)", lock.DefaultLockID)
		_ = conn.Close()
	}, nil
}

// Tx runs fn in a transaction, which commits if fn returns nil.
func (db *DB) Tx(ctx context.Context, fn func(Querier) error) error {
	tx, err := db.write.BeginTx(ctx, nil)
	if err != nil {
		return classify(err)
	}
	defer func() { _ = tx.Rollback() }()
	if err := fn(Querier{tx}); err != nil {
		return err
	}
	return classify(tx.Commit())
}

// Write runs one statement.
func (db *DB) Write(ctx context.Context, query string, args ...any) error {
	return Querier{db.write}.Exec(ctx, query, args...)
}

// WriteCount is Write that also returns how many rows the statement changed.
func (db *DB) WriteCount(ctx context.Context, query string, args ...any) (int64, error) {
	return Querier{db.write}.ExecCount(ctx, query, args...)
}

// ForUpdate ends a SELECT whose rows must not change before the transaction
// ends. SQLite needs nothing: it has one writer at a time.
func (db *DB) ForUpdate() string { return db.onPostgres(" FOR UPDATE") }

// ForShare is ForUpdate for a row that is only relied on, which others may be
// relying on too.
func (db *DB) ForShare() string { return db.onPostgres(" FOR SHARE") }

// SkipLocked is ForUpdate that passes over rows which others hold.
func (db *DB) SkipLocked() string { return db.onPostgres(" FOR UPDATE SKIP LOCKED") }

// ShareOrSkip is ForShare that passes over rows which others are changing.
func (db *DB) ShareOrSkip() string { return db.onPostgres(" FOR SHARE SKIP LOCKED") }

func (db *DB) onPostgres(clause string) string {
	if db.file != "" {
		return ""
	}
	return clause
}

// Ping reports whether the database answers.
func (db *DB) Ping(ctx context.Context) error { return classify(db.read.PingContext(ctx)) }

// Close closes every connection.
func (db *DB) Close() error { return errors.Join(db.read.Close(), db.write.Close()) }

// Timestamp converts a stored time, in which 0 means none.
func Timestamp(micros int64) *timestamppb.Timestamp {
	if micros == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMicro(micros))
}
