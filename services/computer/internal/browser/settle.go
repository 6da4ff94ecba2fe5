package browser

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
)

const (
	// softWait is the most that a command waits for what a page can do without:
	// requests by script, frames and images.
	softWait = 2 * time.Second
	// agentLull is how long a page must be idle before an agent is shown it.
	agentLull = 50 * time.Millisecond
	maxSettle = 10 * time.Minute
)

// The keys of waits that have no ID of Chromium's.
const (
	newWindow   = "window"
	newDownload = "download"
)

// wait is something under way, whose end a command waits for.
type wait struct {
	until time.Time
	soft  bool
	// loading is set for a tab's own document, which fails the command if it is late.
	loading *tab
	// begun is the count of downloads when that began.
	begun int
}

func (b *Browser) expect(key string, w wait) {
	now := time.Now()
	if w.until = now.Add(b.timeout); w.soft {
		w.until = now.Add(softWait)
	}
	if len(b.waits) > 1000 { // An idle session's page may poll for days.
		maps.DeleteFunc(b.waits, func(_ string, w wait) bool { return w.soft })
	}
	b.waits[key] = w
	b.stir()
}

func (b *Browser) done(key string) {
	if _, awaited := b.waits[key]; awaited {
		delete(b.waits, key)
		b.stir()
	}
}

// stopped ends a frame's load. One that brought no document is likely a download, which is announced later.
func (b *Browser) stopped(frame string) {
	if w := b.waits[frame]; w.loading != nil && w.begun == b.begun {
		b.expect(newDownload, wait{soft: true})
	}
	b.done(frame)
}

func (b *Browser) stir() {
	chore.Wake(b.changed)
}

func (b *Browser) stop(t *tab) {
	b.Send(t.session, "Page.stopLoading", nil)
	b.locked(func() { b.done(t.id) })
}

// settle waits until nothing has been under way for a lull.
func (b *Browser) settle(ctx context.Context, t *tab, lull time.Duration) error {
	began := time.Now()
	// A form is submitted a moment after its click. A tab that is leaving does not answer.
	flush, cancel := context.WithTimeout(ctx, softWait/4)
	_ = b.catchUp(flush, t)
	cancel()
	for softEnd, idle := began.Add(softWait), false; time.Since(began) < maxSettle; {
		next, hard, late := b.pending(began, softEnd)
		if late != nil {
			b.stop(late)
			return b.neverLoaded()
		}
		pause := time.Until(next)
		if !next.IsZero() {
			idle, lull = false, agentLull
		} else if idle || lull == 0 || time.Now().After(softEnd) {
			return context.Cause(ctx)
		} else {
			idle, pause = true, lull
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-b.Gone():
			return ErrCrashed
		case <-b.changed:
			idle = false
		case <-time.After(pause):
		}
		if hard {
			softEnd = time.Now().Add(softWait)
		}
	}
	return nil
}

// pending returns when the next wait runs out, or zero if there is none.
func (b *Browser) pending(began, softEnd time.Time) (next time.Time, hard bool, late *tab) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key, w := range b.waits {
		ends := []time.Time{w.until}
		if w.soft {
			ends = append(ends, softEnd)
		} else if w.loading != nil { // A page may reload itself for ever.
			ends = append(ends, began.Add(b.timeout))
		}
		switch end := slices.MinFunc(ends, time.Time.Compare); {
		case time.Until(end) > 0:
			if hard = hard || !w.soft; next.IsZero() || end.Before(next) {
				next = end
			}
		case w.loading == b.current && w.loading != nil:
			late = w.loading
		case key == newDownload && !w.soft:
			b.note("No download began within %s.", b.timeout)
			delete(b.waits, key)
		default:
			delete(b.waits, key)
		}
	}
	return next, hard, late
}

func (b *Browser) waitFor(ctx context.Context, w *computerv1.Wait) error {
	timeout := time.Duration(w.GetTimeoutMs()) * time.Millisecond
	text, pause := strings.ToLower(w.GetText()), 100*time.Millisecond
	if text == "" {
		pause = timeout
	}
	for deadline := time.Now().Add(timeout); ; {
		if text != "" {
			page, err := b.outline(ctx)
			if err != nil || w.GetGone() != slices.ContainsFunc(page.GetNodes(), func(n *computerv1.Node) bool {
				return strings.Contains(strings.ToLower(n.GetName()+"\n"+n.GetValue()), text)
			}) {
				return err
			}
			if time.Now().After(deadline) {
				return failure("the text has not %s within %s", map[bool]string{false: "come", true: "gone"}[w.GetGone()], timeout).
					WithHint("see the page with browser_snapshot")
			}
		}
		if !chore.Pause(ctx, pause) {
			return context.Cause(ctx)
		}
		if text == "" {
			return nil
		}
	}
}
