package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// programsPerTrial share one server and its restarts. They all fit the worker's slots.
const programsPerTrial = 6

// Generated programs, with no step(), meet restarts, and must end as if they had met
// none. So must they if they are parked at every wait, and each must then replay as the same.
// TRESTLE_TEST_SEED picks the programs and where they are stopped, and
// TRESTLE_TEST_RUNS how many there are. `make chaos` sets both.
func TestGeneratedProgramsRunOnce(t *testing.T) {
	t.Parallel()
	seed := setting(t, "TRESTLE_TEST_SEED", 1)
	var programs, waiting []*generatedProgram
	for number := range int(setting(t, "TRESTLE_TEST_RUNS", programsPerTrial)) {
		programs = append(programs, generateProgram(seed, number+1, false))
		if number%2 == 0 { // Each of its waits costs two starts of Node.
			waiting = append(waiting, generateProgram(seed, number+1, true))
		}
	}
	for name, restarts := range map[string][]syscall.Signal{
		"SIGTERM": {syscall.SIGTERM, syscall.SIGTERM},
		"SIGKILL": {syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := own(t, startDev, trialSettings)
			effects, resumes, cutOff := 0, 0, 0
			for some := range slices.Chunk(programs, programsPerTrial) {
				trial := runTrial(c, some, restarts, false)
				for _, r := range trial.runs {
					effects, resumes, cutOff = effects+len(r.effects), resumes+r.ended.Attempt-1, cutOff+len(r.cutOff)
					trial.judge(seed, r)
				}
			}
			t.Logf("seed %d: %d programs with %d effects resumed %d times, and at least %d effects were cut off", seed, len(programs), effects, resumes, cutOff)
			equal(t, "some run met a restart", resumes > 0, true)
		})
	}
	t.Run("parked at every wait", func(t *testing.T) {
		t.Parallel()
		c, parks := own(t, startDev, map[string]string{"TRESTLE_PARK_AFTER": "0s"}), 0
		for some := range slices.Chunk(waiting, programsPerTrial) {
			trial := startTrial(c, some, false)
			trial.answerWhenParked()
			for _, r := range trial.runs {
				r.ended = c.await(r.id)
				questions := len(slices.DeleteFunc(slices.Clone(r.effects), func(e effect) bool { return e.kind != questionEffect }))
				equal(t, "attempts, with one for each question", r.ended.Attempt, 1+questions)
				parks += questions
				trial.judge(seed, r)
			}
		}
		t.Logf("seed %d: %d programs were parked %d times", seed, len(waiting), parks)
		equal(t, "some run was parked", parks > 0, true)
	})
	t.Run("not with recording off", func(t *testing.T) {
		t.Parallel()
		trial := runTrial(own(t, startDev, trialSettings), programs[:min(3, len(programs))], []syscall.Signal{syscall.SIGKILL}, true)
		var problems []string
		for _, r := range trial.runs {
			equal(t, "status", r.ended.Status, "completed")
			problems = append(problems, trial.check(r)...)
		}
		matches(t, strings.Join(problems, "\n"), `arrived 2 times, with 0 questions and 0 notices about it, and was surely cut off 0 times`)
	})
}

var trialSettings = map[string]string{"TRESTLE_LEASE": "2s", "TRESTLE_POLL_INTERVAL": "250ms"}

// trial is some runs that meet the same restarts.
type trial struct {
	*client
	witness *witness
	slug    string
	// kills counts the restarts by SIGKILL.
	kills int
	runs  []*trialRun
	// handled holds the IDs of the questions that are answered, or are held until the next restart.
	handled map[string]bool
}

type trialRun struct {
	*generatedProgram
	id    string
	ended run
	// cutOff counts how often a SIGKILL surely came while an effect was under way.
	cutOff map[string]int
}

// judge replays a run that has ended, and only then holds it against the witness, which must have seen nothing of the replay.
func (tr *trial) judge(seed uint64, r *trialRun) {
	replayed := tr.replay(r.id)
	problems := tr.check(r)
	if !replayed.GetSame() || replayed.GetRefused() != "" || int(replayed.GetCalls()) != len(r.effects) {
		problems = append(problems, fmt.Sprintf("the replay of its %d effects gave %v", len(r.effects), replayed))
	}
	if len(problems) > 0 {
		tr.t.Errorf("seed %d, program %d:\n%s\n\n%s\n\n%s", seed, r.number, strings.Join(problems, "\n"), r.source, tr.ok("runs", r.id, "--verbose"))
	}
}

// startTrial starts a run of each program. With fresh, the programs record nothing.
func startTrial(c *client, programs []*generatedProgram, fresh bool) *trial {
	w := newWitness(c.t)
	m := newModel(c.t, fakemodel.Anthropic, w.model)
	flow := newPkg(c.t, `"workspace": {"persist": true, "key": "${input.program}"}`, m.withModel(differentialSource(programs)))
	c.ok("deploy", flow.Dir)
	tr := &trial{client: c, witness: w, slug: flow.Slug, handled: map[string]bool{}}
	for _, p := range programs {
		if len(p.stops) > 0 {
			w.holdAt(p.number, p.stops[0].call)
		}
		id := c.start(flow.Slug, "--input", fmt.Sprintf(`{"service": %q, "program": %d, "fresh": %t}`, w.URL, p.number, fresh))
		tr.runs = append(tr.runs, &trialRun{generatedProgram: p, id: id, cutOff: map[string]int{}})
	}
	return tr
}

