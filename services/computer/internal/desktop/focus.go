package desktop

import (
	"context"
	"slices"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"
)

const (
	// focusPatience bounds the wait for a window that may not want the focus.
	focusPatience = 500 * time.Millisecond
	// fromPager marks a request as the user's, which a window manager obeys.
	fromPager  = 2
	maxWindows = 10_000
)

// focus raises the window under the pointer, and gives it the keyboard. Openbox
// would do so by holding each press and replaying it, which loses some clicks.
func (d *Desktop) focus(ctx context.Context) error {
	_, err := await(ctx, d, func() (*struct{}, error) {
		window, active := d.underPointer(), d.atom("_NET_ACTIVE_WINDOW")
		if window == xproto.WindowNone {
			return &struct{}{}, nil
		}
		request := xproto.ClientMessageEvent{Format: 32, Window: window, Type: active, Data: xproto.ClientMessageDataUnionData32New([]uint32{fromPager, 0, 0, 0, 0})}
		xproto.SendEvent(d.x, false, d.root, xproto.EventMaskSubstructureRedirect, string(request.Bytes()))
		for deadline := time.Now().Add(focusPatience); !slices.Contains(d.windows(active), window) && time.Now().Before(deadline); {
			time.Sleep(2 * time.Millisecond)
		}
		return &struct{}{}, nil
	})
	return err
}

// underPointer is a program's main window, or none over a menu or one that has just closed.
func (d *Desktop) underPointer() xproto.Window {
	pointer, _ := xproto.QueryPointer(d.x, d.root).Reply()
	if pointer == nil || pointer.Child == xproto.WindowNone {
		return xproto.WindowNone
	}
	frame, _ := xproto.QueryTree(d.x, pointer.Child).Reply()
	for _, window := range d.windows(d.atom("_NET_CLIENT_LIST")) {
		if frame != nil && slices.Contains(frame.Children, window) {
			return window
		}
	}
	return xproto.WindowNone
}

func (d *Desktop) atom(name string) xproto.Atom {
	if reply, _ := xproto.InternAtom(d.x, false, uint16(len(name)), name).Reply(); reply != nil {
		return reply.Atom
	}
	return xproto.AtomNone
}

// windows reads one of the window manager's lists.
func (d *Desktop) windows(list xproto.Atom) (all []xproto.Window) {
	reply, _ := xproto.GetProperty(d.x, false, d.root, list, xproto.AtomWindow, 0, maxWindows).Reply()
	if reply == nil || reply.Format != 32 {
		return nil
	}
	for id := range slices.Chunk(reply.Value, 4) {
		all = append(all, xproto.Window(xgb.Get32(id)))
	}
	return all
}
