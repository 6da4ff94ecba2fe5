package progress

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestAFanOutsWaitsAndFallbacksTakeAFewLines(t *testing.T) {
	var s story
	tellAll := func(second int, kind string) (lines []string) {
		for n := 1; n <= 1000; n++ {
			e := new(runnerv1.Event)
			if err := protojson.Unmarshal(fmt.Appendf(nil, `{"agentId": "agent-%d", "time": "2027-01-01T00:00:%02dZ", %s}`, n, second, kind), e); err != nil {
				t.Fatal(err)
			}
			if line := s.tell(e); line != "" {
				lines = append(lines, line)
			}
		}
		return lines
	}
	want := func(lines []string, count int, first string) {
		t.Helper()
		if len(lines) != count || count > 0 && lines[0] != first {
			t.Errorf("got %.300q, want %d lines from %q", lines, count, first)
		}
	}
	const wait = `"modelWaitStarted": {"provider": "openai", "model": "mini", "reason": "HTTP 429"}`
	tellAll(0, `"turnStarted": {}`)
	want(tellAll(0, `"modelCallEnded": {"provider": "openai", "model": "mini"}`), 0, "")
	want(tellAll(0, wait), 4, "agent-1: waits for openai/mini: HTTP 429")
	want(tellAll(40, wait), 0, "")
	want(s.now(), 8, "agent-1: waits for openai/mini: HTTP 429")
	want(s.now()[7:], 1, "1000 agents wait for a model")
	tellAll(41, `"modelWaitEnded": {}`)
	want(s.now(), 8, "agent-1: thinking")
	want(tellAll(42, `"modelCallEnded": {"provider": "anthropic", "model": "haiku"}`), 4, "agent-1: is now answered by anthropic/haiku, in place of openai/mini")
}

func TestARunSaysWhatItsAgentsWaitFor(t *testing.T) {
	var out strings.Builder
	Troubles(&out, &runnerv1.Run{Troubles: &runnerv1.Troubles{ModelWaits: []*runnerv1.ModelWait{
		{Provider: "openai", Model: "mini", Reason: "HTTP 429:\nslow down", AgentIds: []string{"agent-1", "agent-3"}},
		{Provider: "local", Model: "small", Reason: "HTTP 503", AgentIds: []string{"agent-2"}},
	}}})
	if want := "2 agents wait for openai/mini: HTTP 429: slow down\nagent-2 waits for local/small: HTTP 503\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
