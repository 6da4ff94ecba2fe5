package bundle

import (
	"bytes"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/app/bundle/names"
	"github.com/trestle-run/trestle/internal/app/bundle/npm"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// prelude gives CommonJS code what an ES module lacks. esbuild keeps the name
// "require" free, and rewrites the other two only where nothing declares them.
const prelude = `import { createRequire as __trestle_createRequire } from "node:module";
import { fileURLToPath as __trestle_toPath } from "node:url";
const require = __trestle_createRequire(import.meta.url);
const __trestle_filename = __trestle_toPath(import.meta.url);
const __trestle_dirname = __trestle_filename.slice(0, -"/` + archive.BundleFile + `".length);`

type compiled struct {
	bundle, sourceMap []byte
	hasDefault        bool
	exportsSchema     bool      // it exports an inputSchema or an outputSchema
	declares          bool      // it imports the declarative API
	sources           []string  // the bundled files that lie in the package
	whole             *npm.Tree // the dependencies that are not bundled; nil if there are none
	warnings          []string
}

func compile(t *tree, p program, opts Options) (*compiled, error) {
	root, entry := t.root.real, p.entry
	beside := map[string][]byte{}
	listed, _ := t.collect(p, nil) // Build reports its error, after those in the code.
	for _, f := range listed {
		beside[f.Path] = f.Data
	}
	built, err := npm.Build(api.BuildOptions{
		AbsWorkingDir:     root,
		EntryPoints:       []string{"./" + entry},
		Outfile:           archive.BundleFile,
		Bundle:            true,
		Format:            api.FormatESModule,
		Platform:          api.PlatformNode,
		Engines:           []api.Engine{{Name: api.EngineNode, Version: "20"}},
		ResolveExtensions: []string{".tsx", ".ts", ".jsx", ".js", ".mts", ".mjs", ".cjs", ".json", ".node"},
		Sourcemap:         api.SourceMapExternal,
		SourcesContent:    api.SourcesContentExclude,
		Banner:            map[string]string{"js": prelude},
		Define:            map[string]string{"__dirname": "__trestle_dirname", "__filename": "__trestle_filename"},
		LogLevel:          api.LogLevelSilent,
		Plugins:           []api.Plugin{sdkPlugin(opts.SDKExports), addonPlugin(), utf16Plugin()},
	}, npm.Options{Beside: beside, Run: opts.Cache.build})
	if err != nil {
		return nil, err
	}
	if len(built.Errors) > 0 {
		return nil, buildError(built.Errors)
	}
	meta := built.Meta
	exports := meta.Outputs[archive.BundleFile].Exports
	out := &compiled{hasDefault: slices.Contains(exports, "default"), whole: built.Whole}
	out.exportsSchema = slices.Contains(exports, "inputSchema") || slices.Contains(exports, "outputSchema")
	_, out.declares = meta.Inputs[sdkNamespace+":"+sdk.DefineName]
	for _, file := range names.Restore(built.OutputFiles) {
		switch filepath.Base(file.Path) {
		case archive.BundleFile:
			out.bundle = file.Contents
		case archive.SourceMapFile:
			out.sourceMap = file.Contents
		}
	}
	for _, input := range slices.Sorted(maps.Keys(meta.Inputs)) {
		if path.Ext(input) == ".css" {
			return nil, fault.New(fault.Validation, "%s is imported, but Node cannot run a style sheet", input).
				WithHint(`ship it through "files" and read it at run time`)
		}
		if filepath.IsLocal(input) && npm.DependencyDir(input) == "" && t.exists(input) {
			out.sources = append(out.sources, input)
		}
	}
	if err := checkLinkedImports(t, meta, out.sources); err != nil {
		return nil, err
	}
	for _, warning := range built.Warnings {
		if warning.Location == nil || npm.DependencyDir(warning.Location.File) == "" {
			out.warnings = append(out.warnings, describe(warning))
		}
	}
	out.warnings = append(out.warnings, built.Notes...)
	return out, nil
}

// addonPlugin refuses to bundle a compiled addon. A dependency that imports one is then kept whole.
func addonPlugin() api.Plugin {
	return api.Plugin{Name: "addons", Setup: func(build api.PluginBuild) {
		build.OnLoad(api.OnLoadOptions{Filter: `\.node$`}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			return api.OnLoadResult{}, fault.New(fault.Validation, "%s is compiled for one kind of machine", filepath.Base(args.Path)).
				WithHint("move its sources and binding.gyp to a package of their own, and depend on that with `npm install ./DIR`")
		})
	}}
}

// checkLinkedImports refuses an import that names a file of the package but,
// through a symbolic link, got one from outside. esbuild reports only the target.
func checkLinkedImports(t *tree, meta npm.Metafile, sources []string) error {
	for _, source := range sources {
		for _, imported := range meta.Inputs[source].Imports {
			named := path.Join(path.Dir(source), imported.Original)
			if !strings.HasPrefix(imported.Original, ".") || !strings.HasPrefix(imported.Path, "../") || archive.Excluded(named) {
				continue
			}
			stem := strings.TrimSuffix(named, path.Ext(named))
			ext := path.Ext(imported.Path)
			for _, name := range []string{named, named + ext, stem + ext, named + "/index" + ext} {
				if it := t.find(name); t.exists(name) && it.err != nil {
					return it.err
				}
			}
		}
	}
	return nil
}

// utf16Plugin decodes sources that were saved as UTF-16, which esbuild cannot read.
func utf16Plugin() api.Plugin {
	return api.Plugin{Name: "utf-16", Setup: func(build api.PluginBuild) {
		build.OnLoad(api.OnLoadOptions{Filter: `\.([cm]?[jt]sx?|json)$`, Namespace: "file"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			if npm.DependencyDir(filepath.ToSlash(args.Path)) != "" || len(args.With) > 0 && args.With["type"] != "json" {
				return api.OnLoadResult{}, nil
			}
			raw, err := os.ReadFile(args.Path)
			if err != nil {
				return api.OnLoadResult{}, err
			}
			text, err := textfile.Decode(raw)
			if err != nil || bytes.Equal(text, raw) {
				return api.OnLoadResult{}, err
			}
			contents := string(text)
			return api.OnLoadResult{Contents: &contents, Loader: api.LoaderDefault}, nil
		})
	}}
}
