package embedded

import (
	"context"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	serverFile = "server.json"
	// The lock tells a live server's file from one that a crash left behind,
	// whose port may be anyone's by now.
	serverLock = "server.lock"
)

// FindDev returns the `trestle dev` that is serving a data directory, if any.
func FindDev(dataDir string) (Server, bool) {
	s, err := LoadServer(filepath.Join(dataDir, serverFile))
	if err != nil {
		return Server{}, false
	}
	lock := flock.New(filepath.Join(dataDir, serverLock))
	defer lock.Close()
	if free, err := lock.TryRLock(); free || err != nil {
		return Server{}, false
	}
	return s, true
}

// Dev serves with a worker until ctx ends, and calls ready once runs can start.
func Dev(ctx context.Context, c Config, metrics http.Handler, log *slog.Logger, ready func(server Server, signInURL string)) error {
	unlock, err := lockServer(ctx, c.DataDir)
	if err != nil {
		return err
	}
	defer unlock()
	file := filepath.Join(c.DataDir, serverFile)
	_ = os.Remove(file) // A crash's. If it stays, Save fails below.
	p, err := Open(ctx, c, log)
	if err != nil {
		return err
	}
	defer p.Close()
	w, err := p.NewWorker(ctx)
	if err != nil {
		return err
	}
	defer w.Close()
	server := Server{URL: p.URL, Token: p.Token}
	if err := server.Save(file); err != nil {
		return err
	}
	defer os.Remove(file)
	p.Gateway.Mux.Handle("GET /metrics", metrics)
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(ctx) }()
	select {
	case err := <-stopped:
		return err
	case <-w.Online():
	}
	p.Serve()
	ready(server, p.URL+p.Gateway.SignInPath(p.Token))
	return <-stopped
}

func lockServer(ctx context.Context, dataDir string) (unlock func(), err error) {
	if err := makeDataDir(dataDir); err != nil {
		return nil, err
	}
	// Not at once: FindDev holds the lock for a moment.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	lock := flock.New(filepath.Join(dataDir, serverLock))
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil && ctx.Err() != nil {
		return nil, fault.New(fault.Conflict, "another `trestle dev` is serving %s", dataDir).WithHint("stop it, or set another TRESTLE_DATA_DIR")
	} else if err != nil {
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

func makeDataDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fault.New(fault.Validation, "cannot make the data directory: %v", err).WithHint("set TRESTLE_DATA_DIR to a directory that you can write")
	}
	return nil
}
