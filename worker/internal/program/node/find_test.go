package node

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func script(t *testing.T, body string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+body), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAnUnusableNodeNamesItselfAndTheFix(t *testing.T) {
	for command, want := range map[string]string{
		"no-such-node":             `"no-such-node" was not found`,
		script(t, "echo v18.19.0"): "v18.19.0",
		script(t, "exit 3"):        "does not run",
	} {
		if _, err := Find(t.Context(), command); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--node") {
			t.Errorf("%s: got %v, want %q", command, err, want)
		}
	}
}

func TestAShimLeadsToTheRealNode(t *testing.T) {
	want, err := Find(t.Context(), "node")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Find(t.Context(), script(t, `exec node "$@"`)); err != nil || got.Path != want.Path {
		t.Errorf("got %v, %v; want %s", got, err, want.Path)
	}
}
