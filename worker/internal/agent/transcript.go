package agent

import (
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/internal/llm/media"
)

// Transcript returns the conversation so far, with its history.
func (c *Conversation) Transcript() []*agentloopv1.Message {
	c.shed()
	return c.transcript
}

func (c *Conversation) shed() {
	media.Shed(c.transcript)
	c.sized = tally{}
}

func (c *Conversation) applyCompaction(edit *agentloopv1.Compaction) {
	c.transcript, c.sized = compaction.Apply(c.transcript, edit), tally{}
}

// tally is the size of a transcript's first messages.
type tally struct{ messages, bytes int }

// size is about what the conversation takes of the worker's memory, with the copy that is sent.
func (c *Conversation) size() int {
	for _, message := range c.transcript[c.sized.messages:] {
		c.sized.bytes += proto.Size(message)
	}
	c.sized.messages = len(c.transcript)
	return 2 * c.sized.bytes
}

// Recall brings a message or a compaction that an earlier attempt recorded into the transcript.
func (c *Conversation) Recall(record *journalv1.Record) {
	if message := record.GetMessage(); message != nil {
		c.transcript = append(c.transcript, message)
		c.recallSteering(message)
		c.recalledReplies += repliesIn(message)
		c.draft.named += len(message.GetBlocks()) + 1 // So that no block's ID is used again.
	} else if edit := record.GetCompaction(); edit != nil {
		c.saveCut(edit, true)
		c.applyCompaction(edit)
	}
}

// LastReply returns the text and the calls of the reply that ends the transcript.
func (c *Conversation) LastReply() (text string, calls []*agentloopv1.ToolCall) {
	for _, block := range c.last().GetBlocks() {
		text += block.GetText()
	}
	return text, callsOf(c.last())
}

// Replace puts text in place of the last reply.
func (c *Conversation) Replace(text string) {
	c.transcript[len(c.transcript)-1] = c.textMessage(agentloopv1.Role_ROLE_ASSISTANT, text)
	c.sized = tally{}
}

// Tell adds a message of the user's.
func (c *Conversation) Tell(text string) {
	c.transcript = append(c.transcript, c.textMessage(agentloopv1.Role_ROLE_USER, text))
}

func (c *Conversation) last() *agentloopv1.Message { return c.transcript[len(c.transcript)-1] }

func (c *Conversation) textMessage(role agentloopv1.Role, text string) *agentloopv1.Message {
	return &agentloopv1.Message{Role: role, Blocks: []*agentloopv1.Block{{Kind: &agentloopv1.Block_Text{Text: c.team.Mask.Text(text)}}}}
}

func resultsMessage(results []*agentloopv1.ToolResult) *agentloopv1.Message {
	message := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_USER}
	for _, result := range results {
		message.Blocks = append(message.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: result}})
	}
	return message
}

func callsOf(message *agentloopv1.Message) (calls []*agentloopv1.ToolCall) {
	for _, block := range message.GetBlocks() {
		if call := block.GetToolCall(); call != nil {
			calls = append(calls, call)
		}
	}
	return calls
}

// repliesIn also counts the replies that a compaction has left out.
func repliesIn(messages ...*agentloopv1.Message) (n uint32) {
	for _, m := range messages {
		n += m.GetOmitted().GetReplies()
		if m.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
			n++
		}
	}
	return n
}
