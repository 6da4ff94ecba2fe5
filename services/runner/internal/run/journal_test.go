package run_test

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

func records(positions ...int64) *runnerv1.ReportRequest {
	report := new(runnerv1.ReportRequest)
	for _, position := range positions {
		report.Records = append(report.Records, &runnerv1.JournalRecord{Position: position, Body: []byte("body")})
	}
	return report
}

func TestAJournalHasEachRecordOnceAndNoGap(t *testing.T) {
	r := run.New(run.Origin{}, epoch)
	r.Claim(run.Holder{}, lease, epoch)
	for _, report := range []*runnerv1.ReportRequest{records(1, 2), records(1, 2), records(2, 3)} {
		if err := r.Report(report, epoch); err != nil {
			t.Fatal(err)
		}
	}
	if j := r.Journal; j.Length != 3 || len(j.New) != 3 || j.Bytes != 12 {
		t.Errorf("journal = %+v", j)
	}
	if err := r.Report(records(5), epoch); !fault.Is(err, fault.Conflict) {
		t.Errorf("a gap gave %v", err)
	}
	r.Journal.Bytes = 512 << 20
	if err := r.Report(records(4), epoch); err != nil || r.Error.GetCode() != fault.LimitExceeded {
		t.Errorf("a full journal gave %v, and the run has %v", err, r.Error)
	}
}
