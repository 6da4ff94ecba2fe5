package run_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const lease = 10 * time.Second

var (
	epoch    = time.Unix(1e9, 0)
	running  = &runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: run.Running}}}
	oneCall  = &runnerv1.Event{Kind: &runnerv1.Event_ModelCallEnded{ModelCallEnded: &runnerv1.ModelCallEnded{Usage: &apiv1.Usage{ModelCalls: 1}}}}
	outcomes = []*runnerv1.Outcome{
		{Kind: &runnerv1.Outcome_OutputJson{OutputJson: "1"}},
		{Kind: &runnerv1.Outcome_Failure{Failure: &apiv1.Error{Code: "X"}}},
		{Kind: &runnerv1.Outcome_Crash{Crash: &apiv1.Error{Message: "boom"}}},
		{Kind: &runnerv1.Outcome_Released{}},
		{Kind: &runnerv1.Outcome_Parked{Parked: &runnerv1.Parked{GateEntries: []string{"q"}, Program: true, Started: true}}},
	}
)

func TestARunEndsOnceWhateverHappens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		now, calls := epoch, int64(0)
		r := run.New(run.Origin{ID: "R"}, now)
		t.Repeat(map[string]func(*rapid.T){
			"claim": func(*rapid.T) {
				if r.Status == run.Queued {
					r.Claim(run.Holder{}, lease, now)
				}
			},
			"wake": func(*rapid.T) { r.Wake(now) },
			"report, perhaps twice": func(t *rapid.T) {
				if r.Fence(r.Attempt) != nil {
					return
				}
				report := &runnerv1.ReportRequest{EventsBefore: r.AttemptEvents, Events: []*runnerv1.Event{running, oneCall}}
				for range rapid.IntRange(1, 2).Draw(t, "times") {
					if err := r.Report(proto.CloneOf(report), now); err != nil {
						t.Fatal(err)
					}
				}
				calls++
			},
			"finish": func(t *rapid.T) {
				if r.Fence(r.Attempt) == nil {
					r.Finish(rapid.SampledFrom(outcomes).Draw(t, "outcome"), now)
				}
			},
			"cancel": func(t *rapid.T) {
				if rapid.IntRange(0, 3).Draw(t, "rarely") == 0 && r.Cancel(now) != nil && !r.Ended() {
					t.Fatal("an open run refused a cancel")
				}
			},
			"wait": func(*rapid.T) { now = now.Add(6 * time.Second) },
			"reap": func(*rapid.T) { r.Expire(now) },
			"": func(t *rapid.T) {
				checkHistory(t, r)
				if r.Usage.GetModelCalls() != calls {
					t.Fatalf("%d model calls are counted of %d", r.Usage.GetModelCalls(), calls)
				}
			},
		})
	})
}

func checkHistory(t *rapid.T, r *run.Run) {
	next := map[runnerv1.RunStatus][]runnerv1.RunStatus{
		0:                 {run.Queued},
		run.Queued:        {run.Pending, run.Cancelling, run.Cancelled},
		run.AwaitingInput: {run.Queued, run.Cancelling},
		run.Pending:       {run.Running, run.AwaitingInput, run.Queued, run.Cancelling, run.Completed, run.Failed, run.Cancelled},
		run.Running:       {run.AwaitingInput, run.Queued, run.Cancelling, run.Completed, run.Failed, run.Cancelled},
		run.Cancelling:    {run.Cancelled},
	}
	var status runnerv1.RunStatus
	for i, e := range r.NewEvents {
		if e.GetCursor() != int64(i+1) || e.GetChannel() == 0 || next[status] == nil {
			t.Fatalf("event %d, after %v: %v", i+1, status, e)
		}
		if change := e.GetRunStatus(); change != nil {
			allowed := false
			for _, s := range next[status] {
				allowed = allowed || s == change.GetStatus()
			}
			if !allowed {
				t.Fatalf("%v follows %v", change.GetStatus(), status)
			}
			status = change.GetStatus()
		}
	}
	held := r.Status == run.Pending || r.Status == run.Running || r.Status == run.Cancelling
	if status != r.ShownStatus() || r.Ended() != (next[status] == nil) || (r.Fence(r.Attempt) == nil) != held || r.Fence(r.Attempt-1) == nil {
		t.Fatalf("the events end in %v, and the run is %+v", status, r)
	}
}

func TestOnlyCrashesCountTowardsTheLimit(t *testing.T) {
	r := run.New(run.Origin{}, epoch)
	for range 10 {
		r.Claim(run.Holder{}, lease, epoch)
		r.Release(epoch)
	}
	for crash := range 3 {
		if r.Status != run.Queued {
			t.Fatalf("after %d crashes the run is %v", crash, r.Status)
		}
		r.Claim(run.Holder{}, lease, epoch)
		r.Finish(outcomes[2], epoch)
	}
	if r.Status != run.Failed || r.Error.GetCode() != fault.Crashed {
		t.Errorf("run = %+v", r)
	}
}

func TestAWorkerCannotSkipEventsOrWriteTheRunnersOwn(t *testing.T) {
	for _, report := range []*runnerv1.ReportRequest{
		{Events: []*runnerv1.Event{{}}},
		{Events: []*runnerv1.Event{{Kind: &runnerv1.Event_Output{Output: &runnerv1.Output{}}}}},
		{Events: []*runnerv1.Event{{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: run.Completed}}}}},
		{Outcome: &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: "{"}}},
	} {
		if err := run.CheckReport(report); !fault.Is(err, fault.Validation) {
			t.Errorf("CheckReport(%v) = %v", report, err)
		}
	}
	r := run.New(run.Origin{}, epoch)
	r.Claim(run.Holder{}, lease, epoch)
	if err := r.Report(&runnerv1.ReportRequest{EventsBefore: 1}, epoch); !fault.Is(err, fault.Conflict) {
		t.Errorf("a report after a gap: %v", err)
	}
	r.Cursor = 1_000_000
	if err := r.Report(&runnerv1.ReportRequest{Events: []*runnerv1.Event{oneCall}}, epoch); err != nil || r.Error.GetCode() != fault.LimitExceeded {
		t.Errorf("a full log gave %v and %v", err, r.Error)
	}
}
