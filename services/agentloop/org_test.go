package agentloop_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// owning gives the agent's org a provider, and lets it be on loopback.
func owning(p *authv1.Provider, key string) func(*settings) {
	return func(s *settings) {
		p.Name, s.Allow = "ours", []string{"127.0.0.0/8"}
		s.own = &authv1.ResolveProviderResponse{Provider: p, ApiKey: key}
	}
}

// setAWS gives the process dummy credentials, and no others.
func setAWS(t *testing.T, secret string) {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": fakemodel.AccessKeyID, "AWS_SECRET_ACCESS_KEY": secret, "AWS_SESSION_TOKEN": "operator-session",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
}

func TestAnOrgsProviderGetsItsKeyAndNoOther(t *testing.T) {
	setAWS(t, "operator-secret")
	for _, name := range []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"} {
		t.Setenv(name, "operator-key")
	}
	const arn = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-v1:0"
	for _, c := range []struct {
		source, path, version, model, key string
		wire                              fakemodel.Wire
	}{
		{"anthropic", "", "", "m", fakemodel.Key, fakemodel.Anthropic},
		{"openai", "/v1", "", "m", fakemodel.Key, fakemodel.Responses},
		{"openai_compatible", "/v1/", "", "m", "", fakemodel.OpenAI},
		{"google", "/v1beta/openai", "", "m", fakemodel.Key, fakemodel.Google},
		{"azure_openai", "", "", "m", fakemodel.Key, fakemodel.Responses},
		{"azure_openai", "/openai/v1/", "v1", "m", fakemodel.Key, fakemodel.Responses},
		{"azure_openai", "/openai", "2024-10-21", "../a b?c", fakemodel.Key, fakemodel.Azure},
		{"bedrock", "", "", arn, fakemodel.Key, fakemodel.Bedrock},
		{"bedrock", "/", "", arn, fakemodel.AccessKeyID + ":" + fakemodel.Key, fakemodel.Bedrock},
	} {
		theirs := fakemodel.New(t, always(done))
		if c.key == "" {
			theirs.AllowNoKey()
		}
		p := &authv1.Provider{Source: c.source, BaseUrl: theirs.URL + c.path, ApiVersion: c.version, Region: fakemodel.Region, Model: c.model}
		r := serve(t, fakemodel.OpenAI, always(done), owning(p, c.key), func(s *settings) { s.Getenv = os.Getenv })
		equal(t, "provider", newAgent().answers(t, r, "done").replies[0].GetProvider(), "ours")
		got := theirs.Requests()[0]
		equal(t, "route", fmt.Sprint(got.Wire, " ", got.Model), fmt.Sprint(c.wire, " ", c.model))
		if strings.Contains(fmt.Sprint(got.Header), "operator-") {
			t.Errorf("%s was sent the operator's key: %v", c.source, got.Header)
		}
	}
}

func TestAnOrgsProviderThatCannotServe(t *testing.T) {
	t.Parallel()
	theirs := fakemodel.New(t, always(done))
	with := func(model, key string, changes ...func(*settings)) *replica {
		own := owning(&authv1.Provider{Source: "anthropic", BaseUrl: theirs.URL, Model: model}, key)
		return serve(t, fakemodel.Anthropic, always(done), append([]func(*settings){own}, changes...)...)
	}
	a := newAgent()
	a.fails(t, with("m", fakemodel.Key, func(s *settings) { s.Allow = nil }), fault.ProviderError, "not a public address", "--inference-allow")
	equal(t, "retries, and requests", len(a.retries)+len(theirs.Requests())+len(theirs.Rejected()), 0)
	newAgent().fails(t, with("", fakemodel.Key), fault.ModelUnresolved, "ours needs a model")
	newAgent().fails(t, with("m", "sk-mistyped"), fault.ProviderError, "provided: [redacted:ours_API_KEY]", "trestle inference add ours")
}

func TestBedrockUsesTheMachinesCredentialsOnlyAsTheDefaultRoute(t *testing.T) {
	setAWS(t, fakemodel.Key)
	keyless := func(s *settings) { s.env["AWS_BEARER_TOKEN_BEDROCK"] = "" }
	r := serve(t, fakemodel.Bedrock, fakemodel.Sequence(done, fakemodel.Reply{Status: 403, Error: "bad signature over operator-session"}), keyless)
	newAgent().answers(t, r, "done")
	contains(t, r.Requests()[0].Header.Get("Authorization"), "AWS4-HMAC-SHA256", "/us-east-1/bedrock/")
	newAgent().fails(t, r, fault.ProviderError, "over [redacted:AWS_SESSION_TOKEN]", "AWS credentials")

	r, a := serve(t, fakemodel.Bedrock, always(done), keyless, func(s *settings) { s.Model = "openai/m" }), newAgent()
	a.spec.Provider, a.spec.Model = "bedrock", "m"
	a.fails(t, r, fault.ProviderError, "no API key")
}
