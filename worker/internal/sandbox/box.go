package sandbox

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// patience bounds each wait for a supervisor's answer, or for killed processes to go.
const patience = 30 * time.Second

// errBoxGone means that a request never reached the box, so it is safe to repeat.
var errBoxGone = errors.New("the sandbox did not start")

// box is the worker's side of a supervisor, which runs the commands of one party.
type box struct {
	tree
	party     Party
	control   *net.UnixConn
	killed    atomic.Bool
	lastWords func() string // the supervisor's stderr, once it has ended
}

func newBox(supervise func(control, stderr *os.File) (tree, error)) (*box, error) {
	stderr, said, err := capture()
	if err != nil {
		return nil, err
	}
	defer stderr.Close()
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	t, err := supervise(theirs, stderr)
	if err != nil {
		control.Close()
		return nil, err
	}
	return &box{tree: t, control: control, lastWords: said}, nil
}

// capture returns a file, and a function that waits until all its copies are
// closed and returns the beginning of what was written.
func capture() (*os.File, func() string, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	said := sync.OnceValue(func() string {
		defer r.Close()
		text, _ := io.ReadAll(io.LimitReader(r, 2048))
		return strings.TrimSpace(string(text))
	})
	go said()
	return w, said, nil
}

func (b *box) kill() error {
	b.killed.Store(true)
	b.control.Close()
	return b.tree.kill()
}

// exchange is one request and its replies.
type exchange struct {
	conn    net.Conn
	replies *gob.Decoder
	first   reply
}

// ask sends a request and reads its first reply. The caller closes conn.
func (b *box) ask(ctx context.Context, req request, files []*os.File) (_ *exchange, err error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			conn.Close()
		}
	}()
	fds := []int{int(theirs.Fd())}
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	_, _, err = b.control.WriteMsgUnix([]byte{0}, syscall.UnixRights(fds...), nil)
	runtime.KeepAlive(files)
	theirs.Close()
	if errors.Is(err, syscall.EBADF) {
		return nil, fmt.Errorf("a file of the command is closed: %w", err)
	} else if err != nil {
		return nil, errBoxGone
	}

	e := &exchange{conn: conn, replies: gob.NewDecoder(conn)}
	_ = conn.SetDeadline(time.Now().Add(patience))
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	_, err = conn.Read(make([]byte, 1))
	// From here on ctx is not heeded: a command that started must be reported.
	if !stop() {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, errBoxGone
	}
	if err = gob.NewEncoder(conn).Encode(req); err == nil {
		err = e.replies.Decode(&e.first)
	}
	if err != nil {
		return nil, fmt.Errorf("the sandbox stopped answering: %w", err)
	}
	_ = conn.SetDeadline(time.Time{})
	return e, nil
}

func (b *box) start(ctx context.Context, cmd Command) (Process, error) {
	return b.startAs(ctx, request{}, cmd)
}

// startAs starts cmd with what else req asks for, which may take more files.
func (b *box) startAs(ctx context.Context, req request, cmd Command, more ...*os.File) (Process, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	files := append([]*os.File{cmd.Stdin, cmd.Stdout, cmd.Stderr}, cmd.ExtraFiles...)
	for i := range files {
		files[i] = cmp.Or(files[i], null)
	}
	req.Args, req.Env, req.Dir = cmd.Args, cmd.Env, cmd.Dir
	e, err := b.ask(ctx, req, append(files, more...))
	if err != nil {
		return nil, err
	}
	if e.first.Error != "" {
		e.conn.Close()
		return nil, fault.New(fault.Validation, "cannot start %s: %s", cmd.Args[0], e.first.Error)
	}
	p := &boxed{box: b, group: e.first.Group, mark: e.first.Mark}
	p.wait = sync.OnceValues(func() (int, error) {
		defer e.conn.Close()
		var last reply
		switch {
		case e.replies.Decode(&last) == nil:
			p.leftAtExit = last.LeftRunning
			return last.ExitCode, nil
		case b.killed.Load():
			return exitKilled, nil
		}
		return exitKilled, errors.New("the sandbox ended while the command ran; run the command again")
	})
	go p.wait() //nolint:errcheck // Frees the socket even if nobody waits.
	return p, nil
}

// boxed is a command in a box.
type boxed struct {
	box   *box
	group int // as the supervisor numbers it
	mark  uint64
	wait  func() (int, error)
	// leftAtExit says, once wait has returned, that a descendant outlived the command.
	leftAtExit bool
}

func (p *boxed) Wait() (int, error) { return p.wait() }

func (p *boxed) Signal(signal syscall.Signal) error {
	e, err := p.box.ask(context.Background(), request{Group: p.group, Signal: signal}, nil)
	if err != nil {
		// Ending a box that does not answer ends the command too.
		if errors.Is(err, errBoxGone) {
			return p.box.kill()
		}
		return err
	}
	e.conn.Close()
	if e.first.Error != "" {
		return errors.New(e.first.Error)
	}
	return nil
}

func (p *boxed) leftRunning() bool {
	if _, err := p.wait(); err != nil || !p.leftAtExit {
		return false
	}
	e, err := p.box.ask(context.Background(), request{Group: p.group, LeftRunning: p.mark}, nil)
	if err != nil {
		return false // The box has ended, and its processes with it.
	}
	e.conn.Close()
	return e.first.LeftRunning
}
