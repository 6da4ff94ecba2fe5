package skill

import (
	"bytes"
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
// other files, relative to its folder and sorted.
func (s Skill) Body(fsys fs.FS) (body string, files []string, err error) {
	main, err := mainFile(fsys, s.dir())
	if err != nil {
		return "", nil, err
	}
	if main == "" {
		return "", nil, unreadable(s.dir()+"/SKILL.md", fs.ErrNotExist)
	}
	doc, err := readDocument(fsys, main)
	if err != nil {
		return "", nil, err
	}
	if files, err = s.files(fsys); err != nil {
		return "", nil, err
	}
	return doc.body, slices.DeleteFunc(files, func(f string) bool { return f == path.Base(main) }), nil
}

// File returns one text file from the skill's folder, and from nowhere else.
func (s Skill) File(fsys fs.FS, name string) (string, error) {
	files, err := s.files(fsys)
	if err != nil {
		return "", err
	}
	if !slices.Contains(files, path.Clean(name)) {
		const most = 50
		if len(files) > most {
			files = append(files[:most], "…")
		}
		return "", fault.New(fault.Validation, "the skill %q has no file %q", s.Name, name).
			WithHint("ask for one of %s", strings.Join(files, ", "))
	}
	return readText(fsys, path.Join(s.dir(), name))
}

// IsText reports whether File can read one of the files that Body lists.
func (s Skill) IsText(fsys fs.FS, name string) bool {
	_, err := readText(fsys, path.Join(s.dir(), name))
	return err == nil
}

// files lists the plain files in the folder. A stored package has no links.
func (s Skill) files(fsys fs.FS) ([]string, error) {
	dir := s.dir()
	var files []string
	err := fs.WalkDir(fsys, dir, func(p string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return unreadable(p, err)
		case hidden(entry.Name()) && entry.IsDir():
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
