package transcript

import (
	"bytes"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Writer follows one agent's conversation, for one goroutine. Each method takes
// all of the messages, and reports how they differ from the last that it saw.
type Writer struct {
	log           *Log
	agent         int32
	hideReasoning bool
	// opening is nil once it has been reported.
	opening *runnerv1.TranscriptOpening
	// messages are those of the last step, and digests has one for each.
	messages       []*agentloopv1.Message
	setup, digests [][]byte
	// asking says that the last step was a request.
	asking bool
}

// Writer returns the writer of the agent with a number.
func (l *Log) Writer(agent int32, opening *runnerv1.TranscriptOpening, hideReasoning bool) *Writer {
	l.mask.Pass(opening)
	opening.Name, opening.Path = fmt.Sprintf("%.1000s", opening.GetName()), fmt.Sprintf("%.1000s", opening.GetPath())
	return &Writer{log: l, agent: agent, opening: opening, hideReasoning: hideReasoning}
}

// Sending notes what goes to agentloop. spec is nil if it cannot have changed.
func (w *Writer) Sending(spec *agentloopv1.AgentSpec, messages []*agentloopv1.Message) {
	step := w.change(messages)
	if spec != nil {
		if setup := w.log.putSetup(spec); !slices.EqualFunc(setup, w.setup, bytes.Equal) {
			step.Setup, w.setup = setup, setup
		}
	}
	if w.asking && len(step.GetAdd())+len(step.GetSetup()) == 0 {
		return // A broken stream is being opened again.
	}
	if messages[len(messages)-1].GetRole() == agentloopv1.Role_ROLE_USER {
		step.Kind = &runnerv1.TranscriptStep_Asks{Asks: true}
	}
	w.report(step)
}

// Replied notes a model's reply to the messages.
func (w *Writer) Replied(messages []*agentloopv1.Message, reply *agentloopv1.Reply) {
	step := w.change(append(messages, reply.GetMessage()))
	step.Kind = &runnerv1.TranscriptStep_Reply{Reply: w.callOf(reply)}
	w.report(step)
}

// Compacted notes the messages that a compaction has left, and its model call, which may be nil.
func (w *Writer) Compacted(messages []*agentloopv1.Message, reply *agentloopv1.Reply) {
	if reply != nil {
		call := w.callOf(reply)
		call.Aside = w.log.put(reply.GetAside(), &agentloopv1.Aside{Prompt: tooLarge})
		w.report(&runnerv1.TranscriptStep{Keep: uint32(len(w.digests)), Kind: &runnerv1.TranscriptStep_Aside{Aside: call}})
	}
	w.messages = nil // A compaction may change a message in place.
	step := w.change(messages)
	step.Kind = &runnerv1.TranscriptStep_Compacted{Compacted: true}
	w.report(step)
}

// Ended notes how the agent left its messages, and its failure, which may be nil.
func (w *Writer) Ended(messages []*agentloopv1.Message, failure *apiv1.Error) {
	step := w.change(messages)
	if failure != nil {
		failure = proto.CloneOf(failure)
		w.log.mask.Pass(failure)
		step.Kind = &runnerv1.TranscriptStep_Failure{Failure: failure}
	}
	if failure != nil || len(step.GetAdd()) > 0 {
		w.report(step)
	}
}

func (w *Writer) callOf(reply *agentloopv1.Reply) *runnerv1.TranscriptCall {
	return &runnerv1.TranscriptCall{Model: w.log.mask.Text(reply.GetProvider() + "/" + reply.GetModel()), ToolsForbidden: reply.GetToolsForbidden()}
}

// change reports the new messages, and returns the step that leads to them.
func (w *Writer) change(messages []*agentloopv1.Message) *runnerv1.TranscriptStep {
	same := 0
	for same < min(len(messages), len(w.messages)) && messages[same] == w.messages[same] {
		same++
	}
	step := &runnerv1.TranscriptStep{Keep: uint32(same)}
	for i := same; i < len(messages); i++ {
		digest := w.log.putMessage(messages[i], w.hideReasoning)
		if len(step.GetAdd()) == 0 && i < len(w.digests) && bytes.Equal(digest, w.digests[i]) {
			step.Keep++
		} else {
			step.Add = append(step.Add, digest)
		}
	}
	w.messages, w.digests = append(w.messages[:same], messages[same:]...), append(w.digests[:step.GetKeep()], step.GetAdd()...)
	return step
}

func (w *Writer) report(step *runnerv1.TranscriptStep) {
	step.Number, step.Agent, step.Opening = w.log.steps.Add(1), w.agent, w.opening
	w.opening, w.asking = nil, step.GetAsks()
	w.log.sink.Step(step)
}
