package store_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestRetentionSparesARunThatIsStillNeeded(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		ctx, later, ids := t.Context(), epoch.Add(time.Hour), map[string]string{}
		start := func(slug, parent string, notifications ...descriptor.Notification) {
			w, err := f.Deploy(ctx, f.org, store.Version{PackageDigest: "sha256:0", Descriptor: &descriptor.Descriptor{
				Slug: slug, CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}, Notifications: notifications,
			}}, store.Change{}, epoch)
			ids[slug] = must(rpc.NewID(), err)
			origin := run.Origin{ID: ids[slug], OrgID: f.org, WorkflowID: w.ID, Slug: slug, Version: 1, PlacementID: run.Placement{}.ID(f.org)}
			origin.ParentID = ids[parent]
			must(0, f.Create(ctx, run.New(origin, epoch), store.Payloads{}))
		}
		end := func(slugs ...string) {
			for _, slug := range slugs {
				must(f.Update(ctx, f.org, ids[slug], func(r *run.Run) error { return r.Cancel(epoch) }))
			}
		}
		wantLeft := func(want string) {
			t.Helper()
			must(0, f.ExpireRuns(ctx, later))
			var left []string
			for _, slug := range []string{"plain", "parent", "child", "notifier"} {
				if _, err := f.Run(ctx, f.org, ids[slug]); !fault.Is(err, fault.NotFound) {
					left = append(left, must(slug, err))
				}
			}
			if got := strings.Join(left, " "); got != want {
				t.Errorf("retention left %q, want %q", got, want)
			}
		}
		start("plain", "")
		start("parent", "")
		start("child", "parent")
		start("notifier", "", descriptor.Notification{On: "cancelled", Channel: "webhook", Target: "https://example.com"})
		end("plain", "child", "notifier")
		wantLeft("parent child notifier")
		end("parent")
		wantLeft("notifier")
		must(0, f.FinishFollowup(ctx, must(f.TakeFollowups(ctx, store.Notify, 1, later, later))[0]))
		wantLeft("")

		days := must(f.Usage(ctx, f.org, epoch.Truncate(24*time.Hour)))
		if len(days) != 4 || slices.ContainsFunc(days, func(d store.DayUsage) bool { return d.Runs != 1 }) {
			t.Errorf("usage has %v, want one run of each of the four workflows", days)
		}
	})
}
