// Package doubt asks a person what to do where a resumed run cannot know whether
// going on would repeat an effect. The program never hears of such a question:
// it either goes on, or the run fails with OUTCOME_UNKNOWN.
package doubt

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// Question is one doubt.
type Question struct {
	// key is the same for all questions of a kind, so that they can be answered in bulk.
	key string
	// id is the same in every attempt, so that none is asked twice.
	id string
	// situation is one or more sentences, and goOn the answer that lets the run go on.
	situation, request, goOn string
	// orElse is a second such answer, if there is one.
	orElse string
}

// CutOff asks about calls that had started, and did not end.
func CutOff(starts []journal.Recorded) Question {
	return Question{
		key: "outcome-unknown", id: lastPosition(starts), goOn: "retry", request: "Do it again, or fail the run?",
		situation: "This was cut off, and it may or may not have had its effect: " + list(starts) + ".",
	}
}

// NotRecorded asks about effects that a restart would repeat.
func NotRecorded(starts []journal.Recorded) Question {
	return Question{
		key: "not-recorded", id: lastPosition(starts), goOn: "retry", request: "Start the program again, or fail the run?",
		situation: "In an earlier attempt the program did this, which is not recorded and would happen again: " + list(starts) + ".",
	}
}

// AnswersLost asks about finished writes whose answers have been deleted.
func AnswersLost(starts []journal.Recorded) Question {
	return Question{
		key: "files-lost", id: lastPosition(starts), goOn: "retry", request: "Do it again, or fail the run?",
		situation: "This had finished, but what came of it has since been deleted: " + list(starts) + ".",
	}
}

// FilesLost asks about a call whose files cannot be had.
func FilesLost(entry *journal.Entry, label string, why error) Question {
	return Question{
		key: "files-lost", id: entry.Key() + entry.Begin().GetNonce(), goOn: "retry", request: "Run it again, or fail the run?",
		situation: fmt.Sprintf("%s has already run, but %s. Running it again repeats its effects.", label, fault.From(why).Message),
	}
}

// Diverged asks about a write that takes the place of a recorded one.
func Diverged(entry *journal.Entry, now, before string) Question {
	situation := fmt.Sprintf("The program now wants to do %s, where in an earlier attempt it did %s.", now, before)
	if now == before {
		situation = fmt.Sprintf("The program now wants to do %s, which it did in an earlier attempt with other contents.", now)
	}
	return Question{key: "diverged", id: entry.Key(), goOn: "continue", request: "Let it go on, or fail the run?", situation: situation}
}

// Recovered asks about failures that the program had gone on from.
func Recovered(recoveries []journal.Recovery) Question {
	return Question{
		key: "recovered", id: fmt.Sprint(recoveries[len(recoveries)-1].Position), goOn: journal.AnswerRedo, orElse: journal.AnswerKeep,
		request: "Do it again, keep the failure and go on, or fail the run?",
		situation: "This failed, and the program went on from it: " + journal.List(recoveries) +
			". If what followed took its place, doing it again gives both their effect.",
	}
}

// StartsAfresh asks about an agent that an automatic retry cannot resume, and that had written.
func StartsAfresh(agent string, write journal.Recorded) Question {
	return Question{
		key: "starts-afresh", id: fmt.Sprint(write.Position), goOn: "retry", request: "Run it again, or fail the run?",
		situation: fmt.Sprintf("%s has to start afresh, and may repeat what it did in an earlier try, such as %s.", agent, write.GetStarted().GetLabel()),
	}
}

// Replaces asks about an agent that starts afresh in a fork, in the place of one that had written.
func Replaces(entry *journal.Entry, agent string, write journal.Recorded) Question {
	return Question{
		key: "starts-afresh", id: entry.Key(), goOn: "retry", request: "Run it again, or fail the run?",
		situation: fmt.Sprintf("%s has to start afresh, as its arguments or its files differ in this fork. It may repeat what was done before the fork's point, such as %s.",
			agent, write.GetStarted().GetLabel()),
	}
}

func lastPosition(starts []journal.Recorded) string {
	return fmt.Sprint(starts[len(starts)-1].Position)
}

func list(starts []journal.Recorded) string {
	var labels []string
	for _, start := range starts {
		labels = append(labels, start.GetStarted().GetLabel())
	}
	return journal.List(labels)
}

// Asker serves one attempt. Set its fields before use. It is safe for concurrent use.
type Asker struct {
	// Person waits for the answer to a question.
	Person func(context.Context, *runnerv1.AskRequest) (answerJSON string, err error)
	// Fail ends the attempt.
	Fail func(error)

	mu   sync.Mutex
	open int
	// resolved is set while any doubt is open, and closed when none is.
	resolved chan struct{}
}

// Ask returns nil if the run may go on. Otherwise the doubt stays open.
func (a *Asker) Ask(ctx context.Context, q Question) error {
	_, err := a.Choose(ctx, q)
	return err
}

// Choose is Ask that also returns the answer.
func (a *Asker) Choose(ctx context.Context, q Question) (string, error) {
	resolve, goOn := a.Open(), []string{q.goOn}
	if q.orElse != "" {
		goOn = append(goOn, q.orElse)
	}
	form := question.Form{Kind: question.Choice, Options: slices.Concat(goOn, []string{"fail"}), AllowOther: new(false)}
	answer, err := a.Person(ctx, &runnerv1.AskRequest{
		Entry: "doubt " + journal.Hash(q.key, q.id), Key: q.key, Prompt: q.situation + " " + q.request, InputJson: string(jsonvalue.Encode(form)),
	})
	var given struct{ Value string }
	if err == nil {
		err = json.Unmarshal([]byte(answer), &given)
	}
	if err == nil && !slices.Contains(goOn, given.Value) {
		err = fault.New(fault.OutcomeUnknown, "%s A person chose to fail the run.", q.situation).
			WithHint("check what happened there; `trestle runs retry` goes on from this point")
	}
	if err == nil {
		resolve()
	} else if ctx.Err() == nil {
		a.Fail(err)
	}
	return given.Value, err
}

// Open notes a doubt that may lead to a question.
func (a *Asker) Open() (resolve func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open == 0 {
		a.resolved = make(chan struct{})
	}
	a.open++
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.open--
		if a.open == 0 {
			close(a.resolved)
			a.resolved = nil
		}
	}
}

// Pending returns what is closed once no doubt is open, or nil if none is.
func (a *Asker) Pending() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.resolved
}
