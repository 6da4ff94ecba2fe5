package bundle

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/sdk"
)

const sdkNamespace = "trestle"

// sdkPlugin leaves the SDK for the platform to supply, whatever node_modules
// holds. Imports go through a shim that lists the SDK's exports, because
// esbuild would accept any name from a module that is simply external, and
// could not require() one.
func sdkPlugin(exports map[string][]string) api.Plugin {
	return api.Plugin{Name: "sdk", Setup: func(build api.PluginBuild) {
		filter := api.OnResolveOptions{Filter: `^(@trestle/sdk|@boardwalk-labs/workflow|@nylorun/agents)(/|$)`}
		build.OnResolve(filter, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
			name := cmp.Or(sdk.Aliases[args.Path], args.Path)
			_, supplied := exports[name]
			switch {
			case args.Namespace == sdkNamespace:
				return api.OnResolveResult{Path: name, External: true}, nil
			case name == sdk.ClientName:
				return api.OnResolveResult{}, fault.New(fault.Validation, "%q is for applications, and a workflow cannot import it", name).
					WithHint("to start another workflow, use workflows.call or workflows.run from %q", sdk.Name)
			case !supplied:
				return api.OnResolveResult{}, fault.New(fault.Validation, "the platform supplies no %q", args.Path).WithHint("import from %q or %q", sdk.Name, sdk.DefineName)
			}
			return api.OnResolveResult{Path: name, Namespace: sdkNamespace}, nil
		})
		build.OnLoad(api.OnLoadOptions{Filter: ".", Namespace: sdkNamespace}, func(args api.OnLoadArgs) (api.OnLoadResult, error) {
			names := slices.Compact(slices.Sorted(slices.Values(exports[args.Path])))
			shim := fmt.Sprintf("export { %s } from %q;", strings.Join(names, ", "), args.Path)
			return api.OnLoadResult{Contents: &shim, Loader: api.LoaderJS}, nil
		})
	}}
}
