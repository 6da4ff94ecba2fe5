package mcp

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// grace is how long a server has to end, after its input closes and again after TERM.
	grace = 500 * time.Millisecond
	// keptLines is how many of the lines that a server logs are kept for errors.
	keptLines = 10
	// maxUnsent is how many messages may wait for a server to read them.
	maxUnsent = 5000
)

// process is a server on standard input and output.
type process struct {
	sandbox.Process
	stdin, stdout, stderr *os.File
	messages              *io.PipeReader
	unsent                chan []byte
	exited, logged        chan struct{}
	code                  int
	// stray is told of the lines on stdout that are not messages.
	stray func(line string)

	mu  sync.Mutex
	log []string
}

// start runs it beside shell()'s commands, where an agent's cannot read its variables.
func start(ctx context.Context, env Env, ref *hostv1.McpServer) (_ *process, err error) {
	p := &process{unsent: make(chan []byte, maxUnsent), exited: make(chan struct{}), logged: make(chan struct{})}
	var once sync.Once
	p.stray = func(line string) {
		once.Do(func() {
			env.Warn("MCP_STRAY_OUTPUT", fmt.Sprintf("The MCP server %q prints lines that are not messages, which are skipped. The first is: %s", ref.GetName(), line))
		})
	}
	cmd := sandbox.Command{Role: sandbox.Shell, Args: append([]string{ref.GetCommand()}, ref.GetArgs()...), Env: env.Environ(ref.GetEnv()), Dir: ref.GetCwd()}
	var failures [3]error
	cmd.Stdin, p.stdin, failures[0] = os.Pipe()
	p.stdout, cmd.Stdout, failures[1] = os.Pipe()
	p.stderr, cmd.Stderr, failures[2] = os.Pipe()
	defer closeAll(cmd.Stdin, cmd.Stdout, cmd.Stderr)
	if err = errors.Join(failures[:]...); err == nil {
		p.Process, err = env.Cell.Start(ctx, cmd)
	}
	if err != nil {
		closeAll(p.stdin, p.stdout, p.stderr)
		return nil, err
	}
	go func() {
		defer close(p.exited)
		p.code, _ = p.Wait() // An error means that the sandbox is gone.
		// A child that it left may hold the pipe open.
		_ = p.stdout.SetReadDeadline(time.Now().Add(grace))
	}()
	go func() {
		defer close(p.logged)
		_ = p.sift(p.stderr, nil)
		_, _ = io.Copy(io.Discard, p.stderr)
	}()
	go p.feed()
	var sifted *io.PipeWriter
	p.messages, sifted = io.Pipe()
	go func() { sifted.CloseWithError(panics.Try(ctx, func() error { return p.sift(p.stdout, sifted) })()) }()
	return p, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // Also fine for nil, and a second time.
	}
}

// sift passes protocol messages on, and keeps the last of the other lines, such as banners.
func (p *process) sift(from io.Reader, messages io.Writer) error {
	lines := bufio.NewScanner(from)
	for lines.Buffer(nil, maxMessage); lines.Scan(); {
		if _, err := jsonrpc.DecodeMessage(lines.Bytes()); err == nil && messages != nil {
			if _, err := io.WriteString(messages, strings.TrimSpace(lines.Text())+"\n"); err != nil {
				return err
			}
		} else if len(lines.Bytes()) <= 2000 && strings.TrimSpace(lines.Text()) != "" { // Never cut: the mask could not know half a secret.
			if messages != nil {
				p.stray(lines.Text())
			}
			p.mu.Lock()
			p.log = append(p.log[max(0, len(p.log)-keptLines+1):], lines.Text())
			p.mu.Unlock()
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errTooLarge
	}
	return lines.Err()
}

func (p *process) transport() mcp.Transport {
	return &mcp.IOTransport{Reader: p.messages, Writer: input{p}, MaxLineLength: maxMessage}
}

// input queues what goes to the server, since a write to a full pipe heeds no context.
type input struct{ *process }

func (in input) Write(data []byte) (int, error) {
	select {
	case in.unsent <- slices.Clone(data):
		return len(data), nil
	default:
		return 0, errors.New("it does not read its input")
	}
}

func (in input) Close() error { return in.stdin.Close() }

func (p *process) feed() {
	for {
		select {
		case data := <-p.unsent:
			_, _ = p.stdin.Write(data) // The request finds out, as it gets no answer.
		case <-p.exited:
			return
		}
	}
}

func within(done <-chan struct{}, d time.Duration) bool {
	select {
	case <-done:
		return true
	case <-time.After(d):
		return false
	}
}

// explain adds how the server ended, if it has, and what it logged.
func (p *process) explain(err error) error {
	if within(p.exited, grace/5) {
		within(p.logged, grace)
		err = fmt.Errorf("it exited with code %d", p.code)
	} else if _, answered := errors.AsType[*jsonrpc.Error](err); answered {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.log) == 0 {
		return err
	}
	return fmt.Errorf("%w, having last printed: %s", err, strings.Join(p.log, "\n"))
}

// stop ends the whole process group, since a launcher such as npx has children.
func (p *process) stop() {
	closeAll(p.stdin)
	if !within(p.exited, grace) {
		_ = p.Signal(syscall.SIGTERM)
		within(p.exited, grace)
	}
	_ = p.Signal(syscall.SIGKILL)
	closeAll(p.stdout, p.stderr)
	_ = p.messages.Close()
}
