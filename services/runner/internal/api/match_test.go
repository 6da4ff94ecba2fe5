package api

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestAnEventMatchesByItsExactNumbers(t *testing.T) {
	gate := &runnerv1.Gate{MatchJson: `{"order": {"id": 7391054826631904257}, "tags": [1, "a", null]}`}
	for payload, want := range map[string]bool{
		`{"order": {"id": 7391054826631904257}, "tags": [1.0, "a", null], "more": 1}`: true,
		`{"order": {"id": 7391054826631904258}, "tags": [1, "a", null]}`:              false,
		`{"order": {"id": 7391054826631904257}, "tags": ["1", "a", null]}`:            false,
		`{"order": {"id": 7391054826631904257}, "tags": [1, ["a"], {}]}`:              false,
		`"text"`: false,
	} {
		if got := matches(gate, payload); got != want {
			t.Errorf("matches(%s) = %v", payload, got)
		}
	}
}

func TestAnIDThatJavaScriptRoundedStillMatchesItsEvent(t *testing.T) {
	gate := &runnerv1.Gate{MatchJson: `{"id": 7391054826631904000}`}
	if !matches(gate, `{"id": 7391054826631904257}`) || matches(gate, `{"id": 7391054826631909257}`) {
		t.Error("the gate must match the numbers that round to its own, and no other")
	}
}
