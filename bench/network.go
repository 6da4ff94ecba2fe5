package main

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
)

// brokeredWork keeps one connection open. It is in a step, so that recording is not timed.
const brokeredWork = `import { secrets, step } from "@trestle/sdk";
export default async ({ url, secret }) => {
	const headers = { authorization: "Bearer " + await secrets.get(secret) };
	await step("requests", async () => {
		for (let i = 0; i <= 500; i++) if (!(await (await fetch(url, { headers })).json()).ok) throw new Error("the value did not arrive");
	});
};`

// serveTLS starts a loopback server, and has the binary and its runs trust that.
func (b *bench) serveTLS(handler http.Handler) (*httptest.Server, error) {
	server, authority := httptest.NewTLSServer(handler), b.path("authority.pem")
	b.settings = map[string]string{"SSL_CERT_FILE": authority, "TRESTLE_EXPOSE": authority}
	return server, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644)
}

func brokeredRequest(b *bench) error {
	const value = "a-value-for-the-benchmark"
	w := newStopwatch()
	defer w.Close()
	host, err := b.serveTLS(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+value {
			w.Config.Handler.ServeHTTP(out, r)
		}
	}))
	if err != nil {
		return err
	}
	defer host.Close()
	return b.with(func(s *server) error {
		gaps := map[string][]float64{}
		for name, flags := range map[string][]string{"plain": nil, "brokered": {"--host", host.Listener.Addr().String()}} {
			_, err := s.trestle(append([]string{"secrets", "set", name, "--value", value}, flags...)...)
			fields := fmt.Sprintf(`"permissions": {"secrets": [{"name": %q}]}, "env": {"NODE_EXTRA_CA_CERTS": %q}`, name, b.settings["SSL_CERT_FILE"])
			if err := errors.Join(err, s.deploy(name, fields, brokeredWork)); err != nil {
				return err
			}
		}
		for _, name := range slices.Repeat([]string{"plain", "brokered"}, 5) {
			more, err := w.gaps(func() error { return s.run(name, fmt.Sprintf(`{"url": "%s/mark", "secret": %q}`, host.URL, name)) })
			if err != nil {
				return err
			}
			gaps[name] = append(gaps[name], more...)
		}
		measure{"A brokered request on an open connection", percentile(gaps["brokered"], 50), "ms", "With the value", percentile(gaps["plain"], 50)}.adds(2)
		return nil
	})
}

// agentClone has an agent clone 100 MB through its own network's relay.
func agentClone(b *bench) error {
	const fill = `git init -q source; cd source; for i in $(seq 100); do head -c 1000000 /dev/urandom >$i; done
		git add .; git -c user.name=A -c user.email=a@example.com commit -qm all; git gc -q`
	git, err := exec.LookPath("git")
	if err != nil {
		return err
	}
	bash := func(script string) error {
		cmd := exec.CommandContext(b.ctx, "bash", "-ec", script)
		cmd.Dir, cmd.Env = b.dir, b.env()
		return cmd.Run()
	}
	if err := bash(fill); err != nil {
		return err
	}
	w := newStopwatch()
	defer w.Close()
	host := httptest.NewServer(&cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + b.dir, "GIT_HTTP_EXPORT_ALL=1"}})
	defer host.Close()
	clone := fmt.Sprintf("curl -sf %[1]s/mark && git clone -q %[2]s/source/.git copy && curl -sf %[1]s/mark; rm -rf copy", w.URL, host.URL)
	script := fmt.Sprintf(`{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "bash", "input": {"command": %q}}]}, {"text": "done"}]}]}`, clone)
	if err := os.WriteFile(b.path("script.json"), []byte(script), 0o644); err != nil {
		return err
	}
	return b.with(func(s *server) error {
		err := s.deploy("clone", `"egress": {"level": "full", "allow": ["localhost"]}`, `import { agent } from "@trestle/sdk"; export default () => agent("clone");`)
		var inside, outside []float64
		for range 7 {
			byAgent, agentErr := w.gaps(func() error {
				_, err := s.trestle("run", "clone", "--script", b.path("script.json"))
				return err
			})
			plain, plainErr := w.gaps(func() error { return bash(clone) })
			if err := errors.Join(err, agentErr, plainErr); err != nil {
				return err
			}
			inside, outside = append(inside, byAgent...), append(outside, plain...)
		}
		measure{"A `git clone` of 100 MB by an agent", percentile(inside, 50), "ms", "Outside", percentile(outside, 50)}.atMost(1.3)
		return nil
	})
}
