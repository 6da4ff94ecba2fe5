package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// toolbox lends an agent's tools to the code of its run_code.
type toolbox struct{ a *Agent }

func (b toolbox) Names() []string {
	names := []string{}
	for _, tool := range b.a.tools {
		_, inline := b.a.replayed[tool.Name]
		if inline || !slices.Contains([]string{"subagent", "human_input", findTools, "run_code"}, tool.Name) {
			names = append(names, tool.Name)
		}
	}
	return names
}

func (b toolbox) Call(ctx context.Context, outer tools.Call, n int, name, inputJSON string, started func()) (string, bool) {
	defer started()
	a, call := b.a, &agentloopv1.ToolCall{Id: fmt.Sprintf("%s.%d", outer.ID, n), Name: name, InputJson: inputJSON}
	if names := b.Names(); !slices.Contains(names, name) {
		return "the code has no such tool; it can call " + strings.Join(names, ", "), true
	}
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallStart{ToolCallStart: &runnerv1.ToolCallStart{ToolCallId: call.GetId(), ToolName: name, ParentToolCallId: outer.ID}}})
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallInputComplete{ToolCallInputComplete: &runnerv1.ToolCallInputComplete{ToolCallId: call.GetId(), InputJson: inputJSON}}})
	if a.replayed[name] {
		// The program's variables must be filled again after a crash, in this order.
		a.add(&journalv1.Record{Kind: &journalv1.Record_CodeCall{CodeCall: &journalv1.CodeCall{ToolCallId: outer.ID, Call: call}}})
	} else {
		started()
	}
	result := a.runTool(ctx, call, started)
	return a.team.Mask.Text(result.GetText()), result.GetIsError()
}
