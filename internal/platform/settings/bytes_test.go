package settings_test

import (
	"testing"

	"github.com/trestle-run/trestle/internal/platform/settings"
)

func TestBytes(t *testing.T) {
	const refused = -1
	for text, want := range map[string]settings.Bytes{
		"1048576": 1 << 20, "500MB": 500e6, "1.5 gib": 3 << 29,
		"1,5GB": refused, "1,000": refused, "-1GB": refused, "GB": refused, "9EiB": refused,
	} {
		got := settings.Bytes(refused)
		if err := got.Set(text); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q gave %d, %v", text, got, err)
		}
	}
}
