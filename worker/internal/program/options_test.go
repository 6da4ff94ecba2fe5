package program

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

func TestAFieldThatWouldGoUnreadIsRefusedByName(t *testing.T) {
	for line, want := range map[string]string{
		`{"agent": {"builtinSet": "none", "builtinNames": ["read"]}}`:         "builtin_names",
		`{"agent": {"attachments": [{"data": "AA", "url": "data:,a"}]}}`:      "data cannot",
		`{"agent": {"mcp": [{"transport": "stdio", "headers": {"a": "b"}}]}}`: "headers",
		`{"agent": {"mcp": [{"transport": "http", "env": {"A": "b"}}]}}`:      "env",
		`{"workflow": {"method": "run", "at": "2030-01-01"}}`:                 "the method run",
		`{"session": {"id": "x", "open": {}}}`:                                "id cannot",
		`{"workflow": {"method": "schedule", "at": "2030-01-01"}}`:            "",
	} {
		call := new(hostv1.Call)
		if err := protojson.Unmarshal([]byte(line), call); err != nil {
			t.Fatal(err)
		}
		if err := checkOptions(call); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
