package definition_test

import (
	"slices"
	"testing"
	"time"
)

func TestSandbox(t *testing.T) {
	for _, c := range []struct {
		options, level string
		registry, own  bool
		idle           time.Duration
	}{
		{`{}`, "custom", true, false, 15 * time.Minute},
		{`{"network":{"allow":["a.b"]},"idle":"5ms"}`, "custom", true, true, 5 * time.Millisecond},
		{`{"network":{"preset":"none","allow":["a.b"]},"idle":"2d"}`, "custom", false, true, 48 * time.Hour},
		{`{"network":{"preset":"none"},"idle":"999999999d"}`, "none", false, false, 365 * 24 * time.Hour},
		{`{"network":{"preset":"open"},"idle":"1h"}`, "full", false, false, time.Hour},
	} {
		s := parse(t, `{"agent":`+change(t, coder, box, c.options)+`}`).Sandbox()
		e := s.Egress()
		if e.Level != c.level || slices.Contains(e.Allow, "pypi.org") != c.registry || slices.Contains(e.Allow, "a.b") != c.own || s.IdleAfter() != c.idle {
			t.Errorf("%s: got %+v, idle after %s", c.options, e, s.IdleAfter())
		}
	}
}
