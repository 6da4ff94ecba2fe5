package bundle

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
)

// Cache makes the builds of one package quick. Their archives hold the same files, but are less compressed.
// It serves one build at a time. A nil Cache keeps nothing.
type Cache struct {
	// OnRead hears of each file just before the bundler reads it, on any goroutine, even if the build then fails.
	// It also hears of those that an import names, and that are missing.
	OnRead func(file string)

	deriver   deriver
	describer *describer
	// bundler keeps the files that it has parsed. It was made for options, and calls the hooks of the build under way.
	bundler api.BuildContext
	options string
	hooks   hooks
}

// Close drops all that is kept. Call it too when node_modules or a package.json has changed; the Cache can then be used again.
func (c *Cache) Close() {
	c.deriver.close()
	c.describer.close()
	c.describer = nil
	c.dropBundler()
}

func (c *Cache) dropBundler() {
	if c.bundler != nil {
		c.bundler.Dispose()
	}
	c.bundler = nil
}

// hooks are the callbacks that plugins register, in their order.
type hooks struct {
	resolves []func(api.OnResolveArgs) (api.OnResolveResult, error)
	loads    []func(api.OnLoadArgs) (api.OnLoadResult, error)
	// resolve is the bundler's own.
	resolve func(string, api.ResolveOptions) api.ResolveResult
}

// build is api.Build. esbuild sets a context's plugins up only once, and each build brings
// its own, so the context gets one plugin that passes each call on to those.
func (c *Cache) build(options api.BuildOptions) api.BuildResult {
	if c == nil {
		return api.Build(options)
	}
	var resolves []api.OnResolveOptions
	var loads []api.OnLoadOptions
	c.hooks.resolves, c.hooks.loads = nil, nil
	collector := api.PluginBuild{
		Resolve: func(path string, options api.ResolveOptions) api.ResolveResult { return c.hooks.resolve(path, options) },
		OnResolve: func(filter api.OnResolveOptions, hook func(api.OnResolveArgs) (api.OnResolveResult, error)) {
			resolves, c.hooks.resolves = append(resolves, filter), append(c.hooks.resolves, hook)
		},
		OnLoad: func(filter api.OnLoadOptions, hook func(api.OnLoadArgs) (api.OnLoadResult, error)) {
			loads, c.hooks.loads = append(loads, filter), append(c.hooks.loads, hook)
		},
	}
	collector.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: "file"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
		c.OnRead(args.Path)
		return api.OnLoadResult{}, nil
	})
	for _, plugin := range options.Plugins {
		plugin.Setup(collector)
	}
	options.Plugins = nil
	if key := fmt.Sprint(options, resolves, loads); c.bundler == nil || key != c.options {
		c.dropBundler()
		options.Plugins = []api.Plugin{c.hooks.plugin(resolves, loads)}
		bundler, err := api.Context(options)
		if err != nil {
			return api.BuildResult{Errors: err.Errors}
		}
		c.bundler, c.options = bundler, key
	}
	result := c.bundler.Rebuild()
	for _, failure := range result.Errors {
		c.reportMissing(options.AbsWorkingDir, failure)
	}
	return result
}

// reportMissing tells OnRead where an import of a path was looked for in vain.
func (c *Cache) reportMissing(root string, failure api.Message) {
	var file string
	if _, err := fmt.Sscanf(failure.Text, "Could not resolve %q", &file); err != nil || failure.Location == nil {
		return
	}
	if strings.HasPrefix(file, ".") {
		file = filepath.Join(root, filepath.Dir(failure.Location.File), file)
	}
	if filepath.IsAbs(file) {
		for _, ending := range []string{"", ".json", "/index.js"} { // A watch sees any script beside these.
			c.OnRead(file + ending)
		}
	}
}

func (h *hooks) plugin(resolves []api.OnResolveOptions, loads []api.OnLoadOptions) api.Plugin {
	return api.Plugin{Name: "trestle", Setup: func(build api.PluginBuild) {
		h.resolve = build.Resolve
		for i, filter := range resolves {
			build.OnResolve(filter, func(args api.OnResolveArgs) (api.OnResolveResult, error) { return h.resolves[i](args) })
		}
		for i, filter := range loads {
			build.OnLoad(filter, func(args api.OnLoadArgs) (api.OnLoadResult, error) { return h.loads[i](args) })
		}
	}}
}
