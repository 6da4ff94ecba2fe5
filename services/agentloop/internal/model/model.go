package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/price"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/scripted"
)

const (
	maxAttempts = 5
	// maxTokens is more than any call can have consumed.
	maxTokens = 100_000_000
)

var overflow = regexp.MustCompile(`(?i)context[ _](length|size|window)|(prompt|input) is too long`)

// Model is one agent's conversation with its model.
type Model struct {
	router        *Router
	route         route
	name          string
	rate          price.Rate
	priced        bool
	window        int
	agent         provider.Agent
	conversation  provider.Conversation
	hideReasoning bool

	replies int
	usedIDs map[string]bool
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
	m.conversation.Append(msg)
}

// Rewrite replaces the conversation. Its earlier replies still count, and their IDs stay taken.
func (m *Model) Rewrite(messages []*agentloopv1.Message) {
	m.conversation = m.route.provider.Open(m.agent)
	for _, msg := range messages {
		m.conversation.Append(msg)
	}
}

// Room returns the context window, 0 if unknown. A script can write no summary.
func (m *Model) Room() (tokens int, summarizes bool) {
	return m.window, m.route.name != scripted.Name
}

func (m *Model) fullName() string { return m.route.name + "/" + m.name }

// Unpriced returns "provider/model" if its calls cost an unknown amount, and else "".
func (m *Model) Unpriced() string {
	if m.priced || m.route.name == scripted.Name {
		return ""
	}
	return m.fullName()
}

// Estimate charges a reply for so many tokens, if its provider reported none.
func (m *Model) Estimate(reply *agentloopv1.Reply, input, output float64) {
	if used := reply.GetUsage(); used.GetUnpricedCalls() > 0 && used.GetInputTokens()+used.GetOutputTokens() == 0 {
		reply.Usage = m.charge(&apiv1.Usage{InputTokens: int64(input) + 1, OutputTokens: int64(output) + 1})
	}
}

// Ask makes one call in a conversation of its own, of which nothing is streamed.
func (m *Model) Ask(ctx context.Context, instructions, prompt string) (*agentloopv1.Reply, error) {
	aside := *m
	aside.agent = provider.Agent{Model: m.name, Instructions: []string{instructions}, MaxOutput: m.agent.MaxOutput}
	aside.Rewrite([]*agentloopv1.Message{message.User(prompt)})
	return aside.Call(ctx, false, func(*agentloopv1.RunAgentResponse) error { return nil })
}

// Call gets the next reply, and sends its deltas and retries meanwhile. A reply
// that was cut comes back void, with its usage.
func (m *Model) Call(ctx context.Context, tools bool, send func(*agentloopv1.RunAgentResponse) error) (*agentloopv1.Reply, error) {
	ctx, call := m.router.meters.start(ctx, m.route.name, m.name)
	reply, finish, err := m.retry(ctx, call, tools, send)
	call.end(ctx, reply.GetUsage(), finish, err)
	if failure, ok := errors.AsType[*provider.Failure](err); ok {
		return nil, m.explain(failure, call.attempts)
	}
	return reply, err
}

func (m *Model) retry(ctx context.Context, call *observed, tools bool, send func(*agentloopv1.RunAgentResponse) error) (*agentloopv1.Reply, string, error) {
	discard := func(reason string) error {
		return send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Retry{Retry: &agentloopv1.Retry{Reason: reason}}})
	}
	for delay := m.router.settings.RetryDelay; ; delay *= 2 {
		var sendErr error
		draft := &provider.Draft{Tools: tools, Step: m.replies, UsedIDs: m.usedIDs, Send: func(d *agentloopv1.Delta) error {
			if m.hideReasoning && d.GetReasoning() != "" {
				return nil
			}
			sendErr = send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Delta{Delta: d}})
			return sendErr
		}}
		call.attempts++
		result, err := m.attempt(ctx, draft)
		if gone := cmp.Or(sendErr, ctx.Err()); gone != nil {
			return nil, "", gone
		}
		if err == nil {
			reply := &agentloopv1.Reply{Message: draft.Message(), Usage: m.charge(result.Usage), Provider: m.route.name, Model: m.name}
			if cut := result.Cut; cut.Stop != "" {
				cut.Detail = m.scrub(cut.Detail)
				reply.Message = message.Void(cut)
				err = discard(fmt.Sprintf("the reply ended early (%s)", m.scrub(result.Finish)))
			}
			return reply, m.scrub(result.Finish), err
		}
		failure, ok := errors.AsType[*provider.Failure](err)
		if !ok || !failure.Transient || call.attempts == maxAttempts || failure.RetryAfter > m.router.settings.MaxRetryAfter {
			return nil, "", err
		}
		if err := discard(m.scrub(failure.Message)); err != nil {
			return nil, "", err
		}
		select {
		case <-time.After(backoff(delay, failure.RetryAfter)):
		case <-rpc.Draining(ctx):
			return nil, "", rpc.ErrDraining
		case <-ctx.Done():
			return nil, "", ctx.Err()
		}
	}
}

