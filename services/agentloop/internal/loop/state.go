package loop

import (
	"errors"
	"fmt"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

const (
	defaultCeiling = 500
	// How many cut or empty replies in a row end the agent.
	maxUnusable = 3
	remindEvery = 20
	warnAhead   = 3
)

// rules is what the state needs of the spec.
type rules struct {
	ceiling int
	schema  *structured.Schema
	// stepwise leaves it to the worker to go on after tools, and to check the answer.
	stepwise bool
	// looks holds the names of the tools that only look.
	looks map[string]bool
}

// action is what the loop does next. At most one field is set; with none, it
// calls the model.
type action struct {
	calls    []*agentloopv1.ToolCall
	feedback string
	answer   *agentloopv1.Answer
	failure  *fault.Error
}

// state is a fold over the transcript.
type state struct {
	rules
	next action

	toolTurns  int
	unusable   int
	correcting bool
	guards     guards
}

func (s *state) toolsAllowed() bool { return s.toolTurns < s.ceiling && !s.correcting }

func (s *state) observe(m *agentloopv1.Message) {
	switch {
	case m.GetOmitted() != nil:
		*s = state{rules: s.rules, toolTurns: int(m.GetOmitted().GetToolTurns()), guards: s.guards.afterSummary(m.GetOmitted().GetStreaks())}
	case message.FromModel(m):
		s.next = s.afterReply(m)
	case s.next.answer.GetValueJson() != "" && structured.IsRejection(message.Text(m)): // by the program's own validator
		s.correcting, s.next = true, action{}
	case s.next.answer != nil && m.GetSteeringId() != "": // It gets no more turns, or a sender could keep it going.
		s.correcting, s.next = false, action{}
	case s.next.answer != nil: // a further prompt starts afresh
		*s = state{rules: s.rules}
	case s.next.calls != nil:
		s.next = s.afterResults(m)
	case m.GetSteeringId() != "" && s.next.feedback != "": // The loop's own words are still due.
	default:
		s.next = action{}
	}
}

func (s *state) afterReply(m *agentloopv1.Message) action {
	cut, text, calls := message.CutOf(m), message.Text(m), message.Calls(m)
	switch {
	case cut.Stop == message.StopRefusal:
		return action{failure: fault.New(fault.ProviderError, "%s", strings.TrimSuffix("the model refused to answer: "+cut.Detail, ": ")).
			WithHint("reword the prompt, or use another model")}
	case cut.Stop == message.StopContext:
		return s.askAgain("Your last reply ran out of context and was discarded; nothing ran. Room has been made. Go on.",
			fault.New(fault.ProviderError, "the conversation has filled the model's context window %d times in a row", maxUnusable).
				WithHint("give the agent a shorter prompt or fewer tools, or the model a larger window; Ollama's is OLLAMA_CONTEXT_LENGTH"))
	case cut.Stop == message.StopSchema && s.schema != nil:
		return s.reject(errors.New("it does not fit the schema"))
	case cut.Stop == message.StopMalformed:
		return s.askAgain("Your last reply had a malformed tool call and was discarded; nothing ran. Call only the tools you were given, with valid JSON arguments.",
			fault.New(fault.ProviderError, "the model's tool call was malformed %d times in a row", maxUnusable).
				WithHint("simplify the tools' schemas, or use another model"))
	case cut.Stop != "":
		return s.askAgain("Your last reply passed the output limit and was discarded; none of its tool calls ran. Say less, or work in smaller steps.",
			fault.New(fault.ProviderError, "the model's reply was cut off by the output limit %d times in a row", maxUnusable).
				WithHint("ask for less at a time, or raise --model-max-output"))
	case len(calls) > 0 && s.toolsAllowed():
		s.unusable = 0
		s.toolTurns++
		if failure := s.guards.called(calls); failure != nil {
			return action{failure: failure}
		}
		return action{calls: calls}
	case message.Blank(text):
		ask := "Your last reply was empty. Go on with the task, or give your final answer."
		if !s.toolsAllowed() {
			ask = "Your last reply had no text, and tools are no longer available. Give your final answer."
		}
		return s.askAgain(ask, fault.New(fault.ProviderError, "the model's reply was empty %d times in a row", maxUnusable).
			WithHint("tell the agent what to answer with, or use another model"))
	case s.schema == nil || s.stepwise:
		return action{answer: &agentloopv1.Answer{Kind: &agentloopv1.Answer_Text{Text: text}}}
	}
	s.unusable = 0
	return s.parse(text)
}

func (s *state) askAgain(feedback string, failure *fault.Error) action {
	if s.unusable++; s.unusable >= maxUnusable {
		return action{failure: failure}
	}
	return action{feedback: feedback}
}

func (s *state) parse(text string) action {
	value, err := s.schema.Parse(text)
	if err == nil {
		return action{answer: &agentloopv1.Answer{Kind: &agentloopv1.Answer_ValueJson{ValueJson: value}}}
	}
	return s.reject(err)
}

func (s *state) reject(err error) action {
	if s.correcting {
		return action{failure: fault.New(fault.Validation, "the agent's answer was rejected even after a correction: %v", err).
			WithHint("loosen the schema, or explain its fields in the prompt")}
	}
	s.correcting = true
	return action{feedback: structured.Rejection(s.schema.Text(), err.Error())}
}

func (s *state) afterResults(m *agentloopv1.Message) action {
	if !s.stepwise { // A declarative agent's hooks judge its progress.
		s.guards.judge(s.next.calls, m, s.looks)
	}
	notes, failure := s.guards.answered(m)
	switch left := s.ceiling - s.toolTurns; {
	case failure != nil:
		return action{failure: failure}
	case left == 0:
		notes = []string{"You have used all of your turns with tools. Give your final answer now, from what you have."}
	case left == warnAhead:
		notes = append(notes, fmt.Sprintf("You have %d turns with tools left. Finish what matters most, then answer.", left))
	case s.toolTurns%remindEvery == 0:
		notes = append(notes, fmt.Sprintf("You have used tools for %d turns. If the task is done, give your final answer.", s.toolTurns))
	}
	return action{feedback: strings.Join(notes, "\n\n")}
}
