package database

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Querier runs statements on a pool or in a transaction.
type Querier struct {
	conn interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}
}

// Scan copies a row's columns into its arguments.
type Scan func(dest ...any) error

// Exec runs a statement.
func (q Querier) Exec(ctx context.Context, query string, args ...any) error {
	_, err := q.ExecCount(ctx, query, args...)
	return err
}

// ExecCount is Exec that also returns how many rows the statement changed.
func (q Querier) ExecCount(ctx context.Context, query string, args ...any) (int64, error) {
	if err := checkText(args); err != nil {
		return 0, err
	}
	result, err := q.conn.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, classify(err)
	}
	return result.RowsAffected()
}

// Row reads one row. The Scan, which must be called, gives sql.ErrNoRows if
// there is none.
func (q Querier) Row(ctx context.Context, query string, args ...any) Scan {
	if err := checkText(args); err != nil {
		return func(...any) error { return err }
	}
	row := q.conn.QueryRowContext(ctx, query, args...)
	return func(dest ...any) error { return classify(row.Scan(dest...)) }
}

// ErrEnough ends a list before the current row, if List's read function returns it.
var ErrEnough = errors.New("enough rows")

// List reads the rows of a query.
func List[T any](ctx context.Context, q Querier, read func(Scan) (T, error), query string, args ...any) ([]T, error) {
	if err := checkText(args); err != nil {
		return nil, err
	}
	rows, err := q.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, classify(err)
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		item, err := read(rows.Scan)
		if errors.Is(err, ErrEnough) {
			break
		}
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, classify(rows.Err())
}

// Column reads a row of one column, for List.
func Column[T any](scan Scan) (T, error) {
	var value T
	err := scan(&value)
	return value, err
}

// OrMissing replaces sql.ErrNoRows with the error that the caller should see.
func OrMissing(err, missing error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return missing
	}
	return err
}

// PageLimit is how many rows to read for a page: one more than it holds.
func PageLimit(pageSize uint32) int { return int(cmp.Or(pageSize, 50)) + 1 }

// IDsBefore is the upper bound for a page of ULIDs, newest first.
func IDsBefore(pageToken string) string { return cmp.Or(pageToken, "Z") }

// Page cuts rows that were read with PageLimit, and gives the next page's token.
func Page[T any](rows []T, pageSize uint32, key func(T) string) ([]T, string) {
	size := PageLimit(pageSize) - 1
	if len(rows) <= size {
		return rows, ""
	}
	return rows[:size], key(rows[size-1])
}

// checkText refuses on both back ends what PostgreSQL cannot hold as text.
func checkText(args []any) error {
	for _, arg := range args {
		if text, ok := arg.(string); ok && (strings.ContainsRune(text, 0) || !utf8.ValidString(text)) {
			return fault.New(fault.Validation, "a name or value holds a NUL character, or is not UTF-8").
				WithHint("remove it, or encode binary data as base64")
		}
	}
	return nil
}

var errUnavailable = fault.New(fault.Unavailable, "the database is unavailable").
	WithHint("try again; the server's log has the cause")

func classify(err error) error {
	if err == nil || !transient(err) {
		return err
	}
	return fmt.Errorf("%w: %w", errUnavailable, err)
}

func transient(err error) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Connection, transaction state (after a failover), rollback, resources, shutdown.
		return slices.Contains([]string{"08", "25", "40", "53", "57"}, e.Code[:2])
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return slices.Contains([]int{sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}, e.Code()&0xff)
	}
	_, network := errors.AsType[net.Error](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return network || connecting || pgconn.SafeToRetry(err) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