// answerWhenParked answers one question of a run each time that it is parked, until every run has ended.
func (tr *trial) answerWhenParked() {
	tr.poll("every run has ended", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		gates, ended := runnerv1.NewGateServiceClient(conn), 0
		for _, r := range tr.runs {
			got, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: r.id})
			switch now := got.GetRun(); {
			case err != nil:
				return false, err
			case strings.Contains(now.GetTroubles().GetNotParked(), "trial replay"): // Any other reason passes, as when a branch is still at work.
				return false, fmt.Errorf("program %d: %s\n%s", r.number, now.GetTroubles().GetNotParked(), r.source)
			case now.GetEndTime() != nil:
				ended++
			case now.GetParked():
				open, err := gates.ListGates(ctx, &runnerv1.ListGatesRequest{RunId: r.id})
				if err != nil {
					return false, err
				}
				g := open.GetGates()[0]
				answer, _ := tr.answer(g)
				if _, err := gates.AnswerGate(ctx, &runnerv1.AnswerGateRequest{RunId: r.id, Key: g.GetId(), Value: &answer}); err != nil {
					return false, err
				}
			}
		}
		return ended == len(tr.runs), nil
	})
}

// runTrial returns once every run has met the restarts, and has ended.
func runTrial(c *client, programs []*generatedProgram, restarts []syscall.Signal, fresh bool) *trial {
	tr := startTrial(c, programs, fresh)
	w := tr.witness
	for i, signal := range restarts {
		tr.attend()
		tr.stop(signal, i)
		for _, r := range tr.runs {
			if w.release(r.number); i+1 < len(restarts) {
				w.holdAt(r.number, r.stops[i+1].call)
			}
		}
		clear(tr.handled)
		must(c.t, c.Dev.Start())
	}
	tr.attend()
	for _, r := range tr.runs {
		r.ended = c.await(r.id)
	}
	return tr
}

// attend answers questions until every run is held or has ended.
func (tr *trial) attend() {
	tr.poll("every run is held or has ended", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		gates := runnerv1.NewGateServiceClient(conn)
		open, err := gates.ListGates(ctx, &runnerv1.ListGatesRequest{})
		if err != nil {
			return false, err
		}
		for _, g := range open.GetGates() {
			if tr.handled[g.GetId()] {
				continue
			}
			tr.handled[g.GetId()] = true
			if answer, held := tr.answer(g); !held {
				if _, err := gates.AnswerGate(ctx, &runnerv1.AnswerGateRequest{RunId: g.GetRunId(), Key: g.GetId(), Value: &answer}); err != nil {
					return false, err
				}
			}
		}
		for _, r := range tr.runs {
			if len(tr.witness.held(r.number).effects) > 0 {
				continue
			}
			got, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: r.id})
			if err != nil || got.GetRun().GetEndTime() == nil {
				return false, err
			}
		}
		return true, nil
	})
}

// answer lets a POST that was cut off be sent again, and fails a run that is in any other doubt.
func (tr *trial) answer(g *runnerv1.Gate) (answer string, held bool) {
	r := tr.runs[slices.IndexFunc(tr.runs, func(r *trialRun) bool { return r.id == g.GetRunId() })]
	answer = "fail"
	for _, e := range r.effects {
		switch {
		case e.name == g.GetKey():
			return tr.witness.question(e.name, g.GetPrompt())
		case g.GetKey() == "outcome-unknown" && strings.Contains(g.GetPrompt(), e.name):
			tr.witness.consent(e.name)
			answer = "retry"
		}
	}
	return answer, false
}

// stop ends the server for the nth restart. Calls that are held at a SIGTERM get
// their answers once the worker drains, and those held at a SIGKILL never do.
func (tr *trial) stop(signal syscall.Signal, n int) {
	underWay := 0
	for _, r := range tr.runs {
		if r.stops[n].early {
			tr.witness.release(r.number)
		}
		held := tr.witness.held(r.number)
		underWay += held.requests
		for _, name := range held.effects {
			if signal == syscall.SIGKILL {
				r.cutOff[name]++
			}
		}
	}
	if signal == syscall.SIGKILL {
		tr.kills++
		tr.Dev.Kill()
		return
	}
	stopped := make(chan error, 1)
	go func() { stopped <- tr.Dev.Stop() }()
	if underWay > 0 {
		tr.awaitWorkers("the worker drains", func(workers []*runnerv1.Worker) bool {
			return !slices.ContainsFunc(workers, func(w *runnerv1.Worker) bool { return w.GetOnline() })
		})
	}
	for _, r := range tr.runs {
		tr.witness.release(r.number)
	}
	must(tr.t, receive(tr.t, "the server's exit", stopped))
}
