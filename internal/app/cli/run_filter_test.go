package cli

import (
	"testing"
	"time"
)

func TestAMomentIsADurationOrATime(t *testing.T) {
	now := time.Date(2027, 1, 31, 12, 0, 0, 0, time.Local)
	for text, ago := range map[string]time.Duration{
		"1h": time.Hour, " 1H\r\n": time.Hour, "1h 30m": 90 * time.Minute, "1.5d": 36 * time.Hour, "1d2h": 26 * time.Hour,
		"2027-01-31": 12 * time.Hour, "2027-01-31 11:00:00": time.Hour, now.Add(-time.Microsecond).UTC().Format(time.RFC3339Nano): time.Microsecond,
	} {
		if got, err := parseMoment("--since", text, now); err != nil || now.Sub(got.AsTime()) != ago {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{" ", "1M", "5", "-1h", "d", "yesterday", "31.01.2027"} {
		if got, err := parseMoment("--since", text, now); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}
