package workspace

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// databaseRun is a run that keeps one SQLite database, and has it open.
type databaseRun struct {
	*Workspace
	db *sql.DB
}

func (s *scope) openDatabase(t *testing.T, k *Keeper) databaseRun {
	k.Heads = s
	persist := descriptor.Persist{Paths: []string{"state.db"}}
	w, err := k.Open(t.Context(), &runnerv1.Assignment{OrgId: "ORG", Head: s.head}, persist, t.TempDir(), func(*runnerv1.Event) {}, Guards{})
	must(t, err)
	db, err := sql.Open("sqlite", filepath.Join(w.dir, "state.db"))
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	_, err = db.ExecContext(t.Context(), `PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS notes (text TEXT)`)
	must(t, err)
	return databaseRun{w, db}
}

func (r databaseRun) add(t *testing.T, text string) {
	_, err := r.db.ExecContext(t.Context(), `INSERT INTO notes VALUES (?)`, text)
	must(t, err)
}

func (r databaseRun) wantRows(t *testing.T, want string) {
	t.Helper()
	var got string
	must(t, r.db.QueryRowContext(t.Context(), `SELECT group_concat(text, ' ') FROM notes`).Scan(&got))
	if got != want {
		t.Errorf("the database has %q, want %q", got, want)
	}
}

func TestADatabaseThatIsStillOpenKeepsItsRows(t *testing.T) {
	k, s := newKeeper(t, 0), newScope("aa")
	for _, text := range []string{"one", "two"} {
		r := s.openDatabase(t, k)
		r.add(t, text)
		must(t, r.Finish(t.Context()))
	}
	s.openDatabase(t, k).wantRows(t, "one two")
}

func TestADatabaseAndItsLogComeFromOneRun(t *testing.T) {
	k, s := newKeeper(t, 0), newScope("aa")
	first := s.openDatabase(t, k)
	first.add(t, "one")
	must(t, first.db.Close())
	must(t, first.Finish(t.Context()))

	reader, leftOpen, closed := s.openDatabase(t, k), s.openDatabase(t, k), s.openDatabase(t, k)
	leftOpen.add(t, "early")
	must(t, leftOpen.Finish(t.Context()))
	closed.add(t, "late")
	must(t, closed.db.Close())
	must(t, closed.Finish(t.Context()))
	s.openDatabase(t, k).wantRows(t, "one late")

	reader.wantRows(t, "one")
	must(t, reader.Finish(t.Context()))
	s.openDatabase(t, k).wantRows(t, "one late")
}
