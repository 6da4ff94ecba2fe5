package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const brokeredValue = "ghp_Zk3Qw8Lm2Xv7Tn5Rb9Yc"

// tokenHost is a loopback TLS server that wants brokeredValue, with a git repository and an npm registry.
type tokenHost struct {
	Address, CAFile, Repository string
	// strays counts the requests that brought the value to the other server.
	strays atomic.Int32
	Other  string
}

func newTokenHost(t *testing.T) *tokenHost {
	dir := t.TempDir()
	must(t, certs.Write(dir, []string{"localhost"}, time.Hour))
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, certs.Public, rpc.CertFile), filepath.Join(dir, certs.Public, rpc.KeyFile))
	must(t, err)
	serve := func(handler http.HandlerFunc) string {
		server := httptest.NewUnstartedServer(handler)
		server.TLS, server.EnableHTTP2, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, true, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
	}
	hasValue := func(r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		return password == brokeredValue || r.Header.Get("Authorization") == "Bearer "+brokeredValue
	}
	h := &tokenHost{CAFile: filepath.Join(dir, rpc.CAFile), Repository: filepath.Join(dir, "r.git")}
	must(t, exec.Command("git", "init", "-q", "--bare", h.Repository).Run())
	git, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=u"}}
	h.Other = serve(func(w http.ResponseWriter, r *http.Request) {
		if hasValue(r) {
			h.strays.Add(1)
		}
		fmt.Fprint(w, "other")
	})
	h.Address = serve(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !hasValue(r):
			w.Header().Set("WWW-Authenticate", `Basic realm="r"`)
			http.Error(w, "no", http.StatusUnauthorized)
		case strings.HasPrefix(r.URL.Path, "/r.git"):
			backend.ServeHTTP(w, r)
		case r.URL.Path == "/-/whoami":
			fmt.Fprint(w, `{"username":"npm"}`)
		case r.URL.Path == "/away":
			http.Redirect(w, r, "https://"+h.Other, http.StatusFound)
		default:
			fmt.Fprint(w, "yes ", strings.Replace(r.Header.Get("Authorization"), "Bearer ", "", 1))
		}
	})
	return h
}

// Each client prints one line. The last looks for the value in all that the command can read of the run.
const brokeredClients = `
	curl -sS -H "Authorization: Bearer $TOKEN" https://$HOST; echo
	curl -sSL --location-trusted -H "Authorization: Bearer $TOKEN" https://$HOST/away; echo
	python3 -c 'import os, urllib.request as u; print(u.urlopen(u.Request("https://" + os.environ["HOST"], headers={"Authorization": "Bearer " + os.environ["TOKEN"]})).read().decode())'
	npm whoami --registry https://$HOST/ --//$HOST/:_authToken=$TOKEN --no-update-notifier --fetch-retries=0
	git init -q $TMPDIR/$$; cd $TMPDIR/$$; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m pushed
	git push -q https://x:$TOKEN@$HOST/r.git HEAD:refs/heads/$BRANCH && echo pushed
	cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | grep -ac 'ghp_[Z]k3'`

func TestABrokeredSecretIsUsedAndNeverSeen(t *testing.T) {
	t.Parallel()
	h := newTokenHost(t)
	c := own(t, startDev, map[string]string{"SSL_CERT_FILE": h.CAFile, "TRESTLE_EXPOSE": h.CAFile})
	descriptor := func(level string) string {
		return fmt.Sprintf(`"permissions": {"secrets": [{"name": "GITHUB_TOKEN"}, {"name": "PLAIN"}]}, "egress": {"level": %q, "allow": [%q, %q]},
			"env": {"TOKEN": "${{ secrets.GITHUB_TOKEN }}", "HOST": %[2]q, "CURL_CA_BUNDLE": %[4]q},`, level, h.Address, h.Other, h.CAFile)
	}
	user := newPkg(t, descriptor("full"), echo)
	c.ok("deploy", user.Dir)
	c.ok("secrets", "set", "PLAIN", "--value", "plain-value")
	matches(t, c.try("secrets", "set", "GITHUB_TOKEN", "--value", "an old value", "--host", h.Address).Stderr, "signs with the value.*: "+user.Slug)
	c.ok("secrets", "set", "GITHUB_TOKEN", "--value", brokeredValue)
	matches(t, c.ok("secrets"), "GITHUB_TOKEN .* "+h.Address)
	matches(t, c.fails("secrets", "bind", "PLAIN", "--host", "https://a.test"), "without a scheme")
	matches(t, c.fails("secrets", "bind", "PLAIN", "--host", "a.test", "--method", "GTE"), `"GTE" is not a method`, "choose from GET")

	const masked = "yes [redacted:GITHUB_TOKEN]*"
	const works = masked + "\nother\n" + masked + "\nnpm\npushed\n0\n"
	fetch := `await fetch("https://" + process.env.HOST, { headers: { authorization: "Bearer " + process.env.TOKEN } }).then((r) => r.text())`
	p := c.play(t, job{descriptor: descriptor("full"), body: fmt.Sprintf(`
		fs.writeFileSync("placeholder", await secrets.get("GITHUB_TOKEN"));
		const mine = [%s, (await shell(%q, { env: { BRANCH: "program" } })).stdout];
		await agent("given", { secrets: ["GITHUB_TOKEN"] });
		await agent("other");
		return [...mine, await agent("given", { secrets: ["PLAIN"] }).catch((e) => e.message.includes("bound to no host"))];`, fetch, brokeredClients),
		model: cast{
			"given": {callBash("BRANCH=agent; test $TOKEN = $GITHUB_TOKEN || exit; " + brokeredClients), fakemodel.Text("done")},
			"other": {callBash(`echo "[$TOKEN]"; curl -sS -H "Authorization: Bearer $(cat placeholder)" https://$HOST`), fakemodel.Text("done")},
		}.answer,
	}).returned(fmt.Sprintf(`[%q,%q,true]`, masked, works))
	matches(t, p.requests[0].System, `\$GITHUB_TOKEN stands for a credential.* `+h.Address)
	equal(t, "the agent's clients", resultsOf(p.requests[1])[0], "false exit code 1\nstdout:\n"+strings.TrimSpace(works))
	equal(t, "another agent's", resultsOf(p.requests[3])[0], "false exit code 0\nstdout:\n[]\nno")
	branches, err := exec.Command("git", "-C", h.Repository, "branch").Output()
	must(t, err)
	equal(t, "branches", string(branches), "  agent\n  program\n")
	matches(t, c.ok("audit", "--limit", "100"), "run:"+p.run.GetId()+" +secret.use +GITHUB_TOKEN POST "+h.Address+"/r.git/git-receive-pack", "secret.bind")

	c.play(t, job{descriptor: descriptor("custom"), body: "return " + fetch}).returned(strconv.Quote(masked))
	c.ok("secrets", "bind", "GITHUB_TOKEN", "--host", h.Address, "--path", "/r.git")
	for kind, want := range map[string]string{"landlock": "bound only to the paths beneath /r.git", "none": "UNSUPPORTED"} {
		must(t, c.Dev.Stop())
		c.Dev.Env = append(c.Dev.Env, "TRESTLE_SANDBOX="+kind)
		must(t, c.Dev.Start())
		matches(t, c.play(t, job{descriptor: descriptor("full"), body: "return " + fetch}).run.String(), want)
	}
	equal(t, "requests that took the value elsewhere", h.strays.Load(), 0)
}
