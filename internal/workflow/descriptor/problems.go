package descriptor

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxProblems bounds a report; one last line counts the rest.
const maxProblems = 100

// Problem is one mistake in a descriptor.
type Problem struct {
	File         string
	Line, Column int    // from 1; columns count characters
	Path         string // such as "triggers[0].expr"; "" for the file as a whole
	Message      string
}

func (p Problem) String() string {
	if p.Path == "" {
		return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
	}
	return fmt.Sprintf("%s:%d:%d: %s: %s", p.File, p.Line, p.Column, p.Path, p.Message)
}

// Problems is the error of Parse and ParseMeta, in the order of the file.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Unwrap lets errors.As see the same text as a VALIDATION *fault.Error.
func (ps Problems) Unwrap() error { return fault.New(fault.Validation, "%s", ps.Error()) }

// A report collects the problems of one file.
type report struct {
	file  string
	text  []byte
	found []finding
	// stored is set for the descriptor of a built package.
	stored bool
}

type finding struct {
	offset        int
	path, message string
}

func (r *report) at(offset int, path, format string, args ...any) {
	r.found = append(r.found, finding{min(offset, len(r.text)), path, fmt.Sprintf(format, args...)})
}

func (r *report) atValue(n *node, format string, args ...any) {
	r.at(n.offset, n.path(), format, args...)
}

func (r *report) atKey(n *node, format string, args ...any) {
	r.at(n.keyOffset, n.path(), format, args...)
}

// err returns the Problems, or nil if there are none.
func (r *report) err() error {
	if len(r.found) == 0 {
		return nil
	}
	slices.SortFunc(r.found, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.path, b.path), cmp.Compare(a.message, b.message))
	})
	found := slices.Compact(r.found)
	if rest := len(found) - maxProblems; rest > 1 {
		found = append(found[:maxProblems], finding{found[maxProblems].offset, "", fmt.Sprintf("and %d more problems from here on", rest)})
	}
	problems := make(Problems, len(found))
	for i, f := range found {
		before := r.text[:f.offset]
		problems[i] = Problem{
			File:    r.file,
			Line:    1 + bytes.Count(before, []byte("\n")),
			Column:  1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]),
			Path:    f.path,
			Message: f.message,
		}
	}
	return problems
}

// quote shows an author's text in a message: escaped, and cut if long.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	return strconv.Quote(text)
}
