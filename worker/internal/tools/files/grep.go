package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxRows = 100
	// maxRowBytes is how much of a matching line is shown.
	maxRowBytes = 400
	maxNotes    = 10
)

// Grep returns the tool grep.
func Grep(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "grep", Effects: tools.Read,
		Description: "Search text files under path (default: the working directory) for lines matching an RE2 regex; (?i) ignores case. " +
			"Gives up to 100 path:line:text rows, or 500 files in the other modes. Skips .git, node_modules and what .gitignore lists unless named.",
		InputSchema: `{"type":"object","properties":{
			"pattern":{"type":"string","minLength":1,"maxLength":10000},
			"path":` + tools.StringListSchema + `,
			"output_mode":{"type":"string","enum":["content","files_with_matches","count"]}
		},"required":["pattern"],"additionalProperties":false}`,
	}, (*folder).grep)
}

type grepArgs struct {
	Pattern string
	Path    tools.StringList
	Mode    string `json:"output_mode"`
}

// search is one grep under way. It sees masked text, as the model would.
type search struct {
	*folder
	pattern     *regexp.Regexp
	mode        string
	limit       int
	only        filter
	seen        map[string]bool
	rows, notes []string
}

func (f *folder) grep(ctx context.Context, args grepArgs) (tools.Result, error) {
	pattern, err := regexp.Compile(args.Pattern)
	if err != nil {
		return tools.Result{}, fmt.Errorf("%w; the syntax is RE2, without lookaround or backreferences, and a backslash makes punctuation literal", err)
	}
	s := &search{folder: f, pattern: pattern, mode: cmp.Or(args.Mode, "content"), limit: maxPaths, seen: map[string]bool{}}
	s.only.gitignore = true
	if s.mode == "content" {
		s.limit = maxRows
	}
	names := orHere(args.Path)
	var failures []error
	for _, name := range names {
		found := len(s.rows)
		err := s.path(ctx, name)
		if err == nil && s.only.ignored && len(s.rows) == found && path.Clean(name) != "." {
			// The model has named this directory, so it may mean the very files that a rule such as *.log hides.
			s.only.gitignore = false
			err = s.path(ctx, name)
			s.only.gitignore = true
		}
		if err != nil {
			failures = append(failures, f.explain(name, err))
			s.note(failures[len(failures)-1])
		}
	}
	if len(failures) == len(names) || ctx.Err() != nil {
		return tools.Result{}, cmp.Or(ctx.Err(), errors.Join(failures...))
	}
	n := min(len(s.rows), s.limit)
	truncated := s.full()
	if truncated {
		s.rows[s.limit] = fmt.Sprintf("[Stopped at %d rows. Narrow the pattern or the path.]", s.limit)
	} else if n == 0 {
		s.rows = []string{"No matches." + s.only.note()}
	}
	return f.searched(args.Pattern, strings.Join(append(s.rows, s.notes...), "\n"), n, truncated), nil
}

func (s *search) full() bool { return len(s.rows) > s.limit }

func (s *search) note(err error) {
	if len(s.notes) < maxNotes {
		s.notes = append(s.notes, "[Not fully searched: "+tools.ErrorText(s.env.Redactor, err)+"]")
	}
}

func (s *search) path(ctx context.Context, name string) error {
	resolved, info, err := s.stat(name)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return s.file(ctx, resolved)
	}
	return s.walk(ctx, resolved, &s.only, func(name string, entry fs.DirEntry) error {
		if s.full() {
			return fs.SkipAll
		}
		if entry.Type().IsRegular() {
			if err := s.file(ctx, name); err != nil && !errors.Is(err, errBinary) {
				s.note(fmt.Errorf("%s: %w", name, Cause(err)))
			}
		}
		return nil
	})
}

func (s *search) file(ctx context.Context, resolved string) error {
	if s.full() || s.seen[resolved] {
		return nil
	}
	s.seen[resolved] = true
	lock := s.lock(resolved)
	lock.RLock()
	defer lock.RUnlock()
	file, err := s.open(resolved, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	name, matches := tools.OneRow(resolved), 0
	err = scanLines(ctx, file, s.env.Redactor, func(number int, line string) bool {
		if len(line) == maxLine {
			s.note(fmt.Errorf("%s: line %d is over 1 MiB long", name, number))
		}
		line = strings.TrimSuffix(line, "\n")
		match := s.pattern.FindStringIndex(line)
		if match == nil {
			return true
		}
		matches++
		switch s.mode {
		case "content":
			s.rows = append(s.rows, fmt.Sprintf("%s:%d:%s", name, number, around(line, match[0])))
		case "files_with_matches":
			s.rows = append(s.rows, name)
			return false
		}
		return !s.full()
	})
	if s.mode == "count" && matches > 0 {
		s.rows = append(s.rows, fmt.Sprintf("%s:%d", name, matches))
	}
	return err
}

// around returns the part of a line that shows what is at offset.
func around(line string, offset int) string {
	from := tools.RuneStart(line, max(0, min(offset-maxRowBytes/4, len(line)-maxRowBytes)))
	to := tools.RuneStart(line, min(from+maxRowBytes, len(line)))
	if len(line) <= from+maxRowBytes+3 {
		to = len(line)
	}
	part := line[from:to]
	if from > 0 {
		part = "…" + part
	}
	if to < len(line) {
		part += "…"
	}
	return part
}
