package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/evanw/esbuild/pkg/api"
)

// runMCPClient runs a script that can import the SDK's own packages, and returns what it prints.
func runMCPClient(t *testing.T, c *client, script string, args ...string) string {
	t.Helper()
	dir := writeFiles(t, "client.mjs", script)
	must(t, os.Symlink(sdkModules(t), filepath.Join(dir, "node_modules")))
	node := exec.CommandContext(bounded(t), "node", append([]string{filepath.Join(dir, "client.mjs")}, args...)...)
	node.Env = append(os.Environ(), "TRESTLE_URL="+c.URL, "TRESTLE_TOKEN="+c.Token, "NODE_EXTRA_CA_CERTS="+c.CAFile)
	out, err := node.CombinedOutput()
	if err != nil {
		t.Fatalf("the client failed: %v\n%s", err, out)
	}
	return string(out)
}

func TestWorkflowsAreMCPTools(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		environment, slugs := unique("environment"), map[string]string{}
		c.ok("environments", "create", environment)
		deploy := func(name string, p pkg, flags ...string) {
			slugs[name] = p.Slug
			c.ok(append([]string{"deploy", p.Dir}, flags...)...)
		}
		deploy("refund", newPkg(t, `"description": "Refunds an order."`, `
			export const inputSchema = { type: "object", properties: { order: { type: "string" }, amount: { type: "number" } }, required: ["order", "amount"] };
			export const outputSchema = { type: "object", properties: { refunded: { type: "number" } }, required: ["refunded"] };
			export default async ({ amount }) => ({ refunded: amount });`))
		deploy("tree", newPkg(t, "", `
			export const inputSchema = { type: "array", items: { $ref: "#/$defs/node" }, $defs: { node: { anyOf: [{ type: "number" }, { $ref: "#" }] } } };
			export const outputSchema = { type: "array", prefixItems: [{ type: "string", pattern: "^a\\-b$" }, { type: "number" }], items: false };
			export default async (tree) => ["a-b", tree.length];`))
		deploy("plain", newPkg(t, "", `export default async (input) => { if (input === "throw") throw new Error("as asked"); return [input]; };`))
		derived := newPkg(t, "", `export default async function run(input: { name: string }): Promise<{ n: number }> { return { n: input.name as unknown as number }; }`)
		must(t, os.Symlink(sdkModules(t), filepath.Join(derived.Dir, "node_modules")))
		deploy("derived", derived)
		deploy("asks", newPkg(t, "", program(`return (await humanInput({ key: "ship", prompt: "Ship it?", input: { kind: "text" } })).value;`)))
		deploy("admins", newPkg(t, `"callable_by": {"roles": ["admin"]}`, echo))
		deploy("staged", newPkg(t, "", echo), "--environment", environment)

		settings, err := json.Marshal(map[string]any{
			"url": c.URL, "environment": environment, "slugs": slugs,
			"member": c.ok("keys", "create", "assistant"), "viewer": c.ok("keys", "create", "reader", "--role", "viewer"),
		})
		must(t, err)
		runMCPClient(t, c, readFileText(t, "testdata/clients/mcp.mjs"), string(settings))
		equal(t, "the refund's runs", c.ok("runs", "--workflow", slugs["refund"], "--count"), "1")
	})
}

func TestTheManualsMCPExampleRuns(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		blocks := regexp.MustCompile("(?s)```ts\n(.*?)```").FindAllStringSubmatch(readFileText(t, "../docs/mcp.md"), -1)
		refund := newPkg(t, "", blocks[0][1])
		c.ok("deploy", refund.Dir)
		script := api.Transform(strings.ReplaceAll(blocks[1][1], `"refund"`, `"`+refund.Slug+`"`), api.TransformOptions{Loader: api.LoaderTS})
		printed := runMCPClient(t, c, string(script.Code))
		matches(t, printed, `\{ order: 'A-17', refunded: 25 \}`)
	})
}
