package descriptor

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tdewolff/parse/v2/js"
)

// A metaReader reads a JavaScript literal into nodes. It reports whatever is
// not a literal and goes on after it. Its methods return false to give up.
type metaReader struct {
	*scanner
	*report
	values int
}

// declaration reads what follows "export const meta".
func (m *metaReader) declaration(root *node) bool {
	if m.accept(":") {
		m.skipType()
	}
	if !m.accept("=") {
		m.at(m.tok.offset, "", `expected "=" and an object after "export const meta"`)
		return false
	}
	if !m.value(root, 0) {
		return false
	}
	// A new line ends the statement unless it goes on with the expression.
	t := m.tok
	continues := !t.startsLine || js.IsOperator(t.kind) || strings.ContainsAny(t.text[:min(1, len(t.text))], ".([?`")
	if !root.invalid && t.text != "" && t.text != ";" && t.text != "," && continues {
		m.refuse(root, "an expression")
	}
	return !root.invalid
}

func (m *metaReader) value(n *node, depth int) bool {
	n.offset = m.tok.offset
	if m.values++; depth >= maxDepth {
		m.at(n.offset, "", "is nested more than %d deep", maxDepth)
		return false
	} else if m.values > maxValues {
		m.tooLarge()
		return false
	}
	switch t := m.tok; {
	case m.accept("("):
		if !m.value(n, depth+1) || !m.endOfValue(n, ")") {
			return false
		}
		m.accept(")")
	case t.text == "{" || t.text == "[":
		if !m.members(n, depth) {
			return false
		}
	case t.kind == js.StringToken || t.kind == js.TemplateToken:
		n.scalar = m.unquote(n, t)
		m.next()
	case t.text == "true" || t.text == "false":
		n.scalar = t.text == "true"
		m.next()
	case m.accept("null"):
	case t.text == "-" || t.text == "+" || js.IsNumeric(t.kind):
		m.number(n)
	case t.kind == js.TemplateStartToken:
		m.refuse(n, "a template with ${...}")
	case js.IsIdentifierName(t.kind):
		m.refuse(n, "a variable or call ("+t.text+")")
	default:
		m.refuse(n, "an expression")
	}
	for !n.invalid && (m.accept("as") || m.accept("satisfies")) {
		m.skipType()
	}
	return true
}

func (m *metaReader) members(n *node, depth int) bool {
	n.kind = m.tok.text[0]
	end := string(closer(n.kind))
	for m.next(); !m.accept(end); m.accept(",") {
		t, child := m.tok, &node{parent: n}
		key, ok := strconv.Itoa(len(n.children)), true
		if n.kind == '{' {
			key, ok = m.key(n)
		}
		if ok {
			n.adopt(m.report, key, t.offset, child)
			if t.text == "..." {
				m.refuse(child, "a spread")
			} else if !m.value(child, depth+1) {
				return false
			}
		}
		child.invalid = child.invalid || !ok
		if !m.endOfValue(child, end) {
			return false
		}
	}
	return true
}

// key reads a property's name and colon.
func (m *metaReader) key(object *node) (string, bool) {
	t, what := m.tok, "an expression"
	switch {
	case t.text == "...":
		what = "a spread"
	case t.text == "[":
		what = "a computed key"
	case t.kind == js.StringToken || js.IsIdentifierName(t.kind) || js.IsNumeric(t.kind):
		key := t.text
		if t.kind == js.StringToken {
			key = m.unquote(object, t)
		}
		if m.next(); m.accept(":") {
			return key, true
		}
		what = "a variable or method (" + t.text + ")"
	}
	m.values++
	m.at(t.offset, object.path(), notLiteral, what)
	object.partial = true
	return "", false
}

const notLiteral = "meta is read without being run, so it may hold only literals, not %s; write the value out"

func (m *metaReader) refuse(n *node, what string) {
	m.at(m.tok.offset, n.path(), notLiteral, what)
	n.invalid = true
}

