package toolcall_test

import (
	"context"
	"encoding/json"
	"testing"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/audit"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/policy"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

func TestAPolicysQuestionIsTheSameInEveryAttempt(t *testing.T) {
	for caller, id := range map[string]string{"an agent": "call", "a node": "", "a subagent": "call"} {
		t.Run(caller, func(t *testing.T) {
			w, run, asked := newWorld(plan{}), new(journaltest.Run), map[string]bool{}
			for attempt := 1; attempt <= 3; attempt++ {
				a, m := run.Start(t.Context(), mask.New()), mask.New()
				ask := func(_ context.Context, req *runnerv1.AskRequest) (string, error) {
					if asked[req.GetEntry()] = true; attempt < 3 {
						a.Crash()
						return "", branches.ErrParked
					}
					return `{"value":"approve"}`, nil
				}
				e := agentExecutor(a, m)
				e.Review = &toolcall.Review{
					Ask: ask, Audit: &audit.Log{Mask: m, Send: func([]*authv1.RunAction) error { return nil }},
					Policy: &policy.Policy{Fetch: func(context.Context) ([]*authv1.ToolRule, error) {
						return []*authv1.ToolRule{{Selector: &authv1.ToolSelector{Tool: "tool"}, Effect: policy.Ask}}, nil
					}},
				}
				if caller != "a subagent" {
					e.Pauses = &toolcall.Pauses{Ask: func(ctx context.Context, req *runnerv1.AskRequest) (*runnerv1.AskResponse, error) {
						answer, err := ask(ctx, req)
						return &runnerv1.AskResponse{AnswerJson: answer}, err
					}}
				}
				record := &toolcall.FactRecord{Entry: facts.Open(a.Journal, facts.KindTool, "call"), Mask: m, KeepFiles: func() error { return nil }}
				o, err := e.Run(a.Context, &toolcall.Call{ID: id, Tool: w.tool(), Input: json.RawMessage("{}"), Record: record})
				if attempt == 3 && (err != nil || !o.Completed()) || attempt < 3 && err == nil {
					t.Fatalf("attempt %d gave %v and %v", attempt, o, err)
				}
			}
			if len(asked) != 1 || w.runs[0] != 1 {
				t.Errorf("%d questions, and the runs %v", len(asked), w.runs)
			}
		})
	}
}
