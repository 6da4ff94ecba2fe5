package store_test

import (
	"fmt"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestOpenGatesComeInPages(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		r := f.begin()
		for i, size := range []int{1, 32 << 20, 1} { // The second fills a page, far sooner than 1,000 small ones.
			gate := &runnerv1.Gate{Id: fmt.Sprint(r.ID, i), RunId: r.ID, InputJson: strings.Repeat(" ", size)}
			must(f.AskGate(t.Context(), f.org, r.Attempt, fmt.Sprint(i), gate, epoch))
		}
		first, next, err := f.OpenGates(t.Context(), f.org, "", "", epoch)
		must(0, err)
		rest, end, err := f.OpenGates(t.Context(), f.org, "", next, epoch)
		if len(first) != 2 || len(rest) != 1 || end != "" || err != nil {
			t.Errorf("the pages have %d and %d gates, and then come %q and %v", len(first), len(rest), end, err)
		}
	})
}
