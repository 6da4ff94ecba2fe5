package footprint

import (
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
)

func TestWhatSwellsCountsForMore(t *testing.T) {
	for name, c := range map[string]struct {
		text, schema string
		want         int64
	}{
		"lines of text":      {text: strings.Repeat("a\tb\r\n", 2000), want: 10_000},
		"control characters": {text: strings.Repeat("\x00", 10_000), want: 60_000},
		"a schema":           {schema: `{"enum":[0` + strings.Repeat(",0", 998) + `]}`, want: 258_000},
	} {
		spec := &pb.AgentSpec{Instructions: []string{c.text}, OutputSchemaJson: c.schema}
		if got := Of(&pb.RunAgentRequest{Kind: &pb.RunAgentRequest_Start{Start: &pb.Start{Spec: spec}}}); got < c.want || got > c.want+100 {
			t.Errorf("%s count as %d bytes, want about %d", name, got, c.want)
		}
	}
}
