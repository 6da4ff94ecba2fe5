package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// ledger is an outside service that answers each request with its number.
// A path that begins with /status/N gets that status once, and /drip a body in two parts.
type ledger struct {
	URL string

	mu   sync.Mutex
	seen []string
}

func newLedger(t *testing.T) *ledger {
	l := new(ledger)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		line := strings.TrimSpace(r.Method + " " + r.URL.Path + " " + string(body))
		first := !strings.Contains(l.lines(), line)
		l.mu.Lock()
		l.seen = append(l.seen, line)
		number := len(l.seen)
		l.mu.Unlock()
		if status, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/status/")); err == nil && first {
			w.WriteHeader(status)
		}
		fmt.Fprint(w, number)
		if r.URL.Path == "/drip" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	l.URL = server.URL
	return l
}

func (l *ledger) lines() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.seen, "; ")
}

// body is resumable with more in scope: the ledger's URL, get() and post(), cp for
// node:child_process, and same(value), which throws if an earlier attempt had another.
func (l *ledger) body(body string) string {
	return resumable(`const URL = "` + l.URL + `", cp = await import("node:child_process"); ` +
		`const get = async (path, init) => (await fetch(URL + path, init)).text(), post = (path, body, more) => get(path, { method: "POST", body, ...more }); ` +
		`let checks = 0; const same = async (value) => { const now = JSON.stringify(value), first = await step("same " + ++checks, () => now); ` +
		`if (now !== first) throw new Error(now + " was " + first); return true; }; ` + body)
}

