package e2e

import (
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

var (
	sharedIdentityProvider = servers.Shared(servers.StartIdentityProvider)
	// ssoSites holds the sites that have single sign-on, under ssoSetUp.
	ssoSites = map[*site]bool{}
	ssoSetUp sync.Mutex
)

// newPerson makes an account at Vault, with an address of its own, and makes
// Vault the site's provider if it is not yet. The groups viewers, members and
// admins give those roles. Tests share the settings, and must not change them.
func (c *client) newPerson(name string, groups ...string) servers.Account {
	c.t.Helper()
	provider := sharedIdentityProvider(c.t)
	username := unique(strings.ToLower(strings.Fields(name)[0]))
	person := servers.Account{Username: username, Email: username + "@example.com", Name: name, Groups: groups}
	must(c.t, provider.SetAccount(person))
	ssoSetUp.Lock()
	defer ssoSetUp.Unlock()
	if !ssoSites[c.site] {
		owner := c.with("TRESTLE_URL", c.URL, "TRESTLE_TOKEN", c.Token)
		id, secret, err := provider.AddClient(unique("trestle"), decode[struct{ RedirectURI string }](c.t, owner.ok("sso", "--json")).RedirectURI)
		must(c.t, err)
		owner.ok("sso", "set", "--issuer", provider.Issuer, "--client-id", id, "--client-secret", secret,
			"--group", "viewers=viewer", "--group", "members=member", "--group", "admins=admin")
		if c.Mesh != nil { // Other tests add orgs at any time, and the second makes the page ask for a name.
			_, err := c.Mesh.CreateOrg(unique("neighbour"))
			must(c.t, err)
		}
		ssoSites[c.site] = true
	}
	return person
}

// signInAs goes from a page that offers single sign-on to the provider, and logs
// in there. The caller waits, with sees, for the page that the browser returns to.
func (v *visitor) signInAs(person servers.Account) {
	v.t.Helper()
	v.sees("Use single sign-on")
	if v.eval(`document.querySelector("input[name=org]") !== null`) == "true" {
		v.write("Org", "default")
	}
	v.press("Use single sign-on")
	v.sees("Log in to Vault")
	v.write("Username", person.Username)
	v.write("Password", servers.IdentityPassword)
	v.press("Log in")
}

// loginAs runs `trestle login --sso` through v's browser. It returns the person at
// their own shell, whose Env has their token, so that api works for them too.
func (c *client) loginAs(v *visitor, person servers.Account) *client {
	c.t.Helper()
	user := c.with("TRESTLE_TOKEN", "", "TRESTLE_DATA_DIR", c.t.TempDir())
	login := &process{Cmd: exec.CommandContext(bounded(c.t), binary, "login", "--sso"), t: c.t}
	login.Env, login.Stderr = baseEnv(user.home, user.Env), &login.stderr
	keyboard, err := login.StdinPipe()
	must(c.t, err)
	must(c.t, login.Start())
	c.t.Cleanup(func() { _ = login.Wait() })
	var link string
	eventually(c.t, "the login prints its link", func() bool {
		link = regexp.MustCompile(`http\S+/#/login/\w{64}`).FindString(login.stderr.String())
		return link != ""
	})
	v.call("Page.navigate", chromium.Args{"url": link}, nil)
	v.sees("Sign in a terminal")
	v.signInAs(person)
	v.sees("Paste this code")
	_, err = io.WriteString(keyboard, decode[string](c.t, v.eval(`document.querySelector("pre").innerText`))+" \r\n")
	must(c.t, err)
	matches(c.t, login.wait().Stderr, "Logged in to .* as "+regexp.QuoteMeta(person.Email))
	stored, err := embedded.LoadServer(filepath.Join(user.Env["TRESTLE_DATA_DIR"], "login.json"))
	must(c.t, err)
	return user.with("TRESTLE_TOKEN", stored.Token)
}
