package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// starter starts a process outside any sandbox, in a session of its own.
type starter func(Command) (Process, error)

type ownChild struct {
	*child
	pid int
}

func (c ownChild) Signal(signal syscall.Signal) error { return syscall.Kill(-c.pid, signal) }

// ownChildren returns a starter of the worker's own children. Unless answer is
// nil, it decides each TCP connect() of theirs, and of their descendants.
func ownChildren(answer func(connectCall) error) starter {
	return func(cmd Command) (Process, error) {
		outer := hostCommand(cmd)
		started := make(chan error, 1)
		c := watch(func() (int, error) {
			// The kernel kills the child when the thread that started it ends, so that thread waits for it.
			runtime.LockOSThread()
			if answer == nil {
				defer runtime.UnlockOSThread()
			} else {
				// A filter cannot be taken off, so this thread stays locked, and ends with the goroutine.
				fd, err := guardConnects()
				if err != nil {
					started <- err
					return -1, err
				}
				held := os.NewFile(uintptr(fd), "connects")
				defer held.Close()
				go answerConnects(held, answer)
			}
			err := outer.Start()
			started <- err
			if err != nil {
				return -1, err
			}
			return waitFor(outer)()
		})
		if err := <-started; err != nil {
			return nil, err
		}
		return ownChild{c, outer.Process.Pid}, nil
	}
}

func hostCommand(cmd Command) *exec.Cmd {
	outer := exec.Command(cmd.Args[0], cmd.Args[1:]...)
	outer.Env, outer.Dir, outer.ExtraFiles = []string{}, cmd.Dir, cmd.ExtraFiles
	outer.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if cmd.Stdin != nil {
		outer.Stdin = cmd.Stdin
	}
	if cmd.Stdout != nil {
		outer.Stdout = cmd.Stdout
	}
	if cmd.Stderr != nil {
		outer.Stderr = cmd.Stderr
	}
	return outer
}

// launcher runs the commands of one cell under bwrap.
type launcher struct {
	start   starter
	bwrap   string
	options []string
	limits  Limits
	copies  []mount
	// users is the content of passwdFile.
	users string
	// files are laid over the host's, by their paths inside.
	files map[string]string
}

// within returns a launcher whose commands are in a network.
func (l launcher) within(n *network) launcher {
	l.start, l.files = n.start, resolverFiles()
	return l
}

func (l launcher) launch(cmd Command, more ...string) (tree, error) {
	outer := Command{Dir: "/", Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, ExtraFiles: slices.Clone(cmd.ExtraFiles)}
	pass := func(file *os.File) string {
		outer.ExtraFiles = append(outer.ExtraFiles, file)
		return strconv.Itoa(2 + len(outer.ExtraFiles))
	}
	options := slices.Concat(l.options, more)
	users, err := memoryFile(l.users)
	if err != nil {
		return nil, err
	}
	defer users.Close()
	// Where the host's file is mounted and not copied, only another mount can cover it.
	how := "--ro-bind-data"
	for _, m := range l.copies {
		if m.at == passwdFile {
			how = "--file"
			continue
		}
		// What the worker cannot read, a run could not either.
		if file, err := os.Open(m.real); err == nil {
			defer file.Close()
			options = append(options, "--file", pass(file), m.at)
		}
	}
	options = append(options, how, pass(users), passwdFile)
	for path, content := range l.files {
		file, err := memoryFile(content)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		options = append(options, "--ro-bind-data", pass(file), path)
	}
	// The environment travels in a file with the options: given to bwrap itself
	// it could load code outside the sandbox, and a command line is public.
	options = append(options, "--remount-ro", "/", "--chdir", cmd.Dir)
	for _, variable := range cmd.Env {
		name, value, _ := strings.Cut(variable, "=")
		options = append(options, "--setenv", name, value)
	}
	optionsFile, err := memoryFile(strings.Join(options, "\x00") + "\x00")
	if err != nil {
		return nil, err
	}
	defer optionsFile.Close()
	info, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer info.Close()
	defer theirs.Close()
	// bwrap waits for this pipe's end, by when its limits are set.
	hold, release, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer hold.Close()
	defer release.Close()

	outer.Args = append([]string{l.bwrap, "--args", pass(optionsFile), "--info-fd", pass(theirs), "--block-fd", pass(hold), "--"}, cmd.Args...)
	process, err := l.start(outer)
	theirs.Close()
	if err != nil {
		return nil, err
	}
	n := &namespace{pidfd: -1}
	if err = n.findInit(info); err == nil && n.init != 0 {
		offerFirst(n.init)
		err = l.limits.impose(n.init)
	}
	if err != nil {
		n.collapse()
		_ = process.Signal(syscall.SIGKILL)
		_, _ = process.Wait()
		return nil, fmt.Errorf("bwrap made no sandbox: %w", err)
	}
	n.child = watch(func() (int, error) {
		defer n.collapse()
		return process.Wait()
	})
	return n, nil
}

func memoryFile(content string) (*os.File, error) {
	fd, err := unix.MemfdCreate("options", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "options")
	if _, err := file.WriteAt([]byte(content), 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
