// Package cron reads cron expressions: five fields, or six with seconds first.
//
// Time zones are compiled in, so an expression that parses on a laptop parses
// in a container that has no zone files.
package cron

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // see the package comment
)

// Set holds the values that one field allows, one bit each.
type Set uint64

// Has reports whether the field allows n.
func (s Set) Has(n int) bool { return n >= 0 && s>>n&1 == 1 }

// Schedule is a parsed expression. Months run from 1, and weekdays from 0
// (Sunday) to 6, as in package time.
type Schedule struct {
	Second, Minute, Hour, Day, Month, Weekday Set
	// EitherDay is true when a date is due if Day or Weekday allows it. It is
	// false, and both must allow it, when either field starts with "*".
	EitherDay bool
	Location  *time.Location
}

type field struct {
	name     string
	min, max int
	names    string // of the values from min upwards
}

var fields = [...]field{
	{"second", 0, 59, ""},
	{"minute", 0, 59, ""},
	{"hour", 0, 23, ""},
	{"day of month", 1, 31, ""},
	{"month", 1, 12, "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"},
	{"weekday", 0, 7, "SUN MON TUE WED THU FRI SAT"},
}

// Parse reads expr, whose times are local to the IANA zone timezone. An empty
// timezone is UTC. An expression that can never be due is an error.
func Parse(expr, timezone string) (Schedule, error) {
	parts := strings.Fields(expr)
	if len(parts) == 5 {
		parts = slices.Insert(parts, 0, "0")
	}
	if len(parts) != len(fields) {
		return Schedule{}, fmt.Errorf(`needs 5 fields, or 6 with seconds first, but has %d; for example "0 9 * * MON-FRI"`, len(parts))
	}
	var s Schedule
	for i, set := range []*Set{&s.Second, &s.Minute, &s.Hour, &s.Day, &s.Month, &s.Weekday} {
		for item := range strings.SplitSeq(parts[i], ",") {
			values, err := fields[i].parse(item)
			if err != nil {
				return Schedule{}, fmt.Errorf("%s %q: %w", fields[i].name, parts[i], err)
			}
			*set |= values
		}
	}
	if s.Weekday.Has(7) {
		s.Weekday = s.Weekday&^(1<<7) | 1
	}
	s.EitherDay = parts[3][0] != '*' && parts[5][0] != '*'
	if !s.EitherDay && !s.hasDate() {
		return Schedule{}, fmt.Errorf("is never due: month %q has no day %q", parts[4], parts[3])
	}
	var err error
	if s.Location, err = Zone(timezone); err != nil {
		return Schedule{}, err
	}
	return s, nil
}

// Zone returns the IANA time zone with that name; "" is UTC.
func Zone(name string) (*time.Location, error) {
	loc, err := time.LoadLocation(name)
	// These two mean the host's own zone, which differs between replicas.
	if err != nil || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf(`unknown time zone %q; use an IANA name such as "Europe/Paris" or "UTC"`, name)
	}
	return loc, nil
}

// hasDate reports whether some allowed month has some allowed day.
func (s Schedule) hasDate() bool {
	const leapYear = 2024
	for month := time.January; month <= time.December; month++ {
		days := time.Date(leapYear, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		if s.Month.Has(int(month)) && s.Day&(1<<(days+1)-1) != 0 {
			return true
		}
	}
	return false
}

// parse reads one item of a list: "*", "N" or "N-M", with an optional "/step".
func (f field) parse(item string) (Set, error) {
	span, stepText, stepped := strings.Cut(item, "/")
	step := 1
	if stepped {
		n, err := strconv.ParseUint(stepText, 10, 16)
		if err != nil || n == 0 {
			return 0, fmt.Errorf("the step %q must be a whole number from 1 to 65535", stepText)
		}
		step = int(n)
	}
	low, high, err := f.span(span, stepped)
	if err != nil {
		return 0, err
	}
	var set Set
	for n := low; n <= high; n += step {
		set |= 1 << n
	}
	return set, nil
}

func (f field) span(text string, stepped bool) (low, high int, err error) {
	if text == "*" {
		return f.min, f.max, nil
	}
	from, to, ranged := strings.Cut(text, "-")
	if low, err = f.value(from); err != nil {
		return 0, 0, err
	}
	if !ranged && stepped {
		return low, f.max, nil
	}
	if !ranged {
		return low, low, nil
	}
	if high, err = f.value(to); err != nil {
		return 0, 0, err
	}
	if low > 0 && strings.EqualFold(to, "SUN") {
		high = 7 // Sunday ends a week as well as starting one: FRI-SUN
	}
	if low > high {
		return 0, 0, fmt.Errorf("the range %s is reversed; write it low to high, or as two ranges", text)
	}
	return low, high, nil
}

func (f field) value(text string) (int, error) {
	names := strings.Fields(f.names)
	if i := slices.Index(names, strings.ToUpper(text)); i >= 0 {
		return f.min + i, nil
	}
	if n, err := strconv.ParseUint(text, 10, 8); err == nil && int(n) >= f.min && int(n) <= f.max {
		return int(n), nil
	}
	allowed := fmt.Sprintf("%d-%d", f.min, f.max)
	if len(names) > 0 {
		allowed += fmt.Sprintf(" or %s-%s", names[0], names[len(names)-1])
	}
	return 0, fmt.Errorf("%q is not in %s", text, allowed)
}
