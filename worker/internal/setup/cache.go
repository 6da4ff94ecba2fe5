package setup

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// trustTime is how long a result on disk is used with no new look at its files, and no word to the store.
	trustTime = time.Hour
	// repairTime is how long a run waits for others to let go of a damaged copy. They may be waiting for it.
	repairTime = time.Minute
	// These bound the pauses of a run that waits for a result.
	firstPause, longestPause = 20 * time.Millisecond, time.Second
)

// Config is what a Cache needs.
type Config struct {
	Store artifactv1.SetupServiceClient
	// Dir holds the results, up to about MaxBytes. It must have no link in its path.
	Dir      string
	MaxBytes int64
	// Kind differs between workers that could not use each other's results.
	Kind string
	// Protect says that no sandbox keeps runs from writing to a result.
	Protect bool
}

// Cache is safe for concurrent use.
type Cache struct {
	Config
	mu sync.Mutex
	// checked has the times at which results were last seen to be intact, by their receipts' IDs.
	checked map[string]time.Time
}

// New returns a Cache, which touches no disk until it is used.
func New(config Config) *Cache { return &Cache{Config: config, checked: map[string]time.Time{}} }

// Request is an attempt's need of a result.
type Request struct {
	Recipe
	// Environment stands for the values of the recipe's secrets.
	Org, Environment string
	// Make runs the command, and returns once its processes have ended. If the command itself fails, the code is SETUP_FAILED.
	Make func(ctx context.Context, dir string) (Made, error)
	// Retry repeats a call to the store through outages.
	Retry func(context.Context, func() error) error
	// Say adds a line to the run's log.
	Say func(format string, args ...any)
	// Yield comes before a wait for another run that makes or fetches the result, and Regain before any work that follows.
	Yield  func()
	Regain func(context.Context) error
}

// Result is a directory that stays as it is until Close.
type Result struct {
	Dir string
	// ID differs each time that the directory is filled.
	ID    string
	entry entry
}

// Close lets the cache remove the directory.
func (r *Result) Close() { _ = r.entry.lock.Close() }

// getter is one call of Get.
type getter struct {
	*Cache
	Request
	key   string
	entry entry
	// awaited and damaged are as in ClaimSetupRequest, and broken is the ID of a receipt whose files are not all there.
	awaited, damaged, broken string
	yielded                  bool
	// heldSince is when a damaged copy was first found to be in use.
	heldSince time.Time
}

// Get returns the result of a recipe: from the disk, from the store, from the run that is making it, or by making it.
func (c *Cache) Get(ctx context.Context, req Request) (*Result, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	g := &getter{Cache: c, Request: req, key: req.key(req.Org, req.Environment, c.Kind)}
	// A short name, since a script's first line may hold the path, and has a limit.
	g.entry = entryAt(filepath.Join(c.Dir, g.key[:32]))
	filled := false
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if result := g.fromDisk(ctx); result != nil {
			if filled {
				c.Shrink(c.MaxBytes)
			}
			if err := g.regain(ctx); err != nil {
				result.Close()
				return nil, err
			}
			return result, nil
		}
		var err error
		if filled, err = g.fill(ctx); err != nil {
			return nil, err
		} else if filled {
			continue
		}
		if !g.yielded {
			g.yielded = true
			req.Yield()
		}
		if !chore.Pause(ctx, pause) {
			return nil, context.Cause(ctx)
		}
	}
}

func (g *getter) regain(ctx context.Context) error {
	if !g.yielded {
		return nil
	}
	g.yielded = false
	return g.Regain(ctx)
}

// fromDisk returns nil unless the result is there, and whole.
func (g *getter) fromDisk(ctx context.Context) *Result {
	if locked, _ := g.entry.lock.TryRLock(); !locked { // fill reports what is wrong with the lock.
		return nil
	}
	r := g.entry.receipt()
	if r.ID == "" || r.ID == g.broken || !g.trusts(ctx, r) {
		g.broken = r.ID
		_ = g.entry.lock.Close()
		return nil
	}
	_ = os.Chtimes(g.entry.dir+receiptSuffix, time.Time{}, time.Now()) // It only orders removals.
	return &Result{Dir: g.entry.dir, ID: r.ID, entry: g.entry}
}

