package descriptor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func parseLine(field string) (*descriptor.Descriptor, error) {
	if !strings.Contains(field, `"triggers"`) {
		field += `, "triggers": [{"kind": "manual"}]`
	}
	return descriptor.Parse("w.jsonc", []byte("{\"slug\": \"a\",\n"+field+"}"))
}

func TestABadDurationExpressionOrLimitIsNamedWithItsLine(t *testing.T) {
	for field, want := range map[string]string{
		`"timeout": "30"`:              "timeout: must be a duration",
		`"timeout": "30M"`:             "in lower case",
		`"timeout": "0s"`:              "from 1s",
		`"timeout": 30`:                `must be a string, not 30; for example "30m"`,
		`"retry": {"max_attempts": 0}`: "must be at least 1",
		`"retry": {"max_attempts": 2, "backoff": "soon"}`:                         "retry.backoff: must be a duration",
		`"retry": {"max_attempts": 2, "backoff": {"initial": "1m", "max": "1s"}}`: "not be shorter than retry.backoff.initial",
		`"timeout": "1m", "retry": {"max_attempts": 2, "backoff": "2h"}`:          "timeout: must not be shorter than retry.backoff",
		`"concurrency": {"mode": "limited"}`:                                      "limit: is required",
		`"concurrency": {"mode": "serial", "limit": 2}`:                           `needs the mode "limited"`,
		`"rate": {"limit": 1.5, "per": "1m"}`:                                     "whole number",
		`"rate": {"limit": 1, "per": "1m", "key": "${a}"}`:                        "rate.key: cannot read",
		`"debounce": {"period": "1m", "max_wait": "1s"}`:                          "not be shorter than debounce.period",
		`"triggers": [{"kind": "webhook", "name": "a", "if": "input.a ="}]`:       "triggers[0].if: is not valid CEL",
		`"triggers": [{"kind": "cron", "expr": "* * * * *", "if": "true"}]`:       "if: unknown field",
		`"triggers": [{"kind": "webhook", "name": "a", "tags": {"a b": "c"}}]`:    "cannot name a tag",
	} {
		if _, err := parseLine(field); !strings.HasPrefix(fmt.Sprint(err), "w.jsonc:2:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %s", field, err, want)
		}
	}
}

func TestBackoff(t *testing.T) {
	for backoff, want := range map[string]string{
		`{}`: "1s 2s 4s 1h0m0s", `"10s"`: "10s 20s 40s 1h0m0s", `"1d"`: "24h0m0s 24h0m0s 24h0m0s 24h0m0s", `"0s"`: "0s 0s 0s 0s",
		`{"initial": "5s", "factor": 1}`: "5s 5s 5s 5s", `{"factor": 100, "max": "2m"}`: "1s 1m40s 2m0s 2m0s",
	} {
		d, err := parseLine(`"retry": {"max_attempts": 100, "backoff": ` + backoff + `}`)
		if err != nil {
			t.Fatal(err)
		}
		if b := d.Retry.Backoff; fmt.Sprint(b.After(1), b.After(2), b.After(3), b.After(99)) != want {
			t.Errorf("%s gives %v", backoff, fmt.Sprint(b.After(1), b.After(2), b.After(3), b.After(99)))
		}
	}
}
