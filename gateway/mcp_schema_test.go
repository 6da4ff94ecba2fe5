package gateway

import (
	"encoding/json"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestMapsAndTimesHaveTheSchemasOfTheirJSON(t *testing.T) {
	properties := schemaOf(new(runnerv1.ListRunsRequest).ProtoReflect().Descriptor())["properties"].(map[string]any)
	for name, want := range map[string]string{
		"tags":  `{"additionalProperties":{"type":"string"},"type":"object"}`,
		"since": `{"format":"date-time","type":"string"}`,
	} {
		if got, err := json.Marshal(properties[name]); err != nil || string(got) != want {
			t.Errorf("%s: %s, %v", name, got, err)
		}
	}
}
