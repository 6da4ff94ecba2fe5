package retention

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Recordings is how long a run keeps its recording after it has ended; 0 is not at all.
type Recordings struct {
	Period time.Duration
	// AfterFailure, if set, takes the place of Period for a run that can be retried.
	AfterFailure *time.Duration
}

// Flags binds r to its flags.
func (r *Recordings) Flags(f *pflag.FlagSet) {
	settings.PeriodVar(f, &r.Period, "recording-retention", 7*24*time.Hour, "how long an ended run keeps its recording, for forks, replays and retries; 0 keeps none")
	settings.OptionalPeriodVar(f, &r.AfterFailure, "checkpoint-retention", "how long a failed run keeps its recording (default: --recording-retention)")
}

func (r Recordings) afterFailure() time.Duration {
	if r.AfterFailure != nil {
		return *r.AfterFailure
	}
	return r.Period
}

// Interval is how often to look for recordings whose time is over.
func (r Recordings) Interval() time.Duration {
	return settings.SweepInterval(r.Period, r.afterFailure())
}

// Cutoffs says which recordings are over at a time.
func (r Recordings) Cutoffs(now time.Time) store.Cutoffs {
	return store.Cutoffs{Retryable: now.Add(-r.afterFailure()), Other: now.Add(-r.Period)}
}
