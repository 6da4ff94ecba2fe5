package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// Generated programs seldom meet a kill this soon after a request has left.
func TestAReadThatIsCutOffAtOnceDoesNotRepeatSilently(t *testing.T) {
	t.Parallel()
	c, stop := own(t, startDev, trialSettings), newCheckpoint(t)
	id := c.start(newPkg(t, "", program(`await fetch(input + "?read");`)).Dir, "--input", `"`+stop.URL+`"`)
	receive(t, "the request", stop.Reached)
	c.Dev.Kill()
	stop.Open()
	must(t, c.Dev.Start())
	equal(t, "status", c.await(id).Status, "completed")
	matches(t, (&played{events: c.events(id)}).notices(), "CALL_CUT_OFF .*GET")
}

// The agent's files were recorded while the program was blocked, and so come later in the journal than the command's start.
func TestASyncCommandThatRunsAgainWaitsForRecordedFiles(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		stop := newCheckpoint(t)
		command := `echo ran > other; exec 5<>/dev/tcp/` + strings.ReplaceAll(strings.TrimPrefix(stop.URL, "http://"), ":", "/") +
			`; printf 'GET / HTTP/1.0\r\n\r\n' >&5; read -r <&5; [ $ATTEMPT != 1 ] || kill -9 $PPID`
		p := c.play(t, job{
			model: cast{"work": {callBash("echo made > file"), fakemodel.Text("done")}}.answer,
			body: resumable(fmt.Sprintf(`const { execSync } = await import("node:child_process");
				process.env.ATTEMPT = context.attempt;
				await Promise.all([agent("work"), pause(1).then(() => execSync(%q, { shell: "bash" }))]);
				return [context.attempt, cat("file"), cat("other")];`, command)),
			meanwhile: func(id string) {
				receive(t, "the command", stop.Reached)
				eventually(t, "the agent has ended", func() bool { return strings.Contains(kinds(c.events(id)), "turn_ended") })
				stop.Open()
			},
		})
		p.returned(`[2,"made\n","ran\n"]`)
		equal(t, "agents that ran anew", strings.Count(p.notices(), "RUNS_ANEW"), 0)
	})
}
