package run

import (
	"maps"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/tags"
)

// Tags are what a run can be found by.
type Tags struct {
	Values map[string]string
	// Changed says that Values has yet to be indexed.
	Changed bool
}

// Add sets checked tags, over any of the same names.
func (t *Tags) Add(values map[string]string) {
	if len(values) == 0 {
		return
	}
	if t.Values == nil {
		t.Values = map[string]string{}
	}
	maps.Copy(t.Values, values)
	t.Changed = true
}

// tag applies a program's Tagged event. The SDK refuses a bad tag, but cannot know that its name holds a secret.
func (r *Run) tag(e *runnerv1.Event, now time.Time) {
	name, value := e.GetTagged().GetName(), e.GetTagged().GetValue()
	if known, found := r.Tags.Values[name]; found && known == value {
		return
	}
	all := map[string]string{}
	maps.Copy(all, r.Tags.Values)
	all[name] = value
	if err := tags.Check(all); err != nil {
		e.Kind = &runnerv1.Event_Notice{Notice: &runnerv1.Notice{Code: "TAG_REFUSED", Text: "A tag was not set: " + fault.From(err).Message + "."}}
	} else {
		r.Tags.Add(all)
	}
	r.emit(e, now)
}
