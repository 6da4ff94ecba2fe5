// Package setup gives runs the results of set-up commands. Each is made once for an org, stored, and kept on the workers that use it.
//
// A result's key covers all that its command is given. So whoever may run one workflow
// cannot change the result that another gets, as long as the worker itself works out the key.
package setup

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Recipe is a command that fills $SETUP_DIR, with all that it is given.
type Recipe struct {
	// Name is the last part of $SETUP_DIR under bubblewrap. Title names the command in a sentence.
	Name, Title string
	Run         string
	// Inputs are the files of the package that it gets a copy of, and Digest is of those. Both come from WithInputs.
	Inputs []string
	Digest string
	// Secrets are granted ones.
	Secrets []string
	Egress  descriptor.Egress
}

// onlyWildcards lets a name such as "[id].html" mean itself, as it does in the build.
var onlyWildcards = strings.NewReplacer("[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`)

// Match returns the files that patterns name, or that lie in a directory which they name.
func Match(patterns, files []string) []string {
	return slices.DeleteFunc(slices.Clone(files), func(name string) bool {
		return archive.Excluded(name) || !slices.ContainsFunc(patterns, func(pattern string) bool {
			return doublestar.MatchUnvalidated(onlyWildcards.Replace(pattern)+"{,/**}", name)
		})
	})
}

// WithInputs returns r with some files of an unpacked package as its inputs.
func (r Recipe) WithInputs(dir string, names []string) (Recipe, error) {
	r.Inputs = slices.Sorted(slices.Values(names))
	sum := sha256.New()
	err := r.eachInput(dir, func(name string, data []byte, mode os.FileMode) error {
		_, err := fmt.Fprintf(sum, "%q %t %x\n", name, mode&0o100 != 0, sha256.Sum256(data))
		return err
	})
	r.Digest = fmt.Sprintf("%x", sum.Sum(nil))
	return r, err
}

// CopyInputs copies the inputs from an unpacked package to the command's directory.
func (r Recipe) CopyInputs(dir, to string) error {
	return r.eachInput(dir, func(name string, data []byte, mode os.FileMode) error {
		path := filepath.Join(to, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return os.WriteFile(path, data, mode)
	})
}

func (r Recipe) eachInput(dir string, visit func(name string, data []byte, mode os.FileMode) error) error {
	for _, name := range r.Inputs {
		path := filepath.Join(dir, name)
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := visit(name, data, info.Mode()); err != nil {
			return err
		}
	}
	return nil
}

// format is that of a stored result. It is part of the key, so a worker never meets another.
const format = 1

// key names the result of r for an org on a kind of worker. environment is where its secrets come from.
func (r Recipe) key(org, environment, kind string) string {
	if len(r.Secrets) == 0 {
		environment = ""
	}
	parts := []any{format, org, environment, kind, r.Name, r.Run, r.Digest, slices.Sorted(slices.Values(r.Secrets)), r.Egress}
	text, _ := json.Marshal(parts) // These are all texts.
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
