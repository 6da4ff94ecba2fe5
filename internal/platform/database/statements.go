package database

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"modernc.org/sqlite"
)

const keptStatements = 128

// openPrepared opens a SQLite pool whose connections keep their statements, as
// pgx's do. Parsing one costs more than running it.
func openPrepared(dsn string) (*sql.DB, error) {
	connector, err := sqlite.NewConnector(dsn)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(preparingConnector{connector}), nil
}

type preparingConnector struct{ driver.Connector }

// sqliteConn leaves out ExecContext and QueryContext, so that database/sql
// prepares every statement.
type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

type sqliteStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func (c preparingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	kept, err := simplelru.NewLRU(keptStatements, func(_ string, s *statement) {
		if s.kept = false; !s.busy {
			_ = s.sqliteStmt.Close()
		}
	})
	return &preparingConn{conn.(sqliteConn), kept}, err
}

// preparingConn needs no lock: database/sql gives it one call at a time.
type preparingConn struct {
	sqliteConn
	kept *simplelru.LRU[string, *statement]
}

func (c *preparingConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s, known := c.kept.Get(query)
	if known && !s.busy {
		s.busy = true
		return s, nil
	}
	fresh, err := c.sqliteConn.PrepareContext(ctx, query)
	if err != nil || known {
		return fresh, err
	}
	s = &statement{sqliteStmt: fresh.(sqliteStmt), kept: true, busy: true}
	c.kept.Add(query, s)
	return s, nil
}

func (c *preparingConn) Close() error {
	c.kept.Purge()
	return c.sqliteConn.Close()
}

// statement is busy from its preparing until its rows are closed.
type statement struct {
	sqliteStmt
	kept, busy bool
}

func (s *statement) Close() error {
	if s.busy = false; s.kept {
		return nil
	}
	return s.sqliteStmt.Close()
}
