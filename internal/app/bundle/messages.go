package bundle

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxMessages bounds the compile errors that one build shows.
const maxMessages = 20

var (
	missingPackage = regexp.MustCompile(`^Could not resolve "((?:@[^/"]+/[^/"]+)|[^./#@"][^/"]*)`)
	missingExport  = regexp.MustCompile(`^No matching export in "` + sdkNamespace + `:(.+)" for import (".+")$`)
)

func buildError(messages []api.Message) error {
	code := fault.Validation
	var lines []string
	for i, m := range messages {
		if f, ok := m.Detail.(*fault.Error); ok && f.Code == fault.Unsupported {
			code = f.Code
		}
		if i < maxMessages {
			lines = append(lines, describe(m))
		}
	}
	if rest := len(messages) - maxMessages; rest > 0 {
		lines = append(lines, fmt.Sprintf("and %d more errors", rest))
	}
	return fault.New(code, "%s", strings.Join(lines, "\n"))
}

// describe gives "file:line:column: text", and under it the source line.
func describe(m api.Message) string {
	text := m.Text
	if found := missingPackage.FindStringSubmatch(text); found != nil {
		text += fmt.Sprintf("; run `npm install` in the package, or `npm install %s` if package.json does not list it", found[1])
	} else if found := missingExport.FindStringSubmatch(text); found != nil {
		text = fmt.Sprintf("%q has no export %s in this version of Trestle", found[1], found[2])
	}
	for _, note := range m.Notes {
		// Other notes advise on esbuild's options, which authors cannot set.
		if strings.HasPrefix(note.Text, "Did you mean") {
			text += "; d" + note.Text[1:]
		}
	}
	at := m.Location
	if at == nil {
		return printable(text)
	}
	line, _, _ := strings.Cut(at.LineText, "\n")
	split := min(at.Column, len(line)) // esbuild counts bytes, from 0
	before, after := []rune(line[:split]), []rune(line[split:])
	const margin = 80 // minified code has very long lines
	lead := printable(string(before[max(0, len(before)-margin):]))
	return fmt.Sprintf("%s:%d:%d: %s\n    %s%s\n    %*s", printable(at.File), at.Line, len(before)+1, printable(text),
		lead, printable(string(after[:min(len(after), margin)])), utf8.RuneCountInString(lead)+1, "^")
}

// printable keeps source text from steering a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
