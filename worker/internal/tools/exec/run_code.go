package exec

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const (
	codeTimeoutMs = 120_000
	maxCodeShown  = 60_000
	maxCodeCalls  = 10_000
	// maxCodeCall leaves room for the largest file that write takes.
	maxCodeCall     = 32 << 20
	codeCallsAtOnce = 64
)

// Toolbox is what the code of run_code can call.
type Toolbox interface {
	Names() []string
	// Call makes the nth call within outer, and returns its masked text. It
	// calls started once the next may begin.
	Call(ctx context.Context, outer tools.Call, n int, name, inputJSON string, started func()) (text string, isError bool)
}

type codeArgs struct {
	Code      string
	TimeoutMs int
}

// RunCode returns the tool run_code.
func RunCode(env tools.Env, box Toolbox) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "run_code",
		Description: "Run the body of an async JavaScript function, in which `await tools.NAME(args)` gives the text of another of your tools, or throws. " +
			"You see only its console output and return value, so use it to loop over calls or to filter long results.",
		InputSchema: `{"type":"object","properties":{
			"code":{"type":"string","minLength":1},
			"timeoutMs":{"type":"integer","minimum":1,"maximum":600000,"description":"Default 120000"}
		},"required":["code"],"additionalProperties":false}`,
	}, func(ctx context.Context, args codeArgs, call tools.Call) (tools.Result, error) {
		watched := watch(env, call)
		defer watched.Close()
		out := newCapture(env, watched.Stdout(), "stdout", maxCodeShown)
		defer out.close()
		timeout := time.Duration(cmp.Or(args.TimeoutMs, codeTimeoutMs)) * time.Millisecond
		cell := &waitingCell{Cell: env.Cell}
		run := codeRun{env: env, box: box, outer: call}
		run.env.Cell, run.outer.Waiting = cell, cell.wait
		ended, refused, err := run.execute(ctx, args.Code, timeout, out)
		if err != nil {
			return tools.Result{}, err
		}
		text, status := strings.TrimSuffix(out.finish(), "\n"), "done"
		if ended.TimedOut {
			status = fmt.Sprintf("timed out after %s", timeout)
		} else if ended.ExitCode != 0 {
			status = "failed"
		}
		if status != "done" {
			text = strings.TrimPrefix(text+"\n[The code "+status+".]", "\n")
		}
		return tools.Result{
			Text: cmp.Or(text, "[The code printed and returned nothing.]") + refused, Kind: tools.KindCode, Summary: fmt.Sprintf("%d tool calls (%s)", run.calls, status),
			DataJSON: tools.ToJSON(tools.Data{"calls": run.calls, "exitCode": ended.ExitCode, "timedOut": ended.TimedOut, "truncated": out.cut()}),
		}, nil
	})
}

// codeRun is one call of run_code. sdk/typescript/host/code.ts is its other end.
type codeRun struct {
	env   tools.Env
	box   Toolbox
	outer tools.Call
	calls int

	mu      sync.Mutex
	results *json.Encoder
}

func (r *codeRun) execute(ctx context.Context, code string, timeout time.Duration, out *capture) (_ shell.Result, refused string, _ error) {
	theirResults, results, err := os.Pipe()
	if err != nil {
		return shell.Result{}, "", err
	}
	calls, theirCalls, err := os.Pipe()
	if err != nil {
		return shell.Result{}, "", errors.Join(err, theirResults.Close(), results.Close())
	}
	r.results = json.NewEncoder(results)
	running, stop := context.WithCancelCause(ctx)
	var serving sync.WaitGroup
	serving.Go(panics.Guard(running, func() {
		r.send(tools.Data{"code": code, "names": r.box.Names()})
		r.serve(running, calls, stop)
	}))
	ended, refused, err := run(running, r.env, shell.Request{
		Dir: path.Join(r.env.Cell.Inside().Workspace, r.env.Cwd), Timeout: timeout, Stdout: out, Stderr: out,
		Script:     `exec "$TRESTLE_NODE" --input-type=module --eval "$TRESTLE_CODE_HOST" 2>&1`,
		Env:        append(slices.Clone(r.env.Environ), "TRESTLE_NODE="+r.env.Node, "TRESTLE_CODE_HOST="+sdk.CodeHost()),
		ExtraFiles: []*os.File{theirResults, theirCalls},
	})
	err = cmp.Or(context.Cause(running), err)
	stop(nil) // Calls that the code did not wait for end with it.
	for _, file := range []*os.File{theirResults, results, calls, theirCalls} {
		_ = file.Close()
	}
	serving.Wait()
	return ended, refused, err
}

func (r *codeRun) serve(ctx context.Context, calls *os.File, fail func(error)) {
	var group errgroup.Group
	group.SetLimit(codeCallsAtOnce)
	lines := bufio.NewScanner(calls)
	for lines.Buffer(nil, maxCodeCall); lines.Scan() && ctx.Err() == nil; {
		var call struct {
			ID              int
			Name, InputJSON string
		}
		if err := json.Unmarshal(lines.Bytes(), &call); err != nil {
			fail(errors.New("the code wrote to descriptor 4, which is kept for its tool calls"))
			break
		} else if r.calls == maxCodeCalls {
			fail(fmt.Errorf("the code was stopped after %d tool calls; split the work", maxCodeCalls))
			break
		}
		r.calls++
		n, started := r.calls, make(chan struct{})
		group.Go(panics.Try(ctx, func() error {
			defer r.env.Account.Hold(4 * len(call.InputJSON))()
			text, isError := r.box.Call(ctx, r.outer, n, call.Name, call.InputJSON, sync.OnceFunc(func() { close(started) }))
			r.send(tools.Data{"id": call.ID, "text": text, "isError": isError})
			return nil
		}))
		<-started
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		fail(errors.New("the code was stopped: the arguments of a tool call were over 32 MiB"))
	}
	_ = group.Wait() // A call's failure is its result.
}

func (r *codeRun) send(message tools.Data) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.results.Encode(message) // Fails only once the code has ended.
}

// waitingCell counts as paused while a person is asked about one of the code's calls, which keeps that out of the timeout.
type waitingCell struct {
	sandbox.Cell
	mu     sync.Mutex
	open   int
	waited wait.Stopwatch
}

func (c *waitingCell) wait() (end func()) {
	count := func(step int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.open += step
		c.waited.Set(c.open > 0)
	}
	count(1)
	return func() { count(-1) }
}

func (c *waitingCell) PausedFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Cell.PausedFor() + c.waited.Read()
}
