package patch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Apply returns text with f's hunks applied. Lines that they do not add or remove
// keep every byte, and added ones get the file's line ending.
func (f File) Apply(ctx context.Context, text string) (string, error) {
	ending := "\n"
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		ending = "\r\n"
	}
	unended := text != "" && !strings.HasSuffix(text, "\n")
	if unended && strings.HasSuffix(text, "\r") {
		text += "\r\n" // So that its own CR is not taken off with the ending.
	} else if unended {
		text += ending
	}
	lines := slices.Collect(strings.Lines(text))
	for i, h := range f.Hunks {
		var err error
		if lines, err = h.tidy().apply(ctx, lines, ending); err != nil {
			return "", fmt.Errorf("hunk %d %w", i+1, err)
		}
	}
	if text = strings.Join(lines, ""); unended {
		text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	}
	return text, nil
}

// tidy reads an empty line as empty context, except at the end, where it only
// sets one hunk off from the next.
func (h Hunk) tidy() Hunk {
	h.Lines = slices.Clone(h.Lines)
	for len(h.Lines) > 0 && h.Lines[len(h.Lines)-1] == "" {
		h.Lines = h.Lines[:len(h.Lines)-1]
	}
	for i, line := range h.Lines {
		if line == "" {
			h.Lines[i] = " "
		}
	}
	return h
}

// place is where a hunk fits, and how its indentation differs from the file's.
type place struct {
	line      int
	drop, add string
}

func (h Hunk) apply(ctx context.Context, lines []string, ending string) ([]string, error) {
	at, err := h.find(ctx, lines)
	if err != nil {
		return nil, err
	}
	out, next := slices.Clone(lines[:at.line]), at.line
	for _, line := range h.Lines {
		switch text := line[1:]; {
		case line[0] == '-':
			next++
		case line[0] == ' ':
			out, next = append(out, lines[next]), next+1
		case strings.TrimSpace(text) == "":
			out = append(out, text+ending)
		default:
			out = append(out, at.add+strings.TrimPrefix(text, at.drop)+ending)
		}
	}
	return append(out, lines[next:]...), nil
}

func (h Hunk) find(ctx context.Context, lines []string) (place, error) {
	var old []string
	for _, line := range h.Lines {
		if line[0] != '+' {
			old = append(old, line[1:])
		}
	}
	anchors := h.anchors(lines)
	switch {
	case len(old) > 0:
	case h.Anchor == "":
		return place{line: len(lines)}, nil
	case len(anchors) == 1:
		return place{line: anchors[0] + 1}, nil
	default:
		return place{}, fmt.Errorf("has no context, and its anchor is on %d lines; add the lines around the change", len(anchors))
	}
	for looseness := range 3 {
		var found []place
		for i := 0; i+len(old) <= len(lines) && ctx.Err() == nil; i++ {
			if at, ok := fit(lines[i:i+len(old)], old, looseness); ok {
				at.line = i
				found = append(found, at)
			}
		}
		if err := ctx.Err(); err != nil { // A search that was cut short may have missed a second place.
			return place{}, fmt.Errorf("was not placed: %w", err)
		}
		if len(found) > 0 {
			return h.choose(found, anchors, len(lines)-len(old))
		}
	}
	return place{}, fmt.Errorf("does not match the file, from %.100q on; read the file again, and copy its lines exactly", old[0])
}

// anchors finds the lines that are the anchor, or failing that, that hold it.
func (h Hunk) anchors(lines []string) []int {
	var exact, partial []int
	for i, line := range lines {
		if h.Anchor != "" && strings.Contains(line, h.Anchor) {
			if partial = append(partial, i); strings.TrimSpace(line) == h.Anchor {
				exact = append(exact, i)
			}
		}
	}
	if len(exact) > 0 {
		return exact
	}
	return partial
}

func (h Hunk) choose(found []place, anchors []int, last int) (place, error) {
	if end := found[len(found)-1]; len(found) == 1 || h.AtEnd && end.line == last {
		return end, nil
	}
	if len(anchors) == 1 {
		if i := slices.IndexFunc(found, func(at place) bool { return at.line >= anchors[0] }); i >= 0 {
			return found[i], nil
		}
	}
	return place{}, errors.New(fmt.Sprintf("matches %d places, such as lines %d and %d; ", len(found), found[0].line+1, found[1].line+1) +
		"add more context, or after @@ a line that stands only above the one you mean")
}

// fit compares exactly, then without trailing space, then with one shift of indentation.
func fit(lines, old []string, looseness int) (at place, ok bool) {
	trailing, shifted := "\r\n", looseness < 2
	if looseness > 0 {
		trailing = " \t\r\n"
	}
	for i := range old {
		have, want := strings.TrimRight(lines[i], trailing), strings.TrimRight(old[i], trailing)
		if have == "" && want == "" {
			continue
		}
		if !shifted {
			add, deeper := strings.CutSuffix(have, want)
			drop, shallower := strings.CutSuffix(want, have)
			if shifted = true; deeper && strings.TrimSpace(add) == "" {
				at.add = add
			} else if shallower && strings.TrimSpace(drop) == "" {
				at.drop = drop
			}
		}
		if rest, ok := strings.CutPrefix(want, at.drop); !ok || at.add+rest != have {
			return at, false
		}
	}
	return at, true
}
