package database

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// pipeline is a PostgreSQL transaction whose posted statements travel together.
type pipeline struct {
	*sql.Conn
	posted pgx.Batch
	// failed stops all later statements: BEGIN may be among those that were lost.
	failed error
}

func pipelined(ctx context.Context, pool *sql.DB, fn func(Querier) error) error {
	conn, err := pool.Conn(ctx)
	if err != nil {
		return classify(err)
	}
	p := &pipeline{Conn: conn}
	defer p.release(ctx)
	p.posted.Queue("BEGIN")
	if err := fn(Querier{p}); err != nil {
		return err
	}
	p.posted.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
		if tag.String() == "ROLLBACK" { // fn went on after a statement had failed.
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	return p.send(ctx)
}

// row sends its query with what was posted before it.
func (p *pipeline) row(ctx context.Context, query string, args []any) Scan {
	return func(dest ...any) error {
		missing := sql.ErrNoRows
		p.posted.Queue(query, args...).Query(func(rows pgx.Rows) error {
			if !rows.Next() {
				return rows.Err()
			}
			missing = nil
			return rows.Scan(dest...)
		})
		return cmp.Or(p.send(ctx), missing)
	}
}

func (p *pipeline) send(ctx context.Context) error {
	if p.failed == nil && p.posted.Len() > 0 {
		p.failed = classify(p.Raw(func(conn any) error { return conn.(*stdlib.Conn).Conn().SendBatch(ctx, &p.posted).Close() }))
		p.posted = pgx.Batch{}
	}
	return p.failed
}

// release ends a transaction that is still open, if need be with its connection.
func (p *pipeline) release(ctx context.Context) {
	_ = p.Raw(func(raw any) error {
		if conn := raw.(*stdlib.Conn).Conn(); conn.PgConn().TxStatus() != 'I' {
			if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
				return driver.ErrBadConn
			}
		}
		return nil
	})
	_ = p.Close()
}
