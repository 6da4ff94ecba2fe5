// Package typegen writes the schemas of workflows as TypeScript or Python types.
//
// Other people wrote the schemas, so their text reaches a file only as an escaped
// literal or comment, or as a name that is made of ASCII letters and digits.
package typegen

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Workflow is one workflow's part of a file. An empty schema admits anything.
type Workflow struct {
	Slug, Description string
	Input, Output     string
}

// declaration is a type with a name.
type declaration struct {
	name  string
	shape *shape
}

// typed is a workflow with its schemas read.
type typed struct {
	Workflow
	input, output *declaration
	// declarations begins with those two, each followed by what it refers to.
	declarations []*declaration
}

func readAll(workflows []Workflow, taken names) (all []typed) {
	for _, w := range workflows {
		stem := pascal(w.Slug, "Workflow")
		input := read(w.Input, taken.claim(stem+"Input"), taken)
		output := read(w.Output, taken.claim(stem+"Output"), taken)
		all = append(all, typed{w, input[0], output[0], append(input, output...)})
	}
	return all
}

// names holds those that a file has used.
type names map[string]bool

func (taken names) claim(wanted string) string {
	name := wanted
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s_%d", wanted, n)
	}
	taken[name] = true
	return name
}

var word = regexp.MustCompile(`[A-Za-z0-9]+`)

// pascal joins the words of text. The prefix comes first if the name would otherwise not begin with a letter.
func pascal(text, prefix string) (name string) {
	for _, part := range word.FindAllString(text, -1) {
		name += strings.ToUpper(part[:1]) + part[1:]
	}
	if name == "" || name[0] <= '9' {
		return prefix + name
	}
	return name
}

// oneLine is text for a comment, with nothing that could end a line.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}
