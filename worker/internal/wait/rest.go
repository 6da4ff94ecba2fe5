package wait

import (
	"slices"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Rest is a time in which an attempt has no work open, but at most waits that the runner could watch for it.
type Rest struct {
	Since time.Time
	// Gates and Children are what it waits for, and Until the end of its first sleep, or zero.
	Gates, Children []string
	Until           time.Time
	// Suspended says that it has a wait which is no Nap.
	Suspended bool
	// Held says that it is in no rest, since its work is paused by Hold.
	Held bool

	changes int64
}

// Resting returns the attempt's rest, if it is in one.
func (t *Tracker) Resting() (r Rest, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r = Rest{Since: t.changedAt, Suspended: t.longWaits > 0, Held: t.holds > 0, changes: t.changes}
	if t.busy+t.holds > 0 || r.Suspended != (t.resumed != nil) {
		return r, false
	}
	for n := range t.waits {
		switch {
		case n.reason == Human && n.on != "":
			r.Gates = append(r.Gates, n.on)
		case n.reason == Child && n.on != "":
			r.Children = append(r.Children, n.on)
		case n.reason > Sleep:
			return r, false
		default:
			r.WakeBy(n.until)
		}
	}
	return r, true
}

// WakeBy brings Until forward to a time, unless that is zero.
func (r *Rest) WakeBy(t time.Time) {
	if !t.IsZero() && (r.Until.IsZero() || t.Before(r.Until)) {
		r.Until = t
	}
}

// Parked is what the runner must watch for, less the time.
func (r Rest) Parked() *runnerv1.Parked {
	return &runnerv1.Parked{
		GateEntries: slices.Compact(slices.Sorted(slices.Values(r.Gates))), ChildRunIds: slices.Compact(slices.Sorted(slices.Values(r.Children))),
	}
}

// Lasts reports whether nothing has been opened or closed since r was returned.
func (t *Tracker) Lasts(r Rest) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.changes == r.changes
}

// Freeze is Lasts, but if r lasts, no wait returns from then on until its context ends.
func (t *Tracker) Freeze(r Rest) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = t.changes == r.changes
	return t.frozen
}
