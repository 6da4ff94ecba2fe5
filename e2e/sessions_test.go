package e2e

import (
	"bytes"
	"fmt"
	"image/png"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

// screens returns the command lines, by process, of the site's browsers and desktops.
func (s *site) screens() map[int]string {
	found := map[int]string{}
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range all {
		line, _ := os.ReadFile(dir + "/cmdline")
		if pid, _ := strconv.Atoi(filepath.Base(dir)); bytes.Contains(line, []byte(s.dir)) && bytes.Contains(line, []byte("/session-")) {
			found[pid] = string(line)
		}
	}
	return found
}

func (s *site) profiles() []string {
	dev, _ := filepath.Glob(s.dir + "/work/*/session-*")
	replicas, _ := filepath.Glob(s.dir + "/computer-*/tmp/*/*/session-*")
	return append(dev, replicas...)
}

// killScreens kills those of the site's own browser processes that match, and waits until they are dead.
func (s *site) killScreens(t *testing.T, match func(line string) bool) {
	victims := s.screens()
	maps.DeleteFunc(victims, func(_ int, line string) bool { return !match(line) })
	if len(victims) == 0 {
		t.Fatal("no process matches")
	}
	for pid := range victims {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended by itself.
	}
	for pid := range victims {
		eventually(t, "a killed process is reaped", func() bool { return syscall.Kill(pid, 0) != nil })
	}
}

func isRenderer(line string) bool { return strings.Contains(line, "--type=renderer") }

type openSession struct{ ID, Replica string }

func (c *client) sessions(run string) []openSession {
	return decode[[]openSession](c.t, c.ok("sessions", "list", run, "--json"))
}

func (c *client) replica(address string) *mesh.Process {
	replicas := c.Mesh.Processes("computer")
	return replicas[slices.IndexFunc(replicas, func(p *mesh.Process) bool { return p.Addr == address })]
}

// parked starts a program, and returns once that has called wait().
func (c *client) parked(body string) (run string, resume func() string) {
	c.t.Helper()
	run = c.start(newPkg(c.t, "", `export default async (_, { attempt }) => {`+importComputer+`
		const wait = () => humanInput({ key: "go", prompt: "?", input: { kind: "text" } });`+body+`}`).Dir)
	c.awaitGate(run, "go")
	return run, func() string {
		c.ok("respond", run, "go", "--value", "on")
		ended := c.await(run)
		return string(ended.Output) + ended.Error.Message
	}
}

// One site serves all of these, as each would take longer to start one than to run.
func TestSessionsEndClearly(t *testing.T) {
	bothModesOwn(t, map[string]string{
		"TRESTLE_KEEP_BROWSER": "0", "TRESTLE_MAX_SESSIONS": "2", "TRESTLE_SESSION_WAIT": "2s", "TRESTLE_SESSION_LEASE": "6s", "TRESTLE_PAGE_TIMEOUT": "6s",
	}, func(t *testing.T, shared *client) {
		step := func(name string, test func(t *testing.T, c *client)) {
			t.Run(name, func(t *testing.T) {
				c := shared.client(t)
				test(t, c)
				eventually(t, "no process or profile is left", func() bool { return len(c.screens())+len(c.profiles()) == 0 })
			})
		}
		// What a page does is the same behind any back end.
		pageStep := func(name string, test func(t *testing.T, c *client)) {
			if shared.Mesh == nil {
				step(name, test)
			}
		}
		equal(t, "processes before the first session", len(shared.screens()), 0)

		step("seen and closed from outside, through any replica", func(t *testing.T, c *client) {
			run, resume := c.parked(`const b = await computer.openBrowser({ viewport: { width: 300, height: 200 } });
				await computer.openDesktop(); await wait(); return problem(b.title());`)
			if c.Mesh != nil {
				must(t, c.Mesh.Redis.Flush())
			}
			var open []openSession
			eventually(t, "renewals have brought the leases back", func() bool { open = c.sessions(run); return len(open) == 2 })
			ctx, conn := c.api()
			for i, size := range []string{"(300,200)", "(300,200)", "(1280,800)", "(1280,800)"} {
				screen, err := computerv1.NewComputerServiceClient(conn).GetScreen(ctx, &computerv1.GetScreenRequest{Id: open[i/2].ID})
				must(t, err)
				picture, err := png.Decode(bytes.NewReader(screen.GetPng()))
				must(t, err)
				equal(t, "the screen's size", picture.Bounds().Size().String(), size)
			}
			if c.Mesh != nil {
				key, err := c.Mesh.CreateOrg("other")
				must(t, err)
				other := c.with("TRESTLE_TOKEN", key)
				equal(t, "another org's list", other.ok("sessions", "--json"), "[]")
				for range 2 {
					matches(t, other.fails("sessions", "close", open[0].ID), "no open session")
				}
			}
			matches(t, c.play(t, job{body: importComputer + `return problem(agent("x", { session: { id: "` + open[0].ID + `" } }))`}).run.GetOutputJson(), "SESSION_CLOSED")
			c.ok("sessions", "close", strings.ToLower(open[0].ID))
			equal(t, "profiles", len(c.profiles()), 1)
			matches(t, c.fails("sessions", "close", open[0].ID), "no open session")
			matches(t, resume(), "SESSION_CLOSED .*from outside")
			equal(t, "processes when the run has ended", len(c.screens()), 0)
		})

		step("a full replica is passed over", func(t *testing.T, c *client) {
			want := 2
			if c.Mesh != nil {
				want = 4
			}
			c.play(t, job{body: importComputer + `const open = []; let refusal;
				while (!refusal) await computer.openBrowser().then((b) => open.push(b), (e) => (refusal = e));
				await open[0].close(); await computer.openBrowser();
				return [open.length, refusal.code];`}).returned(fmt.Sprintf(`[%d,%q]`, want, fault.RateLimit))
		})

		pageStep("a page that never loads, or never yields", func(t *testing.T, c *client) {
			url, mux := servePages(t, "/{$}", `<title>Fine</title><img src="/never">`)
			mux.HandleFunc("/never", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
			p := c.play(t, job{input: strconv.Quote(url), body: importComputer + `const b = await computer.openBrowser({ startUrl: input });
				return [await problem(b.navigate(input + "/never")), await problem(b.eval("for (;;);")), await b.title()].join("|");`})
			matches(t, p.run.GetOutputJson(), `^"BROWSER_ERROR the page did not load within 6s.*\|BROWSER_ERROR the page did not answer.*\|Fine"$`)
		})

		pageStep("a crashed page, and a crashed Chromium", func(t *testing.T, c *client) {
			const body = `const b = await computer.openBrowser({ startUrl: "data:text/html,one" }); await wait();
				return [await problem(b.title()), await problem(b.navigate("data:text/html,two")), await problem(b.title())].join("|");`
			run, resume := c.parked(body)
			c.killScreens(t, isRenderer)
			ctx, conn := c.api()
			_, err := computerv1.NewComputerServiceClient(conn).GetScreen(ctx, &computerv1.GetScreenRequest{Id: c.sessions(run)[0].ID})
			matches(t, fmt.Sprint(err), "the page crashed")
			matches(t, resume(), `^"BROWSER_ERROR the page crashed.*\|none\|none"$`)
			_, resume = c.parked(body)
			c.killScreens(t, func(line string) bool {
				return strings.Contains(line, "--remote-debugging-pipe") && !strings.Contains(line, "--type=")
			})
			matches(t, resume(), `^"(SESSION_LOST Chromium crashed[^|]*\|?){3}$`)
		})

		pageStep("a page that crashes during a command", func(t *testing.T, c *client) {
			url, mux := servePages(t, "/{$}", `<title>Fine</title>`, "/stuck", `<script src="/hold"></script>`)
			held := make(chan struct{}, 10)
			mux.HandleFunc("/hold", func(_ http.ResponseWriter, r *http.Request) {
				held <- struct{}{}
				<-r.Context().Done()
			})
			for _, command := range []string{`b.eval("fetch('/hold')")`, `b.navigate(input + "/stuck")`} {
				p := c.play(t, job{input: strconv.Quote(url), body: importComputer + `const b = await computer.openBrowser({ startUrl: input });
					return [await problem(` + command + `), await problem(b.title())].join("|");`,
					meanwhile: func(string) {
						receive(t, "the page's request", held)
						c.killScreens(t, isRenderer)
					}})
				matches(t, p.run.GetOutputJson(), `^"(BROWSER_ERROR the page crashed[^|]*\|?){2}$`)
			}
		})

		step("a killed worker leaves nothing", func(t *testing.T, c *client) {
			run, resume := c.parked(`if (attempt === 1) await Promise.all([computer.openBrowser(), computer.openDesktop()]);
				await wait(); if (attempt > 1) await (await computer.openBrowser()).close(); return attempt;`)
			matches(t, fmt.Sprint(c.screens()), "--type=renderer", "Xvfb", "openbox")
			restart := []func() error{}
			if c.Mesh == nil {
				c.Dev.Kill()
				restart = append(restart, c.Dev.Start)
			} else {
				for _, worker := range c.Mesh.Processes("worker") {
					worker.Kill()
					restart = append(restart, worker.Start)
				}
			}
			eventually(t, "the processes are gone", func() bool { return len(c.screens()) == 0 })
			for _, start := range restart {
				must(t, start())
			}
			equal(t, "sessions", len(c.sessions(run)), 0)
			equal(t, "the attempt that ends the run", resume(), "2")
		})

		if shared.Mesh == nil {
			return
		}
		step("a frozen worker's lease lapses", func(t *testing.T, c *client) {
			run, _ := c.parked(`if (attempt === 1) await computer.openDesktop(); await wait();`)
			signal := func(signal syscall.Signal) {
				for _, worker := range c.Mesh.Processes("worker") {
					must(t, worker.Signal(signal))
				}
			}
			signal(syscall.SIGSTOP)
			eventually(t, "the session is reaped", func() bool { return len(c.profiles())+len(c.sessions(run)) == 0 })
			signal(syscall.SIGCONT)
			c.ok("cancel", run)
		})

		step("a lost replica, and a draining one", func(t *testing.T, c *client) {
			const body = `const b = await computer.openBrowser(); await wait();
				return [await problem(b.title()), await problem(computer.openBrowser())].join("|");`
			run, resume := c.parked(body)
			lost := c.replica(c.sessions(run)[0].Replica)
			lost.Kill()
			matches(t, resume(), `^"SESSION_LOST .*replica that held it.*\|none"$`)
			must(t, lost.Start())

			run, resume = c.parked(body)
			draining := c.replica(c.sessions(run)[0].Replica)
			must(t, draining.Signal(syscall.SIGTERM))
			eventually(t, "the replica drains", func() bool { return strings.Contains(draining.Log(), "draining") })
			equal(t, "a session on a draining replica, and a new one", resume(), `"none|none"`)
			receive(t, "the replica's exit", draining.Exited())
			// A replica clears away what a killed one left, when it is first used.
			must(t, draining.Start())
			// Three need both replicas, and the worker takes a moment to find the one that is back.
			c.play(t, job{body: importComputer + `for (let open = 0; open < 3; )
				await computer.openBrowser().then(() => open++, (e) => { if (e.code !== "RATE_LIMIT") throw e; });
				return 1`}).returned("1")
			c.play(t, job{body: importComputer + `await Promise.all([0, 1, 2].map(() => computer.openBrowser())); return 1`}).returned("1")
		})
	})
}

func TestAMissingChromiumIsNamed(t *testing.T) {
	t.Parallel()
	r := alone(t).with("TRESTLE_CHROMIUM", "/no/chromium").run(newPkg(t, "", `import { computer } from "@trestle/sdk"; export default () => computer.openBrowser()`).Dir)
	matches(t, r.Error.Code+" "+r.Error.Message+" "+r.Error.Hint, `^UNSUPPORTED --chromium is /no/chromium.*apt install chromium`)
}
