package desktop

import (
	"bytes"
	"context"
	"image"
	"image/png"
	"io"
	"net"
	"time"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"
	"github.com/jezek/xgb/xtest"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/xauth"
)

func init() { xgb.Logger.SetOutput(io.Discard) }

// greeter replaces a connection's first write. xgb reads a cookie only from this process's own environment.
type greeter struct {
	net.Conn
	greeting []byte
}

func (g *greeter) Write(data []byte) (int, error) {
	if g.greeting == nil {
		return g.Conn.Write(data)
	}
	_, err := g.Conn.Write(g.greeting)
	g.greeting = nil
	return len(data), err
}

func (d *Desktop) connect() error {
	conn, err := d.Dial()
	if err != nil {
		return err
	}
	if d.x, err = xgb.NewConnNet(&greeter{conn, xauth.Greeting(d.Cookie)}); err != nil {
		conn.Close()
		return err
	}
	go func() { // xgb stops answering once its queue of events is full.
		for event, err := d.x.WaitForEvent(); event != nil || err != nil; {
			event, err = d.x.WaitForEvent()
		}
	}()
	d.root = xproto.Setup(d.x).DefaultScreen(d.x).Root
	if err := xtest.Init(d.x); err != nil {
		return err
	}
	return xtest.GrabControlChecked(d.x, true).Check() // A client that grabs the server must not hold us up.
}

// await bounds a wait for the server, which xgb does not.
func await[T any](ctx context.Context, d *Desktop, reply func() (*T, error)) (*T, error) {
	answered := make(chan *T, 1)
	go func() {
		value, _ := reply() // None of our requests is refused by a server that lives.
		answered <- value
	}()
	select {
	case value := <-answered:
		if value != nil {
			return value, nil
		}
	case <-d.Gone():
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(30 * time.Second):
		return nil, fault.New(fault.SessionLost, "the X server does not answer").WithHint("close the desktop, and open another")
	}
	return nil, ErrCrashed
}

// Screen is a picture of the whole display. It does not wait for a command that is under way.
func (d *Desktop) Screen(ctx context.Context) ([]byte, error) {
	reply, err := await(ctx, d, func() (*xproto.GetImageReply, error) {
		return xproto.GetImage(d.x, xproto.ImageFormatZPixmap, xproto.Drawable(d.root), 0, 0, width, height, 0xffffffff).Reply()
	})
	if err != nil {
		return nil, err
	}
	picture := &image.RGBA{Pix: reply.Data, Stride: 4 * width, Rect: image.Rect(0, 0, width, height)}
	for p := picture.Pix; len(p) >= 4; p = p[4:] {
		p[0], p[2], p[3] = p[2], p[0], 0xff
	}
	var encoded bytes.Buffer
	err = (&png.Encoder{CompressionLevel: png.BestSpeed}).Encode(&encoded, picture)
	return encoded.Bytes(), err
}
