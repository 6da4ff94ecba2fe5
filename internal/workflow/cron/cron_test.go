package cron_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/workflow/cron"
)

func values(s cron.Set) string {
	var list []int
	for n := range 64 {
		if s.Has(n) {
			list = append(list, n)
		}
	}
	return fmt.Sprint(list)
}

func TestFields(t *testing.T) {
	for expr, want := range map[string]string{
		"5 9 1 1 1":                      "[0] [5] [9] [1] [1] [1] true",
		"*/20 50/4 1-7/3 1,15 jan,DEC 7": "[0 20 40] [50 54 58] [1 4 7] [1 15] [1 12] [0] true",
		" 0\t0  */15 11/1 MON-wed ":      "[0] [0] [0] [1 16 31] [11 12] [1 2 3] false",
		"0 0 29 2 *":                     "[0] [0] [0] [29] [2] [0 1 2 3 4 5 6] false",
		"0 0 31 2 FRI-SUN":               "[0] [0] [0] [31] [2] [0 5 6] true",
		"00 08 1 1 5-7":                  "[0] [0] [8] [1] [1] [0 5 6] true",
	} {
		s, err := cron.Parse(expr, "Africa/Cairo")
		if err != nil {
			t.Fatalf("Parse(%q): %v", expr, err)
		}
		got := fmt.Sprintln(values(s.Second), values(s.Minute), values(s.Hour), values(s.Day), values(s.Month), values(s.Weekday), s.EitherDay)
		if got != want+"\n" || s.Location.String() != "Africa/Cairo" {
			t.Errorf("Parse(%q) = %s in %s, want %s", expr, got, s.Location, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range [][3]string{
		{"@daily", "", "needs 5 fields"},
		{"* * * * * * *", "", "but has 7"},
		{"60 * * * *", "", `minute "60": "60" is not in 0-59`},
		{"* * 0 * *", "", "day of month"},
		{"* * ? * *", "", "day of month"},
		{"* * * * 8", "", "0-7 or SUN-SAT"},
		{"* 9-5 * * *", "", "reversed"},
		{"* * * * FRI-MON", "", "reversed"},
		{"*/0 * * * *", "", "step"},
		{"1,,2 * * * *", "", `"" is not in`},
		{"+1 * * * *", "", `"+1" is not in`},
		{"0 0 30 2 *", "", "never due"},
		{"* * * * *", "Mars/Olympus", "unknown time zone"},
		{"* * * * *", "Local", "unknown time zone"},
	} {
		if _, err := cron.Parse(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("Parse(%q, %q) = %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("*/20 50/4 1-7/3 1,15 jan,DEC 7")
	f.Add("0 0 30 2 FRI-SUN")
	f.Fuzz(func(t *testing.T, expr string) {
		s, err := cron.Parse(expr, "")
		if err != nil {
			return
		}
		for set, allowed := range map[*cron.Set]cron.Set{
			&s.Second: 1<<60 - 1, &s.Minute: 1<<60 - 1, &s.Hour: 1<<24 - 1, &s.Day: 1<<32 - 2, &s.Month: 1<<13 - 2, &s.Weekday: 1<<7 - 1,
		} {
			if *set == 0 || *set&^allowed != 0 {
				t.Fatalf("Parse(%q) has the field %s", expr, values(*set))
			}
		}
		from := time.Date(2026, time.March, 29, 0, 30, 0, 0, time.UTC)
		next := s.Next(from)
		day, weekday := s.Day.Has(next.Day()), s.Weekday.Has(int(next.Weekday()))
		if !next.After(from) || !s.Second.Has(next.Second()) || !s.Minute.Has(next.Minute()) || !s.Hour.Has(next.Hour()) ||
			!s.Month.Has(int(next.Month())) || !day && !weekday || day != weekday && !s.EitherDay {
			t.Fatalf("%q is next due at %v", expr, next)
		}
	})
}
