package npm

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// installed is a package on this machine, with what its package.json says.
type installed struct {
	dir string // with links resolved

	Name, Version, Type           string
	Dependencies, DevDependencies map[string]string
	OptionalDependencies          map[string]string
	PeerDependencies              map[string]string
	PeerDependenciesMeta          map[string]struct{ Optional bool }
	Scripts                       struct{ Preinstall, Install, Postinstall string }
	Gypfile                       *bool
	Files                         []string
	Main                          string
	Exports                       json.RawMessage
	platform
}

// isLinked reports whether it is a directory of the author's, such as a workspace, and not an installed copy.
func (p *installed) isLinked() bool {
	return DependencyDir(filepath.ToSlash(p.dir)) != filepath.ToSlash(p.dir)
}

func (p *installed) lists(name string) bool {
	return cmp.Or(p.Dependencies[name], p.OptionalDependencies[name], p.DevDependencies[name]) != ""
}

func (p *installed) compiles() bool {
	return (p.Gypfile == nil || *p.Gypfile) && exists(filepath.Join(p.dir, "binding.gyp"))
}

// idleScripts are much used packages whose install script only prints a message or reports the install.
var idleScripts = []string{"core-js", "core-js-pure", "protobufjs", "es5-ext", "aws-sdk", "@nestjs/core", "@scarf/scarf"}

func (p *installed) hasInstallScript() bool {
	return p.Scripts.Preinstall+p.Scripts.Install+p.Scripts.Postinstall != "" && !slices.Contains(idleScripts, p.Name) || p.compiles()
}

func (p *installed) hasPlatformPackages() bool {
	for name := range p.OptionalDependencies {
		if platformOfName(name).isLimited() {
			return true
		}
	}
	return false
}

// disk finds packages as Node does. It serves one build, and is not safe for concurrent use.
type disk struct {
	root     string
	packages map[string]*installed
}

func newDisk(root string) *disk { return &disk{root: root, packages: map[string]*installed{}} }

func (d *disk) at(dir string) *installed {
	if d.packages[dir] == nil {
		d.packages[dir] = readPackage(dir)
	}
	return d.packages[dir]
}

// readPackage takes what it can: Node loads a package with no package.json, or with fields of the wrong type.
func readPackage(dir string) *installed {
	p := &installed{dir: dir}
	raw, _ := os.ReadFile(filepath.Join(dir, "package.json"))
	text, _ := textfile.Decode(raw)
	_ = json.Unmarshal(text, p)
	return p
}

// find returns the package that code in the directory from gets by name, or nil.
func (d *disk) find(from, name string) *installed {
	if !validName.MatchString(name) {
		return nil
	}
	for _, dir := range ancestors(from) {
		if target, err := filepath.EvalSymlinks(filepath.Join(dir, "node_modules", name)); err == nil {
			return d.at(target)
		}
	}
	return nil
}

// abs turns a path of esbuild's into one of this machine.
func (d *disk) abs(input string) string {
	if filepath.IsAbs(input) {
		return input
	}
	return filepath.Join(d.root, input)
}

// ancestors returns dir and each directory above it, the nearest first.
func ancestors(dir string) []string {
	dirs := []string{dir}
	for dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		dirs = append(dirs, dir)
	}
	return dirs
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var validName = regexp.MustCompile(`^(@[^/:\\]+/)?\.?[^/:\\.#@][^/:\\]*$`)

// nameOf returns the package that an import names, or "" if it names a path.
func nameOf(specifier string) string {
	if specifier == "" || strings.HasPrefix(specifier, "./") || strings.HasPrefix(specifier, "../") {
		return ""
	}
	parts := strings.SplitN(specifier, "/", 3)
	name := parts[0]
	if strings.HasPrefix(name, "@") && len(parts) > 1 {
		name += "/" + parts[1]
	}
	if !validName.MatchString(name) {
		return ""
	}
	return name
}

// DependencyDir returns the directory of the installed package that holds file, or "".
func DependencyDir(file string) string {
	const marker = "/node_modules/"
	i := strings.LastIndex("/"+file, marker)
	if i < 0 {
		return ""
	}
	start := i + len(marker) - 1
	if name := nameOf(file[start:]); name != "" {
		return file[:start] + name
	}
	return ""
}

// folderName is the name under which a package is installed, which an alias makes differ from its own.
func (p *installed) folderName() string {
	if !p.isLinked() {
		return p.dir[strings.LastIndex(p.dir, "/node_modules/")+len("/node_modules/"):]
	}
	if validName.MatchString(p.Name) {
		return p.Name
	}
	return "linked"
}
