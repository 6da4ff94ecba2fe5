package files

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/gitignore"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// What lies past these limits is not applied, so a search finds more and never less.
const (
	maxIgnoreBytes = 256 << 10
	maxIgnoreRules = 5000
)

// rulesIn returns the rules in force in a directory of the workspace, given those of its parent.
func (f *folder) rulesIn(dir string, outer gitignore.Rules) gitignore.Rules {
	if _, err := f.env.Root.Lstat(path.Join(dir, ".git")); err == nil { // A repository has only its own rules.
		outer = f.readRules(nil, dir, ".git/info/exclude")
	}
	return f.readRules(slices.Clip(outer), dir, ".gitignore")
}

// rulesFor returns the rules for a search of a directory that the model has named.
// A rule that would hide that directory, or all that it holds, gives way.
func (f *folder) rulesFor(resolved string) gitignore.Rules {
	dir, rules := ".", f.rulesIn(".", nil)
	start := path.Join(f.cwd, resolved)
	if start == "." {
		return rules
	}
	for name := range strings.SplitSeq(start, "/") {
		if dir = path.Join(dir, name); rules.Ignores(dir, true) {
			rules = nil
		}
		rules = f.rulesIn(dir, rules)
	}
	// Only a pattern such as "*" matches a name that no file can have.
	if anything := start + "/\x00"; rules.Ignores(anything, false) && rules.Ignores(anything, true) {
		return nil
	}
	return rules
}

// readRules adds those of a file in dir. One that cannot be read has none.
func (f *folder) readRules(rules gitignore.Rules, dir, name string) gitignore.Rules {
	workspace := folder{root: f.env.Root}
	file, err := workspace.open(path.Join(dir, name), os.O_RDONLY)
	if err != nil {
		return rules
	}
	defer file.Close()
	raw, _ := io.ReadAll(io.LimitReader(textfile.NewReader(file), maxIgnoreBytes))
	text := string(raw)
	if len(raw) == maxIgnoreBytes { // Half a pattern may match more than the whole.
		text = text[:strings.LastIndexByte(text, '\n')+1]
	}
	base := strings.TrimPrefix(dir+"/", "./")
	for line := range strings.Lines(text) {
		rule, ok := gitignore.Parse(base, line)
		if ok && len(rules) < maxIgnoreRules {
			rules = append(rules, rule)
		}
	}
	return rules
}
