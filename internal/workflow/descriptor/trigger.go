package descriptor

import (
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/condition"
	"github.com/trestle-run/trestle/internal/workflow/cron"
	"github.com/trestle-run/trestle/internal/workflow/tags"
)

// IsBase reports whether a name of an environment stands for the base.
func IsBase(name string) bool { return name == "" || strings.EqualFold(name, "base") }

// FiresIn reports whether t fires in the environment of that name, which is empty for the base.
func (t Trigger) FiresIn(environment string) bool {
	if t.Kind == "workflow_run" && t.Environment == "" {
		return true
	}
	if IsBase(t.Environment) {
		return environment == ""
	}
	return t.Environment == environment
}

// Endings lists the conclusions that a workflow_run trigger fires for.
func (t Trigger) Endings() []string {
	if len(t.Conclusions) == 0 {
		return []string{"success", "failure", "cancelled"}
	}
	return t.Conclusions
}

// TriggerEnvironments lists the environments that d's triggers name, without the base.
func (d *Descriptor) TriggerEnvironments() (names []string) {
	for _, t := range d.Triggers {
		if !IsBase(t.Environment) && !slices.Contains(names, t.Environment) {
			names = append(names, t.Environment)
		}
	}
	return names
}

func (r *report) checkTrigger(trigger *node) {
	if trigger.get("kind").is("cron") {
		r.check(trigger.get("expr"), func(text string) error { _, err := cron.Parse(text, ""); return err })
		r.check(trigger.get("timezone"), func(text string) error { _, err := cron.Zone(text); return err })
	}
	if !r.stored { // The runner compiles it at a deploy, and a worker has no use for it.
		r.check(trigger.get("if"), condition.Check)
	}
	for _, n := range trigger.get("tags").members('{') {
		if err := tags.CheckName(n.key); err != nil {
			r.atKey(n, "%v", err)
		}
		r.check(n, checkTemplate)
	}
}
