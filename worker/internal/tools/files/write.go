package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Write returns the tool write.
func Write(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "write", Effects: tools.Idempotent, StaysInRun: true,
		Description: "Create a file, with its directories, or replace all of its content. To change part of a file, use edit.",
		InputSchema: `{"type":"object","properties":{
			"path":{"type":"string","minLength":1},
			"content":{"type":"string"}
		},"required":["path","content"],"additionalProperties":false}`,
	}, (*folder).write)
}

type writeArgs struct{ Path, Content string }

func (f *folder) write(_ context.Context, args writeArgs) (_ tools.Result, err error) {
	defer func() {
		if err != nil {
			err = f.explain(args.Path, err)
		}
	}()
	resolved, err := f.resolve(args.Path)
	switch {
	case err != nil:
		return tools.Result{}, err
	case strings.HasSuffix(args.Path, "/"):
		return tools.Result{}, errDirectory
	case len(args.Content) > maxFile:
		return tools.Result{}, errTooBig
	}
	lock := f.lock(resolved)
	lock.Lock()
	defer lock.Unlock()

	markers := f.env.Redactor.Markers(args.Content)
	raw, err := f.load(resolved)
	created := errors.Is(err, fs.ErrNotExist)
	// A file too big to load can be replaced, unless it must be checked for secrets.
	unseen := errors.Is(err, errTooBig) && len(markers) == 0
	if err != nil && !created && !unseen {
		return tools.Result{}, err
	}
	before, err := textfile.Decode(raw)
	if err != nil {
		return tools.Result{}, err
	}
	if err := protectSecrets(f.env.Redactor, string(before), markers); err != nil {
		return tools.Result{}, err
	}
	if err := checkEncoding(before, args.Content); err != nil {
		return tools.Result{}, err
	}
	content := []byte(args.Content)
	if isUTF16(raw) && !tools.IsBinary(before) {
		if content, err = encodeLike(raw, content); err != nil {
			return tools.Result{}, err
		}
	}
	if unseen || tools.IsBinary(before) {
		before = []byte("[The earlier content is not shown.]\n")
	}
	if err := f.root.MkdirAll(path.Dir(resolved), 0o777); err != nil {
		return tools.Result{}, err
	}
	if err := f.store(resolved, content); err != nil {
		return tools.Result{}, err
	}
	result := f.changed(resolved, string(before), args.Content, created)
	result.Text = fmt.Sprintf("Wrote %s to %s.", tools.Count(len(content), "byte", "bytes"), resolved)
	return result, nil
}
