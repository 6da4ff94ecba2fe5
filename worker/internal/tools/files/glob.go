package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxPaths = 500
	// maxBraces bounds matching, whose cost can double with each {a,b}.
	maxBraces = 8
)

// Glob returns the tool glob.
func Glob(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "glob", Effects: tools.Read,
		Description: "Find up to 500 files by path, such as src/**/*.ts. * and ? stay in one directory; ** crosses any number. " +
			"Skips " + strings.Join(skipped, ", ") + " and what .gitignore lists unless named.",
		InputSchema: `{"type":"object","properties":{
			"pattern":{"type":"string","minLength":1,"maxLength":1000}
		},"required":["pattern"],"additionalProperties":false}`,
	}, (*folder).glob)
}

type globArgs struct{ Pattern string }

func (f *folder) glob(ctx context.Context, args globArgs) (tools.Result, error) {
	base, pattern := doublestar.SplitPattern(args.Pattern)
	parts := strings.Split(pattern, "/")
	switch {
	case !doublestar.ValidatePattern(pattern):
		return tools.Result{}, fmt.Errorf("%s is not a valid pattern; close each [ and {, or put a backslash before it", args.Pattern)
	case strings.Count(pattern, "{") > maxBraces:
		return tools.Result{}, fmt.Errorf("a pattern has at most %d groups in braces", maxBraces)
	case slices.Contains(parts, ".."):
		return tools.Result{}, errors.New("a pattern cannot end in .. or have it after a wildcard")
	}
	dir, err := f.resolve(base)
	if err != nil {
		return tools.Result{}, f.explain(base, err)
	}
	var found []string
	truncated := false
	// A pattern such as *.log names the one directory that it looks in.
	only := filter{named: parts, gitignore: len(parts) > 1 || strings.Contains(pattern, "**")}
	err = f.walk(ctx, dir, &only, func(name string, entry fs.DirEntry) error {
		relative := strings.TrimPrefix(name, dir+"/")
		switch {
		case entry.IsDir():
			if !strings.Contains(pattern, "**") && strings.Count(relative, "/")+1 >= len(parts) {
				return fs.SkipDir
			}
		case !doublestar.MatchUnvalidated(pattern, relative):
		case len(found) == maxPaths:
			truncated = true
			return fs.SkipAll
		default:
			found = append(found, tools.OneRow(name))
		}
		return nil
	})
	if err != nil {
		return tools.Result{}, f.explain(path.Clean(base), err)
	}
	text := strings.Join(found, "\n")
	if truncated {
		text += fmt.Sprintf("\n[Stopped at %d paths. Narrow the pattern.]", maxPaths)
	} else if len(found) == 0 {
		text = "No files match." + only.note()
	}
	return f.searched(args.Pattern, text, len(found), truncated), nil
}

func (f *folder) searched(pattern, text string, n int, truncated bool) tools.Result {
	pattern = tools.Clean(f.env.Redactor.String(pattern))
	return tools.Result{
		Text: text, Kind: tools.KindSearch,
		Summary:  fmt.Sprintf("%s (%s)", tools.Shorten(pattern, tools.MaxSummary/2), tools.Count(n, "result", "results")),
		DataJSON: tools.ToJSON(tools.Data{"pattern": pattern, "count": n, "truncated": truncated}),
	}
}
