package e2e

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	vault "github.com/hashicorp/vault/api"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// holding starts a run that hands the test a token, and stays until stop is opened.
func (c *client) holding(permissions, token string) (id, value string, stop checkpoint) {
	c.t.Helper()
	stop = newCheckpoint(c.t)
	id = c.start(newPkg(c.t, `"permissions": {`+permissions+`}`, `import { auth } from "@trestle/sdk";
		export default async () => { const token = await `+token+`; await fetch("`+stop.URL+`?" + token); return token; };`).Dir)
	value, err := url.QueryUnescape(receive(c.t, "the token", stop.Reached))
	must(c.t, err)
	return id, value, stop
}

func TestAnIDTokenIsAcceptedAsACloudWould(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		id, token, stop := c.holding(`"id_token": "write"`, `auth.idToken("sts.example.com")`)
		stop.Open()
		equal(t, "the output", string(c.await(id).Output), `"[redacted:ID_TOKEN]"`)

		ctx := oidc.ClientContext(bounded(t), c.httpClient())
		provider, err := oidc.NewProvider(ctx, c.URL)
		must(t, err)
		verified, err := provider.VerifierContext(ctx, &oidc.Config{ClientID: "sts.example.com"}).Verify(ctx, token)
		must(t, err)
		matches(t, verified.Subject, `^org:\w{26}:workflow:`+c.show(id).Workflow+`:env:@base$`)
		equal(t, "its life", verified.Expiry.Sub(verified.IssuedAt).Minutes(), 15)
		matches(t, c.ok("audit", "--limit", "5000"), "run:"+id+" +id_token.mint +sts.example.com")
		refused := c.run(newPkg(t, "", `import { auth } from "@trestle/sdk"; export default () => auth.idToken("a")`).Dir).Error
		matches(t, refused.Code+refused.Hint, "^FORBIDDEN.*permissions.id_token")
		if c.Mesh == nil {
			return
		}
		ca, err := os.ReadFile(c.CAFile)
		must(t, err)
		cloud, mount := c.Mesh.Vault.Client, unique("jwt")
		must(t, cloud.Sys().EnableAuthWithOptions(mount, &vault.EnableAuthOptions{Type: "jwt"}))
		write := func(path string, data map[string]any) (*vault.Secret, error) {
			return cloud.Logical().Write("auth/"+mount+"/"+path, data)
		}
		_, err = write("config", map[string]any{"oidc_discovery_url": c.URL, "oidc_discovery_ca_pem": string(ca)})
		must(t, err)
		for workflow, accepted := range map[string]bool{c.show(id).Workflow: true, "another": false} {
			_, err = write("role/r", map[string]any{
				"role_type": "jwt", "user_claim": "sub", "bound_audiences": "sts.example.com", "bound_claims": map[string]any{"workflow": workflow},
			})
			must(t, err)
			_, err = write("login", map[string]any{"role": "r", "jwt": token})
			equal(t, fmt.Sprintf("Vault's login as %s (%v)", workflow, err), err == nil, accepted)
		}
	})
}

func TestAnIDTokensSubjectNamesItsEnvironmentAndNotItsRun(t *testing.T) {
	t.Parallel()
	c, environment := sharedDev(t), unique("staging")
	c.ok("environments", "create", environment)
	flow := newPkg(t, `"permissions": {"id_token": "write"}`, `import { auth } from "@trestle/sdk";
		export default async (_, { runId }) => {
			const claims = JSON.parse(Buffer.from((await auth.idToken("a")).split(".")[1], "base64url").toString());
			return [claims.sub, claims.environment, claims.run_id === runId].join(" ");
		}`)
	c.ok("deploy", flow.Dir)
	prefix := `"org:` + decode[struct{ OrgID string }](t, c.ok("whoami", "--json")).OrgID + ":workflow:" + flow.Slug + ":env:"
	equal(t, "in the base", c.output(flow.Slug), prefix+`@base @base true"`)
	equal(t, "in an environment", c.output(flow.Slug, "-e", environment), prefix+environment+" "+environment+` true"`)

	// No name can spell the base, or hold the subject's separator.
	for _, name := range []string{"@base", "a:env:b"} {
		matches(t, c.fails("environments", "create", name), "name")
		matches(t, c.fails("deploy", writeFiles(t, "workflow.jsonc", `{"slug": "`+name+`", "triggers": [{"kind": "manual"}]}`, "index.ts", echo)), "slug")
	}
}

