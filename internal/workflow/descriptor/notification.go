package descriptor

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// Notification reports the end of a run.
type Notification struct {
	On      string `json:"on"`
	Channel string `json:"channel"`
	// Target is a URL, or a secret that holds one; see EnvSecret.
	Target   string `json:"target"`
	Template string `json:"template,omitempty"`
}

// CheckURL says why a notification cannot be posted to text, without quoting it.
func CheckURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New(`must be a URL that starts with "https://" or "http://"`)
	}
	return nil
}

var secretName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}$`)

func (r *report) checkNotification(n *node) {
	if n.get("channel").is("webhook") {
		r.check(n.get("target"), r.checkTarget)
	}
}

func (r *report) checkTarget(text string) error {
	switch name, isSecret := EnvSecret(text); {
	case isSecret && !secretName.MatchString(name):
		return errors.New(`a secret's name has up to 120 letters, digits, "_", "." and "-"`)
	case isSecret:
		return nil
	case strings.Contains(text, "${{") && !r.stored:
		return errors.New(`a target with "${{" must be wholly "${{ secrets.NAME }}"; put the whole URL in the secret`)
	}
	return CheckURL(text)
}

// literalTarget reports whether n spells out its URL, which is often a credential.
func literalTarget(n Notification) bool {
	_, isSecret := EnvSecret(n.Target)
	return !isSecret
}

// HasCredentials reports whether WithoutCredentials would hide anything.
func (d *Descriptor) HasCredentials() bool {
	return slices.ContainsFunc(d.Notifications, literalTarget)
}

// WithoutCredentials returns a copy for viewers, in which each literal target is only its host.
func (d *Descriptor) WithoutCredentials() *Descriptor {
	shown := *d
	shown.Notifications = slices.Clone(d.Notifications)
	for i, n := range shown.Notifications {
		if !literalTarget(n) {
			continue
		}
		shown.Notifications[i].Target = ""
		if u, err := url.Parse(n.Target); err == nil {
			shown.Notifications[i].Target = u.Host
		}
	}
	return &shown
}
