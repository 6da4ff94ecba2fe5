package runner_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func listener(number int, name string) *runnerv1.Listener {
	return &runnerv1.Listener{Key: fmt.Sprint("key-", number), AgentId: fmt.Sprint("agent-", number), AgentName: name}
}

// atWork starts a run whose attempt has these listeners.
func (m *testOrg) atWork(listeners ...*runnerv1.Listener) *runnerv1.Assignment {
	m.deploy("", "")
	m.begin(&runnerv1.StartRunRequest{})
	a := m.take()
	m.listen(a, listeners...)
	return a
}

// listen returns the texts of all the messages that the report's response has.
func (m *testOrg) listen(a *runnerv1.Assignment, listeners ...*runnerv1.Listener) string {
	return texts(must(runnerv1.NewAttemptServiceClient(m.conn).Report(m.as(a), &runnerv1.ReportRequest{Listeners: listeners, LastMessage: new(uint32)})).GetMessages())
}

func (m *testOrg) parkForAMinute(a *runnerv1.Assignment) {
	m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: &runnerv1.Parked{WakeTime: timestamppb.New(time.Now().Add(time.Minute))}}})
}

func texts(messages []*runnerv1.InboxMessage) string {
	var all []string
	for _, message := range messages {
		all = append(all, fmt.Sprint(message.GetTo().GetKey(), " ", message.GetText(), " unread=", message.GetUnread()))
	}
	return strings.Join(all, ", ")
}

// steer returns the agent that takes the message, or the refusal.
func (m *testOrg) steer(a *runnerv1.Assignment, agent, text, requestID string) string {
	resp, err := runnerv1.NewSteerServiceClient(m.gateway).SteerRun(m.member, &runnerv1.SteerRunRequest{RunId: a.GetRunId(), Agent: agent, Text: text, RequestId: requestID})
	if err != nil {
		return fault.From(err).Code + " " + fault.From(err).Error()
	}
	return resp.GetAgentId()
}

func (m *testOrg) messageEvents(id string) string {
	stream := must(m.runs.StreamEvents(m.owner, &runnerv1.StreamEventsRequest{RunId: id, Channels: []runnerv1.Channel{runnerv1.Channel_CHANNEL_AGENT}}))
	var all []string
	for _, e := range must(stream.Recv()).GetEvents() {
		field := e.ProtoReflect().WhichOneof(e.ProtoReflect().Descriptor().Oneofs().ByName("kind"))
		shown := e.ProtoReflect().Get(field).Message().Interface().(*runnerv1.AgentMessage)
		all = append(all, fmt.Sprintf("%s %s %s %q", field.Name(), e.GetAgentId(), shown.GetSenderName(), shown.GetText()))
	}
	return strings.Join(all, ", ")
}

func TestAMessageGoesToOneAgentOrIsRefused(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		a := m.atWork()
		m.want("with no agent", m.steer(a, "", "hi", ""), "CONFLICT .*no agent at work.*")

		helper, twin := listener(2, "helper"), listener(10, "coder")
		helper.Subagent, twin.Path = true, "ship/items[2]/coder"
		m.listen(a, listener(1, "coder"), helper)
		m.want("a subagent does not count", m.steer(a, "", "hi", ""), "agent-1")
		m.want("a subagent by name", m.steer(a, "helper", "hi", ""), "agent-2")
		m.want("a blank text", m.steer(a, "", " \n", ""), "VALIDATION .*empty.*")
		m.want("a long text", m.steer(a, "", strings.Repeat("x", 32<<10+1), ""), "VALIDATION .*32768.*")

		m.listen(a, twin)
		m.want("no name", m.steer(a, "", "hi", ""), `VALIDATION .*2 agents at work.*"coder" \(agent-1\), "ship/items\[2\]/coder" \(agent-10\)`)
		m.want("a shared name", m.steer(a, "coder", "hi", ""), `VALIDATION .*2 agents at work named "coder".*agent-10.*`)
		m.want("an unknown name", m.steer(a, "nobody", "hi", ""), `NOT_FOUND .*agent-1.*"helper" \(agent-2\).*agent-10.*`)
		m.want("a path", m.steer(a, twin.GetPath(), "hi", ""), "agent-10")
		m.want("an ID", m.steer(a, "agent-1", "hi", ""), "agent-1")

		m.protect("", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_ADMIN)
		m.want("in a protected environment", m.steer(a, "agent-1", "hi", ""), "FORBIDDEN .*")
	})
}

func TestAMessageIsSentOnceForItsRequestID(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		a := m.atWork(listener(1, ""))
		m.want("the first", m.steer(a, "", "hi", "r"), "agent-1")
		m.restart()
		m.want("a repeat", m.steer(a, "", "hi", "r"), "agent-1")
		m.want("another text", m.steer(a, "", "ho", "r"), "CONFLICT .*another message.*")
		m.want("the messages", m.listen(a), "key-1 hi unread=true")
		must(m.runs.CancelRun(m.owner, &runnerv1.CancelRunRequest{Id: a.GetRunId()}))
		m.want("while it is cancelled", m.steer(a, "", "hi", ""), "CONFLICT .*being stopped.*")
		m.complete(a, "1")
		m.want("after the end", m.steer(a, "", "hi", ""), "CONFLICT .*has ended.*")
		m.want("a repeat after the end", m.steer(a, "", "hi", "r"), "agent-1")
	})
}

