package npm

import (
	"regexp"
	"slices"
	"strings"
)

// platform holds the machines that a package is for, as in package.json. An empty list means all, and "!" excludes.
type platform struct {
	OS   words `json:"os,omitempty"`
	CPU  words `json:"cpu,omitempty"`
	Libc words `json:"libc,omitempty"`
}

// workerCPUs are the processors of workers. Those that a workflow is deployed to run Linux, and a local one may run macOS.
var workerCPUs = []string{"x64", "arm64"}

func allows(list []string, value string) bool {
	named := slices.ContainsFunc(list, func(item string) bool { return item != "any" && !strings.HasPrefix(item, "!") })
	return !slices.Contains(list, "!"+value) && (!named || slices.Contains(list, value))
}

func (p platform) runsOn(os, cpu string) bool { return allows(p.OS, os) && allows(p.CPU, cpu) }

func (p platform) runsOnSome(os string) bool {
	return slices.ContainsFunc(workerCPUs, func(cpu string) bool { return p.runsOn(os, cpu) })
}

// isLimited reports whether some worker cannot use the package.
func (p platform) isLimited() bool {
	return len(p.Libc) > 0 || slices.ContainsFunc(workerCPUs, func(cpu string) bool { return !p.runsOn("linux", cpu) || !p.runsOn("darwin", cpu) })
}

var (
	osInName  = regexp.MustCompile(`[-/_](linux|darwin|win32|windows|android|freebsd|netbsd|openbsd|openharmony|sunos|aix)(?:musl)?[-_](\w+)`)
	cpuByWord = map[string]string{"64": "x64", "amd64": "x64", "x86_64": "x64", "aarch64": "arm64"}
)

// platformOfName reads a name such as @img/sharp-linux-x64, for a package of which nothing else is known.
func platformOfName(name string) platform {
	if strings.Contains(name, "-wasm32") {
		return platform{CPU: []string{"wasm32"}}
	}
	found := osInName.FindStringSubmatch(name)
	switch {
	case found == nil:
		return platform{}
	case found[2] == "universal":
		return platform{OS: found[1:2]}
	case cpuByWord[found[2]] != "":
		found[2] = cpuByWord[found[2]]
	}
	return platform{OS: found[1:2], CPU: found[2:3]}
}
