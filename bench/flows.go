package main

import (
	"fmt"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const flowImports = `import { Chain, Map, tool } from "@trestle/sdk/define"; const node = (more) => tool({ name: "double", input: {}, run: (n) => 2 * n, ...more });`

func flowMap(b *bench) error {
	return b.with(func(s *server) error {
		if err := s.deploy("map", "", flowImports+`export default Map({ id: "map", over: (n) => [...Array(n).keys()], each: node() });`); err != nil {
			return err
		}
		over := func(items int) func() error {
			return func() error { return s.run("map", fmt.Sprint(items)) }
		}
		took, err := medians(5, s.settle, over(0), over(1000), over(10_000))
		if err != nil {
			return err
		}
		measure{what: "Each of a Map's 1,000 tool nodes", figure: (took[1] - took[0]) / 1000, unit: "ms"}.under(2)
		measure{"A Map of 10,000", took[2] - took[0], "ms", "Of 1,000", took[1] - took[0]}.atMost(12)
		return nil
	}, "--max-map-items", "10000")
}

// flowParked takes minutes, as each flow starts Node before it waits.
func flowParked(b *bench) error {
	const flows, batch = 10_000, 200
	empty, err := b.typicalStart()
	if err != nil {
		return err
	}
	s, err := b.startServer("--park-after", "0s")
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.deploy("waiter", "", flowImports+`export default Chain({ id: "waiter", steps: [node({ approval: true })] });`); err != nil {
		return err
	}
	var warm, now float64
	for started := 0; started < flows; started += batch {
		if err := s.park(batch); err != nil {
			return err
		}
		if now, err = megabytes(s.PID(), "RssAnon"); err != nil {
			return err
		} else if started == 0 {
			warm = now
		}
	}
	measure{"Memory with 10,000 waiting flows", now, "MB", "With 200", warm}.adds(50)
	s.close()
	for _, waiting := range []int{flows, 10 * flows} {
		if waiting > flows {
			if err := b.copyRuns(waiting); err != nil {
				return err
			}
		}
		loaded, err := b.typicalStart()
		if err != nil {
			return err
		}
		measure{fmt.Sprintf("A restart with %s of them, until the API answers", count(waiting)), loaded, "ms", "With none", empty}.atMost(2)
	}
	return nil
}

// park returns when n more runs wait, and the worker holds none.
func (s *server) park(n int) error {
	ctx := rpc.WithToken(s.ctx, s.Token)
	if err := s.start("waiter", "1", n); err != nil {
		return err
	}
	return until(func() (bool, error) {
		time.Sleep(400 * time.Millisecond)
		runs, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(ctx, &runnerv1.ListRunsRequest{PageSize: uint32(n)})
		for _, run := range runs.GetRuns() {
			if run.GetEndTime() != nil {
				return false, fmt.Errorf("a run ended: %s", run.GetError().GetMessage())
			} else if run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT {
				return false, nil
			}
		}
		if err != nil {
			return false, err
		}
		workers, err := runnerv1.NewWorkerServiceClient(s.conn).ListWorkers(ctx, &runnerv1.ListWorkersRequest{})
		return err == nil && workers.GetWorkers()[0].GetActiveRuns() == 0, err
	})
}
