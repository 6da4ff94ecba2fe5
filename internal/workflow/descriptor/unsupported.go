package descriptor

import (
	"fmt"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// honouredTriggers are the trigger kinds that start runs in this build.
var honouredTriggers = map[string]bool{"manual": true, "cron": true, "webhook": true, "workflow_run": true}

// Unsupported returns an UNSUPPORTED *fault.Error that names every valid field
// of d which this build would not honour, or nil if it honours them all.
func (d *Descriptor) Unsupported() error {
	var names []string
	for i, t := range d.Triggers {
		if !honouredTriggers[t.Kind] {
			names = append(names, fmt.Sprintf("triggers[%d] (%s)", i, t.Kind))
		}
	}
	if d.Recording {
		names = append(names, "recording (true)")
	}
	if len(names) == 0 {
		return nil
	}
	return fault.New(fault.Unsupported, "workflow %q uses what this version of Trestle does not support yet: %s", d.Slug, strings.Join(names, ", ")).
		WithHint(`remove that from the descriptor (the trigger {"kind": "manual"} always works)`)
}
