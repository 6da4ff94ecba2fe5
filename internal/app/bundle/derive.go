package bundle

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// derive fills in the sides of s that are not declared, from the types of run. What goes wrong
// only gives warnings, since a package that built without schemas must go on building.
func derive(t *tree, entry string, s *signature.Signature, node string) (warnings []string) {
	sides := map[string]**signature.Side{"input": &s.Input, "output": &s.Output}
	missing := slices.DeleteFunc([]string{"input", "output"}, func(name string) bool { return *sides[name] != nil })
	if len(missing) == 0 || !slices.Contains([]string{".ts", ".tsx", ".mts"}, path.Ext(entry)) {
		return nil
	}
	compiler := findCompiler(t.root.real)
	if compiler == "" {
		if s.Input == nil && expectsRevival(t, entry) {
			return []string{"no schema is derived, so run gets no Date, Set or bigint in its input; install typescript 5 or 6 in the package, or export an inputSchema"}
		}
		return nil
	}
	found, err := t.deriver.ask(question{
		node: node, root: t.root.real, compiler: compiler, Entry: filepath.Join(t.root.real, entry), Input: s.Input == nil, Output: s.Output == nil,
	})
	if err != nil {
		return []string{fmt.Sprintf("no schema is derived from the types of run, as the package's TypeScript failed: %v", err)}
	}
	for _, name := range missing {
		side := found.Signature[name]
		if side == nil {
			continue
		}
		if _, err := signature.Compile(side.Schema); err != nil {
			found.Warnings = append(found.Warnings, fmt.Sprintf("the type of run's %s gives no schema, as %.500s", name, err.Error()))
			continue
		}
		side.Derived, *sides[name] = true, side
	}
	return found.Warnings
}

// usableCompiler matches the releases whose API is known. TypeScript 7 has none.
var usableCompiler = regexp.MustCompile(`^[56]\.`)

// findCompiler returns the directory of the typescript that the package would import, or "" if that cannot derive.
func findCompiler(root string) string {
	for dir := root; ; dir = filepath.Dir(dir) {
		compiler := filepath.Join(dir, "node_modules", "typescript")
		if text, err := os.ReadFile(filepath.Join(compiler, "package.json")); err == nil {
			var about struct{ Version string }
			if json.Unmarshal(text, &about) != nil || !usableCompiler.MatchString(about.Version) {
				return ""
			}
			return compiler
		}
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
}

var revivedType = regexp.MustCompile(`\w\??: *(Date|bigint|(Readonly)?Set<)\W`)

// expectsRevival guesses whether a package that names a compiler, and has none that can derive, counts on one.
func expectsRevival(t *tree, entry string) bool {
	about, _ := os.ReadFile(filepath.Join(t.root.real, "package.json")) // Without it there is nothing to warn of.
	raw, _ := t.read(entry)                                             // It has been bundled.
	source, _ := textfile.Decode(raw)
	return bytes.Contains(about, []byte(`"typescript"`)) && revivedType.Match(source)
}
