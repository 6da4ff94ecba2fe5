package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type madeKey struct {
	Key   struct{ ID string }
	Token string
}

func TestAKeyHasItsRoleUntilItIsRevoked(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		key := decode[madeKey](t, c.ok("keys", "create", "ci", "--role", "Admin", "--json"))
		admin := c.with("TRESTLE_TOKEN", key.Token)
		matches(t, admin.ok("whoami"), `Org: +default`, `Role: +admin`)
		matches(t, admin.fails("keys", "create", "boss", "--role", "owner"), "cannot manage keys with the role owner")
		matches(t, c.fails("keys", "create", "x", "--role", "root"), "viewer, member, admin, owner")
		matches(t, c.fails("keys", "create", "x", "--expires", "90"), "such as 90d or 12h, or never")

		flow := newPkg(t, `"callable_by": {"roles": ["owner"]}`, "export default () => 1")
		matches(t, admin.fails("run", flow.Dir), "role admin may not start")
		equal(t, "the owner's run", c.output(flow.Slug), "1")

		c.ok("keys", "revoke", key.Key.ID)
		matches(t, admin.fails("whoami"), "revoked")
		if listed := c.ok("keys"); strings.Contains(listed, key.Key.ID) {
			t.Errorf("the revoked key is listed:\n%s", listed)
		}
	})
}

func TestLoginIsRememberedForItsServerOnly(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		user := c.with("TRESTLE_URL", "", "TRESTLE_TOKEN", "", "TRESTLE_CA_FILE", "", "TRESTLE_DATA_DIR", t.TempDir())
		login := []string{"login", "--url", c.URL + "/", "--ca-file", c.CAFile}
		matches(t, user.spawn("wrong\n", login...).wait().Stderr, "unknown or has been revoked")
		matches(t, user.spawn(c.Token+"\r\n", login...).wait().Stderr, "Logged in .* as owner of default")
		matches(t, user.ok("whoami"), "Server: +"+c.URL)
		info, err := os.Stat(filepath.Join(user.Env["TRESTLE_DATA_DIR"], "login.json"))
		must(t, err)
		equal(t, "the file's mode", info.Mode().Perm(), 0o600)

		matches(t, user.with("TRESTLE_URL", models.URL).fails("whoami"), "key for .* is missing")
		user.ok("logout")
		matches(t, user.ok("whoami"), "Server: +none")
	})
}

func TestTheAuditLogHasSecretReadsAndChanges(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		name := unique("AUDITED")
		c.ok("secrets", "set", name, "--value", "value-of-the-secret")
		flow := newPkg(t, `"permissions": {"secrets": [{"name": "`+name+`"}]}`, "export default () => 1")
		r := c.run(flow.Dir)
		c.ok("deploy", flow.Dir)
		c.ok("workflows", "disable", flow.Slug)
		log := c.ok("audit", "--limit", "5000")
		matches(t, log, `key:\w+ +secret.set +.*`+name, `run:`+r.ID+` +secret.read +.*`+name,
			`workflow.create_version +`+flow.Slug+` sha256:`, `workflow.deploy +`+flow.Slug+` sha256:`, `(?m)workflow.disable +`+flow.Slug+`$`)
		if strings.Contains(log, "value-of-the-secret") {
			t.Error("the log holds the secret")
		}
	})
}

func TestNoKeyOrSecretIsStoredInTheClear(t *testing.T) {
	t.Parallel()
	c := alone(t)
	key := c.ok("keys", "create", "ci")
	c.ok("secrets", "set", "TOKEN", "--value", "plain-as-day")
	must(t, filepath.WalkDir(c.Env["TRESTLE_DATA_DIR"], func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(file)
		if strings.Contains(string(text), key) || strings.Contains(string(text), "plain-as-day") {
			t.Errorf("%s holds the key or the secret", file)
		}
		return err
	}))
	matches(t, c.with("TRESTLE_TOKEN", key).ok("whoami"), "Role: +member")
}
