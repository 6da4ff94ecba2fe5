package journal_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

// Journals hold these keys. If one changes, a waiting run repeats that call after an upgrade.
func TestKeysNeverChange(t *testing.T) {
	everyOption := &hostv1.AgentCall{
		Prompt: "Résumé ✓", Name: "writer", Provider: "openai", Model: "m", SchemaJson: `{"type":"string"}`,
		Tools: []*hostv1.InlineTool{
			{Name: "refund", Description: "Pays back.", InputSchemaJson: "{}", Effects: "write"},
			{Name: "look", InputSchemaJson: "{}"},
		},
		BuiltinSet: "read-only", BuiltinNames: []string{"read", "", "bash"}, Cwd: "repo", Skills: []string{"b", "a"},
		MaxIterations: 300, HumanInput: true, Memory: proto.String("notes"), SessionId: "any",
		Mcp: []*hostv1.McpServer{
			{Name: "files", Transport: "stdio", Command: "serve", Args: []string{"-v"}, ExcludeTools: []string{"rm"}, Cwd: "."},
			{Name: "web", Transport: "http", Url: "https://mcp.example"},
		},
		Reasoning:   &agentloopv1.Reasoning{Effort: "high", MaxTokens: 2048, Exclude: true},
		Attachments: []*hostv1.Attachment{{MimeType: "image/png", Data: "AAAA", Filename: "a.png"}, {Url: "https://files.example/b"}},
	}
	child := &hostv1.WorkflowCall{Slug: "child", InputJson: `{"a":1}`}
	for name, c := range map[string]struct {
		call journal.Call
		want string
	}{
		"agent": {
			journal.Call{Kind: journal.Agent, Args: &hostv1.AgentCall{Prompt: "Hello"}},
			"2d78242a80d967e1862db1f13b58bc9a-1",
		},
		"agent with every option": {
			journal.Call{Kind: journal.Agent, Args: everyOption},
			"bb6365848cc04866169469268dd9ec64-1",
		},
		"agent with empty options": {
			journal.Call{Kind: journal.Agent, Args: &hostv1.AgentCall{Prompt: "Hello", Memory: proto.String(""), Reasoning: &agentloopv1.Reasoning{}}},
			"88a12dbdd593056de5b37b35f71c160b-1",
		},
		"agent with a secret": {
			journal.Call{Kind: journal.Agent, Args: &hostv1.AgentCall{Prompt: "Use not-a-real-key"}},
			"13c8810acb1468bbf936c2bb037b4b12-1",
		},
		"step": {
			journal.Call{Kind: journal.Step, Args: &hostv1.StepCall{Name: "charge"}},
			"0e660ff5da9cf75c1619593cfe6b25a3-1",
		},
		"step in a scope": {
			journal.Call{Kind: journal.Step, Scope: "outer-1/branch", Args: &hostv1.StepCall{Name: "charge"}},
			"f14af4b84d3f037ff1d7f3f8252a3adc-1",
		},
		"request": {
			journal.Call{Kind: journal.Request, Args: &hostv1.RequestCall{
				Method: "POST", Url: "https://api.example/a?b", Headers: map[string]string{"range": "bytes=1-", "accept": "*/*"}, Body: []byte("x"), RestDigest: "ab",
			}},
			"60a6a7f08d174f45bf2e4b968dce88a4-1",
		},
		"command": {
			journal.Call{Kind: journal.Command, Args: &hostv1.ProcessCall{Command: "make", Cwd: "repo", Env: map[string]string{"B": "", "A": "1"}, Stdin: []byte("x")}},
			"1364b6a50fae9e4e5d7175383fe30a02-1",
		},
		"timer": {journal.Call{Kind: journal.Timer, Args: new(hostv1.FreshCall), Digest: " 1000 1 0"}, "7ffd864e4a54c53166589b007d1c82ab-1"},
		"fresh": {journal.Call{Kind: journal.Fresh, Args: new(hostv1.FreshCall)}, "3c3a6a56b0ff614ef0f522299663331c-1"},
		"usage": {journal.Call{Kind: journal.Usage, Args: new(hostv1.UsageCall)}, "1f67622ad4f386ef8c8a3496f9635887-1"},
		"sleep": {
			journal.Call{Kind: "sleep", Args: &hostv1.SleepCall{Kind: &hostv1.SleepCall_DurationMs{DurationMs: 1500.5}}},
			"24d92b1368c56f74f79a440d8ee4b1e3-1",
		},
		"sleep for no time": {
			journal.Call{Kind: "sleep", Args: &hostv1.SleepCall{Kind: &hostv1.SleepCall_DurationMs{}}},
			"a637d13bc81b937428fc6b550a0fb52e-1",
		},
		"sleep until": {
			journal.Call{Kind: "sleep", Args: &hostv1.SleepCall{Kind: &hostv1.SleepCall_UntilMs{UntilMs: 1.8e12}}},
			"93f8ce24b04b07747fe054472c89be15-1",
		},
		"question": {
			journal.Call{Kind: "humanInput", Args: &hostv1.HumanInputCall{Prompt: "Ship?", Key: "ship", InputJson: `{"type":"confirm"}`}},
			"201e494c0682c2844711e827e283ed09-1",
		},
		"child": {
			journal.Call{Kind: "workflows.call", Args: child},
			"4de45d18edc4df51537595e7798c96dd-1",
		},
		"child with a key": {
			journal.Call{Kind: "workflows.run", Args: &hostv1.WorkflowCall{Slug: "child", IdempotencyKey: "order-7"}},
			"d4093b2243a135ff8e279e75b282c99b-1",
		},
		"schedule": {
			journal.Call{Kind: "workflows.schedule", Args: &hostv1.WorkflowCall{
				Slug: "child", InputJson: "null", Cron: "0 9 * * *", Rate: "1 day", At: "2030-01-01T00:00:00Z", Timezone: "Europe/Paris",
			}},
			"e5d969c54629f37c5a92ea93e85b0008-1",
		},
		"artifact": {
			journal.Call{Kind: "artifacts.write", Digest: "sha256:00ff", Args: &hostv1.ArtifactCall{
				Name: "report.md", ContentType: "text/markdown", MetadataJson: `{"a":1}`, Size: 70000, IsText: true,
			}},
			"93d0e2f8a38156e7bd404997b8d7ae12-1",
		},
	} {
		if got := start(t, new(journaltest.Run), "not-a-real-key").Open(c.call).Key(); got != c.want {
			t.Errorf("%s: key = %q, want %q", name, got, c.want)
		}
	}
}
