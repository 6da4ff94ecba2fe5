package exec_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func TestBash(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"app/sub/f": "here"})
	b.Env.Cwd = "app"
	b.Gives("bash", args{"command": "cat f; echo oops >&2; exit 2", "cwd": "sub"}, "exit code 2\nstdout:\nhere\nstderr:\noops")
	b.Gives("bash", args{"command": "false"}, "exit code 1")
	b.Gives("bash", args{"command": `printf 'a\0\377'`}, "exit code 0\nstdout:\na\uFFFD\uFFFD")
	b.Gives("bash", args{"command": "sleep 300 & echo $! >pid"}, "exit code 0")
	b.Gives("bash", args{"command": "kill $(cat pid)"}, "exit code 0")
	b.Gives("bash", args{"command": "sleep 300", "timeoutMs": 50},
		"exit code 143 (timed out after 50ms and was killed; raise timeoutMs, or run it in the background)")
	b.Fails("bash", args{"command": "true", "cwd": "sup"}, "did you mean sub")
}

func TestBashMasksBeforeItCuts(t *testing.T) {
	// The head ends, and the tail begins, inside the secret.
	text := strings.Repeat("h", 9825) + toolstest.Token + strings.Repeat("m", 50_000) + toolstest.Token + strings.Repeat("t", 22_932)
	b := toolstest.New(t, toolstest.Files{"f": text})
	got := b.Use("bash", args{"command": "cat f"}).Text
	found := regexp.MustCompile(`h\[reda\n\[\d+ bytes cut\. Use bash to see it all in (\S+)\]\nTOKEN\]t`).FindStringSubmatch(got)
	if found == nil || len(got) > 33_000 {
		t.Fatalf("got %d bytes: %q", len(got), strings.NewReplacer("hh", "", "tt", "").Replace(got))
	}
	b.Put("masked", strings.ReplaceAll(text, toolstest.Token, "[redacted:TOKEN]"))
	b.Gives("bash", args{"command": "cmp masked " + found[1]}, "exit code 0")

	got = b.Use("bash", args{"command": "yes | head -c 9000000; echo last"}).Text
	found = regexp.MustCompile(`first 8 MiB in (\S+)\][y\n]+last$`).FindStringSubmatch(got)
	if found == nil {
		t.Fatalf("got %q", strings.ReplaceAll(got, "y\n", ""))
	}
	b.Ends("bash", args{"command": "wc -c <" + found[1]}, "8388608")
}

func TestBashStreamsLive(t *testing.T) {
	b := toolstest.New(t, nil)
	var live string
	// The command goes on only once its first words have been seen.
	_, err := b.Tool("bash").Run(t.Context(), tools.Call{
		InputJSON: `{"command":"printf 'a zQ-tok'; until test -e seen; do sleep 0.01; done; printf en-value-jXjx; yes | head -c 99999; echo ast"}`,
		Output:    func(_, text string) { live += text; b.Put("seen", "") },
	})
	if err != nil || !regexp.MustCompile(`^a [^z]*\[\d+ bytes are left out\]\n[y\n]+yast\n$`).MatchString(live) {
		t.Errorf("got %d bytes, %.40q, %v", len(live), live, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err = b.Tool("bash").Run(ctx, tools.Call{InputJSON: `{"command":"echo .; sleep 300"}`, Output: func(_, _ string) { cancel() }})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v", err)
	}
}
