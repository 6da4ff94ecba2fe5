package settings_test

import (
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/settings"
)

func TestPeriod(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"0": 0, "30d": 720 * time.Hour, "1.5d": 36 * time.Hour, "90s": 90 * time.Second,
		"30": refused, "6M": refused, "-1h": refused, "-1d": refused, "d": refused, "1h1d": refused, "106752d": refused,
	} {
		var got time.Duration
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		settings.PeriodVar(flags, &got, "keep", refused, "")
		if err := flags.Set("keep", text); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