func TestPlainCodeRunsOnce(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		for name, test := range map[string]struct{ body, want, seen, notices string }{
			"requests": {body: `
				const http = await import("node:http");
				const viaHttp = await new Promise((done) => http.request(URL + "/b", { method: "PUT" }, async (r) => done((await r.toArray()).join())).end("y"));
				const got = [viaHttp, await post("/a", "x"), await post("/a", "x"), await get("/c")];
				crash();
				return got;`, want: `["1","2","3","4"]`, seen: "PUT /b y; POST /a x; POST /a x; GET /c"},
			"a long row of requests, with other work among them": {body: `
				const got = [];
				for (let i = 0; i < 40; i++) {
					got.push(await get("/r"), Math.random());
					if (i === 11) got.push(await Promise.all([post("/r"), pause(1).then(Date.now)]));
					if (i === 20) await shell("echo made > file");
					if (i === 30 && context.attempt === 2) await get("/new");
					got.push(cat("file"));
				}
				await same(got); crash();
				return got.filter((value) => value === "made\n").length;`,
				want: "20", seen: strings.Repeat("GET /r; ", 12) + "POST /r; " + strings.Repeat("GET /r; ", 28) + "GET /new"},
			"a stream that the program cancels": {body: `
				const reader = (await fetch(URL + "/drip", { method: "POST" })).body.getReader();
				const first = Buffer.from((await reader.read()).value).toString();
				const next = await Promise.race([reader.read(), pause(30).then(() => "nothing")]);
				await reader.cancel(); await post("/after"); crash();
				return [first, next];`, want: `["1","nothing"]`, seen: "POST /drip; POST /after"},
			"commands, with their files": {body: `
				const { promisify } = await import("node:util"), dir = fs.mkdtempSync(process.env.TMPDIR + "/clone-");
				fs.appendFileSync("log", "a");
				const got = [
					(await shell("echo -n b >> log; echo $RANDOM | tee " + dir + "/f")).stdout, cp.execSync("echo -n c >> log; echo $RANDOM").toString(),
					(await promisify(cp.exec)("echo -n d >> log; date +%N")).stdout, cp.spawnSync("sh", ["-c", "cat; date +%N"], { input: "in", encoding: "utf8" }).stdout,
					await promisify(cp.execFile)("sh", ["-c", "date +%N >&2; exit 3"]).catch((e) => [e.code, e.stderr]),
					await promisify(cp.execFile)("no-such-file").catch((e) => e.code),
				];
				try { cp.execFileSync("sh", ["-c", "date +%N; exit 4"]); } catch (e) { got.push(e.status, e.stdout.toString()); }
				fs.appendFileSync("log", "e");
				await same(got); crash();
				return [cat("log"), cat(dir + "/f") === got[0], got[4][0], got[5], got[6]];`, want: `["abcde",true,3,"ENOENT",4]`},
			"the clock and randomness": {body: `
				const { randomBytes, randomInt, randomUUID } = await import("node:crypto");
				const draw = () => [Date.now(), new Date(), Date(), performance.now(), process.hrtime(), Math.random(), randomBytes(8), randomInt(1e9),
					randomUUID(), crypto.randomUUID(), crypto.getRandomValues(new Uint8Array(4)).join()];
				const got = [draw(), await pause(5).then(draw), await parallel([draw, draw])];
				for (const until = Date.now() + 20; Date.now() < until;);
				await same([got, draw(), await usage.get()]); crash();
				return new Set(got.flat(2).filter((value) => typeof value === "string" && value.length === 36)).size;`, want: `8`},
			"timers keep their order, and do not wait again": {body: `
				const realNow = () => fresh(Date.now), order = [], began = await realNow();
				for (const name of "abc") setTimeout(() => order.push(name));
				let ticks = 0; const ticker = setInterval(() => ticks++, 20);
				await pause(1000); clearInterval(ticker);
				const waited = await realNow() - began >= 1000;
				await same(ticks); crash();
				return [order.join(""), waited];`, want: `["abc",false]`},
			"tasks that work on files side by side keep their random values": {body: `
				const { gzip } = await import("node:zlib"), { promisify } = await import("node:util"), { once } = await import("node:events");
				// Each attempt makes another task the slowest.
				const size = (i) => (context.attempt === 1 ? i : 5 - i) * 100_000;
				const tasks = (work) => Promise.all([0, 1, 2, 3, 4, 5].map(async (i) => { await work(i); return crypto.randomUUID(); }));
				await same([
					await tasks(async (i) => { await fs.promises.writeFile("f" + i, Buffer.alloc(size(i))); await promisify(gzip)(await promisify(fs.readFile)("f" + i)); }),
					await tasks((i) => once(cp.spawn("sleep", [String(size(i) / 5e6)]), "exit")),
				]);
				crash();
				return true;`, want: `true`},
			"processes that the program waits for": {body: `
				const { once } = await import("node:events"), { setInterval: every } = await import("node:timers/promises");
				cp.spawn("sh", ["-c", "sleep 0.2; touch ready; exec sleep 60"]);
				await pause(1500);
				if (context.attempt === 2 && !fs.existsSync("ready")) return "too soon";
				const followed = cp.exec("echo up; exec sleep 60");
				await once(followed.stdout, "data");
				await post("/up", crypto.randomUUID().length);
				followed.kill(); await once(followed, "close");
				const fd = fs.openSync("out", "w");
				fs.writeSync(fd, "a"); cp.execSync("printf b", { stdio: ["ignore", fd, fd] }); fs.writeSync(fd, "c");
				for await (const _ of every(5)) break;
				await step("stored", () => {}); crash();
				return cat("out");`, want: `"abc"`, seen: "POST /up 36"},
			"fresh() runs in every attempt, and a step is one unit": {body: `
				const token = await fresh(() => post("/token"));
				await step("unit", () => post("/unit"));
				await post("/use", "", { headers: { authorization: token } }); crash();
				return token;`, want: `"4"`, seen: "POST /token; POST /unit; POST /use; POST /token"},
			"a server of the run's own": {body: `
				fs.writeFileSync("server.cjs", 'let n = 0; setTimeout(() => require("http").createServer((q, r) => r.end("" + ++n)).listen(process.argv[2]), 300);');
				const net = await import("node:net");
				const port = await step("port", () => new Promise((done) => { const s = net.createServer().listen(0, () => { done(s.address().port); s.close(); }); }));
				await shell("node server.cjs " + port + " > server.log 2>&1 &");
				const count = async () => (await fetch("http://localhost:" + port, { method: "POST" })).text();
				while (!await count().catch(() => false)) await pause(50);
				await step("stored", () => {}); crash();
				return count();`, want: `"2"`, notices: "RUNS_ANEW This runs again, as the program needs a process"},
			"commands that fill a server of the run's own": {body: `
				const http = await import("node:http"), { promisify } = await import("node:util"), heard = [], log = fs.openSync("log", "a");
				const server = http.createServer((q, r) => { fs.writeSync(log, String(context.attempt)); r.end(heard.push(q.url) + " in " + context.attempt); });
				const port = await step("port", () => new Promise((done) => { const s = http.createServer().listen(0, () => { done(s.address().port); s.close(); }); }));
				await new Promise((up) => server.listen(port, up));
				const own = "curl -s localhost:" + port;
				const got = [(await shell(own + "/a")).stdout, (await promisify(cp.exec)(own + "/b")).stdout];
				const itsOwn = cat("log");
				await shell(own + "/e > result");
				await shell(own + "/c; curl -s -d x " + URL + "/outside");
				await shell(own + "/d", { effects: "write" });
				crash();
				return [got, heard, itsOwn, cat("result")];`, want: `[["1 in 1","2 in 1"],["/a","/b"],"22","3 in 1"]`, seen: "POST /outside x",
				notices: `(?s)RUNS_ANEW This runs again, as it connected only.*RUNS_ANEW(.*This is not repeated){3}`},
			"a server that was stopped gives way to the next": {body: `
				fs.writeFileSync("server.cjs", 'require("http").createServer((q, r) => r.end(process.argv[2])).listen(process.argv[3]);');
				const net = await import("node:net");
				const port = await step("port", () => new Promise((done) => { const s = net.createServer().listen(0, () => { done(s.address().port); s.close(); }); }));
				const serve = async (name) => {
					await shell("setsid node server.cjs " + name + " " + port + " >/dev/null 2>&1 & echo $! > pid");
					return (await shell("until curl -s localhost:" + port + "; do sleep 0.02; done")).stdout;
				};
				const stop = () => shell("kill $(cat pid); while kill -0 $(cat pid); do sleep 0.02; done");
				const got = [await serve("v1"), await stop().then(() => serve("v2")), await (await fetch("http://localhost:" + port)).text()];
				await stop(); crash();
				return [...got, await serve("v3")];`, want: `["v1","v2","v2","v3"]`},
			"make finds its work done": {body: `
				fs.writeFileSync("in", "x");
				const make = () => shell("[ out -nt in ] || { sleep 0.02; curl -s -d x " + URL + "/made > out; }");
				await make(); crash(); await make();
				return cat("out");`, want: `"1"`, seen: "POST /made x"},
			"a read, an idempotent request and a command that are cut off": {body: `
				const head = (init) => fetch(URL + "/drip", init).then((r) => r.status);
				const got = [await head(), await head({ method: "POST", headers: { "Idempotency-Key": "k" } })];
				if (context.attempt === 1) setInterval(() => fs.existsSync("started") && crash(), 10);
				await shell("touch started; [ -e second ] || sleep 60", fs.writeFileSync(context.attempt === 1 ? "first" : "second", ""));
				return got;`, want: `[200,200]`, seen: "GET /drip; POST /drip; GET /drip; POST /drip", notices: `(?s)CALL_CUT_OFF.*GET.*CALL_CUT_OFF.*POST.*CALL_CUT_OFF.*touch started`},
			"a replayed IV encrypts nothing new": {body: `
				const { createCipheriv, randomBytes } = await import("node:crypto");
				const seal = (text) => createCipheriv("aes-256-gcm", Buffer.alloc(32), randomBytes(12)).update(text, "utf8", "hex");
				const steady = seal("steady");
				let refused; try { seal("attempt " + context.attempt); } catch (e) { refused = e.data.hint.includes("fresh()"); }
				await fresh(() => seal("attempt " + context.attempt));
				await same(steady); crash();
				return refused;`, want: `true`},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				l := newLedger(t)
				p := c.play(t, job{body: l.body(test.body)}).returned(test.want)
				equal(t, "attempts", p.run.GetAttempt(), 2)
				equal(t, "what the service saw", l.lines(), test.seen)
				matches(t, p.notices(), test.notices)
			})
		}
		t.Run("a tool that was cut off writes once beside another branch's checkpoint", func(t *testing.T) {
			l := newLedger(t)
			c.play(t, job{model: cast{"note": {fakemodel.Call("note", "{}")}}.answer, body: l.body(`
				let stored; const commanded = new Promise((done) => stored = done);
				const note = async () => { await post("/note"); fs.appendFileSync("notes", "x"); await commanded; crash(); };
				await parallel([() => agent("note", { tools: [tool("note", note)] }), () => shell("until [ -e notes ]; do sleep 0.01; done").then(stored)]);
				return cat("notes");`)}).returned(`"x"`)
			equal(t, "what the service saw", l.lines(), "POST /note")
		})
		t.Run("an inline tool meets the same world, and lines are logged once", func(t *testing.T) {
			l := newLedger(t)
			p := c.play(t, job{model: cast{"refund": {fakemodel.Call("refund", "{}")}}.answer, body: l.body(`
				const refunds = [];
				console.log("began at", Date.now()); console.log("attempt", context.attempt);
				await agent("refund", { tools: [tool("refund", async () => refunds.push(await post("/refund?card=4242", "it")))] });
				crash();
				return refunds;`)}).returned(`["1"]`).paidFor(2)
			equal(t, "what the service saw", l.lines(), "POST /refund it")
			matches(t, p.log(), `^began at \d+\nattempt 1\nattempt 2\n$`)
			var logged []string
			for _, e := range p.events {
				if r := e.GetRequest(); r != nil {
					logged = append(logged, fmt.Sprint(r.GetMethod(), " ", r.GetHost(), r.GetPath(), " ", r.GetStatus(), " ", r.GetReplayed()))
				}
			}
			request := "POST " + strings.TrimPrefix(l.URL, "http://") + "/refund 200 "
			equal(t, "requests in the log", strings.Join(logged, "; "), request+"false; "+request+"true")
		})
	})
}

