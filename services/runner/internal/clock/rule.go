package clock

import (
	"math/bits"
	"regexp"
	"strconv"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/cron"
)

// Rule is a parsed When.
type Rule struct {
	cron *cron.Schedule
	rate time.Duration
	at   time.Time
}

const maxRate = 366 * 24 * time.Hour

var (
	rateSyntax = regexp.MustCompile(`^(\d{1,6}) *(second|minute|hour|day|week)s?$`)
	units      = map[string]time.Duration{"second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour, "week": 7 * 24 * time.Hour}
	atLayouts  = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}
)

// Parse fails with a VALIDATION error.
func Parse(w *runnerv1.When) (Rule, error) {
	zone, err := cron.Zone(w.GetTimezone())
	switch {
	case err != nil:
		return Rule{}, fault.New(fault.Validation, "%v", err)
	case w.GetCron() != "" && w.GetRate()+w.GetAt() == "":
		times, err := cron.Parse(w.GetCron(), w.GetTimezone())
		if err != nil {
			return Rule{}, fault.New(fault.Validation, "cron %v", err)
		}
		return Rule{cron: &times}, nil
	case w.GetRate() != "" && w.GetCron()+w.GetAt() == "":
		return parseRate(w)
	case w.GetAt() != "" && w.GetCron()+w.GetRate() == "":
		for _, layout := range atLayouts {
			at, err := time.ParseInLocation(layout, strings.Replace(strings.ToUpper(strings.TrimSpace(w.GetAt())), " ", "T", 1), zone)
			if err == nil && at.Year() >= 1970 {
				return Rule{at: at}, nil
			}
		}
		return Rule{}, fault.New(fault.Validation, "at is %q, which is not a time", w.GetAt()).WithHint(`give a Date, or text such as "2030-01-31T09:00:00Z"`)
	}
	return Rule{}, fault.New(fault.Validation, "a schedule needs exactly one of cron, rate and at")
}

func parseRate(w *runnerv1.When) (Rule, error) {
	if w.GetTimezone() != "" {
		return Rule{}, fault.New(fault.Validation, "a rate has no timezone").WithHint("use cron for a time of day")
	}
	if m := rateSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(w.GetRate()))); m != nil {
		if n, _ := strconv.Atoi(m[1]); n > 0 && time.Duration(n) <= maxRate/units[m[2]] {
			return Rule{rate: time.Duration(n) * units[m[2]]}, nil
		}
	}
	return Rule{}, fault.New(fault.Validation, "the rate %q is not a period of up to 366 days", w.GetRate()).
		WithHint(`write it like "5 minutes", in minutes, hours, days or weeks`)
}

// SubMinute reports whether r can be due twice in a minute.
func (r Rule) SubMinute() bool {
	return r.cron != nil && bits.OnesCount64(uint64(r.cron.Second)) > 1 || r.rate != 0 && r.rate < time.Minute
}

// First is when a schedule that is made or resumed now is first due. A one-off
// whose time has passed is due at once.
func (r Rule) First(now time.Time) time.Time {
	if !r.at.IsZero() {
		return r.at
	}
	return r.Next(now)
}

// Next follows a due time. It is zero after a one-off.
func (r Rule) Next(due time.Time) time.Time {
	switch {
	case r.cron != nil:
		return r.cron.Next(due)
	case r.rate != 0:
		return due.Add(r.rate)
	}
	return time.Time{}
}

// skipTo returns the first time after t in the series that has due in it.
func (r Rule) skipTo(due, t time.Time) time.Time {
	if r.rate != 0 {
		return due.Add(t.Sub(due).Truncate(r.rate) + r.rate)
	}
	return r.Next(t)
}
