package journal_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// replayTimeout is how long the manual says that a replayed call may hold back the others.
const replayTimeout = 30 * time.Second

// plannedCall is a call of a random program. Many have equal arguments, so one
// answer out of order would give later calls each other's entries.
type plannedCall struct {
	ID         int
	Kind, Args string
	// Inside are the calls of a step's function or an agent's tool, which awaits them all.
	Inside []plannedCall
	// Then are made in the same scope, once the program has heard the answer.
	Then []plannedCall
}

func drawCalls(t *rapid.T, depth int, count *int) (calls []plannedCall) {
	for range rapid.IntRange(0, min(3, depth+1)).Draw(t, "calls") {
		*count++
		call := plannedCall{
			ID:   *count,
			Kind: rapid.SampledFrom([]string{"sleep", journal.Agent, journal.Step}).Draw(t, "kind"),
			Args: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "args"),
		}
		if depth > 0 && call.Kind != "sleep" {
			call.Inside = drawCalls(t, depth-1, count)
		}
		if depth > 0 {
			call.Then = drawCalls(t, depth-1, count)
		}
		calls = append(calls, call)
	}
	return calls
}

// simulation is one attempt. Its program has one thread and takes answers by
// their turn, as the SDK does, and its worker gives each call a goroutine.
type simulation struct {
	*journaltest.Attempt
	number int
	seed   uint64
	calls  sync.WaitGroup
	// inbox holds what the worker has sent to the program.
	inbox chan func()

	// These belong to the program's thread. heard is by scope.
	due     map[uint32]func()
	turn    uint32
	stirred bool
	heard   map[string][]string

	mu       sync.Mutex
	executed []string
}

// run reports whether the program finished before the attempt crashed.
func (s *simulation) run(calls []plannedCall) (finished bool) {
	defer s.calls.Wait()
	s.makeCalls("", calls, func() { finished = true })
	for !finished {
		for s.due[s.turn+1] != nil {
			s.turn++
			s.stirred = true
			time.Sleep(time.Millisecond) // The program takes a moment to make its next calls.
			s.due[s.turn]()
		}
		if s.stirred {
			s.stirred = false
			s.Quiet(s.turn)
		}
		if finished {
			break
		}
		select {
		case handle := <-s.inbox:
			handle()
		case <-s.Context.Done():
			return false
		}
	}
	return true
}

// makeCalls makes calls at once, and calls done when they and all that follow from them are answered.
func (s *simulation) makeCalls(scope string, calls []plannedCall, done func()) {
	open := len(calls)
	if open == 0 {
		done()
	}
	for _, planned := range calls {
		call := callOf(planned.Kind, planned.Args)
		call.Scope, s.stirred = scope, true
		entry := s.Open(call)
		hear := func(reply *hostv1.Reply) {
			s.heard[scope] = append(s.heard[scope], fmt.Sprintf("call %d got %s", planned.ID, reply.GetText()))
			s.makeCalls(scope, planned.Then, func() {
				open--
				if open == 0 {
					done()
				}
			})
		}
		s.calls.Go(func() {
			random := rand.New(rand.NewPCG(s.seed, uint64(s.number<<16+planned.ID)))
			delay := func() { time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond) }
			if reply, err := s.serve(entry, planned, delay); err == nil {
				delay()
				s.inbox <- func() { s.due[reply.GetTurn()] = func() { hear(reply) } }
			}
		})
	}
}

// callBack has the program run a function of its own, and returns what waits for that.
func (s *simulation) callBack(scope string, calls []plannedCall) (wait func()) {
	returned := make(chan struct{})
	s.inbox <- func() { s.makeCalls(scope, calls, func() { close(returned) }) }
	return func() {
		select {
		case <-returned:
		case <-s.Context.Done():
		}
	}
}

// serve uses an entry as the worker's calls do. An agent records a reply, the
// result of a built-in tool, and then that of a tool of the program's.
func (s *simulation) serve(entry *journal.Entry, call plannedCall, delay func()) (*hostv1.Reply, error) {
	const agentRecords = 3
	defer entry.Close()
	delay() // As for looking up a checkpoint.
	past := entry.Past()
	if call.Kind == journal.Agent && len(past) >= agentRecords {
		var wait func()
		if err := entry.At(s.Context, past[0].Position, past[1].Position, func() error {
			wait = s.callBack(entry.Scope("tool"), call.Inside)
			return nil
		}); err != nil {
			return nil, err
		}
		wait()
	}
	return entry.Do(s.Context, func(ctx context.Context) (*hostv1.Reply, error) {
		s.mu.Lock()
		s.executed = append(s.executed, entry.Key())
		s.mu.Unlock()
		delay()
		if call.Kind == journal.Step {
			s.callBack(entry.Key(), call.Inside)()
		}
		for i := len(past); call.Kind == journal.Agent && i < agentRecords; i++ {
			if i == agentRecords-1 {
				s.callBack(entry.Scope("tool"), call.Inside)()
			}
			if err := entry.Add(progress("step"))(ctx); err != nil {
				return nil, err
			}
		}
		return text(fmt.Sprintf("answer %d of attempt %d", call.ID, s.number)), nil
	})
}