func TestAPersonSettlesDoubts(t *testing.T) {
	const cutOffPost = `const response = await fetch(URL + "/drip", { method: "POST", signal: AbortSignal.timeout(60_000) }); crash(); return response.status;`
	const divergent = `await post("/pay", "in attempt " + context.attempt, { signal: AbortSignal.timeout(1500) });
		const id = Math.random(), first = await step("id", () => id); crash(); return id === first;`
	onDev(t, func(t *testing.T, c *client) {
		for name, test := range map[string]struct{ descriptor, body, key, asks, answer, want, seen string }{
			"a POST is sent again": {body: cutOffPost, key: "outcome-unknown", asks: `POST 127.0.0.1:\d+/drip`, answer: "retry", want: "200", seen: "POST /drip; POST /drip"},
			"or fails the run":     {body: cutOffPost, key: "outcome-unknown", answer: "fail", seen: "POST /drip"},
			"a repeatable host":    {descriptor: `"repeatable": ["127.0.0.1"],`, body: cutOffPost, want: "200", seen: "POST /drip; POST /drip"},
			"a step that writes": {body: `return step("charge", async () => { await post("/charge"); crash(); }, { effects: "write" });`,
				key: "outcome-unknown", asks: `step\("charge"\)`, answer: "fail", seen: "POST /charge"},
			"another POST goes on": {body: divergent, key: "diverged", asks: `POST 127.0.0.1:\d+/pay, which it did in an earlier attempt with other contents`, answer: "continue",
				want: "false", seen: "POST /pay in attempt 1; POST /pay in attempt 2"},
			"a background process that passes a write on": {body: `
				fs.writeFileSync("tunnel.cjs", 'const net = require("net"), s = net.createServer((c) => c.pipe(net.connect(process.argv[2], "127.0.0.1")).pipe(c));' +
					's.listen(0, () => console.log(String(s.address().port)));');
				await shell("node tunnel.cjs " + URL.split(":")[2] + " > port 2>&1 & until [ -s port ]; do sleep 0.02; done");
				await shell("curl -s -d x localhost:$(cat port)/through"); crash(); return true;`,
				key: "not-recorded", asks: `a command's background process that connects to 127.0.0.1`, answer: "retry", want: "true", seen: "POST /through x"},
			"another command": {body: `cp.execSync("echo " + context.attempt); crash();`, key: "diverged", asks: "`echo 2`, where in an earlier attempt it did the command `echo 1`", answer: "fail"},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				c, l := c.client(t), newLedger(t)
				p := c.play(t, job{descriptor: test.descriptor, body: l.body(test.body), meanwhile: func(id string) {
					if test.key != "" {
						matches(t, c.awaitGate(id, test.key).Prompt, test.asks)
						c.ok("respond", id, test.key, "--value", test.answer)
					}
				}})
				if test.answer == "fail" {
					p.failed("OUTCOME_UNKNOWN", "A person chose to fail the run")
				} else {
					p.returned(test.want)
				}
				equal(t, "what the service saw", l.lines(), test.seen)
			})
		}
		t.Run("a writing tool goes on waiting", func(t *testing.T) {
			c, l := c.client(t), newLedger(t)
			crashing := newCheckpoint(t)
			c.play(t, job{model: cast{"pay": {fakemodel.Call("pay", "{}")}}.answer, body: l.body(`
				fresh(() => fetch("` + crashing.URL + `?" + context.attempt)).then(() => crash());
				const pay = async () => { await post("/hold"); await humanInput({ key: "ok", prompt: "Pay?", input: { kind: "text" } }); return post("/pay"); };
				return agent("pay", { tools: [tool("pay", pay, "write")] });`), meanwhile: func(id string) {
				c.awaitGate(id, "ok")
				crashing.Open()
				for receive(t, "the next attempt", crashing.Reached) != "2" {
					continue
				}
				c.ok("respond", id, "ok", "--value", "yes")
			}}).returned(`"saw 2"`)
			equal(t, "what the service saw", l.lines(), "POST /hold; POST /pay")
		})
	})
}

