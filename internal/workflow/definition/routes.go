package definition

import (
	"maps"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// CheckRoutes refuses a descriptor's routes that would be ignored. d is nil for a program.
func (d *Definition) CheckRoutes(routes map[string]string) error {
	if len(routes) == 0 {
		return nil
	}
	if d == nil {
		return fault.New(fault.Validation, `a program cannot have "routes", which are for declarative agents`).
			WithHint(`remove it from the descriptor, and use agent(prompt, { route: "NAME" })`)
	}
	ids := map[string]bool{}
	for _, a := range d.AllAgents() {
		ids[a.ID] = true
	}
	for _, id := range slices.Sorted(maps.Keys(routes)) {
		if !ids[id] {
			return fault.New(fault.Validation, `"routes" names %.100q, and the workflow has no agent with that ID`, id).
				WithHint("its agents are [%.1000s]", strings.Join(slices.Sorted(maps.Keys(ids)), ", "))
		}
	}
	return nil
}
