// Package doubt asks a person what to do where a resumed run cannot know whether
// going on would repeat an effect. The program never hears of such a question:
// it either goes on, or the run fails with OUTCOME_UNKNOWN.
package doubt

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// maxListed is how many effects a question names.
const maxListed = 10

// Question is one doubt.
type Question struct {
	// key is the same for all questions of a kind, so that they can be answered in bulk.
	key string
	// id is the same in every attempt, so that none is asked twice.
	id string
	// situation is one or more sentences, and goOn the answer that lets the run go on.
	situation, request, goOn string
}

// CutOff asks about calls that had started, and did not end.
func CutOff(starts []journal.Recorded) Question {
	return Question{
		key: "outcome-unknown", id: lastPosition(starts), goOn: "retry", request: "Do it again, or fail the run?",
		situation: "A restart cut this off, and it may or may not have had its effect: " + list(starts) + ".",
	}
}

// NotRecorded asks about effects that a restart would repeat.
func NotRecorded(starts []journal.Recorded) Question {
	return Question{
		key: "not-recorded", id: lastPosition(starts), goOn: "retry", request: "Start the program again, or fail the run?",
		situation: "Before it was restarted, the program did this, which is not recorded and would happen again: " + list(starts) + ".",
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
	situation := fmt.Sprintf("After a restart the program wants to do %s, where before it did %s.", now, before)
	if now == before {
		situation = fmt.Sprintf("After a restart the program wants to do %s, which it did before with other contents.", now)
	}
	return Question{key: "diverged", id: entry.Key(), goOn: "continue", request: "Let it go on, or fail the run?", situation: situation}
}

func lastPosition(starts []journal.Recorded) string {
	return fmt.Sprint(starts[len(starts)-1].Position)
}

func list(starts []journal.Recorded) string {
	var labels []string
	for _, start := range starts[:min(len(starts), maxListed)] {
		labels = append(labels, start.GetStarted().GetLabel())
	}
	if len(starts) > maxListed {
		labels = append(labels, fmt.Sprintf("and %d more", len(starts)-maxListed))
	}
	return strings.Join(labels, "; ")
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
	resolve := a.Open()
	form := question.Form{Kind: question.Choice, Options: []string{q.goOn, "fail"}, AllowOther: new(false)}
	answer, err := a.Person(ctx, &runnerv1.AskRequest{
		Entry: "doubt " + journal.Hash(q.key, q.id), Key: q.key, Prompt: q.situation + " " + q.request, InputJson: string(jsonvalue.Encode(form)),
	})
	var given struct{ Value string }
	if err == nil {
		err = json.Unmarshal([]byte(answer), &given)
	}
	if err == nil && given.Value != q.goOn {
		err = fault.New(fault.OutcomeUnknown, "%s A person chose to fail the run.", q.situation).
			WithHint("check what happened there; `trestle runs retry` goes on from this point")
	}
	if err == nil {
		resolve()
	} else if ctx.Err() == nil {
		a.Fail(err)
	}
	return err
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
