package browser

import (
	"context"
	"errors"
	"regexp"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

var (
	errDialog = errors.New("a dialog has opened")
	errSlow   = errors.New("the page took too long")
)

// Do carries out a command, and waits for what the page does about it.
func (b *Browser) Do(ctx context.Context, req *computerv1.Request) (*computerv1.Response, error) {
	resp := new(computerv1.Response)
	switch req.GetKind().(type) {
	case *computerv1.Request_ConsoleSince, *computerv1.Request_NetworkSince:
		b.locked(func() { b.list(req, resp) })
		return resp, nil
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	if err := b.attend(req, interrupt); err != nil {
		return nil, err
	}
	defer b.locked(func() { b.interrupt, b.unattended = nil, false })

	t, err := b.tab(ctx)
	if err == nil {
		err = b.perform(ctx, t, req, resp)
	}
	if (err == nil || errors.Is(err, errDialog)) && req.GetByAgent() {
		resp.View, err = b.view(ctx, true)
	}
	if errors.Is(context.Cause(ctx), errCrashed) { // Whatever the call that was under way made of it.
		return nil, errCrashed
	}
	return resp, explain(err)
}

// attend settles who answers dialogs during a command.
func (b *Browser) attend(req *computerv1.Request, interrupt context.CancelCauseFunc) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch t := b.asking(); {
	case !req.GetByAgent():
		b.unattended = true
		for ; t != nil; t = b.asking() {
			b.dismiss(t)
		}
	case t != nil && req.GetDialog() == nil && req.GetLook() == nil:
		return failure("the page has a dialog open (%s)", t.dialog.GetType()).WithHint("read it with browser_snapshot, and answer it with browser_dialog")
	}
	b.interrupt = interrupt
	return nil
}

func (b *Browser) perform(ctx context.Context, t *tab, req *computerv1.Request, resp *computerv1.Response) error {
	_, navigating := req.GetKind().(*computerv1.Request_Navigate)
	if b.hasCrashed(t) && !navigating && req.GetTab() == nil {
		return errCrashed
	}
	switch {
	case req.GetLook() != nil:
		return nil
	case req.GetWait() != nil:
		return b.waitFor(ctx, req.GetWait())
	}
	err := b.bounded(ctx, t, func(ctx context.Context) error { return b.act(ctx, t, req, resp) })
	if errors.Is(err, errSlow) && navigating {
		return b.neverLoaded()
	} else if err != nil || req.GetScreenshot() != nil {
		return err
	}
	lull := time.Duration(0)
	if req.GetByAgent() {
		lull = agentLull
	}
	return b.settle(ctx, t, lull)
}

func (b *Browser) act(ctx context.Context, t *tab, req *computerv1.Request, resp *computerv1.Response) (err error) {
	switch kind := req.GetKind().(type) {
	case *computerv1.Request_Navigate:
		return b.navigate(ctx, t, kind.Navigate)
	case *computerv1.Request_Evaluate:
		resp.Text, err = b.evaluate(ctx, t, kind.Evaluate)
		return err
	case *computerv1.Request_Screenshot:
		resp.Png, err = b.screenshot(ctx, t, kind.Screenshot)
		return err
	case *computerv1.Request_Click:
		return b.click(ctx, t, kind.Click)
	case *computerv1.Request_Hover:
		_, err = b.hover(ctx, t, kind.Hover)
		return err
	case *computerv1.Request_Typing:
		return b.fill(ctx, t, kind.Typing)
	case *computerv1.Request_Keys:
		return b.press(ctx, t, kind.Keys)
	case *computerv1.Request_Choose:
		return b.choose(ctx, t, kind.Choose)
	case *computerv1.Request_Attach:
		return b.attach(ctx, t, kind.Attach)
	case *computerv1.Request_Tab:
		return b.changeTab(ctx, t, kind.Tab)
	case *computerv1.Request_Dialog:
		return b.answer(ctx, kind.Dialog)
	}
	return fault.New(fault.Unsupported, "a browser cannot do that").WithHint("upgrade the computer service")
}

// bounded gives do the page's timeout, and then frees the tab of what held it up.
func (b *Browser) bounded(ctx context.Context, t *tab, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, b.timeout, errSlow)
	defer cancel()
	err := do(ctx)
	if errors.Is(err, errSlow) {
		b.stop(t)
		b.Send(t.session, "Runtime.terminateExecution", nil)
		b.Send(t.session, "Runtime.evaluate", args{"expression": "0"}) // Is terminated if no script was running.
	}
	return err
}

var errCrashed = failure("the page crashed, perhaps for lack of memory").WithHint("navigate to it again")

func (b *Browser) neverLoaded() error {
	return failure("the page did not load within %s, and was stopped", b.timeout).WithHint("check that its server answers, or raise --page-timeout")
}

var leftPage = regexp.MustCompile(`target navigated or closed|context was destroyed|Cannot find context`)

// explain words Chromium's own errors.
func explain(err error) error {
	if refusal, ok := errors.AsType[*chromium.Refusal](err); ok {
		if leftPage.MatchString(refusal.Message) {
			return failure("the page navigated or closed before it had answered").WithHint("end a script with what leaves the page, and read the next page in another call")
		}
		return failure("the browser could not do that: %s", refusal.Message)
	}
	switch {
	case errors.Is(err, errSlow):
		return failure("the page did not answer in time, and its script was stopped").WithHint("try again, or navigate elsewhere")
	case errors.Is(err, chromium.ErrGone):
		return ErrCrashed
	}
	return err
}

// ErrCrashed ends a session whose browser has exited.
var ErrCrashed = fault.New(fault.SessionLost, "Chromium crashed, and its session is lost").WithHint("open another, and sign in again")
