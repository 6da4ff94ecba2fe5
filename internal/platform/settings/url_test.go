package settings_test

import (
	"testing"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/settings"
)

func TestAURLIsOneThatAPathCanFollow(t *testing.T) {
	for text, want := range map[string]string{
		"https://trestle.example.com/": "https://trestle.example.com",
		"http://[::1]:7420/trestle":    "http://[::1]:7420/trestle",
		"trestle.example.com":          "",
		"localhost:7420":               "",
		"https://a:b@example.com":      "",
		"https://example.com/?a":       "",
	} {
		var got string
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		settings.URLVar(flags, &got, "public-url", "")
		if err := flags.Set("public-url", text); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
}
