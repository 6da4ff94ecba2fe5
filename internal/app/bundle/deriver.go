package bundle

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/sdk"
)

// question asks for the schemas of some sides of an entry's default export.
type question struct {
	node, root, compiler string

	Entry  string `json:"entry"`
	Input  bool   `json:"input"`
	Output bool   `json:"output"`
}

type derived struct {
	Signature map[string]*signature.Side
	Warnings  []string
}

// deriver asks the package's TypeScript, in a process that lives until close, since loading that takes most of the time.
type deriver struct {
	process *deriverProcess
	// last is the latest question. early, if set, waits for the answer to it that anticipate has asked for.
	last  question
	early func() (*derived, error)
}

// anticipate asks the last build's question again, so that the answer is worked out while this build bundles.
func (d *deriver) anticipate() {
	d.settle()
	if d.process != nil {
		d.early = sync.OnceValues(func() (*derived, error) { return d.process.ask(d.last) })
		go d.early() //nolint:errcheck // ask or settle takes the result.
	}
}

// settle waits for an early answer that nobody has taken.
func (d *deriver) settle() {
	if d.early == nil {
		return
	}
	_, err := d.early()
	if d.early = nil; err != nil {
		d.close()
	}
}

func (d *deriver) ask(q question) (found *derived, err error) {
	if d.early != nil && q == d.last {
		found, err = d.early()
	}
	if d.settle(); found != nil && err == nil {
		return found, nil
	}
	if q.compiler != d.last.compiler || q.root != d.last.root {
		d.close()
	}
	if d.last = q; d.process == nil {
		if d.process, err = startDeriver(q); err != nil {
			return nil, err
		}
	}
	if found, err = d.process.ask(q); err != nil {
		d.close()
	}
	return found, err
}

func (d *deriver) close() {
	if d.process == nil {
		return
	}
	d.process.kill()
	if d.early != nil {
		_, _ = d.early() // It fails, now that the process is gone.
	}
	_ = d.process.wait() // It was killed.
	d.process, d.early = nil, nil
}

type deriverProcess struct {
	questions io.Writer
	answers   *bufio.Reader
	kill      func()
	// wait returns once it has ended, with all that it printed.
	wait func() error
}

func startDeriver(q question) (_ *deriverProcess, err error) {
	dir, err := os.MkdirTemp("", "trestle-build-")
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			kill()
			_ = os.RemoveAll(dir)
		}
	}()
	script := filepath.Join(dir, "derive.mjs")
	if err := os.WriteFile(script, sdk.Deriver(), 0o600); err != nil {
		return nil, err
	}
	answers, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, q.node, script, q.compiler)
	cmd.Dir, cmd.Env, cmd.WaitDelay = q.root, nodeEnv(), time.Second
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &output, &output, []*os.File{theirs}
	questions, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		answers.Close()
		return nil, err
	}
	return &deriverProcess{
		questions: questions, answers: bufio.NewReader(answers),
		kill: func() {
			kill()
			answers.Close()
		},
		wait: sync.OnceValue(func() error {
			defer os.RemoveAll(dir)
			if err := cmd.Wait(); err != nil {
				return fmt.Errorf("%w: %.500s", err, bytes.TrimSpace(output.Bytes()))
			}
			return io.ErrUnexpectedEOF
		}),
	}, nil
}

func (p *deriverProcess) ask(q question) (*derived, error) {
	defer time.AfterFunc(describeTimeout, p.kill).Stop()
	_ = json.NewEncoder(p.questions).Encode(q) // A process that has ended gives no answer either.
	answer, err := p.answers.ReadBytes('\n')
	if err != nil {
		return nil, p.wait()
	}
	found := new(derived)
	return found, json.Unmarshal(answer, found)
}
