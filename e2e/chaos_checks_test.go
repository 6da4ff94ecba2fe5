package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// checkRuns checks that each request made one run, which ended once and as it should.
func (l *load) checkRuns() {
	unclaimed, children := map[string]*runnerv1.Run{}, map[string]int{}
	for _, r := range l.listRuns() {
		if r.GetParentRunId() == "" {
			unclaimed[r.GetId()] = r
			continue
		}
		children[r.GetParentRunId()]++
		// The child of a parent that failed may still be on its way out.
		ended := insist(l, l.runs.GetRun, &runnerv1.GetRunRequest{Id: r.GetId(), Wait: true}).GetRun()
		l.checkHistory("the child "+r.GetId(), ended, l.stored(r.GetId()))
	}
	for _, d := range l.all {
		if d.run == nil {
			continue // Its user has said why.
		}
		if listed := unclaimed[d.id]; listed.GetStatus() != d.run.GetStatus() || !proto.Equal(listed.GetEndTime(), d.run.GetEndTime()) {
			l.t.Errorf("%s ended as %v, and is now %v", d, d.run, listed)
		}
		delete(unclaimed, d.id)
		l.checkHistory(d.String(), d.run, d.events)
		if stored := l.stored(d.id); !slices.EqualFunc(d.events, stored, func(a, b *runnerv1.Event) bool { return proto.Equal(a, b) }) {
			l.t.Errorf("%s: its follower saw\n%s\nand the stored events are\n%s", d, kinds(d.events), kinds(stored))
		}
		if problem := d.wrongEnd(children[d.id]); problem != "" {
			l.t.Errorf("%s: %s: %v\n%s\n%s", d, problem, d.run, kinds(d.events), (&played{events: d.events}).notices())
		}
	}
	for _, r := range unclaimed {
		l.t.Errorf("nobody was told of the run %v", r)
	}
}

func (l *load) stored(id string) (all []*runnerv1.Event) {
	stream, err := l.runs.StreamEvents(l.ctx, &runnerv1.StreamEventsRequest{RunId: id, Channels: allChannels})
	for err == nil {
		var batch *runnerv1.StreamEventsResponse
		batch, err = stream.Recv()
		all = append(all, batch.GetEvents()...)
	}
	if !errors.Is(err, io.EOF) {
		l.t.Fatal(err)
	}
	return all
}

var finalStatuses = []runnerv1.RunStatus{runnerv1.RunStatus_RUN_STATUS_COMPLETED, runnerv1.RunStatus_RUN_STATUS_FAILED, runnerv1.RunStatus_RUN_STATUS_CANCELLED}

func (l *load) checkHistory(who string, r *runnerv1.Run, events []*runnerv1.Event) {
	ends, said := 0, map[string]bool{}
	for i, e := range events {
		if e.GetCursor() != int64(i+1) {
			l.t.Errorf("%s: event %d has the cursor %d", who, i+1, e.GetCursor())
			return
		}
		if slices.Contains(finalStatuses, e.GetRunStatus().GetStatus()) {
			ends++
		}
		// A report that counted twice would give its events new cursors.
		bare := proto.CloneOf(e)
		if bare.Cursor = 0; said[bare.String()] {
			l.t.Errorf("%s: an event is stored twice: %v", who, e)
		}
		said[bare.String()] = true
	}
	if ends != 1 || events[len(events)-1].GetRunStatus().GetStatus() != r.GetStatus() {
		l.t.Errorf("%s is %s, with %d ends in: %s", who, r.GetStatus(), ends, kinds(events))
	}
}

func (d *driven) completed() bool {
	return d.run.GetStatus() == runnerv1.RunStatus_RUN_STATUS_COMPLETED
}

// excused reports whether the run failed as the manual says that faults may make it.
func (d *driven) excused() bool {
	switch code := d.run.GetError().GetCode(); {
	case !d.harsh:
		return false
	case code == fault.SessionLost:
		return d.name == "browser"
	default:
		return code == fault.Crashed && d.run.GetAttempt() >= 3 && strings.Contains(d.run.GetError().GetMessage(), "stopped renewing its lease")
	}
}

