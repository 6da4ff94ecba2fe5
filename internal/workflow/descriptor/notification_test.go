package descriptor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func TestATargetIsCheckedForItsChannel(t *testing.T) {
	const addresses, channel = "must be 1 to 20 email addresses", "must be a Slack channel's name or ID"
	var many []string
	for i := range 21 {
		many = append(many, fmt.Sprint(i, "@example.com"))
	}
	for _, c := range []struct{ channel, target, problem string }{
		{"email", " Ops <ops@example.com>; dev@example.com, ", ""},
		{"email", "${{ secrets.TO }}", ""},
		{"email", strings.Join(many[:20], ","), ""},
		{"email", strings.Join(many, ","), addresses},
		{"email", "ops", addresses},
		{"email", "ops@example.com\r\nBcc: other@example.com", addresses},
		{"email", `"ops> NOTIFY=NEVER"@example.com`, addresses},
		{"email", "${{ secrets.NAME }}@example.com", "put the whole list in the secret"},
		{"slack", "#approvals", ""},
		{"slack", "C0123456789", ""},
		{"slack", "#a, #b", channel},
		{"slack", "https://hooks.example.com/a", `a URL needs the channel "webhook"`},
		{"webhook", "#approvals", "must be a URL"},
	} {
		for _, on := range []string{"completion", "failure", "cancelled", "question", "budget_exceeded"} {
			d, err := descriptor.Parse("w.jsonc", fmt.Appendf(nil, `{"slug": "a", "triggers": [{"kind": "manual"}],
				"notifications": [{"on": %q, "channel": %q,
				"target": %q}]}`, on, c.channel, c.target))
			if err == nil {
				err = d.Unsupported()
			}
			if c.problem == "" && (err != nil || d.HasCredentials()) {
				t.Errorf("%s %+v: %v", on, c, err)
			}
			if got := fmt.Sprint(err); c.problem != "" && (!strings.HasPrefix(got, "w.jsonc:3:") || !strings.Contains(got, c.problem)) {
				t.Errorf("%s %+v: %v", on, c, err)
			}
		}
	}
}

func TestSlackChannel(t *testing.T) {
	for typed, want := range map[string]string{" #Approvals\n": "#approvals", "ops": "#ops", "DEPLOYMENTS": "#deployments", "C0123456789": "C0123456789"} {
		if got := descriptor.SlackChannel(typed); got != want {
			t.Errorf("SlackChannel(%q) = %q", typed, got)
		}
	}
}
