package bundle

import "github.com/evanw/esbuild/pkg/api"

// Cache serves the builds of one package that is being watched, one at a time. A nil Cache does nothing.
type Cache struct {
	// OnRead hears of each file just before the bundler reads it, on any goroutine, even if the build then fails.
	OnRead func(file string)
}

func (c *Cache) build(options api.BuildOptions) api.BuildResult {
	if c != nil {
		options.Plugins = append([]api.Plugin{c.readsPlugin()}, options.Plugins...)
	}
	return api.Build(options)
}

func (c *Cache) readsPlugin() api.Plugin {
	return api.Plugin{Name: "reads", Setup: func(build api.PluginBuild) {
		build.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: "file"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			c.OnRead(args.Path)
			return api.OnLoadResult{}, nil
		})
	}}
}

// Close ends what the cache keeps running.
func (c *Cache) Close() {}