// endOfValue stops at the comma or closer after n, refusing anything before it.
func (m *metaReader) endOfValue(n *node, end string) bool {
	if t := m.tok; !n.invalid && t.text != "," && t.text != end && t.text != "" {
		if js.IsIdentifierName(t.kind) || t.kind == js.StringToken {
			m.at(t.offset, "", "expected a comma before %s", quote(t.text))
			return false
		}
		m.refuse(n, "an expression")
	}
	for depth := 0; depth > 0 || m.tok.text != "," && m.tok.text != end; m.next() {
		if depth += nesting(m.tok); depth < 0 || m.tok.text == "" || m.values > maxValues {
			m.at(m.tok.offset, "", "expected %q", end)
			return false
		}
	}
	return true
}

func nesting(t token) int {
	switch t.kind {
	case js.OpenBraceToken, js.OpenBracketToken, js.OpenParenToken, js.TemplateStartToken:
		return 1
	case js.CloseBraceToken, js.CloseBracketToken, js.CloseParenToken, js.TemplateEndToken:
		return -1
	}
	return 0
}

// skipType steps over a TypeScript type.
func (m *metaReader) skipType() {
	for depth, wantOperand := 0, true; m.tok.text != ""; m.next() {
		t := m.tok
		joins := t.text == "." || t.text == "|" || t.text == "&"
		extends := !t.startsLine && (t.text == "<" || t.text == "[" || t.text == "(")
		if depth <= 0 && !wantOperand && !joins && !extends {
			return
		}
		if t.text == "<" {
			depth++
		} else if closers := strings.TrimSuffix(t.text, "="); closers != "" && strings.Trim(closers, ">") == "" {
			if depth -= len(closers); depth <= 0 && closers != t.text {
				m.tok.text = "=" // the lexer took "Meta<T>= {" to hold ">="
				return
			}
		}
		depth += nesting(t)
		wantOperand = joins || t.text == "typeof" || t.text == "readonly" || t.text == "keyof"
	}
}

func (m *metaReader) number(n *node) {
	sign := ""
	if m.accept("-") {
		sign = "-"
	} else {
		m.accept("+")
	}
	text := strings.ReplaceAll(m.tok.text, "_", "")
	if !js.IsNumeric(m.tok.kind) || len(text) > 400 {
		m.refuse(n, "an expression")
		return
	}
	if whole, ok := new(big.Int).SetString(text, 0); ok {
		text = whole.String()
	} else if f, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(f, 'g', -1, 64)
	} else {
		m.refuse(n, "a BigInt or a number out of range")
		return
	}
	n.setNumber(m.report, sign+text)
	m.next()
}

var escape = regexp.MustCompile(`(?s)(?:\\u[[:xdigit:]]{4})+|\\u\{[[:xdigit:]]+\}|\\x[[:xdigit:]]{2}|\\.`)

// unquote returns the value of a string, or of a template without ${...}.
func (m *metaReader) unquote(n *node, t token) string {
	if !utf8.ValidString(t.text) {
		m.at(t.offset, n.path(), "this is not UTF-8 text; save the file as UTF-8")
	}
	return escape.ReplaceAllStringFunc(t.text[1:len(t.text)-1], func(e string) string {
		switch i := strings.IndexByte("0bfnrtv", e[1]); {
		case i >= 0:
			return "\x00\b\f\n\r\t\v"[i : i+1]
		case e[1] == '\n':
			return ""
		case e[1] != 'u' && e[1] != 'x':
			return e[1:]
		}
		var units []uint16
		for digits := range strings.SplitSeq(e[2:], `\u`) {
			code, err := strconv.ParseUint(strings.Trim(digits, "{}"), 16, 21)
			switch {
			case err != nil:
				m.at(t.offset, n.path(), `has a broken escape %s; write a backslash as \\`, quote(e))
			case code > 0xFFFF:
				units = utf16.AppendRune(units, rune(code))
			default:
				units = append(units, uint16(code))
			}
		}
		return string(utf16.Decode(units))
	})
}
