package sandbox

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// probe runs a command the way a run would. The hint says what the sandbox needs.
func probe(ctx context.Context, s Sandbox, name, hint string) error {
	dir, err := os.MkdirTemp("", "trestle-probe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := s.Open(Dirs{Workspace: dir, Temp: dir, Program: dir})
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	stderr, said, err := capture()
	if err != nil {
		return err
	}
	p, err := c.Start(ctx, Command{Args: []string{"/bin/sh", "-c", ":"}, Stderr: stderr})
	stderr.Close()
	if err == nil {
		var code int
		if code, err = p.Wait(); err == nil && code != 0 {
			err = fmt.Errorf("it exited with code %d", code)
		}
	}
	if err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	return fault.New(fault.Unavailable, "%s does not work here: %s", name, strings.TrimSpace(said()+" ("+err.Error()+")")).WithHint("%s", hint)
}
