package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

// checkNothingIsLeft looks at an idle mesh, and again once its workers and computers have stopped.
func checkNothingIsLeft(c *client) {
	db, err := sql.Open("pgx", c.Mesh.DatabaseURL)
	must(c.t, err)
	defer db.Close()
	hosts := slices.Concat(c.Mesh.Processes(rpc.Worker), c.Mesh.Processes(rpc.Computer))
	c.awaitNone(func() []string {
		left := query(c.t, db, `SELECT 'the lease of ' || id FROM runner_runs WHERE lease_until > 0
			UNION ALL SELECT 'a lane held by ' || run_id FROM runner_lanes
			UNION ALL SELECT 'a follow-up of ' || run_id FROM runner_followups`)
		for _, what := range []string{"sessions", "inputs"} {
			if open := c.try(what, "--json"); strings.TrimSpace(open.Stdout) != "[]" {
				left = append(left, what+": "+open.Stdout+open.Stderr)
			}
		}
		for _, p := range hosts {
			left = append(left, beyondSpares(p)...)
		}
		return left
	})

	for _, p := range hosts {
		must(c.t, p.Stop())
	}
	c.awaitNone(func() (left []string) {
		for _, p := range hosts {
			files, _ := filepath.Glob(p.Dir + "/tmp/*/*")
			left = append(left, files...)
			for dir, commands := range inmates(p) {
				left = append(left, fmt.Sprintf("processes in %s: %q", dir, commands))
			}
		}
		return left
	})
}

func (c *client) awaitNone(find func() []string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(250 * time.Millisecond) {
		if left := find(); len(left) == 0 {
			return
		} else if time.Now().After(deadline) {
			c.t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
			return
		}
	}
}

// beyondSpares lists what an idle worker or computer has, but for its caches and waiting processes.
func beyondSpares(p *mesh.Process) (left []string) {
	spares := 0
	if p.Addr == "" {
		spares = chaosSpares
	}
	if own, _ := filepath.Glob(p.Dir + "/tmp/*/*"); len(own) > 1 {
		left = append(left, own...)
	}
	dirs, _ := filepath.Glob(p.Dir + "/tmp/*/*.worker/*")
	dirs = slices.DeleteFunc(dirs, regexp.MustCompile(`/((package|kept)-\d+|runtime)$`).MatchString)
	if len(dirs) > spares {
		left = append(left, dirs...)
	}
	for dir, commands := range inmates(p) {
		if !slices.ContainsFunc(dirs, func(kept string) bool { return filepath.Base(kept) == dir }) {
			left = append(left, fmt.Sprintf("processes in %s of %s: %q", dir, p.Name, commands))
		}
	}
	return left
}

// inmates lists, by the directory of a run or a session of any life of p, the
// processes that name it, work in it or have it mounted. So it finds orphans too.
func inmates(p *mesh.Process) map[string][]string {
	// Not the whole path: a mount's is given from the root of its file system.
	tail := filepath.Join(filepath.Base(filepath.Dir(filepath.Dir(p.Dir))), filepath.Base(filepath.Dir(p.Dir)), p.Name)
	inside, found := regexp.MustCompile(regexp.QuoteMeta(tail)+`/tmp/[^/]+/[^/]+/((run|session)-\d+)`), map[string][]string{}
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range all {
		// Each is empty if the process has gone.
		command, _ := os.ReadFile(proc + "/cmdline")
		mounts, _ := os.ReadFile(proc + "/mountinfo")
		cwd, _ := os.Readlink(proc + "/cwd")
		if match := inside.FindStringSubmatch(string(command) + string(mounts) + cwd); match != nil {
			found[match[1]] = append(found[match[1]], fmt.Sprintf("%.80s", command))
		}
	}
	return found
}
