// Package tags holds the rules for the labels that runs are found by.
package tags

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on one run's tags.
const (
	Max           = 32
	MaxValueChars = 256
)

const maxNameChars = 64

// name leaves the length out, since a count over all of Unicode's letters takes milliseconds to compile at every start.
var name = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.:/-]*$`)

// CheckName says why text cannot name a tag.
func CheckName(text string) error {
	if !name.MatchString(text) || utf8.RuneCountInString(text) > maxNameChars {
		return fault.New(fault.Validation, `%.80q cannot name a tag`, text).WithHint(`use 1 to 64 letters, digits, "_", ".", ":", "/" and "-"`)
	}
	return nil
}

// Check says why a run cannot have these tags.
func Check(tags map[string]string) error {
	if len(tags) > Max {
		return fault.New(fault.LimitExceeded, "a run has at most %d tags", Max).WithHint("tag only what you will search by")
	}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		if err := CheckName(key); err != nil {
			return err
		}
		value := tags[key]
		if value == "" || utf8.RuneCountInString(value) > MaxValueChars || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
			return fault.New(fault.Validation, "the value of the tag %q must be one line of 1 to %d characters", key, MaxValueChars).
				WithHint("tag the run with a short ID")
		}
	}
	return nil
}
