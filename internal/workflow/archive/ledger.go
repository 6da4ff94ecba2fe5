package archive

import (
	"io/fs"
	"path"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Excluded reports whether p is a dot path or in node_modules. Of those, only what IsPluginSetting ships.
func Excluded(p string) bool {
	for segment := range strings.SplitSeq(p, "/") {
		if strings.HasPrefix(segment, ".") || segment == "node_modules" {
			return true
		}
	}
	return false
}

// IsPluginSetting reports whether p is one of the dot paths that a Claude Code
// plugin is read from. Those ship when plugin() asks for them.
func IsPluginSetting(p string) bool {
	dir, name := path.Split(p)
	if path.Base(dir) == ".claude-plugin" && path.Ext(name) == ".json" {
		return !Excluded(strings.TrimSuffix(dir, ".claude-plugin/") + name)
	}
	return name == ".mcp.json" && !Excluded(dir)
}

// CheckSize refuses a package that has passed a limit on reaching the file last.
func CheckSize(files int, size int64, last string) error {
	const hint = `narrow "files" in the descriptor, and fetch large data at run time`
	if files > MaxFiles {
		return fault.New(fault.Validation, "the package passes its limit of %d files or directories at %q", MaxFiles, last).WithHint(hint)
	}
	if size > MaxBytes {
		return fault.New(fault.Validation, "the package passes its limit of %d MiB at %q", MaxBytes>>20, last).WithHint(hint)
	}
	return nil
}

// A ledger holds the rules for an archive's entries, for writer and reader alike.
type ledger struct {
	isDir       map[string]bool // of every name so far
	files, dirs int
	size        int64
}

func (l *ledger) admit(name string, size int64) error {
	if err := descriptor.CheckPath(name); err != nil {
		return fault.New(fault.Validation, "the package's path %.600q %v", name, err).WithHint("rename the file")
	}
	for segment := range strings.SplitSeq(name, "/") {
		if len(segment) > 255 {
			return fault.New(fault.Validation, "the package's path %q has a name over 255 bytes", name).WithHint("rename the file")
		}
	}
	if !isOwn(name) {
		if Excluded(name) && !IsPluginSetting(name) {
			return invalid("it holds %q, but dot paths and node_modules never ship", name)
		}
		l.files++
	}
	if l.isDir == nil {
		l.isDir = map[string]bool{}
	}
	if _, taken := l.isDir[name]; taken {
		return invalid("it holds %q twice", name)
	}
	l.isDir[name] = false
	for dir := path.Dir(name); dir != "." && !l.isDir[dir]; dir = path.Dir(dir) {
		if _, taken := l.isDir[dir]; taken {
			return invalid("it holds %q twice, as a file and as a directory", dir)
		}
		l.isDir[dir] = true
		if !isOwn(name) {
			l.dirs++
		}
	}
	l.size += min(size, MaxBytes+1) // a claimed size must not overflow the sum
	return CheckSize(max(l.files, l.dirs), l.size, name)
}

func isOwn(name string) bool {
	return name == ManifestFile || name == BundleFile || name == SourceMapFile || name == ModulesPlanFile || name == ModulesFile
}

func checkEntry(entry string) error {
	if err := descriptor.CheckPath(entry); err != nil {
		return invalid("its entry %v", err)
	}
	return nil
}

func fileMode(executable bool) fs.FileMode {
	if executable {
		return 0o755
	}
	return 0o644
}

func invalid(format string, args ...any) error {
	return fault.New(fault.Validation, "not a valid package: "+format, args...).WithHint("make it with `trestle build`")
}
