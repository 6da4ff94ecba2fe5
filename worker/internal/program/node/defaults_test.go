package node_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
)

func TestGitHasAnIdentityAndSSHLooksInHome(t *testing.T) {
	installed, err := node.Find(t.Context(), "node")
	check(t, err)
	for _, kind := range []string{sandbox.Bubblewrap, sandbox.Landlock} {
		t.Run(kind, func(t *testing.T) {
			box, err := sandbox.New(t.Context(), sandbox.Config{Kind: kind, ReadOnly: installed.Needs})
			if err != nil && kind == sandbox.Landlock {
				t.Skip(err)
			}
			check(t, err)
			pool := node.NewPool(box, installed, t.TempDir(), 0)
			t.Cleanup(pool.Close)
			p, err := pool.Take(t.Context(), node.Needs{})
			check(t, err)
			t.Cleanup(func() { check(t, p.Close()) })
			if p.SeesHostPaths() {
				dir, err := workdir.Open(t.TempDir())
				check(t, err)
				check(t, p.MoveInto(dir))
			}
			gives := func(script, want string) {
				t.Helper()
				var out strings.Builder
				_, err := shell.Run(t.Context(), p.Cell, shell.Request{Role: sandbox.Agent, Script: script, Env: node.Environ(p.Env), Stdout: &out, Stderr: os.Stderr, Timeout: time.Minute})
				if check(t, err); out.String() != want {
					t.Errorf("%s\ngave %q, want %q", script, out.String(), want)
				}
			}
			gives(`git init -q r; cd r; commit() { git commit -q --allow-empty -m x; git log -1 --format='%an %ce'; }
				commit; git config --global user.name Home; commit; git config user.email r@example.com; commit; GIT_AUTHOR_NAME=Env commit`,
				"Trestle trestle@localhost\nHome trestle@localhost\nHome r@example.com\nEnv r@example.com\n")
			if _, err := exec.LookPath("ssh"); err != nil {
				t.Skip(err)
			}
			// With -G, ssh prints its settings and connects to nothing.
			gives(`mkdir .ssh; printf 'Host box\n  Port 2222\n' >.ssh/config; ssh -TG box | grep -e '^port 2222' -e "^userknownhostsfile $HOME/.ssh/known_hosts" -c`, "2\n")
		})
	}
}
