package node_test

import (
	"errors"
	"io"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

// Each line is a message that means the same when said again, or is the
// program's fault. No error repeats what the program said.
func FuzzReceive(f *testing.F) {
	f.Add(`{"ready":{}}` + "\n" + `{"print":{"stderr":true,"data":"aGk="}}` + "\n" + `{"finish":{"failure":{"code":"@"}}}` + "\n" + `{"quiet"`)
	f.Add(`{"call":{"id":1,"agent":{"prompt":"@","tools":[{"name":"@!"}],"mcp":[{"name":"a","transport":"@","env":{"A":"@"}}]}}}` + "\n")
	f.Add(`{"call":{"id":2,"sleep":{"untilMs":"NaN"}}}` + "\n" + `{"call":{"id":3,"session":{"open":{}}}}` + "\n" + `{"@":1}` + "\n")
	f.Add(`{"call":{"id":4,"shell":{"command":"@","env":{"A=@":""}}}}` + "\n")
	f.Fuzz(func(t *testing.T, said string) {
		const secret = "hunter2"
		said = strings.ReplaceAll(said, "@", secret)
		channel := node.NewChannel(strings.NewReader(said), io.Discard)
		for range strings.Count(said, "\n") {
			message, err := channel.Receive()
			if err != nil {
				if !fault.Is(err, fault.ProgramError) || strings.Contains(err.Error(), secret) {
					t.Fatalf("Receive: %v", err)
				}
				return
			}
			if err := node.Check(message); err == nil && message.GetKind() == nil || err != nil && !fault.Is(err, fault.Validation) {
				t.Fatalf("Check(%v) = %v", message, err)
			}
			line, _ := protojson.Marshal(message)
			if again, err := node.NewChannel(strings.NewReader(string(line)+"\n"), io.Discard).Receive(); !proto.Equal(again, message) {
				t.Fatalf("%v reads back as %v, %v", message, again, err)
			}
		}
		if message, err := channel.Receive(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last whole line: %v, %v", message, err)
		}
	})
}

func TestALineOfCountlessValuesIsNotDecoded(t *testing.T) {
	receive := func(line string) error {
		_, err := node.NewChannel(strings.NewReader(line+"\n"), io.Discard).Receive()
		return err
	}
	countless := strings.Repeat("{},", 1<<20) + "{}"
	if err := receive(`{"call":{"id":1,"agent":{"tools":[` + countless + `]}}}`); !fault.Is(err, fault.ProgramError) || !strings.Contains(err.Error(), "100,000 values") {
		t.Errorf("got %v", err)
	}
	if err := receive(`{"finish":{"outputJson":"[` + countless + `]"}}`); err != nil {
		t.Errorf("the same values as text: %v", err)
	}
}
