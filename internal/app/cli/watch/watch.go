// Package watch says when the files of a package have changed.
//
// It watches directories and never files, since many editors save by renaming a new file over the old.
package watch

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

const (
	// afterSave gathers the steps of one save, and the files of one "save all".
	afterSave = 20 * time.Millisecond
	// afterInstall is longer, as an install has gaps, and leaves a package broken until it ends.
	afterInstall = 500 * time.Millisecond
	// longestBurst keeps a file that never rests from holding up the others.
	longestBurst = 2 * time.Second
	maxDirs      = 4000
	modules      = "node_modules"
)

var (
	// These are Vim's, Emacs's and JetBrains'. The others' begin with a dot.
	editorFile   = regexp.MustCompile(`~$|\.sw[a-px]$|^#.*#$|^4913$|___jb_\w+___$`)
	scriptFile   = regexp.MustCompile(`\.[cm]?[jt]sx?$`)
	settingsFile = regexp.MustCompile(`^(workflow|package|[jt]sconfig.*)\.jsonc?$`)
)

// Watcher follows one package. It is safe for concurrent use.
type Watcher struct {
	// Root is the package's real path.
	Root string

	files *fsnotify.Watcher
	warn  func(format string, args ...any)
	wake  chan struct{}

	mu      sync.Mutex
	changed map[string]bool
	// restsAt is when the changes will have rested for long enough.
	changedAt, restsAt time.Time
	// needed holds the files that have been read or shipped, by each path on the way to them, their own too.
	needed map[string]map[string]bool
	// With broken, any file may be the cure.
	broken bool
	// dirs holds what is watched.
	dirs   map[string]bool
	warned bool
}

// New watches dir until Close is called.
func New(dir string, warn func(format string, args ...any)) (*Watcher, error) {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if info, statErr := os.Stat(root); err != nil || statErr != nil || !info.IsDir() {
		return nil, fault.New(fault.Validation, "there is no directory %s to watch", dir).WithHint("name a package's directory, or make one with `trestle init`")
	}
	files, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fault.New(fault.LimitExceeded, "cannot watch %s: %v", dir, err).WithHint("close other watchers, or raise fs.inotify.max_user_instances")
	}
	w := &Watcher{Root: root, files: files, warn: warn, wake: make(chan struct{}, 1), changed: map[string]bool{}, needed: map[string]map[string]bool{}, dirs: map[string]bool{}}
	w.addTree(root)
	for above := root; above != filepath.Dir(above); above = filepath.Dir(above) { // A workspace installs into its own root.
		w.add(filepath.Join(filepath.Dir(above), modules))
	}
	go w.listen()
	return w, nil
}

// Close ends the watch.
func (w *Watcher) Close() { _ = w.files.Close() }

// ChangedAt returns the time of the last change.
func (w *Watcher) ChangedAt() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.changedAt
}

// SetBroken says whether the last build failed.
func (w *Watcher) SetBroken(broken bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.broken = broken
}

// Next waits for changes and for their end, and returns their paths. It returns none once ctx has ended.
func (w *Watcher) Next(ctx context.Context) []string {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-w.wake:
		}
		for giveUp := time.Now().Add(longestBurst); ctx.Err() == nil; {
			w.mu.Lock()
			left := min(time.Until(w.restsAt), time.Until(giveUp))
			w.mu.Unlock()
			if left <= 0 {
				break
			}
			chore.Pause(ctx, left)
		}
		w.mu.Lock()
		changed := slices.Sorted(maps.Keys(w.changed))
		clear(w.changed)
		w.mu.Unlock()
		if len(changed) > 0 && ctx.Err() == nil {
			return changed
		}
	}
}

func (w *Watcher) listen() {
	for open := true; open; {
		var event fsnotify.Event
		select {
		case event, open = <-w.files.Events:
		case _, open = <-w.files.Errors: // Events were lost, so anything may have changed.
			event = fsnotify.Event{Name: w.Root, Op: fsnotify.Create}
		}
		w.mu.Lock()
		if open && w.matters(event) {
			w.follow(event)
			w.retrace(event.Name)
			rest := afterSave
			if w.IsInstalled(event.Name) {
				rest = afterInstall
			}
			if at := time.Now().Add(rest); at.After(w.restsAt) {
				w.restsAt = at
			}
			w.changed[event.Name], w.changedAt = true, time.Now()
			chore.Wake(w.wake)
		}
		w.mu.Unlock()
	}
}

