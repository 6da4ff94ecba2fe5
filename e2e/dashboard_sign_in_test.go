package e2e

import (
	"net/http"
	"strings"
	"testing"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// copySignIn copies what the browser holds, and returns the HTTP status of a call with that copy.
func (v *visitor) copySignIn(c *client) (status func() int) {
	var held struct {
		Cookies []struct{ Name, Value string }
	}
	v.call("Network.getCookies", nil, &held)
	proof := decode[string](v.t, v.eval(`localStorage.getItem("trestle.proof")`))
	return func() int {
		req, err := http.NewRequestWithContext(bounded(v.t), http.MethodPost, c.URL+authv1.KeyService_WhoAmI_FullMethodName, strings.NewReader("{}"))
		must(v.t, err)
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Trestle-Proof", proof)
		req.Header.Set("Cookie", held.Cookies[0].Name+"="+held.Cookies[0].Value)
		resp, err := c.httpClient().Do(req)
		must(v.t, err)
		must(v.t, resp.Body.Close())
		return resp.StatusCode
	}
}

func TestASignInEndsOnTheServer(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		made := decode[struct {
			Key   struct{ ID string }
			Token string
		}](t, c.ok("keys", "create", "reader", "--role", "viewer", "--json"))
		v := visit(t, c.URL)
		v.signIn(made.Token)
		status := v.copySignIn(c)
		equal(t, "a copy of the sign-in", status(), http.StatusOK)
		v.press("Sign out")
		v.sees("API key")
		equal(t, "the copy after signing out", status(), http.StatusUnauthorized)

		v.signIn(made.Token)
		ctx, conn := c.with("TRESTLE_TOKEN", made.Token).api()
		keys := authv1.NewKeyServiceClient(conn)
		other, err := keys.SignIn(ctx, &authv1.SignInRequest{})
		must(t, err)
		_, err = keys.SignIn(rpc.WithToken(ctx, other.GetToken()), &authv1.SignInRequest{})
		equal(t, "a sign-in that would renew itself", fault.From(err).Code, fault.Forbidden)

		status = v.copySignIn(c)
		c.ok("keys", "revoke", made.Key.ID, "--yes")
		equal(t, "a sign-in of a revoked key", status(), http.StatusUnauthorized)
		v.open("runs", "API key")
	})
}
