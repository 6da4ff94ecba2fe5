package npm

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

const maxLockfileBytes = 128 << 20

// locked is a lockfile's entry. It keeps no URL, as one may hold a password.
type locked struct {
	name, version, integrity string
	platform
	// elsewhere says that it comes from git, a URL or a file, and not from a registry.
	elsewhere bool
	// host is its registry, if the lockfile names one that is not npm's.
	host    string
	patched bool
	// needs and optional are its dependencies, by the names that it imports.
	needs, optional map[string]*locked
}

func (l *locked) id() string { return l.name + "@" + l.version }

var registryPath = regexp.MustCompile(`/-/(@[^/]+/)?[^/]+\.tgz$`)

// setSource notes where a lockfile says that the package is from. One that says nothing means the registry.
func (l *locked) setSource(resolved string) {
	if resolved == "" {
		return
	}
	u, err := url.Parse(resolved)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || !registryPath.MatchString(u.Path):
		l.elsewhere = true
	case u.Host != "registry.npmjs.org" && u.Host != "registry.yarnpkg.com":
		l.host = u.Host
	}
}

// link finds the entries of its dependencies. One that the lockfile lacks is left out.
func (l *locked) link(needs, optional map[string]string, find func(name, spec string) *locked) {
	entries := func(specs map[string]string) map[string]*locked {
		found := map[string]*locked{}
		for name, spec := range specs {
			if entry := find(name, spec); entry != nil && validName.MatchString(name) && validName.MatchString(entry.name) {
				found[name] = entry
			}
		}
		return found
	}
	l.needs, l.optional = entries(needs), entries(optional)
}

// splitID splits name@rest, where the name may start with @.
func splitID(id string) (name, rest string) {
	if id == "" {
		return "", ""
	}
	name, rest, _ = strings.Cut(id[1:], "@")
	return id[:1] + name, rest
}

type lockfile struct {
	path, stamp string
	// renew is the command that writes it afresh.
	renew   string
	entries map[string]*locked // by id
}

var lockFormats = []struct {
	name, renew string
	parse       func([]byte) ([]*locked, error)
}{
	{"npm-shrinkwrap.json", "npm install", parseNPM},
	{"package-lock.json", "npm install", parseNPM},
	{"pnpm-lock.yaml", "pnpm install", parsePNPM},
	{"yarn.lock", "yarn install", parseYarn},
}

// parsedLockfiles spares a rebuild the parsing. It holds a *lockfile for each path.
var parsedLockfiles sync.Map

// lockfilesAbove returns the lockfiles of dir and of the directories above it, the nearest first.
func lockfilesAbove(dir string) (found []*lockfile, err error) {
	for _, dir := range ancestors(dir) {
		if slices.Contains(strings.Split(dir, "/"), "node_modules") {
			continue
		}
		for _, format := range lockFormats {
			path := filepath.Join(dir, format.name)
			info, err := os.Stat(path)
			if err != nil {
				continue
			}
			file := &lockfile{path: path, stamp: fmt.Sprint(info.Size(), info.ModTime()), renew: format.renew}
			if last, ok := parsedLockfiles.Load(path); ok && last.(*lockfile).stamp == file.stamp {
				file = last.(*lockfile)
			} else if err := file.read(info.Size(), format.parse); err != nil {
				return nil, fault.New(fault.Validation, "%s cannot be read: %.300s", path, withoutCredentials([]byte(err.Error()))).
					WithHint("delete it, and run `%s`", format.renew)
			}
			parsedLockfiles.Store(path, file)
			found = append(found, file)
		}
	}
	return found, nil
}

func (f *lockfile) read(size int64, parse func([]byte) ([]*locked, error)) error {
	if size > maxLockfileBytes {
		return fmt.Errorf("it is over %d MiB", maxLockfileBytes>>20)
	}
	text, err := os.ReadFile(f.path)
	if err == nil {
		text, err = textfile.Decode(text)
	}
	if err != nil {
		return err
	}
	entries, err := parse(text)
	f.entries = map[string]*locked{}
	for _, entry := range entries {
		if f.entries[entry.id()] == nil || entry.patched {
			f.entries[entry.id()] = entry
		}
	}
	return err
}

// hasPatchFile reports whether patch-package changes the package, by a file in dir.
func hasPatchFile(dir, name string) bool {
	files, _ := os.ReadDir(filepath.Join(dir, "patches")) // Most have none.
	stem := strings.ReplaceAll(name, "/", "+") + "+"
	return slices.ContainsFunc(files, func(f os.DirEntry) bool { return strings.Contains("++"+f.Name(), "++"+stem) })
}

// hasOwnRegistry reports whether an .npmrc in one of dirs names a registry for the package's scope.
func hasOwnRegistry(name string, dirs ...string) bool {
	scope, _, scoped := strings.Cut(name, "/")
	return scoped && slices.ContainsFunc(dirs, func(dir string) bool {
		raw, _ := os.ReadFile(filepath.Join(dir, ".npmrc")) // Most have none.
		text, _ := textfile.Decode(raw)
		return regexp.MustCompile(`(?m)^\s*` + regexp.QuoteMeta(scope) + `:registry\s*=`).Match(text)
	})
}

var urlCredentials = regexp.MustCompile(`(?i)(\b[a-z+]*https?://)(?:[^/"\s]*@)?([^"\s?#]*)(?:\?[^"\s#\\]*)?`)

// withoutCredentials drops the user, the password and the query from each URL in text.
func withoutCredentials(text []byte) []byte { return urlCredentials.ReplaceAll(text, []byte("$1$2")) }