func TestAnAPITokenHasItsRunsPermissionsAndDiesWithIt(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		target, barred := newPkg(t, "", tellsAll), newPkg(t, `"callable_by": "users_only"`, echo)
		c.ok("deploy", target.Dir)
		c.ok("deploy", barred.Dir)
		_, token, _ := c.holding(`"contents": "none"`, "auth.apiToken()")
		matches(t, c.with("TRESTLE_TOKEN", token).fails("runs"), `permissions.contents to "read"`)

		id, token, stop := c.holding(`"contents": "write"`, "auth.apiToken()")
		program := c.with("TRESTLE_TOKEN", token)
		matches(t, program.output(target.Slug), `"parent_run_id":"`+id+`"`)
		matches(t, program.fails("run", barred.Slug), "may not start")
		matches(t, program.fails("run", target.Slug, "--environment", "other"), "its own environment")
		matches(t, program.fails("deploy", target.Dir), "needs an API key")
		matches(t, program.fails("secrets"), "needs an API key")
		matches(t, c.with("TRESTLE_TOKEN", strings.Replace(token, "_1_", "_2_", 1)).fails("runs"), "unknown")
		stop.Open()
		equal(t, "the output", string(c.await(id).Output), `"[redacted:API_TOKEN]"`)
		matches(t, program.fails("runs"), "its run has ended")
	})
}

func TestAnAgentListsItsOrgsRunsThroughTheMCPServer(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		gateway, err := url.Parse(c.URL)
		must(t, err)
		listRunsThroughMCP(t, c, "")
		listRunsThroughMCP(t, c, fmt.Sprintf(`"egress": {"level": "custom", "allow": ["localhost:%s", "127.0.0.1:%[1]s"]}`, gateway.Port()))
	})
}

func listRunsThroughMCP(t *testing.T, c *client, fields string) {
	earlier := c.run(newPkg(t, "", echo).Dir)
	llm := newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{
		{Name: "trestle__list_runs", Input: `{"workflow":"` + earlier.Workflow + `"}`},
		{Name: "trestle__disable_workflow", Input: `{"workflow":"` + earlier.Workflow + `"}`},
	}}, fakemodel.Text("done")))
	c.output(newPkg(t, fields, llm.withModel(`import { agent, auth, runtime } from "@trestle/sdk";
		export default async () => agent("What ran?", { ...MODEL, builtins: "none", mcp: [
			{ name: "trestle", transport: "http", url: runtime.apiUrl + "/mcp/v1", headers: { authorization: "Bearer " + await auth.apiToken() } }] });`)).Dir)
	results := llm.Requests()[1].Last().ToolResults
	matches(t, results[0].Text, earlier.ID)
	matches(t, fmt.Sprint(results[1].IsError, results[1].Text), `^true.*permissions.contents to "write"`)
}

func TestATokenThatAnEarlierAttemptLeftInAFileIsMasked(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for name, secrets := range map[string]map[string]string{"with no secret": nil, "beside a secret": {"KEY": "hunter2-hunter2"}} {
			t.Run(name, func(t *testing.T) {
				p := c.play(t, job{descriptor: `"permissions": {"id_token": "write", "secrets": [{"name": "KEY"}]},`, secrets: secrets,
					model: cast{"look": {callBash("cat id api; base64 id")}}.answer, body: resumable(`const { auth } = await import("@trestle/sdk");
					await step("log in", async () => {
						if (context.attempt > 1) throw new Error("the step ran again");
						fs.writeFileSync("id", await auth.idToken("cloud") + "\n");
						fs.writeFileSync("api", await auth.apiToken() + "\n");
					});
					crash();
					await agent("look", { builtins: ["bash"] });
					return "ok";`),
				}).returned(`"ok"`)
				matches(t, resultsOf(p.requests[1])[0], `^false exit code 0\nstdout:\n\[redacted:ID_TOKEN\]\n\[redacted:API_TOKEN\]\n\[redacted:ID_TOKEN\][=\n]*$`)
			})
		}
	})
}
