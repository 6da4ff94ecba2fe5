package throttle

import (
	"math"
	"time"
)

const (
	// forgetAfter is for how long after a pause calls are still counted and paced.
	forgetAfter = time.Minute
	// leastSample is how many accepted calls it takes to tell a rate limit from chance.
	leastSample = 5
	// In units of the hub's delay: the longest pause that no provider asked for, the
	// pause that is worth another model, and how long a model that fails counts as down.
	longestPause, longPause, downTime = 20, 20, 60
)

// health is what the replicas know of one model at one key.
//
// Time is divided into rounds, each of which begins when the provider refuses a
// call for its rate. Its allowance is then used up, so what it accepted in a
// whole round is its rate.
type health struct {
	Round int
	// Began is the start of the round, and Paused the end of the pause that opens it.
	Began, Paused time.Time
	Sent          int
	// Accepted and Seconds describe the round before. Its late refusals still lower Accepted.
	Accepted int
	Seconds  float64
	// If Accepted is 0: the rounds in a row in which it was, and when the first of them began.
	Barren      int
	BarrenSince time.Time

	// Down is set while the model fails for other reasons. It says when one call should try it again.
	Down time.Time
}

func (h *health) limited(now time.Time) bool { return now.Before(h.Paused.Add(forgetAfter)) }

// barren returns for how many rounds no call has been accepted, and since when.
func (h *health) barren() (rounds int, since time.Time) {
	if h.Accepted > 0 {
		return 0, h.Began
	}
	return h.Barren, h.BarrenSince
}

// refuse takes in the refusal of a call that was sent in a round. asked is the provider's wait, or 0.
func (h *health) refuse(now time.Time, round int, asked, delay time.Duration) {
	switch {
	case !h.limited(now):
		*h = health{Round: h.Round + 2, Began: now, BarrenSince: now, Down: h.Down} // Late refusals belong to no counted round.
	case round == h.Round:
		rounds, since := h.barren()
		*h = health{
			Round: h.Round + 1, Began: now, Accepted: h.Sent - 1, Seconds: now.Sub(h.Began).Seconds(),
			Barren: rounds + 1, BarrenSince: since, Down: h.Down,
		}
	case round == h.Round-1:
		h.Accepted--
	}
	if rounds, _ := h.barren(); asked <= 0 || rounds > 1 {
		h.pauseUntil(h.Began.Add(min(delay<<min(rounds, 10), longestPause*delay)))
	}
	h.pauseUntil(now.Add(asked))
}

func (h *health) pauseUntil(end time.Time) {
	if end.After(h.Paused) {
		h.Paused = end
	}
}

// hold says why no call may start now, if there is a reason.
func (h *health) hold(now time.Time) Hold {
	const reason = "its rate limit is reached"
	if now.Before(h.Paused) {
		_, since := h.barren()
		return Hold{Reason: reason, Until: h.Paused, FailingSince: since, again: h.Paused.Sub(now)}
	}
	if !h.limited(now) || h.Accepted < leastSample {
		return Hold{}
	}
	// The pace rises slowly at first and then fast, as TCP's CUBIC does, to find a limit that has gone up.
	rate := float64(h.Accepted) / max(h.Seconds, 0.001)
	allowed := rate*now.Sub(h.Began).Seconds() + max(rate, 2)/40*math.Pow(now.Sub(h.Paused).Seconds(), 3)
	if h.Sent == 0 || float64(h.Sent+1) <= allowed {
		return Hold{}
	}
	return Hold{Reason: reason, again: time.Duration(float64(time.Second) / rate / 2)}
}

// Down reports whether an agent that has another model should use that. When it
// is time to try a failing model again, one caller is told that it is up.
func (g *Gate) Down() (down bool) {
	now, delay, shared := time.Now(), g.line.hub.delay, g.line.health
	h := shared.read()
	if rounds, _ := h.barren(); h.limited(now) && (rounds > 1 || h.Paused.Sub(now) > longPause*delay) {
		return true
	}
	if h.Down.IsZero() || now.Before(h.Down) {
		return !h.Down.IsZero()
	}
	shared.update(func(h *health) bool {
		if down = now.Before(h.Down); down || h.Down.IsZero() {
			return false
		}
		h.Down = now.Add(downTime * delay)
		return true
	})
	return down
}

// Paused returns the end of the provider's last pause.
func (g *Gate) Paused() time.Time { return g.line.health.read().Paused }

// MarkDown says that the model fails, and is not worth trying for at least so long.
func (g *Gate) MarkDown(least time.Duration) {
	g.line.health.update(func(h *health) bool {
		h.Down = time.Now().Add(max(least, downTime*g.line.hub.delay))
		return true
	})
}

// MarkUp says that the model has answered.
func (g *Gate) MarkUp() {
	if g.line.health.read().Down.IsZero() {
		return
	}
	g.line.health.update(func(h *health) bool {
		h.Down = time.Time{}
		return true
	})
}
