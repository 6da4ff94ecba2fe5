// Package builtin lists the built-in tools in the order in which a model sees
// them, and holds those that are too small for a package of their own.
package builtin

import (
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/exec"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
	"github.com/trestle-run/trestle/worker/internal/tools/web"
)

// Names lists the tools that Select can give, and the two that agents add.
func Names() []string {
	names := []string{"web_search", "subagent", "run_code"}
	all, _ := Select(tools.Env{Web: new(tools.Web)}, "all", nil) // A known set cannot fail.
	for _, tool := range all {
		names = append(names, tool.Name)
	}
	return names
}

// Select returns the tools of the set "all", "read-only" or "none", or if
// set is empty, those in names. Their order is always the same. more are the
// built-in tools that need their agent.
func Select(env tools.Env, set string, names []string, more ...tools.Tool) ([]tools.Tool, error) {
	all := []tools.Tool{
		files.Read(env), files.Write(env), files.Edit(env), files.Ls(env), files.Grep(env), files.Glob(env),
		exec.Bash(env), files.ApplyPatch(env),
		clockTool(env), todoTool(env), web.Fetch(env), web.HTTP(env), artifactsTool(env),
	}
	if env.Web.Search != nil {
		all = append(all, web.Search(env))
	}
	for i := range all {
		all[i].Looks = all[i].Effects == tools.Read
	}
	all = append(all, more...)
	if set != "" && len(names) > 0 {
		return nil, fault.New(fault.Validation, "builtins has both the set %q and a list of names", set).WithHint("give one of them")
	}
	switch set {
	case "all":
		return all, nil
	case "read-only":
		return slices.DeleteFunc(all, func(t tools.Tool) bool { return t.Effects != tools.Read }), nil
	case "none":
		return nil, nil
	case "":
		var known []string
		for _, tool := range all {
			known = append(known, tool.Name)
		}
		for _, name := range names {
			if !slices.Contains(known, name) {
				return nil, fault.New(fault.Unsupported, "the built-in tool %q is not available", name).
					WithHint("choose from %s", strings.Join(known, ", "))
			}
		}
		return slices.DeleteFunc(all, func(t tools.Tool) bool { return !slices.Contains(names, t.Name) }), nil
	}
	return nil, fault.New(fault.Validation, "builtins cannot be %q", set).
		WithHint(`use "all", "read-only", "none" or a list of tool names`)
}
