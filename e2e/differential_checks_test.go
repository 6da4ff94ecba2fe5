package e2e

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// verdict holds a run that has ended against what the witness saw of it.
type verdict struct {
	*trial
	run    *trialRun
	events []*runnerv1.Event
	// receipts is a copy of the witness's.
	receipts map[string][]string
	problems []string
}

// check returns what is wrong with a run.
func (tr *trial) check(r *trialRun) []string {
	v := &verdict{trial: tr, run: r, events: tr.events(r.id)}
	tr.witness.mu.Lock()
	unasked := slices.Clone(tr.witness.unasked)
	v.receipts = maps.Clone(tr.witness.receipts)
	tr.witness.mu.Unlock()

	v.checkDoubts()
	for _, e := range r.effects {
		v.checkArrivals(e)
		if slices.Contains(unasked, e.name) {
			v.fail("%s was sent again before a person had agreed", e.name)
		}
	}
	if r.ended.Status != "completed" {
		v.fail("the run is %s: %s", r.ended.Status, r.ended.Error.Message)
		return v.problems
	}
	output := decode[struct{ Heard, Files map[string]string }](tr.t, string(r.ended.Output))
	for _, e := range r.effects {
		if got, want := output.Heard[e.name], v.lastReceipt(e); got != want {
			v.fail("the program has %q for %s, and the witness %q", got, e.name, want)
		}
	}
	v.checkFiles("the program's", output.Files)
	v.checkFiles("the saved", tr.savedFiles(r))
	return v.problems
}

func (v *verdict) fail(format string, args ...any) {
	v.problems = append(v.problems, fmt.Sprintf(format, args...))
}

func (v *verdict) lastReceipt(e effect) string {
	if all := v.receipts[e.name]; len(all) > 0 {
		return all[len(all)-1]
	}
	return "nothing"
}

// checkDoubts looks at what the platform asked and said of its own accord.
func (v *verdict) checkDoubts() {
	// hasCalled holds the attempts in which the program has been seen at work.
	hasCalled := map[uint32]bool{}
	for _, event := range v.events {
		question, notice := event.GetHumanInputRequested(), event.GetNotice()
		switch {
		case event.GetRequest() != nil, event.GetCommand() != nil, event.GetTurnStarted() != nil:
			hasCalled[event.GetAttempt()] = true
		case notice.GetCode() == "RUNS_ANEW", notice.GetCode() == "CALL_CUT_OFF" && v.kills == 0:
			v.fail("there is a notice: %s", notice.GetText())
		case question == nil, slices.ContainsFunc(v.run.effects, func(e effect) bool { return e.name == question.GetKey() }):
		case question.GetKey() != "outcome-unknown" || v.kills == 0:
			v.fail("a person was asked (%s): %s", question.GetKey(), question.GetPrompt())
		case hasCalled[event.GetAttempt()]:
			v.fail("a person was asked only once the program had started: %s", question.GetPrompt())
		}
	}
}

// checkArrivals lets an effect arrive once, and once more each time that the run said it was cut off.
func (v *verdict) checkArrivals(e effect) {
	questions, notices := 0, 0
	for _, event := range v.events {
		if q := event.GetHumanInputRequested(); q.GetKey() == "outcome-unknown" && strings.Contains(q.GetPrompt(), e.name) {
			questions++
		}
		if n := event.GetNotice(); n.GetCode() == "CALL_CUT_OFF" && strings.Contains(n.GetText(), e.name) {
			notices++
		}
	}
	least, most := 1, 1
	switch e.kind {
	case postEffect:
		least, most = 1+v.run.cutOff[e.name], 1+min(questions, v.kills)
	case readEffect, commandEffect:
		least, most = 1+v.run.cutOff[e.name], 1+min(notices, v.kills)
	case agentEffect: // The model call that a crash cuts off is made again.
		most = 1 + v.kills
	case questionEffect:
	}
	if arrivals := len(v.receipts[e.name]); arrivals < least || arrivals > most {
		v.fail("%s arrived %d times, with %d questions and %d notices about it, and was surely cut off %d times: %q",
			e.name, arrivals, questions, notices, v.run.cutOff[e.name], v.receipts[e.name])
	}
	if e.kind != postEffect && questions > 0 {
		v.fail("a person was asked about %s, which is no POST", e.name)
	}
}

// checkFiles wants each effect's line once, as the witness last saw the effect.
func (v *verdict) checkFiles(whose string, files map[string]string) {
	want := map[string]string{}
	for _, e := range v.run.effects {
		if e.overwrites {
			want[e.file] = ""
		}
		// A command that was cut off did run, and the checkpoint of another branch may have kept its line.
		if all := v.receipts[e.name]; e.kind == commandEffect && len(all) > 1 && e.inBranch {
			for _, earlier := range all[:len(all)-1] {
				if line := e.name + " " + earlier + "\n"; strings.Contains(files[e.file], line) {
					want[e.file] += line
				}
			}
		}
		want[e.file] += e.name + " " + v.lastReceipt(e) + "\n"
	}
	all := maps.Clone(want)
	maps.Copy(all, files)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if files[name] != want[name] {
			v.fail("%s %s has\n%sand should have\n%s", whose, name, files[name], want[name])
		}
	}
}

// savedFiles reads the workspace that a run has left.
func (tr *trial) savedFiles(r *trialRun) map[string]string {
	ctx, conn := tr.api()
	scope := &runnerv1.WorkspaceScope{Workflow: tr.slug, Key: fmt.Sprint(r.number)}
	now, err := runnerv1.NewWorkspaceServiceClient(conn).GetWorkspace(ctx, &runnerv1.GetWorkspaceRequest{Scope: scope})
	must(tr.t, err)
	request := &artifactv1.DownloadSnapshotRequest{Snapshot: now.GetWorkspace().GetHead().GetSnapshot()}
	stream, err := artifactv1.NewSnapshotServiceClient(conn).DownloadSnapshot(ctx, request)
	must(tr.t, err)
	files := map[string]string{}
	for archive := tar.NewReader(rpc.ChunkReader(stream.Recv)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(tr.t, err)
		text, err := io.ReadAll(archive)
		must(tr.t, err)
		files[header.Name] = string(text)
	}
}
