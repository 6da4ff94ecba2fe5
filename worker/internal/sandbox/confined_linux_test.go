package sandbox_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func TestConfinedByBubblewrap(t *testing.T) { testConfined(t, sandbox.Bubblewrap) }
func TestConfinedByLandlock(t *testing.T)   { testConfined(t, sandbox.Landlock) }

func TestTheOldestLandlock(t *testing.T) {
	sandbox.PretendLandlock(t, 3)
	testConfined(t, sandbox.Landlock)
	sandbox.PretendLandlock(t, 2)
	if _, err := sandbox.New(t.Context(), sandbox.Config{Kind: sandbox.Landlock}); !fault.Is(err, fault.Unavailable) {
		t.Errorf("New() error = %v", err)
	}
}

// Root repeats the suite as nobody, and anybody else as the root of a user namespace.
func TestAsTheOtherKindOfUser(t *testing.T) {
	dir := must(os.MkdirTemp("", "suite-")) //nolint:usetesting // The other user could not enter that one.
	defer os.RemoveAll(dir)
	// Copies, since the other user may not reach the checkout.
	bwrap := must(filepath.EvalSymlinks(must(exec.LookPath("bwrap"))))
	prepare := `mkdir bin lib; cp "$1" "$2" bin; mv "bin/${1##*/}" bin/suite; cp "${2%/*}"/../lib/libcap.so* lib 2>/dev/null; chmod -R a+rX .`
	copying := exec.CommandContext(t.Context(), "sh", "-c", prepare, "sh", must(os.Executable()), bwrap)
	copying.Dir = dir
	must(copying.Output())

	cmd := exec.CommandContext(t.Context(), dir+"/bin/suite", "-test.run=TestConfinedBy|TestTheOldest|IsolatedCell", "-test.v")
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + "/bin:" + os.Getenv("PATH")}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	} else {
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}}
	}
	if out, err := cmd.CombinedOutput(); err != nil || strings.Count(string(out), "\n--- PASS") != 5 {
		t.Errorf("%v\n%s", err, out)
	}
}

func testConfined(t *testing.T, kind string) {
	config := sandbox.Config{Kind: kind}
	testContract(t, config)
	testLimits(t, kind)

	t.Run("files", func(t *testing.T) {
		host := t.TempDir()
		for _, name := range []string{"private", "tools/tool", "tools/key", "tools/data/rows", "tools/data/node/bin"} {
			put(t, filepath.Join(host, name), name+"\n")
		}
		for link, target := range map[string]string{"link": "tools", "tools/out": "../private"} {
			if err := os.Symlink(target, filepath.Join(host, link)); err != nil {
				t.Fatal(err)
			}
		}
		_, other := open(t, config)
		put(t, other.Workspace+"/theirs", "theirs\n")
		cell, _ := open(t, sandbox.Config{
			Kind:     kind,
			ReadOnly: []string{host + "/link", host + "/tools/data/node"},
			Hide:     []string{host + "/tools/data", host + "/tools/key", host + "/absent"},
		})
		for _, role := range roles {
			cmd := script(role, `exec 2>/dev/null; cd "$H"
				cat private {tools,link}/{tool,out,key,data/rows} tools/data/node/bin "$OTHER/theirs" /etc/shadow
				for dir in H PROGRAM OTHER WORKSPACE TEMP; do echo >"${!dir}/new" && echo wrote $dir; done
				echo >tools/data/new || echo >tools/tool || ln tools/tool "$WORKSPACE/linked" || perl -e 'truncate "tools/tool", 0'
				cat tools/tool <(echo piped) >/dev/stdout`)
			inside := cell.Inside()
			cmd.Env = append(cmd.Env, "H="+host, "OTHER="+other.Workspace, "PROGRAM="+inside.Program, "WORKSPACE="+inside.Workspace, "TEMP="+inside.Temp)
			expect(t, cell, cmd, "tools/tool\ntools/tool\ntools/data/node/bin\nwrote WORKSPACE\nwrote TEMP\ntools/tool\npiped\n", 0)
		}
	})
	t.Run("root has no powers", func(t *testing.T) {
		cell, _ := open(t, config)
		for _, role := range roles {
			expect(t, cell, script(role, `exec 2>/dev/null; rm -f f; echo x >f; chmod 0 f; cat f || echo refused`), "refused\n", 0)
		}
	})
	t.Run("a role cannot read or signal another's processes, or the worker", func(t *testing.T) {
		cell, _ := open(t, config)
		for _, role := range []sandbox.Role{sandbox.Program, sandbox.Shell} {
			cmd := script(role, `echo $$ >>pids; echo ready; sleep 300; true`)
			cmd.Env, cmd.Args = append(cmd.Env, "MARK=1"), append(cmd.Args, "MARK")
			_, out := start(t, cell, cmd)
			awaitReady(t, out)
		}
		look := fmt.Sprintf(`exec 2>/dev/null; for pid in $(cat pids) %d; do cat /proc/$pid/{environ,cmdline}; done | grep -ac 'M[A]RK\|OF_[T]HE\|-[t]est[.]'`, os.Getpid())
		expect(t, cell, script(sandbox.Agent, look), "0\n", 1)
		if kind == sandbox.Bubblewrap || sandbox.ScopesSignals() {
			expect(t, cell, script(sandbox.Agent, fmt.Sprintf(`kill -0 %d 2>/dev/null`, os.Getpid())), "", 1)
		}
	})
	t.Run("a command that kills its supervisor leaves nothing behind", func(t *testing.T) {
		cell, _ := open(t, config)
		_, out := start(t, cell, script(sandbox.Agent, `until test -e go; do sleep 0.01; done; kill -KILL $PPID; `+stubborn))
		expect(t, cell, script(sandbox.Shell, "touch go"), "", 0)
		awaitReady(t, out)
		if err := cell.Close(); err != nil {
			t.Fatal(err)
		}
		must(io.ReadAll(out))
	})
	t.Run("the host's sockets are out of reach", func(t *testing.T) {
		dir := must(os.MkdirTemp("", "s")) //nolint:usetesting // That path is too long for a socket.
		defer os.RemoveAll(dir)
		listener := must(net.Listen("unix", dir+"/agent"))
		defer listener.Close()
		cell, _ := open(t, config)
		cmd := script(sandbox.Agent, `perl -MSocket -e 'print socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, sockaddr_un($ARGV[0])) ? "in" : "out"' `+dir+"/agent")
		expect(t, cell, cmd, "out", 0)
		unconfined, _ := open(t, sandbox.Config{Kind: sandbox.None})
		expect(t, unconfined, cmd, "in", 0)
	})
}

