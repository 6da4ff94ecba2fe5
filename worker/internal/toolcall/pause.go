package toolcall

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/types/known/durationpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

const (
	maxPauses = 1000
	// rerun is the answer that has a call which was cut off run again.
	rerun       = "retry"
	notApproved = "a person did not approve it"
	// maxKey bounds a question's key, in characters.
	maxKey = 200
)

// ErrCannotPause ends a subagent whose call would pause.
var ErrCannotPause = failure.New("delegation.interaction-unsupported", "a subagent cannot pause for an approval, a question, a sleep or an event").
	WithHint("give that tool to the parent")

// Pauses is how a call waits for a person, an event or a time.
type Pauses struct {
	Run      *runnerv1.Assignment
	Branches *branches.Group
	// Ask asks the runner about a gate, once.
	Ask func(context.Context, *runnerv1.AskRequest) (*runnerv1.AskResponse, error)
	// LongSleep is the shortest sleep for which the attempt gives up its slot.
	LongSleep time.Duration
}

// pause records why the call stops, so that no later attempt runs it before the answer.
func (e *Executor) pause(ctx context.Context, c *Call, p *facts.Pause) error {
	if e.Pauses == nil {
		return ErrCannotPause
	}
	if c.pauses >= maxPauses {
		return failure.New(fault.LimitExceeded, "a call may pause %d times", maxPauses).WithHint("use a Loop")
	}
	if p.Kind == facts.Sleep {
		p.Until = time.Now().Add(time.Duration(p.Ms) * time.Millisecond).UTC()
	}
	p.Version = e.Pauses.Run.GetWorkflowVersion()
	masked := new(facts.Pause)
	if err := json.Unmarshal(e.Mask.Value(jsonvalue.Encode(p)), masked); err != nil {
		return err
	}
	return c.note(facts.Fact{Pause: masked})(ctx)
}

// resume waits for the answer to the call's pause. It returns an outcome if the answer ends the call.
func (e *Executor) resume(ctx context.Context, c *Call) (*facts.Outcome, error) {
	p := c.paused
	answer := &facts.Answer{InteractionID: fmt.Sprint(c.Record.ID(), "-", c.pauses), Kind: p.Kind}
	var err error
	if p.Kind == facts.Sleep {
		err = e.Pauses.sleep(ctx, p)
	} else {
		err = e.awaitAnswer(ctx, c, answer)
	}
	switch {
	case err != nil:
		return nil, err
	case p.Kind == facts.Approval && !answer.Approved:
		return &facts.Outcome{Denied: notApproved}, nil
	case p.Purpose == facts.ForRerun && jsonvalue.Text(answer.Value) != rerun:
		return nil, new(e.Errors.OutcomeUnknown)
	}
	c.note(facts.Fact{Answer: answer})
	return nil, nil
}

func (ps *Pauses) sleep(ctx context.Context, p *facts.Pause) error {
	if time.Until(p.Until) <= 0 {
		return nil
	}
	w := branches.Wait{Reason: wait.Nap, Until: p.Until}
	if time.Duration(p.Ms)*time.Millisecond >= ps.LongSleep {
		w.Reason = wait.Sleep
	}
	return ps.Branches.Wait(ctx, w, func() error { return wait.Until(ctx, p.Until) })
}

// awaitAnswer fills in the answer from the gate of the call's pause.
func (e *Executor) awaitAnswer(ctx context.Context, c *Call, answer *facts.Answer) error {
	key := c.Tool.Name
	if c.ID == "" {
		key = e.Caller // People know a node by its path.
	}
	req := gateRequest(c.paused, answer.InteractionID, key)
	if c.paused.Kind == facts.Approval {
		req.AgentId, req.ToolCallId = e.AgentID, c.ID
	}
	resp, err := e.Pauses.awaitGate(ctx, req)
	answer.TimedOut = resp.GetTimedOut()
	if err != nil || answer.TimedOut {
		return err
	}
	var given struct{ Value string }
	if err := json.Unmarshal([]byte(resp.GetAnswerJson()), &given); err != nil {
		return err
	}
	switch {
	case c.paused.Kind == facts.Approval:
		answer.Approved = given.Value == question.Approve
	case c.paused.Options != nil:
		answer.Value = jsonvalue.Encode(given.Value)
	default:
		answer.Value = e.Mask.Value(jsonvalue.Parse(given.Value))
	}
	return nil
}

func (ps *Pauses) awaitGate(ctx context.Context, req *runnerv1.AskRequest) (*runnerv1.AskResponse, error) {
	tries.Bound(ctx, req)
	// The gate must be open before the turn counts as waiting, or its parking would wake it at once.
	req.NoWait = true
	resp, err := ps.Ask(ctx, req)
	req.NoWait = false
	open := func() bool { return err == nil && resp.GetAnswerJson() == "" && !resp.GetTimedOut() }
	if open() {
		err = ps.Branches.Wait(ctx, branches.Wait{Reason: wait.Human, Gate: req.GetEntry()}, func() error {
			for open() {
				resp, err = ps.Ask(ctx, req)
			}
			return err
		})
	}
	return resp, err
}

// gateRequest turns a pause into a question. id names it in every attempt, and key for people.
func gateRequest(p *facts.Pause, id, key string) *runnerv1.AskRequest {
	req := &runnerv1.AskRequest{Entry: "pause " + id, Prompt: p.Text, Assignees: p.Assignees, ExcludeStarter: p.ExcludeStarter}
	options := p.Options
	switch p.Kind {
	case facts.Approval:
		options = []string{question.Approve, question.Deny}
	case facts.Event:
		key = "event:" + p.Text
		req.Prompt, req.MatchJson = fmt.Sprintf("Waiting for the event %q. Its payload, as JSON:", p.Text), string(p.Match)
		if p.Ms > 0 {
			req.Timeout = durationpb.New(time.Duration(p.Ms) * time.Millisecond)
		}
	}
	form := question.Form{Kind: question.Text}
	if options != nil {
		form = question.Form{Kind: question.Choice, Options: options, AllowOther: new(false)}
	}
	req.Key, req.InputJson = keyOf(key), string(jsonvalue.Encode(form))
	return req
}

// keyOf makes a question's key, which is one short line. The end of a path says the most.
func keyOf(text string) string {
	line := []rune(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
	return string(line[max(0, len(line)-maxKey):])
}
