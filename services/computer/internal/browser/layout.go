package browser

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const maxTextBytes = 8 << 20

// snapshot is the documents of one process, as Chromium has laid them out. Each
// is a flat tree in document order, and its strings are indexes into Strings.
type snapshot struct {
	Strings   []string
	Documents []struct {
		FrameID int
		Nodes   struct {
			ParentIndex, NodeName, NodeValue, BackendNodeID []int
			Attributes                                      [][]int
			InputValue, TextValue, IsClickable              struct{ Index, Value []int }
		}
		Layout struct {
			NodeIndex, Text []int
			Styles          [][]int
			Bounds          [][4]float64
		}
	}
}

func (s *snapshot) text(i int) string {
	if i < 0 || i >= len(s.Strings) {
		return ""
	}
	return s.Strings[i]
}

// box is a node of a document.
type box struct {
	id, parent int
	// last is the index of its last descendant.
	last             int
	tag, text, value string
	attributes       map[string]string
	// drawn says that it is visible, and sized that it also takes up room.
	drawn, sized bool
	// listens is for clicks, pointer is its cursor, and deferred is content-visibility: auto.
	listens, pointer, deferred bool
}

// boxes returns the nodes of each frame.
func (s *snapshot) boxes() map[string][]box {
	frames := map[string][]box{}
	for _, d := range s.Documents {
		all := make([]box, len(d.Nodes.ParentIndex))
		for i := range all {
			b := box{id: d.Nodes.BackendNodeID[i], parent: d.Nodes.ParentIndex[i], last: i, tag: strings.ToLower(s.text(d.Nodes.NodeName[i]))}
			if b.tag == "#text" {
				b.text = s.text(d.Nodes.NodeValue[i])
			}
			if pairs := d.Nodes.Attributes[i]; len(pairs) > 0 {
				b.attributes = map[string]string{}
				for pair := range slices.Chunk(pairs, 2) {
					b.attributes[s.text(pair[0])] = s.text(pair[1])
				}
			}
			all[i] = b
		}
		for i, b := range slices.Backward(all) {
			if b.parent >= 0 {
				all[b.parent].last = max(all[b.parent].last, all[i].last)
			}
		}
		for _, i := range d.Nodes.IsClickable.Index {
			all[i].listens = true
		}
		for _, field := range []struct{ Index, Value []int }{d.Nodes.InputValue, d.Nodes.TextValue} {
			for j, i := range field.Index {
				all[i].value = s.text(field.Value[j])
			}
		}
		for j, i := range d.Layout.NodeIndex {
			b, style := &all[i], d.Layout.Styles[j]
			if len(style) < len(styles) {
				continue
			}
			b.drawn, b.pointer, b.deferred = s.text(style[0]) == "visible", s.text(style[1]) == "pointer", s.text(style[2]) == "auto"
			b.sized = b.sized || b.drawn && d.Layout.Bounds[j][2] > 0 && d.Layout.Bounds[j][3] > 0
			if b.tag == "::before" || b.tag == "::after" {
				b.text += s.text(d.Layout.Text[j])
			}
		}
		frames[s.text(d.FrameID)] = all
	}
	return frames
}

var styles = []string{"visibility", "cursor", "content-visibility"}

// layout is what the accessibility tree leaves out of a tab.
type layout struct {
	frames map[string][]box
	// silent holds the sessions of frames that did not answer.
	silent map[string]error
}

func (b *Browser) layout(ctx context.Context, t *tab) (layout, error) {
	top, err := b.capture(ctx, t.session)
	l := layout{frames: top, silent: map[string]error{}}
	if err != nil {
		return l, err
	}
	var sessions []string
	b.locked(func() { sessions = slices.Collect(maps.Values(t.frames)) })
	ctx, cancel := context.WithTimeout(ctx, frameTimeout)
	defer cancel()
	var all sync.WaitGroup
	var mu sync.Mutex
	for _, session := range sessions {
		all.Go(func() {
			frames, err := b.capture(ctx, session)
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(l.frames, frames)
			l.silent[session] = err
		})
	}
	all.Wait()
	return l, nil
}

// An animation overrides the style, and leaves the page's markup as it is.
const revealScript = `function () { this.animate({ contentVisibility: ["visible", "visible"] }, { fill: "forwards" }).persist(); return true; }`

// capture first has Chromium lay out the sections that it puts off while they are out of sight.
func (b *Browser) capture(ctx context.Context, session string) (map[string][]box, error) {
	// Sections may hold sections, and a page may have a great many.
	for round, deadline := 0, time.Now().Add(softWait); ; round++ {
		var s snapshot
		if err := b.Call(ctx, session, "DOMSnapshot.captureSnapshot", args{"computedStyles": styles}, &s); err != nil {
			return nil, err
		}
		frames := s.boxes()
		var objects []string
		for _, boxes := range frames {
			for _, box := range boxes {
				if !box.deferred || box.tag == "#text" || round == 3 || time.Now().After(deadline) {
					continue
				}
				var resolved struct{ Object remote }
				if b.Call(ctx, session, "DOM.resolveNode", args{"backendNodeId": box.id, "objectGroup": "reveal"}, &resolved) == nil {
					objects = append(objects, resolved.Object.ObjectID)
				}
			}
		}
		if len(objects) == 0 {
			return frames, nil
		}
		for _, object := range objects {
			b.Send(session, "Runtime.callFunctionOn", args{"objectId": object, "functionDeclaration": revealScript})
		}
		b.Send(session, "Runtime.releaseObjectGroup", args{"objectGroup": "reveal"})
	}
}

// texts is for a View.
func (l layout) texts(top string) (texts []string) {
	var values []string
	room := maxTextBytes
	add := func(list *[]string, text string) {
		if text != "" && room > 0 {
			*list = append(*list, strings.ToValidUTF8(text[:min(len(text), room)], ""))
			room -= len(text)
		}
	}
	read := func(boxes []box) {
		for _, b := range boxes {
			// A list draws its options by itself.
			if !b.drawn && b.tag == "#text" && boxes[b.parent].tag == "option" {
				list := boxes[b.parent].parent
				b.drawn = boxes[list].drawn || boxes[list].tag == "optgroup"
			}
			if !b.drawn {
				continue
			}
			add(&texts, b.text)
			if slices.Contains([]string{"password", "checkbox", "radio"}, strings.ToLower(b.attributes["type"])) {
				b.value = "" // It is not drawn.
			}
			add(&values, cmp.Or(b.value, b.attributes["placeholder"], b.attributes["alt"]))
		}
	}
	read(l.frames[top])
	for id, boxes := range l.frames {
		if id != top {
			read(boxes)
		}
	}
	return append(texts, values...)
}
