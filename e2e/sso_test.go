package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/services/computer/chromium"
)

// The rules of roles, lifetimes and revoking are tested in services/auth.
func TestAPersonSignsInAtTheProvider(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		ada := c.newPerson("Ada <b>Admin</b>", "admins", "payroll")
		v := visit(t, c.URL)
		v.open("settings/keys?from=link", "Use single sign-on")
		v.look("single-sign-on")
		v.signInAs(c.newPerson("Guest", "payroll"))
		v.sees(`is in no group that has a role here; their groups are ["payroll"]`)
		v.signInAs(ada)
		v.sees("Ada <b>Admin</b> · default · admin", "Make a key", "in 90 days")
		equal(t, "the address after signing in", decode[string](t, v.eval("location.href")), c.URL+"/#/settings/keys?from=link")
		browser := v.copySignIn(c)

		shell := c.loginAs(v, ada)
		v.look("terminal-code")
		matches(t, shell.ok("whoami"), `Person: +Ada <b>Admin</b> <`+ada.Email+`>`, `Role: +admin`, `Groups: +admins, payroll`, `Expires: +\d`)
		matches(t, shell.fails("sso", "set", "--group", "admins=owner"), "cannot manage .* with the role owner")
		key := c.with("TRESTLE_TOKEN", shell.ok("keys", "create", "nightly", "--expires", "2d"))
		matches(t, key.ok("whoami"), `Made by: +`+ada.Email, `Expires: +\d`)
		matches(t, c.ok("audit", "--limit", "5000"), `user:`+ada.Email+` +person.sign_in`, `user:`+ada.Email+` +key.create`)
		matches(t, c.ok("people"), ada.Email+` +Ada <b>Admin</b> +admin`)
		matches(t, c.ok("sign-ins", "--person", ada.Email), `terminal.*\n.*dashboard`)

		// The code is of no use to a login other than the one whose link it came from.
		code := decode[string](t, v.eval(`document.querySelector("pre").innerText`))
		other := c.with("TRESTLE_TOKEN", "", "TRESTLE_DATA_DIR", t.TempDir())
		matches(t, other.spawn(code+"\n", "login", "--sso").wait().Stderr, "not the code for this login")

		shell.ok("logout")
		matches(t, shell.fails("whoami"), "expired or been ended", "trestle login --sso")
		equal(t, "the browser after the terminal's logout", browser(), http.StatusOK)
		matches(t, c.try("sign-ins", "revoke", strings.ToUpper(ada.Email)).Stderr, "ended: 1", "still work: 1")
		equal(t, "the browser after revoking", browser(), http.StatusUnauthorized)
		c.ok("people", "remove", ada.Email, "--yes")
		matches(t, key.fails("whoami"), "revoked")

		v.open("runs", "Use single sign-on")
		v.call("Page.navigate", chromium.Args{"url": c.URL + "/sign-in/callback/default?code=c&state=s&error=words-of-a-stranger"}, nil)
		v.sees("was not begun in this tab")
	})
}
