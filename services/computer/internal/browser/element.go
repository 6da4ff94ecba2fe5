package browser

import (
	"context"
	"time"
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