func TestARetryCanEndDifferently(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		failed := c.play(t, job{body: l.body(`
			await get("/early");
			await step("work", () => {});
			await get("/late");
			await post("/order", crypto.randomUUID().length + " characters", { headers: { accept: crypto.randomUUID() } });
			while (!(await fetch(URL + "/status/429", { method: "POST" })).ok) await pause(10 + Math.random());
			try {
				if (!(await fetch(URL + "/status/503", { method: "POST", signal: AbortSignal.timeout(60_000) })).ok) throw new Error("down");
			} catch (error) {
				await post("/failed");
				throw error;
			}
			return "done";`)}).failed("PROGRAM_ERROR", "down")
		before := l.lines()
		equal(t, "what the first run sent", before,
			"GET /early; GET /late; POST /order 36 characters; POST /status/429; POST /status/429; POST /status/503; POST /failed")
		retry := decode[run](t, c.ok("runs", "retry", failed.run.GetId(), "--json"))
		equal(t, "the retry's output", string(c.await(retry.ID).Output), `"done"`)
		equal(t, "what the retry sent", strings.TrimPrefix(l.lines(), before), "; GET /late; POST /status/503")
	})
}

func TestARetriedCommandFindsTheServerThatWasStoppedAfterIt(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		l := newLedger(t)
		failed := c.play(t, job{body: l.body(`
			await shell("node -e 'http.createServer((q, r) => r.end()).listen(0, function () { console.log(String(this.address().port)); })' > port & " +
				"echo $! > pid; until [ -s port ]; do sleep 0.02; done");
			const test = await shell("curl -s localhost:$(cat port) && curl -sf " + URL + "/status/500");
			await shell("kill $(cat pid); while kill -0 $(cat pid); do sleep 0.02; done");
			await shell("true");
			if (test.exitCode !== 0) throw new Error("the test exited with " + test.exitCode);
			return "passed";`)}).failed("PROGRAM_ERROR", "exited with 22")
		retry := decode[run](t, c.ok("runs", "retry", failed.run.GetId(), "--json"))
		equal(t, "the retry's output", string(c.await(retry.ID).Output), `"passed"`)
	})
}
