package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/fault"
)

// systemPaths are what ordinary tools need, where the host has them. The rest
// of /etc stays out, as keys and password hashes are kept there.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store",
	"/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d",
	"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/os-release",
	"/etc/hosts", "/etc/host.conf", "/etc/resolv.conf", "/etc/gai.conf", "/etc/services", "/etc/protocols",
	"/etc/localtime", "/etc/timezone", "/etc/mime.types", "/etc/fonts",
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates", "/etc/crypto-policies",
	"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf",
	"/etc/maven/m2.conf", "/etc/maven/logging",
}

// shownPaths adds the settings of the runtimes that are installed, whose names hold their versions.
var shownPaths = sync.OnceValue(func() []string {
	java, _ := filepath.Glob("/etc/java*")
	python, _ := filepath.Glob("/etc/python3*")
	return slices.Concat(systemPaths, java, python)
})

const (
	// maxCopyBytes bounds a file of which each sandbox holds a copy in memory.
	maxCopyBytes = 256 << 10
	// maxCopyFiles bounds a directory that is copied. A mount costs as much as seven copies.
	maxCopyFiles = 4
)

// mount shows the host's real path at a path inside, or without one, covers that path.
type mount struct {
	real, at string
	file     bool
}

// hostMounts returns the bwrap options for the read-only part of a sandbox, and
// the files that are left to copy in, which costs far less than mounting them.
func hostMounts(config Config) (options []string, copies []mount, err error) {
	var seal []string
	var mounts []mount
	for _, path := range shownPaths() {
		switch found, err := filepath.EvalSymlinks(path); {
		case err != nil:
		case filepath.Dir(path) == "/" && found != path && within(found, "/usr"):
			options = append(options, "--symlink", found, path)
		default:
			mounts = append(mounts, mount{real: found, at: path})
		}
	}
	system := len(mounts)
	if mounts, err = expose(mounts, config.ReadOnly); err != nil {
		return nil, nil, err
	}
	mounts = append(mounts, covers(mounts, config.Hide)...)
	own := slices.Clone(mounts[system:])
	mounts = append(slices.DeleteFunc(mounts[:system], func(m mount) bool {
		if slices.ContainsFunc(own, func(other mount) bool { return within(m.at, other.at) || within(other.at, m.at) }) {
			return false
		}
		files := smallFiles(m)
		copies = append(copies, files...)
		return len(files) > 0
	}), own...)
	slices.SortStableFunc(mounts, func(a, b mount) int { return len(a.at) - len(b.at) })

	tmpfs := func(at string) {
		if !slices.Contains(seal, at) {
			options, seal = append(options, "--tmpfs", at), append(seal, "--remount-ro", at)
		}
	}
	for i, m := range mounts {
		// In the run's own /tmp, a command could swap the way to a mount point
		// for a link before the next box starts. It cannot move a mount.
		if rest, ok := strings.CutPrefix(m.at, insideTemp+"/"); ok {
			first, _, _ := strings.Cut(rest, "/")
			top := filepath.Join(insideTemp, first)
			if !slices.ContainsFunc(mounts[:i+1], func(m mount) bool { return m.at == top }) {
				tmpfs(top)
			}
		}
		switch {
		case m.real != "":
			options = append(options, "--ro-bind", m.real, m.at)
		case m.file:
			options = append(options, "--ro-bind", os.DevNull, m.at)
		default:
			tmpfs(m.at)
		}
	}
	return append(options, seal...), copies, nil
}

// smallFiles returns the files that can stand for m: itself, or all that it holds.
func smallFiles(m mount) []mount {
	small := func(info fs.FileInfo) bool { return info.Mode().IsRegular() && info.Size() <= maxCopyBytes }
	switch info, err := os.Stat(m.real); {
	case err == nil && small(info):
		return []mount{m}
	case err != nil || !info.IsDir() || !within(m.at, "/etc"):
		return nil
	}
	dir, err := os.Open(m.real)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(maxCopyFiles + 1)
	if len(entries) > maxCopyFiles {
		return nil
	}
	var files []mount
	for _, entry := range entries {
		// A copy cannot be executed.
		if info, err := entry.Info(); err != nil || !small(info) || info.Mode()&0o111 != 0 {
			return nil
		}
		files = append(files, mount{real: filepath.Join(m.real, entry.Name()), at: filepath.Join(m.at, entry.Name())})
	}
	return files
}

// expose adds each path under its real name and, if that differs, its given one.
func expose(mounts []mount, paths []string) ([]mount, error) {
	for _, path := range paths {
		given, found, err := locate(path)
		if err != nil {
			return nil, fault.New(fault.Validation, "cannot expose %s to the sandbox: %v", path, err).
				WithHint("name a path that exists")
		}
		for _, at := range slices.Compact([]string{given, found}) {
			for _, own := range []string{insideWorkspace, insideProgram, insideTemp, "/proc", "/dev"} {
				if within(own, at) || own != insideTemp && within(at, own) {
					return nil, fault.New(fault.Validation, "cannot expose %s to the sandbox, which has its own %s", path, own).
						WithHint("name a narrower path, or move the files elsewhere")
				}
			}
			// A link that can be seen already leads to the real name.
			seen := within(at, "/bin") || within(at, "/lib") ||
				slices.ContainsFunc(mounts, func(m mount) bool { return within(at, m.at) })
			if at == found || !seen {
				mounts = append(mounts, mount{real: found, at: at})
			}
		}
	}
	return mounts, nil
}

// covers returns a cover for each place where mounts would show one of paths.
func covers(mounts []mount, paths []string) (result []mount) {
	for _, path := range paths {
		_, found, err := locate(path)
		if err != nil {
			continue
		}
		info, err := os.Stat(found)
		for _, m := range mounts {
			if err == nil && within(found, m.real) {
				result = append(result, mount{at: filepath.Join(m.at, found[len(m.real):]), file: !info.IsDir()})
			}
		}
	}
	return result
}

func locate(path string) (given, found string, err error) {
	if given, err = filepath.Abs(path); err == nil {
		found, err = filepath.EvalSymlinks(given)
	}
	return given, found, err
}

// within reports whether path is dir or lies under it.
func within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}
