package bundle

import (
	"bytes"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/archive"
)

const (
	quotedPath = "[\"'`]([^\"'`$\\n]+)[\"'`]"
	ownDir     = `(?:__dirname|import\.meta\.dirname)`
)

var (
	// ownPath matches the ways to spell out a path from the code's own place. The one group that is set holds the path.
	ownPath = regexp.MustCompile(`new URL\(\s*` + quotedPath + `\s*,\s*import\.meta\.url|` +
		ownDir + `(?:\s*\+\s*` + quotedPath + "|\\}([^`$\\n]+)`|((?:\\s*,\\s*[\"'][^\"'\\n]+[\"'])+)\\s*\\))")
	betweenParts = regexp.MustCompile(`["']?\s*,\s*["']|["']$`)
	commentLine  = regexp.MustCompile(`^\s*(?://|/?\*)`)
)

// unshipped warns of each file that the sources name from their own place, and that is here but will not be there in a run.
func (t *tree) unshipped(sources, shipped []string) (warnings []string) {
	ships := func(name string) bool {
		return name == "." || slices.ContainsFunc(shipped, func(file string) bool { return strings.HasPrefix(file+"/", name+"/") })
	}
	for _, source := range sources {
		text := t.shipped[source].Data
		if !bytes.Contains(text, []byte("import.meta")) && !bytes.Contains(text, []byte("__dirname")) {
			continue
		}
		for _, at := range ownPath.FindAllSubmatchIndex(text, -1) {
			before := text[:at[0]]
			named := path.Join(".", betweenParts.ReplaceAllString(string(ownPath.Expand(nil, []byte("$1$2$3$4"), text, at)), "/"))
			if ships(named) || commentLine.Match(before[bytes.LastIndexByte(before, '\n')+1:]) {
				continue
			}
			// Node looks beside the source, and a run beside the bundle.
			found := []string{named, path.Join(path.Dir(source), named)}
			i := slices.IndexFunc(found, func(name string) bool { return name != "." && filepath.IsLocal(name) && t.exists(name) })
			if i < 0 {
				continue
			}
			var problems []string
			if file := found[i]; archive.Excluded(file) {
				problems = append(problems, `does not ship, and "files" takes no dot path and nothing in node_modules`)
			} else if !ships(file) {
				problems = append(problems, `does not ship; add it to "files" in the descriptor`)
			}
			if i > 0 {
				problems = append(problems, fmt.Sprintf("must be named %q, since in a run such a path starts at the package's root", found[i]))
			}
			line := bytes.Count(before, []byte("\n")) + 1
			warnings = append(warnings, printable(fmt.Sprintf("%s:%d: %s %s", source, line, found[i], strings.Join(problems, ". It also "))))
		}
	}
	return warnings
}
