package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLargeInputsAtOnceAllStartInBoundedMemory(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"GOGC": ""}) // Memory is judged at the default.
	flow, input := newPkg(t, inPool("empty"), echo), filepath.Join(t.TempDir(), "input.json")
	c.ok("deploy", flow.Dir)
	must(t, os.WriteFile(input, []byte(`"`+strings.Repeat("x", 17<<20)+`"`), 0o600))
	before := peakMiB(t, c.Dev.PID())

	var waits []func() outcome
	for range 4 {
		waits = append(waits, c.spawn("", "run", flow.Slug, "--no-wait", "--input", "@"+input).wait)
	}
	for _, wait := range waits {
		if out := wait(); out.Code != 0 {
			t.Errorf("trestle run exited with %d: %s", out.Code, out.Stderr)
		}
	}
	if grown := peakMiB(t, c.Dev.PID()) - before; grown > 400 {
		t.Errorf("the server's memory grew by %d MiB", grown)
	}
}
