package descriptor

import (
	"bytes"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"
)

// ParseMeta reads `export const meta = {...}` from JavaScript or TypeScript
// source without running it. found is false if the source exports no such
// constant. The error is always Problems, which name file.
func ParseMeta(file string, source []byte) (d *Descriptor, found bool, err error) {
	r := &report{file: file}
	if !r.decode(source) {
		return nil, false, r.err()
	}
	s := newScanner(r.text)
	if !s.seekMeta() {
		return nil, false, nil
	}
	m := &metaReader{scanner: s, report: r}
	root := &node{}
	if !m.declaration(root) {
		return nil, true, r.err()
	}
	d, err = r.finish(root)
	return d, true, err
}

type token struct {
	kind       js.TokenType
	text       string // "" at the end of the source
	offset     int
	startsLine bool
}

// A scanner steps through the tokens that matter. It uses a lexer rather than
// a parser, because it must pass over TypeScript and JSX without knowing them.
type scanner struct {
	input *parse.Input
	lexer *js.Lexer
	tok   token
	// patience counts down the things that are not JavaScript, such as
	// decorators. The lexer reads the whole source again for each.
	patience int
}

func newScanner(text []byte) *scanner {
	input := parse.NewInputBytes(bytes.Clone(text))
	s := &scanner{input: input, lexer: js.NewLexer(input), patience: 1000}
	s.next()
	return s
}

func (s *scanner) next() {
	previous := s.tok
	s.tok = token{startsLine: previous.text == ""}
	for {
		s.tok.offset = s.input.Offset()
		if s.input.Err() != nil || s.patience == 0 {
			return
		}
		kind, text := s.lexer.Next()
		switch kind {
		case js.LineTerminatorToken, js.CommentLineTerminatorToken:
			s.tok.startsLine = true
			continue
		case js.WhitespaceToken, js.CommentToken:
			continue
		case js.DivToken, js.DivEqToken:
			if regExpMayFollow(previous) {
				kind, text = s.lexer.RegExp()
			}
		}
		s.tok.kind, s.tok.text = kind, string(text)
		if kind == js.ErrorToken {
			s.input.Skip()
			s.patience--
			s.tok.text = "\uFFFD"
		}
		return
	}
}

// regExpMayFollow tells a "/" that starts a regular expression from division
// and from the end of a JSX tag. A wrong guess is over by the end of the line.
func regExpMayFollow(t token) bool {
	switch t.text {
	case ")", "]", "}", "++", "--", "<", "this":
		return false
	case "":
		return true
	}
	return js.IsPunctuator(t.kind) || js.IsOperator(t.kind) || js.IsReservedWord(t.kind) ||
		t.kind == js.TemplateStartToken || t.kind == js.TemplateMiddleToken
}

// accept steps over the current token if it has that text.
func (s *scanner) accept(text string) bool {
	if s.tok.text != text {
		return false
	}
	s.next()
	return true
}

// seekMeta stops just after a top-level "export const meta".
func (s *scanner) seekMeta() bool {
	depth := 0
	for s.tok.text != "" {
		// JSX text can hide a brace, so an unindented export counts as top-level too.
		unindented := s.tok.offset == 0 || s.input.Bytes()[s.tok.offset-1] == '\n'
		switch {
		case (depth <= 0 || unindented) && s.accept("export"):
			if s.accept("const") && s.accept("meta") {
				return true
			}
		case s.accept("{"):
			depth++
		case s.accept("}"):
			depth--
		default:
			s.next()
		}
	}
	return false
}
