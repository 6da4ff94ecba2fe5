package sandbox

import (
	"path/filepath"
	"slices"
	"sync"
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

// systemMounts returns how the host lays out shownPaths: bwrap's options for its links, and the mounts.
func systemMounts() (links []string, mounts []mount) {
	for _, path := range shownPaths() {
		switch found, err := filepath.EvalSymlinks(path); {
		case err != nil:
		case filepath.Dir(path) == "/" && found != path && within(found, "/usr"):
			links = append(links, "--symlink", found, path)
		default:
			mounts = append(mounts, mount{real: found, at: path})
		}
	}
	return links, mounts
}
