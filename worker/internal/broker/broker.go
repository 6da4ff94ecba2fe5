// Package broker lets a run use a secret that it cannot read.
//
// The run holds a placeholder. The worker ends TLS for the hosts that the secret is
// bound to, puts the value in the placeholder's place in a header, and masks it in the
// response. Who may use a secret follows from whose connection it is, and not from
// knowing the placeholder. That stops theft, and not misuse.
package broker

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/binding"
	"github.com/trestle-run/trestle/worker/internal/audit"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// Placeholder returns what a run holds of a secret. Journals and saved files hold it too, so it must never change.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("trestle-brokered-%s-%x", name, sum[:4])
}

// Group names the sandbox's group for the commands of an agent that was given some secrets.
func Group(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " ")
}

// Config is what one attempt's Broker needs. Every field is required.
type Config struct {
	Secrets []*authv1.BrokeredSecret
	Audit   *audit.Log
	// Hold charges the run for the worker's memory.
	Hold func(bytes int) (release func())
	// Refused is told of a request that a binding does not allow.
	Refused func(host, method, reason string)
}

// Broker serves one attempt. It is safe for concurrent use.
type Broker struct {
	Config
	secrets   []*secret
	authority *authority
	// values masks the secrets, and nothing else that a response may rightly hold.
	values *redact.Redactor
	// audited holds each secret and host whose first use is in the audit log.
	audited sync.Map
}

type secret struct {
	*binding.Binding
	name, value, placeholder string
}

// New makes the attempt's certificate authority.
func New(c Config) (b *Broker, err error) {
	b = &Broker{Config: c, values: redact.New()}
	for _, given := range c.Secrets {
		s := &secret{name: given.GetName(), value: given.GetValue(), placeholder: Placeholder(given.GetName())}
		if s.Binding, err = binding.Parse(given.GetBinding()); err != nil {
			return nil, err
		}
		b.secrets = append(b.secrets, s)
		b.values.Add(s.name, s.value)
	}
	b.authority, err = newAuthority()
	return b, err
}

// usable returns the secrets that a party may use.
func (b *Broker) usable(party sandbox.Party) []*secret {
	given := strings.Fields(party.Group)
	return slices.DeleteFunc(slices.Clone(b.secrets), func(s *secret) bool { return party.Role == sandbox.Agent && !slices.Contains(given, s.name) })
}