func TestAnAgentThatClosesHasEveryMessageThatWasAccepted(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		a := m.atWork(listener(1, ""))
		heard, attempts := make(chan string, 1), runnerv1.NewAttemptServiceClient(m.conn)
		go func() {
			resp := must(attempts.AwaitCancel(m.as(a), &runnerv1.AwaitCancelRequest{LastMessage: new(uint32)}))
			time.Sleep(300 * time.Millisecond) // The worker is far away.
			heard <- texts(resp.GetMessages())
			_, _ = attempts.AwaitCancel(m.as(a), &runnerv1.AwaitCancelRequest{LastMessage: new(uint32(1))})
		}()
		synctest.Wait()
		began := time.Now()
		m.steer(a, "", "in time", "")
		m.want("the sender waits until the worker has it", time.Since(began), "300ms")
		m.want("what the worker hears", <-heard, "key-1 in time unread=true")

		closed := listener(1, "")
		closed.Closed = true
		m.want("the closing report's response", m.listen(a, closed), "key-1 in time unread=true")
		m.want("a later message", m.steer(a, "", "too late", ""), "CONFLICT .*no agent at work.*")
	})
}

func TestMessagesOutlastAttemptsAndTheUnreadAreToldOf(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		a := m.atWork(listener(1, "stays"), listener(2, "gone"))
		m.parkForAMinute(a)
		m.want("while it is parked", m.steer(a, "stays", "one", "")+m.steer(a, "stays", "two", ""), "agent-1agent-1")
		m.want("it stays parked", m.get(a.GetRunId()).GetParked(), "true")
		time.Sleep(2 * time.Minute)

		a = m.take()
		m.want("the next attempt's messages", texts(a.GetMessages()), "key-1 one unread=true, key-1 two unread=true")
		must(runnerv1.NewAttemptServiceClient(m.conn).Report(m.as(a), &runnerv1.ReportRequest{
			Listeners: []*runnerv1.Listener{listener(1, "stays")},
			Events: []*runnerv1.Event{{AgentId: "agent-1", Kind: &runnerv1.Event_MessageRead{MessageRead: &runnerv1.AgentMessage{
				MessageId: a.GetMessages()[0].GetId(), Text: "one", SenderName: "mem",
			}}}},
		}))
		m.want("an agent that did not come back", m.steer(a, "gone", "hi", ""), "NOT_FOUND .*")
		m.fail(a, &apiv1.Error{Code: "PROGRAM_ERROR"})
		m.want("events", m.messageEvents(a.GetRunId()),
			`message_sent agent-1 mem "", message_sent agent-1 mem "", message_read agent-1 mem "one", message_dropped agent-1 mem ""`)

		must(m.runs.RetryRun(m.owner, &runnerv1.RetryRunRequest{Id: a.GetRunId()}))
		m.want("a retry's messages", texts(m.take().GetMessages()), "key-1 one unread=false, key-1 two unread=true")
	})
}

func TestAnOlderWorkerIsSentNoMessage(t *testing.T) {
	inOrg(t, func(t *testing.T, m *testOrg) {
		a := m.atWork(listener(1, ""))
		m.steer(a, "", "hi", "")
		m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{Released: &runnerv1.Released{}}})

		workers, old := runnerv1.NewWorkerServiceClient(m.conn), &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "old", Slots: 1}
		must(workers.Announce(t.Context(), &runnerv1.AnnounceRequest{Worker: old}))
		a = must(workers.Claim(t.Context(), &runnerv1.ClaimRequest{Worker: old})).GetAssignment()
		m.want("a message", m.steer(a, "", "hi", ""), `UNSUPPORTED .*"old".*upgrade the worker`)
		m.want("its report's response", texts(must(runnerv1.NewAttemptServiceClient(m.conn).Report(m.as(a), &runnerv1.ReportRequest{})).GetMessages()), "")
		m.complete(a, "1")
		m.want("events", m.messageEvents(a.GetRunId()), `message_sent .*, message_dropped .*`)
	})
}

func TestARunTakesOnlySoManyMessages(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		for text, limit := range map[string]struct {
			count   int
			refusal string
		}{"hi": {100, "100 messages that no agent has read"}, strings.Repeat("x", 32<<10): {64, "2 MiB"}} {
			a := m.atWork(listener(1, ""))
			m.parkForAMinute(a)
			for range limit.count {
				m.want("a message within the limit", m.steer(a, "", text, ""), "agent-1")
			}
			m.want("one more", m.steer(a, "", text, ""), "LIMIT_EXCEEDED .*"+limit.refusal+".*")
		}
	})
}
