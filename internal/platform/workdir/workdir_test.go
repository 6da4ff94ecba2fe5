package workdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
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

func TestANameHasOnePathAndOneOwner(t *testing.T) {
	worker, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		named := func() *Dir {
			t.Helper()
			d, err := worker.Named("run")
			if err != nil {
				t.Fatal(err)
			}
			if err := os.Mkdir(d.Path+"/workspace", 0o755); err != nil {
				t.Fatalf("the directory is not new: %v", err)
			}
			return d
		}
		first := named()
		if _, err := worker.Named("run"); !errors.Is(err, fs.ErrExist) {
			t.Errorf("while the name is kept, Named() = %v", err)
		}
		time.AfterFunc(time.Second, func() { _ = first.Close() })
		killed := named()
		killed.lock.Close()
		last := named()
		if killed.Path != first.Path || last.Path != first.Path {
			t.Errorf("the paths are %s, %s and %s", first.Path, killed.Path, last.Path)
		}
		if err := errors.Join(last.Close(), worker.Close(), os.Remove(filepath.Dir(worker.Path))); err != nil {
			t.Errorf("something is left: %v", err)
		}
	})
}
