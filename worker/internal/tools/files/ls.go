package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxListed   = 1000
	maxTopLevel = 30
	// maxListing is the size in bytes after which no further directory is listed.
	maxListing = 200_000
)

// Ls returns the tool ls.
func Ls(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "ls", Effects: tools.Read,
		Description: "List one or more directories (default: the working directory), with file sizes. Up to 1000 entries each.",
		InputSchema: `{"type":"object","properties":{"path":` + tools.StringListSchema + `},"additionalProperties":false}`,
	}, (*folder).ls)
}

type lsArgs struct{ Path tools.StringList }

func (f *folder) ls(_ context.Context, args lsArgs) (tools.Result, error) {
	names := orHere(args.Path)
	var sections []string
	var failures []error
	total, size, truncated := 0, 0, false
	for _, name := range names {
		if size > maxListing {
			sections, truncated = append(sections, fmt.Sprintf("[Stopped before %s. List fewer directories at once.]", name)), true
			break
		}
		rows, n, err := f.list(name)
		if err != nil {
			err = f.explain(name, err)
			failures, sections = append(failures, err), append(sections, "[Error: "+tools.ErrorText(f.env.Redactor, err)+"]")
			continue
		}
		if len(names) > 1 {
			rows = append([]string{name + ":"}, rows...)
		}
		section := strings.Join(rows, "\n")
		sections = append(sections, section)
		total, size, truncated = total+n, size+len(section), truncated || n > maxListed
	}
	if len(failures) == len(names) {
		return tools.Result{}, errors.Join(failures...)
	}
	return tools.Result{
		Text: strings.Join(sections, "\n\n"), Kind: tools.KindFileList,
		Summary:  fmt.Sprintf("%s (%s)", strings.Join(names, ", "), tools.Count(total, "entry", "entries")),
		DataJSON: tools.ToJSON(tools.Data{"count": total, "truncated": truncated}),
	}, nil
}

func (f *folder) list(name string) (rows []string, n int, err error) {
	resolved, info, err := f.stat(name)
	if err != nil {
		return nil, 0, err
	}
	if !info.IsDir() {
		return []string{f.describe(resolved)}, 1, nil
	}
	entries, err := f.entries(resolved)
	for _, entry := range entries[:min(len(entries), maxListed)] {
		rows = append(rows, f.describe(path.Join(resolved, entry.Name())))
	}
	if len(entries) == 0 {
		rows = append(rows, "[The directory is empty.]")
	} else if len(entries) > maxListed {
		rows = append(rows, fmt.Sprintf("[%d more not shown. Use glob to narrow down.]", len(entries)-maxListed))
	}
	return rows, len(entries), err
}

func (f *folder) describe(resolved string) string {
	name := tools.OneRow(path.Base(resolved))
	switch info, err := f.root.Lstat(resolved); {
	case err != nil:
		return name
	case info.IsDir():
		return name + "/"
	case info.Mode().IsRegular():
		return fmt.Sprintf("%s (%s)", name, tools.Count(int(info.Size()), "byte", "bytes"))
	case info.Mode()&fs.ModeSymlink != 0:
		target, _ := f.root.Readlink(resolved)
		return name + " -> " + tools.Shorten(tools.OneRow(f.env.Redactor.String(target)), 300)
	}
	return name + " (not a regular file)"
}

// TopLevel returns the first 30 names in the agent's working directory,
// masked, with a slash after each directory; none if it cannot be read.
func TopLevel(env tools.Env) []string {
	f, err := openFolder(env)
	if err != nil {
		return nil
	}
	defer f.root.Close()
	entries, _ := f.entries(".")
	var names []string
	for _, entry := range entries[:min(len(entries), maxTopLevel)] {
		name := tools.OneRow(tools.Clean(env.Redactor.String(entry.Name())))
		if entry.IsDir() {
			name += "/"
		}
		names = append(names, name)
	}
	return names
}
