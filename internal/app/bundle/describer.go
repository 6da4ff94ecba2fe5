package bundle

import (
	"bytes"
	"context"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// describer is a Node process that waits to load one bundle, so it can be started before that is built.
type describer struct {
	// home is the place for the package's files, and answer is the file that the process writes.
	home, answer string

	dir, root string
	goAhead   io.Closer
	output    bytes.Buffer
	kill      func()
	wait      func() error
}

func startDescriber(root, node string) (*describer, error) {
	dir, err := os.MkdirTemp("", "trestle-build-")
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(context.Background())
	d := &describer{dir: dir, root: root, home: filepath.Join(dir, "package"), answer: filepath.Join(dir, "description.json"), kill: kill}
	files := maps.Clone(sdk.Runtime())
	files["describe.mjs"] = sdk.Describer()
	cmd := exec.CommandContext(ctx, node, filepath.Join(dir, "describe.mjs"), filepath.Join(d.home, archive.BundleFile), d.answer)
	cmd.Dir, cmd.Env, cmd.WaitDelay, cmd.Stdout, cmd.Stderr = root, nodeEnv(), time.Second, &d.output, &d.output
	if err = filetree.Write(dir, files); err == nil {
		d.goAhead, err = cmd.StdinPipe()
	}
	if err != nil {
		kill()
		_ = os.RemoveAll(dir)
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		d.wait = func() error { return err } // It is reported like a failure to load.
	} else {
		d.wait = sync.OnceValue(cmd.Wait)
	}
	return d, nil
}

// run has the process load what is in home, and returns what it printed.
func (d *describer) run() (output []byte, err error) {
	defer time.AfterFunc(describeTimeout, d.kill).Stop()
	_ = d.goAhead.Close() // The process may have ended already.
	err = d.wait()
	return bytes.TrimSpace(d.output.Bytes()), err
}

func (d *describer) close() {
	if d == nil {
		return
	}
	d.kill()
	_ = d.wait() // run has reported it, or it was never used.
	_ = os.RemoveAll(d.dir)
}

// takeDescriber returns one that has been waiting, if there is one. done closes it, and has the next one wait.
func (c *Cache) takeDescriber(root, node string) (d *describer, done func(), err error) {
	if c != nil {
		d, c.describer = c.describer, nil
	}
	if d == nil || d.root != root {
		d.close()
		if d, err = startDescriber(root, node); err != nil {
			return nil, nil, err
		}
	}
	return d, func() {
		if d.close(); c != nil {
			c.describer, _ = startDescriber(root, node) // The next build meets the error for itself.
		}
	}, nil
}
