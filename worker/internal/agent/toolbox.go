package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// toolbox lends an agent's tools to the code of its run_code.
type toolbox struct{ a *Agent }

func (b toolbox) Names() []string {
	return slices.DeleteFunc(slices.Clone(b.a.tools), func(tool *toolcall.Tool) bool {
		return !tool.Inline && slices.Contains([]string{"subagent", "human_input", findTools, "run_code"}, tool.Name)
	}).Names()
}

func (b toolbox) Call(ctx context.Context, outer tools.Call, n int, name, inputJSON string, started func()) (string, bool) {
	defer started()
	if names := b.Names(); !slices.Contains(names, name) {
		return "the code has no such tool; it can call " + strings.Join(names, ", "), true
	}
	a, request := b.a, &agentloopv1.ToolCall{Id: fmt.Sprintf("%s.%d", outer.ID, n), Name: name, InputJson: inputJSON}
	a.emitCallStart(request, outer.ID)
	a.emitCallInput(request)
	call := a.Calls.NewCall(request, a.tools)
	a.log.OpenNested(outer.ID, call)
	call.Started, call.Waiting = started, outer.Waiting
	if !call.Tool.Replayed() { // Only those must start in the order in which they are recorded.
		started()
	}
	if _, err := a.Calls.Run(ctx, call); err != nil {
		return a.team.Mask.Text(err.Error()), true
	}
	result := call.Record.Result(call.ID)
	return a.team.Mask.Text(result.GetText()), result.GetIsError()
}
