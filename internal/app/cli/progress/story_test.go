package progress

import (
	"strings"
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

func TestManyRequestsHideNoFailure(t *testing.T) {
	tell := func(s *story, kind string, times int) (lines []string) {
		e := new(runnerv1.Event)
		if err := protojson.Unmarshal([]byte(`{"attempt": 1, `+kind+`}`), e); err != nil {
			t.Fatal(err)
		}
		for range times {
			if line := s.tell(e); line != "" {
				lines = append(lines, line)
			}
		}
		return lines
	}
	const request = `"request": {"method": "POST", "host": "example.com", "path": "/a", "status": 201, "duration": "0.012s"}`
	var s story
	lines := tell(&s, request, 10_000)
	if len(lines) != 51 || lines[0] != "POST example.com/a: 201 (12ms)" || !strings.Contains(lines[50], "--verbose") {
		t.Errorf("10,000 requests gave %d lines, from %q to %q", len(lines), lines[0], lines[len(lines)-1])
	}
	for kind, want := range map[string]string{
		`"request": {"method": "GET", "host": "example.com", "path": "/", "error": "refused", "duration": "1s"}`: "GET example.com/: failed: refused (1s)",
		`"command": {"text": "make", "exitCode": 2, "duration": "1.5s"}`:                                         "$ make: exit 2 (1.5s)",
		`"command": {"text": "make", "replayed": true}`:                                                          "$ make: exit 0 (replayed)",
	} {
		if got := strings.Join(tell(&s, kind, 1), ""); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if shown := len(tell(&story{Options: Options{Verbose: true}}, request, 100)); shown != 100 {
		t.Errorf("--verbose showed %d of 100 requests", shown)
	}
}

func TestOutputSaysWhoseItIs(t *testing.T) {
	var s story
	var got []string
	for _, kind := range []string{
		`"commandOutput": {"number": 1, "command": "make", "text": "one\r\n\n"}`,
		`"commandOutput": {"number": 1, "command": "make", "text": "10%\r20%\r"}`,
		`"agentId": "a", "turnStarted": {"prompt": "Go"}`,
		`"agentId": "a", "toolCallStart": {"toolCallId": "c", "toolName": "bash"}`,
		`"agentId": "a", "toolCallInputComplete": {"toolCallId": "c", "inputJson": "{\"command\": \"npm test\"}"}`,
		`"agentId": "a", "toolOutputDelta": {"toolCallId": "c", "text": "ok\n"}`,
		`"commandOutput": {"number": 1, "command": "make", "text": "two"}`,
	} {
		e := new(runnerv1.Event)
		if err := protojson.Unmarshal([]byte(`{`+kind+`}`), e); err != nil {
			t.Fatal(err)
		}
		if text := s.tell(e); text != "" {
			got = append(got, text)
		}
	}
	if want := "$ make\n  > one\n  > \n  > 20%\na: started: Go\na: bash npm test\n  > ok\n$ make\n  > two"; strings.Join(got, "\n") != want {
		t.Errorf("got %q", got)
	}
}
