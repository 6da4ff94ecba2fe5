package prompt

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

const (
	fileName      = "AGENTS.md"
	maxFiles      = 16
	maxFileBytes  = 32 << 10
	maxTotalBytes = 128 << 10
	maxDepth      = 6
	maxDirs       = 10_000
	// maxRead leaves room for text that shrinks when it is decoded and masked.
	maxRead = 8 * maxFileBytes
)

var skipped = []string{"node_modules", "dist", "build", "coverage", "vendor"}

type convention struct{ source, path, text string }

// collector takes files until a limit is reached.
type collector struct {
	redactor *redact.Redactor
	found    []convention
	seen     map[string]bool
	bytes    int
}

// conventions returns the package's AGENTS.md, then the workspace's by path.
// The limits favour those nearest to the top.
func conventions(in Input) []string {
	c := &collector{redactor: in.Redactor, seen: map[string]bool{}}
	c.add(in.Package, fileName, "workflow", fileName)
	own := len(c.found)
	dirs := []string{"."}
	for i := 0; i < len(dirs) && !c.full(); i++ {
		for _, entry := range list(in.Workspace, path.Join(in.Cwd, dirs[i])) {
			switch name := path.Join(dirs[i], entry.Name()); {
			case !entry.IsDir() && entry.Name() == fileName:
				c.add(in.Workspace, path.Join(in.Cwd, name), "workspace", name)
			case !entry.IsDir() || strings.HasPrefix(entry.Name(), ".") || slices.Contains(skipped, entry.Name()):
			case strings.Count(name, "/") < maxDepth && len(dirs) < maxDirs:
				dirs = append(dirs, name)
			}
		}
	}
	// A directory's own file comes before those of its subdirectories.
	slices.SortFunc(c.found[own:], func(a, b convention) int {
		return strings.Compare(strings.TrimSuffix(a.path, fileName), strings.TrimSuffix(b.path, fileName))
	})
	var blocks []string
	for _, file := range c.found {
		blocks = append(blocks, fmt.Sprintf("<%s source=\"%s\" path=\"%s\">\n%s\n</%[1]s>", fileName, file.source,
			oneLine.Replace(in.Redactor.String(file.path)), strings.ReplaceAll(file.text, "</"+fileName, "&lt;/"+fileName)))
	}
	return blocks
}

func (c *collector) full() bool { return len(c.found) >= maxFiles || c.bytes >= maxTotalBytes }

func (c *collector) add(root *os.Root, file, source, shown string) {
	text := c.read(root, file)
	if text == "" || c.seen[text] {
		return
	}
	c.seen[text] = true
	room := min(maxFileBytes, maxTotalBytes-c.bytes)
	c.bytes += min(len(text), room)
	if len(text) > room {
		text = mask.Head(text, room) + "\n[The rest of this file was cut.]"
	}
	c.found = append(c.found, convention{source, shown, text})
}

// read returns a file's masked text, or nothing if it cannot be read.
func (c *collector) read(root *os.Root, name string) string {
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	raw, err := io.ReadAll(io.LimitReader(file, maxRead))
	if err != nil {
		return ""
	}
	decoded, err := textfile.Decode(raw)
	if err != nil {
		return ""
	}
	stream := c.redactor.Stream()
	text := stream.Write(string(decoded))
	if len(raw) < maxRead {
		text += stream.Flush()
	}
	return strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n"))
}

func list(root *os.Root, dir string) []fs.DirEntry {
	file, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	// A directory that was opened in a Root looks up each of its entries, which is slow in a large checkout.
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	plain := os.NewFile(uintptr(fd), file.Name())
	defer plain.Close()
	entries, _ := plain.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}
