package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

const (
	// longestBackoff is in units of the first delay.
	longestBackoff = 60
	// sharedRefusals is how often one call may pause all others. After that the fault may be its own, as when
	// it has more tokens than the account may use in a minute, so it waits by itself.
	sharedRefusals = 2
)

// ErrSwitched says that another model of the route is now the current one, whose window and price may differ.
var ErrSwitched = errors.New("another model has taken over")

// Refusal is a request that the provider will never take as it is.
type Refusal struct {
	Cause provider.Cause
	// Reason is the provider's words, and Err what to fail with if the request cannot be mended.
	Reason string
	Err    *fault.Error
}

func (r *Refusal) Error() string { return r.Err.Error() }

// Unwrap returns Err.
func (r *Refusal) Unwrap() error { return r.Err }

type request struct {
	conversation    provider.Conversation
	tools, streamed bool
	tokens          int64
}

// call makes attempts with the current model, until one succeeds or another model should be tried.
func (m *Model) call(ctx context.Context, r request) (reply *agentloopv1.Reply, err error) {
	c := m.current
	ctx, span := m.router.meters.start(ctx, inference.TelemetryName(c.source, c.name), c.model)
	var finish string
	var last error
	defer func() { span.end(ctx, reply.GetUsage(), finish, cmp.Or(last, err)) }()
	for {
		place, err := m.await(ctx, r.tokens)
		if err != nil {
			return nil, err
		}
		span.attempts++
		reply, finish, last = m.attempt(ctx, r, place)
		failure, failed := errors.AsType[*provider.Failure](last)
		if fault.Is(last, fault.Unsupported) || fault.Is(last, fault.Validation) { // The format cannot say what is asked.
			return nil, &Refusal{Err: fault.From(last)}
		}
		if !failed {
			m.troubled, m.attempts, c.failures = time.Time{}, 0, 0
			return reply, last
		}
		if err := m.afterFailure(failure); err != nil {
			return nil, err
		}
		if err := m.discardDraft(r, c.scrub(failure.Message)); err != nil {
			return nil, err
		}
		if err := m.Choose(ctx); err != nil {
			return nil, err
		}
		if m.current != c {
			return nil, ErrSwitched
		}
	}
}

// attempt calls the model once, and leaves the place, which is nil for a script.
func (m *Model) attempt(ctx context.Context, r request, place *throttle.Place) (reply *agentloopv1.Reply, finish string, err error) {
	c, used := m.current, r.tokens
	confirm := func() {}
	if place != nil {
		confirm = sync.OnceFunc(place.Confirm)
		defer func() { place.Leave(used) }()
	}
	var sendErr error
	draft := &provider.Draft{Tools: r.tools, Step: m.replies, UsedIDs: m.usedIDs, Send: func(d *agentloopv1.Delta) error {
		confirm()
		if r.streamed && (!m.spec.GetReasoning().GetExclude() || d.GetReasoning() == "") {
			sendErr = m.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Delta{Delta: d}})
		}
		return sendErr
	}}
	result, err := m.converse(ctx, r.conversation, draft)
	if gone := cmp.Or(sendErr, ctx.Err()); gone != nil {
		return nil, "", gone
	}
	if err != nil {
		if f, ok := errors.AsType[*provider.Failure](err); ok && m.pausesAll(f) {
			place.Refused(f.RetryAfter)
		}
		used = 0
		return nil, "", err
	}
	reply = &agentloopv1.Reply{Message: draft.Message(), Usage: c.charge(result.Usage), Provider: c.name, Model: c.model, Route: m.route}
	reply.Source = c.source
	used = cmp.Or(reply.GetUsage().GetInputTokens()+reply.GetUsage().GetOutputTokens(), used)
	if finish = c.scrub(result.Finish); result.Cut.Stop != "" {
		result.Cut.Detail = c.scrub(result.Cut.Detail)
		reply.Message = message.Void(result.Cut)
		err = m.discardDraft(r, fmt.Sprintf("the reply ended early (%s)", finish))
	}
	if place != nil {
		reply.Message.Model = c.fullName()
		c.gate.MarkUp()
	}
	return reply, finish, err
}

