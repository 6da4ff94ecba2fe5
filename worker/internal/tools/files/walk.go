package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/agnivade/levenshtein"

	"github.com/trestle-run/trestle/internal/platform/gitignore"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	// maxEntries bounds the names that one directory, or one walk, gives.
	maxEntries = 1_000_000
	// maxNearEntries bounds the search for a name that was perhaps meant.
	maxNearEntries = 5000
)

// skipped are the directories that a search enters only when told to.
var skipped = []string{".git", "node_modules", ".venv", "__pycache__", "dist", ".cache"}

var errTooMany = errors.New("there are over a million entries to look at; narrow the path")

// entries returns what a directory holds, sorted by name.
func (f *folder) entries(resolved string) ([]fs.DirEntry, error) {
	dir, err := f.root.OpenFile(resolved, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(maxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(entries) > maxEntries {
		return nil, errTooMany
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, nil
}

// filter says what a walk passes over, besides the skipped directories.
type filter struct {
	// gitignore has it pass over what git would.
	gitignore bool
	// named are the names that it never passes over.
	named []string
	// ignored is set once gitignore has left something out.
	ignored bool
}

// note is for a search that found nothing.
func (f *filter) note() string {
	if f.ignored {
		return " What .gitignore lists was skipped; to search there, name its path."
	}
	return ""
}

// walk visits what lies under a directory, in order, without following links.
// visit may return fs.SkipDir or fs.SkipAll. Inner directories that cannot be
// read are passed over.
func (f *folder) walk(ctx context.Context, resolved string, only *filter, visit func(name string, entry fs.DirEntry) error) error {
	seen := 0
	var descend func(dir string, rules gitignore.Rules) error
	descend = func(dir string, rules gitignore.Rules) error {
		entries, err := f.entries(dir)
		if err != nil && (dir == resolved || errors.Is(err, errTooMany)) {
			return err
		}
		switch {
		case !only.gitignore:
		case dir == resolved:
			rules = f.rulesFor(dir)
		case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == ".gitignore" || e.Name() == ".git" }):
			rules = f.rulesIn(path.Join(f.cwd, dir), rules)
		}
		for _, entry := range entries {
			if seen++; seen > maxEntries {
				return errTooMany
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			name, named := path.Join(dir, entry.Name()), slices.Contains(only.named, entry.Name())
			if len(name) > maxPath || entry.IsDir() && slices.Contains(skipped, entry.Name()) && !named {
				continue
			}
			if !named && rules.Ignores(path.Join(f.cwd, name), entry.IsDir()) {
				only.ignored = true
				continue
			}
			err := visit(name, entry)
			if err == nil && entry.IsDir() {
				err = descend(name, rules)
			}
			if err != nil && !errors.Is(err, fs.SkipDir) {
				return err
			}
		}
		return nil
	}
	if err := descend(resolved, nil); !errors.Is(err, fs.SkipAll) {
		return err
	}
	return nil
}

// nearMatches returns up to three paths that a missing name may have meant:
// like names in its own directory, then anywhere.
func (f *folder) nearMatches(name string) []string {
	resolved, err := f.resolve(name)
	if err != nil {
		return nil
	}
	stem := func(base string) string { return strings.TrimSuffix(base, path.Ext(base)) }
	want := strings.ToLower(path.Base(resolved))
	scores := map[string]int{}
	var near []string
	consider := func(name string, penalty int) {
		base := strings.ToLower(path.Base(name))
		d := levenshtein.ComputeDistance(want, base)
		if stem(base) != "" && stem(base) == stem(want) {
			d = min(d, 1)
		}
		if scores[name] == 0 && d <= min(2, max(1, len(want)/3)) {
			scores[name], near = 2*d+penalty, append(near, name)
		}
	}
	siblings, _ := f.entries(path.Dir(resolved))
	for _, entry := range siblings[:min(len(siblings), maxNearEntries)] {
		consider(path.Join(path.Dir(resolved), entry.Name()), 1)
	}
	seen := 0
	_ = f.walk(context.Background(), ".", new(filter), func(name string, _ fs.DirEntry) error {
		if seen++; seen > maxNearEntries {
			return fs.SkipAll
		}
		consider(name, 2)
		return nil
	})
	slices.SortStableFunc(near, func(a, b string) int { return scores[a] - scores[b] })
	return near[:min(len(near), 3)]
}

// orHere returns the working directory for an empty list.
func orHere(p tools.StringList) []string {
	if len(p) == 0 {
		return []string{"."}
	}
	return p
}
