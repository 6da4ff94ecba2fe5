package browser

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/services/computer/internal/keys"
)

// maxKeyedChars is the longest text that is typed key by key, each of which takes a round trip.
const maxKeyedChars = 200

func (b *Browser) hover(ctx context.Context, t *tab, ref string) (verdict, error) {
	at, err := b.aim(ctx, t, ref)
	if err == nil {
		err = b.Call(ctx, t.session, "Input.dispatchMouseEvent", args{"type": "mouseMoved", "x": at.X, "y": at.Y}, nil)
	}
	return at, err
}

// last sends an input event that may close its own tab.
func (b *Browser) last(ctx context.Context, t *tab, method string, event args) error {
	err := b.Call(ctx, t.session, method, event, nil)
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil && !slices.Contains(b.tabs, t) {
		return nil
	}
	return err
}

func (b *Browser) click(ctx context.Context, t *tab, click *computerv1.Click) error {
	at, err := b.hover(ctx, t, click.GetRef())
	if err != nil {
		return err
	}
	e, err := b.find(t, click.GetRef())
	if err != nil {
		return err
	}
	left := cmp.Or(click.GetButton(), "left") == "left"
	if left && at.Decorated { // Its picture may take no clicks.
		if err := b.Call(ctx, e.frame.session, "DOM.focus", args{"backendNodeId": e.node}, nil); err != nil {
			return err
		}
		return b.typeKeys(ctx, t, e, " ")
	} else if left && at.Download {
		if _, err := b.run(ctx, click.GetRef(), e, downloadScript, false); err != nil {
			return err
		}
	}
	event := func(kind string, count int) args {
		return args{"type": kind, "x": at.X, "y": at.Y, "button": cmp.Or(click.GetButton(), "left"), "clickCount": count}
	}
	var before int
	b.locked(func() { before = b.begun })
	count := 1
	if b.Send(t.session, "Input.dispatchMouseEvent", event("mousePressed", 1)); click.GetDouble() {
		count = 2
		b.Send(t.session, "Input.dispatchMouseEvent", event("mouseReleased", 1))
		b.Send(t.session, "Input.dispatchMouseEvent", event("mousePressed", 2))
	}
	if err = b.last(ctx, t, "Input.dispatchMouseEvent", event("mouseReleased", count)); err != nil || !left || !at.Download {
		return err
	}
	// Chromium says nothing of a download link until its server has answered. A page that has gone began none.
	if after, _ := b.run(ctx, click.GetRef(), e, downloadScript, true); after.Download {
		b.expectDownload(before)
	}
	return context.Cause(ctx)
}

func (b *Browser) press(ctx context.Context, t *tab, combination string) error {
	chord, err := keys.Parse(combination)
	if err != nil {
		return err
	}
	held := 0
	event := func(kind string, key keys.Key) args {
		return args{"type": kind, "key": key.Name, "code": key.Code, "windowsVirtualKeyCode": key.KeyCode, "modifiers": held}
	}
	for _, key := range chord {
		held |= key.Modifier
		down := event("rawKeyDown", key)
		if key.Text != "" && held&^keys.Shift.Modifier == 0 {
			down["type"], down["text"] = "keyDown", key.Text
		}
		b.Send(t.session, "Input.dispatchKeyEvent", down)
	}
	for _, key := range slices.Backward(chord[1:]) {
		held &^= key.Modifier
		b.Send(t.session, "Input.dispatchKeyEvent", event("keyUp", key))
	}
	held = 0
	return b.last(ctx, t, "Input.dispatchKeyEvent", event("keyUp", chord[0]))
}

// fill replaces what a field holds.
func (b *Browser) fill(ctx context.Context, t *tab, typing *computerv1.Typing) error {
	e, err := b.find(t, typing.GetRef())
	if err != nil {
		return err
	}
	filled, err := b.run(ctx, typing.GetRef(), e, fillScript, typing.GetText())
	switch {
	case err != nil || filled.Done:
	case typing.GetText() == "":
		err = b.press(ctx, t, "Delete")
	// Enter and Tab would leave the field.
	case utf8.RuneCountInString(typing.GetText()) <= maxKeyedChars && !strings.ContainsFunc(typing.GetText(), unicode.IsControl):
		err = b.typeKeys(ctx, t, e, typing.GetText())
	default:
		// To the frame itself, as the browser may not yet know that it has the focus.
		err = b.Call(ctx, e.frame.session, "Input.insertText", args{"text": typing.GetText()}, nil)
	}
	if err == nil && typing.GetSubmit() {
		err = b.press(ctx, t, "Enter")
	}
	return err
}

// typeKeys presses a key for each character. The page may move the focus between them.
func (b *Browser) typeKeys(ctx context.Context, t *tab, e *element, text string) error {
	for _, r := range text {
		key, held := keys.Of(r), 0
		if unicode.IsUpper(r) {
			held = keys.Shift.Modifier
		}
		event := func(kind, text string) args {
			return args{"type": kind, "text": text, "key": key.Name, "code": key.Code, "windowsVirtualKeyCode": key.KeyCode, "modifiers": held}
		}
		b.Send(e.frame.session, "Input.dispatchKeyEvent", event("keyDown", key.Text))
		err := b.Call(ctx, e.frame.session, "Input.dispatchKeyEvent", event("keyUp", ""), nil)
		var open bool
		if b.locked(func() { open = b.targets[e.frame.session] == t }); !open { // The last digit of a code may close its window.
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *Browser) choose(ctx context.Context, t *tab, choice *computerv1.Choose) error {
	e, err := b.find(t, choice.GetRef())
	if err == nil {
		_, err = b.run(ctx, choice.GetRef(), e, chooseScript, append([]string{}, choice.GetValues()...))
	}
	return err
}
