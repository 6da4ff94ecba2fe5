// Package files holds the tools that read, search and change files, and an
// agent's memory.
//
// They reach nothing outside the agent's working directory, and never wait on a
// pipe or a device.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxLinks = 40
	maxPath  = 4096
)

var (
	errOutside   = errors.New("it leads outside the working directory; use a path inside it")
	errDirectory = errors.New("it is a directory; name a file in it")
	errSpecial   = errors.New("it is a pipe, a socket or a device, not a regular file")
	errNotDir    = errors.New("a file is where a directory should be")
)

// CheckCwd returns an agent's working directory relative to root, with its
// links resolved. workspace is root's path inside the sandbox.
func CheckCwd(root *os.Root, workspace, cwd string) (string, error) {
	relative, err := resolve(root, workspace, ".", cwd)
	if errors.Is(err, errOutside) {
		return "", fault.New(fault.Validation, "cwd %q is outside the workspace", cwd).
			WithHint("name a directory relative to the workspace")
	}
	if err == nil {
		var info fs.FileInfo
		if info, err = root.Stat(relative); err == nil && !info.IsDir() {
			err = errNotDir
		}
	}
	if err != nil {
		return "", fault.New(fault.Validation, "cwd %q is not a directory in the workspace: %v", cwd, Cause(err)).
			WithHint("create it before calling agent(), or name one that exists")
	}
	return relative, nil
}

// resolve follows name from the directory from, as a process in the sandbox
// would, to a path under root that has no links and need not exist. os.Root
// alone refuses every absolute link, even to a file in the workspace.
func resolve(root *os.Root, workspace, from, name string) (string, error) {
	if len(name) > maxPath || strings.Contains(name, "\x00") {
		return "", fmt.Errorf("a path has at most %d bytes and no NUL", maxPath)
	}
	at, rest := from, name
	for links := 0; rest != ""; {
		if path.IsAbs(rest) {
			inside, ok := strings.CutPrefix(rest+"/", workspace+"/")
			if !ok {
				return "", errOutside
			}
			at, rest = ".", "./"+inside
		}
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		rest = strings.TrimLeft(rest, "/")
		next := path.Join(at, part)
		if next == ".." {
			return "", errOutside
		}
		target, err := root.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", syscall.ELOOP
		}
		rest = target + "/" + rest
	}
	return at, nil
}

// folder is an agent's working directory, open for the length of one call.
// Its root has the last word on what can be opened, so a link that appears
// after a name was resolved leads nowhere outside.
type folder struct {
	env  tools.Env
	cwd  string
	root *os.Root
}

func openFolder(env tools.Env) (*folder, error) {
	cwd := cmp.Or(env.Cwd, ".")
	root, err := env.Root.OpenRoot(cwd + "/.")
	if err != nil {
		return nil, fmt.Errorf("the working directory %s is gone: %w", cwd, Cause(err))
	}
	return &folder{env: env, cwd: cwd, root: root}, nil
}

// resolve returns the path relative to the folder that name leads to.
func (f *folder) resolve(name string) (string, error) {
	found, err := resolve(f.env.Root, f.env.Cell.Inside().Workspace, f.cwd, name)
	if err != nil || f.cwd == "." {
		return found, err
	}
	if relative, ok := strings.CutPrefix(found+"/", f.cwd+"/"); ok {
		return path.Clean(relative), nil
	}
	return "", errOutside
}

// stat resolves name and describes what is there.
func (f *folder) stat(name string) (resolved string, info fs.FileInfo, err error) {
	if resolved, err = f.resolve(name); err == nil {
		info, err = f.root.Stat(resolved)
	}
	return resolved, info, err
}

// open opens a regular file by its resolved path.
func (f *folder) open(resolved string, flag int) (*os.File, error) {
	file, err := f.root.OpenFile(resolved, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0o666)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.Mode().IsRegular():
		return file, nil
	case info.IsDir():
		err = errDirectory
	default:
		err = errSpecial
	}
	file.Close()
	return nil, err
}

// explain words a failure to use name.
func (f *folder) explain(name string, err error) error {
	if errors.Is(err, errOutside) && inPackage(f.env, name) {
		return fmt.Errorf("%s is read-only and outside the working directory; read it with the tool for skills' files, or with a command", name)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", name, Cause(err))
	}
	if near := f.nearMatches(name); len(near) > 0 {
		return fmt.Errorf("%s does not exist; did you mean %s?", name, strings.Join(near, ", "))
	}
	return fmt.Errorf("%s does not exist; paths are relative to %s", name, path.Join(f.env.Cell.Inside().Workspace, f.cwd))
}

// Cause drops the system call and the host's path from err.
func Cause(err error) error {
	switch {
	case errors.Is(err, syscall.EISDIR):
		return errDirectory
	case errors.Is(err, syscall.ENXIO):
		return errSpecial
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EEXIST):
		return errNotDir
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return Cause(failure.Err)
	}
	return err
}

// fileTool is tools.Define for a tool that works in the agent's working directory.
func fileTool[Args any](env tools.Env, tool tools.Tool, run func(*folder, context.Context, Args) (tools.Result, error)) tools.Tool {
	return tools.Define(env.Redactor, tool, func(ctx context.Context, args Args, _ tools.Call) (tools.Result, error) {
		f, err := openFolder(env)
		if err != nil {
			return tools.Result{}, err
		}
		defer f.root.Close()
		return run(f, ctx, args)
	})
}

// inPackage reports whether name is an absolute path in the workflow's package, where skills lie.
func inPackage(env tools.Env, name string) bool {
	return strings.HasPrefix(path.Clean(name)+"/", env.Cell.Inside().Package()+"/")
}

// CommandDir returns where, inside the sandbox, a command with the given cwd starts.
// That may be a skill's directory, to which the command could change by itself.
func CommandDir(env tools.Env, cwd string) (string, error) {
	if inPackage(env, cwd) {
		return path.Clean(cwd), nil
	}
	f, err := openFolder(env)
	if err != nil {
		return "", err
	}
	defer f.root.Close()
	resolved, info, err := f.stat(cwd)
	if err == nil && !info.IsDir() {
		err = errNotDir
	}
	if err != nil {
		return "", fmt.Errorf("cwd %w", f.explain(cwd, err))
	}
	return path.Join(env.Cell.Inside().Workspace, f.cwd, resolved), nil
}

// WithFile opens a regular file of the working directory for use to read. It
// words a failure, use's too, as the file tools do.
func WithFile(env tools.Env, name string, use func(file *os.File, size int64) error) error {
	f, err := openFolder(env)
	if err != nil {
		return err
	}
	defer f.root.Close()
	resolved, info, err := f.stat(name)
	if err != nil {
		return f.explain(name, err)
	}
	file, err := f.open(resolved, os.O_RDONLY)
	if err != nil {
		return f.explain(name, err)
	}
	defer file.Close()
	if err := use(file, info.Size()); err != nil {
		return f.explain(name, err)
	}
	return nil
}
