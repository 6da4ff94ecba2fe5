package agent

import (
	"context"
	"fmt"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

const (
	steeringLead = "[A message from %q, sent while you were working.%s]\n\n%s"
	// Only an agent's last reply is its answer, so "understood" would not do.
	answerAgain = " Your last reply has not been passed on, so give your whole answer again when you are done."
)

// steering is where a conversation stands with the messages that people send it.
//
// The journal alone says what has been read. So a message reaches an agent that
// resumes exactly once, and one that starts afresh is given all of its messages again.
type steering struct {
	// recalled holds the IDs of the messages that earlier attempts recorded.
	recalled map[string]bool
	// taken counts the agent's messages in the inbox that this attempt has dealt with.
	taken int
	// listening says that the runner accepts messages for the agent.
	listening bool
	// closed waits until the runner has stopped that, and the inbox has all that it accepted.
	closed journal.Stored
}

// listen has the runner accept messages for the agent.
func (c *Conversation) listen() {
	if !c.steering.listening && !c.Finished && c.team.Listen != nil {
		c.steering.listening = true
		c.team.Listen(c.listener(false))
	}
}

func (c *Conversation) stopListening() {
	if c.steering.listening {
		c.steering.listening, c.steering.closed = false, c.team.Listen(c.listener(true))
	}
}

func (c *Conversation) listener(closed bool) *runnerv1.Listener {
	return &runnerv1.Listener{
		Key: c.Key, AgentId: c.id, Subagent: c.Parent != nil, Closed: closed, ForClient: c.exposure() == Steerable,
		AgentName: fmt.Sprintf("%.1000s", c.Name), Path: fmt.Sprintf("%.1000s", c.team.Mask.Text(c.Path)),
	}
}

func (c *Conversation) recallSteering(message *agentloopv1.Message) {
	if id := message.GetSteeringId(); id != "" {
		if c.steering.recalled == nil {
			c.steering.recalled = map[string]bool{}
		}
		c.steering.recalled[id] = true
	}
}

// readMessages adds the agent's new messages to its transcript, and reports whether there were any.
func (c *Conversation) readMessages(ctx context.Context, record Recorder) (added bool, err error) {
	for _, m := range c.team.Inbox.after(c.Key, c.steering.taken) {
		c.steering.taken++
		if !c.steering.recalled[m.GetId()] {
			added = true
			if err := c.addMessage(ctx, m, record); err != nil {
				return false, err
			}
		} else if !m.GetUnread() { // Otherwise a crash came between its record and its event.
			continue
		}
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_MessageRead{MessageRead: &runnerv1.AgentMessage{
			MessageId: m.GetId(), Text: m.GetText(), SenderId: m.GetSenderId(), SenderName: m.GetSenderName(),
		}}})
	}
	return added, nil
}

func (c *Conversation) addMessage(ctx context.Context, m *runnerv1.InboxMessage, record Recorder) error {
	c.closeStream() // An open stream takes only results.
	note := ""
	if c.last().GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
		note = answerAgain
	}
	c.Tell(fmt.Sprintf(steeringLead, m.GetSenderName(), note, m.GetText()))
	c.last().SteeringId = m.GetId()
	return record(ctx, &journalv1.Record{Kind: &journalv1.Record_Message{Message: c.last()}})(ctx)
}

// readLastMessages follows an answer. If it finds none, the runner accepts no more, so the answer stands.
func (c *Conversation) readLastMessages(ctx context.Context, record Recorder) (added bool, err error) {
	if c.stopListening(); c.steering.closed == nil {
		return false, nil
	}
	if err := c.steering.closed(ctx); err != nil {
		return false, err
	}
	return c.readMessages(ctx, record)
}
