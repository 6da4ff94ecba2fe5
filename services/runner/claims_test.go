package runner_test

import (
	"testing"
	"testing/synctest"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func TestAWorkerCanPassOverAnOrgThatHasItsShare(t *testing.T) {
	for name, passOver := range map[string]func(org string) *runnerv1.ClaimRequest{
		"all its runs":         func(org string) *runnerv1.ClaimRequest { return &runnerv1.ClaimRequest{SkipOrgIds: []string{org}} },
		"all but its children": func(org string) *runnerv1.ClaimRequest { return &runnerv1.ClaimRequest{ChildrenOnlyIds: []string{org}} },
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPlatform(t)
			greedy := p.org
			for range 5 {
				p.queueRun()
			}
			p.org = rpc.NewID()
			p.queueRun()
			request := passOver(greedy)
			request.Worker = &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "worker", Slots: 1}
			for i, want := range []string{p.org, ""} {
				if got := must(runnerv1.NewWorkerServiceClient(p.conn).Claim(t.Context(), request)).GetAssignment().GetOrgId(); got != want {
					t.Errorf("passing over %s, claim %d gave a run of %q, want %q", name, i, got, want)
				}
			}
			if got := must(p.claim()).GetOrgId(); got != greedy {
				t.Errorf("a worker with room got a run of %q", got)
			}
		})
	}
}
