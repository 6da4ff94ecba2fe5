package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	mayRead   = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	mayStream = unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
)

var (
	devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}
	// The rest of /proc stays out: it has other runs' command lines.
	machineFacts = []string{"/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime", "/proc/version", "/sys/devices/system/cpu"}
)

// ruleset returns what the processes of one cell may do with files.
func (l *landlock) ruleset(dirs Dirs) (_ *os.File, err error) {
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_TRUNCATE<<1 - 1}
	if l.abi >= abiNetwork && l.guards { // A layer for this alone would forbid renames between directories.
		attributes.Handled_access_net = unix.LANDLOCK_ACCESS_NET_CONNECT_TCP
	}
	if l.abi >= abiDevices {
		attributes.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	}
	if l.abi >= abiScopes {
		attributes.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	if l.abi >= abiUnixSockets {
		attributes.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	exposed, err := expose(nil, l.config.ReadOnly)
	if err != nil {
		return nil, err
	}
	r := rules{hidden: realPaths(l.config.Hide)}
	if r.file, err = newRuleset(attributes); err != nil {
		return nil, err
	}
	err = errors.Join(r.allow(dirs.Workspace, attributes.Handled_access_fs), r.allow(dirs.Temp, attributes.Handled_access_fs),
		r.allow(dirs.Program, mayRead), r.allow(l.self, mayRead))
	for _, m := range dirs.Mounts {
		access := uint64(mayRead)
		if m.Writable {
			access = attributes.Handled_access_fs
		}
		err = errors.Join(err, r.allow(m.Path, access))
	}
	for _, path := range realPaths(devices) {
		err = errors.Join(err, r.allow(path, mayStream))
	}
	for _, path := range realPaths(slices.Concat(shownPaths(), machineFacts)) {
		err = errors.Join(err, r.show(path))
	}
	for _, m := range exposed {
		err = errors.Join(err, r.show(m.real))
	}
	if err != nil {
		r.file.Close()
		return nil, err
	}
	return r.file, nil
}

func newRuleset(attributes unix.LandlockRulesetAttr) (*os.File, error) {
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	return os.NewFile(fd, "ruleset"), nil
}

// realPaths resolves those of paths that exist.
func realPaths(paths []string) (found []string) {
	for _, path := range paths {
		if _, resolved, err := locate(path); err == nil {
			found = append(found, resolved)
		}
	}
	return found
}

type rules struct {
	file   *os.File
	hidden []string
}

// show allows reading path. Landlock has no exceptions, so around a hidden path
// it allows the neighbours one by one.
func (r rules) show(path string) error {
	if slices.Contains(r.hidden, path) {
		return nil
	}
	if !slices.ContainsFunc(r.hidden, func(hidden string) bool { return within(hidden, path) }) {
		return r.allow(path, mayRead)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink == 0 {
			err = errors.Join(err, r.show(filepath.Join(path, entry.Name())))
		}
	}
	return err
}

func (r rules) allow(path string, access uint64) error {
	target, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer target.Close()
	if info, err := target.Stat(); err != nil {
		return err
	} else if !info.IsDir() {
		access &^= unix.LANDLOCK_ACCESS_FS_READ_DIR
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(target.Fd())}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, r.file.Fd(), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return &os.PathError{Op: "landlock_add_rule", Path: path, Err: errno}
	}
	return nil
}
