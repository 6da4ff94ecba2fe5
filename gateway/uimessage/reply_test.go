package uimessage

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// events numbers events that are written without their braces.
func events(t *testing.T, lines ...string) (all []*runnerv1.Event) {
	for i, line := range lines {
		e := new(runnerv1.Event)
		if err := protojson.Unmarshal(fmt.Appendf(nil, `{"cursor": %d, %s}`, i+1, line), e); err != nil {
			t.Fatal(err)
		}
		all = append(all, e)
	}
	return all
}

const (
	ended     = `"modelCallEnded": {}`
	completed = `"runStatus": {"status": "RUN_STATUS_COMPLETED"}`
	waits     = `"runStatus": {"status": "RUN_STATUS_AWAITING_INPUT"}`
	calls     = `"toolCallStart": {"toolCallId": "c", "toolName": "pay"}`
	returns   = `"toolCallResult": {"toolCallId": "c"}`
	asks      = `"humanInputRequested": {"requestId": "q", "toolCallId": "c"}`
	approved  = `"humanInputResolved": {"requestId": "q", "answerJson": "{\"value\": \"approve\"}"}`
)

func says(text string) string { return fmt.Sprintf(`"textDelta": {"blockId": "b", "text": %q}`, text) }

func gives(json string) string { return fmt.Sprintf(`"output": {"valueJson": %q}`, json) }

func TestAMessageHasEachPartOnce(t *testing.T) {
	turn := &runnerv1.Run{Id: "run", Status: runnerv1.RunStatus_RUN_STATUS_COMPLETED, OutputJson: `"kept"`}
	for want, lines := range map[string][]string{
		"[streamed]":                             {says("stream"), says("ed"), ended, gives(`"streamed"`), completed},
		"[whole]":                                {ended, gives(`"whole"`), completed},
		"[]":                                     {gives(`null`), completed},
		"[data-output]":                          {gives(`{"a": 1}`), completed},
		"[kept]":                                 nil,
		"[again]":                                {says("cut"), calls, `"attempt": 2, ` + says("again"), ended, gives(`"again"`), completed},
		"[before output-available after]":        {says("before"), calls, ended, returns, gives(`"after"`), completed},
		"[output-available output-available]":    {calls, ended, returns, calls, ended, returns, completed},
		"[output-error]":                         {calls, ended, asks, `"runStatus": {"status": "RUN_STATUS_CANCELLED"}`},
		"[data-question asked by a flow's node]": {asks, approved, gives(`"asked by a flow's node"`), completed},
	} {
		m, err := History(turn, func(r *Reply) error {
			for _, e := range events(t, lines...) {
				r.Add(e)
			}
			return nil
		})
		var got []any
		for _, part := range m.Parts {
			for _, field := range []string{"text", "state", "type"} {
				if part[field] != nil && part["type"] != "step-start" {
					got = append(got, part[field])
					break
				}
			}
		}
		if fmt.Sprint(got) != want || err != nil {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}

func TestAStreamGoesOnFromAnApproval(t *testing.T) {
	all := events(t, says("first"), calls, ended, asks, waits, approved, returns, says("last"), ended, gives(`"last"`), completed)
	chunks := func(known int64, events []*runnerv1.Event) (texts []string, r *Reply) {
		r = NewReply("run", known, func(chunk Object) {
			text, _ := json.Marshal(chunk)
			texts = append(texts, string(text))
		})
		for _, e := range events {
			r.Add(e)
		}
		return texts[1:], r
	}
	before, r := chunks(0, all[:5])
	if !r.NeedsApproval(nil) || r.NeedsApproval(map[string]bool{"q": false}) {
		t.Error("the stream must end for an approval, unless that has been sent")
	}
	after, _ := chunks(r.Cursor(), all)
	if whole, _ := chunks(0, all); !slices.Equal(append(before, after...), whole) {
		t.Errorf("the two streams are\n%v\n%v\nand the whole is\n%v", before, after, whole)
	}
}

func FuzzParseRequest(f *testing.F) {
	f.Add(`{"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}`)
	f.Add(`{"messages": [{"role": "assistant", "metadata": {"cursor": 3}, "parts": [{"state": "approval-responded", "approval": {"id": "q"}}]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		if r, err := ParseRequest([]byte(body)); err == nil && (r.Text == "") == (len(r.Approvals) == 0) {
			t.Errorf("%+v is neither a message nor approvals", r)
		}
	})
}
