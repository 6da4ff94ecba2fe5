package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/files/patch"
)

// KindPatch is the kind of apply_patch's results: files, each with the keys of KindFileEdit.
const KindPatch = "patch"

// ApplyPatch returns the tool apply_patch.
func ApplyPatch(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "apply_patch", StaysInRun: true,
		Description: "Change several files at once, all or none. Between the lines \"*** Begin Patch\" and \"*** End Patch\" put sections: " +
			"\"*** Add File: PATH\" with + lines; \"*** Delete File: PATH\"; or \"*** Update File: PATH\", perhaps \"*** Move to: PATH\", " +
			"and hunks that each start with @@ and have lines starting with a space, - or +. A hunk must match one place.",
		InputSchema: `{"type":"object","properties":{"patch":{"type":"string"}},"required":["patch"],"additionalProperties":false}`,
	}, (*folder).applyPatch)
}

// revision is one file's change, ready to be made. Nil content means no file.
type revision struct {
	path          string
	before, after []byte
	mode          fs.FileMode
}

func (f *folder) applyPatch(ctx context.Context, args struct{ Patch string }) (tools.Result, error) {
	files, err := patch.Parse(args.Patch)
	if err != nil {
		return tools.Result{}, err
	}
	for i := range f.env.Locks { // All of them, in order, so that two patches cannot deadlock.
		f.env.Locks[i].Lock()
		defer f.env.Locks[i].Unlock()
	}
	var plan []*revision
	for _, file := range files {
		if plan, err = f.plan(ctx, plan, file); err != nil {
			return tools.Result{}, fmt.Errorf("no file was changed: %w", f.explain(file.Path, err))
		}
	}
	for i, r := range plan {
		if err := f.put(r.path, r.after, r.mode); err != nil {
			for _, made := range slices.Backward(plan[:i+1]) {
				_ = f.put(made.path, made.before, made.mode) // There is nothing better to try.
			}
			return tools.Result{}, fmt.Errorf("the patch was undone: %w", f.explain(r.path, err))
		}
	}
	return f.patched(plan), nil
}

// revise finds a file in the plan, or adds it as it is now.
func (f *folder) revise(plan []*revision, name string) ([]*revision, *revision, error) {
	resolved, err := f.resolve(name)
	if err != nil {
		return nil, nil, err
	}
	size := 0
	for _, r := range plan {
		if size += len(r.before); r.path == resolved {
			return plan, r, nil
		}
	}
	if size > 4*maxFile {
		return nil, nil, errors.New("the patch's files are over 64 MiB; split it")
	}
	r := &revision{path: resolved}
	if raw, err := f.load(resolved); err == nil {
		r.before, r.after = raw, raw
		if info, err := f.root.Stat(resolved); err == nil {
			r.mode = info.Mode().Perm()
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	return append(plan, r), r, nil
}

func (f *folder) plan(ctx context.Context, plan []*revision, file patch.File) ([]*revision, error) {
	plan, r, err := f.revise(plan, file.Path)
	switch {
	case err != nil:
		return nil, err
	case file.Action == patch.Add && r.after != nil:
		return nil, errors.New("it exists already; use Update File")
	case file.Action != patch.Add && r.after == nil:
		return nil, fs.ErrNotExist
	case (file.Action == patch.Delete || file.MoveTo != "") && f.isLink(file.Path):
		return nil, errors.New("it is a link; move or remove it with a command")
	case file.Action == patch.Delete:
		r.after = nil
		return plan, nil
	case file.Action == patch.Add:
		r.after = append([]byte{}, file.Added()...)
		return plan, protectSecrets(f.env.Redactor, string(r.before), f.env.Redactor.Markers(file.Added()))
	}
	if r.after, err = f.update(ctx, r.after, file); err != nil || file.MoveTo == "" {
		return plan, err
	}
	plan, to, err := f.revise(plan, file.MoveTo)
	if err == nil && to != r && to.after != nil {
		err = errors.New("it exists already")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot move it to %s: %s", file.MoveTo, Cause(err).Error())
	}
	moved := r.after
	r.after = nil
	to.after, to.mode = moved, r.mode
	return plan, nil
}

func (f *folder) isLink(name string) bool {
	dir, err := f.resolve(path.Dir(name))
	if err == nil {
		_, err = f.root.Readlink(path.Join(dir, path.Base(name)))
	}
	return err == nil
}

func (f *folder) update(ctx context.Context, raw []byte, file patch.File) ([]byte, error) {
	if len(file.Hunks) == 0 {
		return raw, nil
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return nil, err
	}
	if again, err := encodeLike(raw, text); tools.IsBinary(text) || err != nil || !bytes.Equal(again, raw) {
		return nil, errBinary
	}
	if err := checkEncoding(text, file.Added()); err != nil {
		return nil, err
	}
	r := f.env.Redactor
	if err := protectSecrets(r, string(text), r.Markers(file.Added()+file.Context())); err != nil {
		return nil, err
	}
	after, err := file.Apply(ctx, string(text))
	if err != nil {
		return nil, err
	}
	if len(after) > maxFile {
		return nil, errTooBig
	}
	return encodeLike(raw, append([]byte{}, after...))
}

func (f *folder) put(resolved string, content []byte, mode fs.FileMode) error {
	if content == nil {
		if err := f.root.Remove(resolved); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := f.root.MkdirAll(path.Dir(resolved), 0o777); err != nil {
		return err
	}
	if err := f.store(resolved, content); err != nil || mode == 0 {
		return err
	}
	return f.root.Chmod(resolved, mode)
}

func (f *folder) patched(plan []*revision) tools.Result {
	var summaries, details []string
	room := tools.MaxEventChars
	for _, r := range plan {
		text := func(raw []byte) string {
			decoded, _ := textfile.Decode(raw) // For display only.
			if tools.IsBinary(decoded) {
				return "[Not text.]\n"
			}
			return string(decoded)
		}
		one := f.changed(r.path, text(r.before), text(r.after), r.before == nil)
		if r.after == nil {
			one.Summary = r.path + " (deleted)"
		}
		if summaries, room = append(summaries, one.Summary), room-len(one.DataJSON); room > 0 || len(details) == 0 {
			details = append(details, one.DataJSON)
		}
	}
	return tools.Result{
		Text: "Applied:\n" + strings.Join(summaries, "\n"), Kind: KindPatch, Summary: strings.Join(summaries, ", "),
		DataJSON: `{"files":[` + strings.Join(details, ",") + `]}`,
	}
}
