package cli

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/cli/watch"
	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/sdk"
)

// rebuilder builds a package after each change to its files.
type rebuilder struct {
	*watch.Watcher
	dir   string
	cache *bundle.Cache
	// asks holds the files whose saving asks for another go, even if the archive stays the same.
	asks sync.Map
}

func newRebuilder(dir string) (*rebuilder, error) {
	watcher, err := watch.New(dir, note)
	if err != nil {
		return nil, err
	}
	r := &rebuilder{Watcher: watcher, dir: dir}
	r.cache = &bundle.Cache{OnRead: r.goAgainFor}
	r.goAgainFor(filepath.Join(watcher.Root, dotenv.File))
	return r, nil
}

func (r *rebuilder) goAgainFor(file string) {
	if watched := r.Need(file); watched != "" {
		r.asks.Store(watched, true)
	}
}

// each calls use with the first build, and with each later one that differs or was asked for, until ctx ends.
// An error of either is shown, and the watch goes on.
func (r *rebuilder) each(ctx context.Context, use func(built *bundle.Result, changed []string) error) {
	defer r.Close()
	defer r.cache.Close()
	// These are the outcome of the last build. Repeating it could go on for ever, if the command's output lands in the package.
	var digest, failure string
	var warnings []string
	for changed := []string(nil); ctx.Err() == nil; changed = r.Next(ctx) {
		asked := slices.ContainsFunc(changed, func(file string) bool {
			_, found := r.asks.Load(file)
			return found
		})
		if slices.ContainsFunc(changed, r.outdatesCache) {
			r.cache.Close()
		}
		built, err := bundle.Build(r.dir, bundle.Options{SDKExports: sdk.Exports(), Node: os.Getenv("TRESTLE_NODE"), Cache: r.cache})
		if ctx.Err() != nil { // Ctrl-C has also ended the build's processes.
			return
		}
		if err == nil {
			for _, file := range built.Files {
				r.Need(filepath.Join(r.Root, file))
			}
			for _, warning := range built.Warnings {
				if !slices.Contains(warnings, warning) {
					note("warning: %s", warning)
				}
			}
			warnings, err = built.Warnings, built.Descriptor.Unsupported()
		}
		if err == nil && (asked || built.Digest != digest) {
			digest, err = built.Digest, use(built, changed)
		}
		r.SetBroken(err != nil)
		if err == nil {
			failure = ""
		} else if digest = ""; ctx.Err() == nil && (asked || err.Error() != failure) {
			failure = err.Error()
			show.Error(os.Stderr, "error", fault.From(err).Proto())
			noteWaiting(r.dir)
		}
	}
}

func noteWaiting(dir string) { note("Waiting for a change in %s.", nameDir(dir)) }

// nameDir keeps a directory such as "." from running into the end of its sentence.
func nameDir(dir string) string {
	if dir = filepath.Clean(dir); dir == "." {
		return "this directory"
	} else if strings.HasSuffix(dir, ".") {
		return dir + "/"
	}
	return dir
}

func (r *rebuilder) outdatesCache(file string) bool {
	return file == r.Root || r.IsInstalled(file) || filepath.Base(file) == "package.json"
}

// describe names some changed files, for a note.
func (r *rebuilder) describe(changed []string) string {
	const most = 3
	var names []string
	for _, file := range changed {
		name, _ := filepath.Rel(r.Root, file) // Both are absolute.
		if before, _, found := strings.Cut(name, "node_modules/"); found {
			name = before + "node_modules"
		}
		if _, err := os.Lstat(file); err == nil && !slices.Contains(names, name) { // The others may be an editor's drafts.
			names = append(names, name)
		}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	} else if len(names) == 0 {
		return "a file is gone"
	}
	return strings.Join(names, ", ")
}
