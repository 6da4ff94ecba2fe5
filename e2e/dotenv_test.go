package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const dotenvSecret = "tide$table-4c1d9e7b"

const dotenvProgram = `import { agent, secrets } from "@trestle/sdk";
export default async (input) => {
	const token = await secrets.get("TOKEN").catch((e) => e.code);
	console.log("token is", token);
	return [token.length, process.env.UNDECLARED ?? "-", input ? await agent("Hi.", input).catch((e) => e.message) : "-"].join(" ");
};`

func dotenvPkg(t *testing.T, lines ...string) pkg {
	lines = append(lines, "export TOKEN="+dotenvSecret+" # a comment", "UNDECLARED=x", "TRESTLE_SANDBOX=nonsense", "TRESTLE_URL=nonsense")
	return newPkg(t, `"permissions": {"secrets": [{"name": "TOKEN"}]}, "files": ["**"]`, dotenvProgram, ".env", "\ufeff"+strings.Join(lines, "\r\n"))
}

func TestDotenvSuppliesSecretsAndTheModel(t *testing.T) {
	t.Parallel()
	theirs := fakemodel.New(t, func(r fakemodel.Request) fakemodel.Reply { return fakemodel.Text(r.Model) })
	theirs.AllowNoKey()
	const shellKey = "the-key-in-the-shell"
	c := alone(t).with("OPENAI_BASE_URL", "", "ANTHROPIC_BASE_URL", "", "OPENAI_API_KEY", shellKey, "ANTHROPIC_API_KEY", shellKey, "ANTHROPIC_AUTH_TOKEN", shellKey)
	flow := dotenvPkg(t, "TRESTLE_MODEL=openai/local", "OPENAI_BASE_URL="+theirs.URL+"/v1", "ANTHROPIC_BASE_URL="+theirs.URL, "ANTHROPIC_API_KEY="+fakemodel.Key)
	c.ok("secrets", "set", "TOKEN", "--value", "stored")

	got := c.try("run", flow.Dir, "--input", "{}")
	equal(t, "the output", got.Stdout, fmt.Sprintf("\"%d - local\"\n", len(dotenvSecret)))
	matches(t, got.Stderr, `token is \[redacted:TOKEN`, `goes before the base's stored value of TOKEN`, `Left out .*: TRESTLE_SANDBOX, TRESTLE_URL, UNDECLARED`)
	matches(t, c.ok("run", flow.Dir, "--input", `{"provider": "anthropic", "model": "claude"}`), " claude")
	equal(t, "the model calls", len(theirs.Requests())+len(theirs.Rejected()), 2)
	for _, request := range theirs.Requests() {
		if strings.Contains(fmt.Sprint(request.Header), shellKey) {
			t.Errorf("the shell's key went to the address in .env: %v", request.Header)
		}
	}

	// The stored secret is as it was, and nothing holds the file's values.
	c.ok("deploy", flow.Dir)
	equal(t, "the output of the slug", c.output(flow.Slug), `"6 - -"`)
	must(t, filepath.WalkDir(c.Env["TRESTLE_DATA_DIR"], func(name string, _ fs.DirEntry, err error) error {
		if stored, _ := os.ReadFile(name); strings.Contains(string(stored), dotenvSecret) || strings.Contains(string(stored), fakemodel.Key) {
			t.Errorf("%s holds a value of .env", name)
		}
		return err
	}))
	digest := func() string {
		return strings.Fields(c.ok("build", flow.Dir, "--out", filepath.Join(t.TempDir(), "x.tgz")))[0]
	}
	with := digest()
	must(t, os.Remove(filepath.Join(flow.Dir, ".env")))
	equal(t, "the digest without .env", digest(), with)
}

func TestDotenvReachesALocalServerAndNoOther(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		flow, local := dotenvPkg(t), c.with("TRESTLE_DATA_DIR", c.Dev.DataDir)
		equal(t, "the output", local.output(flow.Dir), fmt.Sprintf(`"%d - -"`, len(dotenvSecret)))
		remote := c.try("run", flow.Dir)
		equal(t, "the output on a remote server", remote.Stdout, fmt.Sprintf("\"%d - -\"\n", len("SECRET_MISSING")))
		matches(t, remote.Stderr, `\.env is not used, as .* is a remote server`)

		environment := unique("env")
		c.ok("environments", "create", environment)
		c.ok("secrets", "set", "TOKEN", "--value", "its own", "-e", environment)
		equal(t, "the output in an environment", local.output(flow.Dir, "-e", environment), `"7 - -"`)
	})
}
