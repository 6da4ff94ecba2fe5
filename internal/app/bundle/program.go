package bundle

import (
	"encoding/json"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// A program is a descriptor and the entry that it goes with.
type program struct {
	descriptor     *descriptor.Descriptor // nil until a definition supplies it
	descriptorFile string                 // "" for the meta form
	entry          string
	// A declarative one also has these.
	definition     *definition.Definition
	definitionJSON json.RawMessage
}

var defaultEntries = []string{
	"src/index.ts", "src/index.tsx", "src/index.mts", "src/index.js", "src/index.mjs",
	"index.ts", "index.tsx", "index.mts", "index.js", "index.mjs",
	"main.py",
}

func (t *tree) findProgram() (program, error) {
	names, err := t.rootFiles("workflow.jsonc", "workflow.json")
	if err != nil {
		return program{}, err
	}
	if len(names) > 1 {
		return program{}, fault.New(fault.Validation, "the package has both %s", strings.Join(names, " and ")).WithHint("keep one")
	}
	if len(names) == 0 {
		return t.findMeta()
	}
	p := program{descriptorFile: names[0]}
	raw, err := t.read(p.descriptorFile)
	if err != nil {
		return program{}, err
	}
	if p.descriptor, err = descriptor.Parse(p.descriptorFile, raw); err != nil {
		return program{}, err
	}
	if p.entry, err = t.findEntry(p.descriptor.Entry); err == nil && p.entry == "" {
		err = fault.New(fault.Validation, "the package has no entry: it needs src/index or index, ending in .ts, .tsx, .mts, .js or .mjs").
			WithHint(`create src/index.ts, or set "entry" in %s`, p.descriptorFile)
	}
	return p, err
}

func (t *tree) noDescriptor() error {
	return fault.New(fault.Validation, "%s has no workflow.jsonc, and no entry with `export const meta` or a definition", t.root.real).
		WithHint(`add a workflow.jsonc such as {"slug": "my-workflow", "triggers": [{"kind": "manual"}]}, or start with ` + "`trestle init`")
}

func (t *tree) findMeta() (program, error) {
	entry, err := t.findEntry("")
	if err != nil {
		return program{}, err
	}
	if entry == "" {
		return program{}, t.noDescriptor()
	}
	source, err := t.read(entry)
	if err != nil {
		return program{}, err
	}
	d, found, err := descriptor.ParseMeta(entry, source)
	switch {
	case err != nil:
		return program{}, err
	case !found:
		return program{entry: entry}, nil
	case d.Entry != "" && d.Entry != entry:
		return program{}, fault.New(fault.Validation, "%s: meta.entry is %q, but the file that exports meta is the entry", entry, d.Entry).
			WithHint("remove entry, or move meta to a workflow.jsonc")
	}
	return program{descriptor: d, entry: entry}, nil
}

// findEntry checks the entry that the descriptor names, or else returns the
// first default one that exists, if any.
func (t *tree) findEntry(entry string) (string, error) {
	if entry == "" {
		i := slices.IndexFunc(defaultEntries, t.exists)
		if i < 0 {
			return "", nil
		}
		entry = defaultEntries[i]
	}
	if language, ok := map[string]string{".py": "Python", ".go": "Go"}[path.Ext(entry)]; ok {
		return "", fault.New(fault.Unsupported, "%s: %s programs are not supported yet", entry, language).
			WithHint("write src/index.ts, which can start %s through shell()", language)
	}
	if !t.exists(entry) {
		return "", fault.New(fault.Validation, "the entry %s does not exist", entry).WithHint(`create it, or correct "entry" in the descriptor`)
	}
	it := t.find(entry)
	if it.isDir {
		return "", fault.New(fault.Validation, "the entry %s is a directory", entry).WithHint(`set "entry" to a file`)
	}
	return entry, it.err
}