func testLimits(t *testing.T, kind string) {
	config := sandbox.Config{Kind: kind, Limits: sandbox.Limits{Memory: 512 << 20, File: 1 << 20}}
	t.Run("memory and files are limited", func(t *testing.T) {
		cell, _ := open(t, config)
		for _, role := range roles {
			expect(t, cell, script(role, `exec 2>/dev/null; ulimit -d unlimited; ulimit -f unlimited; ulimit -Hc
				for size in 100M 600M; do dd if=/dev/zero of=/dev/null bs=$size count=1 && echo $size; done
				head -c 2M /dev/zero >big; wc -c <big`), "0\n100M\n1048576\n", 0)
		}
	})
	t.Run("processes are limited, or left to the watchdog", func(t *testing.T) {
		config.Limits.Processes = 64
		if kind != sandbox.Bubblewrap || os.Geteuid() == 0 {
			if left := config.Limits.Uncounted(kind); left != 64 {
				t.Errorf("Uncounted() = %d", left)
			}
			return
		}
		cell, _ := open(t, config)
		for _, role := range roles { // Each leaves its processes running, and takes none from the next.
			expect(t, cell, script(role, `perl -e 'while ($n < 200 and defined($pid = fork)) { $n++; $pid or close STDOUT, close STDERR, sleep 300 }
				print $n > 32 && $n < 64 ? "stopped" : $n'`), "stopped", 0)
		}
	})
}

func TestNodeRunsWhereverItLies(t *testing.T) {
	node := must(filepath.EvalSymlinks(must(exec.LookPath("node"))))
	for _, kind := range []string{sandbox.Bubblewrap, sandbox.Landlock} {
		cell, _ := open(t, sandbox.Config{Kind: kind, ReadOnly: []string{filepath.Dir(filepath.Dir(node))}, Limits: sandbox.Limits{Memory: 512 << 20}})
		const program = `require("dns").lookup("localhost", (err) => console.log(err, process.cwd(), require("child_process").execSync("echo child").length))`
		expect(t, cell, sandbox.Command{Args: []string{node, "-e", program}}, "null "+cell.Inside().Workspace+" 6\n", 0)
	}
}
