package e2e

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// job is one run of a small program.
type job struct {
	// body is that of run(input, context), from line 3 of src/index.ts, with fs and the SDK in scope.
	body string
	// define, if set, is a declarative workflow in place of the body.
	define string
	// source, if set, is all of index.ts, and there is no descriptor.
	source string
	// descriptor holds more of its fields, each followed by a comma.
	descriptor     string
	files, secrets map[string]string
	input, script  string
	wire           fakemodel.Wire
	model          fakemodel.Handler
	// cancelAt is a line on which to cancel the run.
	cancelAt string
	// meanwhile is given the run's ID once it has been accepted.
	meanwhile func(id string)
}

const jobImports = `import fs from "node:fs"; ` +
	`import { agent as ask, HostError, isRunFatal, parallel, phase, runtime, secrets, shell, sleep, usage } from "@trestle/sdk"; ` +
	`const agent = (prompt, options) => ask(prompt, { ...MODEL, ...options });`

func (j job) write(t *testing.T, m model) string {
	if j.source != "" {
		return writeFiles(t, "index.ts", strings.ReplaceAll(j.source, "SLUG", unique("flow")))
	}
	var files []string
	for name, text := range j.files {
		files = append(files, name, text)
	}
	if j.define != "" {
		return newPkg(t, j.descriptor, defineImports+j.define, files...).Dir
	}
	return newPkg(t, j.descriptor, m.withModel(jobImports)+"\nexport default async function run(input, context) {\n"+j.body+"\n}\n", files...).Dir
}

// play runs a job to its end. Its secrets go in an environment of its own.
func (c *client) play(t *testing.T, j job) *played {
	t.Helper()
	c = c.client(t)
	m, flags := model{Options: "{}"}, []string{}
	if j.model != nil {
		m = newModel(t, cmp.Or(j.wire, fakemodel.Anthropic), j.model)
	}
	if j.input != "" {
		flags = append(flags, "--input", j.input)
	}
	if j.script != "" {
		flags = append(flags, "--script", filepath.Join(writeFiles(t, "script.json", j.script), "script.json"))
	}
	if len(j.secrets) > 0 {
		environment := unique("environment")
		c.ok("environments", "create", environment)
		for name, value := range j.secrets {
			c.ok("secrets", "set", name, "--value", value, "--environment", environment)
		}
		flags = append(flags, "--environment", environment)
	}
	id := c.start(j.write(t, m), flags...)
	if j.meanwhile != nil {
		j.meanwhile(id)
	}
	if j.cancelAt != "" {
		eventually(t, "the program prints "+j.cancelAt, func() bool {
			return strings.Contains((&played{events: c.events(id)}).log(), j.cancelAt)
		})
		c.ok("cancel", id)
	}
	ctx, conn := c.api()
	ended, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id, Wait: true})
	must(t, err)
	p := &played{t: t, run: ended.GetRun(), events: c.events(id)}
	if j.model != nil {
		p.requests = m.Requests()
	}
	return p
}

// played is a job that has ended.
type played struct {
	t        *testing.T
	run      *runnerv1.Run
	events   []*runnerv1.Event
	requests []fakemodel.Request
}

func (p *played) returned(outputJSON string) *played {
	p.t.Helper()
	if p.run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_COMPLETED || p.run.GetOutputJson() != outputJSON {
		p.t.Fatalf("want the output %s, got %v", outputJSON, p.run)
	}
	return p
}

// failed checks the run's error, and that its last event has the same.
func (p *played) failed(code, says string) *played {
	p.t.Helper()
	e, last := p.run.GetError(), p.events[len(p.events)-1].GetRunStatus()
	if e.GetCode() != code || !strings.Contains(e.GetMessage()+e.GetHint()+e.GetStack(), says) ||
		last.GetStatus() != runnerv1.RunStatus_RUN_STATUS_FAILED || last.GetError().GetMessage() != e.GetMessage() || last.GetError().GetHint() != e.GetHint() {
		p.t.Fatalf("want %s with %q, got %v, and last %v", code, says, p.run, last)
	}
	return p
}

// count counts the events of a kind, by its name in event.proto.
func (p *played) count(kind string) (n int) {
	for name := range strings.FieldsSeq(kinds(p.events)) {
		if name == kind {
			n++
		}
	}
	return n
}

// lifecycle lists the run's statuses, and "output" where it came.
func (p *played) lifecycle() string {
	return kinds(slices.DeleteFunc(slices.Clone(p.events), func(e *runnerv1.Event) bool { return e.GetRunStatus() == nil && e.GetOutput() == nil }))
}

func (p *played) log() string {
	var text strings.Builder
	for _, e := range p.events {
		if line := e.GetProgramOutput(); line != nil {
			text.WriteString(line.GetText() + "\n")
		}
	}
	return text.String()
}
