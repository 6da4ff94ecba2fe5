package store

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// putOffTime is well under the minute by which a schedule may be late, so one
// that fails once still fires for that time.
const putOffTime = 10 * time.Second

// Job names a periodic job that works through rows. It appears in the log.
type Job string

// The jobs that put off a row which fails.
const (
	ReapLease         Job = "reaping a lease"
	ReleaseSaves      Job = "releasing an org's old saves"
	fireSchedule      Job = "firing a schedule"
	wakeRun           Job = "waking a run"
	timeOutRun        Job = "timing a run out"
	passPermits       Job = "passing a rate's permits on"
	expireRun         Job = "deleting an old run"
	expireEvents      Job = "deleting a run's old events"
	expireRecording   Job = "deleting a run's recording"
	releaseShelf      Job = "releasing a run's checkpoints"
	announceDeletions Job = "announcing an org's deletions"
)

// putOff remembers until when each job passes over the rows that it failed on.
// That is kept in memory, so a row keeps its own due time, and another replica
// may still succeed with it.
type putOff struct {
	mu    sync.Mutex
	until map[Job]map[string]time.Time
}

func (p *putOff) add(job Job, id string, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.until == nil {
		p.until = map[Job]map[string]time.Time{}
	}
	if p.until[job] == nil {
		p.until[job] = map[string]time.Time{}
	}
	p.until[job][id] = now.Add(putOffTime)
}

// except returns a condition that leaves out the rows which a job has put off.
// The IDs are literals, since there may be more than a statement can bind.
func (p *putOff) except(job Job, column string, now time.Time) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.until[job], func(_ string, until time.Time) bool { return !until.After(now) })
	if len(p.until[job]) == 0 {
		return ""
	}
	ids := slices.Sorted(maps.Keys(p.until[job]))
	for i, id := range ids {
		ids[i] = "'" + strings.ReplaceAll(id, "'", "''") + "'"
	}
	return ` AND ` + column + ` NOT IN (` + strings.Join(ids, ", ") + `)`
}

// Isolate does a job's work on one row. If that fails or panics, it logs why,
// puts the row off and returns nil, so that the job goes on to the others. An
// outage is no fault of the row's: it is returned, and nothing is put off.
func (s *Store) Isolate(ctx context.Context, job Job, id string, now time.Time, work func() error) error {
	err := chore.Recover(work)
	if err == nil || ctx.Err() != nil || fault.Is(err, fault.Unavailable) {
		return err
	}
	s.putOff.add(job, id, now)
	s.Log.ErrorContext(ctx, string(job)+" failed, and is put off", "id", id, "for", putOffTime, "error", err)
	return nil
}
