package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// refillDelay lets a short run finish before its successor's start competes with it.
	refillDelay = 20 * time.Millisecond
	// rehearsalDelay spares a busy worker the rehearsal, which adds more work than it moves.
	rehearsalDelay = 20 * time.Millisecond
)

// readAtStart are the variables that Node ignores once it runs.
var readAtStart = []string{
	"NODE_OPTIONS", "NODE_EXTRA_CA_CERTS", "NODE_PATH", "NODE_DEBUG", "NODE_NO_WARNINGS", "NODE_USE_ENV_PROXY",
	"SSL_CERT_FILE", "SSL_CERT_DIR", "UV_THREADPOOL_SIZE", "LANG", "LC_ALL",
}

// Pool is safe for concurrent use.
type Pool struct {
	sandbox sandbox.Sandbox
	node    Installation
	dir     string
	taken   chan struct{}
	stop    context.CancelFunc
	filling sync.WaitGroup

	mu      sync.Mutex
	size    int
	waiting []*spare // oldest first; the last may still be starting
	// mounted has one spare for each set of mounts that was asked for lately, oldest first.
	mounted []*spare
	life    context.Context
}

type spare struct {
	// mounts is the MountsID that it was started for.
	mounts  string
	started chan struct{}
	process *Process // nil if it failed to start
}

// NewPool keeps size processes waiting, with their files in dir.
func NewPool(box sandbox.Sandbox, node Installation, dir string, size int) *Pool {
	ctx, stop := context.WithCancel(context.Background())
	p := &Pool{sandbox: box, node: node, dir: dir, size: size, taken: make(chan struct{}, 1), stop: stop, life: ctx}
	first := p.reserve()
	p.filling.Go(func() { p.fill(ctx, first) })
	// The rules compile on first use, which should not be in a run.
	p.filling.Go(func() { _ = Check(new(hostv1.ProgramMessage)) })
	return p
}

// Sandbox returns what makes the cells.
func (p *Pool) Sandbox() sandbox.Sandbox { return p.sandbox }

// StopRefilling is for a worker that expects only one attempt.
func (p *Pool) StopRefilling() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.size = 0
}

func (p *Pool) reserve() *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) >= p.size {
		return nil
	}
	s := &spare{started: make(chan struct{})}
	p.waiting = append(p.waiting, s)
	return s
}

func (p *Pool) fill(ctx context.Context, s *spare) {
	for ; ; s = p.reserve() {
		if s != nil {
			// A failure keeps its place, so nothing spins. Whoever takes it starts
			// cold, and so learns the reason.
			s.process, _ = p.start(ctx, Needs{})
			close(s.started)
			p.rehearseSoon(s)
		} else {
			select {
			case <-ctx.Done():
			case <-p.taken:
				time.Sleep(refillDelay)
			}
		}
		if ctx.Err() != nil {
			return
		}
	}
}

func (p *Pool) rehearseSoon(s *spare) {
	time.AfterFunc(rehearsalDelay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if s.process != nil && (slices.Contains(p.waiting, s) || slices.Contains(p.mounted, s)) {
			_ = s.process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Rehearse{Rehearse: true}}) // Take passes over the dead.
		}
	})
}

// Needs is what a run asks of its process.
type Needs struct {
	// Env holds the run's variables.
	Env map[string]string
	// Files holds the contents of read-only files, by the variables that name them to all of the run's processes.
	Files map[string]string
	// Isolated gives the cell a network of its own.
	Isolated bool
	// Mounts are part of the cell. MountsID changes whenever one of their directories is replaced,
	// and is empty if no other run will ask for them.
	Mounts   []sandbox.Mount
	MountsID string
	// Inspected gives the process an Inspector.
	Inspected bool
}

// Take returns a process for a run: one that waits, if any will do. The caller closes it.
func (p *Pool) Take(ctx context.Context, needs Needs) (*Process, error) {
	needs.Env = maps.Clone(needs.Env)
	maps.DeleteFunc(needs.Env, func(name, _ string) bool { return !slices.Contains(readAtStart, name) })
	switch {
	case len(needs.Env)+len(needs.Files) > 0 || needs.Isolated || needs.Inspected:
	case len(needs.Mounts) == 0:
		for s := p.pop(); s != nil; s = p.pop() {
			if process := s.usable(); process != nil {
				return process, nil
			}
		}
	case needs.MountsID != "":
		if process := p.swapMounted(needs).usable(); process != nil {
			return process, nil
		}
	}
	return p.start(ctx, needs)
}

// usable returns the process once it has started, unless it has died or lost files since. s may be nil.
func (s *spare) usable() *Process {
	if s == nil {
		return nil
	}
	if <-s.started; s.process == nil {
		return nil
	}
	select {
	case <-s.process.exited:
	default:
		if s.process.intact() {
			return s.process
		}
	}
	s.close()
	return nil
}

func (s *spare) close() {
	if <-s.started; s.process != nil {
		_ = s.process.Close()
	}
}

// swapMounted takes any spare that has the mounts, and starts the next. A cell cannot be given a mount once it runs.
func (p *Pool) swapMounted(needs Needs) (taken *spare) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.mounted, func(s *spare) bool { return s.mounts == needs.MountsID }); i >= 0 {
		taken = p.mounted[i]
		p.mounted = slices.Delete(p.mounted, i, i+1)
	}
	if p.size == 0 {
		return taken
	}
	if len(p.mounted) >= p.size {
		p.filling.Go(p.mounted[0].close)
		p.mounted = p.mounted[1:]
	}
	next := &spare{mounts: needs.MountsID, started: make(chan struct{})}
	p.mounted = append(p.mounted, next)
	p.filling.Go(func() {
		time.Sleep(refillDelay)
		next.process, _ = p.start(p.life, needs)
		close(next.started)
		p.rehearseSoon(next)
	})
	return taken
}

func (p *Pool) pop() *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiting) == 0 {
		return nil
	}
	s := p.waiting[0]
	p.waiting = p.waiting[1:]
	chore.Wake(p.taken)
	return s
}

// Close ends the processes that wait.
func (p *Pool) Close() {
	p.StopRefilling()
	p.stop()
	p.filling.Wait()
	p.mu.Lock()
	spares := slices.Concat(p.waiting, p.mounted)
	p.waiting, p.mounted = nil, nil
	p.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range spares {
		closing.Go(s.close)
	}
	closing.Wait()
}
