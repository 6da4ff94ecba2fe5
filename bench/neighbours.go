package main

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
)

// slowAgents has 200 agents wait for a model that takes 30 s, and times a no-op run meanwhile.
func slowAgents(b *bench) error {
	const agents, thinking = 200, 30 * time.Second
	var atOnce, most atomic.Int64
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body(r)
		if now := atOnce.Add(1); now > most.Load() {
			most.Store(now)
		}
		chore.Pause(r.Context(), thinking)
		atOnce.Add(-1)
		reply{w}.answer()
	}))
	defer model.Close()
	b.settings = modelEnv(model.URL)
	return b.with(func(s *server) error {
		if err := errors.Join(s.deploy("noop", "", `export default () => 1`),
			s.deploy("slow", "", `import { agent } from "@trestle/sdk"; export default () => agent("think");`)); err != nil {
			return err
		}
		noops := func() ([]float64, error) {
			time.Sleep(time.Second) // The pool of waiting processes fills again.
			return paced(30, 200*time.Millisecond, func() error { return s.run("noop", "") })
		}
		idle, err := noops()
		if err != nil {
			return err
		}
		began := time.Now()
		if err := s.start("slow", "", agents); err != nil {
			return err
		}
		if err := until(func() (bool, error) { return most.Load() == agents || time.Since(began) > thinking, nil }); err != nil {
			return err
		}
		allStarted := time.Since(began).Seconds()
		beside, err := noops()
		if err != nil {
			return err
		}
		stillWaiting := atOnce.Load()
		if err := until(func() (bool, error) {
			runs, err := s.runs(runnerv1.RunStatus_RUN_STATUS_COMPLETED)
			return len(runs) == agents+len(idle)+len(beside), err
		}); err != nil {
			return err
		}
		measure{"Of 200 agents on a model that takes 30 s, those that wait for it at once", float64(stillWaiting), "runs", "All", agents}.atLeast(1)
		measure{what: "The time to start them all", figure: allStarted, unit: "s"}.note()
		measure{"A no-op run beside them: median", percentile(beside, 50), "ms", "With none", percentile(idle, 50)}.atMost(2)
		return nil
	})
}
