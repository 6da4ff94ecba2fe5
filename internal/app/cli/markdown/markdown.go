// Package markdown writes an agent's conversation for a person. Whatever a model,
// a tool or a workflow wrote lies in a code block or a code span that it cannot
// close, so it can neither forge a heading nor steer a terminal.
package markdown

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// Page writes to Out, which keeps its own errors.
type Page struct{ Out io.Writer }

// Agent opens a transcript.
func (p Page) Agent(t *runnerv1.Transcript) {
	title := span(t.GetAgentId())
	if t.GetAgentName() != "" {
		title += ", named " + span(t.GetAgentName())
	}
	if t.GetPath() != "" {
		title += ", at " + span(t.GetPath())
	}
	if t.GetParentAgentId() != "" {
		title += ", a subagent of " + span(t.GetParentAgentId())
	}
	p.line("# %s", title)
}

// Entry writes one entry of a transcript. Tools are only named there.
func (p Page) Entry(e *runnerv1.TranscriptEntry) {
	switch kind := e.GetKind().(type) {
	case *runnerv1.TranscriptEntry_Setup:
		p.instructions(kind.Setup)
		var names []string
		for _, tool := range kind.Setup.GetTools() {
			names = append(names, span(tool.GetName()))
		}
		p.line("Tools: %s", cmp.Or(strings.Join(names, ", "), "none"))
	case *runnerv1.TranscriptEntry_Message:
		remark := ""
		if e.GetHistory() {
			remark = " (from an earlier turn)"
		} else if e.GetRequest() > 0 {
			remark = fmt.Sprintf(" (request %d, %s)", e.GetRequest(), span(e.GetModel()))
		}
		p.message(kind.Message, remark)
	case *runnerv1.TranscriptEntry_Summary:
		p.line("## Summary (request %d, %s)", e.GetRequest(), span(e.GetModel()))
		p.block("text", kind.Summary)
	case *runnerv1.TranscriptEntry_Compacted:
		p.line("## Compaction")
		p.line("The conversation was shortened to fit the model, and now has %s. The next request shows what was left.", messages(kind.Compacted))
	case *runnerv1.TranscriptEntry_Dropped:
		p.line("## Taken back")
		p.line("A hook, a restart or a retry took back the last %s.", messages(kind.Dropped))
	case *runnerv1.TranscriptEntry_Error:
		p.line("## Failed with %s", span(kind.Error.GetCode()))
		p.block("text", kind.Error.GetMessage())
	}
}

// Request writes all of a model call.
func (p Page) Request(agentID string, number uint32, r *runnerv1.GetModelRequestResponse) {
	p.line("# Request %d of %s", number, span(agentID))
	switch {
	case r.GetModel() == "":
		p.line("No model has answered it.")
	case r.GetSummary():
		p.line("Answered by %s. It asked for a summary.", span(r.GetModel()))
	case r.GetToolsForbidden():
		p.line("Answered by %s, which was told to call no tool.", span(r.GetModel()))
	default:
		p.line("Answered by %s.", span(r.GetModel()))
	}
	p.instructions(r.GetSetup())
	for _, tool := range r.GetSetup().GetTools() {
		p.line("## Tool %s", span(tool.GetName()))
		p.block("text", tool.GetDescription())
		p.block("json", tool.GetInputSchemaJson())
	}
	for _, message := range r.GetMessages() {
		p.message(message, "")
	}
}

func (p Page) instructions(setup *runnerv1.ModelSetup) {
	p.line("## System")
	for _, part := range setup.GetInstructions() {
		p.block("text", part)
	}
	if effort := setup.GetReasoningEffort(); effort != "" {
		p.line("Reasoning effort: %s", span(effort))
	} else if tokens := setup.GetReasoningMaxTokens(); tokens > 0 {
		p.line("Reasoning: at most %d tokens", tokens)
	}
	if schema := setup.GetOutputSchemaJson(); schema != "" {
		p.line("The answer's schema:")
		p.block("json", schema)
	}
}

func (p Page) message(m *runnerv1.ModelMessage, remark string) {
	if m.GetRole() == "assistant" {
		p.line("## Assistant%s", remark)
	} else {
		p.line("## User%s", remark)
	}
	if len(m.GetBlocks()) == 0 {
		p.line("It is empty, or was cut off and discarded.")
	}
	for _, b := range m.GetBlocks() {
		switch kind := b.GetKind().(type) {
		case *runnerv1.ModelBlock_Text:
			p.block("text", kind.Text)
		case *runnerv1.ModelBlock_Reasoning:
			p.line("Reasoning:")
			p.block("text", kind.Reasoning)
		case *runnerv1.ModelBlock_ToolCall:
			p.line("Call %s of %s:", span(kind.ToolCall.GetId()), span(kind.ToolCall.GetName()))
			p.block("json", kind.ToolCall.GetInputJson())
		case *runnerv1.ModelBlock_ToolResult:
			p.result(kind.ToolResult)
		case *runnerv1.ModelBlock_File:
			p.file(kind.File)
		}
	}
}

func (p Page) result(r *runnerv1.ModelToolResult) {
	if r.GetIsError() {
		p.line("Call %s failed:", span(r.GetCallId()))
	} else {
		p.line("Result of %s:", span(r.GetCallId()))
	}
	p.block("text", r.GetText())
	for _, file := range r.GetFiles() {
		p.file(file)
	}
}

func (p Page) file(f *runnerv1.ModelFile) {
	facts := []string{span(f.GetMimeType())}
	for _, name := range []string{f.GetFilename(), f.GetUrl()} {
		if name != "" {
			facts = append(facts, span(name))
		}
	}
	if f.GetSize() > 0 {
		facts = append(facts, fmt.Sprintf("%d bytes, SHA-256 %s", f.GetSize(), span(f.GetSha256())))
	}
	p.line("File: %s", strings.Join(facts, ", "))
}

func messages(n uint32) string {
	if n == 1 {
		return "1 message"
	}
	return fmt.Sprintf("%d messages", n)
}

func (p Page) line(format string, args ...any) { fmt.Fprintf(p.Out, format+"\n\n", args...) }

func (p Page) block(language, text string) {
	text = show.Text(text)
	fence := strings.Repeat("`", max(3, longestRun(text)+1))
	p.line("%s%s\n%s\n%s", fence, language, strings.TrimSuffix(text, "\n"), fence)
}

func span(text string) string {
	text = cmp.Or(show.Line(text), " ")
	run := longestRun(text)
	if run > 0 {
		text = " " + text + " "
	}
	marks := strings.Repeat("`", run+1)
	return marks + text + marks
}

// longestRun counts the most backticks that follow each other in text.
func longestRun(text string) (longest int) {
	run := 0
	for _, b := range []byte(text) {
		if run++; b != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}
