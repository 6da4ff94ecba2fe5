package evals

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// load reads a package whose evals/a.eval.ts exports a value. more are other files, by name and text.
func load(t *testing.T, exported string, more ...string) (*Suite, error) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	files := map[string][]byte{"evals/a.eval.ts": []byte("export default " + exported)}
	for i := 0; i < len(more); i += 2 {
		files[more[i]] = []byte(more[i+1])
	}
	if err != nil || filetree.Write(root, files) != nil || os.Symlink(t.TempDir(), filepath.Join(root, "evals/away")) != nil {
		t.Fatal("could not write the package")
	}
	suite, err := Load(t.Context(), root, nil, func(string) {})
	if err == nil {
		t.Cleanup(suite.Close)
	}
	return suite, err
}

func TestAMistakeInACaseIsNamedBeforeAnyRun(t *testing.T) {
	one := func(fields string) string { return `{ cases: [{ name: "a", ` + fields + ` }] }` }
	for exported, want := range map[string]string{
		`[]`: "its default export has no cases",
		`{ cases: [{ name: "a" }, { name: "a" }] }`:                `is called "a" too`,
		`{ cases: [{ name: "a" }], allowWrites: ["https://a.b"] }`: "without a scheme",
		`{ cases: [{ name: "a\nb" }] }`:                            "must be one line",
		one(`check: {}`):                                           `the case "a" has no option "check"; its options are`,
		one(`checks: [() => true]`):                                "must be an object of names and values",
		one(`checks: { kind: "Be kind." }`):                        `the check "kind" of the case "a" must be a function, or an object with a rubric`,
		one(`checks: { kind: { rubric: "x", minScore: 0.8 } }`):    "must be 2, 3, 4 or 5",
		one(`answers: [{ key: "go" }]`):                            "the value of an answer",
		one(`files: { "../out": "" }`):                             `must not have a ".." segment`,
		one(`files: { a: "", "a/b": "" }`):                         "both a file and the directory",
		one(`files: "away"`):                                       "the package has no directory evals/away",
		one(`files: "."`):                                          "evals/away is neither a file nor a link to one in the package",
		one(`input: JSON.parse("{")`):                              "(evals/a.eval.ts:1)",
		`process.exit(3)`:                                          "ended before it had answered (exit status 3)",
	} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			if _, err := load(t, exported); err == nil || !strings.HasPrefix(err.Error(), "evals/a.eval.ts: ") || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", exported, err, want)
			}
		})
	}
}

// oneRun is a server on which every run completes with the same events and files.
type oneRun struct {
	events  []*runnerv1.Event
	files   string
	started []*runnerv1.StartCaseRequest
	// signature may refuse a case.
	signature *signature.Signature
}

func (o *oneRun) Start(_ context.Context, req *runnerv1.StartCaseRequest) (*runnerv1.Run, error) {
	o.started = append(o.started, req)
	if err := o.signature.CheckInput("desk", req.GetRun().GetInputJson()); err != nil {
		return nil, err
	}
	return &runnerv1.Run{Id: "R", Workflow: "desk"}, nil
}

func (o *oneRun) Follow(_ context.Context, id string, each func(*runnerv1.Event)) (*runnerv1.Run, error) {
	for _, e := range o.events {
		each(e)
	}
	return &runnerv1.Run{Id: id, Status: runnerv1.RunStatus_RUN_STATUS_COMPLETED, OutputJson: `{"list": [2, 1]}`}, nil
}

func (o *oneRun) Files(context.Context, string) ([]byte, error) { return []byte(o.files), nil }

func TestChecksPassOnlyOnWhatIsKnown(t *testing.T) {
	t.Parallel()
	suite, err := load(t, `{ checks: { shared: () => true }, cases: [{ name: "a", files: "given", checks: {
		sorts: ({ output }) => output.list.sort()[0] === 1,
		unsorted: async ({ output }) => output.list[0] === 2,
		calls: ({ toolCalls }) => JSON.stringify(toolCalls) === '[{"name":"kept","input":"{broken","error":"","agent":"clerk","workflow":"desk"}]',
		reads: ({ files }) => files.text("./a.txt") === "hi",
		undefined: ({ output }) => output.items?.includes("a"),
		truthy: () => "yes",
		omitted: ({ files }) => files.text("big") === "",
		absent: ({ files }) => !files.has("other"),
	} }, { name: "b", expectError: "VALIDATION" }] }`, "evals/given/deep/x.txt", "x")
	if err != nil {
		t.Fatal(err)
	}
	start := func(name string) *runnerv1.Event {
		return &runnerv1.Event{AgentName: "clerk", Kind: &runnerv1.Event_ToolCallStart{ToolCallStart: &runnerv1.ToolCallStart{ToolCallId: "1", ToolName: name}}}
	}
	server := &oneRun{files: `{"truncated": true, "files": [{"path": "a.txt", "content": "aGk="}, {"path": "big", "omitted": "it is large"}]}`, events: []*runnerv1.Event{
		start("cut off"), {Kind: &runnerv1.Event_TurnReset{}}, start("kept"),
		{Kind: &runnerv1.Event_ToolCallInputComplete{ToolCallInputComplete: &runnerv1.ToolCallInputComplete{ToolCallId: "1", InputJson: "{broken"}}},
		{Kind: &runnerv1.Event_ModelCallEnded{}}, {Kind: &runnerv1.Event_TurnReset{}},
		{Kind: &runnerv1.Event_ToolCallError{ToolCallError: &runnerv1.ToolCallError{ToolCallId: "1"}}},
	}}
	report := Run(t.Context(), suite, server, &Plan{Models: []Model{{}}, Repeat: 1, Concurrency: 1, Timeout: time.Hour, Say: func(string) {}})
	results := report.Models[0].Cases
	want := `^check failed: undefined: it returned undefined, and a check passes only by returning true
check failed: truthy: it returned 'yes'.*
check failed: omitted: the content of big was not kept: it is large \(evals/a.eval.ts:8\)
check failed: absent: the run left too many files.*$`
	if trial := results[0].Trials[0]; len(trial.Checks) != 9 || !regexp.MustCompile(want).MatchString(strings.Join(trial.problems(), "\n")) {
		t.Errorf("%d checks, with the problems:\n%s", len(trial.Checks), strings.Join(trial.problems(), "\n"))
	}
	if got := results[1].Trials[0].Reason; got != "the run completed, and was expected to fail with VALIDATION" {
		t.Errorf("the second case: %q", got)
	}
	if f := server.started[0].GetFiles().GetFiles(); len(f) != 1 || fmt.Sprintf("%s %s", f[0].GetPath(), f[0].GetContent()) != "deep/x.txt x" {
		t.Errorf("the files: %v", f)
	}
}

