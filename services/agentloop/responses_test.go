package agentloop_test

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestEncryptedReasoningGoesBackAfterAResume(t *testing.T) {
	t.Parallel()
	first := fakemodel.Call("echo", "{}")
	first.Reasoning, first.Text = "hmm", "Looking."
	r := serve(t, fakemodel.Responses, fakemodel.Steps(first, done))
	a := newAgent().answers(t, r, "done")
	a.transcript = a.transcript[:3]
	a.answers(t, r, "done")
	contains(t, r.Requests()[2].Body, `"encrypted_content":"`+fakemodel.Signature("hmm"), `"phase":"commentary"`, `"strict":false`)
}

func TestResponsesThatEndBadly(t *testing.T) {
	t.Parallel()
	const completed = `{"type":"response.completed"}`
	for want, events := range map[string][]string{
		"failed: not allowed":     {`{"type":"response.failed","response":{"error":{"code":"invalid_prompt","message":"not allowed"}}}`},
		"attempts: oops":          {`{"type":"error","code":"server_error","message":"oops"}`},
		"refused to answer: nope": {`{"type":"response.refusal.delta","delta":"nope"}`, completed},
		"ended before":            {`{"type":"response.output_item.added","item":{"type":"function_call","name":"echo"}}`, completed},
		"cannot be read":          {`{"type":`},
	} {
		r := serve(t, fakemodel.Responses, always(fakemodel.Reply{Raw: "data: " + strings.Join(events, "\n\ndata: ")}), impatient)
		newAgent().fails(t, r, fault.ProviderError, want)
	}
}

func TestGeminiGetsItsSignatureBack(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Google, fakemodel.Steps(fakemodel.Call("echo", "{}"), done))
	newAgent().answers(t, r, "done")
	contains(t, r.Requests()[1].Body, `"thought_signature":"`+fakemodel.Signature("echo"))
}
