package node

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// layOut makes the process's directories, with its own copy of the host program and the SDK.
func (p *Process) layOut(mounts []sandbox.Mount) error {
	p.Dirs = sandbox.Dirs{
		Workspace: filepath.Join(p.dir, "workspace"),
		Temp:      filepath.Join(p.dir, "tmp"),
		Program:   filepath.Join(p.dir, "program"),
		Mounts:    mounts,
	}
	for _, m := range mounts {
		if err := os.MkdirAll(filepath.Join(p.Dirs.Program, m.Name), 0o755); err != nil {
			return err
		}
	}
	return errors.Join(
		os.Mkdir(p.Dirs.Workspace, 0o755),
		os.Mkdir(p.Dirs.Temp, 0o755),
		os.MkdirAll(p.Dirs.Package(), 0o755),
		filetree.Write(p.Dirs.Program, sdk.Runtime()),
	)
}

// addFiles writes each content once, and names it in the process's variables.
func (p *Process) addFiles(contents map[string]string) error {
	names := map[string]string{}
	for _, variable := range slices.Sorted(maps.Keys(contents)) {
		content := contents[variable]
		if names[content] == "" {
			names[content] = strings.ToLower(variable)
			if err := os.WriteFile(filepath.Join(p.Dirs.Program, names[content]), []byte(content), 0o444); err != nil {
				return err
			}
		}
		p.Env[variable] = filepath.Join(p.Cell.Inside().Program, names[content])
	}
	return nil
}

// SeesHostPaths reports whether the cell's processes know its directories by the worker's paths.
func (p *Process) SeesHostPaths() bool { return p.Cell.Inside().Workspace == p.Dirs.Workspace }

// MoveInto puts the workspace and $TMPDIR of a waiting process that sees the host's paths into dir, which Close then removes.
func (p *Process) MoveInto(dir *workdir.Dir) error {
	from := p.Dirs
	p.named, p.Dirs.Workspace, p.Dirs.Temp = dir, filepath.Join(dir.Path, "workspace"), filepath.Join(dir.Path, "tmp")
	p.Env["HOME"], p.Env["TMPDIR"] = p.Dirs.Workspace, p.Dirs.Temp
	p.Cell.Moved(p.Dirs)
	return errors.Join(os.Rename(from.Workspace, p.Dirs.Workspace), os.Rename(from.Temp, p.Dirs.Temp), p.writeSSHConfig())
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
