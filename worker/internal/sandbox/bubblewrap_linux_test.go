package sandbox_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

var bubblewrap = sandbox.Config{Kind: sandbox.Bubblewrap}

func put(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700)); err != nil {
		t.Fatal(err)
	}
}

func TestBubblewrapShowsNothingElse(t *testing.T) {
	cell, _ := open(t, bubblewrap)
	for _, role := range roles {
		expect(t, cell, script(role, `pwd; cat /proc/self/oom_score_adj; echo >/tmp/new; ls -d /home /root /var /run /etc/shadow /etc/ssl/private /etc/passwd 2>/dev/null; true`), "/workspace\n1000\n/etc/passwd\n", 0)
	}
}

func TestNewSaysWhatToFix(t *testing.T) {
	check := func(config sandbox.Config, code, want string) {
		t.Helper()
		_, err := sandbox.New(t.Context(), config)
		if f, ok := errors.AsType[*fault.Error](err); !ok || f.Code != code || f.Hint == "" || !strings.Contains(f.Message, want) {
			t.Errorf("New() error = %v, want %s with %q", err, code, want)
		}
	}
	check(sandbox.Config{Kind: "docker"}, fault.Validation, "docker")
	check(sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: []string{"/no/such/dir"}}, fault.Validation, "/no/such/dir")
	check(sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: []string{"/"}}, fault.Validation, "/workspace")
	bin := t.TempDir()
	t.Setenv("PATH", bin)
	check(bubblewrap, fault.Unavailable, "not installed")
	put(t, bin+"/bwrap", "#!/bin/sh\necho 'bwrap: No permissions to create a namespace' >&2; exit 1\n")
	check(bubblewrap, fault.Unavailable, "No permissions")
}

func TestASystemFileIsTheHostsAndReadOnlyUnlessHidden(t *testing.T) {
	const look = `cat /etc/group 2>/dev/null; [ -f /etc/group -a -w /etc/group -o -w /etc ] || echo kept`
	host := string(must(os.ReadFile("/etc/group")))
	for name, tc := range map[string]struct {
		config sandbox.Config
		want   string
	}{
		"plain":   {bubblewrap, host},
		"exposed": {sandbox.Config{Kind: sandbox.Bubblewrap, ReadOnly: []string{"/etc/group"}}, host},
		"hidden":  {sandbox.Config{Kind: sandbox.Bubblewrap, Hide: []string{"/etc/group"}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			cell, _ := open(t, tc.config)
			for _, role := range roles {
				expect(t, cell, script(role, look), tc.want+"kept\n", 0)
			}
		})
	}
}

func TestTheRunsUserIsAtHomeInTheWorkspace(t *testing.T) {
	const look = `getent passwd $(id -u) | cut -d: -f6; grep -c ^root: /etc/passwd; [ -w /etc/passwd ] || echo kept`
	for want, config := range map[string]sandbox.Config{
		"/workspace\n1\nkept\n": {Kind: sandbox.Bubblewrap, ReadOnly: []string{"/etc/passwd"}},
		"/workspace\n0\nkept\n": {Kind: sandbox.Bubblewrap, Hide: []string{"/etc/passwd"}},
	} {
		cell, _ := open(t, config)
		expect(t, cell, script(sandbox.Agent, look), want, 0)
	}
	cell, _ := open(t, bubblewrap)
	expect(t, cell, script(sandbox.Program, look), "/workspace\n1\nkept\n", 0)
}

func TestASmallSystemDirectoryIsTheHostsUnlessHidden(t *testing.T) {
	const dir = "/etc/ld.so.conf.d"
	files := must(filepath.Glob(dir + "/*"))
	var all string
	for _, file := range files {
		all += string(must(os.ReadFile(file)))
	}
	for hidden, want := range map[string]string{"/nothing": all, dir: "", files[0]: all[len(must(os.ReadFile(files[0]))):]} {
		cell, _ := open(t, sandbox.Config{Kind: sandbox.Bubblewrap, Hide: []string{hidden}})
		expect(t, cell, script(sandbox.Program, "cat "+dir+"/* 2>/dev/null; [ -w "+dir+" ] || echo kept"), want+"kept\n", 0)
	}
}
