package definition_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/definition"
)

func TestASlotsLimitsAreChecked(t *testing.T) {
	for options, want := range map[string]string{
		`"retries":3,"backoff":{"initialMs":0,"factor":1,"maxMs":0},"timeoutMs":1`: "",
		`"retries":1001,"backoff":{"factor":2}`:                                    "the retries of",
		`"retries":1`:                                                              "the backoff of",
		`"retries":1,"backoff":{"initialMs":2,"factor":2,"maxMs":1}`:               "the backoff of",
		`"backoff":{"factor":2}`:                                                   "no retries",
		`"timeoutMs":-1`:                                                           "the timeoutMs of",
		`"concurrency":2`:                                                          "needs a Map or a Parallel",
	} {
		_, err := definition.Parse(fmt.Appendf(nil, `{"workflow":{"kind":"workflow","workflowSchemaVersion":1,"id":"w",
			"root":{"slot":{%s,"run":{"tool":{"name":"t","inputSchema":{}}}}}}}`, options))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", options, err, want)
		}
	}
}
