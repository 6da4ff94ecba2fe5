// Package npm decides which of a workflow's dependencies are bundled, and prepares the others for a worker.
//
// A dependency is bundled unless it may notice: see needs.go. One that may is kept whole, as is all that it
// depends on, and the bundle loads those from a node_modules beside it. So no module exists twice.
// Whole packages ship as they are installed, but for native code, which a worker fetches by the lockfile.
package npm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/evanw/esbuild/pkg/api"
)

// Metafile is the part of esbuild's account of a build that is used. Its paths are relative to the workflow.
type Metafile struct {
	Inputs map[string]struct {
		Imports []importOf
		Format  string
	}
	Outputs map[string]struct{ Exports []string }
}

type importOf struct{ Path, Original string }

// Options says how a bundle will run.
type Options struct {
	// InPlace has the bundle load whole packages from where they are installed on this machine.
	InPlace bool
	// Beside holds the files that ship beside the bundle, by path. What their code imports is kept whole.
	Beside map[string][]byte
	// Run is api.Build, or stands in for it.
	Run func(api.BuildOptions) api.BuildResult
}

// Built is a bundle, and the packages that it leaves whole. If it has Errors, only its BuildResult is set.
type Built struct {
	api.BuildResult
	Meta Metafile
	// Whole is nil if every dependency is bundled.
	Whole *Tree
	// Notes are warnings for the author.
	Notes []string
}

// lastFindings holds the findings of each workflow's last build in this process. A rebuild
// that loads the same packages starts from them, and so does not compile those only to leave them out.
var lastFindings sync.Map

// Build runs esbuild as often as it takes to find all that must be kept whole, which is once if there is none.
// The options must rename __dirname and __filename, and any import.meta.url, to names that start with __trestle_.
func Build(options api.BuildOptions, opts Options) (*Built, error) {
	options.Metafile = true
	d := newDisk(options.AbsWorkingDir)
	key := fmt.Sprint(d.root, options.EntryPoints, options.EntryPointsAdvanced)
	if last, ok := lastFindings.LoadAndDelete(key); ok {
		found := last.(*findings)
		loaded := found.loaded
		built, again, err := found.compile(d, options, opts)
		if err == nil && !again && (len(built.Errors) > 0 || found.loaded == loaded) {
			lastFindings.Store(key, found)
			return built, nil
		}
	}
	found := newFindings()
	for {
		built, again, err := found.compile(d, options, opts)
		if err != nil {
			return nil, err
		}
		if again {
			continue
		}
		if built.Whole != nil {
			lastFindings.Store(key, found)
		}
		return built, nil
	}
}

// compile builds with what is known to be whole. again says that it has found more.
func (f *findings) compile(d *disk, options api.BuildOptions, opts Options) (built *Built, again bool, err error) {
	tree, err := f.tree(d)
	if err != nil {
		return nil, false, err
	}
	loader := &externals{tree: tree, found: f, inPlace: opts.InPlace, used: map[string]bool{}}
	if tree != nil {
		loader.configure(&options)
	}
	built = &Built{BuildResult: opts.Run(options)}
	if len(built.Errors) > 0 {
		return built, f.readErrors(d, tree, built.Errors), nil
	}
	if err := json.Unmarshal([]byte(built.Metafile), &built.Meta); err != nil {
		return nil, false, fmt.Errorf("read esbuild's metafile: %w", err)
	}
	known := len(f.reasons)
	f.readImports(d, built.Meta)
	// This holds the bundled code of each package, by its directory, and the workflow's own under "".
	code := map[string][]byte{}
	for _, file := range built.OutputFiles {
		if strings.HasSuffix(file.Path, ".mjs") {
			split(file.Contents, built.Meta, func(input string, part []byte) {
				owner := f.owner(d, input)
				code[owner] = append(code[owner], part...)
			})
			if tree != nil && !f.hoists && bytes.Contains(file.Contents, []byte(lazyAsyncModule)) {
				f.hoists, again = true, true
			}
		}
	}
	built.Notes = f.readCode(d, code)
	if tree != nil {
		built.Notes = append(built.Notes, tree.notes...)
	}
	named := f.readNames(d, built.Meta, code, opts.Beside)
	// One that is whole already, as another's dependency, changes nothing.
	if len(f.reasons) > known {
		for dir := range f.reasons {
			again = again || tree == nil || tree.byDir[dir] == nil
		}
	}
	built.Whole, f.loaded = tree, fmt.Sprint(slices.Sorted(maps.Keys(loader.used)), named)
	return built, again, nil
}

// split visits each input's code in a bundle. esbuild starts each part with a comment that names the input.
func split(bundle []byte, meta Metafile, visit func(input string, code []byte)) {
	input := ""
	for part := range bytes.SplitSeq(bundle, []byte("\n// ")) {
		line, rest, _ := bytes.Cut(part, []byte("\n"))
		if _, isInput := meta.Inputs[string(line)]; isInput {
			input = string(line)
		}
		if input != "" && !isStandIn(input) && !strings.HasSuffix(input, ".json") {
			rest, _, _ = bytes.Cut(rest, []byte("\n//# sourceMappingURL="))
			visit(input, rest)
		}
	}
}
