package descriptor_test

import (
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func TestAKeyRoundsNoNumber(t *testing.T) {
	for number, want := range map[string]string{
		"7391054826631904257.0":    "7391054826631904257",
		"7.391054826631904257E+18": "7391054826631904257",
		"1700000000.123456789":     "1700000000.123456789",
		"-1.50":                    "-1.5",
		"25e-3":                    "0.025",
		"1e1000000000":             "1e1000000000",
	} {
		if got, err := resolveKey("${input.n}", []byte(`{"n":`+number+`}`)); got != want || err != nil {
			t.Errorf("%s = %q, %v; want %q", number, got, err, want)
		}
	}
}

func resolveKey(template string, input []byte) (string, error) {
	return descriptor.NewInput(string(input)).Resolve(template)
}
