package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

// debugger is a client of the inspector's protocol.
type debugger struct {
	t      *testing.T
	conn   *websocket.Conn
	lastID int
	events []inspectorMessage
}

type inspectorMessage struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

type pausedEvent struct {
	Reason     string
	CallFrames []struct {
		CallFrameID string
		Location    struct{ LineNumber, ColumnNumber int }
	}
}

var debuggerAddress = regexp.MustCompile(`Waiting for a debugger at ws://(127\.0\.0\.1:\d+)/`)

// attach finds the target as an editor does, by the port alone.
func attach(t *testing.T, p *process) (d *debugger, host string) {
	eventually(t, "the run waits for a debugger", func() bool { return debuggerAddress.MatchString(p.stderr.String()) })
	host = debuggerAddress.FindStringSubmatch(p.stderr.String())[1]
	listed, err := get(bounded(t), "http://"+host+"/json/list")
	must(t, err)
	conn, resp, err := websocket.DefaultDialer.DialContext(bounded(t), decode[[]struct{ WebSocketDebuggerURL string }](t, listed)[0].WebSocketDebuggerURL, nil)
	must(t, err)
	must(t, resp.Body.Close())
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	d = &debugger{t: t, conn: conn}
	d.call("NodeWorker.enable", map[string]any{"waitForDebuggerOnStart": true})
	d.call("NodeRuntime.notifyWhenWaitingForDisconnect", map[string]any{"enabled": true})
	for _, method := range []string{"Runtime.enable", "Profiler.enable", "Debugger.enable", "Runtime.runIfWaitingForDebugger"} {
		d.call(method, nil)
	}
	for _, event := range d.events {
		if event.Method == "NodeWorker.attachedToWorker" {
			t.Errorf("the debugger is shown a thread that is not the program's: %s", event.Params)
		}
	}
	return d, host
}

func (d *debugger) call(method string, params map[string]any) string {
	d.t.Helper()
	d.lastID++
	must(d.t, d.conn.WriteJSON(map[string]any{"id": d.lastID, "method": method, "params": params}))
	for {
		var m inspectorMessage
		must(d.t, d.conn.ReadJSON(&m))
		if m.ID != d.lastID {
			d.events = append(d.events, m)
		} else if m.Error != nil {
			d.t.Fatalf("%s: %s", method, m.Error)
		} else {
			return string(m.Result)
		}
	}
}

// await returns the parameters of the next event that has a name and holds a text.
func (d *debugger) await(method, text string) string {
	d.t.Helper()
	for {
		var m inspectorMessage
		if len(d.events) > 0 {
			m, d.events = d.events[0], d.events[1:]
		} else {
			must(d.t, d.conn.ReadJSON(&m))
		}
		if m.Method == method && strings.Contains(string(m.Params), text) {
			return string(m.Params)
		}
	}
}

// placesOf lists the author's file and line for each line of the bundle, as Node's own reader of source maps finds them.
func placesOf(t *testing.T, sourceMapURL string) []string {
	cmd := exec.CommandContext(bounded(t), "node", "-e", `
		const payload = JSON.parse(Buffer.from(fs.readFileSync(0, "utf8").split(",")[1], "base64"));
		const map = new (require("node:module").SourceMap)(payload);
		console.log(JSON.stringify(payload.mappings.split(";").map((_, line) => {
			const { generatedLine, originalSource, originalLine } = map.findEntry(line, 8);
			return generatedLine === line ? url.fileURLToPath(originalSource) + ":" + (originalLine + 1) : "";
		})));`)
	cmd.Stdin = strings.NewReader(sourceMapURL)
	out, err := cmd.Output()
	must(t, err)
	return decode[[]string](t, string(out))
}

const inspectedProgram = `import { agent, step } from "@trestle/sdk";
import { total } from "./lib/my sums";

export default async function run(): Promise<string> {
	const sum = await step("sum", () => total([20, 22]), { timeout: "2s" });
	return sum + " " + (await agent("Look around."));
}
`

const inspectedModule = `interface Unused { lines: "that the bundle lacks" }

export function total(prices: number[]): number {
	const sum: number = prices.reduce((a, b) => a + b);
	return sum;
}
`

