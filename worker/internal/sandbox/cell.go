package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// ErrClosed is the error of Start on a closed Cell.
var ErrClosed = errors.New("the run's sandbox is closed")

const (
	maxExtraFiles = 16
	// maxFiles leaves room for a command's standard files, and for our own and those of /etc.
	maxFiles = 128
)

// tree is a process that the worker started itself, with all its descendants.
type tree interface {
	Process
	// kill returns when all of them are gone.
	kill() error
	// root is the host's number for the process that the others descend from, or 0.
	root() int
}

type route struct {
	way    Way
	broker Broker
}

type cell struct {
	inside Dirs
	// isolated says that it has a network of its own, and ownDev that each tree has a /dev.
	isolated, ownDev bool
	// network is the whole cell's if that is isolated. Otherwise it is nil, or that of the Agent commands.
	network atomic.Pointer[network]
	route   atomic.Pointer[route]
	// fromHost carries the connections that cannot go straight from the host's network to where they are headed.
	fromHost hostRelay
	// keeper, if not 0, is a process that the trees descend from.
	keeper int
	// release, if set, ends what the cell's processes were started through.
	release func() error
	// supervise starts a supervisor with control as its descriptor 3.
	supervise func(party Party, control, stderr *os.File) (tree, error)
	// program starts a Program without a box; if nil, it gets one like the other roles.
	program func(Command) (tree, error)
	pause   pauseState
	// intercepts says that the worker sees each connect(), and so can tell watcher.
	intercepts bool
	watcher    atomic.Pointer[func(Connect)]
	// marks holds those that have a number, by that.
	marks sync.Map

	mu     sync.Mutex
	closed bool
	boxes  map[Party]*box
	trees  []tree
	// offered has the ports of the host's network that ListenTCP has given the cell.
	offered map[uint16]bool
}

func (c *cell) Inside() Dirs { return c.inside }

func (c *cell) Moved(to Dirs) { c.inside = to }

func (c *cell) Route(way Way, broker Broker) { c.route.Store(&route{way, broker}) }

func (c *cell) Start(ctx context.Context, cmd Command) (Process, error) {
	if err := cmp.Or(ctx.Err(), cmd.check()); err != nil {
		return nil, err
	}
	end, err := c.pause.beginStart(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	cmd.Dir = cmp.Or(cmd.Dir, c.inside.Workspace)
	if cmd.Role == Program && c.program != nil {
		return c.startProgram(cmd)
	}
	var req request
	if cmd.Mark != "" {
		req.Mark = c.numberOf(cmd.Mark)
	}
	// A box may have died since its last command, so one fresh box gets a try.
	for retried := false; ; retried = true {
		b, err := c.box(Party{cmd.Role, cmd.Group})
		if err != nil {
			return nil, err
		}
		p, err := b.startAs(ctx, req, cmd)
		if !errors.Is(err, errBoxGone) {
			return p, err
		}
		_ = b.kill() // Close reports what would not die.
		if retried {
			return nil, fmt.Errorf("%w: %s", err, b.lastWords())
		}
	}
}

func (c *cell) startProgram(cmd Command) (Process, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	t, err := c.program(cmd)
	if err != nil {
		return nil, err
	}
	c.trees = append(c.trees, t)
	return t, nil
}

func (c *cell) box(party Party) (*box, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if b := c.boxes[party]; b != nil && !b.killed.Load() {
		return b, nil
	}
	b, err := newBox(func(control, stderr *os.File) (tree, error) { return c.supervise(party, control, stderr) })
	if err != nil {
		return nil, err
	}
	if c.boxes == nil {
		c.boxes = map[Party]*box{}
	}
	b.party = party
	c.boxes[party], c.trees = b, append(c.trees, b)
	return b, nil
}

func (c *cell) AgentsRunning() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for party, b := range c.boxes {
		if party.Role == Agent && len(children(fmt.Sprint("/proc/", b.root()))) > 0 {
			return true
		}
	}
	return false
}

func (c *cell) ProgramIsAlone() bool {
	hasChildren := func(pid int) bool { return len(children(fmt.Sprint("/proc/", pid))) > 0 }
	if beside := c.besideProgram(); len(beside) != 1 || hasChildren(beside[0]) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range c.boxes {
		if hasChildren(b.root()) {
			return false
		}
	}
	return true
}

func (*cell) LeftRunning(p Process) bool {
	command, ok := p.(*boxed)
	return ok && command.leftRunning()
}

func (c *cell) WatchConnects(seen func(Connect)) bool {
	c.watcher.Store(&seen)
	return c.intercepts
}

func (c *cell) Close() error {
	c.mu.Lock()
	c.closed = true
	trees := c.trees
	c.mu.Unlock()
	errs := make([]error, len(trees))
	var group sync.WaitGroup
	for i, t := range trees {
		group.Go(func() { errs[i] = t.kill() })
	}
	group.Wait()
	c.fromHost.close()
	if n := c.network.Load(); n != nil {
		errs = append(errs, n.close())
	}
	if c.release != nil {
		errs = append(errs, c.release())
	}
	return errors.Join(errs...)
}

func (cmd Command) check() error {
	switch {
	case cmd.Role < Program || cmd.Role > Agent:
		return fault.New(fault.Internal, "a command has the unknown role %d", cmd.Role)
	case len(cmd.Args) == 0:
		return fault.New(fault.Validation, "the command is empty")
	case len(cmd.ExtraFiles) > maxExtraFiles:
		return fault.New(fault.LimitExceeded, "a command takes at most %d extra files", maxExtraFiles)
	case slices.ContainsFunc(slices.Concat(cmd.Args, cmd.Env, []string{cmd.Dir}), func(s string) bool { return strings.Contains(s, "\x00") }):
		return fault.New(fault.Validation, "the command, its directory or its environment holds a NUL character").
			WithHint("remove it, or pass the data in a file")
	case slices.ContainsFunc(cmd.Env, func(s string) bool { return strings.IndexByte(s, '=') < 1 }):
		return fault.New(fault.Validation, "an environment variable has no name").WithHint("write each as NAME=value")
	}
	return nil
}

// absolute returns d with absolute paths, once each is seen to be a directory.
func (d Dirs) absolute() (Dirs, error) {
	for _, dir := range []*string{&d.Workspace, &d.Temp, &d.Program} {
		if info, err := os.Stat(*dir); err != nil || !info.IsDir() {
			return d, fault.New(fault.Internal, "cannot open a sandbox: %q is not a directory", *dir)
		}
		var err error
		if *dir, err = filepath.Abs(*dir); err != nil {
			return d, err
		}
	}
	return d, nil
}
