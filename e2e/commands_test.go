package e2e

import (
	"fmt"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestALongCommandIsWatched(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		shown := func(events []*runnerv1.Event) (text string) {
			for _, e := range events {
				text += e.GetCommandOutput().GetText()
			}
			return text
		}
		// The commands end only once the first has been seen.
		stop := newCheckpoint(t)
		p := c.play(t, job{secrets: tideSecrets, descriptor: tideGrant + `"env": {"KEY": "${{ secrets.TIDE_KEY }}"},`,
			body: resumable(fmt.Sprintf(`await shell("echo quick");
				const wait = "; curl -s %s >/dev/null; ";
				const [loud, quiet] = await Promise.all([
					shell("echo begun; printf ${KEY:0:9}" + wait + "echo ${KEY:9}"), shell("echo private" + wait + "echo end", { quiet: true })]);
				crash();
				return [loud.stdout === "begun\n" + process.env.KEY + "\n", quiet.stdout];`, stop.URL)),
			meanwhile: func(id string) {
				eventually(t, "the first line", func() bool { return shown(c.events(id)) != "" })
				stop.Open()
			},
		}).returned(`[true,"private\nend\n"]`)
		equal(t, "the output of both attempts", shown(p.events), "begun\n"+tideMarker+"\n")
		matches(t, c.ok("runs", p.run.GetId(), "--logs"), `\$ echo begun; printf .*\n  > begun\n`)
		lacks(t, c.customer(&runnerv1.CreateClientTokenRequest{Scope: forRun(p.run.GetId()), ShowTools: true}).everything(p.run.GetId()), "begun")
	})
}

func TestAnAgentRunsAServer(t *testing.T) {
	const server = `node -e 'http.createServer((q, r) => { console.log("asked", q.url); r.end("served") })` +
		`.listen(0, "127.0.0.1", function () { fs.writeFileSync("port", "" + this.address().port); console.log("up") })'`
	serverJob := func(action string) fakemodel.Reply {
		return fakemodel.Call("bash", fmt.Sprintf(`{"command": %q, "background": %q}`, server, action))
	}
	const ask = "until test -s port; do sleep 0.01; done; curl -s 127.0.0.1:$(cat port)/page"
	start, read, stop, done := serverJob("start"), serverJob("read"), serverJob("stop"), fakemodel.Text("done")
	results := func(p *played) (all string) {
		for _, m := range p.requests[len(p.requests)-1].Messages {
			for _, result := range m.ToolResults {
				all += result.Text + "\n"
			}
		}
		return all
	}
	const served = `(?s)is running\].*served.*is running\].*asked /page\n.*`

	onDev(t, func(t *testing.T, c *client) {
		t.Run("until a restart or its end", func(t *testing.T) {
			p := c.play(t, job{
				body: resumable(`await agent("work", { tools: [trip] }); return agent("check");`),
				model: cast{
					"work":  {start, callBash(ask), read, callTrip, callBash(ask + "; rm port"), start, callBash(ask), done},
					"check": {callBash(ask), read, done},
				}.answer,
			}).returned(`"done"`)
			matches(t, results(p), `^exit code 7\nyou have no background job`)
			p.requests = p.requests[:len(p.requests)-3]
			matches(t, results(p), served+`is gone, [^\n]*\nexit code 0\n[^\n]*is running\].*served\n$`)
			equal(t, "notes that it is gone", strings.Count(results(p), "is gone"), 1)
		})
		t.Run("what a job wrote between calls is kept", func(t *testing.T) {
			const build = `"command": "until test -e $TMPDIR/go; do echo .; sleep 0.01; done; echo built > out"`
			c.play(t, job{
				body: resumable(`const think = tool("think", async () => { fs.writeFileSync(process.env.TMPDIR + "/go", ""); while (context.attempt === 1 && !cat("out")) await pause(5); }, "read");
					await agent("work", { tools: [think, trip] });
					return cat("out");`),
				model: cast{"work": {
					fakemodel.Call("bash", `{"background": "start", `+build+`}`), fakemodel.Call("think", "{}"),
					fakemodel.Call("bash", `{"background": "read", "timeoutMs": 60000, `+build+`}`), callTrip, done,
				}}.answer,
			}).returned(`"built\n"`)
		})
		t.Run("in a sandbox()", func(t *testing.T) {
			var replies []string
			for _, reply := range []fakemodel.Reply{start, callBash(ask), read, stop, callBash(ask)} {
				replies = append(replies, fmt.Sprintf(`{"toolCalls": [{"name": "bash", "input": %s}]}`, reply.ToolCalls[0].Input))
			}
			p := c.play(t, job{
				define: `export default Agent({ id: "a" }).use(sandbox());`,
				script: `{"version": 1, "agents": [{"replies": [` + strings.Join(replies, ",") + `, {"text": "done"}]}]}`,
			}).returned(`"done"`)
			var all string
			for _, e := range p.events {
				if result := e.GetToolCallResult(); result != nil {
					all += result.GetText() + "\n"
				}
			}
			matches(t, all, served+`is stopped\].*exit code 7\n$`)
		})
	})
}
