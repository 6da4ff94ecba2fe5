package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

const noop = `export default () => "done";`

// bareNode returns a command that runs source with no environment.
func (b *bench) bareNode(source string) (func() *exec.Cmd, error) {
	node, err := exec.Command("node", "-p", "process.execPath").Output() // Past any shim.
	if err != nil {
		return nil, err
	}
	return func() *exec.Cmd {
		cmd := exec.CommandContext(b.ctx, strings.TrimSpace(string(node)), b.path("bare.mjs"))
		cmd.Env = []string{}
		return cmd
	}, os.WriteFile(b.path("bare.mjs"), []byte(source), 0o644)
}

// postNoop starts a run as curl would, and waits for its output.
func (s *server) postNoop() error {
	req, err := http.NewRequestWithContext(s.ctx, http.MethodPost, s.URL+runnerv1.RunService_StartRun_FullMethodName, strings.NewReader(`{"workflow": "noop", "wait": true}`))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + s.Token}, "Content-Type": {"application/json"}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && !strings.Contains(string(body), `\"done\"`) {
		err = fmt.Errorf("the run gave no output: %s", body)
	}
	return err
}

func runLatency(b *bench) error {
	return b.with(func(s *server) error {
		if err := s.deploy("noop", "", noop); err != nil {
			return err
		}
		return s.latency("A no-op run, from the call to its result")
	})
}

func (s *server) latency(what string) error {
	const gap = 200 * time.Millisecond
	node, err := s.bareNode("")
	if err != nil {
		return err
	}
	time.Sleep(time.Second) // The waiting processes start.
	starts, err := paced(30, gap, func() error { return node().Run() })
	if err != nil {
		return err
	}
	runs, err := paced(200, gap, s.postNoop)
	if err != nil {
		return err
	}
	measure{what + ": median", percentile(runs, 50), "ms", "A cold Node", percentile(starts, 50)}.atMost(0.5)
	measure{"The same: 99th percentile", percentile(runs, 99), "ms", "A cold Node", percentile(starts, 50)}.atMost(1)
	return nil
}

func runRate(b *bench) error {
	node, err := b.bareNode("")
	if err != nil {
		return err
	}
	return b.with(func(s *server) error {
		if err := s.deploy("noop", "", noop); err != nil {
			return err
		}
		for _, callers := range []int{16, 160} {
			// On both sides, as a machine's speed drifts.
			bare := func() (float64, error) {
				return rate(2*runtime.NumCPU(), during(5*time.Second), func() error { return node().Run() })
			}
			before, err := bare()
			if err != nil {
				return err
			}
			runs, err := rate(callers, during(time.Minute), func() error { return s.run("noop", "") })
			if err != nil {
				return err
			}
			time.Sleep(time.Second)
			after, err := bare()
			if err != nil {
				return err
			}
			measure{fmt.Sprintf("No-op runs for 60 s, %d callers", callers), runs, "a second", "Node's starts", (before + after) / 2}.atLeast(0.5)
		}
		return nil
	})
}

// runHeld counts all that a sleeping program costs: Node, its sandbox, and the server's part.
func runHeld(b *bench) error {
	for _, held := range []int{50, 500} {
		floor, err := b.idleNodes(held)
		if err != nil {
			return err
		}
		if err := os.RemoveAll(b.path("data")); err != nil {
			return err
		}
		err = b.with(func(s *server) error {
			// The first runs bring the server's own memory to its working size.
			if err := s.deploy("noop", "", noop); err != nil {
				return err
			}
			if _, err := rate(4, upTo(50), func() error { return s.run("noop", "") }); err != nil {
				return err
			}
			before := share([]int{s.PID()})
			if err := s.startSleepers(held); err != nil {
				return err
			}
			if err := until(func() (bool, error) {
				asleep, err := s.runs(runnerv1.RunStatus_RUN_STATUS_SLEEPING)
				return len(asleep) == held, err
			}); err != nil {
				return err
			}
			time.Sleep(3 * time.Second)
			measure{fmt.Sprintf("A waiting run, %d at once", held), (share(family(s.PID())) - before) / float64(held), "MB", "An idle Node", floor}.atMost(1.5)
			return nil
		}, "--warm-processes=0", "--drain-timeout=0s", "--park-after=1h")
		if err != nil {
			return err
		}
	}
	return nil
}

// idleNodes returns the memory of each of n processes that wait for a timer.
func (b *bench) idleNodes(n int) (float64, error) {
	node, err := b.bareNode(`import fs from "node:fs"; fs.writeSync(1, "."); setTimeout(() => {}, 3600e3);`)
	if err != nil {
		return 0, err
	}
	var pids []int
	for range n {
		cmd := node()
		out, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			return 0, err
		}
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
		if _, err := out.Read(make([]byte, 1)); err != nil {
			return 0, err
		}
		pids = append(pids, cmd.Process.Pid)
	}
	time.Sleep(3 * time.Second)
	return share(pids) / float64(n), nil
}