func (w *Watcher) relative(file string) string {
	name, _ := filepath.Rel(w.Root, file) // Both are absolute.
	return name
}

// IsInstalled reports whether a file is a node_modules, or lies in one.
func (w *Watcher) IsInstalled(file string) bool { return inModules(w.relative(file)) }

func inModules(name string) bool { return slices.Contains(strings.Split(name, "/"), modules) }

func (w *Watcher) matters(event fsnotify.Event) bool {
	name, base := w.relative(event.Name), filepath.Base(event.Name)
	switch {
	case event.Op == fsnotify.Chmod: // Indexers and backups cause these.
		return false
	case w.needed[event.Name] != nil || name == dotenv.File || event.Name == w.Root || w.dirs[event.Name]:
		return true
	case inModules(name): // npm ends by writing .package-lock.json, and other tools keep caches here.
		return !strings.HasPrefix(base, ".") || base == ".package-lock.json" || base == ".modules.yaml"
	case editorFile.MatchString(base) || strings.HasPrefix(base, ".") && !archive.IsPluginSetting(name):
		return false
	case IsScript(base) || settingsFile.MatchString(base): // A file of types shapes the schemas, though the bundler never reads it.
		return true
	}
	// A new file may match the descriptor's "files", but a log that grows needs no build.
	return filepath.IsLocal(name) && (event.Op != fsnotify.Write || w.broken)
}

// follow keeps the watches in step with the directories.
func (w *Watcher) follow(event fsnotify.Event) {
	if event.Has(fsnotify.Remove|fsnotify.Rename) && w.dirs[event.Name] {
		for dir := range w.dirs {
			if strings.HasPrefix(dir+"/", event.Name+"/") {
				_ = w.files.Remove(dir) // It may have gone by itself.
				delete(w.dirs, dir)
			}
		}
	}
	if event.Name == w.Root && !w.dirs[w.Root] { // So that its return is seen, as after a change of branch.
		w.add(filepath.Dir(w.Root))
	}
	if name := w.relative(event.Name); filepath.IsLocal(name) && !inModules(filepath.Dir(name)) && (event.Has(fsnotify.Create) || name == ".") {
		w.addTree(event.Name)
	}
}

// addTree watches the shallowest directories first, and of node_modules only the top.
func (w *Watcher) addTree(top string) {
	for queue := []string{top}; len(queue) > 0; queue = queue[1:] {
		dir := queue[0]
		if len(w.dirs) >= maxDirs {
			w.warnOnce("it has over 4,000 directories")
			return
		}
		if _, err := os.Stat(filepath.Join(dir, "pyvenv.cfg")); err == nil || !w.add(dir) || filepath.Base(dir) == modules {
			continue
		}
		entries, _ := os.ReadDir(dir) // The build reports one that it needs and cannot read.
		for _, entry := range entries {
			if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				queue = append(queue, filepath.Join(dir, entry.Name()))
			}
		}
	}
}

// add reports whether dir is a directory that is now watched.
func (w *Watcher) add(dir string) bool {
	if w.dirs[dir] {
		return true
	}
	if !isDir(dir) {
		return false
	}
	if err := w.files.Add(dir); err != nil {
		if !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) && !errors.Is(err, fsnotify.ErrClosed) {
			w.warnOnce("the system allows no more watches (" + err.Error() + ")")
		}
		return false
	}
	w.dirs[dir] = true
	return true
}

func (w *Watcher) warnOnce(why string) {
	if !w.warned {
		w.warn("warning: a part of %s is not watched, as %s. Move what the workflow does not need out of it.", w.Root, why)
	}
	w.warned = true
}

// IsScript reports whether a file is JavaScript or TypeScript.
func IsScript(file string) bool { return scriptFile.MatchString(file) }
