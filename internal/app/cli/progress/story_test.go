package progress

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func TestACallThatALaterAttemptEndsKeepsItsName(t *testing.T) {
	var s story
	var last string
	for _, kind := range []string{
		`"turnStarted": {}`,
		`"toolCallStart": {"toolCallId": "c", "toolName": "bash"}`,
		`"toolCallInputComplete": {"toolCallId": "c", "inputJson": "{\"command\": \"make\"}"}`,
		`"runStatus": {"status": "RUN_STATUS_QUEUED"}`,
		`"turnStarted": {"recordedReplies": 1}`,
		`"toolCallError": {"toolCallId": "c", "error": {"message": "cut off"}}`,
	} {
		e := new(runnerv1.Event)
		if err := protojson.Unmarshal([]byte(`{"attempt": 1, "agentId": "a", `+kind+`}`), e); err != nil {
			t.Fatal(err)
		}
		last = s.tell(e)
	}
	if want := "a: bash make failed: cut off"; last != want {
		t.Errorf("got %q, want %q", last, want)
	}
}
