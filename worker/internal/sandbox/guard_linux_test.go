package sandbox_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// roleWay admits the test's loopback servers, each to some roles, and dials nothing else. The run's own are open to all but agents, who need no way to them.
type roleWay map[uint16][]sandbox.Role

func (w roleWay) Admits(role sandbox.Role, host string, port uint16) bool {
	allowed, known := w[port]
	return host == "127.0.0.1" && (slices.Contains(allowed, role) || !known && role != sandbox.Agent)
}

func (roleWay) Leave(_ context.Context, _ sandbox.Role, _ string, port uint16) (net.Conn, error) {
	return net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
}

func greeter(t *testing.T, text string) (port uint16, visits *atomic.Int32) {
	listener, visits := must(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int32)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			visits.Add(1)
			fmt.Fprintln(conn, text)
			conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).AddrPort().Port(), visits
}

func hear(port any) string {
	return fmt.Sprintf("{ head -1 </dev/tcp/127.0.0.1/%v || echo refused; } 2>/dev/null", port)
}

// racer connects many times while another thread keeps swapping the port, and then tries the ways around connect().
const racer = `
import ctypes, socket, struct, sys, threading
sys.setswitchinterval(1e-6)
open_port, closed_port = map(int, sys.argv[1:])
libc, address = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("=H", socket.AF_INET) + bytes([0, 0, 127, 0, 0, 1]), 16)
def swap():
    while True:
        for port in (open_port, 0, closed_port):
            address[2:4] = struct.pack("!H", port)
threading.Thread(target=swap, daemon=True).start()
for _ in range(300):
    with socket.socket() as s:
        libc.connect(s.fileno(), address, 16)
for attempt in (lambda: socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ("127.0.0.1", closed_port)), lambda: socket.socket(proto=262).connect(("127.0.0.1", closed_port))):
    try:
        attempt()
    except OSError:
        print("refused")
`

func TestEachRoleIsHeldToItsWayOnTheHostsNetwork(t *testing.T) {
	for _, kind := range []string{sandbox.Bubblewrap, sandbox.Landlock} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			everyones, _ := greeter(t, "public")
			programs, _ := greeter(t, "private")
			nobodys, strays := greeter(t, "metadata")
			cell, dirs := open(t, sandbox.Config{Kind: kind})
			cell.Route(roleWay{everyones: {sandbox.Program, sandbox.Shell, sandbox.Agent}, programs: {sandbox.Program, sandbox.Shell}, nobodys: nil}, nil)
			all := strings.Join([]string{hear(everyones), hear(programs), hear(nobodys)}, "; ")
			expect(t, cell, script(sandbox.Program, all), "public\nprivate\nrefused\n", 0)
			expect(t, cell, script(sandbox.Shell, all), "public\nprivate\nrefused\n", 0)
			expect(t, cell, script(sandbox.Agent, all), "public\nrefused\nrefused\n", 0)

			put(t, dirs.Workspace+"/racer.py", racer)
			for _, role := range []sandbox.Role{sandbox.Shell, sandbox.Agent} {
				expect(t, cell, script(role, fmt.Sprint("python3 racer.py ", everyones, " ", nobodys)), "refused\nrefused\n", 0)
			}
			if strays.Load() > 0 {
				t.Errorf("%d connections got past the guard", strays.Load())
			}
			testOwnServers(t, cell)
			testListeners(t, cell)
		})
	}
}

// testOwnServers has each role, and the worker, reach a server that a shell or an agent has started.
func testOwnServers(t *testing.T, cell sandbox.Cell) {
	t.Helper()
	for _, owner := range []sandbox.Role{sandbox.Shell, sandbox.Agent} {
		_, out := start(t, cell, script(owner, `python3 -uc '
import socket
s = socket.create_server(("127.0.0.1", 0))
print(s.getsockname()[1])
while True: s.accept()[0].sendall(b"own\n")'`))
		var port uint16
		must(fmt.Fscanln(out, &port))
		for _, role := range roles {
			expect(t, cell, script(role, hear(port)), "own\n", 0)
		}
		conn := must(cell.DialOwn(t.Context(), netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port)))
		if got := string(must(io.ReadAll(conn))); got != "own\n" {
			t.Errorf("DialOwn got %q", got)
		}
		conn.Close()
	}
}

func TestAnAgentCannotTakeAPortFromTheHost(t *testing.T) {
	port, _ := greeter(t, "the host's")
	cell, _ := open(t, sandbox.Config{Kind: sandbox.Bubblewrap})
	cell.Route(roleWay{port: {sandbox.Shell}}, nil)
	_, out := start(t, cell, script(sandbox.Agent, fmt.Sprintf(`python3 -uc '
import socket
s = socket.create_server(("127.0.0.1", %d))
print("ready")
while True: s.accept()[0].sendall(b"the agent\n")'`, port)))
	awaitReady(t, out)
	expect(t, cell, script(sandbox.Shell, hear(port)), "the host's\n", 0)
	expect(t, cell, script(sandbox.Agent, hear(port)+"; tail -n+2 /proc/net/route"), "the agent\n", 0)
}
