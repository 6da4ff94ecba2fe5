// Package node finds Node.js, and keeps sandboxed processes of it waiting.
// Each process serves one attempt, and goes with all its files.
package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	oldestMajor = 20
	installHint = "install Node.js 20 or later, or name one with --node or TRESTLE_NODE"
)

// Installation is a Node.js that is new enough.
type Installation struct {
	// Path is the real executable.
	Path  string
	Major int
	// Needs lists what a sandbox must expose for it, and for npm, to work.
	Needs []string
}

// Find returns the Installation that command starts.
func Find(ctx context.Context, command string) (Installation, error) {
	path, err := exec.LookPath(command)
	if err != nil {
		return Installation{}, fault.New(fault.Unsupported, "programs need Node.js, and %q was not found", command).WithHint(installHint)
	}
	version, err := ask(ctx, path, "--version")
	if err != nil {
		return Installation{}, err
	}
	var major int
	if _, err := fmt.Sscanf(version, "v%d.", &major); err != nil || major < oldestMajor {
		return Installation{}, fault.New(fault.Unsupported, "programs need Node.js %d or later, and %s is %.40q", oldestMajor, path, version).
			WithHint(installHint)
	}
	if isShim(path) {
		if path, err = ask(ctx, path, "-p", "process.execPath"); err != nil {
			return Installation{}, err
		}
	}
	if path, err = filepath.Abs(path); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return Installation{Path: path, Major: major, Needs: needs(path)}, err
}

func ask(ctx context.Context, path string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fault.New(fault.Unsupported, "programs need Node.js, and %s does not run: %v", path, err).WithHint(installHint)
	}
	return strings.TrimSpace(string(out)), nil
}

// isShim spots the stand-in of a version manager, which would not work in a
// sandbox. Asking every Node for its own path would cost a whole start.
func isShim(path string) bool {
	path, _ = filepath.EvalSymlinks(path)
	file, err := os.Open(path)
	if err != nil {
		return true
	}
	defer file.Close()
	var start [2]byte
	_, _ = file.Read(start[:])
	return filepath.Base(path) != "node" || string(start[:]) == "#!"
}

func needs(path string) []string {
	bin := filepath.Dir(path)
	lib := filepath.Join(filepath.Dir(bin), "lib")
	if strings.HasPrefix(path, "/usr/") {
		return nil
	}
	if _, err := os.Stat(filepath.Join(lib, "node_modules")); err == nil && filepath.Base(bin) == "bin" {
		// An addon is compiled against these.
		headers := filepath.Join(filepath.Dir(bin), "include", "node")
		if _, err := os.Stat(headers); err == nil {
			return []string{bin, lib, headers}
		}
		return []string{bin, lib}
	}
	return []string{path}
}
