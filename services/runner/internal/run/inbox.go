package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on the messages of one run. All of them go to each attempt, and the unread ones lie in the run's row.
const (
	maxMessages     = 1000
	maxMessageBytes = 2 << 20
	maxUnread       = 100
)

// maxAgentsNamed is how many agents a refusal lists.
const maxAgentsNamed = 20

// CheckSteerable refuses a run in which no agent will call its model again.
func (r *Run) CheckSteerable() error {
	switch {
	case r.Ended():
		return fault.New(fault.Conflict, "run %s has ended, so no agent can take the message", r.ID).WithHint("`trestle runs %s` shows how", r.ID)
	case r.ShownStatus() == Cancelling:
		return fault.New(fault.Conflict, "run %s is being stopped, so no agent can take the message", r.ID).WithHint("start a new run")
	}
	return nil
}

// Steer addresses m to the one listener that a name stands for, and counts it as unread.
func (r *Run) Steer(m *runnerv1.InboxMessage, name string, listeners []*runnerv1.Listener, now time.Time) (err error) {
	if m.To, err = r.addressee(name, listeners); err != nil {
		return err
	}
	count, bytes := r.Inbox.GetCount()+1, r.Inbox.GetBytes()+int64(len(m.GetText()))
	if count > maxMessages || bytes > maxMessageBytes {
		return fault.New(fault.LimitExceeded, "run %s has been sent as much as a run takes: 1,000 messages, or 2 MiB", r.ID).
			WithHint("start a new run, with what its agents must know in its input")
	}
	if len(r.Inbox.GetUnread()) >= maxUnread {
		return fault.New(fault.LimitExceeded, "run %s has %d messages that no agent has read yet, which is the limit", r.ID, maxUnread).
			WithHint("send it again once they are read; `trestle runs %s` shows what the run waits for", r.ID)
	}
	m.Number = count
	unread := &runnerv1.InboxMessage{
		Id: m.GetId(), SenderId: m.GetSenderId(), SenderName: m.GetSenderName(),
		To: &runnerv1.Listener{AgentId: m.GetTo().GetAgentId(), AgentName: m.GetTo().GetAgentName()},
	}
	r.Inbox = &runnerv1.Inbox{Count: count, Bytes: bytes, Unread: append(r.Inbox.GetUnread(), unread)}
	e, shown := messageEvent(unread)
	e.Kind = &runnerv1.Event_MessageSent{MessageSent: shown}
	r.emit(e, now)
	return nil
}

func (r *Run) addressee(name string, listeners []*runnerv1.Listener) (*runnerv1.Listener, error) {
	if len(listeners) == 0 {
		return nil, fault.New(fault.Conflict, "run %s has no agent at work, so none can take the message", r.ID).
			WithHint("send it once one has started, as `trestle runs %s --follow` shows; a child run's agents take theirs by that run's ID", r.ID)
	}
	fitting := func(fits func(*runnerv1.Listener) bool) []*runnerv1.Listener {
		return slices.DeleteFunc(slices.Clone(listeners), func(l *runnerv1.Listener) bool { return !fits(l) })
	}
	// An ID goes before a name, so that every agent can be told from the others.
	found := fitting(func(l *runnerv1.Listener) bool { return l.GetAgentId() == name || name == "" && !l.GetSubagent() })
	if len(found) == 0 {
		found = fitting(func(l *runnerv1.Listener) bool { return l.GetAgentName() == name || l.GetPath() == name })
	}
	const choose = "choose one by its name or its ID with --agent (in the API, agent): %s"
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) == 0:
		return nil, fault.New(fault.NotFound, "run %s has no agent at work named %q", r.ID, name).WithHint(choose, agentList(listeners))
	case name == "":
		return nil, fault.New(fault.Validation, "run %s has %d agents at work", r.ID, len(found)).WithHint(choose, agentList(found))
	}
	return nil, fault.New(fault.Validation, "run %s has %d agents at work named %q", r.ID, len(found), name).WithHint(choose, agentList(found))
}

func agentList(listeners []*runnerv1.Listener) string {
	listeners = slices.SortedFunc(slices.Values(listeners), func(a, b *runnerv1.Listener) int {
		return cmp.Or(cmp.Compare(len(a.GetAgentId()), len(b.GetAgentId())), cmp.Compare(a.GetAgentId(), b.GetAgentId()))
	})
	var names []string
	for _, l := range listeners[:min(len(listeners), maxAgentsNamed)] {
		if name := cmp.Or(l.GetPath(), l.GetAgentName()); name != "" {
			names = append(names, fmt.Sprintf("%q (%s)", name, l.GetAgentId()))
		} else {
			names = append(names, l.GetAgentId())
		}
	}
	if more := len(listeners) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}

// IsUnread reports whether the run's log has yet to say that a message was read.
func (r *Run) IsUnread(id string) bool {
	return slices.ContainsFunc(r.Inbox.GetUnread(), func(m *runnerv1.InboxMessage) bool { return m.GetId() == id })
}

func (r *Run) noteRead(read *runnerv1.AgentMessage) {
	if read != nil && r.Inbox != nil {
		r.Inbox.Unread = slices.DeleteFunc(r.Inbox.Unread, func(m *runnerv1.InboxMessage) bool { return m.GetId() == read.GetMessageId() })
	}
}

// dropUnread tells the log of a run that ends which messages nobody read. They stay in the inbox, for a retry.
func (r *Run) dropUnread(now time.Time) {
	for _, m := range r.Inbox.GetUnread() {
		e, shown := messageEvent(m)
		e.Kind = &runnerv1.Event_MessageDropped{MessageDropped: shown}
		r.emit(e, now)
	}
}

// takeInbox gives a retry the messages of the run that it goes on from.
func (r *Run) takeInbox(failed *Run) {
	if failed.Inbox != nil {
		r.Inbox = proto.CloneOf(failed.Inbox)
	}
}

// messageEvent returns an event about m, which has no kind yet, and what that kind holds.
func messageEvent(m *runnerv1.InboxMessage) (*runnerv1.Event, *runnerv1.AgentMessage) {
	return &runnerv1.Event{AgentId: m.GetTo().GetAgentId(), AgentName: m.GetTo().GetAgentName()},
		&runnerv1.AgentMessage{MessageId: m.GetId(), SenderId: m.GetSenderId(), SenderName: m.GetSenderName()}
}
