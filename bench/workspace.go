package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// treeProgram makes a tree, half of each file random and half text. Later runs
// change one small file, and fail unless the run before was saved.
const treeProgram = `import { randomBytes } from "node:crypto";
import fs from "node:fs";
export default ({ files = 0, bytes, turn }) => {
	for (let i = 0; i < files; i++) {
		const dir = "tree/" + Math.floor(i / 50);
		fs.mkdirSync(dir, { recursive: true });
		for (let left = bytes; left > 0; left -= 1e6) {
			const half = Math.min(left, 1e6) / 2;
			fs.appendFileSync(dir + "/" + i, Buffer.concat([randomBytes(half), Buffer.from(randomBytes(half / 2).toString("hex"))]));
		}
	}
	if (turn > 0 && fs.readFileSync("tree/turn", "utf8") != turn - 1) throw new Error("the last run was not saved");
	fs.mkdirSync("tree", { recursive: true });
	fs.writeFileSync("tree/turn", String(turn));
};`

const repeats = 5

// tree is a deployed workflow whose workspace has been filled.
type tree struct {
	slug string
	turn int
}

func (s *server) plant(slug string, files, bytes int) (*tree, error) {
	if err := s.deploy(slug, `"workspace": {"persist": ["tree"]}`, treeProgram); err != nil {
		return nil, err
	}
	return &tree{slug: slug}, s.run(slug, fmt.Sprintf(`{"files": %d, "bytes": %d, "turn": 0}`, files, bytes))
}

func (s *server) touch(t *tree) error {
	t.turn++
	return s.run(t.slug, fmt.Sprintf(`{"turn": %d}`, t.turn))
}

// settle lets the last run's clean-up and writes end, so that they slow no other.
func (s *server) settle() error {
	for busy := true; busy; time.Sleep(150 * time.Millisecond) {
		left, err := filepath.Glob(s.path("work/*/run-*/workspace/tree"))
		if busy = len(left) > 0; err != nil || s.ctx.Err() != nil {
			return cmp.Or(err, s.ctx.Err())
		}
	}
	syscall.Sync()
	return nil
}

// added is how much longer a run of t takes than the same program with nothing to persist.
func (s *server) added(t *tree) (float64, error) {
	if err := s.deploy("plain", "", treeProgram); err != nil {
		return 0, err
	}
	took, err := medians(repeats, s.settle,
		func() error { return s.run("plain", `{"turn": 0}`) },
		func() error { return s.touch(t) })
	if err != nil {
		return 0, err
	}
	return took[1] - took[0], nil
}

// uploaded returns the size of the objects that a run of t adds to the bucket.
func (s *server) uploaded(t *tree) (bytes int64, err error) {
	began := time.Now()
	time.Sleep(20 * time.Millisecond) // The file system's clock is coarse.
	if err := s.touch(t); err != nil {
		return 0, err
	}
	objects, err := filepath.Glob(s.path("data/blobs/orgs/*/snapshots/*"))
	for _, name := range objects {
		if info, err := os.Stat(name); err == nil && info.ModTime().After(began) {
			bytes += info.Size()
		}
	}
	return bytes, err
}

// copyTime is that of `cp -a` of t's files.
func (s *server) copyTime(t *tree) (float64, error) {
	if _, err := s.trestle("workspace", "pull", t.slug, s.path("pulled")); err != nil {
		return 0, err
	}
	took, err := medians(repeats, func() error { return errors.Join(os.RemoveAll(s.path("copy")), s.settle()) },
		func() error { return exec.CommandContext(s.ctx, "cp", "-a", s.path("pulled"), s.path("copy")).Run() })
	if err != nil {
		return 0, err
	}
	return took[0], nil
}

const noCache = "--workspace-cache=0"

func workspaceTime(b *bench) error {
	var t *tree
	err := b.with(func(s *server) (err error) {
		if t, err = s.plant("tree", 5000, 40_000); err != nil {
			return err
		}
		warm, err1 := s.added(t)
		uploaded, err2 := s.uploaded(t)
		floor, err3 := s.copyTime(t)
		if err := errors.Join(err1, err2, err3, os.RemoveAll(s.path("pulled"))); err != nil {
			return err
		}
		measure{"A workspace's restore and save, on the same worker", warm, "ms", "`cp -a`", floor}.atMost(0.5)
		measure{"Uploaded by that save", float64(uploaded) / 1e3, "kB", "The tree", 200e3}.atMost(0.01)
		return nil
	})
	if err != nil {
		return err
	}
	return b.with(func(s *server) error {
		cold, err1 := s.added(t)
		floor, err2 := s.copyTime(t)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		measure{"Its restore and save with no cache", cold, "ms", "`cp -a`", floor}.atMost(2)
		return nil
	}, noCache)
}

func workspaceScale(b *bench) error {
	var few, many *tree
	compare := func(s *server, what string) error {
		floor, err1 := s.added(few)
		figure, err2 := s.added(many)
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		measure{what, figure, "ms", "5,000 files", floor}.atMost(12)
		return nil
	}
	err := b.with(func(s *server) (err error) {
		if few, err = s.plant("few", 5000, 4000); err != nil {
			return err
		}
		if many, err = s.plant("many", 50_000, 4000); err != nil {
			return err
		}
		return compare(s, "50,000 files of 4 kB, on the same worker")
	})
	if err != nil {
		return err
	}
	return b.with(func(s *server) error { return compare(s, "The same with no cache") }, noCache)
}

func workspaceMemory(b *bench) error {
	return b.withWorker(func(s *server, worker *servers.Process) error {
		if err := errors.Join(s.deploy("plain", "", treeProgram), s.run("plain", `{"turn": 0}`)); err != nil {
			return err
		}
		idle, err := megabytes(worker.PID(), "VmRSS")
		if err != nil {
			return err
		}
		t, err := s.plant("large", 1, 500e6)
		if err != nil {
			return err
		}
		if err := s.touch(t); err != nil {
			return err
		}
		peak, err := megabytes(worker.PID(), "VmHWM")
		if err == nil {
			measure{"A worker's peak memory, saving and restoring a file of 500 MB", peak, "MB", "Idle", idle}.adds(100)
		}
		return err
	}, noCache)
}
