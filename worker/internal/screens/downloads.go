package screens

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"unicode"
)

const (
	downloadDir = "downloads"
	// maxNameBytes leaves room for a number, in the 255 that file systems allow.
	maxNameBytes = 200
)

// save puts a download in the workspace. It replaces no file, and leaves no part of one.
func (s *Session) save(name string, size int64, body io.Reader) (string, error) {
	s.saving.RLock()
	defer s.saving.RUnlock()
	root := s.all.Workspace
	if err := cmp.Or(s.Err(), root.MkdirAll(downloadDir, 0o755)); err != nil {
		return "", err
	}
	stem, extension := fileName(name)
	for n, suffix := 1, ""; ; n++ {
		saved := path.Join(downloadDir, stem+suffix+extension)
		file, err := root.OpenFile(saved, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if errors.Is(err, fs.ErrExist) {
			suffix = fmt.Sprintf(" (%d)", n)
			continue
		} else if err != nil {
			return "", err
		}
		_, err = io.CopyN(file, body, size)
		if err = cmp.Or(err, file.Close()); err != nil {
			_ = root.Remove(saved)
		}
		return saved, err
	}
}

// fileName makes one plain name of what a site suggested.
func fileName(name string) (stem, extension string) {
	name = strings.TrimLeft(strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || unicode.IsControl(r) {
			return '_'
		}
		return r
	}, name), ". ")
	if extension = path.Ext(name); len(extension) > 20 {
		extension = ""
	}
	stem = strings.TrimSuffix(name, extension)
	return cmp.Or(strings.ToValidUTF8(stem[:min(len(stem), maxNameBytes)], ""), "download"), extension
}
