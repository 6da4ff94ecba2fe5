package sandbox_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// fakeWay leads its hosts to the test's own servers, and dials nothing else.
type fakeWay struct {
	servers map[string]*httptest.Server
	refused sync.Map
}

func (w *fakeWay) Admits(_ sandbox.Role, host string, _ uint16) bool {
	if w.servers[host] == nil {
		w.refused.Store(host, true)
	}
	return w.servers[host] != nil
}

func (w *fakeWay) Leave(_ context.Context, _ sandbox.Role, host string, _ uint16) (net.Conn, error) {
	return net.Dial("tcp", w.servers[host].Listener.Addr().String())
}

func serveTLS(handler http.Handler, name string) *httptest.Server {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{
		Certificate: [][]byte{must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))}, PrivateKey: key,
	}}}
	server.StartTLS()
	return server
}

func isolate(t *testing.T, way sandbox.Way) (sandbox.Cell, sandbox.Dirs, []string) {
	t.Helper()
	node := must(filepath.EvalSymlinks(must(exec.LookPath("node"))))
	box := must(sandbox.New(t.Context(), sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: []string{filepath.Dir(filepath.Dir(node))}}))
	dirs := sandbox.Dirs{Workspace: t.TempDir(), Temp: t.TempDir(), Program: t.TempDir()}
	cell := must(box.Isolate(t.Context(), dirs))
	cell.Route(way, nil)
	t.Cleanup(func() {
		if err := cell.Close(); err != nil {
			t.Error(err)
		}
	})
	// No test goes on in a cell that has a device which leads anywhere.
	for _, role := range roles {
		expect(t, cell, script(role, `tail -n+2 /proc/net/route; test $(readlink /proc/self/ns/net) != '`+must(os.Readlink("/proc/self/ns/net"))+`'`), "", 0)
	}
	return cell, dirs, []string{"PATH=" + filepath.Dir(node) + ":/usr/bin:/bin", "HOME=/workspace"}
}

func TestClientsLeaveAnIsolatedCellOnlyByItsWay(t *testing.T) {
	site := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/r/info/refs":
			fmt.Fprint(w, strings.Repeat("1", 40)+"\trefs/heads/main\n")
		case "/r/HEAD":
			http.NotFound(w, r)
		case "/-/whoami":
			fmt.Fprint(w, `{"username":"npm"}`)
		default:
			fmt.Fprintln(w, r.Host)
		}
	})
	plain, secure := httptest.NewServer(site), serveTLS(site, "secure.test")
	defer plain.Close()
	defer secure.Close()
	way := &fakeWay{servers: map[string]*httptest.Server{"plain.test": plain, "203.0.113.7": plain, "2001:db8::7": plain, "secure.test": secure}}
	cell, dirs, env := isolate(t, way)
	put(t, dirs.Workspace+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	put(t, dirs.Workspace+"/.npmrc", "registry=https://secure.test/\n//secure.test/:_authToken=x\nupdate-notifier=false\ncafile=/workspace/ca.pem\nfetch-retries=0\n")
	put(t, dirs.Workspace+"/get.mjs", `import https from "node:https";
		const get = (url) => fetch(url).then((r) => r.text(), (e) => e.cause.code + "\n");
		for (const url of process.argv.slice(2)) process.stdout.write(await get(url));
		console.log(new Set(await Promise.all(Array.from({ length: 50 }, () => get("http://plain.test")))).size);
		https.get("https://secure.test:8443", (r) => r.pipe(process.stdout));`)
	run := func(role sandbox.Role, text, want string) {
		t.Helper()
		cmd := script(role, text)
		cmd.Env = slices.Concat(env, []string{"NODE_EXTRA_CA_CERTS=ca.pem", "GIT_SSL_CAINFO=ca.pem", "CURL_CA_BUNDLE=ca.pem"})
		expect(t, cell, cmd, want, 0)
	}
	run(sandbox.Program, `node get.mjs https://secure.test http://Plain.test:8123 http://203.0.113.7 http://other.test http://203.0.113.8 `+plain.URL,
		"secure.test\nplain.test:8123\n203.0.113.7\nENOTFOUND\nEACCES\nECONNREFUSED\n1\nsecure.test:8443\n")
	run(sandbox.Agent, `curl -sS https://secure.test 'http://[2001:db8::7]'; git ls-remote https://secure.test/r | cut -f2; npm whoami
		exec 3<>/dev/tcp/plain.test/22; printf 'GET / HTTP/1.0\r\nHost: raw\r\n\r\n' >&3; tail -1 <&3`,
		"secure.test\n[2001:db8::7]\nrefs/heads/main\nnpm\nraw\n")
	for _, host := range []string{"other.test", "203.0.113.8"} {
		if _, ok := way.refused.Load(host); !ok {
			t.Errorf("the way was not asked about %s", host)
		}
	}
}

func TestAnIsolatedCellHasItsOwnLocalhost(t *testing.T) {
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the host's") }))
	defer outside.Close()
	cell, _, env := isolate(t, &fakeWay{servers: map[string]*httptest.Server{"127.0.0.1": outside}})
	address := netip.MustParseAddrPort(outside.Listener.Addr().String())
	get := fmt.Sprintf("curl -sS localhost:%d", address.Port())
	expect(t, cell, script(sandbox.Shell, get), "the host's", 0)
	if _, err := cell.DialOwn(t.Context(), address); err == nil {
		t.Error("DialOwn reached the host")
	}

	server := script(sandbox.Agent, fmt.Sprintf(`node -e 'http.createServer((_, r) => r.end("its own")).listen(%d, () => console.log("ready"))'`, address.Port()))
	server.Env = env
	_, out := start(t, cell, server)
	awaitReady(t, out)
	for _, role := range roles {
		expect(t, cell, script(role, get), "its own", 0)
	}
	conn := must(cell.DialOwn(t.Context(), address))
	defer conn.Close()
	must(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))
	if got := string(must(io.ReadAll(conn))); !strings.HasSuffix(got, "its own") {
		t.Errorf("DialOwn got %q", got)
	}
	testListeners(t, cell)
}

func testListeners(t *testing.T, cell sandbox.Cell) {
	t.Helper()
	listener := must(cell.ListenTCP(t.Context(), 0))
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "worker") })) //nolint:errcheck // Ends with the listener.
	expect(t, cell, script(sandbox.Agent, "curl -sS "+listener.Addr().String()), "worker", 0)
}

func TestOnlyBubblewrapIsolates(t *testing.T) {
	for _, kind := range []string{sandbox.None} {
		_, err := must(sandbox.New(t.Context(), sandbox.Config{Kind: kind})).Isolate(t.Context(), sandbox.Dirs{})
		if !fault.Is(err, fault.Unsupported) || !strings.Contains(err.Error(), kind) {
			t.Errorf("Isolate() error = %v", err)
		}
	}
}
