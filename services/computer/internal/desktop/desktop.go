// Package desktop is one session's X display, with a window manager.
//
// The run's programs are its clients, and run in the run's own sandbox. Nothing
// that they or an agent can press starts a program on this machine.
package desktop

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/jezek/xgb"
	"github.com/jezek/xgb/xproto"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/xauth"
	"github.com/trestle-run/trestle/services/computer/internal/daemon"
)

const width, height = 1280, 800

//go:embed openbox.xml
var managerConfig []byte

// ErrCrashed ends a session whose X server has exited.
var ErrCrashed = fault.New(fault.SessionLost, "the X server crashed, and its session is lost").WithHint("open another, and start its programs again")

// Desktop is a running display. Its caller runs one Do at a time.
type Desktop struct {
	// Cookie is what a client must show.
	Cookie          []byte
	number          string
	server, manager *daemon.Process
	x               *xgb.Conn
	root            xproto.Window
	// borrowed lists the spare keys, least lately used first.
	borrowed []xproto.Keycode
}

// Start returns once windows can be opened. Its files go in dir.
func Start(ctx context.Context, dir string) (_ *Desktop, err error) {
	for _, program := range []string{"Xvfb", "openbox"} {
		if _, err := exec.LookPath(program); err != nil || runtime.GOOS != "linux" {
			return nil, fault.New(fault.Unsupported, "a desktop needs Linux, and %s on the computer service's PATH", program).
				WithHint("install it, for example with `apt install xvfb openbox`")
		}
	}
	d := &Desktop{Cookie: make([]byte, 16)}
	_, _ = rand.Read(d.Cookie) // It never fails.
	authority := filepath.Join(dir, "Xauthority")
	err = errors.Join(os.WriteFile(authority, xauth.File(d.Cookie), 0o600), os.WriteFile(filepath.Join(dir, "openbox.xml"), managerConfig, 0o600),
		os.WriteFile(filepath.Join(dir, "menu.xml"), []byte("<openbox_menu/>"), 0o600))
	if err != nil {
		return nil, err
	}
	// It listens on an abstract socket alone, which leaves no file. Shared memory does not cross hosts.
	d.server, d.number, err = announce(ctx, dir, nil, "Xvfb", "-displayfd", "3", "-auth", authority, "-screen", "0", fmt.Sprintf("%dx%dx24", width, height),
		"-nolisten", "tcp", "-nolisten", "unix", "-noreset", "-extension", "MIT-SHM", "-extension", "GLX")
	if err != nil {
		return nil, err
	}
	d.manager, _, err = announce(ctx, dir, []string{"DISPLAY=:" + d.number, "XAUTHORITY=" + authority, "XDG_CONFIG_DIRS=" + dir},
		"openbox", "--sm-disable", "--config-file", filepath.Join(dir, "openbox.xml"), "--startup", "sh -c 'echo >/proc/$PPID/fd/3'")
	if err == nil {
		err = d.connect()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// announce starts a program that says on descriptor 3 when it is ready, and returns that line.
func announce(ctx context.Context, dir string, env []string, args ...string) (*daemon.Process, string, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, "", err
	}
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	process, err := daemon.Start(dir, args, env, theirs)
	line, unread := bufio.NewReader(ours).ReadString('\n')
	if err = cmp.Or(err, ctx.Err(), unread); err != nil {
		process.Kill()
		return nil, "", fault.New(fault.Unsupported, "%s did not start (%v): %s", args[0], err, process.LastWords())
	}
	return process, strings.TrimSpace(line), nil
}

// Dial connects to the X server as a new client.
func (d *Desktop) Dial() (net.Conn, error) { return net.Dial("unix", "@/tmp/.X11-unix/X"+d.number) }

// Gone is closed when the X server has exited.
func (d *Desktop) Gone() <-chan struct{} { return d.server.Done() }

// Close returns when the desktop's processes are gone.
func (d *Desktop) Close() {
	if d.manager != nil {
		d.manager.Kill()
	}
	if d.server.Kill(); d.x != nil {
		d.x.Close()
	}
}
