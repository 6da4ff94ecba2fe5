package workdir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestSweepTakesOnlyWhatDeadWorkersLeft(t *testing.T) {
	parent := t.TempDir()
	live, err1 := Open(parent)
	dead, err2 := Open(parent)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	sealed, other := filepath.Join(dead.Path, "sealed"), filepath.Join(parent, "trestle-notes")
	if err := errors.Join(os.MkdirAll(sealed+"/inner", 0o755), os.Chmod(sealed, 0), os.Mkdir(other, 0o755), dead.lock.Close()); err != nil {
		t.Fatal(err)
	}
	Sweep(filepath.Dir(live.Path))
	for path, want := range map[string]bool{live.Path: true, other: true, dead.Path: false} {
		if _, err := os.Stat(path); (err == nil) != want {
			t.Errorf("%s: %v", path, err)
		}
	}
	if err := live.Close(); err != nil {
		t.Error(err)
	}
}
