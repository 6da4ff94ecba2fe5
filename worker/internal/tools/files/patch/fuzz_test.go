package patch_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/tools/files/patch"
)

func write(files []patch.File) string {
	lines := []string{"*** Begin Patch"}
	for _, f := range files {
		lines = append(lines, "*** "+[]string{patch.Add: "Add", patch.Delete: "Delete", patch.Update: "Update"}[f.Action]+" File: "+f.Path)
		if f.MoveTo != "" {
			lines = append(lines, "*** Move to: "+f.MoveTo)
		}
		for _, h := range f.Hunks {
			if f.Action == patch.Update {
				lines = append(lines, "@@ "+h.Anchor)
			}
			if lines = append(lines, h.Lines...); h.AtEnd {
				lines = append(lines, "*** End of File")
			}
		}
	}
	return strings.Join(append(lines, "*** End Patch"), "\r\n") // Which keeps a line that ends in CR.
}

// Any patch that parses can be written out again, and changes no more lines than it says.
func FuzzParse(f *testing.F) {
	f.Add("*** Add File: n\n+a\n\n+b\n\n*** Delete File: d\n*** Update File: u\n*** Move to: v\n@@ def f\n x\n-y\n+z\n*** End of File", "def f\nx\ny\n")
	f.Add("*** Update File: u\n-x\n+  y\n\n@@\n+end", "\tx\r\nw")
	f.Fuzz(func(t *testing.T, body, text string) {
		files, err := patch.Parse("*** Begin Patch\n" + body + "\n*** End Patch")
		if err != nil {
			return
		}
		if again, err := patch.Parse(write(files)); !reflect.DeepEqual(again, files) {
			t.Fatalf("%+v reads back as %+v, %v", files, again, err)
		}
		text += "\n"
		for _, file := range files {
			want := strings.Count(text, "\n")
			for _, h := range file.Hunks {
				for _, line := range h.Lines {
					want += map[string]int{"+": 1, "-": -1}[line[:min(1, len(line))]]
				}
			}
			if got, err := file.Apply(t.Context(), text); err == nil && strings.Count(got, "\n") != want {
				t.Fatalf("%+v made %q of %q; want %d lines", file, got, text, want)
			}
		}
	})
}

// A hunk that is copied from a file changes that very place, or is refused as ambiguous.
func FuzzApply(f *testing.F) {
	f.Add("a\nb\nc\n", "x\n  y", uint8(1), uint8(1), uint8(1))
	f.Add("a\r\nb\r\nc", "x", uint8(2), uint8(1), uint8(0))
	f.Add("a\nb\r\nc", "", uint8(2), uint8(1), uint8(0))
	f.Add("a\r\nb\nc", "", uint8(2), uint8(1), uint8(0))
	f.Fuzz(func(t *testing.T, text, added string, at, removed, context uint8) {
		lines := slices.Collect(strings.Lines(text))
		from := min(int(at), len(lines))
		to := min(from+int(removed), len(lines))
		first, last := max(0, from-int(context)), min(len(lines), to+int(context))
		if first == last || strings.Contains(strings.ReplaceAll(text, "\r\n", "")+added, "\r") {
			return
		}
		var hunk []string
		mark := func(sign string, lines []string) {
			for _, line := range lines {
				hunk = append(hunk, sign+strings.TrimRight(line, "\r\n"))
			}
		}
		mark(" ", lines[first:from])
		mark("-", lines[from:to])
		mark("+", slices.Collect(strings.Lines(added)))
		mark(" ", lines[to:last])
		got, err := patch.File{Action: patch.Update, Hunks: []patch.Hunk{{Lines: hunk}}}.Apply(t.Context(), text)
		if err != nil {
			if !strings.Contains(err.Error(), "places") {
				t.Fatalf("%q on %q: %v", hunk, text, err)
			}
			return
		}
		bare := func(lines ...string) (all []string) {
			for _, line := range lines {
				all = append(all, strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
			}
			return all
		}
		want := strings.Join(bare(slices.Concat(lines[:from], slices.Collect(strings.Lines(added)), lines[to:])...), "\n")
		if strings.HasSuffix(text, "\n") && len(lines)-(to-from)+len(added) > 0 {
			want += "\n"
		}
		before, after := strings.TrimRight(strings.Join(lines[:from], ""), "\r\n"), strings.Join(lines[to:], "")
		if strings.ReplaceAll(got, "\r\n", "\n") != want || !strings.HasPrefix(got, before) || !strings.HasSuffix(got, after) {
			t.Fatalf("%q made %q of %q; want %q, with the file's line ends", hunk, got, text, want)
		}
	})
}
