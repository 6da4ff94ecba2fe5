// Package descriptor reads workflow.jsonc and `export const meta`.
//
// A descriptor that parses is valid and has its defaults filled in. One that
// does not is answered with all of its problems, each with its position. No
// code of the package's author is ever run.
package descriptor

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// Descriptor says what a workflow is called, what starts it and what it may do.
type Descriptor struct {
	Slug        string            `json:"slug"`
	Title       string            `json:"title"`
	Description string            `json:"description,omitempty"`
	Entry       string            `json:"entry,omitempty"` // "" leaves the build to find it
	Files       []string          `json:"files,omitempty"`
	Triggers    []Trigger         `json:"triggers"`
	Env         map[string]string `json:"env,omitempty"` // see EnvSecret
	// Routes maps the IDs of declarative agents to the org's routes.
	Routes      map[string]string `json:"routes,omitempty"`
	Permissions Permissions       `json:"permissions"`
	Budget      Budget            `json:"budget,omitzero"`
	Resources   Resources         `json:"resources,omitzero"`
	Concurrency Concurrency       `json:"concurrency"`
	Rate        Rate              `json:"rate,omitzero"`
	Debounce    Debounce          `json:"debounce,omitzero"`
	Timeout     Duration          `json:"timeout,omitempty"`
	Retry       Retry             `json:"retry,omitzero"`
	Workspace   Workspace         `json:"workspace,omitzero"`
	Setup       Setup             `json:"setup,omitzero"`
	RunsOn      RunsOn            `json:"runs_on"`
	Container   Container         `json:"container,omitzero"`
	// Park is nil unless the author set it. Unset parks a program unless a replay would skip one of its functions.
	Park *bool `json:"park,omitempty"`
	// Resume is nil unless the author set it. Unset means true.
	Resume        *bool          `json:"resume,omitempty"`
	Repeatable    Repeatable     `json:"repeatable,omitzero"`
	Recording     bool           `json:"recording,omitempty"`
	Egress        Egress         `json:"egress"`
	CallableBy    CallableBy     `json:"callable_by"`
	Notifications []Notification `json:"notifications,omitempty"`
}

// Trigger is one way to start a run. Kind decides which other fields are set.
type Trigger struct {
	// Kind is manual, cron, webhook, workflow_run, github, linear, jira or notion.
	Kind        string          `json:"kind"`
	Expr        string          `json:"expr,omitempty"`        // cron
	Timezone    string          `json:"timezone,omitempty"`    // cron
	Input       json.RawMessage `json:"input,omitempty"`       // cron; keys in the author's order
	Name        string          `json:"name,omitempty"`        // webhook
	Workflows   []string        `json:"workflows,omitempty"`   // workflow_run
	Conclusions []string        `json:"conclusions,omitempty"` // workflow_run; empty means any
	Event       string          `json:"event,omitempty"`       // github, linear, jira, notion
	Repos       []string        `json:"repos,omitempty"`       // github
	// Environment is where it fires. Empty means the base, or for workflow_run wherever the other run ended.
	Environment string `json:"environment,omitempty"`
	// If is a condition in CEL, for webhook and workflow_run.
	If string `json:"if,omitempty"`
	// Tags holds a template for each tag of the run.
	Tags map[string]string `json:"tags,omitempty"`
}

// Permissions is what a run is granted.
type Permissions struct {
	Secrets   []Secret `json:"secrets,omitempty"`
	IDToken   string   `json:"id_token"`  // none or write
	Artifacts string   `json:"artifacts"` // none, read or write
	Contents  string   `json:"contents"`  // none, read or write
}

// Secret grants one secret by name.
type Secret struct {
	Name string `json:"name"`
}

// Budget caps what a run may spend. Zero means no cap.
type Budget struct {
	MaxUSD            float64 `json:"max_usd,omitempty"`
	MaxTokens         int64   `json:"max_tokens,omitempty"`
	MaxComputeSeconds int64   `json:"max_compute_seconds,omitempty"`
}

