package gateway

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	// progressBeat is the longest between two notifications, and progressPause the shortest.
	progressBeat  = 5 * time.Second
	progressPause = 100 * time.Millisecond
	// These bound what a caller is told of a run's questions.
	maxQuestionsShown = 10
	questionsTimeout  = 2 * time.Second
)

// runProgress is where a run stands, by its events so far.
type runProgress struct {
	status runnerv1.RunStatus
	// doing is its last phase, node or report of a tool's.
	doing string
	// mayAsk says that it has asked a question, or started a run that could.
	mayAsk bool
	cursor int64
}

func (p *runProgress) add(e *runnerv1.Event) {
	p.cursor = e.GetCursor()
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_RunStatus:
		p.status = kind.RunStatus.GetStatus()
	case *runnerv1.Event_Phase:
		p.doing = kind.Phase.GetName()
	case *runnerv1.Event_NodeStarted:
		p.doing = kind.NodeStarted.GetPath()
	case *runnerv1.Event_ToolProgress:
		p.doing = kind.ToolProgress.GetMessage()
	case *runnerv1.Event_HumanInputRequested, *runnerv1.Event_ChildStarted:
		p.mayAsk = true
	}
}

// reportProgress tells a caller who asked for it how a run is going, until stop is called.
// The first notification leaves at once, so that the caller has the run's ID whatever follows.
func (t workflowTools) reportProgress(ctx context.Context, request *mcp.CallToolRequest, run *runnerv1.Run) (stop func()) {
	token, count := request.Params.GetProgressToken(), 0.0
	if token == nil {
		return func() {}
	}
	notify := func(message string) {
		count++
		// It fails only if the caller has gone, which ends the call.
		_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: message})
	}
	id, now := run.GetId(), runProgress{status: run.GetStatus()}
	told := t.describe(ctx, id, now)
	notify(told)

	following, cancel := context.WithCancel(ctx)
	news := make(chan runProgress, 1)
	var working sync.WaitGroup
	working.Go(func() { t.follow(following, id, news) })
	working.Go(func() {
		beat := time.NewTimer(progressBeat)
		defer beat.Stop()
		for chore.Pause(following, progressPause) {
			overdue := false
			select {
			case now = <-news:
			case <-beat.C:
				overdue = true
			case <-following.Done():
			}
			if message := t.describe(following, id, now); following.Err() == nil && (overdue || message != told) {
				told = message
				notify(message)
				beat.Reset(progressBeat)
			}
		}
	})
	return func() {
		cancel()
		working.Wait()
	}
}

// follow keeps the latest progress of a run in news, which holds one.
func (t workflowTools) follow(ctx context.Context, id string, news chan runProgress) {
	var now runProgress
	room := roomOf(ctx).another()
	// Without events, the caller still hears at each beat that the run goes on.
	_ = rpc.Retry(ctx, func() error {
		req := &runnerv1.StreamEventsRequest{
			RunId: id, AfterCursor: now.cursor, Follow: true,
			Channels: []runnerv1.Channel{runnerv1.Channel_CHANNEL_LIFECYCLE, runnerv1.Channel_CHANNEL_PHASE},
		}
		return readEvents(ctx, t.runner, room, req, now.add, func() bool {
			replace(news, now)
			return true
		})
	})
}

// replace needs a channel that holds one, and has no other sender.
func replace(news chan runProgress, now runProgress) {
	select {
	case <-news:
	default:
	}
	news <- now
}

func (t workflowTools) describe(ctx context.Context, id string, p runProgress) string {
	if p.mayAsk {
		if questions := t.openQuestions(ctx, id); len(questions) > 0 {
			return fmt.Sprintf("Run %s waits for a person to answer: %s", id, questions[0])
		}
	}
	message := fmt.Sprintf("Run %s is %s", id, strings.ReplaceAll(statusWord(p.status), "_", " "))
	if p.doing != "" {
		message += fmt.Sprintf(": %.500s", p.doing)
	}
	return message
}

// openQuestions returns the first prompts of a run and of its children, or none if they cannot be had soon.
func (t workflowTools) openQuestions(ctx context.Context, id string) (prompts []string) {
	ctx, cancel := context.WithTimeout(ctx, questionsTimeout)
	defer cancel()
	room, open := roomOf(ctx).another(), new(runnerv1.ListGatesResponse)
	_ = rpc.InvokeWithRoom(ctx, t.runner, runnerv1.GateService_ListGates_FullMethodName, &runnerv1.ListGatesRequest{RunId: id}, open, room.reserveAnswer)
	defer room.answer.Release()
	for _, g := range open.GetGates() {
		if g.GetMatchJson() == "" && len(prompts) < maxQuestionsShown { // Otherwise it waits for an event.
			prompts = append(prompts, fmt.Sprintf("%.500s", g.GetPrompt()))
		}
	}
	return prompts
}
