package sandbox_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// watched is a cell whose commands find an outside server at $OUT.
type watched struct {
	sandbox.Cell
	env []string
	// outside is how a report names that server.
	outside string
}

func (w watched) command(role sandbox.Role, text string) sandbox.Command {
	cmd := script(role, text)
	cmd.Env = w.env
	return cmd
}

func inBothNetworks(t *testing.T, test func(*testing.T, watched)) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok ") }))
	defer server.Close()
	t.Run("shared", func(t *testing.T) {
		bin := filepath.Dir(must(filepath.EvalSymlinks(must(exec.LookPath("node")))))
		cell, _ := open(t, sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: []string{filepath.Dir(bin)}})
		address := server.Listener.Addr().String()
		test(t, watched{cell, []string{"PATH=" + bin + ":/usr/bin:/bin", "OUT=" + address}, address})
	})
	t.Run("isolated", func(t *testing.T) {
		cell, _, env := isolate(t, &fakeWay{servers: map[string]*httptest.Server{"plain.test": server}})
		test(t, watched{cell, append(env, "OUT=plain.test:80"), "plain.test:80"})
	})
}

func TestWatchConnectsReportsMarkedDescendantsAndWorkerThreads(t *testing.T) {
	inBothNetworks(t, func(t *testing.T, cell watched) {
		var mu sync.Mutex
		var reports []string
		if !cell.WatchConnects(func(to sandbox.Connect) {
			mu.Lock()
			defer mu.Unlock()
			reports = append(reports, fmt.Sprintf("%s %s:%d %t", to.Mark, to.Host, to.Port, to.Own))
		}) {
			t.Fatal("WatchConnects() = false")
		}
		own := serveInside(t, cell, "127.0.0.1")
		offered := must(cell.ListenTCP(t.Context(), 0))
		defer offered.Close()
		expect(t, cell, cell.command(sandbox.Shell, `TRESTLE_CALL=shell curl -s $OUT`), "ok ", 0)
		expect(t, cell, cell.command(sandbox.Agent, `TRESTLE_CALL=agent curl -s $OUT`), "ok ", 0)
		const inThread = `exec node -e 'new worker_threads.Worker("fetch(\"http://\" + process.env.OUT)", { eval: true })'`
		expect(t, cell, cell.command(sandbox.Shell, inThread), "", 0)
		expect(t, cell, cell.command(sandbox.Program, inThread), "", 0)
		expect(t, cell, cell.command(sandbox.Program, fmt.Sprintf(`
			curl -s $OUT
			TRESTLE_CALL=direct curl -s $OUT
			TRESTLE_CALL=cleared bash -c 'env -i curl -s $OUT; true'
			TRESTLE_CALL=outer bash -c 'TRESTLE_CALL=inner curl -s $OUT; true'
			TRESTLE_CALL=orphan setsid -f curl -s $OUT | cat
			TRESTLE_CALL=own curl -s 127.0.0.1:%d
			TRESTLE_CALL=itself node -e 'const s = net.createServer(() => process.exit()).listen(0, "127.0.0.1", () => net.connect(s.address().port, "127.0.0.1"))'
			TRESTLE_CALL=offered bash -c ': <>/dev/tcp/127.0.0.1/%d'
			TRESTLE_CALL=datagram bash -c ': <>/dev/udp/127.0.0.1/${OUT#*:}'
			TRESTLE_CALL=refused node -e 'const s = net.createServer().listen(0, "127.0.0.1", () => {
				const { port } = s.address();
				s.close(() => net.connect(port, "127.0.0.1").on("error", (e) => process.stdout.write(e.code)));
			})'`, own, offered.Addr().(*net.TCPAddr).Port)), "ok ok ok ok ok own ECONNREFUSED", 0)

		mu.Lock()
		defer mu.Unlock()
		var want []string
		for _, value := range []string{"shell", "", "direct", "cleared", "inner", "orphan"} {
			want = append(want, value+" "+cell.outside+" false")
		}
		want = append(want, fmt.Sprintf("own 127.0.0.1:%d true", own))
		if !slices.Equal(reports, want) {
			t.Errorf("reports = %q, want %q", reports, want)
		}
	})
}

func TestWatchConnectsHoldsOnlyTheReportedConnect(t *testing.T) {
	inBothNetworks(t, func(t *testing.T, cell watched) {
		stdin, feed := pipe(t)
		cmd := cell.command(sandbox.Program, `read; TRESTLE_CALL=slow curl -s $OUT & read; TRESTLE_CALL=quick curl -s $OUT; curl -s $OUT; echo ready; wait`)
		cmd.Stdin = stdin
		p, out := start(t, cell, cmd)
		// The program has started already, as one from the pool has.
		held, release := make(chan struct{}), make(chan struct{})
		cell.WatchConnects(func(to sandbox.Connect) {
			if to.Mark == "slow" {
				close(held)
				<-release
			}
		})
		must(feed.WriteString("\n"))
		<-held
		must(feed.WriteString("\n"))
		if line, err := bufio.NewReader(out).ReadString('\n'); line != "ok ok ready\n" {
			t.Errorf("while one connect was held, the program wrote %q, %v", line, err)
		}
		close(release)
		finish(t, p, out, "ok ", 0)
	})
}

func TestOnlyBubblewrapWatchesConnects(t *testing.T) {
	cell, _ := open(t, sandbox.Config{Kind: sandbox.None})
	if cell.WatchConnects(func(sandbox.Connect) {}) {
		t.Error("WatchConnects() = true")
	}
}

func TestPortsAreThoseOfTheCellsOwnServers(t *testing.T) {
	inBothNetworks(t, func(t *testing.T, cell watched) {
		_, out := start(t, cell, cell.command(sandbox.Program, `exec 3<>/dev/tcp/${OUT/://}; echo ready; sleep 300`))
		awaitReady(t, out)
		if ports := cell.Ports(); len(ports) != 0 {
			t.Errorf("Ports() = %v in a cell that has only connected", ports)
		}
		// Node takes "" for every address, by IPv6 if the kernel has that.
		want := []uint16{serveInside(t, cell, "127.0.0.1"), serveInside(t, cell, "")}
		slices.Sort(want)
		if ports := cell.Ports(); !slices.Equal(ports, want) {
			t.Errorf("Ports() = %v, want %v", ports, want)
		}
	})
}

// serveInside starts a server as a Shell command, and returns its port.
func serveInside(t *testing.T, cell watched, host string) (port uint16) {
	t.Helper()
	const server = `const s = http.createServer((_, r) => r.end("own ")).listen(0, "HOST", () => console.log("%d", s.address().port))`
	_, out := start(t, cell, cell.command(sandbox.Shell, "node -e '"+strings.Replace(server, "HOST", host, 1)+"'"))
	must(fmt.Fscanln(out, &port))
	return port
}