func (g *getter) trusts(ctx context.Context, r receipt) bool {
	g.mu.Lock()
	checked := g.checked[r.ID]
	g.mu.Unlock()
	if _, err := os.Stat(g.entry.dir); err == nil && time.Since(checked) < trustTime {
		return true
	}
	if !g.entry.intact(r) {
		return false
	}
	g.trust(r)
	// The store keeps what is in use for the next worker. This run does not need it to answer.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = g.Store.ClaimSetup(ctx, &artifactv1.ClaimSetupRequest{Key: g.key, HasCopy: true})
	return true
}

func (c *Cache) trust(r receipt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.checked, func(_ string, at time.Time) bool { return time.Since(at) > trustTime })
	c.checked[r.ID] = time.Now()
}

// fill reports whether the result is on the disk now. If not, the caller waits and tries again.
func (g *getter) fill(ctx context.Context) (filled bool, err error) {
	var found *artifactv1.Setup
	err = g.Retry(ctx, func() error {
		response, err := g.Store.ClaimSetup(ctx, &artifactv1.ClaimSetupRequest{Key: g.key, AwaitedId: g.awaited, DamagedId: g.damaged})
		found = response.GetSetup()
		return err
	})
	switch state := found.GetState(); {
	case err != nil:
		return false, err
	case state == artifactv1.Setup_STATE_FAILED:
		return false, g.failure(" in the run "+found.GetRunId(), found.GetFailure())
	case state == artifactv1.Setup_STATE_BUSY:
		if g.awaited != found.GetId() {
			g.Say("Waiting for %s, which the run %s has begun.", g.Title, found.GetRunId())
		}
		g.awaited = found.GetId()
		return false, nil
	case state == artifactv1.Setup_STATE_CLAIMED:
		return g.fillByMaking(ctx, found.GetId())
	}
	filled, err = g.write(ctx, func() error { return g.download(ctx, found) })
	if errors.Is(err, errDamaged) && g.damaged == "" {
		g.Say("The stored result of %s is damaged, so it is made again.", g.Title)
		g.damaged = found.GetId()
		return false, nil
	}
	return filled, err
}

func (g *getter) fillByMaking(ctx context.Context, claim string) (filled bool, err error) {
	filled, err = g.write(ctx, func() error { return g.make(ctx, claim) })
	release := &artifactv1.ReleaseSetupRequest{Id: claim}
	if fault.Is(err, fault.SetupFailed) {
		release.Failure = fault.From(err).Message
		err = g.failure("", release.GetFailure())
	}
	// This leaves a stored result alone. If it fails, the claim ends with the attempt.
	_ = g.Retry(ctx, func() error {
		_, err := g.Store.ReleaseSetup(ctx, release)
		return err
	})
	return filled, err
}

func (g *getter) failure(where, why string) error {
	return fault.New(fault.SetupFailed, "%s failed%s: %s", g.Title, where, why).WithHint("nothing was cached, so the next run tries it again")
}

// write has fill replace the directory's content with the result, unless it is there by now or another has the lock.
func (g *getter) write(ctx context.Context, fill func() error) (filled bool, err error) {
	if locked, err := g.entry.lock.TryLock(); !locked {
		return false, cmp.Or(err, g.awaitRepair())
	}
	defer g.entry.lock.Close()
	if r := g.entry.receipt(); r.ID != "" && r.ID != g.broken {
		return true, nil
	}
	defer func() {
		if err != nil {
			_ = g.entry.remove() // Shrink removes what stays.
		}
	}()
	if err := g.regain(ctx); err != nil {
		return false, err
	}
	if err := fill(); err != nil {
		return false, err
	}
	r, err := g.entry.seal(g.Protect)
	if err != nil {
		return false, err
	}
	g.trust(r)
	return true, nil
}

// awaitRepair bounds the wait for the lock, if what holds it are runs that use a damaged copy.
func (g *getter) awaitRepair() error {
	switch {
	case g.broken == "" || g.entry.receipt().ID != g.broken:
	case g.heldSince.IsZero():
		g.heldSince = time.Now()
		g.Say("This worker's copy of the result of %s is damaged. Waiting for the runs that use it, so that it can be replaced.", g.Title)
	case time.Since(g.heldSince) > repairTime:
		return fault.New(fault.Unavailable, "this worker's copy of the result of %s is damaged, and other runs still use it", g.Title).
			WithHint("end those runs, and keep cleaners of temporary files out of %s", g.Dir)
	}
	return nil
}
