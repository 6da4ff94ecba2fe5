package watch

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// maxLinks ends a loop of links.
const maxLinks = 40

// Need watches a file wherever it lies and whatever its name, even if it does not exist yet, and returns the
// path by which Next reports it. That is empty for a file in node_modules, of which only the top is watched.
func (w *Watcher) Need(file string) string {
	file, err := filepath.Abs(file)
	if err != nil || w.IsInstalled(file) {
		return ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.trace(file)
	return file
}

// trace watches each directory and link on the way to a needed file, as far as the way leads today.
func (w *Watcher) trace(file string) {
	at, left := "/", strings.Split(file, "/")
	for links := 0; len(left) > 0 && links < maxLinks; {
		step := filepath.Join(at, left[0])
		left = left[1:]
		if strings.HasPrefix(w.Root+"/", strings.TrimSuffix(step, "/")+"/") { // The package's own place is followed anyway.
			at = step
			continue
		}
		if w.needed[step] == nil {
			w.needed[step] = map[string]bool{}
		}
		w.needed[step][file] = true
		if !w.add(filepath.Dir(step)) && !isDir(filepath.Dir(step)) {
			return
		}
		target, err := os.Readlink(step)
		if err != nil {
			at = step
			continue
		}
		if links++; filepath.IsAbs(target) {
			at = "/"
		}
		left = append(strings.Split(target, "/"), left...)
	}
}

// retrace reports the needed files that a changed path leads to, and follows their new ways.
func (w *Watcher) retrace(changed string) {
	files := w.needed[changed]
	delete(w.needed, changed) // Tracing puts back those that it still leads to.
	if changed == w.Root {
		files = map[string]bool{}
		for _, reached := range w.needed {
			maps.Copy(files, reached)
		}
	}
	for file := range files {
		w.changed[file] = true
		w.trace(file)
	}
}

func isDir(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
