package e2e

import (
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestChangingAProviderKeepsItsKey(t *testing.T) {
	t.Parallel()
	c, name := sharedDev(t), unique("kept")
	theirs := fakemodel.New(t, func(r fakemodel.Request) fakemodel.Reply { return fakemodel.Text(r.Model) })
	flow := newPkg(t, "", `import { agent } from "@trestle/sdk";
		export default () => agent("Hi.", { provider: "`+name+`" }).catch((e) => e.message);`)
	add := func(source, url string, more ...string) []string {
		return append([]string{"inference", "add", name, "--source", source, "--base-url", url}, more...)
	}
	url := theirs.URL + "/v1"

	c.ok(add("openai_compatible", url, "--model", "first", "--api-key", fakemodel.Key)...)
	c.ok(add("openai_compatible", url, "--model", "second")...)
	equal(t, "the answer with the kept key", c.output(flow.Dir), `"second"`)
	matches(t, c.fails(add("openai_compatible", "http://127.0.0.1:1/v1")...), "another source, base URL or region", "give the key again")
	c.ok(add("openai_compatible", url, "--model", "third", "--remove-key")...)
	matches(t, c.output(flow.Dir), "HTTP 401")

	// A source that needs a key reads standard input, which is empty here.
	matches(t, c.fails(add("openai", url)...), "needs an API key")
	c.ok(add("openai", url, "--api-key", fakemodel.Key)...)
	matches(t, c.try(add("openai", url, "--model", "fourth")...).Stderr, "keeps the stored one")
	matches(t, c.fails(add("openai", url, "--remove-key")...), "needs an API key")
	matches(t, c.ok("inference"), name+` +openai .* fourth +yes`)
}

func TestAViewerSeesOnlyTheNamesOfVariables(t *testing.T) {
	t.Parallel()
	c, environment := sharedDev(t), unique("viewed")
	c.ok("environments", "create", environment)
	c.ok("variables", "set", "DATABASE", "postgres://inner", "-e", environment)
	token := func(role string) string {
		return strings.TrimSpace(c.ok("keys", "create", unique(role), "--role", role))
	}
	member, viewer := c.with("TRESTLE_TOKEN", token("member")), c.with("TRESTLE_TOKEN", token("viewer"))

	matches(t, member.ok("variables", "-e", environment), `DATABASE +postgres://inner`)
	matches(t, viewer.ok("variables", "-e", environment), `DATABASE +\(hidden from viewers\)`)
	listed := viewer.ok("variables", "-e", environment, "--json")
	matches(t, listed, `"valueWithheld": *true`)
	equal(t, "the value shows in "+listed, strings.Contains(listed, "inner"), false)
}
