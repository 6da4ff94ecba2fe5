package definition

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Sandbox holds the options of sandbox(), as they were given.
type Sandbox struct {
	Image   string `json:"image,omitempty"`
	Network *struct {
		Preset string   `json:"preset,omitempty"`
		Allow  []string `json:"allow,omitempty"`
	} `json:"network,omitempty"`
	Resources struct {
		CPUs *int `json:"cpus,omitempty"`
		descriptor.Resources
	} `json:"resources,omitzero"`
	Idle string `json:"idle,omitempty"`
}

// devHosts are the package registries and code hosts of the preset "dev".
var devHosts = []string{
	"registry.npmjs.org", "registry.yarnpkg.com", "nodejs.org", "jsr.io", "npm.jsr.io", "pypi.org", "files.pythonhosted.org",
	"proxy.golang.org", "sum.golang.org", "crates.io", "*.crates.io", "static.rust-lang.org", "rubygems.org", "*.rubygems.org",
	"repo.maven.apache.org", "repo1.maven.org", "api.nuget.org", "repo.packagist.org", "deb.debian.org", "*.ubuntu.com",
	"github.com", "*.github.com", "*.githubusercontent.com", "gitlab.com", "bitbucket.org", "codeberg.org",
}

// Egress is where the sandbox's commands may connect.
func (s *Sandbox) Egress() descriptor.Egress {
	preset, allow := "dev", []string(nil)
	if s.Network != nil {
		preset, allow = cmp.Or(s.Network.Preset, preset), s.Network.Allow
	}
	switch {
	case preset == "open":
		return descriptor.Egress{Level: "full"}
	case preset == "dev":
		allow = slices.Concat(devHosts, allow)
	case len(allow) == 0:
		return descriptor.Egress{Level: "none"}
	}
	return descriptor.Egress{Level: "custom", Allow: allow}
}

var (
	idleSyntax   = regexp.MustCompile(`^([1-9]\d{0,8})(ms|s|m|h|d)$`)
	memorySyntax = regexp.MustCompile(`^([1-9]\d{0,11}(B|[KM]iB)|[1-9]\d{0,5}[GT]iB)$`)
)

// IdleAfter is how long the sandbox's processes outlast its last call.
func (s *Sandbox) IdleAfter() time.Duration {
	parts := idleSyntax.FindStringSubmatch(cmp.Or(s.Idle, "15m"))
	n, _ := strconv.ParseInt(parts[1], 10, 64)
	unit := map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}[parts[2]]
	return time.Duration(min(n, int64(365*24*time.Hour/unit))) * unit
}

func (c *checker) sandbox(s *Sandbox) {
	if s == nil {
		return
	}
	c.need(s.Idle == "" || idleSyntax.MatchString(s.Idle), "the sandbox's idle is %q, and must be like 15m", s.Idle)
	c.need(s.Resources.Memory == "" || memorySyntax.MatchString(s.Resources.Memory), "the sandbox's memory must be like 2GiB")
	c.need(s.Resources.Disk == "" || memorySyntax.MatchString(s.Resources.Disk), "the sandbox's disk must be like 10GiB")
	c.need(s.Resources.CPUs == nil || *s.Resources.CPUs >= 1 && *s.Resources.CPUs <= 64, "the sandbox's cpus must be from 1 to 64")
	if s.Network == nil {
		return
	}
	c.need(slices.Contains([]string{"", "none", "dev", "open"}, s.Network.Preset), "the sandbox's preset must be none, dev or open")
	for _, text := range s.Network.Allow {
		host, err := descriptor.ParseHost(text)
		_, notAddress := netip.ParseAddr(host.Name)
		c.need(err == nil && notAddress != nil && host.Port == 0, "the sandbox allows %q, which is not a host's name", text)
	}
}

// Unsupported names what a definition, with its descriptor, asks for and would not get.
func (d *Definition) Unsupported(with *descriptor.Descriptor) error {
	s := cmp.Or(d.Sandbox(), new(Sandbox))
	switch {
	case s.Resources.CPUs != nil:
		return fault.New(fault.Unsupported, "the sandbox's resources.cpus cannot be enforced").
			WithHint("leave it out, and size the workers instead; runs_on in a descriptor picks among them")
	case s.Image != "" && s.Image != with.Container.Image:
		return fault.New(fault.Validation, "the sandbox's image is %q, but the descriptor's container.image is %q", s.Image, with.Container.Image).WithHint("give only one")
	case with.Resume != nil && !*with.Resume:
		return fault.New(fault.Unsupported, `a declarative workflow cannot have "resume": false, as its journal is all of its state`).WithHint("remove it from the descriptor")
	case with.Repeatable.All || len(with.Repeatable.Hosts) > 0:
		return fault.New(fault.Unsupported, `a declarative workflow cannot have "repeatable", as only a program's requests are recorded`).
			WithHint(`remove it from the descriptor; a tool that is safe to repeat says so with its "effects"`)
	}
	return nil
}