func TestDebuggerStopsAtABreakpointPastEveryLimit(t *testing.T) {
	t.Parallel()
	for sandbox, fields := range map[string]string{"bubblewrap": `"egress": {"level": "none"}`, "none": ""} {
		t.Run(sandbox, func(t *testing.T) {
			t.Parallel()
			flow := newPkg(t, `"budget": {"max_compute_seconds": 3}, "timeout": "3s", `+fields, inspectedProgram, "src/lib/my sums.ts", inspectedModule)
			script := filepath.Join(writeFiles(t, "script.json", `{"version": 1, "agents": [{"replies": [{"text": "done"}]}]}`), "script.json")
			c := alone(t).with("TRESTLE_SANDBOX", sandbox, "TRESTLE_LEASE", "2s", "TRESTLE_PARK_AFTER", "100ms")
			p := c.spawn("", "run", flow.Dir, "--inspect=0", "--script", script)
			d, host := attach(t, p)

			bundle := decode[struct{ URL, SourceMapURL string }](t, d.await("Debugger.scriptParsed", "data:application/json"))
			places := placesOf(t, bundle.SourceMapURL)
			first := decode[pausedEvent](t, d.await("Debugger.paused", ""))
			equal(t, "the first stop", places[first.CallFrames[0].Location.LineNumber], filepath.Join(flow.Dir, "src/index.ts:1"))
			wanted := filepath.Join(flow.Dir, "src/lib/my sums.ts:5")
			for line, place := range places {
				if place == wanted {
					d.call("Debugger.setBreakpointByUrl", map[string]any{"url": bundle.URL, "lineNumber": line})
				}
			}
			d.call("Debugger.resume", nil)
			frame := decode[pausedEvent](t, d.await("Debugger.paused", "")).CallFrames[0]
			equal(t, "the breakpoint", places[frame.Location.LineNumber], wanted)
			evaluate := func(expression string) string {
				return d.call("Debugger.evaluateOnCallFrame", map[string]any{"callFrameId": frame.CallFrameID, "expression": expression})
			}
			matches(t, evaluate("sum"), `"value":42`)

			// Nothing that a command of the run could reach leads to the inspector.
			matches(t, evaluate(`process.mainModule.require("node:inspector").url()`), `^{"result":{"type":"undefined"`)
			listed, err := get(bounded(t), "http://"+host+"/json/list")
			must(t, err)
			equal(t, "the targets once the program runs", strings.TrimSpace(listed), "[]")
			if _, resp, err := websocket.DefaultDialer.Dial("ws://"+host+"/", nil); err == nil || resp.Body.Close() != nil {
				t.Error("the inspector was opened without its address")
			}

			time.Sleep(3500 * time.Millisecond) // The pause itself, which is longer than every limit.
			d.call("Debugger.resume", nil)
			got := p.wait()
			if got.Code != 0 || got.Stdout != "\"42 done\"\n" || regexp.MustCompile(`(?i)attempt|budget|disconnect`).MatchString(got.Stderr) {
				t.Errorf("the run was disturbed: %+v", got)
			}
		})
	}
}

func TestDebuggedRunKeepsItsTimeoutAndEndsOnCtrlC(t *testing.T) {
	t.Parallel()
	c := alone(t).with("TRESTLE_CANCEL_GRACE", "1h")
	flow := newPkg(t, `"timeout": "1s"`, `export default () => new Promise((resolve) => setTimeout(resolve, 3_600_000));`)
	p := c.spawn("", "run", flow.Dir, "--inspect=0")
	d, _ := attach(t, p)
	d.await("Debugger.paused", "Break on start")
	must(t, d.conn.Close()) // The program then runs on.
	matches(t, p.wait().Stderr, `TIMEOUT`)

	p = c.spawn("", "run", flow.Dir, "--inspect=0")
	d, _ = attach(t, p)
	d.await("Debugger.paused", "Break on start")
	must(t, p.Process.Signal(os.Interrupt))
	got := p.wait()
	matches(t, fmt.Sprint(got.Code, got.Stderr), `^130`, `(?i)cancelled`)
}

func TestLoopIsRefusedWhereItCannotBeHonoured(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		flow := newPkg(t, "", `export default () => 1;`)
		matches(t, c.fails("run", flow.Dir, "--inspect"), `--inspect works only on this machine`)
		matches(t, c.fails("run", flow.Dir, "--watch"), `--watch works only on this machine`)
		matches(t, c.fails("run", flow.Slug, "--watch"), `--watch needs a package's directory`)
		matches(t, c.with("TRESTLE_DATA_DIR", c.Dev.DataDir).fails("run", flow.Dir, "--inspect"), `--inspect needs the command's own worker`)
		matches(t, c.fails("dev", flow.Dir), `add --watch`)
	})
}
