package run

import (
	"encoding/json"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/usage"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on one run's log.
const (
	maxEvents     = 1_000_000
	maxEventBytes = 1 << 30
	// One event must fit a message of a stream beside a batch of others.
	maxOneEventBytes = 32 << 20
	// A session's state must fit an assignment beside its input.
	maxStateBytes = 24 << 20
)

// CheckReport refuses what no worker may say, whatever the state of its run.
func CheckReport(report *runnerv1.ReportRequest) error {
	for i, e := range report.GetEvents() {
		switch {
		case e.GetKind() == nil:
			return fault.New(fault.Validation, "events[%d] is of no kind that this runner knows", i).
				WithHint("upgrade the runners before the workers")
		case e.GetOutput() != nil, e.GetHumanInputRequested() != nil, e.GetHumanInputResolved() != nil,
			e.GetMessageSent() != nil, e.GetMessageDropped() != nil,
			e.GetRunStatus() != nil && e.GetRunStatus().GetStatus() != Running && !waiting(e.GetRunStatus().GetStatus()):
			return fault.New(fault.Validation, "events[%d] is of a kind that only the runner writes", i).WithHint("send an outcome")
		}
	}
	if output := report.GetOutcome().GetOutputJson(); output != "" && !json.Valid([]byte(output)) {
		return fault.New(fault.Validation, "outcome.output_json is not JSON")
	}
	if parked := report.GetOutcome().GetParked(); parked != nil && len(parked.GetGateEntries())+len(parked.GetChildRunIds()) == 0 && parked.GetWakeTime() == nil {
		return fault.New(fault.Validation, "outcome.parked waits for nothing")
	}
	if outcome := report.GetOutcome(); proto.Size(outcome.GetSessionState())+proto.Size(outcome.GetMcp()) > maxStateBytes {
		return fault.New(fault.LimitExceeded, "the session's history and state are over the limit of %d MiB", maxStateBytes>>20).WithHint("start a new session")
	}
	return nil
}

// Report applies a checked report of the living attempt. A repeated one changes
// nothing.
func (r *Run) Report(report *runnerv1.ReportRequest, now time.Time) error {
	known := r.AttemptEvents - report.GetEventsBefore()
	if known < 0 {
		return fault.New(fault.Conflict, "the report follows %d events, but the runner has %d", report.GetEventsBefore(), r.AttemptEvents)
	}
	if err := r.Journal.add(report.GetRecords()); errors.Is(err, errJournalFull) {
		r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: errJournalFull.Proto()}}, now)
		return nil
	} else if err != nil {
		return err
	}
	r.Transcripts.add(report.GetTranscriptParts(), report.GetTranscriptSteps())
	r.NewListeners = report.GetListeners()
	events := report.GetEvents()
	for _, e := range events[min(known, int64(len(events))):] {
		r.AttemptEvents++
		size := proto.Size(e)
		switch r.EventBytes += int64(size); {
		case r.Cursor >= maxEvents || r.EventBytes > maxEventBytes || size > maxOneEventBytes:
			r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: errLogFull.Proto()}}, now)
			return nil
		case e.GetTagged() != nil:
			r.tag(e, now)
		case e.GetRunStatus() == nil:
			usage.Add(r.Usage, e.GetModelCallEnded().GetUsage())
			r.noteTrouble(e)
			r.noteRead(e.GetMessageRead())
			r.emit(e, now)
		default:
			r.shift(e, now)
		}
	}
	r.raiseCompute(report.GetComputeTime().AsDuration(), now)
	if report.GetOutcome() != nil {
		r.Finish(report.GetOutcome(), now)
	}
	return nil
}

var errLogFull = fault.New(fault.LimitExceeded, "the run's log passed a limit: 1,000,000 events, 1 GiB in all, or 32 MiB in one event").
	WithHint("split the work over several runs")

func channel(e *runnerv1.Event) runnerv1.Channel {
	m := e.ProtoReflect()
	return runnerv1.Channel(m.WhichOneof(m.Descriptor().Oneofs().ByName("kind")).Number() / 100)
}
