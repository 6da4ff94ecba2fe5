package program

import (
	"testing"

	"github.com/trestle-run/trestle/worker/internal/mask"
)

func TestAnOutlineShowsNoToken(t *testing.T) {
	for command, want := range map[string]string{
		"npm ci && ./scripts/run-tests.sh --watch -n 3":                                  "npm ci && ./scripts/run-tests.sh --watch -n 3",
		"git clone https://x-access-token:ghs_abcDEF123456@github.com/a/b.git repo":      "git clone github.com repo",
		"git clone https://user:abc/DEF123456@github.com/a/b.git":                        "git clone …",
		`curl -H "Authorization: Bearer ya29.a0AfH6SMB" -d '{"a":1}' 'https://x.io?k=v'`: "curl -H … Bearer … -d … x.io",
		"TOKEN=abc mysql -pswordfish --password=swordfish 5f4dcc3b5aa765d6":              "… mysql …",
	} {
		if got := outline(command); got != want {
			t.Errorf("outline(%q) = %q, want %q", command, got, want)
		}
	}
}

func TestAnAddressShowsNoSecretAndNoQuery(t *testing.T) {
	m := mask.New()
	m.Add("HOOK", "https://hooks.example/services/abc?x=1")
	for text, want := range map[string]address{
		"https://api.example/v1/100%?card=4242":                           {"api.example", "/v1/100%", "api.example", 443},
		"https://chat.example/bot123:AAH8f2kQ9zXw/pull-request-reviews/7": {"chat.example", "/…/pull-request-reviews/7", "chat.example", 443},
		"http://[::1]:8080/":                     {"[::1]:8080", "/", "::1", 8080},
		"https://hooks.example/services/abc?x=1": {"hooks.example", "/[redacted:HOOK]", "hooks.example", 443},
	} {
		if got, err := parseAddress(m, text); got != want || err != nil {
			t.Errorf("parseAddress(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}
