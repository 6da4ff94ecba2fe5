package computer

import (
	"context"
	"os"
	"sync"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/services/computer/chromium"
	"github.com/trestle-run/trestle/services/computer/internal/browser"
	"github.com/trestle-run/trestle/services/computer/internal/desktop"
)

const startTimeout = time.Minute

// machine is a browser or a desktop, with its directory.
type machine struct {
	driver
	dir string
	// crashed is the error for when it has Gone.
	crashed error
}

type driver interface {
	Do(context.Context, *computerv1.Request) (*computerv1.Response, error)
	Screen(context.Context) ([]byte, error)
	Gone() <-chan struct{}
	Close()
}

func (m *machine) discard() {
	m.Close()
	_ = workdir.Remove(m.dir) // What stays goes with the replica's directory.
}

// machines starts them. Once a browser has been asked for, it keeps the next one ready for a while.
type machines struct {
	config Config
	life   context.Context
	spares sync.WaitGroup

	mu  sync.Mutex
	dir *workdir.Dir
	// spare hands over the next browser, or is closed if there will be none.
	spare chan *machine
}

// newMachines clears away what a killed replica left, without waiting for a first session.
func newMachines(life context.Context, c Config) *machines {
	ms := &machines{config: c, life: life}
	ms.spares.Go(func() { workdir.Sweep(c.WorkDir) })
	return ms
}

func (ms *machines) newDir() (string, error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.dir == nil {
		dir, err := workdir.Open(ms.config.WorkDir)
		if err != nil {
			return "", err
		}
		ms.dir = dir
	}
	return os.MkdirTemp(ms.dir.Path, "session-")
}

func (ms *machines) start(ctx context.Context, kind computerv1.SessionKind) (_ *machine, err error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	m := new(machine)
	if m.dir, err = ms.newDir(); err != nil {
		return nil, err
	}
	var path string
	if kind == computerv1.SessionKind_SESSION_KIND_DESKTOP {
		m.crashed = desktop.ErrCrashed
		m.driver, err = desktop.Start(ctx, m.dir)
	} else if path, err = chromium.Find(ms.config.Chromium); err == nil {
		m.crashed = browser.ErrCrashed
		m.driver, err = browser.Launch(ctx, path, m.dir, ms.config.PageTimeout)
	}
	if err != nil {
		_ = workdir.Remove(m.dir)
		return nil, err
	}
	return m, nil
}

// take returns a machine that no session has used.
func (ms *machines) take(ctx context.Context, kind computerv1.SessionKind) (m *machine, err error) {
	if kind != computerv1.SessionKind_SESSION_KIND_BROWSER {
		return ms.start(ctx, kind)
	}
	ms.mu.Lock()
	spare := ms.spare
	ms.spare = nil
	ms.mu.Unlock()
	if spare != nil {
		m = <-spare
	}
	if m == nil {
		if m, err = ms.start(ctx, kind); err != nil {
			return nil, err
		}
	}
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.spare == nil && ms.config.KeepBrowser > 0 {
		next := make(chan *machine)
		ms.spare = next
		ms.spares.Go(func() { ms.offer(next) })
	}
	return m, nil
}

func (ms *machines) offer(next chan<- *machine) {
	defer close(next)
	m, err := ms.start(ms.life, computerv1.SessionKind_SESSION_KIND_BROWSER)
	if err != nil {
		return // The next session starts its own, and reports what goes wrong.
	}
	select {
	case next <- m:
		return
	case <-m.Gone():
	case <-ms.life.Done():
	case <-time.After(ms.config.KeepBrowser):
	}
	m.discard()
}

func (ms *machines) close() {
	if ms.spares.Wait(); ms.dir != nil {
		_ = ms.dir.Close() // The next replica sweeps.
	}
}
