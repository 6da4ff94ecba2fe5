package sandbox

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// fallbackPath is searched after a command's own PATH.
const fallbackPath = "/usr/local/bin:/usr/bin:/bin"

// firstMark keeps the commands' marks far above any limit that could matter; see markChildren.
const firstMark = 1 << 30

var mainCalled bool

// A supervisor starts commands from its first thread, whose state they inherit.
func init() {
	if isSupervisor() {
		runtime.LockOSThread()
	}
}

func isSupervisor() bool { return len(os.Args) == 2 && os.Args[1] == supervisorArg }

// Main must be the first call in main, and in the TestMain of tests that use a
// sandbox. It returns at once, unless this package started the process to
// supervise a run's commands: then it does that and exits.
func Main() {
	mainCalled = true
	if !isSupervisor() {
		return
	}
	if err := supervise(); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox supervisor:", err)
		os.Exit(1)
	}
	syscall.Exit(0) // In os.Exit the race detector sleeps for a second, and no variable reaches here to stop it.
}

// supervisor starts commands for the worker and reaps them and their orphans.
type supervisor struct {
	mu sync.Mutex
	// groups holds each command's process group while it has members, with a
	// function that reports the command's exit, until that has been called.
	groups map[int]func(exitCode int)
	// commands counts those that were started.
	commands uint64
}

// supervise serves the control socket, whose end means that the run is over
// or the worker has died.
func supervise() error {
	if err := becomeSupervisor(); err != nil {
		return err
	}
	control, err := adoptSocket(3)
	if err != nil {
		return err
	}
	s := &supervisor{groups: map[int]func(int){}}
	// Every signal is caught, so that a command's stray kill does not end the
	// box; ignoring them instead would be inherited by the commands.
	signal.Notify(make(chan os.Signal, 1))
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	go func() {
		for range exited {
			s.reap()
		}
	}()
	defer s.killAll()

	rights := make([]byte, syscall.CmsgSpace(4*maxFiles))
	for {
		_, n, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
		if n == 0 || err != nil {
			return nil //nolint:nilerr // However the socket ends, the worker is gone.
		}
		messages, err := syscall.ParseSocketControlMessage(rights[:n])
		if err != nil {
			return err
		}
		fds, err := syscall.ParseUnixRights(&messages[0])
		if err != nil {
			return err
		}
		conn, err := adoptSocket(fds[0])
		if err != nil {
			return err
		}
		s.serve(conn, fds[1:])
	}
}

func (s *supervisor) serve(conn net.Conn, fds []int) {
	var files []uintptr
	for _, fd := range fds {
		files = append(files, uintptr(fd))
		defer syscall.Close(fd)
	}
	var req request
	if _, err := conn.Write([]byte{0}); err != nil || gob.NewDecoder(conn).Decode(&req) != nil {
		conn.Close()
		return
	}
	// A reply that cannot be sent has nobody waiting for it.
	replies := gob.NewEncoder(conn)
	finish := func(r reply) {
		_ = replies.Encode(r)
		conn.Close()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(req.Args) == 0 {
		finish(s.answer(req, fds))
		return
	}
	start := spawn
	if req.Landlock != 0 {
		start = spawnConfined
	}
	s.commands++
	mark := cmp.Or(req.Mark, firstMark+s.commands)
	markChildren(mark)
	pid, err := start(req, files)
	markChildren(firstMark) // Or the supervisor would pass for one of the command's processes.
	if err != nil {
		finish(reply{Error: err.Error()})
		return
	}
	_ = replies.Encode(reply{Group: pid, Mark: mark})
	s.groups[pid] = func(code int) { finish(reply{ExitCode: code, LeftRunning: s.leftRunning(pid, mark)}) }
}

// answer serves a request that starts no command.
func (s *supervisor) answer(req request, fds []int) reply {
	_, ours := s.groups[req.Group]
	switch {
	case req.Make != 0:
		if err := send(req.Make, fds[0]); err != nil {
			return reply{Error: err.Error()}
		}
	case req.LeftRunning != 0:
		return reply{LeftRunning: s.leftRunning(req.Group, req.LeftRunning)}
	case req.Group == everyGroup:
		for group := range s.groups {
			_ = syscall.Kill(-group, req.Signal) // It may have no member left.
		}
	case ours:
		if err := syscall.Kill(-req.Group, req.Signal); errors.Is(err, syscall.EINVAL) {
			return reply{Error: fmt.Sprintf("there is no signal %d", req.Signal)}
		}
	}
	return reply{}
}

// leftRunning reports whether a command that has ended has a descendant that we have not reaped.
func (s *supervisor) leftRunning(group int, mark uint64) bool {
	if _, ours := s.groups[group]; ours && syscall.Kill(-group, 0) == nil {
		return true
	}
	return hasMarkedChild(mark)
}

func spawn(req request, files []uintptr) (pid int, err error) {
	if info, err := os.Stat(req.Dir); err != nil || !info.IsDir() {
		return 0, fmt.Errorf("the working directory %s does not exist", req.Dir)
	}
	path := req.Args[0]
	if !strings.Contains(path, "/") {
		search := fallbackPath
		for _, variable := range req.Env {
			if dirs, ok := strings.CutPrefix(variable, "PATH="); ok {
				search = dirs + ":" + fallbackPath
			}
		}
		// LookPath reads our own environment, which serves nothing else.
		os.Setenv("PATH", search)
		if path, err = exec.LookPath(path); err != nil {
			return 0, errors.New("it is not on the PATH; install it on the worker's machine")
		}
	}
	pid, err = syscall.ForkExec(path, req.Args, &syscall.ProcAttr{
		Dir: req.Dir, Env: req.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if errors.Is(err, syscall.E2BIG) {
		err = errors.New("its arguments or environment are too long; pass large values in a file")
	}
	return pid, err
}

// reap collects the children that have ended, and reports whether any process is left.
func (s *supervisor) reap() (left bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			left = !errors.Is(err, syscall.ECHILD)
			break
		}
		if report := s.groups[pid]; report != nil {
			report(exitCode(status))
			s.groups[pid] = nil
		}
	}
	// The number of an empty group may be given to a stranger.
	for group, report := range s.groups {
		if report == nil && syscall.Kill(-group, 0) != nil {
			delete(s.groups, group)
		}
	}
	return left || len(s.groups) > 0
}

// killAll works in rounds, as killing a process makes its children ours.
func (s *supervisor) killAll() {
	for deadline := time.Now().Add(patience); s.reap() && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		s.mu.Lock()
		for group := range s.groups {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		for _, pid := range children("/proc/self") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		s.mu.Unlock()
	}
}
