package settings

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// PeriodVar defines a flag for a duration that is not negative, and that may
// also be written in days, as "30d".
func PeriodVar(f *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	f.Var((*period)(p), name, usage)
}

// OptionalPeriodVar is PeriodVar for a flag whose value stays nil unless it is set.
func OptionalPeriodVar(f *pflag.FlagSet, p **time.Duration, name, usage string) {
	f.Var(optionalPeriod{new(period), p}, name, usage)
}

type optionalPeriod struct {
	*period
	target **time.Duration
}

func (o optionalPeriod) Set(text string) error {
	*o.target = (*time.Duration)(o.period)
	return o.period.Set(text)
}

type period time.Duration

const century = 100 * 365 * 24 * time.Hour

func (p *period) Set(text string) error {
	d, err := ParsePeriod(text)
	if err == nil {
		*p = period(d)
	}
	return err
}

// ParsePeriod reads a duration that is not negative, and that may also be in days.
func ParsePeriod(text string) (time.Duration, error) {
	scale := time.Duration(1) // Letter case counts: "6M" may mean months, and must not be read as minutes.
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, scale = days+"h", 24
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > century/scale {
		return 0, errors.New(`write a number and its unit, such as "30d", "12h" or "90s", of at most 100 years`)
	}
	return d * scale, nil
}

func (p *period) String() string {
	if *p == 0 {
		return "0"
	}
	return time.Duration(*p).String()
}

func (*period) Type() string { return "duration" }

// SweepInterval is how often to apply retention periods, of which 0 means never:
// every minute, or often enough that a short one is not overrun by much.
func SweepInterval(periods ...time.Duration) time.Duration {
	every := time.Minute
	for _, p := range periods {
		if p > 0 {
			every = min(every, max(p/4, 250*time.Millisecond))
		}
	}
	return every
}
