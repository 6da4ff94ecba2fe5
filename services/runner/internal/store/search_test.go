package store_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/oklog/ulid/v2"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func passes(r *run.Run, f store.RunFilter, all []*run.Run) bool {
	for name, value := range f.Tags {
		if r.Tags.Values[name] != value {
			return false
		}
	}
	retried := slices.ContainsFunc(all, func(other *run.Run) bool { return other.RetryOf == r.ID })
	return (f.Status == 0 || f.Status == r.Status) && (f.ErrorCode == "" || f.ErrorCode == r.Error.GetCode()) &&
		(f.Environment == nil || strings.EqualFold(*f.Environment, r.Environment)) &&
		(f.Since == nil || r.CreatedAt >= f.Since.UnixMicro()) && (f.Until == nil || r.CreatedAt < f.Until.UnixMicro()) &&
		(!f.Open || !r.Ended()) && (!f.Retryable || r.Status == run.Failed && !retried && !r.Awaited)
}

func TestASearchFindsExactlyTheRunsThatPass(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		random := rand.New(rand.NewPCG(19, 5))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		codes := []string{"", "", "E", "ENOENT", "TIMEOUT", "TIMEOUTS", "tool.denied", "tool.deniee"}
		d := &descriptor.Descriptor{Slug: "w"}
		w, err := f.Deploy(t.Context(), f.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, epoch)
		must(0, err)
		var all []*run.Run // Newest first.
		for i := range 80 {
			at := epoch.Add(time.Duration(i) * 20 * time.Second)
			r := run.New(run.Origin{
				ID: ulid.MustNewDefault(at).String(), OrgID: f.org, WorkflowID: w.ID, Slug: "w", Version: 1,
				PlacementID: run.PlacementOf(d, nil).ID(f.org), Environment: pick("", "Staging"),
			}, at)
			r.Tags.Add(map[string]string{"a": pick("1", "2", "1=?"), pick("b", "c"): "x"})
			if i%5 == 4 {
				r.RetryOf = all[0].ID
			} else if i%7 == 6 {
				r.ParentID, r.Awaited = all[0].ID, true
			}
			must(0, f.Create(t.Context(), r, store.Payloads{}))
			all = slices.Insert(all, 0, must(f.Update(t.Context(), f.org, r.ID, func(r *run.Run) error {
				tagged := &runnerv1.Event{Kind: &runnerv1.Event_Tagged{Tagged: &runnerv1.Tagged{Name: pick("a", "b", "no name"), Value: "2"}}}
				err := r.Report(&runnerv1.ReportRequest{Events: []*runnerv1.Event{tagged}}, at)
				if code := pick(codes...); code != "" {
					r.Refuse(fault.New(code, "it failed"), at)
				}
				return err
			})))
			if _, kept := all[0].Tags.Values["no name"]; kept {
				t.Fatal("a tag with a bad name was kept")
			}
		}
		found := 0
		for range 150 {
			filter := store.RunFilter{OrgID: f.org, Tags: map[string]string{}}
			for range random.IntN(4) {
				moment := new(epoch.Add(time.Duration(random.IntN(80)) * 20 * time.Second))
				[]func(){
					func() { filter.Tags["a"] = pick("1", "2", "1=?") }, func() { filter.Tags["b"] = pick("x", "2") },
					func() { filter.Status = run.Failed }, func() { filter.ErrorCode = pick(codes...) }, func() { filter.WorkflowID = w.ID },
					func() { filter.Environment = new(pick("", "STAGING")) }, func() { filter.Since = moment }, func() { filter.Until = moment },
					func() { filter.Open = true }, func() { filter.Retryable = true },
				}[random.IntN(10)]()
			}
			var want, got []string
			for _, r := range all {
				if passes(r, filter, all) {
					want = append(want, r.ID)
				}
			}
			for token, more := "", true; more; more = token != "" {
				var page []*run.Run
				page, token, err = f.Runs(t.Context(), filter, token, 25)
				must(0, err)
				for _, r := range page {
					got = append(got, r.ID)
				}
			}
			if count := must(f.CountRuns(t.Context(), filter)); !slices.Equal(got, want) || int(count) != len(want) {
				t.Fatalf("%+v: found %d and counted %d, want %d", filter, len(got), count, len(want))
			}
			found += len(got)
			filter.OrgID = "another"
			if must(f.CountRuns(t.Context(), filter)) != 0 {
				t.Fatalf("%+v finds another org's runs", filter)
			}
		}
		if found == 0 {
			t.Fatal("no filter found anything")
		}
	})
}
