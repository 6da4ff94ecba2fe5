package checkpoint

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Temp stands for the run's $TMPDIR among a checkpoint's directories. No path
// in the workspace has this name, as those are relative.
const Temp = "/tmp"

// The two directories in Config.Dir. Stored snapshots have these names at their top.
const (
	workspaceName = "workspace"
	tempName      = "tmp"
)

// inTree turns a checkpoint's directories into paths in its snapshot.
func inTree(dirs []string) []string {
	paths := make([]string, len(dirs))
	for i, dir := range dirs {
		if paths[i] = tempName; dir != Temp {
			paths[i] = path.Join(workspaceName, dir)
		}
	}
	return paths
}

// isWorkers reports whether a path in Dir is the worker's, and so neither kept
// nor removed. In $TMPDIR, those are the sandbox's mount points, a desktop's
// cookie, and the saved output of an agent's long commands.
func (k *Keeper) isWorkers(name string) bool {
	top, rest, deeper := strings.Cut(name, "/")
	if top != tempName || !deeper {
		return top != workspaceName && top != tempName
	}
	cookie, _ := path.Match(".Xauthority-*", rest)
	output, _ := path.Match("bash-std???-??????????.log", rest)
	return k.mounts[rest] || cookie || output
}

// resolve follows links, as a snapshot does not.
func (k *Keeper) resolve(dir string) string {
	if dir == Temp {
		return dir
	}
	root, err := filepath.EvalSymlinks(filepath.Join(k.Dir, workspaceName))
	if err != nil {
		return dir
	}
	target, err := filepath.EvalSymlinks(filepath.Join(root, dir))
	if within, _ := filepath.Rel(root, target); err == nil && filepath.IsLocal(within) {
		return within
	}
	return dir
}

// holds reports whether name is dir, or lies in it.
func holds(dir, name string) bool {
	return dir == name || strings.HasPrefix(name, dir) && name[len(dir)] == '/'
}

func overlaps(dirs []string, other string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return holds(dir, other) || holds(other, dir) })
}
