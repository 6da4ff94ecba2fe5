package settings_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/settings"
)

func TestFlagThenVariableThenDefault(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	pool, node := flags.String("pool", "", ""), flags.String("node", "node", "")
	timeout, once := flags.Duration("drain-timeout", 0, ""), flags.Bool("once", false, "")
	labels := flags.StringSlice("labels", []string{"default"}, "")
	for name, value := range map[string]string{"POOL": "variable", "NODE": "", "DRAIN_TIMEOUT": " 5s\r\n", "ONCE": "TRUE", "LABELS": "a,b"} {
		t.Setenv("TRESTLE_"+name, value)
	}
	if err := flags.Parse([]string{"--pool="}); err != nil {
		t.Fatal(err)
	}
	err := settings.FromEnv(flags)
	if err != nil || *pool != "" || *node != "node" || *timeout != 5*time.Second || !*once || !slices.Equal(*labels, []string{"a", "b"}) {
		t.Errorf("got %q, %q, %v, %v, %q, %v", *pool, *node, *timeout, *once, *labels, err)
	}
}

func TestEveryBadVariableIsNamed(t *testing.T) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.Duration("lease", 0, "")
	flags.Int("slots", 0, "")
	t.Setenv("TRESTLE_LEASE", "10")
	t.Setenv("TRESTLE_SLOTS", "many")
	err := settings.FromEnv(flags)
	if !fault.Is(err, fault.Validation) || !strings.Contains(err.Error(), "TRESTLE_LEASE") || !strings.Contains(err.Error(), "TRESTLE_SLOTS") {
		t.Errorf("FromEnv() = %v", err)
	}
}
