package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

const killRounds, killsPerRound = 5, 3

const killedProgram = `
	const at = (point) => fetch(input.url + "/at?" + point);
	await fresh(() => {
		fetch(input.url + "/await-kill").then(() => process.kill(process.pid, "SIGKILL"), () => {});
		return fetch(input.url + "/attempt");
	});
	await shell("mkdir left right; echo cloned > log");
	const notes = [], note = tool("note", ({ text }) => { notes.push(text); return "noted"; });
	await step("title", () => fs.writeFileSync("title", "a plan"));
	const plan = await agent("plan", { tools: [note] });
	const sides = await parallel(["left", "right"].map((cwd) => () => agent(cwd + " after " + plan, { cwd })));
	await at("sleep");
	await sleep(100);
	await at("gate");
	const { value } = await humanInput({ key: "go", prompt: sides.join(), input: { kind: "text" } });
	await at("answered");
	const child = await workflows.call(input.child, { url: input.url, value });
	const review = await agent("review " + child, { tools: [note] });
	await at("end");
	await fetch(input.url + "/await-calm");
	const files = fs.readdirSync(".", { recursive: true }).sort().filter((name) => fs.statSync(name).isFile());
	return { sides, child, review, notes, files: files.map((name) => name + "=" + cat(name)) };`

// killedCalls is what each agent does. No bash or edit call gives the same files if it counts twice.
var killedCalls = map[string][][2]string{
	"plan":   {{"bash", "echo planned >> log"}, {"note", `{"text": "one"}`}, {"edit", `{"path": "title", "old_string": "plan", "new_string": "good plan"}`}, {"note", `{"text": "two"}`}},
	"left":   {{"write", `{"path": "file", "content": "left "}`}, {"bash", "echo 1 >> file"}, {"bash", "mv file moved; echo 2 >> moved"}},
	"right":  {{"bash", "echo 1 >> file"}, {"read", `{"path": "file"}`}, {"bash", "echo 2 >> file"}},
	"review": {{"bash", "cat left/* right/* >> log"}, {"note", `{"text": "three"}`}},
}

// round is one run, with the model and the witness that see all it does.
type round struct {
	URL string
	// due gets a value at each chosen point, and kill ends the program.
	due, kill, calm chan struct{}

	mu     sync.Mutex
	chosen map[string]bool
	// shocks holds when attempts began, and when agentloop was killed and was back.
	shocks [][2]time.Time
	asked  map[string][]time.Time
	// steps is how long each agent's last conversation was.
	steps  map[string]int
	issued int
	ran    map[string]int
}

func killPoints() []string {
	points := []string{"sleep", "gate", "answered", "child", "end"}
	for _, name := range []string{"plan", "left", "right", "review"} {
		for i, call := range killedCalls[name] {
			if points = append(points, fmt.Sprint(name, i+1)); call[0] == "bash" {
				points = append(points, fmt.Sprint("bash-", name, i))
			}
		}
	}
	return points
}

func newRound(t *testing.T, points []string) *round {
	r := &round{
		due: make(chan struct{}), kill: make(chan struct{}), calm: make(chan struct{}),
		chosen: map[string]bool{}, asked: map[string][]time.Time{}, steps: map[string]int{}, ran: map[string]int{},
	}
	for _, point := range points {
		r.chosen[point] = true
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		point, call, _ := strings.Cut(req.URL.RawQuery, "&")
		if signal := map[string]chan struct{}{"/await-kill": r.kill, "/await-calm": r.calm}[req.URL.Path]; signal != nil {
			select {
			case <-signal:
			case <-req.Context().Done():
			}
			return
		}
		r.mu.Lock()
		if r.ran[call]++; req.URL.Path == "/attempt" {
			r.shocks = append(r.shocks, [2]time.Time{time.Now(), time.Now()})
		}
		r.mu.Unlock()
		r.reach(t, point)
	}))
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	r.URL = server.URL
	return r
}

func (r *round) reach(t *testing.T, point string) {
	r.mu.Lock()
	chosen := r.chosen[point]
	delete(r.chosen, point)
	r.mu.Unlock()
	if chosen {
		select {
		case r.due <- struct{}{}:
		case <-t.Context().Done():
		}
	}
}

// answer goes through an agent's calls, and repeats one whose outcome is unknown.
func (r *round) answer(t *testing.T, req fakemodel.Request) fakemodel.Reply {
	name, done := strings.Fields(req.Prompt())[0], 0
	for _, message := range req.Messages {
		if len(message.ToolResults) > 0 && !strings.Contains(message.ToolResults[0].Text, "outcome is unknown") {
			done++
		}
	}
	r.mu.Lock()
	r.issued++
	r.asked[name], r.steps[name] = append(r.asked[name], time.Now()), req.Step()+1
	serial := r.issued
	r.mu.Unlock()
	r.reach(t, fmt.Sprint(name, done))
	if done == len(killedCalls[name]) {
		return fakemodel.Text(name + "-done")
	}
	call := killedCalls[name][done]
	if call[0] != "bash" {
		return fakemodel.Call(call[0], call[1])
	}
	return callBash(fmt.Sprintf(`%s; exec 5<>/dev/tcp/%s; printf 'GET /at?bash-%s%d&%d HTTP/1.0\r\n\r\n' >&5; read -r <&5`,
		call[1], strings.ReplaceAll(strings.TrimPrefix(r.URL, "http://"), ":", "/"), name, done, serial))
}

