// Command bench measures a built trestle against the targets in
// docs/performance.md. Each figure stands beside a floor from the same run, so
// that it means something on any machine.
//
// Usage: bench BINARY [NAME]
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

var benchmarks = []struct {
	name string
	run  func(*bench) error
}{
	{"workspace-time", workspaceTime},
	{"workspace-scale", workspaceScale},
	{"workspace-memory", workspaceMemory},
	{"cron-burst", cronBurst},
	{"waiting-restart", waitingRestart},
	{"resume-agent", resumeAgent},
	{"flow-map", flowMap},
	{"flow-parked", flowParked},
	{"redaction", redaction},
	{"browser-open", browserOpen},
	{"browser-snapshot", browserSnapshot},
}

// bench is what one benchmark works with. Its directory is its own.
type bench struct {
	ctx         context.Context
	binary, dir string
	table       *tabwriter.Writer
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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "WHAT\tFIGURE\tFLOOR\tRATIO\tTARGET\t")
	for _, benchmark := range benchmarks {
		if !strings.HasPrefix(benchmark.name, only) {
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", benchmark.name)
		dir, err := os.MkdirTemp("", "trestle-bench-")
		if err != nil {
			return err
		}
		err = benchmark.run(&bench{ctx, binary, dir, table})
		if _ = os.RemoveAll(dir); err != nil {
			return fmt.Errorf("%s: %w", benchmark.name, err)
		}
	}
	return nil
}

// report prints a figure that should be at most target times its floor.
func (b *bench) report(what string, figure, floor float64, unit, floorName string, target float64) {
	verdict := "met"
	if figure > floor*target {
		verdict = "MISSED"
	}
	fmt.Fprintf(b.table, "%s\t%.1f %s\t%.1f %[3]s (%[5]s)\t%.3g\t%.3g\t%s\n", what, figure, unit, floor, floorName, figure/floor, target, verdict)
}

// fastest is the least time that do takes, in milliseconds: other work on the
// machine can only add to it. prepare comes before each time, and is not counted.
func fastest(times int, prepare, do func() error) (float64, error) {
	var all []float64
	for range times {
		if err := prepare(); err != nil {
			return 0, err
		}
		began := time.Now()
		if err := do(); err != nil {
			return 0, err
		}
		all = append(all, time.Since(began).Seconds()*1000)
	}
	return slices.Min(all), nil
}
