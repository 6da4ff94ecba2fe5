package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestEvalFlagsAreHonouredOrRefused(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                    "[default] $10 10000000 1",
		"--max-usd 2 --threshold 90%":         "[default] $2 0 0.9",
		"--max-tokens 5 --threshold 0":        "[default] $0 5 0",
		"--model a/b/c,d --model e/f":         "[a/b/c d e/f] $10",
		"--model a/b --model a/b":             "names a/b twice",
		"--model a/":                          "names no model",
		"--model=":                            "--model is empty",
		"--max-usd 0":                         "--max-usd must be",
		"--max-usd NaN":                       "--max-usd must be",
		"--repeat 0":                          "--repeat is 0",
		"--threshold 90":                      "write it like 0.9 or 90%",
		"--allow-writes https://example.com/": "without a scheme",
	} {
		var o evalOptions
		cmd := new(cobra.Command)
		o.bind(cmd)
		if err := cmd.ParseFlags(strings.Fields(flags)); err != nil {
			t.Fatal(err)
		}
		err := o.parse()
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v $%g %d %g", o.plan.Labels(), o.plan.MaxUSD, o.plan.MaxTokens, o.leastRate)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", flags, got, want)
		}
	}
}
