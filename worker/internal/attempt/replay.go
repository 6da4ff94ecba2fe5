package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// replayLimit is how long a replay may take.
const replayLimit = 10 * time.Minute

// stoppedBy are the codes with which the platform or a person ends a run, wherever its program is.
var stoppedBy = []string{fault.Cancelled, fault.Timeout, fault.Crashed, fault.OutOfMemory, fault.BudgetExceeded, fault.OutcomeUnknown}

// asRecorded has a replay's program and journal take it for the run that it replays.
func asRecorded(assignment *runnerv1.Assignment) *runnerv1.Assignment {
	replay := assignment.GetVariant().GetReplay()
	if replay == nil {
		return assignment
	}
	as := proto.CloneOf(assignment)
	as.RunId, as.Attempt, as.WorkflowVersion = replay.GetRunId(), replay.GetAttempt(), replay.GetWorkflowVersion()
	as.Retry, as.Retries, as.PredatesRecording = replay.GetRetry(), replay.GetRetries(), false
	return as
}

// replay is run for a replay. Its output is a ReplayResult.
func (a *attempt) replay(alive, wanted context.Context) (*runnerv1.Outcome, error) {
	var recorded *runnerv1.ReadRecordedEndResponse
	err := a.Retry(wanted, func() (err error) {
		recorded, err = a.Journals.ReadRecordedEnd(wanted, &runnerv1.ReadRecordedEndRequest{})
		return err
	})
	if err != nil {
		return nil, err
	}
	// An error that the program threw has a stack, whatever its code.
	result := &runnerv1.ReplayResult{Stopped: slices.Contains(stoppedBy, recorded.GetError().GetCode()) && recorded.GetError().GetStack() == ""}
	a.playback = &playback{limit: replayLimit, pastEnd: result.GetStopped()}
	if result.GetStopped() {
		a.playback.arrived = func(*hostv1.Alive) bool { return a.madeAll() }
	}
	outcome, err := a.run(alive, wanted)
	if wanted.Err() != nil {
		err = cmp.Or(context.Cause(alive), context.Cause(wanted))
	}
	if err != nil && !slices.ContainsFunc([]error{errArrived, errDiffers, errStuck, errTooSlow}, func(own error) bool { return errors.Is(err, own) }) {
		return nil, err
	}
	result.Calls, result.Steps = a.offline.Made()
	result.Refused, result.ReadAnew = a.playback.firstRefused(), a.playback.readAnew
	if outcome != nil {
		a.mask.Pass(outcome) // As the recorded one was.
	}
	if d := a.difference(recorded, outcome, err); d != nil {
		result.Difference, result.Line = d.Text, d.Line
	} else if result.GetRefused() != "" {
		result.Difference = "The recorded calls are the same, but the program also reaches for the outside in a way that no recording can check."
	} else {
		result.Same = true
	}
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(result)
	return &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: string(text)}}, err
}

// difference returns the first, or nil. Either the program has ended with an outcome, or stopped says why it was.
func (a *attempt) difference(recorded *runnerv1.ReadRecordedEndResponse, outcome *runnerv1.Outcome, stopped error) *journal.Difference {
	say := func(line, format string, args ...any) *journal.Difference {
		return &journal.Difference{Line: line, Text: fmt.Sprintf(format, args...)}
	}
	unmade, missing := a.offline.Unmade()
	was, now := recorded.GetError(), outcome.GetFailure()
	switch first := a.offline.First(); {
	case a.playback.pastEnd && !missing && (first == nil || first.Unanswered):
		return nil
	case first != nil:
		return first
	case now != nil && was == nil:
		return say(lineOf(now), "The program fails with %s, and the recorded run completed.", describe(now))
	case now != nil && describe(now) != describe(was):
		return say(lineOf(now), "The program fails in another way. %s", journal.Contrast(describe(was), describe(now)))
	case errors.Is(stopped, errTooSlow):
		return say("", "The program has not ended within %s.", replayLimit)
	case missing:
		return say(a.offline.LastLine(), "The program does not make this recorded call: %s.", unmade)
	case outcome == nil:
		return say(a.offline.LastLine(), "The program waits for a call that the recorded run ended without.")
	case now != nil:
		return nil
	case was != nil:
		return say("", "The program completes, and the recorded run failed with %s.", describe(was))
	}
	path, before, after, differs := jsonvalue.FirstDifference(recorded.GetOutputJson(), outcome.GetOutputJson())
	if !differs {
		return nil
	}
	return say("", "The calls are the same, but the output differs at output%s. %s", path, journal.Contrast(before, after))
}

func describe(failure *apiv1.Error) string {
	return fmt.Sprintf("%s: %.2000s", failure.GetCode(), failure.GetMessage())
}

// lineOf is the first place in a failure's stack that the author wrote, or empty.
func lineOf(failure *apiv1.Error) string {
	for _, place := range places.FindAllStringSubmatch(failure.GetStack(), -1) {
		if !strings.HasPrefix(place[1], "node:") && !strings.Contains(place[1], "node_modules/") {
			return place[1]
		}
	}
	return ""
}

var places = regexp.MustCompile(`(?m)^\s+at .*?([^\s(]+:\d+):\d+\)?$`)
