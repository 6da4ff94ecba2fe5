package loop

import (
	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/window"
)

// past is the transcript as the worker holds it, and its size.
type past struct {
	transcript []*agentloopv1.Message
	// before holds the standing before each message.
	before []standing
	// size covers the first so many messages, so that a step counts only its own.
	size    window.Size
	counted int
	// fixed estimates the spec's tokens, and scale corrects estimates by the provider's last count.
	fixed, scale float64
	// shownWindow is the least window that the messages since the last answer name, or 0.
	shownWindow int
}

// standing is the part of the state that outlasts a summary.
type standing struct {
	toolTurns uint32
	streaks   *agentloopv1.Streaks
}

func (p *past) remember(m *agentloopv1.Message, before standing) {
	p.transcript, p.before = append(p.transcript, m), append(p.before, before)
	p.narrow(int(m.GetWindow()))
	if message.FromModel(m) || p.scale == 0 {
		p.scale = max(1, float64(m.GetTokenScale()))
	}
}

// narrow takes in a bound on the window, or 0 for none.
func (p *past) narrow(tokens int) { p.shownWindow = least(p.shownWindow, tokens) }

// least takes 0 for unknown.
func least(a, b int) int {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// nextEstimate is estimate for the whole transcript.
func (p *past) nextEstimate() float64 {
	if media.InResults(p.transcript[p.counted:]) {
		media.Shed(p.transcript)
		p.size, p.counted = window.Size{}, 0
	}
	p.size, p.counted = p.size.Plus(p.transcript[p.counted:]...), len(p.transcript)
	return p.fixed + p.size.Tokens()
}

// estimate returns the tokens of a request, before scaling.
func (p *past) estimate(transcript []*agentloopv1.Message) float64 {
	media.Shed(transcript)
	return p.fixed + window.Tokens(transcript)
}
