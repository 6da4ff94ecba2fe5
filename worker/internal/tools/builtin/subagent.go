package builtin

import (
	"context"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Task is what a model hands to a subagent. Nil Tools means all that it may have.
type Task struct {
	Prompt, Name, Model, Provider, Memory string
	Tools                                 []string
}

// Subagent returns the tool subagent. delegate returns the task's answer, and
// keeps the record of its conversation and its files.
func Subagent(env tools.Env, delegate func(context.Context, Task, tools.Call) (string, error)) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "subagent", Effects: tools.Idempotent, NoFiles: true, StaysInRun: true,
		Description: "Hand a self-contained task to a new agent, and get its final reply. It shares your files, and sees nothing of this conversation.",
		InputSchema: `{"type":"object","properties":{
			"prompt":{"type":"string","minLength":1},
			"name":{"type":"string","maxLength":200},
			"model":{"type":"string","maxLength":256},
			"provider":{"type":"string","maxLength":100},
			"tools":{"type":"array","items":{"type":"string"},"description":"Default: yours"},
			"memory":{"type":"string","maxLength":1024,"description":"A directory for its lasting notes"}
		},"required":["prompt"],"additionalProperties":false}`,
	}, func(ctx context.Context, task Task, call tools.Call) (tools.Result, error) {
		text, err := delegate(ctx, task, call)
		return tools.Result{Text: text, Summary: text}, err
	})
}
