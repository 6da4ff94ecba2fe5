package run

import (
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Pin is the two snapshots that let a program make its own writes again in a
// later attempt, and still apply them once. The empty digest stands for no files.
type Pin struct {
	// Set is false before the first claim, while a declarative run is parked, and once the snapshots have been let go.
	Set bool
	// Start is the scope's head when the run began. Every attempt starts from it.
	Start string
	// Saved is the run's own files at its last save, without what other runs had
	// saved. The next save applies what differs from it. At first it is Start.
	Saved string
	// Late says that the run had attempts before this, its first pin. It is not stored.
	Late bool
}

// NeedsPin reports whether the next attempt starts from the scope's head. A run
// that has recorded and saved nothing has no reason to go back to older files,
// unless it is to meet those of a recorded run.
func (r *Run) NeedsPin() bool {
	return !r.Pin.Set || r.Journal.Length == 0 && r.Pin.Saved == r.Pin.Start && r.Variant.GetReplay() == nil
}

// PinTo makes a snapshot what the run starts from, in this attempt and in later ones.
func (r *Run) PinTo(snapshot string, now time.Time) {
	if r.RetryOf != "" && r.Attempt == 1 && r.Journal.Length > 0 && snapshot != "" {
		r.emit(&runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: &runnerv1.Notice{
			Code: "STARTS_FROM_LAST_SAVE",
			Text: "The files that the failed run started from are no longer kept, so this run starts from the workspace's last save. " +
				"What the program writes itself, it writes again.",
		}}}, now)
	}
	r.Pin = Pin{Set: true, Start: snapshot, Saved: snapshot, Late: !r.Pin.Set && r.Attempt > 1}
}

// followHead has the next attempt pin the scope's head, unless the run saves nothing and so has no part in that.
func (p *Pin) followHead(discards bool) {
	if !discards {
		*p = Pin{Start: p.Start, Saved: p.Start}
	}
}

// Proto is p as a worker sees it.
func (p Pin) Proto() *runnerv1.Pin { return &runnerv1.Pin{Start: p.Start, Saved: p.Saved} }
