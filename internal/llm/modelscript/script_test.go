package modelscript_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func show(s *agentloopv1.Script) string {
	var out strings.Builder
	for _, reply := range s.GetReplies() {
		for _, b := range reply.GetBlocks() {
			out.WriteString(b.GetText() + b.GetToolCall().GetName() + b.GetToolCall().GetInputJson())
		}
		out.WriteString(";")
	}
	return out.String()
}

func TestTake(t *testing.T) {
	const text = `{"version": 1, "agents": [ // one for each call
		{"prompt": "item 1", "replies": [{"text": "one"}]},
		{"prompt": "item 10", "replies": [{"text": "ten"}]},
		{"name": "fixer", "replies": [{"text": "é", "toolCalls": [
			{"name": "edit", "input": {"z": 1.50, /* kept */ "a": ["<"],}}, {"name": "ls"}]}]},
	]} // end`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), utf16} {
		f, err := modelscript.Parse("s.jsonc", []byte(saved))
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range [][3]string{{"", "item 10", "ten;"}, {"x", "do item 1 now", "one;"}, {"fixer", "p", `éedit{"z":1.50,"a":["<"]}ls{};`}} {
			if got, err := f.Take(c[0], c[1]); err != nil || show(got) != c[2] {
				t.Errorf("Take(%q, %q) = %s, %v; want %s", c[0], c[1], show(got), err, c[2])
			}
		}
		_, err = f.Take("fixer", "item 1")
		if !fault.Is(err, fault.ModelUnresolved) || !strings.Contains(err.Error(), `"fixer"`) || !strings.Contains(err.Error(), "--record") {
			t.Errorf("Take() with none left: %v", err)
		}
	}
}

func TestBadFiles(t *testing.T) {
	reply := func(s string) string { return "{\"version\":1,\"agents\":[{\"replies\":[\n" + s + "]}]}" }
	for text, want := range map[string]string{
		"":                     "s.jsonc: line",
		"{\n\"a\" 1}":          "s.jsonc: line 2",
		"[]":                   "s.jsonc:1: the script must be an object",
		`{"agents":[]}`:        `s.jsonc:1: "version" is missing`,
		`{"version":2}`:        `s.jsonc:1: "version" is 2`,
		reply(`"hi"`):          "s.jsonc:2: a reply must be an object",
		reply(`{}`):            "s.jsonc:2: a reply needs",
		reply(`{"Text":""}`):   `s.jsonc:2: unknown key "Text"; a reply has text, toolCalls`,
		reply(`{"text":null}`): `s.jsonc:2: "text" must be a string`,

		reply(`{"text":"","text":""}`):                     `s.jsonc:2: "text" is set twice`,
		reply(`{"toolCalls":{}}`):                          `s.jsonc:2: "toolCalls" must be a list`,
		reply("{\"toolCalls\":[{\n\"input\":\"a\"}]}"):     "s.jsonc:2: \"name\" is missing\ns.jsonc:3: \"input\" must be an object",
		reply(`{"text":"` + "\xff" + `"}`):                 "not UTF-8",
		"[" + strings.Repeat("0,", 1<<20):                  "at most 500000 values",
		strings.Repeat("[", modelscript.MaxBytes):          "s.jsonc:1: nested more than 200 deep",
		strings.Repeat(" ", modelscript.MaxBytes+1) + "{}": "at most 8 MiB",
	} {
		if _, err := modelscript.Parse("s.jsonc", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.80q) = %v, want %q", text, err, want)
		}
	}
}

func TestRecordingReplaysInAnyOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		agents := rapid.SliceOfNDistinct(rapid.Custom(func(t *rapid.T) [2]string {
			return [2]string{rapid.SampledFrom([]string{"", "n"}).Draw(t, "name"), rapid.StringMatching(`[ab\n]{0,5}`).Draw(t, "prompt")}
		}), 1, 5, rapid.ID).Draw(t, "agents")
		input := rapid.SampledFrom([]string{`{"z":1,"a":"<"}`, `{"half`, `[1]`}).Draw(t, "input")
		text := func(s string) *runnerv1.Event {
			return &runnerv1.Event{Kind: &runnerv1.Event_TextDelta{TextDelta: &runnerv1.TextBlock{Text: s}}}
		}
		var r modelscript.Recorder
		for attempt := range uint32(2) {
			for step := range 10 { // the agents' events interleave
				for i, a := range agents {
					ended := &runnerv1.Event{Kind: &runnerv1.Event_ModelCallEnded{}}
					e := []*runnerv1.Event{
						{Kind: &runnerv1.Event_TurnStarted{TurnStarted: &runnerv1.TurnStarted{Prompt: a[1]}}},
						text("void"), {Kind: &runnerv1.Event_TurnReset{}},
						{Kind: &runnerv1.Event_ToolCallStart{ToolCallStart: &runnerv1.ToolCallStart{ToolCallId: "c", ToolName: "t"}}},
						{Kind: &runnerv1.Event_ToolCallInputComplete{ToolCallInputComplete: &runnerv1.ToolCallInputComplete{ToolCallId: "c", InputJson: input}}},
						ended, ended, text(fmt.Sprint(attempt)), text(fmt.Sprint(i)), ended,
					}[step]
					e.Attempt, e.AgentId, e.AgentName = attempt+1, fmt.Sprint(i), a[0]
					r.Add(e)
				}
			}
		}
		f, err := modelscript.Parse("s", r.Bytes())
		if err != nil {
			t.Fatal(err)
		}
		for _, i := range rapid.Permutation([]int{0, 1, 2, 3, 4}[:len(agents)]).Draw(t, "order") {
			got, err := f.Take(agents[i][0], agents[i][1])
			if want := fmt.Sprintf("t%s;;1%d;", input, i); err != nil || show(got) != want {
				t.Fatalf("agent %d got %s, %v; want %s\n%s", i, show(got), err, want, r.Bytes())
			}
		}
	})
}
