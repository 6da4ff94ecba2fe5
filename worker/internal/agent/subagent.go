package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
)

// delegate runs a subagent. Its records go in the entry of the agent that
// called it, so the two are rewound together and each goes on from its last step.
func (a *Agent) delegate(ctx context.Context, task builtin.Task, call tools.Call) (string, error) {
	order, err := a.order(task)
	if err != nil {
		return "", err
	}
	child, err := a.team.prepare(order, a.inline, Opening{Parent: a.Conversation, ParentCall: call.ID})
	if err != nil {
		return "", err
	}
	defer a.team.running.Add(-1)
	if child.memory.Memory != nil && a.memory.Memory != nil && overlap(child.memory.Dir(), a.memory.Dir()) {
		return "", fmt.Errorf("a subagent cannot share your memory, %s; name another directory, or none", a.memory.Dir())
	}
	child.log.Entry, child.log.Files = a.log.Entry, a.log.Files
	_, begin := child.past()
	child.number = child.Identify(begin.GetAgentNumber())
	err = child.run(ctx)
	return child.answer.GetText(), err
}

func overlap(a, b string) bool {
	return strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b+"/", a+"/")
}

// order gives a task what a subagent inherits.
func (a *Agent) order(task builtin.Task) (*hostv1.AgentCall, error) {
	order := &hostv1.AgentCall{
		Prompt: task.Prompt, Name: task.Name, Provider: a.call.GetProvider(), Model: task.Model,
		Cwd: a.call.GetCwd(), Reasoning: a.call.GetReasoning(), MaxIterations: a.call.GetMaxIterations(),
		Secrets: a.call.GetSecrets(), Approval: a.call.GetApproval(),
	}
	if task.Provider != "" {
		order.Provider = task.Provider
	}
	if order.GetModel() == "" && order.GetProvider() == a.call.GetProvider() {
		order.Model = a.call.GetModel()
	}
	if task.Provider == "" && task.Model == "" {
		order.Route = a.call.GetRoute()
	}
	if a.session != nil && a.session.Desktop {
		order.SessionId = a.session.ID
	}
	if task.Memory != "" {
		order.Memory = &task.Memory
	}
	var offered []string
	wanted := func(name string) bool {
		offered = append(offered, name)
		return task.Tools == nil || slices.Contains(task.Tools, name)
	}
	for _, name := range a.builtins {
		if name != "subagent" && wanted(name) {
			order.BuiltinNames = append(order.BuiltinNames, name)
		}
	}
	for _, tool := range a.call.GetTools() {
		if wanted(tool.GetName()) {
			order.Tools = append(order.Tools, tool)
		}
	}
	for _, name := range task.Tools {
		if !slices.Contains(offered, name) {
			return nil, fmt.Errorf("a subagent cannot have the tool %q; choose from [%s]", name, strings.Join(offered, ", "))
		}
	}
	return order, nil
}
