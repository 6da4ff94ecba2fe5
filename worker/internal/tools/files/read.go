package files

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

const defaultReadLines = 2000

// Read returns the tool read.
func Read(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name: "read", Effects: tools.Read,
		Description: "Read a text file, an image or a PDF. Of text, returns up to 2000 lines and 40,000 characters, and says where to continue.",
		InputSchema: `{"type":"object","properties":{
			"path":{"type":"string","minLength":1},
			"offset":{"type":"integer","minimum":1,"description":"First line or PDF page, from 1"},
			"limit":{"type":"integer","minimum":1,"description":"Number of lines or pages"}
		},"required":["path"],"additionalProperties":false}`,
	}, (*folder).read)
}

type readArgs struct {
	Path          string
	Offset, Limit int
}

func (f *folder) read(ctx context.Context, args readArgs) (tools.Result, error) {
	if isSaved(f.env, args.Path) {
		return f.readSaved(ctx, args)
	}
	resolved, err := f.resolve(args.Path)
	if err != nil {
		return tools.Result{}, f.explain(args.Path, err)
	}
	lock := f.lock(resolved)
	lock.RLock()
	defer lock.RUnlock()
	file, err := f.open(resolved, os.O_RDONLY)
	if err != nil {
		return tools.Result{}, f.explain(args.Path, err)
	}
	defer file.Close()

	if result, err := readMedia(ctx, file, resolved, args); err != nil || result.Media != nil {
		return result, err
	}
	return f.readText(ctx, file, resolved, args)
}

func (f *folder) readText(ctx context.Context, file io.Reader, resolved string, args readArgs) (tools.Result, error) {
	first, limit := cmp.Or(args.Offset, 1), cmp.Or(args.Limit, defaultReadLines)
	var text strings.Builder
	var note string
	last, room := 0, tools.MaxReadChars
	err := scanLines(ctx, file, f.env.Redactor, func(number int, line string) bool {
		if number < first {
			last = number
			return true
		}
		room -= utf8.RuneCountInString(line)
		switch {
		case number-first >= limit || room < 0 && number > first:
			note = fmt.Sprintf("[Lines %d-%d shown. Continue with offset %d.]", first, last, number)
			return false
		case room < 0:
			line = tools.FirstChars(line, tools.MaxReadChars)
			note = fmt.Sprintf("\n[Line %d is cut at %d characters. Any next line is at offset %d.]", number, tools.MaxReadChars, number+1)
		}
		text.WriteString(line)
		last = number
		return note == ""
	})
	summary := fmt.Sprintf("%s, lines %d-%d", resolved, first, last)
	switch {
	case err != nil:
		return tools.Result{}, f.explain(args.Path, err)
	case last == 0:
		text.WriteString("[The file is empty.]")
		summary = resolved + ", empty"
	case last < first:
		return tools.Result{}, fmt.Errorf("offset %d is past the end of %s, which has %s", first, args.Path, tools.Count(last, "line", "lines"))
	}
	return tools.Result{
		Text: text.String() + note, Kind: tools.KindFileRead, Summary: summary,
		DataJSON: tools.ToJSON(tools.Data{"path": resolved, "startLine": first, "endLine": last, "truncated": note != ""}),
	}, nil
}
