package worker

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/setup"
)

// newSetups returns the cache of set-ups' results, which outlives the worker. workDir has no link in its path.
func newSetups(config Config, conns Conns, box sandbox.Sandbox, installed node.Installation, workDir string) *setup.Cache {
	parent := cmp.Or(config.DataDir, workDir)
	if resolved, err := filepath.EvalSymlinks(parent); err == nil {
		parent, _ = filepath.Abs(resolved) // It has just been found.
	}
	dir := filepath.Join(parent, "setups")
	// A result may hold its own path, as a Python virtual environment does, and code for this system and this Node.
	kind := fmt.Sprintf("%q", []any{
		sandbox.MountPath(box.Kind(), sandbox.Mount{Path: dir}), runtime.GOOS, runtime.GOARCH, distribution(), fmt.Sprint(installed.Major), config.Image,
		slices.Sorted(slices.Values(config.Labels)), slices.Sorted(slices.Values(config.Expose)), slices.Sorted(slices.Values(config.SetupEnv)),
	})
	return setup.New(setup.Config{
		Store: artifactv1.NewSetupServiceClient(conns.Artifact), Dir: dir, MaxBytes: int64(config.SetupCache), Kind: kind, Protect: box.Kind() == sandbox.None,
	})
}

// distribution names the system and its version, which decide the C library and the Python.
func distribution() []string {
	text, _ := os.ReadFile("/etc/os-release") // macOS has none.
	return regexp.MustCompile(`(?m)^(VERSION_)?ID=.*`).FindAllString(string(text), -1)
}

func parseSetupEnv(pairs []string) (map[string]string, error) {
	variables := map[string]string{}
	for _, pair := range pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, fault.New(fault.Validation, "--setup-env has %q, and each must be NAME=VALUE", name).
				WithHint(`put a pair that holds a comma in double quotes, as in --setup-env '"NO_PROXY=a,b"'`)
		}
		variables[name] = value
	}
	return variables, nil
}
