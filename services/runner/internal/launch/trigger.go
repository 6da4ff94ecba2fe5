package launch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/condition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/tags"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Event is what triggers are matched against.
type Event struct {
	// Input is the request's, so that several workflows decode it once.
	Input   descriptor.Input
	Headers map[string]string
}

// Match returns the run of the first trigger whose condition holds, or else why there is none.
// If it cannot be known whether one holds, the run is made failed, so that the event is not lost unseen.
func Match(ctx context.Context, req Request, triggers []descriptor.Trigger, event Event, now time.Time) (r *run.Run, whyNot string) {
	req.decoded = event.Input
	var reasons []string
	for _, t := range triggers {
		if t.If == "" {
			return Triggered(ctx, req, t, now), ""
		}
		input, err := event.Input.Value()
		if err != nil {
			return refused(ctx, req, fault.New(fault.LimitExceeded, "the trigger's condition needs the input, which %v", err), now), ""
		}
		switch holds, err := condition.Holds(ctx, t.If, input, event.Headers); {
		case holds:
			return Triggered(ctx, req, t, now), ""
		case errors.Is(err, condition.ErrTooCostly):
			return refused(ctx, req, condition.ErrTooCostly, now), ""
		case err != nil:
			reasons = append(reasons, fmt.Sprintf("the condition `%.200s` cannot be evaluated: %.200s", t.If, err.Error()))
		default:
			reasons = append(reasons, fmt.Sprintf("the condition `%.200s` is false", t.If))
		}
	}
	const mostReasons = 5
	return nil, strings.ToValidUTF8(strings.Join(reasons[:min(mostReasons, len(reasons))], "; "), "\uFFFD")
}

// Triggered is Prepare with no caller to hear of a failure: the run is made failed,
// so that its workflow's owner can see why. A tag that cannot be filled costs no run.
func Triggered(ctx context.Context, req Request, t descriptor.Trigger, now time.Time) *run.Run {
	req.Tags = map[string]string{}
	var leftOut []string
	for _, name := range slices.Sorted(maps.Keys(t.Tags)) {
		value, err := req.input().Resolve(t.Tags[name])
		if err == nil {
			err = tags.Check(map[string]string{name: value})
		}
		if err != nil {
			leftOut = append(leftOut, fmt.Sprintf("The run has no tag %q, as %v.", name, err))
			continue
		}
		req.Tags[name] = value
	}
	r, err := Prepare(ctx, req, now)
	for _, text := range leftOut {
		r.Notice("TAG_LEFT_OUT", text, now)
	}
	if err != nil {
		r.Refuse(fault.From(err), now)
	}
	return r
}

// refused returns a run that has failed before its start.
func refused(ctx context.Context, req Request, why *fault.Error, now time.Time) *run.Run {
	r, _ := Prepare(ctx, req, now) // Whatever else is wrong with it, why is the first reason.
	r.Refuse(why, now)
	return r
}
