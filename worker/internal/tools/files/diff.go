package files

import (
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

// changed describes a change to a file for the event log.
func (f *folder) changed(resolved, before, after string, created bool) tools.Result {
	r := f.env.Redactor
	whole := diff.Diff("", []byte(maskLines(r, before)), "", []byte(maskLines(r, after)))
	var patch string
	_, hunks, differs := strings.Cut(string(whole), "\n@@")
	if differs {
		patch = tools.Clean(fmt.Sprintf("--- %s\n+++ %[1]s\n@@%s", tools.OneRow(r.String(resolved)), hunks))
	}
	added, removed := strings.Count(hunks, "\n+"), strings.Count(hunks, "\n-")
	short := tools.FirstChars(patch, tools.MaxEventChars)
	return tools.Result{
		Kind: tools.KindFileEdit, Summary: fmt.Sprintf("%s (+%d -%d)", resolved, added, removed),
		DataJSON: tools.ToJSON(tools.Data{
			"path": resolved, "created": created, "diff": short, "added": added, "removed": removed, "truncated": short != patch,
		}),
	}
}
