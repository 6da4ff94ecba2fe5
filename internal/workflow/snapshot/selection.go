package snapshot

import (
	"path"
	"slices"
	"strings"
)

// Selection lists the paths beneath a root that a snapshot covers, each as
// CheckPath wants it, or "." for everything. They may overlap and need not exist.
type Selection []string

// Everything selects the whole root.
var Everything = Selection{"."}

// covers reports whether name is, or lies in, a selected path.
func (s Selection) covers(name string) bool {
	return slices.ContainsFunc(s, func(selected string) bool { return selected == "." || selected == name || beneath(name, selected) })
}

// leadsTo reports whether a selected path lies beneath dir.
func (s Selection) leadsTo(dir string) bool {
	return slices.ContainsFunc(s, func(selected string) bool { return beneath(selected, dir) })
}

// top reports whether name is covered while its directory is not, or is the root.
func (s Selection) top(name string) bool {
	dir := path.Dir(name)
	return s.covers(name) && (dir == "." || !s.covers(dir))
}

func beneath(name, dir string) bool {
	return len(name) > len(dir) && name[len(dir)] == '/' && strings.HasPrefix(name, dir)
}
