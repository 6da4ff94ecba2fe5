// Package patch reads the patches that models write for apply_patch, and applies
// their hunks to text. Its errors are for the model to act on.
package patch

import (
	"errors"
	"fmt"
	"strings"
)

// Action is what a patch does to a file.
type Action int

// The actions.
const (
	Add Action = iota
	Delete
	Update
)

// File is one section of a patch.
type File struct {
	Action       Action
	Path, MoveTo string
	// Hunks of an added file hold only "+" lines and empty ones.
	Hunks []Hunk
}

// Hunk is a change in one place.
type Hunk struct {
	Anchor string
	// Lines each begin with a space, "-" or "+".
	Lines []string
	// AtEnd says that it reaches the end of the file.
	AtEnd bool
}

const maxFiles = 500

var headers = map[string]Action{"Add File": Add, "Delete File": Delete, "Update File": Update}

// Parse reads a whole patch.
func Parse(text string) (files []File, err error) {
	body, begun := strings.CutPrefix(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")), "*** Begin Patch")
	body, ended := strings.CutSuffix(body, "\n*** End Patch")
	if !begun || !ended {
		return nil, errors.New(`a patch starts with the line "*** Begin Patch" and ends with the line "*** End Patch"`)
	}
	for i, line := range strings.Split(body, "\n")[1:] {
		header, isHeader := strings.CutPrefix(line, "*** ")
		name, path, _ := strings.Cut(header, ":")
		if action, ok := headers[name]; isHeader && ok && strings.TrimSpace(path) != "" {
			files = append(files, File{Action: action, Path: strings.TrimSpace(path)})
		} else if len(files) == 0 || !files[len(files)-1].take(line) {
			if strings.TrimSpace(line) != "" {
				return nil, fmt.Errorf("line %d of the patch does not belong there: %.100q; after \"*** Add File: PATH\" each line starts with +, "+
					"and after \"*** Update File: PATH\" with @@, a space, - or +", i+2, line)
			}
		}
	}
	if len(files) == 0 || len(files) > maxFiles {
		return nil, fmt.Errorf("a patch changes 1 to %d files", maxFiles)
	}
	return files, nil
}

// take reports whether a line continues f.
func (f *File) take(line string) bool {
	path, moves := strings.CutPrefix(line, "*** Move to:")
	switch updating := f.Action == Update; {
	case moves && updating && len(f.Hunks) == 0 && f.MoveTo == "" && strings.TrimSpace(path) != "":
		f.MoveTo = strings.TrimSpace(path)
	case strings.HasPrefix(line, "@@") && updating:
		f.Hunks = append(f.Hunks, Hunk{Anchor: strings.TrimSpace(line[2:])})
	case strings.TrimSpace(line) == "*** End of File" && updating && len(f.Hunks) > 0:
		f.Hunks[len(f.Hunks)-1].AtEnd = true
	case updating && (line == "" || strings.ContainsAny(line[:1], " -+")), f.Action == Add && (line == "" || line[0] == '+'):
		if len(f.Hunks) == 0 {
			f.Hunks = []Hunk{{}}
		}
		h := &f.Hunks[len(f.Hunks)-1]
		h.Lines = append(h.Lines, line)
	default:
		return false
	}
	return true
}

// Added is the text of a file's "+" lines.
func (f File) Added() string { return f.side("+") }

// Context is the text of its other lines.
func (f File) Context() string { return f.side(" -") }

func (f File) side(marks string) string {
	var text strings.Builder
	for _, h := range f.Hunks {
		for _, line := range h.tidy().Lines {
			if f.Action == Add && line == " " {
				line = "+" // Models leave the mark off a new file's blank lines.
			}
			if strings.Contains(marks, line[:1]) {
				text.WriteString(line[1:] + "\n")
			}
		}
	}
	return text.String()
}
