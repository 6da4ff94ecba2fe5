// Package definition reads the manifests of declarative agents and flows.
//
// Any client can send one, so a Definition that parses has been checked whole:
// its names are unique, its schemas compile, and it is within the limits.
package definition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// Limits on a definition.
const (
	MaxBytes = 4 << 20
	MaxDepth = 32
	maxNodes = 10_000
	// maxNesting is of JSON: three levels for each of MaxDepth, and room for a schema.
	maxNesting = 200
)

// Definition is what a package declares: an agent, or a flow with the agents that it names.
type Definition struct {
	Agent  *Agent            `json:"agent,omitempty"`
	Flow   *Flow             `json:"workflow,omitempty"`
	Agents map[string]*Agent `json:"agents,omitempty"`
}

// Parse fails with a VALIDATION error that lists every problem.
func Parse(text []byte) (*Definition, error) {
	d, c := new(Definition), new(checker)
	if len(text) > MaxBytes {
		return nil, fault.New(fault.LimitExceeded, "the manifest is over the limit of %d MiB", MaxBytes>>20).WithHint("move long instructions into skills")
	}
	switch err := strict(text, d); {
	case err != nil:
		c.add("%s", strings.TrimPrefix(err.Error(), "json: "))
	case (d.Agent == nil) == (d.Flow == nil) || d.Agent != nil && d.Agents != nil:
		c.add("it must hold either an agent, or a workflow with its agents")
	case d.Agent != nil:
		c.agent(d.Agent, nil)
	default:
		c.flow(d)
	}
	if err := c.err(); err != nil {
		return nil, err
	}
	return d, nil
}

// ParseAgent is Parse for one agent's manifest.
func ParseAgent(text []byte) (*Agent, error) {
	if !json.Valid(text) { // It could close the object around it.
		return nil, fault.New(fault.Validation, "the manifest is not JSON")
	}
	d, err := Parse(append(append([]byte(`{"agent":`), text...), '}'))
	if err != nil {
		return nil, err
	}
	return d.Agent, nil
}

func strict(text []byte, into any) error {
	// Each Named copies and scans all that it holds, so depth would multiply the cost.
	if jsonsize.Of(text).Depth > maxNesting {
		return fmt.Errorf("its JSON is nested over %d deep; a workflow may be nested %d deep", maxNesting, MaxDepth)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return errors.New("there is text after its end")
	}
	return nil
}

// ID is that of the agent or the flow.
func (d *Definition) ID() string {
	if d.Agent != nil {
		return d.Agent.ID
	}
	return d.Flow.ID
}

var notInSlug = regexp.MustCompile(`[^A-Za-z0-9-]+`)

// Slug names the workflow of a package that has no descriptor.
func (d *Definition) Slug() string { return strings.Trim(notInSlug.ReplaceAllString(d.ID(), "-"), "-") }

// Sandbox returns the one that all its agents share, or nil.
func (d *Definition) Sandbox() *Sandbox {
	if d.Flow != nil {
		return d.Flow.Sandbox
	}
	for _, a := range d.Agent.Family() {
		if s := a.Sandbox(); s != nil {
			return s
		}
	}
	return nil
}
