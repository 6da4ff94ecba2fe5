package cron_test

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/workflow/cron"
)

func TestNext(t *testing.T) {
	for name, c := range map[string]struct{ expr, zone, from, want string }{
		"a skipped time fires as the gap ends": {"30 2 * * *", "America/New_York", "2026-03-07T12:00:00Z", "03-08 03:00 -04, 03-09 02:30 -04"},
		"several skipped times fire once":      {"0,30 2,3 * * *", "America/New_York", "2026-03-08T05:00:00Z", "03-08 03:00 -04, 03-08 03:30 -04, 03-09 02:00 -04"},
		"a repeated time fires the first time": {"30 1 * * *", "America/New_York", "2026-10-31T12:00:00Z", "11-01 01:30 -04, 11-02 01:30 -05"},
		"an hourly one goes on through both":   {"30 * * * *", "America/New_York", "2026-11-01T05:00:00Z", "11-01 01:30 -04, 11-01 01:30 -05, 11-01 02:30 -05"},
		"a day with no midnight":               {"0 0,9 * * *", "Africa/Cairo", "2026-04-23T12:00:00Z", "04-24 01:00 +03, 04-24 09:00 +03, 04-25 00:00 +03"},
		"either day":                           {"0 0 13 * FRI", "", "2026-01-08T00:00:00Z", "01-09 00:00 Z, 01-13 00:00 Z, 01-16 00:00 Z"},
		"both days, with a star":               {"0 0 */2 * FRI", "", "2026-01-01T00:00:00Z", "01-09 00:00 Z, 01-23 00:00 Z"},
		"a leap day":                           {"0 0 29 2 *", "Europe/Paris", "2026-01-01T00:00:00Z", "02-29 00:00 +01"},
	} {
		s, err := cron.Parse(c.expr, c.zone)
		if err != nil {
			t.Fatal(err)
		}
		at, _ := time.Parse(time.RFC3339, c.from)
		var got []string
		for range strings.Split(c.want, ",") {
			at = s.Next(at)
			got = append(got, at.Format("01-02 15:04 Z07"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestNextDoesNotDependOnWhenItIsAsked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, err := cron.Parse(rapid.StringMatching(`(0|30|\*/20) (\*|0|1|2|3|1-3|23) \* \* (\*|SUN)`).Draw(t, "expr"),
			rapid.SampledFrom([]string{"UTC", "America/New_York", "Africa/Cairo", "Australia/Lord_Howe"}).Draw(t, "zone"))
		if err != nil {
			t.Fatal(err)
		}
		at := time.Date(2026, time.Month(rapid.IntRange(1, 10).Draw(t, "month")), 1, 0, 0, 0, 0, s.Location)
		if _, change := at.ZoneBounds(); !change.IsZero() {
			at = change
		}
		at = at.Add(time.Duration(rapid.IntRange(-7200, 7200).Draw(t, "seconds")) * time.Second)
		next := s.Next(at)
		between := at.Add(time.Duration(rapid.Int64Range(0, int64(next.Sub(at))-1).Draw(t, "later")))
		if !s.Next(between).Equal(next) || !s.Next(next).After(next) {
			t.Fatalf("Next(%v) = %v, but Next(%v) = %v", at, next, between, s.Next(between))
		}
	})
}
