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
// none. TRESTLE_TEST_SEED picks the programs and where they are stopped, and
// TRESTLE_TEST_RUNS how many there are. `make chaos` sets both.
func TestGeneratedProgramsRunOnce(t *testing.T) {
	t.Parallel()
	seed := setting(t, "TRESTLE_TEST_SEED", 1)
	var programs []*generatedProgram
	for number := range int(setting(t, "TRESTLE_TEST_RUNS", programsPerTrial)) {
		programs = append(programs, generateProgram(seed, number+1))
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
					if problems := trial.check(r); len(problems) > 0 {
						t.Errorf("seed %d, program %d:\n%s\n\n%s\n\n%s",
							seed, r.number, strings.Join(problems, "\n"), r.source, c.ok("runs", r.id, "--verbose"))
					}
				}
			}
			t.Logf("seed %d: %d programs with %d effects resumed %d times, and at least %d effects were cut off", seed, len(programs), effects, resumes, cutOff)
			equal(t, "some run met a restart", resumes > 0, true)
		})
	}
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

// runTrial returns once every run has ended. With fresh, the programs record nothing.
func runTrial(c *client, programs []*generatedProgram, restarts []syscall.Signal, fresh bool) *trial {
	w := newWitness(c.t)
	m := newModel(c.t, fakemodel.Anthropic, w.model)
	flow := newPkg(c.t, `"workspace": {"persist": true, "key": "${input.program}"}`, m.withModel(differentialSource(programs)))
	c.ok("deploy", flow.Dir)
	tr := &trial{client: c, witness: w, slug: flow.Slug, handled: map[string]bool{}}
	for _, p := range programs {
		w.holdAt(p.number, p.stops[0].call)
		id := c.start(flow.Slug, "--input", fmt.Sprintf(`{"service": %q, "program": %d, "fresh": %t}`, w.URL, p.number, fresh))
		tr.runs = append(tr.runs, &trialRun{generatedProgram: p, id: id, cutOff: map[string]int{}})
	}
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
