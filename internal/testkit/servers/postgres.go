package servers

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// PostgresServer is a PostgreSQL server.
type PostgresServer struct {
	Process
	Addr, User, Password string
}

const postgresUser = "trestle"

var (
	postgresPassword = rand.Text()
	sharedPostgres   = Shared(StartPostgres)
)

// Postgres returns the URL of a new, empty database, on a server that the tests
// of one binary share.
func Postgres(t testing.TB) string {
	t.Helper()
	url, err := sharedPostgres(t).CreateDatabase("test_" + strings.ToLower(rand.Text()))
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// StartPostgres starts a new server in dir.
func StartPostgres(dir string) (*PostgresServer, error) {
	program, err := findPostgres()
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	s := &PostgresServer{Addr: loopback(ports[0]), User: postgresUser, Password: postgresPassword}
	s.Process = Process{
		Args: []string{
			program, "-D", "data", "-h", "127.0.0.1", "-p", ports[0], "-k", "",
			"-c", "max_connections=300", "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap",
		},
		Dir:   dir,
		Ready: func(ctx context.Context) error { return s.exec(ctx, "SELECT 1") },
		// SIGTERM would wait for clients, and SIGKILL would orphan its children.
		StopSignal: syscall.SIGINT, KillSignal: syscall.SIGQUIT, notRoot: true,
	}
	empty, err := emptyCluster()
	if err != nil {
		return nil, err
	}
	if err := copyData(empty, dir); err != nil {
		return nil, err
	}
	return s, s.Start()
}

func findPostgres() (string, error) {
	program, err := Find("postgres", "/usr/lib/postgresql/*/bin/postgres")
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(program) // initdb lies beside the real one.
}

// emptyCluster runs initdb once, since that costs ten times as much as a copy of its result.
var emptyCluster = sync.OnceValues(func() (dir string, err error) {
	program, err := findPostgres()
	if err != nil {
		return "", err
	}
	if dir, err = TempDir(); err != nil {
		return "", err
	}
	if err := writeFile(dir, "password", postgresPassword); err != nil {
		return "", err
	}
	// Not the C collation, under which a query's order could be right by luck.
	output, err := (&Process{Dir: dir, notRoot: true}).command(filepath.Join(filepath.Dir(program), "initdb"), "--pgdata=data", "--no-sync",
		"--username="+postgresUser, "--pwfile=password", "--auth=scram-sha-256",
		"--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return dir, nil
})

// URL is the address of one database.
func (s *PostgresServer) URL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", s.User, s.Password, s.Addr, database)
}

// CreateDatabase makes an empty database and returns its URL.
func (s *PostgresServer) CreateDatabase(name string) (string, error) {
	return s.URL(name), s.exec(context.Background(), "CREATE DATABASE "+pgx.Identifier{name}.Sanitize())
}

// Run runs one of PostgreSQL's own programs, such as pg_dump.
func (s *PostgresServer) Run(ctx context.Context, program string, args ...string) error {
	output, err := exec.CommandContext(ctx, filepath.Join(filepath.Dir(s.Args[0]), program), args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}

func (s *PostgresServer) exec(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}

func writeFile(dir, name, content string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
}

// copyData gives the server in one directory the data of the stopped server in another.
func copyData(from, to string) error {
	data := filepath.Join(to, "data")
	if err := os.MkdirAll(data, 0o700); err != nil {
		return err
	}
	return os.CopyFS(data, os.DirFS(filepath.Join(from, "data")))
}
