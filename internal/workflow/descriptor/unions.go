package descriptor

import (
	"encoding/json"
	"slices"
)

// Persist is the part of the workspace that is saved: all of it, some paths,
// or (the zero value) nothing. In JSON it is a boolean or a list.
type Persist struct {
	All   bool
	Paths []string
}

// Union keeps what either keeps, and everything if that is more than a descriptor may list.
func (p Persist) Union(other Persist) Persist {
	const maxPaths = 50 // As in the schema.
	paths := slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Paths, other.Paths))))
	if p.All || other.All || len(paths) > maxPaths {
		return Persist{All: true}
	}
	return Persist{Paths: paths}
}

// MarshalJSON implements json.Marshaler.
func (p Persist) MarshalJSON() ([]byte, error) {
	if len(p.Paths) > 0 {
		return marshal(p.Paths), nil
	}
	return marshal(p.All), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Persist) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, &p.Paths)
	}
	return json.Unmarshal(data, &p.All)
}

// Repeatable names the hosts for which an effect may be repeated with no question
// asked: all, some, or (the zero value) none. In JSON it is a boolean or a list.
type Repeatable struct {
	All bool
	// Hosts are spelt as in egress.allow.
	Hosts []string
}

// Covers reports whether effects on a host, given as a name or an address, may repeat.
func (r Repeatable) Covers(host string, port uint16) bool {
	return r.All || slices.ContainsFunc(r.Hosts, func(text string) bool {
		listed, err := ParseHost(text)
		return err == nil && listed.Matches(host, port)
	})
}

// MarshalJSON implements json.Marshaler.
func (r Repeatable) MarshalJSON() ([]byte, error) {
	if len(r.Hosts) > 0 {
		return marshal(r.Hosts), nil
	}
	return marshal(r.All), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *Repeatable) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, &r.Hosts)
	}
	return json.Unmarshal(data, &r.All)
}

// RunsOn selects workers: the platform's own by Label and Size, or, when Kind
// is "self-hosted", a Pool by Labels. See Descriptor.Placement.
type RunsOn struct {
	Label  string   `json:"label,omitempty"`
	Size   string   `json:"size,omitempty"`
	Kind   string   `json:"kind,omitempty"`
	Pool   string   `json:"pool,omitempty"`
	Labels []string `json:"labels,omitempty"`
}

// UnmarshalJSON also accepts a bare label.
func (r *RunsOn) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &r.Label)
	}
	type fields RunsOn
	return json.Unmarshal(data, (*fields)(r))
}

// Values of CallableBy.Mode.
const (
	AnyoneInOrg     = "anyone_in_org"
	UsersOnly       = "users_only"
	WorkflowsOnly   = "workflows_only"
	ListedRoles     = "roles"
	ListedWorkflows = "workflows"
)

// CallableBy says who may start a run. In JSON it is the mode alone, or an
// object with one of the two lists.
type CallableBy struct {
	Mode      string   `json:"-"`
	Roles     []string `json:"roles,omitempty"`     // for ListedRoles
	Workflows []string `json:"workflows,omitempty"` // for ListedWorkflows
}

// MarshalJSON implements json.Marshaler.
func (c CallableBy) MarshalJSON() ([]byte, error) {
	if c.Mode == ListedRoles || c.Mode == ListedWorkflows {
		type fields CallableBy
		return marshal(fields(c)), nil
	}
	return marshal(c.Mode), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *CallableBy) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &c.Mode)
	}
	type fields CallableBy
	err := json.Unmarshal(data, (*fields)(c))
	c.Mode = ListedRoles
	if len(c.Workflows) > 0 {
		c.Mode = ListedWorkflows
	}
	return err
}
