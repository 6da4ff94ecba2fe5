package tools

import (
	"fmt"
	"strings"

	"github.com/rogpeppe/go-internal/diff"
)

// changed describes a change to a file for the event log.
func (f *folder) changed(resolved, before, after string, created bool) Result {
	r := f.env.Redactor
	whole := diff.Diff("", []byte(maskLines(r, before)), "", []byte(maskLines(r, after)))
	var patch string
	_, hunks, differs := strings.Cut(string(whole), "\n@@")
	if differs {
		patch = clean(fmt.Sprintf("--- %s\n+++ %[1]s\n@@%s", oneRow(r.String(resolved)), hunks))
	}
	added, removed := strings.Count(hunks, "\n+"), strings.Count(hunks, "\n-")
	short := firstChars(patch, maxEventChars)
	return Result{
		Kind: KindFileEdit, Summary: fmt.Sprintf("%s (+%d -%d)", resolved, added, removed),
		DataJSON: toJSON(data{
			"path": resolved, "created": created, "diff": short, "added": added, "removed": removed, "truncated": short != patch,
		}),
	}
}
