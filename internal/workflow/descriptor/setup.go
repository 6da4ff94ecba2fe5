package descriptor

import (
	"errors"
	"strings"
)

// Setup is a command whose result is made once, and shown to runs. With no Run there is none.
type Setup struct {
	Run string `json:"run"`
	// Inputs are patterns, as in Descriptor.Files.
	Inputs  []string `json:"inputs,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	// Egress is empty if the run's holds.
	Egress Egress `json:"egress,omitzero"`
}

func (r *report) checkSetup(root *node) {
	r.check(root.get("setup", "run"), func(text string) error {
		switch {
		case strings.Contains(text, "\x00"):
			return errors.New("a command cannot hold a NUL character")
		case strings.Contains(text, "${{"):
			return errors.New(`"${{" is not filled in here; list the secret in setup.secrets, and write $NAME`)
		}
		return nil
	})
	granted := grantedSecrets(root)
	for _, n := range root.get("setup", "secrets").members('[') {
		if name, ok := n.text(); ok && !granted[name] {
			r.notGranted(n, name)
		}
	}
}
