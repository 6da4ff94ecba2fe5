package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

// savedPrefix begins the names of saved results, which lie in the run's temporary directory.
const savedPrefix = "tool-result-"

// SaveResult keeps a tool's whole result where read and commands find it, unless
// there is one of that name, and returns its path inside the sandbox.
func SaveResult(env tools.Env, id, text string) (string, error) {
	name := savedPrefix + id + ".txt"
	// O_EXCL follows no link that a command may have left there.
	file, err := os.OpenFile(path.Join(env.TempDir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	} else if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return path.Join(env.Cell.Inside().Temp, name), err
}

// savedName returns the file's name if a path is that of a saved result.
func savedName(env tools.Env, name string) (string, bool) {
	dir, file := path.Split(name)
	return file, path.Clean(dir) == env.Cell.Inside().Temp && strings.HasPrefix(file, savedPrefix)
}
