// Package unittest prepares a package's unit tests for `node --test`, with the
// SDK that the binary carries. So they need no npm install, and no Node that
// reads TypeScript.
package unittest

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/app/bundle/names"
	"github.com/trestle-run/trestle/internal/app/bundle/npm"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// Tests elsewhere are files that the workflow ships and works on.
const pattern = "{src,test}/**/*.test.{ts,tsx,mts,js,mjs}"

// Build bundles each test of the package in root into out, and returns the
// bundles. Both paths are absolute and hold no link.
func Build(root, out string) (bundles []string, err error) {
	tests, err := Find(root, pattern)
	if err != nil {
		return nil, err
	}
	if len(tests) == 0 {
		return nil, fault.New(fault.NotFound, "%s has no tests", root).WithHint("add one as test/NAME.test.ts")
	}
	return Bundle(root, out, "the tests", tests)
}

// Find returns the files of a package that match a pattern, but for dot paths and node_modules.
func Find(root, pattern string) ([]string, error) {
	files, err := doublestar.Glob(os.DirFS(root), pattern, doublestar.WithFilesOnly(), doublestar.WithNoFollow())
	slices.Sort(files)
	return slices.DeleteFunc(files, archive.Excluded), err
}

// Bundle is Build for any of a package's files that run on this machine. what names them in an error.
func Bundle(root, out, what string, files []string) (bundles []string, err error) {
	var entries []api.EntryPoint
	for _, file := range files {
		entries = append(entries, api.EntryPoint{InputPath: "./" + file, OutputPath: file})
		bundles = append(bundles, filepath.Join(out, file+".mjs"))
	}
	// As in a run, every file finds the package's others from the package's root.
	self := filepath.Join(root, archive.BundleFile)
	selfURL := quote((&url.URL{Scheme: "file", Path: self}).String())
	banner := fmt.Sprintf(`const __trestle_url = %s, __trestle_filename = %s, __trestle_dirname = %s;
const require = (await import("node:module")).createRequire(__trestle_url);`, selfURL, quote(self), quote(root))
	built, err := npm.Build(api.BuildOptions{
		AbsWorkingDir:       root,
		EntryPointsAdvanced: entries,
		Outdir:              out,
		OutExtension:        map[string]string{".js": ".mjs"},
		Bundle:              true,
		Format:              api.FormatESModule,
		Platform:            api.PlatformNode,
		Engines:             []api.Engine{{Name: api.EngineNode, Version: "20"}},
		Sourcemap:           api.SourceMapLinked,
		Banner:              map[string]string{"js": banner},
		Define:              map[string]string{"import.meta.url": "__trestle_url", "__filename": "__trestle_filename", "__dirname": "__trestle_dirname"},
		External:            []string{sdk.Name, sdk.DefineName},
		Alias:               sdk.Aliases,
	}, npm.Options{InPlace: true, Run: api.Build})
	if err != nil {
		return nil, err
	}
	if len(built.Errors) > 0 {
		problems := api.FormatMessages(built.Errors, api.FormatMessagesOptions{Kind: api.ErrorMessage})
		return nil, fault.New(fault.Validation, "%s do not build:\n%s", what, strings.TrimSpace(strings.Join(problems, "")))
	}
	written := sdk.Runtime()
	for _, file := range names.Restore(built.OutputFiles) {
		written[strings.TrimPrefix(file.Path, out+"/")] = file.Contents
	}
	if err := filetree.Write(out, written); err != nil {
		return nil, err
	}
	return bundles, built.Whole.Link(out)
}

func quote(text string) string {
	literal, _ := json.Marshal(text) // A string always encodes.
	return string(literal)
}
