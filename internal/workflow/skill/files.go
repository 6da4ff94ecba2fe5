package skill

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// MaxFileBytes is the largest file of a skill that is read.
const MaxFileBytes = 8 << 20

// Body returns SKILL.md without its front matter, and the paths of the skill's
// other files, relative to its folder and sorted. A command has none.
func (s Skill) Body(fsys fs.FS) (body string, files []string, err error) {
	doc, main, err := s.document(fsys)
	if err != nil || s.isCommand {
		return doc.body, nil, err
	}
	if files, err = filesIn(fsys, s.Directory()); err != nil {
		return "", nil, err
	}
	return doc.body, slices.DeleteFunc(files, func(f string) bool { return f == path.Base(main) }), nil
}

func (s Skill) document(fsys fs.FS) (doc document, file string, err error) {
	file = s.Path
	if !s.isCommand {
		if file, err = mainFile(fsys, s.Directory()); err != nil {
			return document{}, "", err
		}
	}
	if file == "" {
		return document{}, "", unreadable(s.Directory()+"/SKILL.md", fs.ErrNotExist)
	}
	doc, err = readDocument(fsys, file)
	return doc, file, err
}

// File returns one text file from the skill's folder or its plugin, and from
// nowhere else. name is relative to the folder, or else begins with pkg, which
// is the package's path as a command sees it.
func (s Skill) File(fsys fs.FS, name, pkg string) (string, error) {
	file, absolute := strings.CutPrefix(path.Clean(name), pkg+"/")
	if !absolute && !path.IsAbs(name) {
		file = path.Join(s.Directory(), name)
	}
	top := cmp.Or(s.Plugin, s.Directory())
	inside := top == "." || strings.HasPrefix(file, top+"/")
	if inside && !slices.ContainsFunc(strings.Split(file, "/"), hidden) {
		if info, err := fs.Stat(fsys, file); err == nil && !info.IsDir() {
			return readText(fsys, file)
		}
	}
	files, err := filesIn(fsys, s.Directory())
	if err != nil {
		return "", err
	}
	const most = 50
	if len(files) > most {
		files = append(files[:most], "…")
	}
	return "", fault.New(fault.Validation, "the skill %q has no file %q", s.Name, name).
		WithHint("ask for one of %s", strings.Join(files, ", "))
}

// IsText reports whether File can read one of the files that Body lists.
func (s Skill) IsText(fsys fs.FS, name string) bool {
	_, err := readText(fsys, path.Join(s.Directory(), name))
	return err == nil
}

// filesIn lists the plain files under a directory. A stored package has no links.
func filesIn(fsys fs.FS, dir string) ([]string, error) {
	var files []string
	err := fs.WalkDir(fsys, dir, func(p string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return unreadable(p, err)
		case hidden(entry.Name()) && entry.IsDir() && p != dir:
			return fs.SkipDir
		case !hidden(entry.Name()) && entry.Type().IsRegular():
			files = append(files, strings.TrimPrefix(p, dir+"/"))
		}
		return nil
	})
	slices.Sort(files)
	return files, err
}

// readText returns a file as UTF-8 with "\n" line ends.
func readText(fsys fs.FS, file string) (string, error) {
	info, err := fs.Stat(fsys, file)
	if err != nil {
		return "", unreadable(file, err)
	}
	if !info.Mode().IsRegular() {
		return "", unreadable(file, errors.New("not a plain file"))
	}
	if info.Size() > MaxFileBytes {
		return "", fault.New(fault.Validation, "%s: is over the limit of %d MiB", file, MaxFileBytes>>20).WithHint("split it into smaller files")
	}
	raw, err := fs.ReadFile(fsys, file)
	if err != nil {
		return "", unreadable(file, err)
	}
	text, err := textfile.Decode(raw)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return "", fault.New(fault.Validation, "%s: is binary, or text that is not UTF-8", file).WithHint("if it is text, save it as UTF-8")
	}
	return string(textfile.LF(text)), nil
}

func unreadable(file string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // its path may be the host's
	}
	return fault.New(fault.Validation, "%s: cannot be read: %v", file, err)
}
