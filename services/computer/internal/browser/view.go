package browser

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

// Tabs answers a program's look. It asks no page, so it may be called during a Do.
func (b *Browser) Tabs(ctx context.Context) (*computerv1.View, error) {
	view, err := b.view(ctx, false)
	return view, explain(err)
}

// view describes the browser. Only an agent is shown the page, and given the notes.
func (b *Browser) view(ctx context.Context, byAgent bool) (view *computerv1.View, err error) {
	view = new(computerv1.View)
	var asking *tab
	if b.locked(func() { asking = b.asking() }); byAgent && asking == nil {
		page, err := b.outline(ctx)
		if err != nil && !errors.Is(err, errDialog) {
			return nil, err
		}
		view.Nodes, view.Texts = page.GetNodes(), page.GetTexts()
	}
	var all struct{ TargetInfos []targetInfo }
	// The browser answers this by itself, so a dialog is not in its way.
	if err := b.Call(context.WithoutCancel(ctx), "", "Target.getTargets", nil, &all); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if asking = b.asking(); asking != nil && byAgent {
		b.show(asking)
		view.Dialog, view.Nodes, view.Texts = asking.dialog, nil, nil
	}
	for _, t := range b.tabs {
		if i := slices.IndexFunc(all.TargetInfos, func(info targetInfo) bool { return info.TargetID == t.id }); i >= 0 {
			info := all.TargetInfos[i]
			view.Tabs = append(view.Tabs, &computerv1.Tab{Number: t.number, Url: cmp.Or(info.URL, "about:blank"), Title: unescape.Replace(info.Title), Current: t == b.current})
		}
	}
	if byAgent {
		view.Notes, b.notes = b.notes, nil
		for _, d := range b.downloads {
			view.Notes = append(view.Notes, "The download of "+d.name+" is still under way.")
		}
	} else if b.current == nil { // The next command opens a blank one.
		view.Tabs = append(view.Tabs, &computerv1.Tab{Url: "about:blank", Current: true})
	}
	return view, nil
}

// A target's title comes escaped for HTML.
var unescape = strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&", "&quot;", `"`, "&#39;", "'")

// outline reads the current tab, and reads again if it navigates or closes meanwhile.
func (b *Browser) outline(ctx context.Context) (page *computerv1.View, err error) {
	for range 3 {
		var t *tab
		if t, err = b.tab(ctx); err != nil {
			break
		}
		if b.hasCrashed(t) {
			return nil, errCrashed
		}
		err = b.bounded(ctx, t, func(ctx context.Context) (err error) {
			page, err = b.read(ctx, t)
			return err
		})
		if _, refused := errors.AsType[*chromium.Refusal](err); !refused {
			break
		}
	}
	return page, err
}
