package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
)

func cronBursts(b *bench) error {
	return errors.Join(b.cronBurst(1000, 15*time.Second), os.RemoveAll(b.path("data")), b.cronBurst(10_000, 2*time.Minute))
}

// cronBurst has so many triggers due in one second, while the worker runs what
// they start. They are deployed in the time before.
func (b *bench) cronBurst(total int, before time.Duration) error {
	s, err := b.startServer("--drain-timeout=0s")
	if err != nil {
		return err
	}
	defer s.close()
	due := time.Now().Add(before).UTC().Truncate(time.Second)
	triggers := make([]string, 20)
	for i := range triggers {
		triggers[i] = fmt.Sprintf(`{"kind": "cron", "expr": %q, "input": {"n": %d}}`, due.Format("5 4 15 * * *"), i)
	}
	for workflow := range total / len(triggers) {
		if err := s.deploy(fmt.Sprint("cron-", workflow), `"triggers": [`+strings.Join(triggers, ",")+`]`, noop); err != nil {
			return err
		}
	}
	if time.Now().After(due) {
		return errors.New("the deploys took until after the due time")
	}
	db, err := database.OpenSQLite(b.path("data/runner.db"))
	if err != nil {
		return err
	}
	defer db.Close()
	time.Sleep(time.Until(due))
	// Seen from outside, since a run's own time is from before its commit.
	if err := until(func() (bool, error) {
		stored, err := database.Column[int](db.Row(b.ctx, `SELECT count(*) FROM runner_runs`))
		return stored == total, err
	}); err != nil {
		return err
	}
	measure{what: count(total) + " cron triggers due at once, until the last run is queued", figure: time.Since(due).Seconds() * 1000, unit: "ms"}.under(5000)
	return nil
}

func (s *server) startSleepers(n int) error {
	if err := s.deploy("sleeper", "", `import { sleep } from "@trestle/sdk"; export default () => sleep("1h");`); err != nil {
		return err
	}
	return s.start("sleeper", "", n)
}

// waitingRestart restarts a server on which 200 programs sleep.
func waitingRestart(b *bench) error {
	const sleepers, slots = 200, 16
	flags := []string{"--drain-timeout", "0s", "--park-after", "1h", "--slots", fmt.Sprint(slots)}
	s, empty, err := b.timeStart(flags...)
	if err != nil {
		return err
	}
	defer func() { s.close() }()
	if err := s.startSleepers(sleepers); err != nil {
		return err
	}
	most := 0
	allAsleep := func() (bool, error) {
		runs, err := s.runs(0)
		runs = slices.DeleteFunc(runs, func(r *runnerv1.Run) bool { return r.GetStatus() == runnerv1.RunStatus_RUN_STATUS_SLEEPING })
		awake := len(runs)
		most = max(most, len(slices.DeleteFunc(runs, func(r *runnerv1.Run) bool { return r.GetStatus() == runnerv1.RunStatus_RUN_STATUS_QUEUED })))
		return awake == 0, err
	}
	if err := until(allAsleep); err != nil {
		return err
	}
	s.close()
	again, loaded, err := b.timeStart(flags...)
	if err != nil {
		return err
	}
	s, most = again, 0
	if err := until(allAsleep); err != nil {
		return err
	}
	measure{"A restart with 200 waiting programs, until the API answers", loaded, "ms", "With none", empty}.atMost(2)
	measure{"The most of them that start at once", float64(most), "runs", "Slots", slots}.atMost(1.5)
	return nil
}