// Workspace says what outlives a run.
type Workspace struct {
	Persist Persist `json:"persist,omitzero"`
	Key     string  `json:"key,omitempty"` // a template for Input.Resolve
}

// Container names the image of the workers that may take a run.
type Container struct {
	Image string `json:"image"`
}

// Egress says which hosts a run may reach.
type Egress struct {
	Level string   `json:"level"` // none, full or custom
	Allow []string `json:"allow,omitempty"`
}

// JSON returns the canonical text of d, which Parse reads back to an equal value.
func (d *Descriptor) JSON() []byte { return marshal(d) }

// SecretNames returns the granted secrets, sorted and without repeats.
func (d *Descriptor) SecretNames() []string {
	var names []string
	for _, secret := range d.Permissions.Secrets {
		names = append(names, secret.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var secretReference = regexp.MustCompile(`^\$\{\{\s*secrets\.([^\s{}]+)\s*\}\}$`)

// EnvSecret returns NAME if an env value or a target is wholly "${{ secrets.NAME }}".
func EnvSecret(value string) (name string, ok bool) {
	if m := secretReference.FindStringSubmatch(value); m != nil {
		return m[1], true
	}
	return "", false
}

// MayPark is false if the run is to keep its process in every wait.
func (d *Descriptor) MayPark() bool { return d.Park == nil || *d.Park }

// Placement says which workers may take a run: those of pool that have every
// label and, unless it is empty, the image. Pool "" is the platform's own workers.
func (d *Descriptor) Placement() (pool string, labels []string, image string) {
	labels = slices.Clone(d.RunsOn.Labels)
	if strings.HasSuffix(d.RunsOn.Label, "/linux-python") {
		labels = append(labels, "python")
	}
	if d.RunsOn.Size != "" {
		labels = append(labels, "size="+d.RunsOn.Size)
	}
	return d.RunsOn.Pool, labels, d.Container.Image
}

// fillDefaults also turns empty collections into nil, so that equal
// descriptors are equal values.
func (d *Descriptor) fillDefaults() {
	d.Title = cmp.Or(d.Title, titleCase(d.Slug), d.Slug)
	for i := range d.Triggers {
		t := &d.Triggers[i]
		if t.Kind == "cron" {
			t.Timezone = cmp.Or(t.Timezone, "UTC")
		}
		if len(t.Tags) == 0 {
			t.Tags = nil
		}
	}
	d.Permissions.IDToken = cmp.Or(d.Permissions.IDToken, "none")
	d.Permissions.Artifacts = cmp.Or(d.Permissions.Artifacts, "read")
	d.Permissions.Contents = cmp.Or(d.Permissions.Contents, "read")
	d.Concurrency.Mode = cmp.Or(d.Concurrency.Mode, "unlimited")
	d.Egress.Level = cmp.Or(d.Egress.Level, "full")
	if d.RunsOn.Kind == "" {
		d.RunsOn.Label = cmp.Or(d.RunsOn.Label, "trestle/linux")
	} else {
		d.RunsOn.Pool = cmp.Or(d.RunsOn.Pool, "default")
	}
	d.CallableBy.Mode = cmp.Or(d.CallableBy.Mode, AnyoneInOrg)
	if len(d.Env) == 0 {
		d.Env = nil
	}
	if len(d.Routes) == 0 {
		d.Routes = nil
	}
	dropEmpty(&d.Permissions.Secrets)
	dropEmpty(&d.RunsOn.Labels)
	dropEmpty(&d.Notifications)
	dropEmpty(&d.Setup.Inputs)
	dropEmpty(&d.Setup.Secrets)
}

func dropEmpty[T any](list *[]T) {
	if len(*list) == 0 {
		*list = nil
	}
}

func titleCase(slug string) string {
	words := strings.Fields(strings.ReplaceAll(slug, "-", " "))
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
	}
	return strings.Join(words, " ")
}

// marshal encodes a value of this package, leaving "<" and "&" as written.
func marshal(v any) []byte {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		panic("descriptor: " + err.Error()) // no parsed value can cause this
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
