package node

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// layOut makes a process's directories. Runs share the host program and the SDK
// only where a read-only mount keeps them from changing those.
func (p *Pool) layOut(process *Process) (err error) {
	in := func(name string) string { return filepath.Join(process.dir, name) }
	dirs := &process.Dirs
	dirs.Workspace, dirs.Temp = in("workspace"), in("tmp")
	if p.sandbox.Kind() == sandbox.Bubblewrap {
		process.runtime, dirs.Package = &p.shared, in(sandbox.PackageDir)
	} else {
		process.runtime, dirs.Package = &runtimeDir{path: in("program")}, in("program/"+sandbox.PackageDir)
	}
	dirs.Program = process.runtime.path
	process.generation, err = process.runtime.mend()
	return errors.Join(err, os.Mkdir(dirs.Workspace, 0o755), os.Mkdir(dirs.Temp, 0o755), os.MkdirAll(dirs.Package, 0o755))
}

// intact reports whether a cleaner of temporary files has spared a waiting process.
func (p *Process) intact() bool {
	generation, err := p.runtime.mend()
	for _, dir := range []string{p.Dirs.Workspace, p.Dirs.Temp, p.Dirs.Package} {
		if err == nil {
			_, err = os.Stat(dir)
		}
	}
	return err == nil && generation == p.generation
}

// runtimeDir holds sdk.Runtime, and the place for a package.
type runtimeDir struct {
	path string

	mu sync.Mutex
	// generation counts how often that place was made. Removing it undoes every mount on it.
	generation int
}

// mend writes what is missing or cut short, and keeps the rest too young for a cleaner.
func (r *runtimeDir) mend() (generation int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	young := func(name string) os.FileInfo {
		path := filepath.Join(r.path, name)
		info, err := os.Stat(path)
		if err == nil && now.Sub(info.ModTime()) > time.Hour {
			_ = os.Chtimes(path, now, now) // At worst it is taken, and written again.
		}
		return info
	}
	files := sdk.Runtime()
	maps.DeleteFunc(files, func(name string, data []byte) bool {
		info := young(name)
		return info != nil && info.Size() == int64(len(data))
	})
	if err = filetree.Write(r.path, files); err == nil && young(sandbox.PackageDir) == nil {
		r.generation++
		err = os.Mkdir(filepath.Join(r.path, sandbox.PackageDir), 0o755)
	}
	return r.generation, err
}
