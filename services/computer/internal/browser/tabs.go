package browser

import (
	"context"
	"fmt"
	"slices"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
)

const (
	maxTabs  = 20
	maxNotes = 50
)

// tab is a page. The browser's lock guards all but its first three fields.
type tab struct {
	number uint32
	// id is the target's and its main frame's.
	id, session string

	// frames holds the session of each frame that has a process of its own.
	frames map[string]string
	// loads counts the documents of each frame, which tells a stale reference.
	loads   map[string]int
	refs    map[string]*element
	dialog  *computerv1.Dialog
	crashed bool
	// loadError is Chromium's name for why a document last failed.
	loadError string
	// login is the last that the tab was given in an address, or nil.
	login *login
	// chooser gets a file chooser that opens, while an upload waits for one.
	chooser chan fileChooser
}

func autoAttach(kind string) args {
	return args{"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": []args{{"type": kind}}}
}

// attached sets up a new page or frame, which waits for that before it runs.
func (b *Browser) attached(parent *tab, session string, target targetInfo) {
	defer b.Send(session, "Runtime.runIfWaitingForDebugger", nil)
	t := parent
	switch {
	case parent != nil:
		t.frames[target.TargetID] = session
	case target.BrowserContextID != b.context:
		return
	case len(b.tabs) == maxTabs:
		b.note("A new tab was closed at once, as a session may have %d.", maxTabs)
		b.Send("", "Target.closeTarget", args{"targetId": target.TargetID})
		b.done(newWindow)
		return
	default:
		b.lastTab++
		t = &tab{number: b.lastTab, id: target.TargetID, session: session, frames: map[string]string{}, loads: map[string]int{}}
		if len(b.tabs) > 0 {
			b.note("Tab %d has opened, and is now the current one.", t.number)
		}
		b.tabs, b.current = append(b.tabs, t), t
		if expected, ok := b.waits[newWindow]; ok { // Its navigation may have begun unheard.
			b.waits[t.id] = wait{until: expected.until, loading: t, begun: b.begun}
			b.done(newWindow)
		}
		b.resize(t)
		b.Send(session, "Emulation.setFocusEmulationEnabled", args{"enabled": true})
	}
	b.targets[session] = t
	b.Send(session, "Page.enable", nil)
	b.Send(session, "Page.setInterceptFileChooserDialog", args{"enabled": true})
	b.Send(session, "Runtime.enable", nil)
	b.Send(session, "Network.enable", args{"maxTotalBufferSize": 1, "maxResourceBufferSize": 1, "maxPostDataSize": 1})
	b.Send(session, "Target.setAutoAttach", autoAttach("iframe"))
}

func (b *Browser) resize(t *tab) {
	b.Send(t.session, "Emulation.setDeviceMetricsOverride", args{
		"width": b.width, "height": b.height, "screenWidth": maxWidth, "screenHeight": maxHeight, "deviceScaleFactor": 1, "mobile": false,
	})
}

func (b *Browser) detached(session, id string) {
	t := b.targets[session]
	delete(b.targets, session)
	if t == nil {
		return
	}
	if b.stopped(id); t.session != session {
		if t.frames[id] == session {
			delete(t.frames, id)
		}
		return
	}
	b.tabs = slices.DeleteFunc(b.tabs, func(other *tab) bool { return other == t })
	if b.note("Tab %d has closed.", t.number); b.current == t {
		if b.current = nil; len(b.tabs) > 0 {
			b.show(b.tabs[len(b.tabs)-1])
		}
	}
}

func (b *Browser) show(t *tab) {
	b.current = t
	b.Send("", "Target.activateTarget", args{"targetId": t.id})
}

// note needs the lock.
func (b *Browser) note(format string, a ...any) {
	b.notes = append(b.notes[max(0, len(b.notes)+1-maxNotes):], fmt.Sprintf(format, a...))
}

// tab returns the current tab, which it opens if the last one has closed.
func (b *Browser) tab(ctx context.Context) (t *tab, err error) {
	if b.locked(func() { t = b.current }); t != nil {
		return t, nil
	}
	return b.openTab(ctx)
}

func (b *Browser) openTab(ctx context.Context) (t *tab, err error) {
	// Chromium attaches to a target before it answers this.
	err = b.Call(ctx, "", "Target.createTarget", args{"url": "about:blank", "browserContextId": b.context}, nil)
	if b.locked(func() { t = b.current }); t == nil && err == nil {
		err = failure("the browser opened no tab")
	} else if err == nil {
		err = b.catchUp(ctx, t) // A renderer that is navigated while it starts may crash.
	}
	return t, err
}

// catchUp returns when a tab's renderer has done what it was sent, and what that put in its queue.
func (b *Browser) catchUp(ctx context.Context, t *tab) error {
	return b.Call(ctx, t.session, "Runtime.evaluate", args{"expression": "new Promise((r) => setTimeout(r))", "awaitPromise": true}, nil)
}

func (b *Browser) changeTab(ctx context.Context, t *tab, change *computerv1.TabChange) (err error) {
	if change.GetAction() == "new" {
		_, err = b.openTab(ctx)
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if number := change.GetNumber(); number != 0 {
		i := slices.IndexFunc(b.tabs, func(t *tab) bool { return t.number == number })
		if i < 0 {
			return failure("there is no tab %d", number).WithHint("browser_snapshot lists the open ones")
		}
		t = b.tabs[i]
	}
	if change.GetAction() == "select" {
		b.show(t)
		return nil
	}
	b.Send("", "Target.closeTarget", args{"targetId": t.id})
	b.detached(t.session, t.id)
	return nil
}

func (b *Browser) pageCrashed(t *tab) {
	t.crashed = true
	if b.done(t.id); t == b.current && b.interrupt != nil {
		b.interrupt(errCrashed)
	}
}

func (b *Browser) hasCrashed(t *tab) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return t.crashed
}

// asking returns a tab that has a dialog open. It may hold up the others too.
func (b *Browser) asking() *tab {
	if i := slices.IndexFunc(b.tabs, func(t *tab) bool { return t.dialog != nil }); i >= 0 {
		return b.tabs[i]
	}
	return nil
}

func (b *Browser) dialogOpened(t *tab, dialog *computerv1.Dialog) {
	if t.dialog = dialog; b.unattended {
		b.dismiss(t)
	} else if b.interrupt != nil {
		b.interrupt(errDialog)
	}
}

// dismiss answers for a program, which has no way to. It lets a page be left.
func (b *Browser) dismiss(t *tab) {
	b.Send(t.session, "Page.handleJavaScriptDialog", args{"accept": t.dialog.GetType() == "beforeunload"})
	b.log("warn", fmt.Sprintf("Trestle closed a dialog (%s): %s", t.dialog.GetType(), t.dialog.GetMessage()))
	b.note("A dialog (%s) was closed, as the program used the browser: %s", t.dialog.GetType(), t.dialog.GetMessage())
	t.dialog = nil
}

func (b *Browser) answer(ctx context.Context, answer *computerv1.DialogAnswer) error {
	var t *tab
	var text string
	b.locked(func() {
		if t = b.asking(); t != nil {
			text, t.dialog = t.dialog.GetDefaultText(), nil
		}
	})
	if t == nil {
		return failure("no dialog is open")
	} else if answer.Text != nil {
		text = answer.GetText()
	}
	return b.Call(ctx, t.session, "Page.handleJavaScriptDialog", args{"accept": answer.GetAccept(), "promptText": text}, nil)
}
