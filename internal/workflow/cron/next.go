package cron

import "time"

// The 29th of February on a given weekday can be 40 years away.
const horizon = 41 * 366 * 24 * time.Hour

const everyHour Set = 1<<24 - 1

// Next returns the first due time after t, or the zero time if there is none.
//
// When clocks go forward, the times that are skipped are due once, as the gap
// ends. When they go back, a repeated time is due only the first time. A
// schedule for every hour follows the clock on the wall through both.
func (s Schedule) Next(t time.Time) time.Time {
	from := t.Truncate(time.Second).Add(time.Second).In(s.Location)
	for limit := from.Add(horizon); from.Before(limit); {
		// Within one period of the zone, wall time is a constant shift of real time.
		start, end := from.ZoneBounds()
		if end.IsZero() || end.After(limit) {
			end = limit
		}
		shift := offset(from)
		wall := from.UTC().Add(shift)
		if !start.IsZero() && s.Hour != everyHour {
			before := start.UTC().Add(offset(start.Add(-time.Second))) // The wall time at which clocks changed.
			if _, skipped := s.first(before, wall); skipped && from.Equal(start) {
				return start
			}
			if wall.Before(before) {
				wall = before
			}
		}
		if due, ok := s.first(wall, end.UTC().Add(shift)); ok {
			return due.Add(-shift).In(s.Location)
		}
		from = end
	}
	return time.Time{}
}

func offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}

// first finds a wall time, written as UTC, from t up to but not at end.
func (s Schedule) first(t, end time.Time) (time.Time, bool) {
	for t.Before(end) {
		switch {
		case !s.Month.Has(int(t.Month())):
			t = time.Date(t.Year(), t.Month()+1, 1, 0, 0, 0, 0, time.UTC)
		case !s.hasDay(t):
			t = time.Date(t.Year(), t.Month(), t.Day()+1, 0, 0, 0, 0, time.UTC)
		case !s.Hour.Has(t.Hour()):
			t = t.Truncate(time.Hour).Add(time.Hour)
		case !s.Minute.Has(t.Minute()):
			t = t.Truncate(time.Minute).Add(time.Minute)
		case !s.Second.Has(t.Second()):
			t = t.Add(time.Second)
		default:
			return t, true
		}
	}
	return time.Time{}, false
}

func (s Schedule) hasDay(t time.Time) bool {
	day, weekday := s.Day.Has(t.Day()), s.Weekday.Has(int(t.Weekday()))
	return day && weekday || s.EitherDay && (day || weekday)
}
