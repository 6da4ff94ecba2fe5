package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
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

// system is how the host lays out shownPaths. Their contents are read for each run.
type system struct {
	read   time.Time
	links  []string // bwrap's options
	mounts []mount
	files  map[mount][]mount // by smallFiles
}

var lastSystem atomic.Pointer[system]

// readSystem looks at the host once a second at most, as that takes some 200 system calls.
func readSystem() *system {
	if s := lastSystem.Load(); s != nil && time.Since(s.read) < time.Second {
		return s
	}
	s := &system{read: time.Now(), files: map[mount][]mount{}}
	for _, path := range shownPaths() {
		switch found, err := filepath.EvalSymlinks(path); {
		case err != nil:
		case filepath.Dir(path) == "/" && found != path && within(found, "/usr"):
			s.links = append(s.links, "--symlink", found, path)
		default:
			m := mount{real: found, at: path}
			s.mounts, s.files[m] = append(s.mounts, m), smallFiles(m)
		}
	}
	lastSystem.Store(s)
	return s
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
