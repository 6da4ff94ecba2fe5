package signature

import (
	"regexp"
	"time"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	matchTime        = 250 * time.Millisecond
	matchTimePerByte = 200 * time.Nanosecond
)

// pattern is a regular expression of JavaScript's, whose matches count against its schema's budget.
type pattern struct {
	text   string
	schema *Schema
	// compiled is nil if the engine cannot read the text.
	compiled *regexp2.Regexp
}

// unicodeProperty finds \p{Script=Greek} and the like, which the engine knows only as \p{Greek}.
var unicodeProperty = regexp.MustCompile(`(\\[pP]\{)(?:Script|sc|General_Category|gc)=`)

func (s *Schema) compilePattern(text string) (jsonschema.Regexp, error) {
	compiled, _ := regexp2.Compile(unicodeProperty.ReplaceAllString(text, "$1"), regexp2.ECMAScript|regexp2.Unicode)
	return &pattern{text: text, schema: s, compiled: compiled}, nil
}

func (p *pattern) String() string { return p.text }

func (p *pattern) MatchString(text string) bool {
	if p.compiled == nil {
		p.schema.current.guessed = true
		return p.schema.current.guess
	}
	p.schema.spend(1)
	p.compiled.MatchTimeout = matchTime + time.Duration(len(text))*matchTimePerByte
	matched, err := p.compiled.MatchString(text)
	if err != nil {
		panic(errTooCostly)
	}
	return matched
}
