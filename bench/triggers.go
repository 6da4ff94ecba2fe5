package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/rpc"
)

// runs lists up to 1,000 of a status, or with 0 of any.
func (s *server) runs(status runnerv1.RunStatus) ([]*runnerv1.Run, error) {
	resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(rpc.WithToken(s.ctx, s.Token), &runnerv1.ListRunsRequest{Status: status, PageSize: 1000})
	return resp.GetRuns(), err
}

// until polls for five minutes at most.
func until(reached func() (bool, error)) error {
	for end := time.Now().Add(5 * time.Minute); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if ok, err := reached(); ok || err != nil {
			return err
		}
	}
	return errors.New("gave up waiting")
}

// cronBurst has 1,000 triggers due in one second, while the worker runs what they start.
func cronBurst(b *bench) error {
	s, err := b.startServer()
	if err != nil {
		return err
	}
	defer s.close()
	due := time.Now().Add(20 * time.Second).UTC().Truncate(time.Second)
	for workflow := range 50 {
		triggers := make([]string, 20)
		for i := range triggers {
			triggers[i] = fmt.Sprintf(`{"kind": "cron", "expr": %q, "input": {"n": %d}}`, due.Format("5 4 15 * * *"), i)
		}
		dir := b.path(fmt.Sprint("cron-", workflow))
		if err := errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/index.ts", []byte("export default () => {}"), 0o644),
			os.WriteFile(dir+"/workflow.json", fmt.Appendf(nil, `{"slug": "cron-%d", "triggers": [%s]}`, workflow, strings.Join(triggers, ",")), 0o644)); err != nil {
			return err
		}
		if _, err := s.trestle("deploy", dir); err != nil {
			return err
		}
	}
	if time.Now().After(due) {
		return errors.New("the deploys took until after the due time")
	}
	time.Sleep(time.Until(due))
	// Seen from outside, since a run's own time is from before its commit.
	if err := until(func() (bool, error) {
		runs, err := s.runs(0)
		return len(runs) == 1000, err
	}); err != nil {
		return err
	}
	b.report("1,000 cron triggers due at once, until the last is queued", time.Since(due).Seconds()*1000, 5000, "ms", "the limit", 1)
	return nil
}

// waitingRestart restarts a server on which 200 programs sleep.
func waitingRestart(b *bench) error {
	const count, slots = 200, 16
	flags := []string{"--drain-timeout", "0s", "--slots", fmt.Sprint(slots)}
	s, empty, err := b.timeStart(flags...)
	if err != nil {
		return err
	}
	defer func() { s.close() }()
	if err := s.deploy("sleeper", "", `import { sleep } from "@trestle/sdk"; export default () => sleep("1h");`); err != nil {
		return err
	}
	for range count {
		if _, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token), &runnerv1.StartRunRequest{Workflow: "sleeper"}); err != nil {
			return err
		}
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
	began := time.Now()
	again, loaded, err := b.timeStart(flags...)
	if err != nil {
		return err
	}
	s, most = again, 0
	if err := until(allAsleep); err != nil {
		return err
	}
	b.report("Restart with 200 waiting programs, until the API answers", loaded, empty, "ms", "with none", 2)
	b.report(fmt.Sprintf("Most of them starting at once (all asleep again in %.1f s)", time.Since(began).Seconds()), float64(most), slots, "runs", "slots", 1.5)
	return nil
}
