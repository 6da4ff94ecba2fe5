package npm

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/trestle-run/trestle/internal/platform/gitignore"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

const gitTimeout = 10 * time.Second

var (
	exportedPath = regexp.MustCompile(`"\./([^"]+)"\s*(?:[^:\s]|$)`)
	localSpec    = regexp.MustCompile(`^(?:file:(?://)?|link:|portal:|workspace:)(.*)|^([./~].*/.*|\.\.?/.*)`)
	// pnpmCopy matches where pnpm keeps its copy of a directory. That is named by its path from the lockfile, with + for /.
	pnpmCopy = regexp.MustCompile(`^(.*)/node_modules/\.pnpm/(?:[^/]+@)?file\+([^/]+)/node_modules/`)
)

// sourceOf returns the author's directory that a package is, or was copied from. It is "" for one that was published.
func (d *disk) sourceOf(p *installed, seen map[*installed]bool) string {
	if p.isLinked() {
		return p.dir
	}
	if seen[p] {
		return ""
	}
	seen[p] = true
	d.project()
	name, source := p.folderName(), ""
	for _, dir := range keys(d.packages) {
		lister := d.packages[dir]
		spec := localSpec.FindStringSubmatch(cmp.Or(lister.Dependencies[name], lister.OptionalDependencies[name], lister.DevDependencies[name]))
		if spec == nil || isTarball(spec[0]) || d.find(dir, name) != p {
			continue
		}
		source = p.dir
		at := spec[1] + spec[2]
		if !filepath.IsAbs(at) {
			at = filepath.Join(cmp.Or(d.sourceOf(lister, seen), dir), at)
		}
		if exists(filepath.Join(at, "package.json")) {
			return filepath.Clean(at)
		}
	}
	if copied := pnpmCopy.FindStringSubmatch(p.dir); copied != nil && !isTarball(copied[2]) {
		// The names of its peers may follow, each after an underscore.
		for at := copied[2] + "_"; strings.Contains(at, "_"); {
			at = at[:strings.LastIndexByte(at, '_')]
			if dir := filepath.Join(copied[1], strings.ReplaceAll(at, "+", "/")); exists(filepath.Join(dir, "package.json")) {
				return dir
			}
		}
		return p.dir
	}
	return source
}

var isTarball = regexp.MustCompile(`\.(?:tgz|tar|tar\.gz)(?:$|_)`).MatchString

// publishes returns the test of whether a path belongs to a package of the author's, whose directory may hold secrets too.
// It must be asked about a directory before what that holds.
func (p *installed) publishes(source string) func(name string, isDir bool) bool {
	main := path.Clean(cmp.Or(p.Main, "index.js"))
	entries := []string{"package.json", main}
	if !exists(filepath.Join(p.dir, main)) {
		entries = append(entries, main+".js")
	}
	for _, match := range exportedPath.FindAllSubmatch(p.Exports, -1) {
		entries = append(entries, path.Clean(string(match[1])))
	}
	// Git often ignores a build's output, which is what the package consists of.
	// So in the directory of an entry point, a rule that would hide that gives way.
	spare := func(rules gitignore.Rules, top string) gitignore.Rules {
		return slices.DeleteFunc(slices.Clone(rules), func(rule gitignore.Rule) bool {
			return slices.ContainsFunc(entries, func(entry string) bool {
				return topOf(entry) == top && slices.ContainsFunc(ancestors(entry), func(at string) bool {
					return at != "." && gitignore.Rules{rule}.Ignores(source+"/"+at, at != entry || at == main)
				})
			})
		})
	}
	// The two kinds are kept apart, so that neither takes back what the other hides.
	type ruleSets struct{ git, npm gitignore.Rules }
	var ignored map[string]bool
	inForce := map[string]ruleSets{}
	if p.Files == nil { // As for npm, "files" takes the place of the rules at the top.
		ignored = gitIgnored(source)
		inForce["."] = ruleSets{readRules(rulesAbove(source), source, ".gitignore"), readRules(nil, source, ".npmignore")}
	}
	return func(name string, isDir bool) bool {
		rules, at := inForce[path.Dir(name)], source+"/"+name
		nearEntry := slices.ContainsFunc(entries, func(entry string) bool { return topOf(entry) == topOf(name) })
		if nearEntry && name == topOf(name) {
			rules = ruleSets{spare(rules.git, name), spare(rules.npm, name)}
		}
		if archive.Excluded(name) || ignored[name] && !nearEntry || rules.git.Ignores(at, isDir) || rules.npm.Ignores(at, isDir) {
			return false
		}
		if isDir {
			top := topOf(name)
			inForce[name] = ruleSets{spare(readRules(rules.git, at, ".gitignore"), top), spare(readRules(rules.npm, at, ".npmignore"), top)}
		}
		return isDir || p.Files == nil || name == "package.json" || name == main || isListed(p.Files, name)
	}
}

// readRules adds those of an ignore file in dir.
func readRules(rules gitignore.Rules, dir, name string) gitignore.Rules {
	raw, _ := os.ReadFile(filepath.Join(dir, name)) // Most have none.
	text, _ := textfile.Decode(raw)
	rules = slices.Clip(rules)
	for line := range strings.Lines(string(text)) {
		if rule, ok := gitignore.Parse(dir+"/", line); ok {
			rules = append(rules, rule)
		}
	}
	return rules
}

// rulesAbove returns those that a repository has for dir. There are none for a directory that it ignores as a whole.
func rulesAbove(dir string) (rules gitignore.Rules) {
	dirs := ancestors(dir)
	root := slices.IndexFunc(dirs, func(dir string) bool { return exists(filepath.Join(dir, ".git")) })
	for i := root; i > 0; i-- {
		if rules = readRules(rules, dirs[i], ".gitignore"); rules.Ignores(dirs[i-1], true) {
			return nil
		}
	}
	return rules
}

func topOf(name string) string {
	top, _, _ := strings.Cut(name, "/")
	return top
}

// isListed applies the "files" of a package.json.
func isListed(patterns []string, name string) (listed bool) {
	for _, pattern := range patterns {
		pattern, excludes := strings.CutPrefix(pattern, "!")
		if doublestar.MatchUnvalidated(strings.TrimPrefix(path.Clean(pattern), "/")+"{,/**}", name) {
			listed = !excludes
		}
	}
	return listed
}

// gitIgnored returns the files and directories in dir that git ignores, also by its own settings. Outside a repository there are none.
func gitIgnored(dir string) map[string]bool {
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "git", "-C", dir, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory").Output()
	ignored := map[string]bool{}
	for name := range strings.SplitSeq(string(out), "\x00") {
		if name = path.Clean(name); name != "." {
			ignored[name] = true
		}
	}
	return ignored
}
