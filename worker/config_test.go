package worker

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestASettingThatWouldBeIgnoredIsRefusedByName(t *testing.T) {
	for args, want := range map[string]string{
		"--once --slots=3":            "--slots",
		"--state-dir=d":               "--state-dir",
		"--idle-timeout=1s":           "--idle-timeout",
		"--once":                      "",
		"--state-dir=d --self-hosted": "",
	} {
		var config Config
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		config.Flags(flags)
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		if _, err := config.settled(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
