package cli

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// asker puts the questions of a run and its descendants to the person at the
// terminal. Without one it says how to answer them.
type asker struct {
	gates runnerv1.GateServiceClient
	view  *progress.View
	runID string
	// keys is nil without a terminal.
	keys *keyboard
	seen map[string]bool
}

func (s *session) newAsker(runID string, view *progress.View) *asker {
	a := &asker{gates: runnerv1.NewGateServiceClient(s.conn), view: view, runID: runID, seen: map[string]bool{}}
	if atTerminal() {
		a.keys = stdin()
	}
	return a
}

const askInterval = 500 * time.Millisecond

// serve looks for questions while there may be some.
func (a *asker) serve(ctx context.Context, possible func() bool) {
	for chore.Pause(ctx, askInterval) {
		if !possible() {
			continue
		}
		for _, g := range a.open(ctx) {
			if f, err := question.Parse(g.GetInputJson()); err == nil && !a.seen[g.GetId()] {
				a.seen[g.GetId()] = true
				a.ask(ctx, g, f)
				break // The others may have closed meanwhile.
			}
		}
	}
}

func (a *asker) open(ctx context.Context) []*runnerv1.Gate {
	resp, _ := a.gates.ListGates(ctx, &runnerv1.ListGatesRequest{RunId: a.runID}) // The event stream reports outages.
	return resp.GetGates()
}

func (a *asker) ask(ctx context.Context, g *runnerv1.Gate, f question.Form) {
	defer a.view.Hold()()
	a.view.Say(describeQuestion(g, f))
	for a.keys != nil {
		a.view.Say(instruction(f))
		text, ok := a.read(ctx, g)
		for f.Multiline && ok && !strings.HasSuffix("\n"+text, "\n.") {
			var more string
			more, ok = a.read(ctx, g)
			text += "\n" + more
		}
		if !ok && a.keys != nil {
			return
		} else if !ok {
			break
		}
		_, err := a.gates.AnswerGate(ctx, typedAnswer(g, f, text))
		if err == nil {
			return
		}
		if a.view.Say(fault.From(err).Error()); !fault.Is(err, fault.Validation) && !fault.Is(err, fault.Unavailable) {
			return
		}
	}
	a.view.Say("Answer with: trestle respond " + g.GetRunId() + " " + g.GetId() + " --value ...")
}

// read returns false if the gate closes or the input ends first.
func (a *asker) read(ctx context.Context, g *runnerv1.Gate) (string, bool) {
	for {
		select {
		case a.keys.want <- struct{}{}:
		case line, ok := <-a.keys.lines:
			if !ok {
				a.keys = nil
			}
			return line, ok
		case <-ctx.Done():
			return "", false
		case <-time.After(askInterval):
			resp, err := a.gates.ListGates(ctx, &runnerv1.ListGatesRequest{RunId: g.GetRunId()})
			if err == nil && !slices.ContainsFunc(resp.GetGates(), func(open *runnerv1.Gate) bool { return open.GetId() == g.GetId() }) {
				return "", false
			}
		}
	}
}

func instruction(f question.Form) string {
	other := ""
	if f.TakesOther() {
		other = ", or " + cmp.Or(f.OtherLabel, "something else")
	}
	example := ""
	if f.Placeholder != "" {
		example = " (" + f.Placeholder + ")"
	}
	switch {
	case f.Kind == question.Choice:
		return "Type a number or an option" + other + ":"
	case f.Kind == question.Multiselect:
		return "Type numbers or options with commas between" + other + ":"
	case f.Multiline:
		return "Type your answer" + example + ", and end it with a line that has only a dot:"
	}
	return "Type your answer" + example + ":"
}

func typedAnswer(g *runnerv1.Gate, f question.Form, text string) *runnerv1.AnswerGateRequest {
	pick := func(typed string) string {
		typed = strings.TrimSpace(typed)
		if n, err := strconv.Atoi(typed); err == nil && n >= 1 && n <= len(f.Options) && !slices.Contains(f.Options, typed) {
			return f.Options[n-1]
		}
		return typed
	}
	answer := &runnerv1.AnswerGateRequest{RunId: g.GetRunId(), Key: g.GetId()}
	switch {
	case f.Kind == question.Multiselect:
		for typed := range strings.SplitSeq(text, ",") {
			answer.Values = append(answer.Values, pick(typed))
		}
	case f.Kind == question.Choice:
		answer.Value = new(pick(text))
	case f.Multiline:
		answer.Value = new(chomp(strings.TrimSuffix(text, ".")))
	default:
		answer.Value = &text
	}
	return answer
}
