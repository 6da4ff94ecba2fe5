package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxMemoryFiles = 1000
	// maxMemoryText is the most of one file that reaches the model.
	maxMemoryText = 256 << 10
	// maxMemoryLoad leaves room to mask a secret that the cut would split.
	maxMemoryLoad = 4 * maxMemoryText
	memoryIndex   = "index.md"
)

// Memory is a directory that an agent keeps notes in.
type Memory struct{ env tools.Env }

// OpenMemory checks a memory directory, which is relative to the workspace
// whatever the agent's Cwd, and creates it.
func OpenMemory(env tools.Env, dir string) (*Memory, error) {
	if len(dir) > 1 {
		dir = strings.TrimSuffix(dir, "/")
	}
	refuse := func(why any) error {
		return fault.New(fault.Validation, "memory %q %v", dir, why).WithHint(`name a directory inside the workspace, such as "memory"`)
	}
	if err := descriptor.CheckPath(dir); err != nil {
		return nil, refuse(err)
	}
	if secret, found := env.Redactor.Find(dir); found {
		return nil, refuse("holds the secret " + secret)
	}
	if resolved, err := resolve(env.Root, env.Cell.Inside().Workspace, ".", dir); err != nil || resolved != dir {
		return nil, refuse("leads through a link, and what lies behind a link is not saved")
	}
	if err := env.Root.MkdirAll(dir, 0o777); err != nil {
		return nil, refuse(fmt.Sprint("cannot be created: ", Cause(err)))
	}
	env.Cwd = dir
	return &Memory{env}, nil
}

// Dir is the directory, relative to the workspace.
func (m *Memory) Dir() string { return m.env.Cwd }

// open makes the directory again if a command has removed it.
func (m *Memory) open() (*folder, error) {
	if err := m.env.Root.MkdirAll(m.Dir(), 0o777); err != nil {
		return nil, fmt.Errorf("the memory directory %s: %w", m.Dir(), Cause(err))
	}
	return openFolder(m.env)
}

func memoryTool[Args any](m *Memory, tool tools.Tool, run func(*folder, context.Context, Args) (tools.Result, error)) tools.Tool {
	return tools.Define(m.env.Redactor, tool, func(ctx context.Context, args Args, _ tools.Call) (tools.Result, error) {
		f, err := m.open()
		if err != nil {
			return tools.Result{}, err
		}
		defer f.root.Close()
		result, err := run(f, ctx, args)
		if errors.Is(err, errOutside) {
			err = errors.New("that path leads outside the memory directory; use one relative to it")
		}
		return result, err
	})
}

// Tools returns the tools that reach the directory, and nothing else.
func (m *Memory) Tools() []tools.Tool {
	return []tools.Tool{
		memoryTool(m, tools.Tool{
			Name: "memory_list", Effects: tools.Read, Description: "List the files in your memory, with their sizes.",
			InputSchema: `{"type":"object","properties":{},"additionalProperties":false}`,
		}, func(f *folder, _ context.Context, _ struct{}) (tools.Result, error) {
			text, n := f.listMemory()
			return tools.Result{
				Text: text, Kind: tools.KindFileList, Summary: tools.Count(n, "file", "files"), DataJSON: tools.ToJSON(tools.Data{"count": n, "truncated": n > maxMemoryFiles}),
			}, nil
		}),
		memoryTool(m, tools.Tool{
			Name: "memory_read", Effects: tools.Read, Description: "Read a file in your memory. The path is relative to the memory directory.",
			InputSchema: `{"type":"object","properties":{"path":{"type":"string","minLength":1}},"required":["path"],"additionalProperties":false}`,
		}, func(f *folder, _ context.Context, args struct{ Path string }) (tools.Result, error) {
			text, truncated, err := f.recall(args.Path)
			if errors.Is(err, fs.ErrNotExist) {
				text = fmt.Sprintf("[Your memory has no file %s.]", args.Path)
			} else if err != nil {
				return tools.Result{}, fmt.Errorf("%s: %w", args.Path, Cause(err))
			}
			return tools.Result{Text: text, Kind: tools.KindFileRead, Summary: args.Path, DataJSON: tools.ToJSON(tools.Data{"path": args.Path, "truncated": truncated})}, nil
		}),
		memoryTool(m, tools.Tool{
			Name: "memory_write", Effects: tools.Idempotent, StaysInRun: true,
			Description: "Create a file in your memory, or replace all of its content. The path is relative to the memory directory.",
			InputSchema: `{"type":"object","properties":{
				"path":{"type":"string","minLength":1},
				"content":{"type":"string"}
			},"required":["path","content"],"additionalProperties":false}`,
		}, (*folder).write),
	}
}

// Index describes the directory as it is now: its files, and all of index.md.
func (m *Memory) Index() string {
	f, err := m.open()
	if err != nil {
		return "<memory>\n" + tools.ErrorText(m.env.Redactor, err) + "\n</memory>"
	}
	defer f.root.Close()
	index, _ := f.listMemory()
	if text, _, err := f.recall(memoryIndex); err == nil {
		index += "\n\n" + memoryIndex + " says:\n" + strings.TrimRight(text, "\n")
	}
	// What earlier runs wrote must not pass for more of the prompt.
	return "<memory>\n" + strings.ReplaceAll(tools.Clean(m.env.Redactor.String(index)), "</memory", "&lt;/memory") + "\n</memory>"
}

func (f *folder) listMemory() (text string, files int) {
	var lines []string
	// What cannot be read is left out.
	_ = fs.WalkDir(f.root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				lines = append(lines, fmt.Sprintf("%s (%s)", tools.OneRow(f.env.Redactor.String(name)), tools.Count(int(info.Size()), "byte", "bytes")))
			}
		}
		return nil
	})
	slices.Sort(lines)
	switch files = len(lines); {
	case files == 0:
		return "[Your memory is empty.]", 0
	case files > maxMemoryFiles:
		lines = append(lines[:maxMemoryFiles], fmt.Sprintf("[And %d more.]", files-maxMemoryFiles))
	}
	return strings.Join(lines, "\n"), files
}

func (f *folder) recall(name string) (text string, truncated bool, err error) {
	resolved, err := f.resolve(name)
	if err != nil {
		return "", false, err
	}
	lock := f.lock(resolved)
	lock.RLock()
	defer lock.RUnlock()
	file, err := f.open(resolved, os.O_RDONLY)
	if err != nil {
		return "", false, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxMemoryLoad))
	if err == nil {
		raw, err = textfile.Decode(raw)
	}
	switch text = tools.Clean(f.env.Redactor.String(string(raw))); {
	case err != nil:
		return "", false, err
	case tools.IsBinary(raw):
		return "[The file is not text.]", false, nil
	case text == "":
		return "[The file is empty.]", false, nil
	case len(text) > maxMemoryText:
		return text[:tools.RuneStart(text, maxMemoryText)] + "\n[Cut at 256 KiB.]", true, nil
	}
	return text, false, nil
}
