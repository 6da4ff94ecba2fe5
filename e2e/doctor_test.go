package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// doctor returns each check's "status: detail; fix", by name.
func (c *client) doctor(wantCode int, args ...string) map[string]string {
	c.t.Helper()
	out := c.try(append([]string{"doctor", "--json", "--timeout", patience.String()}, args...)...)
	report := decode[struct {
		OK     bool
		Checks []struct{ Name, Status, Detail, Fix string }
	}](c.t, out.Stdout)
	if out.Code != wantCode || report.OK != (wantCode == 0) {
		c.t.Errorf("doctor %q exited with %d, want %d:\n%s%s", args, out.Code, wantCode, out.Stdout, out.Stderr)
	}
	found := map[string]string{}
	for _, check := range report.Checks {
		if found[check.Name] = check.Status + ": " + check.Detail + "; " + check.Fix; check.Status != "ok" && check.Fix == "" {
			c.t.Errorf("%s has no fix: %s", check.Name, check.Detail)
		}
	}
	return found
}

func (c *client) withPairs(pairs []string) *client {
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		c = c.with(name, value)
	}
	return c
}

func TestDoctorCallsTheModelOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	server := fakemodel.New(t, fakemodel.Steps(fakemodel.Text("OK")))
	c := alone(t).withPairs(server.Env(fakemodel.Anthropic))
	found := c.doctor(0)
	for _, name := range []string{"node", "chromium", "desktop", "model", "server"} {
		matches(t, found[name], "^ok: ")
	}
	matches(t, found["chromium"], `Chrome/\d+`)
	matches(t, found["sandbox"], "^ok: bubblewrap|^warning: Landlock")
	matches(t, found["postgres"], "^skipped: no --database-url")
	equal(t, "model calls", len(server.Requests()), 0)

	matches(t, c.doctor(0, "model", "--call-model")["model"], "^ok: .* answered")
	equal(t, "model calls", len(server.Requests()), 1)
	refused := c.with("ANTHROPIC_API_KEY", "sk-not-the-right-key").doctor(1, "model", "--call-model")["model"]
	matches(t, refused, "^failed: .*ANTHROPIC_API_KEY")
	equal(t, "the key is shown", strings.Contains(refused, "sk-not-the-right-key"), false)
}

func TestDoctorSaysHowToMendAMachine(t *testing.T) {
	t.Parallel()
	node, err := exec.LookPath("node")
	must(t, err)
	bare := alone(t).with("PATH", t.TempDir(), "TRESTLE_NODE", node, "TRESTLE_SANDBOX", "none")
	found := bare.doctor(0)
	matches(t, found["chromium"], "^warning: .*apt install chromium")
	matches(t, found["desktop"], "^warning: .*apt install xvfb")
	matches(t, found["sandbox"], "^warning: none.*TRESTLE_SANDBOX")
	matches(t, found["model"], "^warning: no model is set up.*TRESTLE_MODEL")
	matches(t, bare.doctor(1, "chromium")["chromium"], "^failed: ")

	dir := writeFiles(t, "old-node", "#!/bin/sh\necho v18.0.0\n", "data", "a file")
	must(t, os.Chmod(filepath.Join(dir, "old-node"), 0o755))
	out := bare.with("TRESTLE_MODEL", "anthropic/some-model", "ANTHROPIC_API_KEY", "", "TRESTLE_DATA_DIR", filepath.Join(dir, "data")).
		try("doctor", "--node", filepath.Join(dir, "old-node"), "--chromium", "/bin/false", "--sandbox", "jail")
	equal(t, "exit code", out.Code, 1)
	matches(t, out.Stdout, `failed +node .*v18.*\n +fix: install Node.js 20`, `failed +sandbox .*"jail".*\n +fix: `, `failed +chromium .*did not start.*\n +fix: `,
		`failed +model .*no API key\n +fix: set ANTHROPIC_API_KEY`, `failed +server .*\n +fix: set TRESTLE_DATA_DIR`)
	equal(t, "exit code of an unknown check", bare.try("doctor", "nod").Code, 2)
}

func TestDoctorChecksAMeshsBackEnds(t *testing.T) {
	t.Parallel()
	c := sharedMesh(t)
	matches(t, c.doctor(0, "server")["server"], "^ok: .*has a worker")
	for _, service := range []string{"runner", "artifact", "auth"} {
		c = c.withPairs(c.Mesh.Process(service, 0).Env)
	}
	backEnds := []string{"postgres", "redis", "vault", "s3"}
	equal(t, "checks", len(c.doctor(0, backEnds...)), len(backEnds))

	const wrong = "not-the-password"
	found := c.with(
		"TRESTLE_DATABASE_URL", strings.Replace(c.Mesh.DatabaseURL, c.Mesh.Postgres.Password, wrong, 1),
		"TRESTLE_REDIS_URL", strings.Replace(c.Mesh.Redis.URL, c.Mesh.Redis.Password, wrong, 1), "TRESTLE_REDIS_PASSWORD_FILE", "",
		"TRESTLE_VAULT_TRANSIT_MOUNT", "elsewhere", "AWS_ACCESS_KEY_ID", c.Mesh.S3.AccessKey, "AWS_SECRET_ACCESS_KEY", wrong,
	).doctor(1, backEnds...)
	for name, want := range map[string]string{
		"postgres": "password authentication failed.*--database-url", "redis": "WRONGPASS.*--redis-url",
		"vault": "permission denied.*--vault-transit-mount", "s3": "403.*--bucket-url",
	} {
		matches(t, found[name], "(?s)^failed: .*"+want)
		equal(t, name+" shows the password", strings.Contains(found[name], wrong), false)
	}
}