// wrongEnd says what is wrong with the run's result, if anything.
func (d *driven) wrongEnd(children int) string {
	p, output := &played{events: slices.DeleteFunc(slices.Clone(d.events), asksToRetry)}, d.run.GetOutputJson()
	want := strings.ReplaceAll(d.output, "N", strconv.Itoa(d.n))
	switch node := askedToRetryWithoutCause(d.events); {
	case node != "":
		return "it asked whether to run " + node + " again, which nothing had cut off"
	case d.excused(), d.name == "cancel" && d.run.GetStatus() == runnerv1.RunStatus_RUN_STATUS_CANCELLED:
		return ""
	case !d.completed():
		return "it did not end as it should"
	case want != "" && output != want:
		return "its output is not " + want
	case p.count("human_input_requested") > 1:
		return "it asked twice"
	case d.name == "parent" && children != 2:
		return fmt.Sprintf("it has %d children, not 2", children)
	}
	for line := range strings.Lines(p.log()) {
		if drawn, ok := strings.CutPrefix(strings.TrimSpace(line), "drew "); ok && !strings.Contains(output, drawn) {
			return "a step that had given " + drawn + " ran again"
		}
	}
	return ""
}

// askedToRetryWithoutCause returns a node that was said to be cut off, and was not.
// Each such question needs an interruption of its own, while that node was at work.
func askedToRetryWithoutCause(events []*runnerv1.Event) string {
	atWork, cutOff := map[string]bool{}, map[string]bool{}
	var status runnerv1.RunStatus
	for _, e := range events {
		switch {
		case e.GetNodeStarted() != nil:
			atWork[e.GetNodeStarted().GetPath()] = true
		case e.GetNodeEnded() != nil:
			delete(atWork, e.GetNodeEnded().GetPath())
			delete(cutOff, e.GetNodeEnded().GetPath())
		case asksToRetry(e):
			node := e.GetHumanInputRequested().GetKey()
			if !cutOff[node] {
				return node
			}
			delete(cutOff, node)
			delete(atWork, node)
		case e.GetHumanInputResolved() != nil:
			atWork[e.GetHumanInputResolved().GetKey()] = true
		case e.GetRunStatus() != nil:
			if interrupts(status, e.GetRunStatus()) {
				maps.Copy(cutOff, atWork)
			}
			status = e.GetRunStatus().GetStatus()
		}
	}
	return ""
}

// interrupts reports whether an attempt was lost, or given back while it ran. A parked run that wakes is neither.
func interrupts(before runnerv1.RunStatus, change *runnerv1.StatusChanged) bool {
	return change.GetStatus() == runnerv1.RunStatus_RUN_STATUS_QUEUED &&
		(change.GetError() != nil || before == runnerv1.RunStatus_RUN_STATUS_RUNNING)
}

func TestChaosAllowsOneRetryQuestionForEachInterruption(t *testing.T) {
	t.Parallel()
	named := map[string]string{
		"start":  `{"nodeStarted": {"path": "n"}}`,
		"end":    `{"nodeEnded": {"path": "n"}}`,
		"ask":    `{"humanInputRequested": {"key": "n", "prompt": "n was cut off"}}`,
		"answer": `{"humanInputResolved": {"key": "n"}}`,
		"run":    `{"runStatus": {"status": "RUN_STATUS_RUNNING"}}`,
		"sleep":  `{"runStatus": {"status": "RUN_STATUS_SLEEPING"}}`,
		"queue":  `{"runStatus": {"status": "RUN_STATUS_QUEUED"}}`,
		"lose":   `{"runStatus": {"status": "RUN_STATUS_QUEUED", "error": {"code": "CRASHED"}}}`,
	}
	for history, allowed := range map[string]bool{
		"run start lose run ask answer end":                 true,
		"run start queue run ask answer end":                true,
		"run start lose run ask answer lose run ask answer": true,
		"run start ask":                       false,
		"run start sleep queue run ask":       false,
		"run lose run start ask":              false,
		"run start end lose run ask":          false,
		"run start lose run ask answer ask":   false,
		"run start lose run ask lose run ask": false,
	} {
		d := &driven{run: &runnerv1.Run{Status: runnerv1.RunStatus_RUN_STATUS_COMPLETED}}
		for name := range strings.FieldsSeq(history) {
			e := new(runnerv1.Event)
			must(t, protojson.Unmarshal([]byte(named[name]), e))
			d.events = append(d.events, e)
		}
		equal(t, "whether this is allowed: "+history, d.wrongEnd(0) == "", allowed)
	}
}

// ledgerEntry is what a ledger run returns: when its program ran, and whose files it found.
type ledgerEntry struct {
	From, To int64
	Saw      []int
}

func (d *driven) entry() (e ledgerEntry) {
	_ = json.Unmarshal([]byte(d.run.GetOutputJson()), &e) // Empty if the run failed.
	return e
}

// lanes returns each lane's runs in the order that they started.
func (l *load) lanes() (lanes [chaosLanes][]*driven) {
	for _, d := range l.all {
		if d.name == "ledger" && d.run.GetStartTime() != nil {
			lanes[d.lane] = append(lanes[d.lane], d)
		}
	}
	for _, lane := range lanes {
		slices.SortFunc(lane, func(a, b *driven) int { return a.run.GetStartTime().AsTime().Compare(b.run.GetStartTime().AsTime()) })
	}
	return lanes
}

