package run

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Placement is what a run needs of its worker.
type Placement struct {
	Pool   string   `json:"pool,omitempty"`
	Labels []string `json:"labels,omitempty"`
	Image  string   `json:"image,omitempty"`
	// Variant keeps a fork, a replay or an evaluation from a worker that would take it for an ordinary run.
	Variant bool `json:"variant,omitempty"`
}

// PlacementOf returns the placement of a descriptor's runs of a variant, which is nil for ordinary ones.
func PlacementOf(d *descriptor.Descriptor, variant *runnerv1.Variant) Placement {
	pool, labels, image := d.Placement()
	slices.Sort(labels)
	return Placement{pool, slices.Compact(labels), image, variant != nil}
}

// JSON is p as it is stored.
func (p Placement) JSON() string {
	text, _ := json.Marshal(p) // Strings always encode.
	return string(text)
}

// ID begins with the org's, so that one range of an index holds an org's queues.
func (p Placement) ID(org string) string {
	sum := sha256.Sum256([]byte(p.JSON()))
	return fmt.Sprintf("%s%X", org, sum[:12])
}

// Fits reports whether a worker may take runs of this placement.
func (p Placement) Fits(worker *runnerv1.WorkerInfo) bool {
	return p.Pool == worker.GetPool() && (p.Image == "" || p.Image == worker.GetImage()) && (!p.Variant || worker.GetKnowsVariants()) &&
		!slices.ContainsFunc(p.Labels, func(label string) bool { return !slices.Contains(worker.GetLabels(), label) })
}

// Unmet says what to start when no worker fits.
func (p Placement) Unmet() string {
	var needs []string
	if p.Pool != "" {
		needs = append(needs, fmt.Sprintf("--pool %q", p.Pool))
	}
	if len(p.Labels) > 0 {
		needs = append(needs, fmt.Sprintf("--labels %q", strings.Join(p.Labels, ",")))
	}
	if p.Image != "" {
		needs = append(needs, fmt.Sprintf("--image %q", p.Image))
	}
	worker := "one"
	if p.Variant {
		worker = "one of this release,"
	}
	return "no worker online can take this run; it waits for " + worker + " started as `" + strings.Join(append([]string{"trestle worker"}, needs...), " ") + "`"
}
