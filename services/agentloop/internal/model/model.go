package model

import (
	"context"
	"errors"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/llm/shown"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// Worker is what a model needs of the agent's stream.
type Worker struct {
	Send func(*agentloopv1.RunAgentResponse) error
	// Waits is whether the worker understands Waiting, and TroubledFor is as in Start.
	Waits       bool
	TroubledFor time.Duration
	// GiveWay is asked now and then during a wait. Its error ends the stream.
	GiveWay func() error
}

// Model is one agent's conversation with the models of its route.
type Model struct {
	router *Router
	spec   *agentloopv1.AgentSpec
	worker Worker

	// route is the name of the candidates' route, if they have one.
	route      string
	candidates []*candidate
	current    *candidate
	// unusable says which candidates have been given up, and why.
	unusable string

	messages []*agentloopv1.Message
	// conversation is messages in the current candidate's format. It is nil until a call needs it.
	conversation provider.Conversation
	replies      int
	usedIDs      map[string]bool

	// troubled is when the call in hand first failed, attempts how often it has, and reason why the last did.
	troubled time.Time
	attempts int
	reason   string
}

// Append adds a message to the conversation.
func (m *Model) Append(msg *agentloopv1.Message) {
	if message.FromModel(msg) {
		m.replies++
	}
	for _, call := range message.Calls(msg) {
		m.usedIDs[call.GetId()] = true
	}
	m.replies += int(msg.GetOmitted().GetReplies())
	for _, id := range msg.GetOmitted().GetCallIds() {
		m.usedIDs[id] = true
	}
	if m.messages = append(m.messages, msg); m.conversation != nil {
		m.conversation.Append(shown.ForModel(msg, m.current.fullName()))
	}
}

// Rewritten says that earlier messages have changed in place.
func (m *Model) Rewritten() { m.conversation = nil }

// Scripted reports whether a script answers, which has no window and can write no summary.
func (m *Model) Scripted() bool { return m.current.gate == nil }

// Window returns the current model's context window, or 0 if that is unknown.
func (m *Model) Window() int {
	if m.Scripted() {
		return 0
	}
	c := m.current
	if learned := c.gate.Window(); learned > 0 && (c.window == 0 || learned < c.window) {
		return learned
	}
	return c.window
}

// MayTruncate reports whether the current model may be served by one that drops
// messages in silence. No table knows the window of a model that people run themselves.
func (m *Model) MayTruncate() bool {
	return m.current.local && (m.current.rate.Window == 0 || m.current.rate.Input == 0)
}

// Unpriced returns "provider/model" if its calls cost an unknown amount, and else "".
func (m *Model) Unpriced() string {
	if m.current.priced || m.Scripted() {
		return ""
	}
	return m.current.fullName()
}

// Estimate charges a reply for so many tokens, if its provider reported none.
func (m *Model) Estimate(reply *agentloopv1.Reply, input, output float64) {
	if used := reply.GetUsage(); used.GetUnpricedCalls() > 0 && used.GetInputTokens()+used.GetOutputTokens() == 0 {
		reply.Usage = m.current.charge(&apiv1.Usage{InputTokens: int64(input) + 1, OutputTokens: int64(output) + 1})
	}
}

// Call gets the next reply to a request of about so many tokens, and sends its
// deltas, retries and waits meanwhile. A reply that was cut comes back void,
// with its usage. Its errors include ErrSwitched and *Refusal.
func (m *Model) Call(ctx context.Context, tools bool, tokens float64) (*agentloopv1.Reply, error) {
	if m.conversation == nil {
		m.conversation = m.open(provider.Agent{
			Instructions: m.spec.GetInstructions(), Tools: provider.FlatTools(m.spec.GetTools()),
			Schema: m.spec.GetOutputSchemaJson(), Reasoning: m.spec.GetReasoning(),
		}, m.messages...)
	}
	return m.call(ctx, request{conversation: m.conversation, tools: tools, streamed: true, tokens: int64(tokens)})
}

// Ask is Call in a conversation of its own, without tools or reasoning, of which nothing is streamed.
func (m *Model) Ask(ctx context.Context, instructions, prompt string, tokens float64) (*agentloopv1.Reply, error) {
	for {
		aside := m.open(provider.Agent{Instructions: []string{instructions}}, message.User(prompt))
		if reply, err := m.call(ctx, request{conversation: aside, tokens: int64(tokens)}); !errors.Is(err, ErrSwitched) {
			return reply, err
		}
	}
}

func (m *Model) open(agent provider.Agent, messages ...*agentloopv1.Message) provider.Conversation {
	agent.Model, agent.MaxOutput = m.current.model, m.router.settings.MaxOutput
	conversation := m.current.provider.Open(agent)
	for _, msg := range messages {
		conversation.Append(shown.ForModel(msg, m.current.fullName()))
	}
	return conversation
}