func TestACaseMayExpectTheSchemaToRefuseIt(t *testing.T) {
	t.Parallel()
	suite, err := load(t, `{ cases: [{ name: "a", input: 1 },
		{ name: "b", input: 1, expectError: "VALIDATION", checks: { says: ({ error }) => error.message.endsWith("must be a string") } }] }`)
	if err != nil {
		t.Fatal(err)
	}
	server := &oneRun{signature: &signature.Signature{Input: &signature.Side{Schema: []byte(`{"type": "string"}`)}}}
	results := Run(t.Context(), suite, server, &Plan{Models: []Model{{}}, Repeat: 1, Concurrency: 1, Timeout: time.Hour, Say: func(string) {}}).Models[0].Cases
	if a, b := results[0].Trials[0], results[1].Trials[0]; a.Status != Failed || !strings.Contains(a.Reason, "must be a string") || b.Status != Passed || len(b.Checks) != 1 {
		t.Errorf("got %+v and %+v", a, b)
	}
}

func TestTheJudgeTakesOnlyItsOwnEntriesOfAScript(t *testing.T) {
	got, err := judgeScript(`{"version": 1, "agents": [{"prompt": "order", "replies": []}, {"name": "eval-judge", "replies": []},]} // The end.`)
	if want := `{"version":1,"agents":[{"name":"eval-judge","replies":[]}]}`; got != want || err != nil {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}

func TestAWrittenAnswerOutlastsAKeyThatWasMadeUp(t *testing.T) {
	for want, a := range map[string]Answered{
		`{ key: "ship", value: "yes" },`:                  {"ship", "Ship?", `{"value": "yes", "isOther": false}`},
		`{ prompt: "Which?", value: ["a"], other: "c" },`: {"input-2", "Which?\nOf run 7.", `{"values": ["a"], "other": "c"}`},
		`{ prompt: "Say \"why\".", value: "a\u2028b" },`:  {"toolu_01A", `Say "why".`, `{"value": "a\u2028b"}`},
	} {
		if got := a.source(nil); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWrittenAnswersTellEqualKeysApart(t *testing.T) {
	const yes, no = `{"value": "yes"}`, `{"value": "no"}`
	all := []Answered{
		{"refund", "Refund?\nIt is small.", yes}, {"refund", "Refund?\nIt is huge.", no},
		{"again", "Again?", yes}, {"again", "Again?", no}, {"ship", "Ship 1?", yes}, {"ship", "Ship 2?", yes},
	}
	for i, want := range []string{
		`{ key: "refund", prompt: "It is small.", value: "yes" },`, `{ key: "refund", prompt: "It is huge.", value: "no" },`,
		`{ key: "again", value: "yes" },`, `{ key: "again", value: "no" },`, `{ key: "ship", value: "yes" },`, `{ key: "ship", value: "yes" },`,
	} {
		if got := all[i].source(all); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestACheckCannotPassByMistake(t *testing.T) {
	t.Parallel()
	suite, err := load(t, `{ cases: [{ name: "files", checks: {
		known: ({ files }) => files.has("out") && files.has("./out/") && !files.has("ou") && files.json("out/a.json") === 1,
		absolute: ({ files }) => !files.has("/workspace/out/a.json"),
		skipped: ({ files }) => !files.has("app/node_modules/x"),
		directory: ({ files }) => files.text("out") === "",
	} },
	{ name: "rejects", checks: { a: () => (Promise.reject(new Error("at once")), true) } },
	{ name: "throws", checks: { a: () => (setTimeout(() => { throw new Error("later") }, 20), true) } },
	{ name: "lingers", checks: { a: () => (setInterval(() => {}, 1000), true) } }] }`)
	if err != nil {
		t.Fatal(err)
	}
	server := &oneRun{files: `{"files": [{"path": "out/a.json", "content": "77u/MQ=="}]}`} // A BOM and 1.
	report := Run(t.Context(), suite, server, &Plan{Models: []Model{{}}, Repeat: 1, Concurrency: 1, Timeout: time.Hour, Say: func(string) {}})
	for i, want := range []string{
		`^failed check failed: absolute: .*not a path within.*\|check failed: skipped: .*node_modules is not kept.*\|check failed: directory: out is a directory`,
		`^error .*not awaited failed: at once`, `^error .*not awaited failed: later`, `^passed $`,
	} {
		trial := report.Models[0].Cases[i].Trials[0]
		if got := fmt.Sprintf("%s %s", trial.Status, strings.Join(trial.problems(), "|")); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
