package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func notifying(target string) string {
	return `"notifications": [{"on": "completion", "channel": "webhook", "target": "` + target + `"}]`
}

func TestANotificationsTargetMayBeASecret(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		got := make(chan string, 10)
		receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got <- r.URL.Path }))
		defer receiver.Close()
		name, staging := strings.ReplaceAll(unique("CHAT_URL"), "-", "_"), unique("staging")
		flow := newPkg(t, notifying("${{ secrets."+name+" }}"), program(`return secrets.get("`+name+`").catch((e) => e.code);`))
		c.ok("environments", "create", staging)
		c.ok("secrets", "set", name, "--value", receiver.URL+"/staging\r\n", "-e", staging)

		early := c.run(flow.Dir)
		c.ok("secrets", "set", name, "--value", receiver.URL+"/base")
		equal(t, "the target of a run that ended before its secret was set", receive(t, "a notification", got), "/base")
		equal(t, "what the program gets of the secret", c.output(flow.Slug, "-e", staging), `"SECRET_UNDECLARED"`)
		equal(t, "staging's target", receive(t, "a notification", got), "/staging")
		matches(t, c.ok("audit", "--limit", "1000"), "notification:"+early.ID+` +secret.read +`+name)
		if strings.Contains(c.logs(), receiver.URL+"/base") {
			t.Error("the server's log has the target")
		}
		matches(t, c.fails("check", newPkg(t, notifying("https://chat.example.com/${{ secrets.PATH }}"), echo).Dir), "put the whole URL in the secret")
	})
}

func TestAViewerSeesOnlyTheHostOfATarget(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	viewer := c.with("TRESTLE_TOKEN", c.ok("keys", "create", unique("viewer"), "--role", "viewer"))
	const target = "https://user:hidden@chat.example.com/hidden?key=hidden"
	literal, secret := newPkg(t, notifying(target), echo), newPkg(t, notifying("${{ secrets.CHAT_URL }}"), echo)
	c.ok("deploy", literal.Dir)
	c.ok("deploy", secret.Dir)

	matches(t, c.ok("workflows", "show", literal.Slug, "--json"), "user:hidden@")
	shown := viewer.ok("workflows", "show", literal.Slug, "--json")
	if matches(t, shown, `"target":"chat.example.com"`); strings.Contains(shown, "hidden") {
		t.Errorf("a viewer read the target: %s", shown)
	}
	matches(t, viewer.fails("workflows", "show", literal.Slug, "--source"), "a viewer may not read", `secrets\.NAME`)
	matches(t, viewer.ok("workflows", "show", secret.Slug, "--json"), `secrets\.CHAT_URL`)
	matches(t, viewer.ok("workflows", "show", secret.Slug, "--source"), "export default")
}
