// Command bench measures a built trestle against the targets in
// docs/performance.md. Each figure stands beside a floor from the same run, so
// that it means something on any machine.
//
// Usage: bench BINARY [NAME]
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

type benchmark struct {
	name string
	run  func(*bench) error
}

var benchmarks = []benchmark{
	{"run-latency", runLatency},
	{"run-rate", runRate},
	{"run-held", runHeld},
	{"watch-save", watchSave},
	{"setup-start", setupStart},
	{"stored-runs", storedRuns},
	{"search-sqlite", searchSQLite},
	{"search-postgres", searchPostgres},
	{"limits-sqlite", heldSQLite},
	{"limits-postgres", heldPostgres},
	{"agent-step", agentStep},
	{"agent-streams", agentStreams},
	{"agent-slow", slowAgents},
	{"agent-limit", agentLimit},
	{"agent-outage", agentOutage},
	{"agent-context", agentContext},
	{"network-broker", brokeredRequest},
	{"network-clone", agentClone},
	{"workspace-time", workspaceTime},
	{"workspace-scale", workspaceScale},
	{"workspace-memory", workspaceMemory},
	{"checkpoint-steps", checkpointSteps},
	{"checkpoint-agent", checkpointAgent},
	{"cron-burst", cronBursts},
	{"waiting-restart", waitingRestart},
	{"resume-agent", resumeAgents},
	{"recorded-post", recordedPost},
	{"recorded-download", recordedDownload},
	{"recorded-resume", recordedResume},
	{"parked-programs", parkedPrograms},
	{"parked-wake", parkedWake},
	{"replay-agent", replayAgent},
	{"flow-map", flowMap},
	{"flow-parked", flowParked},
	{"redaction", redaction},
	{"browser-open", browserOpen},
	{"browser-snapshot", browserSnapshot},
	{"client-token", tokenLatency},
	{"client-follow", followers},
	{"mesh-costs", meshCosts},
}

// bench is what one benchmark works with. Its directory is its own.
type bench struct {
	ctx         context.Context
	binary, dir string
	// settings are more variables for the binary.
	settings map[string]string
}

func main() {
	if len(os.Args) < 2 || len(os.Args) > 3 {
		fmt.Fprintln(os.Stderr, "usage: bench BINARY [NAME]")
		os.Exit(2)
	}
	if err := run(os.Args[1], strings.Join(os.Args[2:], "")); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(binary, only string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(benchmarks, func(b benchmark) bool { return strings.HasPrefix(b.name, only) }) {
		return fmt.Errorf("no benchmark's name begins with %q; bench/main.go lists them", only)
	}
	header()
	var failures []error
	for _, benchmark := range benchmarks {
		if !strings.HasPrefix(benchmark.name, only) || ctx.Err() != nil {
			continue
		}
		dir, err := os.MkdirTemp("", "trestle-bench-")
		if err != nil {
			return err
		}
		syscall.Sync() // Or it pays for the writes of the build, or of the one before.
		err = benchmark.run(&bench{ctx: ctx, binary: binary, dir: dir})
		if _ = os.RemoveAll(dir); err != nil {
			row(benchmark.name, "", "", "", "**Failed**")
			failures = append(failures, fmt.Errorf("%s: %w", benchmark.name, err))
		}
	}
	return errors.Join(failures...)
}
