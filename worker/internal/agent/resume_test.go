package agent

import (
	"testing"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

func TestAnAgentIsTheSameWhereverItsPackageLies(t *testing.T) {
	callIn := func(dir string) *hostv1.AgentCall {
		return &hostv1.AgentCall{Mcp: []*hostv1.McpServer{{Command: dir + "/bin/serve", Args: []string{"--root=" + dir + "/plugin"}}}}
	}
	want := callIn(keyedPackageDir)
	for _, dir := range []string{"/tmp/attempt-1/package", "/tmp/attempt-2/package", keyedPackageDir} {
		if got := identityOf(callIn(dir), dir); !proto.Equal(got, want) {
			t.Errorf("in %s the call counts as %v", dir, got)
		}
	}
}
