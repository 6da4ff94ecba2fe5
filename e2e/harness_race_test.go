package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var (
	// raceFlag is the Makefile's RACE_FLAGS, which `make test` passes on.
	raceFlag = os.Getenv("TRESTLE_TEST_RACE")
	// raceDetector has the most concurrent tests run their servers under the race
	// detector. Without it a single test needs only one build.
	raceDetector = raceFlag != ""
)

var (
	startRaceDev  = withRaceDetector(startDevFrom)
	startRaceMesh = withRaceDetector(startMeshFrom)
	sharedRaceDev = shared("race-dev", startRaceDev)
)

// onRaceDev is onDev for a test in which the worker does many things at once.
func onRaceDev(t *testing.T, test func(t *testing.T, c *client)) {
	t.Parallel()
	onShared(t, "dev", sharedRaceDev, test)
}

// raceDir holds the binary, a bwrap for it, and the directory of its reports.
func raceDir(name ...string) string {
	return filepath.Join(scratch, "race", filepath.Join(name...))
}

// raceOptions sends reports to a file for each process, and drops the second that each would sleep at its exit.
func raceOptions(reports string) string {
	return "atexit_sleep_ms=0 log_path=" + filepath.Join(reports, "process")
}

// A sandbox's supervisor is the same binary, but it has no environment, sees
// none of our files, and nobody reads its stderr. This bwrap lets it report too.
const reportingBwrap = `#!/bin/sh
exec '%s' --bind '%s' /.races --setenv GORACE '%s' "$@"
`

var buildWithRaceDetector = sync.OnceValue(func() error {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(raceDir("reports"), 0o755); err != nil {
		return err
	}
	script := fmt.Sprintf(reportingBwrap, bwrap, raceDir("reports"), raceOptions("/.races"))
	if err := os.WriteFile(raceDir("bwrap"), []byte(script), 0o755); err != nil {
		return err
	}
	return build(raceDir("trestle"), []string{"CGO_ENABLED=1"}, "-race", raceFlag)
})

func withRaceDetector(start func(binary, dir string, extra map[string]string) (*site, error)) starter {
	return func(dir string, extra map[string]string) (*site, error) {
		if !raceDetector {
			return start(binary, dir, extra)
		}
		if err := buildWithRaceDetector(); err != nil {
			return nil, err
		}
		env := map[string]string{"GORACE": raceOptions(raceDir("reports")), "PATH": raceDir() + ":" + os.Getenv("PATH")}
		maps.Copy(env, extra)
		return start(raceDir("trestle"), dir, env)
	}
}

// raceReports returns all that any process of that binary has reported.
func raceReports() string {
	files, _ := filepath.Glob(raceDir("reports", "*")) // The pattern is well formed.
	var all strings.Builder
	for _, file := range files {
		report, err := os.ReadFile(file)
		if err != nil {
			report = []byte(err.Error())
		}
		fmt.Fprintf(&all, "%s:\n%s\n", filepath.Base(file), report)
	}
	return all.String()
}
