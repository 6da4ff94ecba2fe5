package files

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	// SavedPrefix begins the names of saved results, which lie in the run's temporary directory.
	SavedPrefix = "tool-result-"
	foldAt      = 2000
)

// SaveResult keeps a tool's whole result where read and commands find it, unless
// there is one of that name, and returns its path inside the sandbox.
func SaveResult(env tools.Env, id, text string) (string, error) {
	file, err := env.CreateTemp(SavedPrefix+id+".txt", text)
	if errors.Is(err, fs.ErrExist) {
		return file, nil
	}
	return file, err
}

func isSaved(env tools.Env, name string) bool {
	dir, file := path.Split(name)
	return path.Clean(dir) == env.Cell.Inside().Temp && strings.HasPrefix(file, SavedPrefix)
}

// readSaved is read for a saved result. That is often one line of JSON, so long lines are folded.
func (f *folder) readSaved(ctx context.Context, args readArgs) (tools.Result, error) {
	temp, err := os.OpenRoot(f.env.TempDir)
	if err != nil {
		return tools.Result{}, Cause(err)
	}
	defer temp.Close()
	file, err := (&folder{root: temp}).open(path.Base(args.Path), os.O_RDONLY|syscall.O_NOFOLLOW)
	if err != nil {
		return tools.Result{}, fmt.Errorf("%s cannot be read (%w); make the call that gave it again", args.Path, Cause(err))
	}
	defer file.Close()
	return f.readText(ctx, &folded{from: bufio.NewReader(file)}, args.Path, args)
}

// folded breaks each line after foldAt bytes, between two characters.
type folded struct {
	from   *bufio.Reader
	column int
}

func (f *folded) Read(p []byte) (int, error) {
	for i := range p {
		b, err := f.from.ReadByte()
		if err != nil {
			return i, err
		}
		if f.column++; f.column > foldAt && b != '\n' && utf8.RuneStart(b) {
			_ = f.from.UnreadByte() // It cannot fail after ReadByte.
			b = '\n'
		}
		if p[i] = b; b == '\n' {
			f.column = 0
		}
	}
	return len(p), nil
}
