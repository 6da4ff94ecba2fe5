package bundle

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// addonLoaders are the npm packages that find a compiled addon at run time.
var addonLoaders = []string{"bindings", "node-gyp-build", "node-gyp-build-optional-packages", "node-pre-gyp", "@mapbox/node-pre-gyp"}

// dependencyDir returns the directory of the npm package that holds file, or "".
func dependencyDir(file string) string {
	const marker = "/node_modules/"
	i := strings.LastIndex("/"+file, marker)
	if i < 0 {
		return ""
	}
	start := i + len(marker) - 1
	parts := strings.SplitN(file[start:], "/", 3)
	if strings.HasPrefix(parts[0], "@") && len(parts) > 1 {
		return file[:start] + parts[0] + "/" + parts[1]
	}
	return file[:start] + parts[0]
}

// dependencyName returns the name of the npm package that holds file, or "".
func dependencyName(file string) string {
	dir := dependencyDir(file)
	if dir == "" {
		return ""
	}
	return dir[strings.LastIndex(dir, "node_modules/")+len("node_modules/"):]
}

func nativeAddon(owner, evidence string) *fault.Error {
	return fault.New(fault.Unsupported, "%s loads a native addon (%s), which cannot be bundled", owner, evidence).
		WithHint("use a pure JavaScript package, or run a program through shell()")
}

// addonPlugin refuses an import of a compiled addon.
func addonPlugin() api.Plugin {
	return api.Plugin{Name: "addons", Setup: func(build api.PluginBuild) {
		build.OnLoad(api.OnLoadOptions{Filter: `\.node$`}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			file := filepath.ToSlash(args.Path)
			return api.OnLoadResult{}, nativeAddon(cmp.Or(dependencyName(file), "the program"), path.Base(file))
		})
	}}
}

var (
	ownLocation = regexp.MustCompile(`__trestle_(?:dirname|filename)|__require\.resolve\(|import\.meta\.(?:url|dirname|filename)`)
	makeRequire = regexp.MustCompile(`createRequire\w*\)?\((?:import\.meta\.url|__trestle_filename)\)`)
	addonPath   = regexp.MustCompile("\\.node[\"'`]")
)

// checkDependencies finds the dependencies that need more than their
// JavaScript. It reads the bundle, so that code which was dropped does not count.
func checkDependencies(root string, meta metafile, bundle []byte) (warnings []string, err error) {
	for _, input := range slices.Sorted(maps.Keys(meta.Inputs)) {
		for _, imported := range meta.Inputs[input].Imports {
			owner, loader := dependencyName(input), dependencyName(imported.Path)
			if slices.Contains(addonLoaders, loader) && !slices.Contains(addonLoaders, owner) {
				return nil, nativeAddon(cmp.Or(owner, input), "through "+loader)
			}
		}
	}
	var file string // esbuild starts each file's code with a comment that names it
	warned, searched := map[string]bool{}, map[string]bool{}
	for line := range bytes.Lines(bundle) {
		if name, ok := bytes.CutPrefix(line, []byte("// ")); ok {
			if _, isInput := meta.Inputs[string(bytes.TrimSpace(name))]; isInput {
				file = string(bytes.TrimSpace(name))
			}
			continue
		}
		dir := dependencyDir(file)
		if dir == "" {
			continue
		}
		computesAddon := bytes.Contains(line, []byte(".node")) && addonPath.Match(line)
		if computesAddon && !searched[dir] {
			searched[dir] = true
			if addon := findAddon(filepath.Join(root, dir)); addon != "" {
				return nil, nativeAddon(dependencyName(file), addon)
			}
		}
		if !warned[dir] && usesOwnLocation(line) {
			warned[dir] = true
			warnings = append(warnings, fmt.Sprintf("the dependency %s may read files beside its own code (%s uses __dirname, import.meta.url or the like), "+
				"but only its JavaScript is bundled; if a run fails on a missing file, use another package", dependencyName(file), file))
		}
	}
	return warnings, nil
}

func usesOwnLocation(line []byte) bool {
	if !bytes.Contains(line, []byte("__")) && !bytes.Contains(line, []byte("import.meta")) {
		return false // most lines, and far cheaper than the patterns
	}
	return ownLocation.Match(makeRequire.ReplaceAll(line, nil))
}

// findAddon returns a file in dir that is an addon or builds one, or "".
func findAddon(dir string) (found string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "node_modules":
			return fs.SkipDir
		case !entry.IsDir() && (path.Ext(name) == ".node" || entry.Name() == "binding.gyp"):
			found = name
			return fs.SkipAll
		}
		return nil
	})
	return found
}
