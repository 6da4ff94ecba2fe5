package desktop

import (
	"cmp"
	"context"
	"time"

	"github.com/jezek/xgb/xproto"
	"github.com/jezek/xgb/xtest"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// drawing is how long programs get to react before the next command.
	drawing      = 100 * time.Millisecond
	notchPixels  = 100
	maxNotches   = 100
	dragSteps    = 10
	dragStepTime = 15 * time.Millisecond
)

const left = 1

var buttons = map[string]byte{"": left, "left": left, "middle": 2, "right": 3}

// Do carries out a command.
func (d *Desktop) Do(ctx context.Context, req *computerv1.Request) (resp *computerv1.Response, err error) {
	resp = new(computerv1.Response)
	switch kind := req.GetKind().(type) {
	case *computerv1.Request_Screenshot:
		resp.Png, err = d.Screen(ctx)
		return resp, err
	case *computerv1.Request_Click:
		err = d.click(ctx, kind.Click)
	case *computerv1.Request_Scroll:
		err = d.scroll(kind.Scroll)
	case *computerv1.Request_Drag:
		err = d.drag(ctx, kind.Drag)
	case *computerv1.Request_Typing:
		err = d.write(ctx, kind.Typing)
	case *computerv1.Request_Keys:
		err = d.press(ctx, kind.Keys)
	default:
		err = fault.New(fault.Unsupported, "a desktop cannot do that").WithHint("upgrade the computer service")
	}
	if err != nil {
		return nil, err
	}
	return resp, d.pause(ctx, drawing)
}

// pause waits until the server has taken all our input, and then for a time.
func (d *Desktop) pause(ctx context.Context, length time.Duration) error {
	_, err := await(ctx, d, func() (*xproto.GetInputFocusReply, error) { return xproto.GetInputFocus(d.x).Reply() })
	if err == nil {
		time.Sleep(length)
	}
	return err
}

func (d *Desktop) fake(event, detail byte) { xtest.FakeInput(d.x, event, detail, 0, d.root, 0, 0, 0) }

func (d *Desktop) move(x, y int32) {
	xtest.FakeInput(d.x, xproto.MotionNotify, 0, 0, d.root, int16(x), int16(y), 0)
}

func onScreen(p *computerv1.Point) error {
	if p.GetX() < 0 || p.GetX() >= width || p.GetY() < 0 || p.GetY() >= height {
		return fault.New(fault.Validation, "%d, %d is off the screen, which is %d by %d pixels", p.GetX(), p.GetY(), width, height)
	}
	return nil
}

func (d *Desktop) tap(button byte, times int32) {
	for range times {
		d.fake(xproto.ButtonPress, button)
		d.fake(xproto.ButtonRelease, button)
	}
}

func (d *Desktop) click(ctx context.Context, click *computerv1.Click) error {
	if err := onScreen(click.GetAt()); err != nil {
		return err
	}
	d.move(click.GetAt().GetX(), click.GetAt().GetY())
	button := buttons[click.GetButton()]
	if button == left {
		if err := d.focus(ctx); err != nil {
			return err
		}
	}
	if d.tap(button, 1); click.GetDouble() {
		d.tap(button, 1)
	}
	return nil
}

func (d *Desktop) scroll(scroll *computerv1.Scroll) error {
	if at := scroll.GetAt(); at != nil {
		if err := onScreen(at); err != nil {
			return err
		}
		d.move(at.GetX(), at.GetY())
	}
	// The wheel is buttons 4 to 7: up, down, left and right.
	dx, dy := int64(scroll.GetBy().GetX()), int64(scroll.GetBy().GetY())
	for i, pixels := range []int64{-dy, dy, -dx, dx} {
		d.tap(byte(4+i), int32(min((pixels+notchPixels-1)/notchPixels, maxNotches)))
	}
	return nil
}

func (d *Desktop) drag(ctx context.Context, drag *computerv1.Drag) (err error) {
	from, to := drag.GetFrom(), drag.GetTo()
	if err := cmp.Or(onScreen(from), onScreen(to)); err != nil {
		return err
	}
	d.move(from.GetX(), from.GetY())
	if err := d.focus(ctx); err != nil {
		return err
	}
	d.fake(xproto.ButtonPress, left)
	defer d.fake(xproto.ButtonRelease, left)
	// In steps, as programs tell a drag from a click by the motion between.
	for step := int32(1); step <= dragSteps && err == nil; step++ {
		d.move(from.GetX()+(to.GetX()-from.GetX())*step/dragSteps, from.GetY()+(to.GetY()-from.GetY())*step/dragSteps)
		err = d.pause(ctx, dragStepTime)
	}
	return err
}
