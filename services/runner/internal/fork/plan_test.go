package fork_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/fork"
)

// recording reads one record from each line: its key, and then its text.
func recording(t *testing.T, lines string) *fork.Recording {
	r := new(fork.Recording)
	for i, line := range strings.Split(strings.TrimSpace(lines), "\n") {
		key, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		record := new(journalv1.Record)
		if err := prototext.Unmarshal([]byte(text), record); err != nil {
			t.Fatal(line, err)
		}
		body, err := proto.Marshal(record)
		if err != nil {
			t.Fatal(err)
		}
		r.Add(&runnerv1.JournalRecord{Position: int64(i + 1), Key: key, Format: 1, Body: body})
	}
	return r
}

// planned describes a plan, with a star for each write that began before the point, or its refusal.
func planned(r *fork.Recording, from string, otherEnvironment bool) string {
	p, err := r.Plan("R", from, otherEnvironment, 0)
	if err != nil {
		return fault.From(err).Code + " " + fault.From(err).Message + "; " + fault.From(err).Hint
	}
	text := fmt.Sprintf("%s cut=%d kept=%d %v%v", p.GetPoint(), p.Cut, p.GetKeptPoints(), p.Without, p.Only)
	for _, w := range p.GetWrites() {
		text += fmt.Sprintf(" <%s%s>", w.GetLabel(), strings.Repeat("+", int(w.GetCount()-1)))
		if w.GetBeforePoint() {
			text += "*"
		}
	}
	return text
}

func wantPlans(t *testing.T, r *fork.Recording, otherEnvironment bool, plans map[string]string) {
	t.Helper()
	for from, want := range plans {
		got := planned(r, from, otherEnvironment)
		if prefix, cut := strings.CutSuffix(want, "…"); got != want && (!cut || !strings.HasPrefix(got, prefix)) {
			t.Errorf("from %s:\n got %s\nwant %s", from, got, want)
		}
	}
}

func TestEachPointHasANameOfItsOwn(t *testing.T) {
	r := recording(t, `
		b begin {kind: "step" name: "try" path: "/1.1" made_after: 0 order: 2} started {}
		a begin {kind: "step" name: "try" path: "/1.0" made_after: 0 order: 1} end {}
		c begin {kind: "step" name: "try#1"} end {reply {thrown_json: "1"}}
		d begin {kind: "humanInput" path: "b/1.3"} value: ""
		e begin {kind: "agent" agent_number: 7} message {role: ROLE_ASSISTANT}
		f begin {kind: "agent" name: "a:1" agent_number: 8} message {role: ROLE_ASSISTANT}
		f end {resumable: true reply {error {}}}
		g begin {kind: "request"} started {}`)
	var got []string
	for _, p := range r.Points() {
		got = append(got, strings.TrimSpace(fmt.Sprint(p.GetName(), " ", p.GetStatus(), " ", p.GetModelCalls(), " ", p.GetWithin())))
	}
	const want = "try#2 completed 0 branch 0|try#3 unfinished 0 branch 1|try#1 failed 0|question unfinished 0 try#3, branch 3|agent-7 unfinished 1|a:1 failed 2"
	if strings.Join(got, "|") != want {
		t.Errorf("the points are %q", got)
	}
	wantPlans(t, r, false, map[string]string{
		"try":       `VALIDATION run R has 2 points named "try"; choose one, such as try#2, try#3;…`,
		"try#1":     "try#1 cut=2 kept=1 [][]",
		"a:1":       "a:1 cut=5 …",
		"a:1:2":     "a:1:2 cut=6 …",
		"agent-8:2": "a:1:2 cut=6 …",
		"agent-7:1": "agent-7 cut=4 …",
		"agent-7:2": `NOT_FOUND the agent "agent-7" has no model call 2: its recording has 1…`,
		"agent-7:0": "VALIDATION an agent's model calls count from 1…",
		"try#1:1":   `VALIDATION "try#1" is a step…`,
		"other":     "NOT_FOUND run R has no step, agent or question named \"other\"; `trestle runs R --steps` lists the points",
	})
	wantPlans(t, new(fork.Recording), false, map[string]string{"x": "NOT_FOUND run R has no step, agent or question to start from…"})
}