// checkLanes goes by the runner's record, and by the programs' own clocks.
func (l *load) checkLanes() {
	for _, lane := range l.lanes() {
		for i := 1; i < len(lane); i++ {
			a, b := lane[i-1], lane[i]
			if b.run.GetStartTime().AsTime().Before(a.run.GetEndTime().AsTime()) || b.completed() && b.entry().From < a.entry().To {
				l.t.Errorf("%s and %s overlap in their lane:\n%v\n%v", a, b, a.run, b.run)
			}
		}
	}
}

// checkSaves checks that each later run found every save, and that a pull does.
func (l *load) checkSaves() {
	for key, lane := range l.lanes() {
		var saved []*driven
		for _, d := range lane {
			if !d.completed() {
				continue
			}
			saw := d.entry().Saw
			for _, earlier := range saved {
				if !slices.Contains(saw, earlier.n) {
					l.t.Errorf("%s did not find the save of %s", d, earlier)
				}
			}
			if (&played{events: d.events}).count("workspace_persist_skipped") == 0 {
				saved = append(saved, d)
			} else { // No outage lasts as long as --storage-patience.
				l.t.Errorf("%s was not saved:\n%v", d, d.events)
			}
		}
		if len(saved) == 0 {
			continue
		}
		dir := l.t.TempDir()
		l.ok("workspace", "pull", l.slugs["ledger"], dir, "--key", strconv.Itoa(key))
		for _, d := range saved {
			if file, err := os.ReadFile(filepath.Join(dir, strconv.Itoa(d.n))); string(file) != fillerOf(d.n, ledgerWords) {
				l.t.Errorf("the save of %s reads back as %d other bytes: %v", d, len(file), err)
			}
		}
	}
}

// checkArtifacts reads all that are listed or that an event announced.
func (l *load) checkArtifacts() {
	service := artifactv1.NewArtifactServiceClient(l.conn)
	for _, d := range l.all {
		if d.name != "artifact" || d.run == nil {
			continue
		}
		ids := map[string]bool{}
		for _, a := range insist(l, service.ListArtifacts, &artifactv1.ListArtifactsRequest{RunId: d.id}).GetArtifacts() {
			ids[a.GetId()] = true
		}
		if d.completed() && len(ids) != 2 {
			l.t.Errorf("%s wrote 2 artifacts, and has %d", d, len(ids))
		}
		for _, e := range d.events {
			if written := e.GetArtifactWritten(); written != nil {
				ids[written.GetId()] = true
			}
		}
		for id := range ids {
			stream, err := service.DownloadArtifact(l.ctx, &artifactv1.DownloadArtifactRequest{Id: id})
			must(l.t, err)
			body, err := io.ReadAll(rpc.ChunkReader(stream.Recv))
			if err != nil || string(body) != fillerOf(d.n, artifactWords) {
				l.t.Errorf("the artifact %s of %s reads back as %d other bytes: %v", id, d, len(body), err)
			}
		}
	}
}

// summary says how the runs ended, and how much the faults disturbed them.
func (l *load) summary() string {
	counts := map[string]int{"streams resumed": int(l.resumed.Load())}
	for _, d := range l.all {
		status := strings.ToLower(strings.TrimPrefix(d.run.GetStatus().String(), "RUN_STATUS_"))
		if status == "failed" {
			status += " with " + d.run.GetError().GetCode()
		}
		counts[status]++
		counts["events"] += len(d.events)
		for _, e := range d.events {
			if asksToRetry(e) {
				counts["nodes cut off"]++
			}
			if change := e.GetRunStatus(); change.GetStatus() == runnerv1.RunStatus_RUN_STATUS_QUEUED && change.GetError() != nil {
				counts["attempts lost"]++
			}
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[name], " ", name))
	}
	return strings.Join(parts, ", ")
}

// checkLimits checks the concurrency and the rate of the limited runs, by the times that the runners gave them.
func (l *load) checkLimits() {
	runs := slices.DeleteFunc(l.listRuns(), func(r *runnerv1.Run) bool { return r.GetWorkflow() != l.slugs["limited"] })
	for _, r := range runs {
		start, beside, within := r.GetStartTime().AsTime(), 0, 0
		for _, other := range runs {
			ago := start.Sub(other.GetStartTime().AsTime())
			if ago >= 0 && other.GetEndTime().AsTime().After(start) {
				beside++
			}
			if ago >= 0 && ago < time.Second {
				within++
			}
		}
		if beside > chaosAtOnce || within > chaosRate {
			l.t.Errorf("with run %s, %d went at once, and %d started within a second", r.GetId(), beside, within)
		}
	}
}
