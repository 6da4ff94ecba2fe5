package builtin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/workflow/cron"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// The kinds of the results of clock and todo.
const (
	KindClock = "clock" // utc, epochSeconds, local
	KindTodo  = "todo"  // todos
)

func clockTool(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "clock", Effects: tools.Read,
		Description: "Get the current time.",
		InputSchema: `{"type":"object","properties":{"timezone":{"type":"string","description":"IANA name; default UTC"}},"additionalProperties":false}`,
	}, func(_ context.Context, args struct{ Timezone string }, _ tools.Call) (tools.Result, error) {
		zone, err := cron.Zone(args.Timezone)
		if err != nil {
			return tools.Result{}, err
		}
		now := time.Now()
		local := now.In(zone).Format("Monday 2006-01-02 15:04:05 -07:00 ") + zone.String()
		text := tools.ToJSON(tools.Data{"utc": now.UTC().Format(time.RFC3339), "epochSeconds": now.Unix(), "local": local})
		return tools.Result{Text: text, Kind: KindClock, Summary: local, DataJSON: text}, nil
	})
}

type todo struct {
	Content string `json:"content"`
	Status  string `json:"status"`
}

// todoTool keeps nothing: the list lives in the conversation.
func todoTool(env tools.Env) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "todo", Effects: tools.Read,
		Description: "Replace your task list. Use it to keep track of work with many steps.",
		InputSchema: `{"type":"object","properties":{"todos":{"type":"array","maxItems":100,"items":{"type":"object","properties":{
			"content":{"type":"string","maxLength":1000},
			"status":{"type":"string","enum":["pending","in_progress","completed"]}
		},"required":["content","status"]}}},"required":["todos"],"additionalProperties":false}`,
	}, func(_ context.Context, args struct{ Todos []todo }, _ tools.Call) (tools.Result, error) {
		var list strings.Builder
		done := 0
		for _, item := range args.Todos {
			if fmt.Fprintf(&list, "\n[%s] %s", item.Status, item.Content); item.Status == "completed" {
				done++
			}
		}
		summary := fmt.Sprintf("%d of %d done", done, len(args.Todos))
		return tools.Result{Text: summary + list.String(), Kind: KindTodo, Summary: summary, DataJSON: tools.ToJSON(tools.Data{"todos": args.Todos})}, nil
	})
}
