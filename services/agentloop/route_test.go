package agentloop_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestRoutes(t *testing.T) {
	t.Parallel()
	for _, c := range [][4]string{
		{"openai/meta/llama:8b", "", "", "openai meta/llama:8b"},
		{" Anthropic/big\n", "boardwalk", "auto", "anthropic big"},
		{"anthropic/big", "", "openai/gpt", "anthropic openai/gpt"},
		{"anthropic/big", "anthropic", "", "anthropic big"},
		{"", "openai", "gpt", "openai gpt"},
	} {
		r, a := serve(t, fakemodel.OpenAI, always(done), func(s *settings) { s.Model = c[0] }), newAgent()
		a.spec.Provider, a.spec.Model = c[1], c[2]
		a.answers(t, r, "done")
		equal(t, "route", string(r.Requests()[0].Wire)+" "+r.Requests()[0].Model, c[3])
	}
}

func TestRoutesThatLeadNowhere(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ setting, provider, name, value, code, says, hint string }{
		{code: fault.ModelUnresolved, says: "no model is set up", hint: "--script"},
		{setting: "gpt-4.1", code: fault.ModelUnresolved, says: "names no provider", hint: "openai/MODEL"},
		{setting: "acme/big", code: fault.ModelUnresolved, says: `"acme"`, hint: "OPENAI_BASE_URL"},
		{setting: "anthropic/big", provider: "openai", code: fault.ModelUnresolved, says: "needs a model", hint: "pass model"},
		{setting: "bedrock/big", code: fault.ProviderError, says: "no region", hint: "AWS_REGION"},
		{setting: "azure_openai/big", name: "AZURE_OPENAI_API_KEY", value: "key", code: fault.ProviderError, says: "no endpoint", hint: "AZURE_OPENAI_ENDPOINT"},
		{setting: "anthropic/big", name: "ANTHROPIC_API_KEY", code: fault.ProviderError, says: "no API key", hint: "ANTHROPIC_API_KEY"},
		{setting: "openai/big", name: "OPENAI_API_KEY", value: "one\ntwo", code: fault.ProviderError, says: "line break", hint: "key alone"},
		{setting: "openai/big", name: "OPENAI_BASE_URL", value: "/v1", code: fault.ProviderError, says: "OPENAI_BASE_URL", hint: "http://"},
	} {
		r, a := serve(t, fakemodel.OpenAI, always(done), func(s *settings) { s.Model, s.env[c.name] = c.setting, c.value }), newAgent()
		a.spec.Provider = c.provider
		a.fails(t, r, c.code, c.says, c.hint)
		equal(t, "requests", len(r.Requests())+len(r.Rejected()), 0)
	}
}

func TestLocalServerWithItsOwnPrices(t *testing.T) {
	t.Parallel()
	prices := filepath.Join(t.TempDir(), "prices.jsonc")
	if err := os.WriteFile(prices, []byte(`{"version":1,"models":{"local":{"input":10000,"output":50000}}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	r := serve(t, fakemodel.OpenAI, always(done), func(s *settings) {
		s.Model, s.Prices, s.MaxOutput, s.env["OPENAI_API_KEY"] = "openai/local", prices, 77, ""
		s.env["OPENAI_BASE_URL"] += "/"
	})
	r.AllowNoKey()
	equal(t, "cost", newAgent().answers(t, r, "done").replies[0].GetUsage().GetCostUsd(), 2)
	equal(t, "Authorization", r.Requests()[0].Header.Get("Authorization"), "")
	contains(t, r.Requests()[0].Body, `"max_tokens":77`)
}

func TestScript(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, always(done), func(s *settings) { s.Model = "" })
	scripted := func(replies string) *agent {
		file, err := modelscript.Parse("s.jsonc", []byte(`{"version":1,"agents":[{"replies":[`+replies+`]}]}`))
		if err != nil {
			t.Fatal(err)
		}
		a := newAgent()
		if a.spec.Script, err = file.Take("", ""); err != nil {
			t.Fatal(err)
		}
		return a
	}
	const (
		tools = `{"toolCalls":[{"name":"echo","input":{"a":1}},{"name":"fail"}]}`
		text  = "an answer that is long enough to come in more than one piece"
	)
	a := scripted(tools+`,{"text":"`+text+`"}`).answers(t, r, text)
	equal(t, "calls", a.ran(), `echo{"a":1}fail{};`)
	equal(t, "provider", a.replies[0].GetProvider(), "script")
	equal(t, "unpriced", a.replies[0].GetUsage().GetUnpricedCalls(), 0)

	a.transcript, a.batches = a.transcript[:3], nil
	equal(t, "calls after a resume", a.answers(t, r, text).ran(), "")

	scripted(tools).fails(t, r, fault.ProviderError, "needs reply 2, and its script has 1", "--record")
	a = scripted(tools + "," + tools)
	a.spec.MaxIterations = 1
	a.fails(t, r, fault.ProviderError, `reply 2 of the script calls "echo"`, "maxIterations")
	a = scripted(`{"text":"{}"}`)
	a.spec.OutputSchemaJson = schema
	a.fails(t, r, fault.ProviderError, "needs reply 2", "missing property 'n'")
	equal(t, "requests", len(r.Requests()), 0)
}
