package program

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

func TestAChildGetsANewKeyOnlyInTheRetryAfterItsFailure(t *testing.T) {
	run := new(journaltest.Run)
	var keys []string
	for retries, fails := range []bool{true, true, false, false} {
		for range 2 { // A crash changes nothing.
			var f failures
			f.load(run.Start(t.Context(), mask.New()).Journal, &runnerv1.Assignment{RunId: "run", Retries: uint32(retries)})
			keys = append(keys, f.key("child"))
			if fails {
				f.note("child")
			}
			if f.key("other") != "other" {
				t.Fatal("a child that has not failed has another key")
			}
		}
		run = run.RetryItself()
	}
	for i := 1; i < len(keys); i++ {
		if changed := keys[i] != keys[i-1]; changed != (i == 2 || i == 4) {
			t.Fatalf("keys = %q", keys)
		}
	}
}
