package browser

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/trestle-run/trestle/internal/chromium"
)

// frame is one document of a frame.
type frame struct {
	id, session string
	load        int
	// owner is the iframe that holds it; nil at the top.
	owner *element
}

// element is what a reference stands for.
type element struct {
	frame *frame
	node  int
}

// identity tells elements apart. Chromium's number for a node is unique only within a process.
type identity struct {
	frame, session string
	load, node     int
}

func (e *element) identity() identity {
	return identity{e.frame.id, e.frame.session, e.frame.load, e.node}
}

func stale(ref string) error {
	return failure("the reference %.40s is stale: that element is not on the current page", ref).WithHint("use one from the newest snapshot")
}

func (b *Browser) find(t *tab, ref string) (*element, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := t.refs[ref]
	for e := found; e != nil && t.loads[e.frame.id] == e.frame.load; e = e.frame.owner {
		if e.frame.owner == nil {
			return found, nil
		}
	}
	return nil, stale(ref)
}

// The functions that run in a page, with an element as this.
var (
	//go:embed scripts/aim.js
	aimScript string
	//go:embed scripts/lift.js
	liftScript string
	//go:embed scripts/fill.js
	fillScript string
	//go:embed scripts/choose.js
	chooseScript string
	//go:embed scripts/download.js
	downloadScript string
)

// verdict is what one of them returns.
type verdict struct {
	Gone bool
	// Problem continues a sentence that begins with the reference.
	Problem string
	X, Y    float64
	// Download says that a click may begin one, and Done that the script has left nothing to do.
	Download, Done bool
	// Decorated is a checkbox or a radio button that lies under its own picture.
	Decorated bool
}

func (b *Browser) run(ctx context.Context, ref string, e *element, script string, values ...any) (v verdict, err error) {
	var resolved struct{ Object remote }
	err = b.Call(ctx, e.frame.session, "DOM.resolveNode", args{"backendNodeId": e.node}, &resolved)
	if err == nil {
		err = b.callOn(ctx, e.frame.session, resolved.Object.ObjectID, script, &v, values...)
	}
	if _, refused := errors.AsType[*chromium.Refusal](err); refused || v.Gone {
		return v, stale(ref)
	} else if v.Problem != "" {
		return v, failure("%s %s", ref, v.Problem)
	}
	return v, err
}

// aim scrolls to an element, and returns a point in the tab's viewport at which
// the pointer would hit it. An element that is sliding in gets a moment to arrive.
func (b *Browser) aim(ctx context.Context, t *tab, ref string) (v verdict, err error) {
	e, err := b.find(t, ref)
	if err != nil {
		return v, err
	}
	for deadline, again := time.Now().Add(softWait/2), false; ; again = true {
		if v, err = b.aimOnce(ctx, ref, e, again); v.Problem == "" || again && time.Now().After(deadline) {
			return v, err
		}
	}
}

func (b *Browser) aimOnce(ctx context.Context, ref string, e *element, centre bool) (v verdict, err error) {
	b.Send(e.frame.session, "DOM.scrollIntoViewIfNeeded", args{"backendNodeId": e.node})
	v, err = b.run(ctx, ref, e, aimScript, centre)
	inner := v
	for owner := e.frame.owner; owner != nil && err == nil; owner = owner.frame.owner {
		v, err = b.run(ctx, ref, owner, liftScript, v.X, v.Y)
	}
	v.Download, v.Decorated = inner.Download, inner.Decorated
	return v, err
}