func (r *round) check(t *testing.T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for call, times := range r.ran {
		if call != "" && times > 1 {
			t.Errorf("the bash call %s ran %d times", call, times)
		}
	}
	for name, times := range r.asked {
		allowed := 0
		for _, shock := range r.shocks {
			if shock[1].After(times[0]) && shock[0].Before(times[len(times)-1]) {
				allowed++
			}
		}
		if repeated := len(times) - r.steps[name]; repeated > allowed {
			t.Errorf("%s repeated %d model calls, and was disturbed %d times", name, repeated, allowed)
		}
	}
}

// strike kills every replica of a part, and starts them again.
func (r *round) strike(c *client, part string) {
	var victims []*servers.Process
	switch {
	case part == "program":
		select {
		case r.kill <- struct{}{}:
		case <-time.After(patience):
			c.t.Fatal("no program is running")
		}
	case c.Mesh == nil:
		victims = append(victims, &c.Dev.Process)
	case part == "worker":
		victims = append(victims, &c.Mesh.Process(part, 0).Process)
	default:
		for _, p := range c.Mesh.Processes(part) {
			victims = append(victims, &p.Process)
		}
	}
	began := time.Now()
	for _, p := range victims {
		p.Kill()
	}
	for _, p := range victims {
		must(c.t, p.Start())
	}
	if r.mu.Lock(); part == "agentloop" {
		r.shocks = append(r.shocks, [2]time.Time{began, time.Now()})
	}
	r.mu.Unlock()
}

// TRESTLE_TEST_SEED picks other points.
func TestKillsChangeNothing(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("TRESTLE_TEST_SEED"), "5"), 10, 64)
	must(t, err)
	bothModesOwn(t, map[string]string{"TRESTLE_LEASE": "2s", "TRESTLE_POLL_INTERVAL": "250ms"}, func(t *testing.T, c *client) {
		parts := []string{"program", "trestle dev"}
		if c.Mesh != nil {
			parts = []string{"worker", "agentloop", "runner", "program"}
			c.Mesh.Process("worker", 1).Kill()
		}
		random, points := rand.New(rand.NewPCG(seed, uint64(len(parts)))), killPoints()
		child := newPkg(t, "", `export default async ({ url, value }) => { await fetch(url + "/at?child"); return value + "!"; }`)
		c.ok("deploy", child.Dir)

		undisturbed, kills := "", 0
		for number := range killRounds + 1 {
			random.Shuffle(len(points), func(i, j int) { points[i], points[j] = points[j], points[i] })
			chosen := points[:min(number, 1)*killsPerRound]
			t.Logf("seed %d, round %d: kills at %v", seed, number, chosen)
			r := newRound(t, chosen)
			m := newModel(t, fakemodel.Anthropic, func(req fakemodel.Request) fakemodel.Reply { return r.answer(t, req) })
			id := c.start(job{descriptor: `"egress": {"level": "full", "allow": ["localhost"]},`, body: resumable(killedProgram)}.write(t, m), "--input", fmt.Sprintf(`{"url": %q, "child": %q}`, r.URL, child.Slug))

			ctx, conn := c.api()
			var answering sync.WaitGroup
			answering.Go(func() {
				for ctx.Err() == nil {
					if _, err := runnerv1.NewGateServiceClient(conn).AnswerGate(ctx, &runnerv1.AnswerGateRequest{RunId: id, Key: "go", Value: new("yes")}); err == nil {
						return
					}
					if got, _ := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id}); got.GetRun().GetEndTime() != nil {
						return
					}
					time.Sleep(100 * time.Millisecond)
				}
			})
			for range chosen {
				select {
				case <-r.due:
				case <-time.After(patience / 3):
					t.Fatalf("the run got to no chosen point:\n%s", c.ok("runs", id, "--logs"))
				}
				time.Sleep(time.Duration(random.IntN(3)*random.IntN(15)) * time.Millisecond) // To land within the step that follows.
				r.strike(c, parts[kills%len(parts)])
				kills++
			}
			close(r.calm)
			answering.Wait()
			ended := c.await(id)
			if undisturbed = cmp.Or(undisturbed, string(ended.Output)); ended.Status != "completed" {
				t.Fatalf("round %d: %+v", number, ended)
			}
			p := &played{events: c.events(id)}
			if string(ended.Output) != undisturbed {
				t.Fatalf("the output and the files are\n%s, want\n%s\n%s", ended.Output, undisturbed, c.ok("runs", id, "--logs"))
			}
			equal(t, "questions asked", p.count("human_input_requested"), 1)
			equal(t, "children started", p.count("child_started"), 1)
			equal(t, "calls that ran anew", strings.Count(p.notices(), "RUNS_ANEW"), 0)
			r.check(t)
			t.Logf("%d attempts, %d model calls, %d calls cut off", ended.Attempt, len(m.Requests()), strings.Count(p.notices(), "CALL_CUT_OFF"))
		}
		equal(t, "the undisturbed run", undisturbed, `{"sides":["left-done","right-done"],"child":"yes!","review":"review-done","notes":["one","two","three"],`+
			`"files":["left/moved=left 1\n2\n","log=cloned\nplanned\nleft 1\n2\n1\n2\n","right/file=1\n2\n","title=a good plan"]}`)
	})
}
