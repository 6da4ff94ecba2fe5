package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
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
	host := readSystem()
	shown, err := expose(slices.Clone(host.mounts), config.ReadOnly)
	if err != nil {
		return nil, nil, err
	}
	own := slices.Concat(shown[len(host.mounts):], covers(shown, config.Hide))
	var mounts []mount
	for _, m := range host.mounts {
		overlaid := slices.ContainsFunc(own, func(other mount) bool { return within(m.at, other.at) || within(other.at, m.at) })
		if files := host.files[m]; len(files) > 0 && !overlaid {
			copies = append(copies, files...)
		} else {
			mounts = append(mounts, m)
		}
	}
	options, mounts = slices.Clone(host.links), append(mounts, own...)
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
