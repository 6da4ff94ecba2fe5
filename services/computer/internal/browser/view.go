package browser

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/chromium"
)

// view describes the browser. Only an agent is shown the page, and given the notes.
func (b *Browser) view(ctx context.Context, byAgent bool) (view *computerv1.View, err error) {
	view = new(computerv1.View)
	var asking *tab
	if b.locked(func() { asking = b.asking() }); byAgent && asking == nil {
		if view.Nodes, err = b.outline(ctx); err != nil && !errors.Is(err, errDialog) {
			return nil, err
		}
	}
	var all struct{ TargetInfos []targetInfo }
	// The browser answers this by itself, so a dialog is not in its way.
	if err := b.Call(context.WithoutCancel(ctx), "", "Target.getTargets", nil, &all); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if asking = b.asking(); asking != nil {
		b.show(asking)
		view.Dialog, view.Nodes = asking.dialog, nil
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
	}
	return view, nil
}

// A target's title comes escaped for HTML.
var unescape = strings.NewReplacer("&lt;", "<", "&gt;", ">", "&amp;", "&", "&quot;", `"`, "&#39;", "'")

// outline reads the current tab, and reads again if it navigates or closes meanwhile.
func (b *Browser) outline(ctx context.Context) (nodes []*computerv1.Node, err error) {
	for range 3 {
		var t *tab
		if t, err = b.tab(ctx); err != nil {
			break
		}
		var crashed bool
		if b.locked(func() { crashed = t.crashed }); crashed {
			return nil, errCrashed
		}
		err = b.bounded(ctx, t, func(ctx context.Context) (err error) {
			nodes, err = b.read(ctx, t)
			return err
		})
		if _, refused := errors.AsType[*chromium.Refusal](err); !refused {
			break
		}
	}
	return nodes, err
}
