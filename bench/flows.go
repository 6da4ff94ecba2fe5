package main

import (
	"fmt"
	"slices"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/rpc"
)

const flowImports = `import { Chain, Map, tool } from "@trestle/sdk/define"; const node = (more) => tool({ name: "double", input: {}, run: (n) => 2 * n, ...more });`

func flowMap(b *bench) error {
	return b.with(func(s *server) error {
		if err := s.deploy("map", "", flowImports+`export default Map({ id: "map", over: (n) => [...Array(n).keys()], each: node() });`); err != nil {
			return err
		}
		var took []float64
		for _, items := range []int{0, 1000, 10_000} {
			ms, err := fastest(3, s.settle, func() error { return s.run("map", fmt.Sprint(items)) })
			if err != nil {
				return err
			}
			took = append(took, ms)
		}
		b.report("A Map of 1,000 tool nodes, more than an empty one", took[1]-took[0], 2000, "ms", "2 ms a node", 1)
		b.report("The same, of 10,000", took[2]-took[0], took[1]-took[0], "ms", "1,000", 12)
		return nil
	}, "--max-map-items", "10000")
}

// flowParked takes minutes, as each flow starts Node before it waits.
func flowParked(b *bench) error {
	const count, batch = 10_000, 200
	empty, err := b.fastestStart()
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
	for started := 0; started < count; started += batch {
		if err := s.park(batch); err != nil {
			return err
		}
		if now, err = megabytes(s.PID(), "RssAnon"); err != nil {
			return err
		} else if started == 0 {
			warm = now
		}
	}
	b.report("Memory with 10,000 waiting flows", now, warm, "MB", "with 200; may add 50", (warm+50)/warm)
	s.close()
	loaded, err := b.fastestStart()
	if err == nil {
		b.report("Restart with them, until the API answers", loaded, empty, "ms", "with none", 2)
	}
	return err
}

func (b *bench) fastestStart() (float64, error) {
	var all []float64
	for range 5 {
		s, ms, err := b.timeStart()
		if err != nil {
			return 0, err
		}
		s.close()
		all = append(all, ms)
	}
	return slices.Min(all), nil
}

// park returns when n more runs wait, and the worker holds none.
func (s *server) park(n int) error {
	ctx := rpc.WithToken(s.ctx, s.Token)
	for range n {
		if _, err := runnerv1.NewRunServiceClient(s.conn).StartRun(ctx, &runnerv1.StartRunRequest{Workflow: "waiter", InputJson: "1"}); err != nil {
			return err
		}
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
