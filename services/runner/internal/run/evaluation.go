package run

import (
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Stop fails a run that has not ended. A living attempt is first told to stop, so that it still reports what it has spent.
func (r *Run) Stop(why *fault.Error, now time.Time) {
	switch {
	case r.Ended() || r.Status == Cancelling:
	case r.LeaseUntil < now.UnixMicro():
		r.become(Failed, why.Proto(), now)
	default:
		r.Error = why.Proto()
		r.become(Cancelling, r.Error, now)
	}
}
