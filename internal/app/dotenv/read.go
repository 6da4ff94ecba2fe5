// Package dotenv lets the runs on an author's machine use a package's .env.
//
// No value is copied anywhere. A command lends the file, and the services read it when a run
// needs it, for as long as that command lives. A package may be a stranger's, so its file can
// bring in nothing from outside the package: no other file, and no variable of the shell.
package dotenv

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// File is the file's name in a package.
const File = ".env"

const maxBytes = 1 << 20

// Read returns the variables of the package in dir that have a value, or none if it has no file. No error holds a value.
func Read(dir string) (map[string]string, error) {
	raw, err := readFile(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	text, err := textfile.Decode(raw)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text; save it as UTF-8")
	}
	return parse(string(textfile.LF(text)))
}

func readFile(dir string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(File, os.O_RDONLY|syscall.O_NONBLOCK, 0) // Opening a named pipe would wait for its writer.
	if err != nil {
		if _, notLink := root.Readlink(File); notLink == nil {
			return nil, errors.New("it is a link that leads out of the package, or nowhere; put the file itself there")
		}
		return nil, err
	}
	defer file.Close()
	switch info, err := file.Stat(); {
	case err != nil:
		return nil, err
	case info.IsDir(): // Such as a Python environment.
		return nil, fs.ErrNotExist
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a plain file")
	}
	raw, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(raw) > maxBytes {
		return nil, errors.New("it is larger than 1 MiB")
	}
	return raw, err
}
