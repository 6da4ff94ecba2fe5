package store_test

import (
	"encoding/json"
	"sync"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestAFamilyThatAsksAtOnceKeepsToOneBurst(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		d := &descriptor.Descriptor{
			Slug: "a", CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg},
			Notifications: []descriptor.Notification{{On: descriptor.OnQuestion, Channel: descriptor.Slack, Target: "#a"}},
		}
		w, err := f.Deploy(t.Context(), f.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, epoch)
		must(0, err)
		var family []*run.Run
		for i := range 6 {
			origin := run.Origin{ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Slug: "a", Version: 1, PlacementID: run.PlacementOf(d, nil).ID(f.org)}
			if i > 0 {
				origin.ParentID, origin.RootID = family[0].ID, family[0].ID
			}
			must(0, f.Create(t.Context(), run.New(origin, epoch), store.Payloads{}))
			family = append(family, f.claim(must(f.Queues(t.Context(), f.org))[0]))
		}
		take := func(kind string, now time.Time, want int) []store.Followup {
			t.Helper()
			taken := must(f.TakeFollowups(t.Context(), kind, 100, now, now.Add(24*time.Hour)))
			if len(taken) != want {
				t.Fatalf("%d of the kind %s are due after %s, want %d", len(taken), kind, now.Sub(epoch), want)
			}
			return taken
		}
		var first store.Followup
		for _, now := range []time.Time{epoch, epoch.Add(5 * time.Minute)} {
			var asking sync.WaitGroup
			for _, r := range family {
				asking.Go(func() {
					for range 5 {
						must(f.AskGate(t.Context(), f.org, r.Attempt, rpc.NewID(), &runnerv1.Gate{Id: rpc.NewID(), RunId: r.ID}, now))
						must(0, f.ForgetBursts(t.Context(), now.Add(-time.Second)))
					}
				})
			}
			asking.Wait()
			first = take(store.Announce, now.Add(4*time.Minute), 10)[0]
			take(store.Announce, now.Add(5*time.Minute), 1)
		}
		if open := must(f.CountOpenGates(t.Context(), f.org, family[0].ID, epoch)); open != 60 {
			t.Errorf("%d are open", open)
		}

		// A message whose question closed while it was being posted is due for its outcome at once.
		var posted store.SlackMessage
		must(0, json.Unmarshal([]byte(first.Target), &posted))
		must(0, f.KeepSlackMessage(t.Context(), first, posted))
		take(store.UpdateMessage, epoch, 0)
		must(0, f.AnswerGate(t.Context(), f.org, first.RunID, posted.GateID, store.Answerer{}, epoch, func(*store.Gate) (string, error) { return "1", nil }))
		take(store.UpdateMessage, epoch, 1)
		posted.Timestamp = "later"
		must(0, f.KeepSlackMessage(t.Context(), first, posted))
		take(store.UpdateMessage, epoch, 1)
	})
}