// finishedKeys names the entries whose outcome is stored.
func finishedKeys(run *journaltest.Run) map[string]bool {
	keys := map[string]bool{}
	for _, stored := range run.Records() {
		record := new(journalv1.Record)
		keys[stored.GetKey()] = proto.Unmarshal(stored.GetBody(), record) == nil && record.GetEnd() != nil
	}
	return keys
}

func TestAResumedProgramHearsTheSameAnswersInTheSameOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := 0
		calls, seed := drawCalls(t, 3, &count), rapid.Uint64().Draw(t, "seed")
		// After the crashes one attempt finishes, and one more replays all of it.
		crashes := append(rapid.SliceOfN(rapid.IntRange(0, 2*count), 0, 3).Draw(t, "crashes"), -1, -1)
		run := &journaltest.Run{Latency: time.Duration(rapid.IntRange(0, 5).Draw(t, "latency")) * time.Millisecond}
		rapid.SyncTest(t, func(t *rapid.T) {
			heard := map[string][]string{}
			for number, records := range crashes {
				// An attempt that waits out the timeout, or for ever, does not finish.
				ctx, cancel := context.WithTimeout(context.Background(), replayTimeout-time.Second)
				wasFinished := finishedKeys(run)
				s := &simulation{
					Attempt: run.Start(ctx, mask.New()), number: number, seed: seed,
					inbox: make(chan func(), 2*count), due: map[uint32]func(){}, heard: map[string][]string{},
				}
				s.CrashAfter(records)
				finished := s.run(calls)
				cancel()
				if !finished && !errors.Is(context.Cause(s.Context), journaltest.ErrCrashed) {
					t.Fatalf("attempt %d is stuck, having heard %q", number, s.heard)
				}
				for _, key := range s.executed {
					if wasFinished[key] {
						t.Fatalf("attempt %d executed %s again", number, key)
					}
				}
				for scope, now := range s.heard {
					before := heard[scope]
					if both := min(len(before), len(now)); !slices.Equal(before[:both], now[:both]) {
						t.Fatalf("in the scope %q, attempt %d heard\n%q, after\n%q", scope, number, now, before)
					}
					if len(now) > len(before) {
						heard[scope] = now
					}
				}
				if notices := s.Events(); len(notices) > 0 {
					t.Fatalf("attempt %d gave %v", number, notices)
				}
			}
		})
	})
}

// resumeBehindAnAgent resumes a run whose journal has an agent's two records, and then a sleep's
// end. It returns with the agent's tool being called again, so the sleep has to wait.
func resumeBehindAnAgent(t *testing.T) (s *serial, agent, sleep *journal.Entry) {
	run := new(journaltest.Run)
	first := start(t, run)
	entry := first.Open(callOf(journal.Agent, ""))
	entry.Add(progress("a reply"))
	entry.Add(progress("its results"))
	first.hears(callOf("sleep", ""), "old", "old")

	s = start(t, run)
	agent, sleep = s.Open(callOf(journal.Agent, "")), s.Open(callOf("sleep", ""))
	s.Quiet(0)
	if err := agent.At(s.Context, 1, 2, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	return s, agent, sleep
}

func TestAReplayedCallHoldsBackOthersForThirtySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, agent, sleep := resumeBehindAnAgent(t)
		time.Sleep(time.Hour) // The time counts only while a call is held back.
		began := time.Now()
		if got := s.finish(sleep, "new", nil); got != "old" || time.Since(began) != replayTimeout {
			t.Errorf("the sleep heard %q after %s", got, time.Since(began))
		}
		if got := s.finish(agent, "new", nil); got != "new" || time.Since(began) != replayTimeout {
			t.Errorf("the agent heard %q after %s", got, time.Since(began))
		}
	})
}

func TestAClosedCallHoldsBackNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, agent, sleep := resumeBehindAnAgent(t)
		began := time.Now()
		time.AfterFunc(time.Second, agent.Close)
		if got := s.finish(sleep, "new", nil); got != "old" || time.Since(began) != time.Second {
			t.Errorf("the sleep heard %q after %s", got, time.Since(began))
		}
	})
}

func TestACancelledCallGivesUpItsTurnAndItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, sleep := resumeBehindAnAgent(t)
		ctx, cancel := context.WithTimeout(s.Context, 20*time.Second)
		defer cancel()
		if reply, err := sleep.Do(ctx, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the cancelled call got %v and %v", reply, err)
		}
		began := time.Now()
		s.hears(callOf("another", ""), "new", "new")
		if s.heard != 1 || time.Since(began) != replayTimeout {
			t.Errorf("the next call had turn %d after %s", s.heard, time.Since(began))
		}
	})
}
