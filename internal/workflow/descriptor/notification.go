package descriptor

import (
	"errors"
	"fmt"
	"net/mail"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Notification reports the end of a run, or a question of its.
type Notification struct {
	On      string `json:"on"`
	Channel string `json:"channel"`
	// Target is what CheckTarget accepts, or a secret that holds it; see EnvSecret.
	Target   string `json:"target"`
	Template string `json:"template,omitempty"`
}

// The channels of a Notification, and the values of On that are about a question.
const (
	Webhook = "webhook"
	Slack   = "slack"
	Email   = "email"

	OnQuestion = "question"
	OnBudget   = "budget_exceeded"
)

const maxSlackChannelChars = 80

var (
	secretName       = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,119}$`)
	slackChannelID   = regexp.MustCompile(`^[CDGUW][A-Z0-9]{8,20}$`)
	slackChannelName = regexp.MustCompile(`^#?[\pL\pM\pN_.-]+$`) // A count here would take milliseconds to compile at every start.
)

// CheckTarget says why a channel cannot send to text, without quoting it.
func CheckTarget(channel, text string) error {
	switch channel {
	case Email:
		_, err := Recipients(text)
		return err
	case Slack:
		if name := strings.TrimSpace(text); !slackChannelName.MatchString(name) || utf8.RuneCountInString(strings.TrimPrefix(name, "#")) > maxSlackChannelChars {
			return errors.New(`must be a Slack channel's name or ID, such as "#approvals" or "C0123456789"; a URL needs the channel "webhook"`)
		}
		return nil
	}
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New(`must be a URL that starts with "https://" or "http://"`)
	}
	return nil
}

// SlackChannel returns a valid target as Slack knows it, whose names are in lower case.
func SlackChannel(text string) string {
	text = strings.TrimSpace(text)
	if slackChannelID.MatchString(text) && strings.ContainsAny(text, "0123456789") {
		return text
	}
	return "#" + strings.ToLower(strings.TrimPrefix(text, "#"))
}

const maxRecipients = 20

// Recipients returns the bare addresses of an email's target, each once.
func Recipients(text string) ([]string, error) {
	list, err := mail.ParseAddressList(strings.ReplaceAll(text, ";", ","))
	var addresses []string
	for _, a := range list {
		// An address that needs its quotes could not be written in an SMTP command as it is.
		if a.Name = ""; a.String() != "<"+a.Address+">" {
			err = errors.ErrUnsupported
		}
		if !slices.ContainsFunc(addresses, func(seen string) bool { return strings.EqualFold(seen, a.Address) }) {
			addresses = append(addresses, a.Address)
		}
	}
	if err != nil || len(addresses) == 0 || len(addresses) > maxRecipients {
		return nil, fmt.Errorf(`must be 1 to %d email addresses with commas between, such as "oncall@example.com"`, maxRecipients)
	}
	return addresses, nil
}

func (r *report) checkNotification(n *node) {
	for _, channel := range []string{Webhook, Slack, Email} {
		if n.get("channel").is(channel) {
			r.check(n.get("target"), func(text string) error { return r.checkTarget(channel, text) })
		}
	}
}

func (r *report) checkTarget(channel, text string) error {
	switch name, isSecret := EnvSecret(text); {
	case isSecret && !secretName.MatchString(name):
		return errors.New(`a secret's name has up to 120 letters, digits, "_", "." and "-"`)
	case isSecret:
		return nil
	case strings.Contains(text, "${{") && !r.stored:
		whole := map[string]string{Webhook: "URL", Slack: "name", Email: "list"}[channel]
		return fmt.Errorf(`a target with "${{" must be wholly "${{ secrets.NAME }}"; put the whole %s in the secret`, whole)
	}
	return CheckTarget(channel, text)
}

// literalTarget reports whether n spells out its URL, which is often a credential.
func literalTarget(n Notification) bool {
	_, isSecret := EnvSecret(n.Target)
	return n.Channel == Webhook && !isSecret
}

// HasCredentials reports whether WithoutCredentials would hide anything.
func (d *Descriptor) HasCredentials() bool {
	return slices.ContainsFunc(d.Notifications, literalTarget)
}

// WithoutCredentials returns a copy for viewers, in which each literal URL is only its host.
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
