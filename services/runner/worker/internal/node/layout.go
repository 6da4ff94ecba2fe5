package node

import (
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/trestle-run/trestle/internal/filetree"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/services/runner/worker/internal/sandbox"
)

// layOut makes a process's directories in dir. Runs share the host program and
// the SDK only where a read-only mount keeps them from changing those.
func (p *Pool) layOut(dir string) (sandbox.Dirs, error) {
	dirs := sandbox.Dirs{Workspace: filepath.Join(dir, "workspace"), Temp: filepath.Join(dir, "tmp"), Program: filepath.Join(dir, "program")}
	if err := errors.Join(os.Mkdir(dirs.Workspace, 0o755), os.Mkdir(dirs.Temp, 0o755)); err != nil {
		return dirs, err
	}
	if p.sandbox.Kind() != sandbox.Bubblewrap {
		dirs.Package = filepath.Join(dirs.Program, sandbox.PackageDir)
		return dirs, writeRuntime(dirs.Program)
	}
	dirs.Program, dirs.Package = filepath.Join(p.dir, "runtime"), filepath.Join(dir, sandbox.PackageDir)
	if err := os.Mkdir(dirs.Package, 0o755); err != nil {
		return dirs, err
	}
	p.sharing.Lock()
	defer p.sharing.Unlock()
	return dirs, writeRuntime(dirs.Program)
}

// writeRuntime writes what dir lacks: a cleaner of temporary files may have
// taken part of it, or a full disk cut a file short.
func writeRuntime(dir string) error {
	files := sdk.Runtime()
	maps.DeleteFunc(files, func(name string, data []byte) bool {
		info, err := os.Stat(filepath.Join(dir, name))
		return err == nil && info.Size() == int64(len(data))
	})
	if err := filetree.Write(dir, files); err != nil {
		return err
	}
	return os.MkdirAll(filepath.Join(dir, sandbox.PackageDir), 0o755)
}
