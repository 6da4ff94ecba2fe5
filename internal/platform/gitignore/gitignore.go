// Package gitignore applies the rules of a .gitignore, or of a file with its syntax.
package gitignore

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// A longer line is no rule.
const maxPattern = 1000

// Rule is one line of a .gitignore.
type Rule struct {
	// base is the directory of its file, with a closing slash, or empty at the top.
	base    string
	pattern string
	// anchored patterns match the path from base, and the others only its last name.
	anchored, negated, dirOnly bool
}

// Rules are those in force in one directory, outermost first.
type Rules []Rule

// Ignores reports whether git would pass over a path, given that it has entered its parent.
func (rules Rules) Ignores(name string, isDir bool) bool {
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

var escapeBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)

// Parse reads a line of the file in base, which is empty or ends in a slash. ok says that it holds a rule.
func Parse(base, line string) (rule Rule, ok bool) {
	rule.base = base
	line = strings.TrimRight(line, "\r\n")
	pattern := strings.TrimRight(line, " ")
	if strings.HasSuffix(pattern, `\`) && pattern != line {
		pattern += " "
	}
	if strings.HasPrefix(pattern, "#") || len(pattern) > maxPattern {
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
