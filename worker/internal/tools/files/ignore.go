package files

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// What lies past these limits is not applied, so a search finds more and never less.
const (
	maxIgnoreBytes   = 256 << 10
	maxIgnoreRules   = 5000
	maxIgnorePattern = 1000
)

// ignoreRule is one line of a .gitignore.
type ignoreRule struct {
	// base is the directory of its file in the workspace, with a closing slash, or empty at the top.
	base    string
	pattern string
	// anchored patterns match the path from base, and the others only its last name.
	anchored, negated, dirOnly bool
}

// ignoreRules are those in force in one directory, outermost first.
type ignoreRules []ignoreRule

// ignores reports whether git would pass over a path of the workspace, given that it has entered its parent.
func (rules ignoreRules) ignores(name string, isDir bool) bool {
	for _, rule := range slices.Backward(rules) {
		subject := path.Base(name)
		if rule.anchored {
			subject = strings.TrimPrefix(name, rule.base)
		}
		if (isDir || !rule.dirOnly) && doublestar.MatchUnvalidated(rule.pattern, subject) {
			return !rule.negated
		}
	}
	return false
}

// rulesIn returns the rules in force in a directory of the workspace, given those of its parent.
func (f *folder) rulesIn(dir string, outer ignoreRules) ignoreRules {
	if _, err := f.env.Root.Lstat(path.Join(dir, ".git")); err == nil { // A repository has only its own rules.
		outer = f.readRules(nil, dir, ".git/info/exclude")
	}
	return f.readRules(slices.Clip(outer), dir, ".gitignore")
}

// rulesFor returns the rules for a search of a directory that the model has named.
// A rule that would hide that directory, or all that it holds, gives way.
func (f *folder) rulesFor(resolved string) ignoreRules {
	dir, rules := ".", f.rulesIn(".", nil)
	start := path.Join(f.cwd, resolved)
	if start == "." {
		return rules
	}
	for name := range strings.SplitSeq(start, "/") {
		if dir = path.Join(dir, name); rules.ignores(dir, true) {
			rules = nil
		}
		rules = f.rulesIn(dir, rules)
	}
	// Only a pattern such as "*" matches a name that no file can have.
	if anything := start + "/\x00"; rules.ignores(anything, false) && rules.ignores(anything, true) {
		return nil
	}
	return rules
}

var escapeBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

// readRules adds those of a file in dir. One that cannot be read has none.
func (f *folder) readRules(rules ignoreRules, dir, name string) ignoreRules {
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
		rule, ok := parseIgnoreRule(line)
		if ok && len(rules) < maxIgnoreRules {
			rule.base = base
			rules = append(rules, rule)
		}
	}
	return rules
}

func parseIgnoreRule(line string) (rule ignoreRule, ok bool) {
	line = strings.TrimRight(line, "\r\n")
	pattern := strings.TrimRight(line, " ")
	if strings.HasSuffix(pattern, `\`) && pattern != line {
		pattern += " "
	}
	if strings.HasPrefix(pattern, "#") || len(pattern) > maxIgnorePattern {
		return rule, false
	}
	pattern, rule.negated = strings.CutPrefix(pattern, "!")
	pattern, rule.dirOnly = strings.CutSuffix(pattern, "/")
	rule.anchored = strings.Contains(pattern, "/")
	if strings.HasSuffix(pattern, "/**") { // For git, that is what a directory holds, and not the directory.
		pattern += "/*"
	}
	// The copy lets go of the file's text.
	rule.pattern = strings.Clone(escapeBraces.Replace(strings.TrimPrefix(pattern, "/")))
	return rule, rule.pattern != "" && doublestar.ValidatePattern(rule.pattern)
}
