package npm

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/evanw/esbuild/pkg/api"
)

// The modules that stand in for a whole package's file. Their path is that by which the bundle loads the file.
//
// Node would refuse a named import of CommonJS that it cannot detect, and would load every ES module before the bundle's
// first line. Through these, imports mean what they do of a bundled package, and run in the order that they are written in.
const (
	commonJS  = "whole-commonjs"
	esModule  = "whole-module"
	esLoad    = "whole-load"
	esExports = "whole-exports"
)

// endMark follows a stand-in's path, so that esbuild does not take its kind from the file's extension.
const endMark = "#"

// lazyAsyncModule is how esbuild starts a module that loads on demand and awaits. A cycle of those would wait for itself.
const lazyAsyncModule = "__esm({\n  async "

// externals is the esbuild plugin that leaves whole packages out of a bundle.
type externals struct {
	tree    *Tree
	found   *findings
	inPlace bool

	mu   sync.Mutex
	used map[string]bool
}

// resolving marks the plugin's own question to esbuild.
type resolving struct{}

func (e *externals) configure(options *api.BuildOptions) {
	// Naming any condition drops "module", which Node does not know.
	options.Conditions = []string{"node-addons"}
	options.Banner = maps.Clone(options.Banner)
	options.Banner["js"] += "\nconst __trestle_whole = {};"
	options.Plugins = append(slices.Clone(options.Plugins), api.Plugin{Name: "whole", Setup: func(build api.PluginBuild) {
		build.OnResolve(api.OnResolveOptions{Filter: `^[^.]|^\.\w|node_modules/`, Namespace: "file"}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
			return e.resolve(build, args), nil
		})
		for _, namespace := range []string{commonJS, esModule, esLoad, esExports} {
			build.OnResolve(api.OnResolveOptions{Filter: ".", Namespace: namespace}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
				if namespace == esModule {
					return api.OnResolveResult{Path: args.Importer, Namespace: args.Path}, nil
				}
				return api.OnResolveResult{Path: args.Path, External: true}, nil
			})
			build.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: namespace}, standIn)
		}
	}})
}

func (e *externals) resolve(build api.PluginBuild, args api.OnResolveArgs) api.OnResolveResult {
	mayBeWhole := e.tree.names[nameOf(args.Path)] || strings.HasPrefix(args.Path, "#") || strings.Contains(args.Path, "node_modules/")
	if !mayBeWhole || args.PluginData == (resolving{}) || args.Kind == api.ResolveJSRequireResolve || len(args.With) > 0 {
		return api.OnResolveResult{}
	}
	file := build.Resolve(args.Path, api.ResolveOptions{Importer: args.Importer, ResolveDir: args.ResolveDir, Kind: args.Kind, PluginData: resolving{}}).Path
	n := e.tree.holder(file)
	if n == nil || !filepath.IsAbs(file) || e.found.bundledOnly[n.installed.dir] != "" || needsCompiler.MatchString(file) {
		return api.OnResolveResult{}
	}
	e.mu.Lock()
	e.used[file+"@"+n.installed.Version] = true
	e.mu.Unlock()
	path := file
	if !e.inPlace {
		path = "./node_modules/" + n.place + strings.TrimPrefix(file, n.installed.dir)
	}
	switch {
	case args.Kind == api.ResolveJSRequireCall:
		return api.OnResolveResult{Path: path, External: true}
	case !e.isModule(file):
		return api.OnResolveResult{Path: path + endMark, Namespace: commonJS}
	}
	path = (&url.URL{Path: path}).EscapedPath()
	if args.Kind == api.ResolveJSDynamicImport || e.found.hoists {
		return api.OnResolveResult{Path: path, External: true}
	}
	return api.OnResolveResult{Path: path + endMark, Namespace: esModule}
}

// isModule reports whether Node takes a file for an ES module.
func (e *externals) isModule(file string) bool {
	if ext := filepath.Ext(file); ext != ".js" {
		return ext == ".mjs"
	}
	for _, dir := range ancestors(filepath.Dir(file)) {
		if exists(filepath.Join(dir, "package.json")) {
			return readPackage(dir).Type == "module" || e.found.modules[file]
		}
	}
	return e.found.modules[file]
}

func standIn(args api.OnLoadArgs) (api.OnLoadResult, error) {
	path, _ := json.Marshal(strings.TrimSuffix(args.Path, endMark)) // A string always encodes.
	var code string
	switch args.Namespace {
	case commonJS:
		code = fmt.Sprintf("module.exports = require(%s);", path)
	case esModule:
		code = fmt.Sprintf("import %q; export * from %q; export default __trestle_whole[%s].default;", esLoad, esExports, path)
	case esLoad:
		code = fmt.Sprintf("__trestle_whole[%s] = await import(%[1]s); export {};", path)
	case esExports:
		code = fmt.Sprintf("module.exports = __trestle_whole[%s];", path)
	}
	return api.OnLoadResult{Contents: &code, Loader: api.LoaderJS}, nil
}

// isStandIn reports whether an input is one of the modules above.
func isStandIn(input string) bool {
	namespace, _, _ := strings.Cut(input, ":")
	return slices.Contains([]string{commonJS, esModule, esLoad, esExports}, namespace)
}
