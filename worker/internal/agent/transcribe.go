package agent

import (
	"strconv"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/transcript"
)

// writer returns what keeps the conversation for people to read.
func (c *Conversation) writer() *transcript.Writer {
	if c.written == nil {
		opening := &runnerv1.TranscriptOpening{Name: c.Name, Path: c.Path, History: uint32(len(c.History))}
		if c.Parent != nil {
			opening.ParentAgentId = c.Parent.id
		}
		number, _ := strconv.ParseInt(strings.TrimPrefix(c.id, "agent-"), 10, 32) // Identify wrote it.
		c.written = c.team.Transcripts.Writer(int32(number), opening, c.Spec.GetReasoning().GetExclude())
	}
	return c.written
}

// transcribeRequest comes before old images are shed, so that a resumed agent's messages have the same digests.
func (c *Conversation) transcribeRequest() {
	if c.stream == nil {
		c.writer().Sending(c.Spec, c.transcript)
	} else { // A spec is fixed for a stream.
		c.writer().Sending(nil, c.transcript)
	}
}

// transcribeEnd passes over an agent that was stopped before it did anything new, as a flow's is each time that it parks.
func (c *Conversation) transcribeEnd(ended *runnerv1.TurnEnded) {
	if c.written != nil || ended.GetReason() != "cancelled" {
		c.writer().Ended(c.transcript, ended.GetError())
	}
}
