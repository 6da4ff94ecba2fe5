package model

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/price"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

// maxTokens is more than any call can have consumed.
const maxTokens = 100_000_000

// candidate is one of the models that an agent may use. Until it is resolved, it has only its names.
type candidate struct {
	endpoint
	model  string
	rate   price.Rate
	priced bool
	// gate is nil for a script.
	gate *throttle.Gate

	// failures counts the attempts in a row that have failed, and rest is when the next may start.
	failures int
	rest     time.Time
	// outOfReach is set if the provider has asked for a longer wait than a call may make.
	outOfReach *provider.Failure
}

func (c *candidate) fullName() string { return c.name + "/" + c.model }

// resolve reads a candidate's key, which is put off until it is needed.
func (m *Model) resolve(ctx context.Context, c *candidate) error {
	own, err := m.router.lookUp(ctx, c.name, "")
	if err != nil {
		return err
	}
	return m.complete(ctx, c, own)
}

// complete makes a candidate ready for use. Empty names become the default's.
func (m *Model) complete(ctx context.Context, c *candidate, own *authv1.ResolveProviderResponse) error {
	r := m.router
	found, model, err := r.resolveOperator(c.name, c.model)
	if own.GetProvider() != nil {
		found, model, err = r.orgEndpoint(own.GetProvider(), own.GetApiKey(), c.model)
	}
	if err != nil {
		return err
	}
	if asked := m.spec.GetReasoning(); asked.GetMaxTokens() > 0 && asked.GetEffort() == "" && openai.Is(found.provider) {
		return fault.New(fault.Validation, "the provider %s has no use for reasoning.maxTokens, as its API takes no budget", found.name).
			WithHint(`give an effort instead, such as reasoning: "low"`)
	}
	c.endpoint, c.model = found, model
	c.rate, c.priced = r.settings.Prices.Find(c.name, c.source, c.model)
	if given := m.spec.GetMetering().GetPrices()[c.fullName()]; given != nil {
		input := given.GetInput()
		c.rate = price.Rate{Input: input, Output: given.GetOutput(), CacheRead: input, CacheWrite: input, Window: c.rate.Window}
		c.priced = true
	}
	c.window = cmp.Or(c.window, c.rate.Window, r.settings.Window)
	var limit *authv1.ProviderLimit
	for _, l := range own.GetLimits() {
		if l.GetProvider() == c.name {
			limit = l
		}
	}
	c.gate = r.settings.Throttle.Gate(access.From(ctx).GetOrgId(), digest(c.source, c.account, c.model), limit)
	return nil
}

// Choose makes the first model of the route that is not down the current one,
// or if all are, the one that can be tried soonest.
func (m *Model) Choose(ctx context.Context) error {
	if len(m.candidates) == 1 {
		return nil
	}
	next, err := m.firstUp(ctx)
	if err != nil {
		return err
	}
	if next == nil {
		next = slices.MinFunc(m.candidates, func(a, b *candidate) int { return a.readyAt().Compare(b.readyAt()) })
	}
	m.use(next)
	return nil
}

func (m *Model) use(c *candidate) {
	if c != m.current {
		m.current, m.conversation = c, nil
	}
}

// firstUp returns nil if all are down, and all have then been resolved.
func (m *Model) firstUp(ctx context.Context) (*candidate, error) {
	for _, c := range slices.Clone(m.candidates) {
		if c.gate == nil {
			err := m.resolve(ctx, c)
			if fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
				return nil, cmp.Or(ctx.Err(), err)
			} else if err != nil {
				m.discard(c, fault.From(err))
				continue
			}
		}
		if (c.outOfReach == nil || time.Now().After(c.rest)) && !c.gate.Down() {
			return c, nil
		}
	}
	return nil, nil
}

// GiveUp leaves out the current model, unless it is the route's first, and reports whether it did.
// A fallback that cannot serve must not end an agent that could wait for a better model.
func (m *Model) GiveUp(why *Refusal) bool {
	if m.current == m.candidates[0] {
		return false
	}
	m.discard(m.current, why.Err)
	m.use(m.candidates[0])
	return true
}

func (m *Model) discard(c *candidate, why *fault.Error) {
	m.candidates = slices.DeleteFunc(m.candidates, func(other *candidate) bool { return other == c })
	m.unusable += fmt.Sprintf("; %s cannot take over: %s", c.fullName(), why.Message)
}

func (c *candidate) readyAt() time.Time {
	if paused := c.gate.Paused(); paused.After(c.rest) {
		return paused
	}
	return c.rest
}

// charge completes the tokens of a call. Without credible ones, its cost is unknown.
func (c *candidate) charge(tokens *apiv1.Usage) *apiv1.Usage {
	counts := []int64{tokens.GetInputTokens(), tokens.GetOutputTokens(), tokens.GetCacheReadTokens(), tokens.GetCacheWriteTokens()}
	if most := slices.Max(counts); slices.Min(counts) < 0 || most == 0 || most > maxTokens {
		tokens = nil
	}
	usage := cmp.Or(tokens, &apiv1.Usage{})
	usage.ModelCalls, usage.CostUsd = 1, c.rate.Cost(usage)
	if c.gate != nil && (!c.priced || tokens == nil) {
		usage.UnpricedCalls = 1
	}
	return usage
}

// scrub makes a provider's words fit to pass on. Cutting them first could leave
// half of a key.
func (c *candidate) scrub(text string) string {
	return fmt.Sprintf("%.1000s", strings.ToValidUTF8(c.keys.String(text), "\uFFFD"))
}
