package exec_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

func job(action, command string) args { return args{"background": action, "command": command} }

// readUntil returns a job's output up to a text, with the headings.
func readUntil(b *toolstest.Bench, first args, want string) string {
	got := b.Use("bash", first).Text
	for !strings.Contains(got, want) && !b.Failed() {
		got += "\n" + b.Use("bash", job("read", first["command"].(string))).Text
	}
	return got
}

func TestAJobIsReadAndStopped(t *testing.T) {
	b := toolstest.New(t, toolstest.Files{"app/serve": `trap 'echo bye; exit' TERM; printf 'up zQ-tok'
		until test -e go; do sleep 0.01; done; echo warned >&2; sleep 0.05; echo en-value-jXjx; while :; do sleep 0.01; done`})
	readUntil(b, args{"background": "start", "command": "exec bash serve", "cwd": "app"}, `[The background job "exec bash serve" is running]`+"\nup ")
	b.Fails("bash", job("start", "exec bash serve"), "is running already")
	b.Ends("bash", args{"background": "read", "command": "exec", "timeoutMs": 1}, "is running]\n[No new output.]")
	b.Put("app/go", "")
	if got := readUntil(b, job("read", "exec bash"), "[redacted:TOKEN]"); strings.Contains(got, "up") || !strings.Contains(got, "warned") {
		t.Errorf("got %q", got)
	}
	b.Fails("bash", job("stop", "npm start"), `give the command of one of "exec bash serve"`)
	if got := b.Use("bash", job("stop", "exec bash serve")).Text; !strings.Contains(got, "is stopped]\n") || !strings.Contains(got, "\nbye") {
		t.Errorf("got %q", got)
	}
	b.Fails("bash", job("read", "exec bash serve"), "you have no background job")
	b.Fails("bash", args{"background": "start", "command": "true", "timeoutMs": 5}, "has no timeout")
	b.Jobs = nil
	b.Fails("bash", job("start", "true"), "only an agent has")
}

func TestAJobKeepsItsNewestOutput(t *testing.T) {
	b := toolstest.New(t, nil)
	const command = "echo ready; until test -e go; do sleep 0.01; done; seq 1000000; exit 3"
	readUntil(b, job("start", command), "\nready")
	b.Put("go", "")
	got := b.Use("bash", args{"background": "read", "command": command, "timeoutMs": 600_000}).Text
	if len(got) > 33_000 || !regexp.MustCompile(`exit code 3\]\n\[68\d{5} earlier bytes were not kept.*\n99\d{4}\n[\d\n]+\n1000000$`).MatchString(got) {
		t.Errorf("got %d bytes: %.300q", len(got), got)
	}
}

func TestJobsAreLimitedAndEndWithAllThatTheyStarted(t *testing.T) {
	b := toolstest.New(t, nil)
	readUntil(b, job("start", `setsid bash -c 'trap "" TERM; echo daemon; exec sleep 300' &`), "is running]\ndaemon")
	for i := range jobs.Max - 1 {
		b.Use("bash", job("start", fmt.Sprintf("echo %d; sleep 300", i)))
	}
	b.Fails("bash", job("start", "true"), "you may have 8 background jobs")
	b.Fails("bash", job("stop", "echo"), "several background jobs begin so")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	b.Jobs.Close(ended)
	b.Gives("bash", args{"command": "while grep -qsx sleep /proc/[0-9]*/comm; do :; done"}, "exit code 0")
}

func TestAModelIsToldOnceOfTheJobsThatAreGone(t *testing.T) {
	b := toolstest.New(t, nil)
	const kept, stopped = "echo \"a\\b\"\nsleep 300", "echo .; sleep 300"
	var results []string
	for _, call := range []args{job("start", kept), job("start", stopped), job("stop", stopped)} {
		results = append(results, b.Use("bash", call).Text)
		b.Jobs.Heard(results[len(results)-1])
	}
	b.Gives("bash", args{"command": "true"}, "exit code 0")
	restart := func() {
		b.Jobs = new(jobs.Set)
		for _, result := range results {
			b.Jobs.Heard(result)
		}
	}
	restart()
	got := b.Use("bash", args{"command": "true"}).Text
	if !strings.HasPrefix(got, fmt.Sprintf("[The background job %q is gone", kept)) || strings.Count(got, "\n") != 1 {
		t.Errorf("got %q", got)
	}
	b.Gives("bash", args{"command": "true"}, "exit code 0")
	results = append(results, got)
	restart()
	b.Gives("bash", args{"command": "true"}, "exit code 0")
}

func TestAJobsCutWordIsNeverShownAsWhole(t *testing.T) {
	// The secret begins with zQ-tok.
	b := toolstest.New(t, toolstest.Files{"serve": `after() { until test -e $1; do sleep 0.01; done; }
		printf 'Listening on 300z'; after 1; printf '1 and 40'; after 2; printf '00\nkey zQ-token-'; sleep 300`})
	const command, held = "bash serve", "\n[The end of its output is held back, as it may be the beginning of a secret.]"
	for i, want := range []string{"]\nListening on " + held, "]\n300z1 and 40\n[The job has not finished this line.]", "]\n4000\nkey " + held} {
		call := job("read", command)
		if b.Put(fmt.Sprint(i), ""); i == 0 {
			call = job("start", command)
		}
		got := b.Use("bash", call).Text
		for strings.HasSuffix(got, "[No new output.]") {
			got = b.Use("bash", job("read", command)).Text
		}
		if !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	b.Ends("bash", job("stop", command), "is stopped]"+held)
}