// converse fails with a *provider.Failure or a *fault.Error.
func (m *Model) converse(ctx context.Context, conversation provider.Conversation, draft *provider.Draft) (provider.Result, error) {
	// Keep-alives hold off the idle timer, so the whole attempt has a limit too.
	ctx, cancel := context.WithTimeout(ctx, m.router.settings.Timeout)
	defer cancel()
	result, err := conversation.Call(ctx, draft)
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

func (m *Model) discardDraft(r request, reason string) error {
	if !r.streamed {
		return nil
	}
	return m.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Retry{Retry: &agentloopv1.Retry{Reason: reason}}})
}

func (m *Model) worthWaiting(asked time.Duration) bool {
	return asked <= min(m.router.settings.MaxRetryAfter, m.router.settings.RetryFor)
}

func (m *Model) pausesAll(f *provider.Failure) bool {
	return f.Cause == provider.RateLimit && m.worthWaiting(f.RetryAfter) && m.current.failures < sharedRefusals
}

// afterFailure decides when the current model is tried again. Its error ends the call.
func (m *Model) afterFailure(f *provider.Failure) error {
	c, now, settings := m.current, time.Now(), m.router.settings
	m.attempts++
	if f.Cause == provider.Overflow && f.Window > 0 {
		c.gate.LearnWindow(f.Window)
	}
	if !f.Transient {
		return &Refusal{Cause: f.Cause, Reason: c.scrub(f.Message), Err: m.explain(f)}
	}
	shared := m.pausesAll(f)
	c.failures, c.outOfReach = c.failures+1, nil
	m.troubled, m.reason = cmp.Or(m.troubled, now), c.scrub(f.Message)
	switch {
	case !m.worthWaiting(f.RetryAfter):
		c.rest, c.outOfReach = now.Add(f.RetryAfter), f
		c.gate.MarkDown(min(f.RetryAfter, settings.IdleTimeout))
	case shared: // The line holds it back, with all the others.
	default:
		c.rest = now.Add(backoff(min(settings.RetryDelay<<min(c.failures-1, 10), longestBackoff*settings.RetryDelay), f.RetryAfter))
		// One failure may be chance, and is not worth another model and a cold cache, unless it was slow.
		if c.failures > 1 || f.Kind == "timeout" || f.RetryAfter > longestBackoff*settings.RetryDelay {
			c.gate.MarkDown(min(f.RetryAfter, settings.IdleTimeout))
		}
	}
	if now.Sub(m.troubled) >= settings.RetryFor {
		return m.explain(f)
	}
	return nil
}

// backoff adds up to half of delay at random, so that calls which failed together part.
func backoff(delay, asked time.Duration) time.Duration { return max(delay, asked) + rand.N(delay/2+1) }

func (m *Model) explain(f *provider.Failure) *fault.Error {
	c, after := m.current, ""
	if m.attempts > 1 && f.Transient {
		after = fmt.Sprintf(" for %s, after %d attempts", time.Since(m.troubled).Round(time.Second), m.attempts)
	}
	err := fault.New(fault.ProviderError, "the call to %s failed%s: %s%s", c.fullName(), after, c.scrub(f.Message), m.unusable)
	switch {
	case f.Status == http.StatusUnauthorized || f.Status == http.StatusForbidden:
		return err.WithHint("check %s", c.keyHint)
	case f.Status == http.StatusNotFound || (f.Status > 0 && f.Status < 400):
		return err.WithHint("check the model's name and %s", c.urlHint)
	case !m.worthWaiting(f.RetryAfter):
		return err.WithHint("the provider asks for a wait of %s; try again then, or raise --model-retry-for and --model-max-retry-after",
			f.RetryAfter.Round(time.Second))
	case f.Kind == "network":
		return err.WithHint("check the network and %s", c.urlHint)
	case f.Kind == "timeout":
		return err.WithHint("if the model is only slow, raise --model-idle-timeout and --model-timeout")
	case f.Kind == "too_large":
		return err.WithHint("ask for less in one reply")
	case f.Cause == provider.Account:
		return err.WithHint("check the balance and the plan of the account with %s", c.keyHint)
	case f.Cause == provider.Overflow:
		return err.WithHint("it cannot be shortened further; give the agent a shorter prompt or fewer tools, or use a model with a larger window")
	case f.Transient:
		return err.WithHint("%s", m.laterHint())
	}
	return err
}

func (m *Model) laterHint() string {
	const retry = "`trestle runs retry` goes on from here"
	if len(m.candidates) > 1 {
		return "the route's other models are down too; " + retry
	}
	return retry + "; with a route, another model could have taken over"
}
