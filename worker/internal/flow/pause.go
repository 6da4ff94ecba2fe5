package flow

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
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// The kinds of pause.
const (
	approval = "approval"
	asking   = "question"
	sleep    = "sleep"
	event    = "event"
)

// The purposes of the pauses that a tool's own code did not ask for.
const (
	forApproval = "approval"
	forRerun    = "rerun"
)

const maxPauses = 1000

type pause struct {
	Kind    string `json:"kind"`
	Purpose string `json:"purpose,omitempty"`
	// Text is the question, or the event's name.
	Text      string          `json:"text,omitempty"`
	Options   []string        `json:"options,omitempty"`
	Assignees []string        `json:"assignees,omitempty"`
	Match     json.RawMessage `json:"match,omitempty"`
	// Ms is a sleep's length or an event's timeout, and Until the sleep's end.
	Ms    int64     `json:"ms,omitempty"`
	Until time.Time `json:"until,omitzero"`
	// Version is that of the workflow which paused, and Tool the one that wanted its approval.
	Version uint32 `json:"version,omitempty"`
	Tool    string `json:"tool,omitempty"`
	// KeepAnswers, if set, is how many of the call's answers so far still stand.
	KeepAnswers *int `json:"keepAnswers,omitempty"`
}

// answer is what a tool sees as ctx.resume.
type answer struct {
	InteractionID string          `json:"interactionId"`
	Kind          string          `json:"kind"`
	Approved      bool            `json:"approved,omitempty"`
	Value         json.RawMessage `json:"value,omitempty"`
	TimedOut      bool            `json:"timedOut,omitempty"`
}

// pause records why the call stops, so that no later attempt runs it before the answer.
func (c *invocation) pause(ctx context.Context, p *pause) error {
	if c.turn != nil && c.turn.parent != nil {
		return errInteraction
	} else if c.pauses >= maxPauses {
		return fail(fault.LimitExceeded, "a call may pause %d times", maxPauses).hint("use a Loop")
	}
	if p.Kind == sleep {
		p.Until = time.Now().Add(time.Duration(p.Ms) * time.Millisecond).UTC()
	}
	p.Version = c.in.Assignment.GetWorkflowVersion()
	masked := new(pause)
	if err := json.Unmarshal(c.in.mask(encode(p)), masked); err != nil {
		return err
	}
	return c.record(fact{Pause: masked})(ctx)
}

// resume waits for the answer to the call's pause. It returns an outcome if that settles the call.
func (c *invocation) resume(ctx context.Context) (*outcome, error) {
	p, key := c.paused, c.path
	if c.turn != nil {
		key = c.tool.Name
	}
	a, err := c.in.await(ctx, p, fmt.Sprint(c.entry.id(), "-", c.pauses), key)
	switch {
	case err != nil:
		return nil, err
	case p.Kind == approval && !a.Approved:
		return &outcome{Denied: rejected}, nil
	case p.Purpose == forRerun && textOf(a.Value) != "retry":
		return &outcome{Error: outcomeUnknown()}, nil
	}
	c.record(fact{Answer: a})
	return nil, nil
}

const rejected = "a person did not approve it"

// await returns the answer to a pause. id names it in every attempt, and key for people.
func (in *Interpreter) await(ctx context.Context, p *pause, id, key string) (*answer, error) {
	a := &answer{InteractionID: id, Kind: p.Kind}
	if p.Kind == sleep {
		reason := wait.Nap
		if time.Duration(p.Ms)*time.Millisecond >= in.LongSleep {
			reason = wait.Sleep
		}
		if time.Until(p.Until) <= 0 {
			return a, nil
		}
		return a, in.idle(ctx, reason, waiting{until: p.Until}, func() error { return wait.Until(ctx, p.Until) })
	}
	// The gate must be open before the turn counts as waiting, or its parking would wake it at once.
	req := p.request(id, key)
	req.NoWait = true
	resp, err := in.Ask(ctx, req)
	open := func() bool { return err == nil && resp.GetAnswerJson() == "" && !resp.GetTimedOut() }
	if req.NoWait = false; open() {
		err = in.idle(ctx, wait.Human, waiting{gate: req.GetEntry()}, func() error {
			for open() {
				resp, err = in.Ask(ctx, req)
			}
			return err
		})
	}
	var given struct{ Value string }
	if a.TimedOut = resp.GetTimedOut(); err != nil || a.TimedOut {
		return a, err
	} else if err := json.Unmarshal([]byte(resp.GetAnswerJson()), &given); err != nil {
		return nil, err
	}
	switch {
	case p.Kind == approval:
		a.Approved = given.Value == "approve"
	case p.Options != nil:
		a.Value = encode(given.Value)
	default:
		a.Value = in.mask(parsed(given.Value))
	}
	return a, nil
}

func (in *Interpreter) idle(ctx context.Context, reason wait.Reason, w waiting, fn func() error) error {
	if err := in.files.keep(ctx); err != nil { // Hooks and functions may have written some.
		return err
	}
	makeRoom(ctx)
	return in.Team.Waits.Wait(ctx, reason, w.until, func() error { return in.parking.wait(w, fn) })
}

func (p *pause) request(id, key string) *runnerv1.AskRequest {
	req, asked := &runnerv1.AskRequest{Entry: "pause " + id, Prompt: p.Text, Assignees: p.Assignees}, question.Form{Kind: question.Text}
	options := p.Options
	switch p.Kind {
	case approval:
		options = []string{"approve", "deny"}
	case event:
		key, req.Prompt, req.MatchJson = "event:"+p.Text, fmt.Sprintf("Waiting for the event %q. Its payload, as JSON:", p.Text), string(p.Match)
		if p.Ms > 0 {
			req.Timeout = durationpb.New(time.Duration(p.Ms) * time.Millisecond)
		}
	}
	if options != nil {
		asked = question.Form{Kind: question.Choice, Options: options, AllowOther: new(false)}
	}
	// A key is one short line, and the end of a path says the most.
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, key))
	req.Key, req.InputJson = string(runes[max(0, len(runes)-200):]), string(encode(asked))
	return req
}
