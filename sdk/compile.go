package sdk

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
)

type module struct {
	code    []byte
	exports []string
}

func compile(entry string) module { return compileAs(api.FormatESModule, entry) }

// compileAs bundles an embedded entry. The sources are part of the binary and a
// test compiles them, so a failure is a broken build and panics.
func compileAs(format api.Format, entry string) module {
	result := api.Build(api.BuildOptions{
		EntryPoints:   []string{entry},
		Bundle:        true,
		Format:        format,
		Platform:      api.PlatformNode,
		Engines:       []api.Engine{{Name: api.EngineNode, Version: "20"}},
		AbsWorkingDir: "/",
		TsconfigRaw:   `{"compilerOptions": {"alwaysStrict": true}}`,
		Outfile:       "out.mjs",
		Metafile:      true,
		Plugins:       []api.Plugin{{Name: "embedded", Setup: readEmbedded}},
	})
	if len(result.Errors) > 0 {
		panic(fmt.Sprintf("sdk: %s", api.FormatMessages(result.Errors, api.FormatMessagesOptions{})))
	}
	var meta struct {
		Outputs map[string]struct{ Exports []string }
	}
	if err := json.Unmarshal([]byte(result.Metafile), &meta); err != nil {
		panic(err)
	}
	return module{code: result.OutputFiles[0].Contents, exports: meta.Outputs["out.mjs"].Exports}
}

func readEmbedded(build api.PluginBuild) {
	build.OnResolve(api.OnResolveOptions{Filter: ".*"}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
		switch {
		case args.Kind == api.ResolveEntryPoint:
			return api.OnResolveResult{Path: args.Path, Namespace: "sdk"}, nil
		case strings.HasPrefix(args.Path, "."):
			file := strings.TrimSuffix(path.Join(path.Dir(args.Importer), args.Path), ".js") + ".ts"
			return api.OnResolveResult{Path: file, Namespace: "sdk"}, nil
		}
		return api.OnResolveResult{Path: args.Path, External: true}, nil
	})
	build.OnLoad(api.OnLoadOptions{Filter: ".*", Namespace: "sdk"}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
		files := public
		if strings.HasPrefix(args.Path, "typescript/host/") {
			files = host
		}
		raw, err := files.ReadFile(args.Path)
		return api.OnLoadResult{Contents: new(string(raw)), Loader: api.LoaderTS}, err
	})
}
