package worker

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func TestOnlyALocalWorkerGoesOnWithNoSandbox(t *testing.T) {
	for _, c := range []struct {
		asked, works string
		local        bool
		want         string
	}{
		{"auto", "bubblewrap landlock none", false, `^bubblewrap <nil>$`},
		{"auto", "landlock none", false, `^landlock <nil>.*INFO.*Landlock.*no bubblewrap`},
		{"auto", "none", true, `^none <nil>.*WARN.*without a sandbox.*no bubblewrap, and no landlock`},
		{"auto", "none", false, `^ .*no bubblewrap, and no landlock`},
		{"bubblewrap", "landlock none", true, `^ .*no bubblewrap`},
	} {
		var log strings.Builder
		var chosen string
		config := Config{Sandbox: c.asked, Local: c.local, Log: slog.New(slog.NewTextHandler(&log, nil))}
		_, _, err := chooseSandbox(t.Context(), config, sandbox.Config{}, func(_ context.Context, wanted sandbox.Config) (sandbox.Sandbox, error) {
			if !strings.Contains(c.works, wanted.Kind) {
				return nil, fault.New(fault.Unavailable, "no %s", wanted.Kind)
			}
			chosen = wanted.Kind
			return nil, nil
		})
		if got := fmt.Sprintf("%s %v%s", chosen, err, log.String()); !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%v: got %s", c, got)
		}
	}
}
