package inference_test

import (
	"strings"
	"testing"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func TestAProviderThatCouldNotWorkIsRefused(t *testing.T) {
	aws := &authv1.Provider{Name: "aws", Source: inference.Bedrock, Region: "eu-west-1"}
	for _, c := range []struct {
		provider  *authv1.Provider
		key, want string
	}{
		{&authv1.Provider{Name: "my model", Source: inference.OpenAI}, "key", `cannot be named "my model"`},
		{&authv1.Provider{Name: "ours"}, "key", "needs a source"},
		{&authv1.Provider{Name: "ours", Source: inference.Compatible, BaseUrl: "http://127.0.0.1/v1/chat/completions"}, "", "leave out /chat/completions"},
		{&authv1.Provider{Name: "ours", Source: inference.Compatible, BaseUrl: "http://127.0.0.1/v1", HasKey: true}, "", "has_key"},
		{&authv1.Provider{Name: "ours", Source: inference.OpenAI, WorkspaceId: "wrkspc_1"}, "key", "leave out --workspace-id"},
		{aws, "ID:", "AWS key is empty"},
		{aws, ":secret", "AWS key is empty"},
		{aws, "ID:secret:", ""},
		{aws, "ID:secret:token", ""},
	} {
		err := inference.Check(c.provider, c.key)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(fault.From(err).Message+fault.From(err).Hint, c.want) {
			t.Errorf("%v with the key %q: got %v, want %q", c.provider, c.key, err, c.want)
		}
	}
}
