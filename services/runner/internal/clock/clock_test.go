package clock_test

import (
	"fmt"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/clock"
)

func TestPlan(t *testing.T) {
	due := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		when         *runnerv1.When
		now, upSince int // Seconds after due.
		want         string
	}{
		"on time":                       {&runnerv1.When{Cron: "0 * * * *"}, 0, -9, "[0] false 3600"},
		"a stall loses nothing":         {&runnerv1.When{Cron: "*/2 * * * * *"}, 5, -9, "[0 2 4] false 6"},
		"a quick restart fires late":    {&runnerv1.When{Cron: "0 * * * *"}, 20, 19, "[0] false 3600"},
		"downtime skips":                {&runnerv1.When{Cron: "*/2 * * * * *"}, 11, 11, "[10] true 12"},
		"a sleeping laptop skips too":   {&runnerv1.When{Cron: "0 * * * *"}, 9000, -9, "[] true 10800"},
		"a rate keeps its phase":        {&runnerv1.When{Rate: "7 Minutes"}, 1000, 1000, "[] true 1260"},
		"a one-off fires however late":  {&runnerv1.When{At: "2030-01-01 01:00", Timezone: "Europe/Paris"}, 9000, 9000, "[0] false never"},
		"a year away costs no walk too": {&runnerv1.When{Cron: "* * * * * *"}, 31536000, 31536000, "[31535999 31536000] true 31536001"},
	} {
		rule, err := clock.Parse(c.when)
		if err != nil {
			t.Fatal(err)
		}
		fire, missed, next := rule.Plan(due,
			due.Add(time.Duration(c.now)*time.Second), due.Add(time.Duration(c.upSince)*time.Second))
		seconds, then := []int64{}, fmt.Sprint(next.Unix()-due.Unix())
		for _, at := range fire {
			seconds = append(seconds, at.Unix()-due.Unix())
		}
		if next.IsZero() {
			then = "never"
		}
		if got := fmt.Sprint(seconds, " ", missed, " ", then); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for _, when := range []*runnerv1.When{
		{}, {Cron: "* * * * *", Rate: "1 hour"}, {Cron: "61 * * * *"}, {Cron: "* * * * *", Timezone: "Mars/Olympus"},
		{Rate: "0 minutes"}, {Rate: "999999 weeks"}, {Rate: "often"}, {Rate: "1 day", Timezone: "UTC"}, {At: "01/02/2030"},
	} {
		if _, err := clock.Parse(when); !fault.Is(err, fault.Validation) {
			t.Errorf("Parse(%v) = %v", when, err)
		}
	}
}