func TestAPlanListsEveryWriteThatMayHappenAgain(t *testing.T) {
	r := recording(t, `
		done begin {kind: "request"} started {label: "POST done" write: true}
		done end {}
		server begin {kind: "command"} started {label: "serve" write: true}
		server end {outcome {again: true}}
		raw begin {kind: "unrecorded"} started {label: "socket"}
		browser begin {kind: "agent" name: "surfer"} spoiled: "it drove a browser"
		wrote begin {kind: "wrote" agent_entry: "browser"} started {label: "a click"}
		plain begin {kind: "agent" agent_number: 1} message {role: ROLE_ASSISTANT}
		plain end {}
		beside begin {kind: "request"} started {label: "POST beside" write: true}
		a begin {kind: "agent" name: "w" agent_number: 2 writing_tools: "bash"} message {role: ROLE_ASSISTANT blocks {tool_call {id: "1" name: "bash"}}}
		beside end {}
		a results {results {call_id: "1"}}
		a message {role: ROLE_ASSISTANT blocks {tool_call {id: "2" name: "bash"}} blocks {tool_call {id: "3" name: "bash"}} blocks {tool_call {id: "4" name: "read"}}}
		a held: "3"
		a results {results {call_id: "2"} results {call_id: "3"} results {call_id: "4"}}
		a end {}
		read begin {kind: "request"} started {label: "GET read"}
		child begin {kind: "workflows.call" label: "child"} end {}
		last begin {kind: "humanInput" name: "last"} value: ""`)
	const always = " <serve>* <socket>* <a click by surfer>*"
	wantPlans(t, r, false, map[string]string{
		"w":    "w cut=10 kept=1 [][]" + always + " <POST beside>* <a call of bash by w+> <child>",
		"w:2":  "w:2 cut=13 kept=1 [][]" + always + " <a call of bash by w> <child>",
		"last": "last cut=19 kept=2 [][]" + always,
	})
	wantPlans(t, r, true, map[string]string{
		"last": "last cut=19 kept=0 [][] <POST done>*" + always + " <POST beside>* <a call of bash by w+>* <child>*",
		"w:2":  "VALIDATION a fork into another environment cannot start within an agent…",
	})
}

func TestAPointThatWasRetriedKeepsNothingOfItsEarlierTry(t *testing.T) {
	wantPlans(t, recording(t, `
		outer begin {kind: "step" name: "outer"} started {label: "outer" write: true}
		inner begin {kind: "step" name: "inner" path: "outer"} started {label: "inner" write: true}
		inner end {}
		outer end {reply {thrown_json: "1"}}
		border begin {kind: "retry"} value: ""
		outer begin {kind: "step" name: "outer"} started {label: "outer" write: true}
		outer end {}`), false, map[string]string{"outer": "outer cut=5 kept=0 [inner outer][] <inner>* <outer>"})
}

func TestAPlanWarnsOfWhatItKeepsAndMayYetRunAgain(t *testing.T) {
	r := recording(t, `
		charge begin {kind: "request"} started {label: "POST charge" write: true}
		charge end {}
		lost begin {kind: "command"} started {label: "make" write: true}
		lost end {} checkpoint {problem: "no room"}
		mended begin {kind: "agent" name: "mended"} results {} checkpoint {problem: "no room"}
		mended end {} checkpoint {snapshot: "s"}
		point begin {kind: "agent" name: "point"} end {} checkpoint {problem: "no room"}
		mail begin {kind: "request"} started {label: "POST mail" write: true}`)
	for version, want := range map[uint32]string{0: "1 POST mail=false", 2: "3 POST mail=false POST charge=true make=true"} {
		p, err := r.Plan("R", "point", false, version)
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(p.GetWriteCount())
		for _, w := range p.GetWrites() {
			got += fmt.Sprintf(" %s=%v", w.GetLabel(), w.GetIfCodeDiffers())
		}
		if got != want || fmt.Sprint(p.GetFilesNotKept()) != "[make: no room]" {
			t.Errorf("with version %d, the writes are %q and the files not kept %q", version, got, p.GetFilesNotKept())
		}
		border, err := p.Border(9)
		record := new(journalv1.Record)
		if err != nil || proto.Unmarshal(border.GetBody(), record) != nil || fmt.Sprint(record.GetBorder().GetFork().GetLaterAgents()) != "[point]" {
			t.Errorf("the border is %v; %v", record, err)
		}
	}
}
