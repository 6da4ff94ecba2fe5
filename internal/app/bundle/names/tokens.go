package names

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/tdewolff/parse/v2"
	"github.com/tdewolff/parse/v2/js"
)

type token struct {
	kind       js.TokenType
	start, end int32
	// link leads from a token that opens a bracket to the one that closes it, and back. For any other it is the open bracket, or -1.
	link int32
}

// tokens is code without its spaces and comments. A parser would be slower, and keeps no positions.
type tokens struct {
	code []byte
	list []token
}

// scan gives no tokens for code that it cannot follow, which then stays as it is.
func scan(code []byte) tokens {
	input := parse.NewInputBytes(slices.Clip(code))
	lexer, open := js.NewLexer(input), []int32{-1}
	ts := tokens{code, make([]token, 0, len(code)/5)}
	if bytes.HasPrefix(code, []byte("#!")) {
		input.Move(bytes.IndexByte(code, '\n'))
		input.Skip()
	}
	for {
		kind, text := lexer.Next()
		if (kind == js.DivToken || kind == js.DivEqToken) && ts.startsPattern(input.Peek(0)) {
			kind, text = lexer.RegExp()
		}
		i, top := int32(len(ts.list)), len(open)-1               //nolint:gosec // A bundle is far below 2 GiB.
		end := int32(input.Offset())                             //nolint:gosec // As above.
		t := token{kind, end - int32(len(text)), end, open[top]} //nolint:gosec // As above.
		switch kind {
		case js.WhitespaceToken, js.LineTerminatorToken, js.CommentToken, js.CommentLineTerminatorToken:
			continue
		case js.ErrorToken:
			if top > 0 || !errors.Is(lexer.Err(), io.EOF) {
				return tokens{}
			}
			return ts
		case js.OpenBraceToken, js.OpenParenToken, js.OpenBracketToken, js.TemplateStartToken:
			open = append(open, i)
		case js.CloseBraceToken, js.CloseParenToken, js.CloseBracketToken, js.TemplateEndToken:
			if top == 0 {
				return tokens{}
			}
			ts.list[open[top]].link, open = i, open[:top]
		default:
		}
		ts.list = append(ts.list, t)
	}
}

// startsPattern tells a regular expression from a division, which esbuild prints after a value and before a space.
func (ts *tokens) startsPattern(next byte) bool {
	last := len(ts.list) - 1
	switch kind := ts.kind(last); kind {
	case js.CloseParenToken, js.CloseBracketToken, js.CloseBraceToken, js.IncrToken, js.DecrToken, js.ThisToken, js.NullToken, js.TrueToken, js.FalseToken:
	default:
		if js.IsPunctuator(kind) || js.IsOperator(kind) || kind == js.TemplateStartToken || kind == js.TemplateMiddleToken ||
			js.IsReservedWord(kind) && ts.kind(last-1) != js.DotToken && ts.kind(last-1) != js.OptChainToken {
			return true
		}
	}
	return next != ' ' && next != '\n'
}

// kind is ErrorToken beyond either end.
func (ts *tokens) kind(i int) js.TokenType {
	if i < 0 || i >= len(ts.list) {
		return js.ErrorToken
	}
	return ts.list[i].kind
}

func (ts *tokens) text(i int) string { return string(ts.code[ts.list[i].start:ts.list[i].end]) }

// partner returns the other bracket of a pair.
func (ts *tokens) partner(i int) int { return int(ts.list[i].link) }

// enclosing returns the open bracket around a word, or -1.
func (ts *tokens) enclosing(i int) int { return int(ts.list[i].link) }

// after returns the token after i, and after all that it opens.
func (ts *tokens) after(i int) int {
	if i >= len(ts.list) {
		return i
	}
	return max(i, ts.partner(i)) + 1
}

func (ts *tokens) withAsync(i int) int {
	if ts.kind(i-1) == js.AsyncToken {
		return i - 1
	}
	return i
}

func (ts *tokens) startsLine(i int) bool {
	return bytes.Contains(ts.code[ts.list[i-1].end:ts.list[i].start], []byte("\n"))
}

func (ts *tokens) endsValue(i int) bool {
	switch ts.kind(i) {
	case js.CommaToken, js.SemicolonToken, js.ColonToken, js.CloseParenToken, js.CloseBracketToken, js.CloseBraceToken,
		js.TemplateMiddleToken, js.TemplateEndToken, js.ErrorToken:
		return true
	default:
		return false
	}
}

// body returns the brace that opens the class or function at i, or -1. What a class extends may have braces of its own.
func (ts *tokens) body(i int) int {
	for i++; i > 0 && i < len(ts.list); i = ts.after(i) {
		kind := ts.kind(i)
		if kind == js.OpenBraceToken && ts.kind(i-1) != js.ExtendsToken {
			return i
		}
		if (kind == js.ClassToken || kind == js.FunctionToken) && ts.kind(i-1) != js.DotToken {
			if i = ts.body(i); i < 0 {
				break
			}
		}
	}
	return -1
}
