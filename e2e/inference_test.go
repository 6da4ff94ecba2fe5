package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAnOrgsOwnProviders(t *testing.T) {
	t.Parallel()
	// A default route is the whole org's, so the shared org will not do.
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		testProviders(t, alone(t), nil)
	})
	t.Run("mesh", func(t *testing.T) {
		t.Parallel()
		c := sharedMesh(t)
		owner, err := c.Mesh.CreateOrg(unique("org"))
		must(t, err)
		testProviders(t, c.with("TRESTLE_TOKEN", owner), c)
	})
}

func testProviders(t *testing.T, c, otherOrg *client) {
	theirs := fakemodel.New(t, func(r fakemodel.Request) fakemodel.Reply { return fakemodel.Text(string(r.Wire) + "/" + r.Model) })
	flow := newPkg(t, "", `import { agent } from "@trestle/sdk";
		export default async ({ all }) => (await Promise.all(all.map((o) => agent("Hi.", o).catch((e) => e.code + " " + e.message)))).join("; ");`)
	ask := func(c *client, options string) string { return c.output(flow.Dir, "--input", `{"all":[`+options+`]}`) }

	matches(t, c.fails("inference", "add", "aws", "--source", "bedrock", "--api-key", "k"), "--region")
	matches(t, c.fails("inference", "add", "local", "--source", "openai_compatible", "--base-url", theirs.URL, "--default"), "needs a model")
	matches(t, c.fails("inference", "add", "local", "--source", "openai_compatible", "--base-url", theirs.URL, "--api-key", "-"), "held no API key")
	theirs.NeedWorkspace("wrkspc_1")
	added := c.spawn(fakemodel.Key+"\r\n", "inference", "add", "Ours", "--source", "anthropic", "--base-url", theirs.URL, "--model", "big", "--default",
		"--workspace-id", "wrkspc_1").wait()
	equal(t, "exit code", added.Code, 0)
	c.ok("inference", "add", "aws", "--source", "bedrock", "--region", strings.ToUpper(fakemodel.Region), "--base-url", theirs.URL, "--model", "claude",
		"--api-key", fakemodel.AccessKeyID+":"+fakemodel.Key)
	// The operator's own key is the one that this server takes.
	c.ok("inference", "add", "openai", "--source", "openai_compatible", "--base-url", theirs.URL+"/v1")
	matches(t, ask(c, `{}, {"provider":"OURS","model":"small"}, {"provider":"aws"}, {"provider":"openai","model":"m"}`),
		"anthropic/big; anthropic/small; bedrock/claude; PROVIDER_ERROR .*HTTP 401")
	if otherOrg != nil {
		matches(t, ask(otherOrg, `{}, {"provider":"ours"}`), "MODEL_UNRESOLVED no model.*; MODEL_UNRESOLVED there is no provider")
	}

	c.ok("inference", "add", "ours", "--source", "anthropic", "--base-url", theirs.URL, "--model", "big", "--api-key", "sk-mistyped")
	matches(t, c.ok("inference"), `aws +bedrock .* yes +no`, `openai .* no +no`, `ours +anthropic .* big +yes +yes`)
	c.ok("inference", "default", "aws")
	matches(t, ask(c, `{}, {"provider":"ours"}`), `bedrock/claude; PROVIDER_ERROR .*\[redacted:ours_API_KEY\]`)
	c.ok("inference", "delete", "aws", "--yes")
	matches(t, ask(c, `{}, {"provider":"aws"}`), "MODEL_UNRESOLVED no model.*; MODEL_UNRESOLVED there is no provider")

	audit := c.ok("audit")
	matches(t, audit, `provider\.set +ours`, `run:\w+ +provider\.read +aws`, `provider\.default +aws`, `provider\.delete +aws`)
	if shown := fmt.Sprint(audit, c.ok("inference", "--json"), added); strings.Contains(shown, fakemodel.Key) || strings.Contains(shown, "sk-mistyped") {
		t.Errorf("a key shows in: %s", shown)
	}
	testDefaultRouteAndLimits(t, c, ask)
}
