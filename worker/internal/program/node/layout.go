package node

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// layOut makes the process's directories, with its own copy of the host program and the SDK.
func (p *Process) layOut() error {
	p.Dirs = sandbox.Dirs{
		Workspace: filepath.Join(p.dir, "workspace"),
		Temp:      filepath.Join(p.dir, "tmp"),
		Program:   filepath.Join(p.dir, "program"),
	}
	return errors.Join(
		os.Mkdir(p.Dirs.Workspace, 0o755),
		os.Mkdir(p.Dirs.Temp, 0o755),
		os.MkdirAll(p.Dirs.Package(), 0o755),
		filetree.Write(p.Dirs.Program, sdk.Runtime()),
	)
}

// intact reports whether a cleaner of temporary files has spared a waiting process.
func (p *Process) intact() bool {
	paths := []string{p.Dirs.Workspace, p.Dirs.Temp, p.Dirs.Package()}
	for name := range sdk.Runtime() {
		paths = append(paths, filepath.Join(p.Dirs.Program, name))
	}
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			return false
		}
	}
	return true
}
