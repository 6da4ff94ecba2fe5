package evals

import (
	"io/fs"
	"os"
	"path/filepath"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

// readDirectory returns the files under a directory of the package in root. They go to a
// server and to a model, so no link may lead out of the package.
func readDirectory(root, dir string) (files []*runnerv1.CaseFile, err error) {
	pkg, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer pkg.Close()
	dir = filepath.ToSlash(dir)
	if info, err := pkg.Stat(dir); err != nil || !info.IsDir() {
		return nil, fault.New(fault.NotFound, "the package has no directory %s", dir).WithHint("files names it from the directory of the case's own file")
	}
	var size int64
	err = fs.WalkDir(pkg.FS(), dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := pkg.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			return fault.New(fault.Validation, "%s is neither a file nor a link to one in the package", name).WithHint("put a copy in its place")
		}
		if size += info.Size(); size > evaluation.MaxFileBytes || len(files) == evaluation.MaxFiles {
			return evaluation.ErrTooManyFiles
		}
		f := &runnerv1.CaseFile{Executable: info.Mode()&0o100 != 0}
		if f.Path, err = filepath.Rel(dir, name); err != nil {
			return err
		}
		files = append(files, f)
		f.Content, err = pkg.ReadFile(name)
		return err
	})
	return files, err
}
