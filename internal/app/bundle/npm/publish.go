package npm

import (
	"cmp"
	"context"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

const gitTimeout = 10 * time.Second

var exportedPath = regexp.MustCompile(`"\./([^/"]+)`)

// publishes returns the test of whether a file belongs to a package. A directory of the author's holds more than that, perhaps secrets.
func (p *installed) publishes() func(name string) bool {
	if !p.isLinked() {
		return func(string) bool { return true }
	}
	main := path.Clean(cmp.Or(p.Main, "index.js"))
	if p.Files != nil {
		return func(name string) bool { return name == "package.json" || name == main || isListed(p.Files, name) }
	}
	// Git often ignores a build's output, which is what the package consists of.
	entries := []string{"package.json", topOf(main)}
	for _, match := range exportedPath.FindAllSubmatch(p.Exports, -1) {
		entries = append(entries, string(match[1]))
	}
	ignored := gitIgnored(p.dir)
	return func(name string) bool {
		return slices.Contains(entries, topOf(name)) || !slices.ContainsFunc(ancestors(name), func(at string) bool { return ignored[at] })
	}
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

// gitIgnored returns the files and directories in dir that git ignores. Outside a repository there are none.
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
