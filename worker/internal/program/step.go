package program

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const maxStepBytes = 25 << 20

// errThrew fails a try whose function threw.
var errThrew = errors.New("the step's function threw")

// step is one call of step(). All of its tries share one entry, so that a retry
// of the run keeps a step that succeeded in the end, and makes any other afresh.
type step struct {
	*Program
	*effect
	policy tries.Policy
	// endTry tells a draining worker that no try is under way.
	endTry func()
}

func (p *Program) step(call *hostv1.Call) work {
	given := call.GetStep()
	label := fmt.Sprintf("step(%q)", p.Mask.Text(given.GetName()))
	identity := journal.Call{Kind: journal.Step, Name: given.GetName(), Args: &hostv1.StepCall{Name: given.GetName()}}
	e := p.newEffect(call, identity, &journalv1.Started{Label: label, Write: true, Asks: call.GetWrites()})
	if e.entry.Number() > 1 {
		e.entry.Close()
		return refuse(fault.New(fault.Validation, "%s has already been called in this scope", label).
			WithHint("give each step its own name; in a loop, put the item or the round in it"))
	}
	backoff := given.GetBackoff()
	s := &step{Program: p, effect: e, endTry: func() {}, policy: tries.Policy{
		Label: label, Retries: int(given.GetRetries()), Timeout: time.Duration(given.GetTimeoutMs()) * time.Millisecond,
		Initial: time.Duration(backoff.GetInitialMs()) * time.Millisecond, Factor: backoff.GetFactor(),
		Max: time.Duration(backoff.GetMaxMs()) * time.Millisecond,
	}}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return p.do(ctx, e, func(ctx context.Context) (*hostv1.Reply, error) {
			defer func() { s.endTry() }()
			return p.keepingFiles(ctx, e, s.run, func(*checkpoint.Watch) bool { return true })
		})
	}
}

// run makes the tries that earlier attempts have left.
func (s *step) run(ctx context.Context) (*hostv1.Reply, error) {
	retry := journal.Hash(s.Assignment.GetRunId(), fmt.Sprint(s.Assignment.GetRetries()))
	last := s.entry.FailedTry()
	if last.GetRetry() != retry {
		last = nil
	}
	for {
		if err := s.backOff(ctx, last); err != nil {
			return nil, err
		}
		end, err := s.announce(ctx, s.effect)
		if err != nil {
			return nil, err
		}
		s.endTry = sync.OnceFunc(end)
		number := int(last.GetNumber()) + 1
		reply, again, err := s.try(ctx, number)
		if !again || number > s.policy.Retries || ctx.Err() != nil {
			return reply, err
		}
		s.Emit(s.policy.Failed(number, s.Mask.Text(whyFailed(reply, err))))
		last = &journalv1.FailedTry{Number: uint32(number), NextMicros: time.Now().Add(s.policy.Backoff(number)).UnixMicro() + 1, Retry: retry}
		if err := s.entry.Add(&journalv1.Record{Kind: &journalv1.Record_FailedTry{FailedTry: last}})(ctx); err != nil {
			return nil, err
		}
		s.endTry()
	}
}

// backOff waits until the try after a failed one may start.
func (s *step) backOff(ctx context.Context, failed *journalv1.FailedTry) error {
	if failed == nil {
		return nil
	}
	if due := time.UnixMicro(failed.GetNextMicros()); time.Until(due) > 0 {
		reason := s.policy.Reason(int(failed.GetNumber()), s.LongSleep)
		if err := s.Waits.Wait(ctx, reason, due, func() error { return wait.Until(ctx, due) }); err != nil {
			return err
		}
	}
	if s.Drain.Holds(s.call.GetScope()) {
		return s.Drain.Hold(ctx)
	}
	return s.Budget.Check(ctx)
}

// try has the program run the step's function once. again says that it failed, and that another try might not.
func (s *step) try(ctx context.Context, number int) (_ *hostv1.Reply, again bool, _ error) {
	call := &hostv1.ToolCall{CallId: s.call.GetId(), Scope: s.entry.Key(), TryNumber: uint32(number)}
	if number > 1 { // The calls within it are not those of the try before.
		call.Scope += fmt.Sprintf("/try-%d", number)
	}
	s.unreplayed.CompareAndSwap(nil, &s.policy.Label)
	var result *hostv1.ToolResult
	invoke := func(ctx context.Context) (err error) {
		result, err = s.callBack(ctx, call)()
		if result.GetIsError() {
			return errThrew
		}
		return err
	}
	var ended tries.Result
	if s.policy.Plain() {
		ended.Err = invoke(ctx)
	} else {
		ended = tries.Run(ctx, s.policy.Deadline(), invoke)
	}
	if ended.StillRunning {
		s.Emit(s.policy.StillRunning(number))
	}
	mayFollow := !ended.IsLast && (!ended.StillRunning || !s.call.GetWrites()) // Two writes must not overlap.
	s.entry.Conclude(&journalv1.Outcome{TimedOut: ended.TimedOut, Final: !ended.TimedOut && result.GetFatal()})
	switch {
	case ended.TimedOut:
		return nil, mayFollow, fault.New("STEP_TIMEOUT", "%s", s.policy.TimedOut()).WithHint("give the step a longer timeout, or more retries")
	case ended.Err != nil && !errors.Is(ended.Err, errThrew):
		return nil, false, ended.Err
	}
	reply, err := s.replyOf(result)
	return reply, err == nil && result.GetIsError() && !result.GetFatal() && mayFollow, err
}

// whyFailed is the message of a try's error, or else the JSON of what it threw.
func whyFailed(reply *hostv1.Reply, err error) string {
	if err != nil {
		return fault.From(err).Message
	}
	var thrown struct {
		Message, Name string
		Value         json.RawMessage
	}
	_ = json.Unmarshal([]byte(reply.GetThrownJson()), &thrown) // A field of another type stays empty.
	return cmp.Or(thrown.Message, thrown.Name, string(thrown.Value))
}

// replyOf checks what the step's function gave.
func (s *step) replyOf(result *hostv1.ToolResult) (*hostv1.Reply, error) {
	label, text := s.policy.Label, result.GetText()
	switch {
	case len(text) > maxStepBytes:
		return nil, failure.New(fault.LimitExceeded, "the result of %s is %d bytes of JSON, and the limit is 25 MiB", label, len(text)).
			WithHint("write it to a file in the workspace, and return the path").AsFatal()
	case text == "" && !result.GetIsError():
		return &hostv1.Reply{}, nil
	case !json.Valid([]byte(text)):
		return nil, node.Violation("a step's result that is not JSON, or is nested over 10,000 deep")
	case result.GetIsError():
		return &hostv1.Reply{Kind: &hostv1.Reply_ThrownJson{ThrownJson: text}}, nil
	}
	reply := valueReply(text)
	if secret, found := s.Mask.Holds(reply); found {
		return nil, failure.New(fault.Validation, "the result of %s holds the secret %s, and would be recorded", label, secret).
			WithHint("leave it out of the result, and call secrets.get() outside the step").AsFatal()
	}
	return reply, nil
}
