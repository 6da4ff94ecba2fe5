package store_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestLargePayloadsAndEventsAreReadWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 1)
		r, output := f.claim(must(f.Queues(t.Context(), ""))[0]), `"`+strings.Repeat("é", 1<<20)+`"`
		f.write(`INSERT INTO runner_payloads (org_id, run_id, kind, body) VALUES ($1, $2, $3, $4)`, f.org, r.ID, store.Input, []byte("1"))
		r = must(f.Update(t.Context(), f.org, r.ID, func(r *run.Run) error {
			r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: output}}, epoch)
			return nil
		}))
		if p := must(f.Payloads(t.Context(), r)); p != (store.Payloads{Input: "1", Output: output}) {
			t.Errorf("the input is %q, and the output has %d bytes", p.Input, len(p.Output))
		}
		if p := must(f.Payloads(t.Context(), r, store.Input, store.Script)); p != (store.Payloads{Input: "1"}) {
			t.Errorf("the input is %q, and %d bytes of output were not asked for", p.Input, len(p.Output))
		}

		channels := []runnerv1.Channel{runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_OUTPUT}
		var batches []int
		for after := int64(0); after < r.Cursor; {
			events := must(f.Events(t.Context(), r, channels, after))
			batches, after = append(batches, len(events)), events[len(events)-1].GetCursor()
			if len(batches) == 2 && events[0].GetOutput().GetValueJson() != output {
				t.Error("the second batch is not the output")
			}
		}
		if !slices.Equal(batches, []int{2, 1, 1}) {
			t.Errorf("the batches have %v events, want the output alone between the others", batches)
		}
	})
}

func TestLargeErrorsEndAPageOfRunsEarly(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 3)
		filter := store.RunFilter{OrgID: f.org}
		all, _, err := f.Runs(t.Context(), filter, "", 0)
		must(0, err)
		f.write(`UPDATE runner_runs SET error = $1 WHERE id = $2`, must(proto.Marshal(&apiv1.Error{Message: strings.Repeat(" ", 32<<20)})), all[1].ID)
		first, next, err := f.Runs(t.Context(), filter, "", 0)
		must(0, err)
		rest, end, err := f.Runs(t.Context(), filter, next, 0)
		if len(first) != 2 || len(rest) != 1 || end != "" || err != nil {
			t.Errorf("the pages have %d and %d runs, and then come %q and %v", len(first), len(rest), end, err)
		}
	})
}
