package bundle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/trestle-run/trestle/internal/definition"
	"github.com/trestle-run/trestle/internal/descriptor"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/pack"
	"github.com/trestle-run/trestle/sdk"
)

const describeTimeout = time.Minute

// description is what an entry says of itself when it is loaded.
type description struct {
	// Definition is absent if the entry is a program.
	Definition      json.RawMessage
	Files, Warnings []string
	Error           *struct{ Message, Hint, Stack string }
}

// load runs the bundle in Node. It gets none of the author's variables, so
// that no secret of theirs ends up in the manifest.
func load(t *tree, code *compiled, node string) (*description, error) {
	dir, err := os.MkdirTemp("", "trestle-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	files := maps.Clone(sdk.Runtime())
	files[pack.BundleFile], files[pack.SourceMapFile], files["describe.mjs"] = code.bundle, code.sourceMap, sdk.Describer()
	for name, data := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, data, 0o600)); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), describeTimeout)
	defer cancel()
	answer := filepath.Join(dir, "description.json")
	cmd := exec.CommandContext(ctx, node, filepath.Join(dir, "describe.mjs"), filepath.Join(dir, pack.BundleFile), answer)
	cmd.Dir, cmd.Env, cmd.WaitDelay = t.root.real, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")}, time.Second
	output, failure := cmd.CombinedOutput()
	text, err := os.ReadFile(answer)
	if err != nil {
		return nil, fault.New(fault.Validation, "the entry could not be loaded to find its definition (%v): %.2000s", failure, bytes.TrimSpace(output)).
			WithHint("building needs Node.js 20 or later, and an entry that loads within %s and does not exit", describeTimeout)
	}
	d := new(description)
	if err := json.Unmarshal(text, d); err != nil || d.Error == nil {
		return d, err
	}
	return nil, fault.New(fault.Validation, "%s%s", d.Error.Message, d.Error.Stack).WithHint("%s", d.Error.Hint)
}

// declare completes a program that has a definition.
func (p *program) declare(d *description) (err error) {
	if p.definition, err = definition.Parse(d.Definition); err != nil {
		return err
	}
	if p.descriptor == nil {
		fields := map[string]any{"slug": p.definition.Slug(), "triggers": []any{map[string]string{"kind": "manual"}}}
		if a := p.definition.Agent; a != nil && a.Description != "" {
			fields["description"] = string([]rune(a.Description)[:min(len([]rune(a.Description)), 500)])
		}
		text, _ := json.Marshal(fields) // It holds only strings.
		if p.descriptor, err = descriptor.Parse("the id of the definition", text); err != nil {
			return err
		}
	}
	if s := p.definition.Sandbox(); s != nil && p.descriptor.Container.Image == "" {
		p.descriptor.Container.Image = s.Image
	}
	p.definitionJSON, p.needs = d.Definition, d.Files
	return p.definition.Unsupported(p.descriptor)
}
