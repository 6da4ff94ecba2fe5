package sandbox_test

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

func testMappedFiles(t *testing.T, config sandbox.Config) {
	for _, needed := range []string{"/proc/self/maps", "/usr/bin/python3"} {
		if _, err := os.Stat(needed); err != nil {
			t.Skip(err)
		}
	}
	cell, dirs := open(t, config)
	_, out := start(t, cell, script(sandbox.Shell, `echo | tee written >read; /usr/bin/python3 -uc '
import mmap, os, time
maps = mmap.mmap(os.open("written", os.O_RDWR), 0), mmap.mmap(os.open("read", os.O_RDONLY), 0, prot=mmap.PROT_READ)
os.write(1, b"ready\n")
time.sleep(600)'`))
	awaitReady(t, out)
	for name, want := range map[string]bool{"written": true, "read": false} {
		inode := must(os.Stat(filepath.Join(dirs.Workspace, name))).Sys().(*syscall.Stat_t).Ino
		if got := slices.Contains(cell.MappedFiles(), inode); got != want {
			t.Errorf("the file that is %s is listed: %v", name, got)
		}
	}
}
