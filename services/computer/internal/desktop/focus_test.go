package desktop

import (
	"testing"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/xauth"
)

// program is an X client whose windows report presses.
type program struct {
	*testing.T
	x    *xgb.Conn
	root xproto.Window
}

func (p program) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func until[E xgb.Event](p program) E {
	p.Helper()
	for {
		event, err := p.x.WaitForEvent()
		if found, ok := event.(E); ok {
			return found
		} else if event == nil {
			p.Fatalf("no %T came: %v", found, err)
		}
	}
}

// open returns a window that has the focus, and lies on top.
func (p program) open(x uint32) xproto.Window {
	window, err := xproto.NewWindowId(p.x)
	p.check(err)
	xproto.CreateWindow(p.x, 0, window, p.root, 0, 0, 400, 300, 0, xproto.WindowClassInputOutput, 0, xproto.CwEventMask,
		[]uint32{xproto.EventMaskButtonPress | xproto.EventMaskKeyPress | xproto.EventMaskFocusChange | xproto.EventMaskStructureNotify})
	xproto.MapWindow(p.x, window)
	for until[xproto.FocusInEvent](p).Event != window {
		continue
	}
	xproto.ConfigureWindow(p.x, window, xproto.ConfigWindowX|xproto.ConfigWindowY, []uint32{x, 10})
	for e := (xproto.ConfigureNotifyEvent{}); e.Window != window || e.X < int16(x) || e.X > int16(x)+10; {
		e = until[xproto.ConfigureNotifyEvent](p)
	}
	return window
}

func TestAClickFocusesAndRaisesAndIsNeverLost(t *testing.T) {
	p := program{T: t}
	d, err := Start(t.Context(), t.TempDir())
	p.check(err)
	defer d.Close()
	conn, err := d.Dial()
	p.check(err)
	p.check(conn.SetDeadline(time.Now().Add(time.Minute)))
	p.x, err = xgb.NewConnNet(&greeter{conn, xauth.Greeting(d.Cookie)})
	p.check(err)
	p.root = d.root
	lower, upper := p.open(20), p.open(220)

	presses := func(x int32, want xproto.Window) {
		t.Helper()
		p.check(d.click(t.Context(), &computerv1.Click{At: &computerv1.Point{X: x, Y: 100}, Double: true}))
		for range 2 {
			if e := until[xproto.ButtonPressEvent](p); e.Event != want || int32(e.RootX) != x {
				t.Fatalf("a click at %d came to %d at %d, want %d", x, e.Event, e.RootX, want)
			}
		}
	}
	presses(300, upper)
	presses(100, lower)
	presses(300, lower)
	p.check(d.press(t.Context(), "a"))
	if e := until[xproto.KeyPressEvent](p); e.Event != lower {
		t.Errorf("the key came to %d, want %d", e.Event, lower)
	}

	// A press that the window manager has grabbed is refused to us.
	tree, err := xproto.QueryTree(p.x, lower).Reply()
	p.check(err)
	for _, window := range []xproto.Window{lower, tree.Parent} {
		p.check(xproto.GrabButtonChecked(p.x, false, window, 0, xproto.GrabModeAsync, xproto.GrabModeAsync, 0, 0, left, 0).Check())
	}
}