// attempt fails with a *provider.Failure or a *fault.Error.
func (m *Model) attempt(ctx context.Context, draft *provider.Draft) (provider.Result, error) {
	// Keep-alives hold off the idle timer, so the whole attempt has a limit too.
	ctx, cancel := context.WithTimeout(ctx, m.router.settings.Timeout)
	defer cancel()
	result, err := m.conversation.Call(ctx, draft)
	_, ours := errors.AsType[*fault.Error](err)
	_, theirs := errors.AsType[*provider.Failure](err)
	switch {
	case err == nil || ours:
	case ctx.Err() != nil:
		err = &provider.Failure{Kind: "timeout", Message: fmt.Sprintf("the reply took longer than %s", m.router.settings.Timeout)}
	case !theirs:
		err = provider.Broken("%v", err)
	}
	return result, err
}

// backoff adds up to half of delay at random, so that calls which failed together part.
func backoff(delay, asked time.Duration) time.Duration { return max(delay, asked) + rand.N(delay/2+1) }

// charge completes the tokens of a call. Without credible ones, its cost is unknown.
func (m *Model) charge(tokens *apiv1.Usage) *apiv1.Usage {
	counts := []int64{tokens.GetInputTokens(), tokens.GetOutputTokens(), tokens.GetCacheReadTokens(), tokens.GetCacheWriteTokens()}
	if most := slices.Max(counts); slices.Min(counts) < 0 || most == 0 || most > maxTokens {
		tokens = nil
	}
	usage := cmp.Or(tokens, &apiv1.Usage{})
	usage.ModelCalls, usage.CostUsd = 1, m.rate.Cost(usage)
	if m.route.name != scripted.Name && (!m.priced || tokens == nil) {
		usage.UnpricedCalls = 1
	}
	return usage
}

// scrub makes a provider's words fit to pass on. Cutting them first could leave
// half of a key.
func (m *Model) scrub(text string) string {
	return fmt.Sprintf("%.1000s", strings.ToValidUTF8(m.route.keys.String(text), "\uFFFD"))
}

func (m *Model) explain(f *provider.Failure, attempts int) *fault.Error {
	after := ""
	if attempts > 1 {
		after = fmt.Sprintf(" after %d attempts", attempts)
	}
	err := fault.New(fault.ProviderError, "the call to %s/%s failed%s: %s", m.route.name, m.name, after, m.scrub(f.Message))
	switch {
	case f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden:
		return err.WithHint("check %s", m.route.keyHint)
	case f.Status == http.StatusNotFound || (f.Status > 0 && f.Status < 400):
		return err.WithHint("check the model's name and %s", m.route.urlHint)
	case f.RetryAfter > m.router.settings.MaxRetryAfter:
		return err.WithHint("the provider asks for a wait of %s; try again then, or raise --model-max-retry-after", f.RetryAfter.Round(time.Second))
	case f.Kind == "network":
		return err.WithHint("check the network and %s", m.route.urlHint)
	case f.Kind == "timeout":
		return err.WithHint("if the model is only slow, raise --model-idle-timeout and --model-timeout")
	case f.Kind == "too_large":
		return err.WithHint("ask for less in one reply")
	case f.Transient:
		return err.WithHint("try again later")
	case overflow.MatchString(f.Message):
		return err.WithHint("if the conversation is long, make the model's context window known, with --model-context-window or `trestle inference add --context-window`, so that it is compacted in time")
	}
	return err
}
