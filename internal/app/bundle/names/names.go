// Package names gives the classes and functions that esbuild has renamed their names back.
//
// esbuild's KeepNames would put a call of its helper into every function that holds another, and so break code that sends
// a function's source to a browser or a thread. This touches only what was renamed, and adds only code that needs no helper.
package names

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
	"github.com/tdewolff/parse/v2/js"
)

// object is Object, whatever the code has declared by that name.
const object = "({}).constructor"

// An insertion is text for one line of the code.
type insertion struct {
	at   int
	text string
}

// Restore returns a build's files with the names restored. The code must not be minified, and its source map must be a file too.
func Restore(files []api.OutputFile) []api.OutputFile {
	files = slices.Clone(files)
	for i, file := range files {
		if j := slices.IndexFunc(files, func(f api.OutputFile) bool { return f.Path == file.Path+".map" }); j >= 0 {
			files[i].Contents, files[j].Contents = restore(file.Contents, files[j].Contents)
		}
	}
	return files
}

func restore(code, mapText []byte) (newCode, newMap []byte) {
	m := readMap(mapText, code)
	if len(m.names) == 0 && !bytes.Contains(code, []byte("= class _")) {
		return code, mapText
	}
	r := &restorer{tokens: scan(code), sourceMap: m}
	for i, t := range r.list {
		switch t.kind {
		case js.ClassToken:
			r.class(i)
		case js.FunctionToken:
			r.function(i)
		case js.ArrowToken:
			r.arrow(i)
		default:
		}
	}
	slices.SortStableFunc(r.insertions, func(a, b insertion) int { return cmp.Compare(a.at, b.at) })
	newCode = make([]byte, 0, len(code)+len(r.insertions)*100)
	done := 0
	for _, in := range r.insertions {
		newCode, done = append(append(newCode, code[done:in.at]...), in.text...), in.at
	}
	return append(newCode, code[done:]...), m.shifted(r.insertions)
}

type restorer struct {
	tokens
	sourceMap  *sourceMap
	insertions []insertion
}

func (r *restorer) insert(at int32, format string, args ...any) {
	r.insertions = append(r.insertions, insertion{int(at), fmt.Sprintf(format, args...)})
}

// original returns the name that an identifier had, or "" if it still has it. esbuild renames by adding a number.
func (r *restorer) original(i int) string {
	if !js.IsIdentifier(r.kind(i)) || !isNumber(string(r.code[r.list[i].end-1])) {
		return ""
	}
	for _, name := range r.sourceMap.namesNear(int(r.list[i].start)) {
		if number, ok := strings.CutPrefix(r.text(i), name); ok && isNumber(number) {
			return name
		}
	}
	return ""
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// variable returns the variable from which an anonymous value that starts at i takes its name, or -1.
func (r *restorer) variable(i int) int {
	assigns := slices.Contains([]js.TokenType{js.EqToken, js.OrEqToken, js.AndEqToken, js.NullishEqToken}, r.kind(i-1))
	if !assigns || !js.IsIdentifier(r.kind(i-2)) || r.kind(i-3) == js.DotToken {
		return -1
	}
	return i - 2
}

func (r *restorer) class(i int) {
	name, next := r.original(r.variable(i)), i+1
	if js.IsIdentifier(r.kind(next)) {
		name, next = r.className(i), next+1
	}
	if name == "" || r.kind(next) != js.OpenBraceToken && r.kind(next) != js.ExtendsToken {
		return
	}
	// This comes before the class's own static code, and spares a static method or getter that is called "name".
	if body := r.body(i); body >= 0 {
		r.insert(r.list[body].end, ` static { if (typeof %s.getOwnPropertyDescriptor(this, "name").value === "string") %[1]s.defineProperty(this, "name", { value: %q }); }`, object, name)
	}
}

// className is original for a class with a name. esbuild writes one that refers to itself as `var A = class _A`.
func (r *restorer) className(i int) string {
	if v := r.variable(i); v >= 0 {
		inner, outer := r.text(i+1), cmp.Or(r.original(v), r.text(v))
		if number, ok := strings.CutPrefix(inner, "_"+outer); ok && (number == "" || isNumber(number)) {
			return outer
		}
		// Where it moves code out of the class, that is `var _A = class _A`, and later `var A = _A`.
		for j := i; inner == r.text(v) && inner[0] == '_' && j < len(r.list); j = r.after(j) {
			if alias := r.variable(j); alias >= 0 && r.kind(j+1) == js.SemicolonToken && r.text(j) == inner {
				if name := cmp.Or(r.original(alias), r.text(alias)); strings.HasPrefix(inner, "_"+name) {
					return name
				}
			}
		}
	}
	return r.original(i + 1)
}

func (r *restorer) function(i int) {
	first, id := r.withAsync(i), i+1
	if r.kind(id) == js.MulToken {
		id++
	}
	if r.kind(id) == js.OpenParenToken {
		if name := r.original(r.variable(first)); name != "" {
			if next := r.after(r.after(id)); r.endsValue(next) {
				r.label(first, next-1, name)
			}
		}
		return
	}
	name := r.original(id)
	if name == "" || r.kind(id+1) != js.OpenParenToken {
		return
	}
	value := fmt.Sprintf(`"name", { value: %q }`, name)
	block := r.enclosing(first)
	inSwitch := r.kind(block-1) == js.CloseParenToken && r.kind(r.partner(block-1)-1) == js.SwitchToken
	startsStatement := slices.Contains([]js.TokenType{js.ErrorToken, js.SemicolonToken, js.OpenBraceToken, js.CloseBraceToken}, r.kind(first-1))
	if !startsStatement && (!inSwitch || !r.startsLine(first)) || block >= 0 && r.kind(block) != js.OpenBraceToken {
		r.insert(r.list[first].start, "(%s.defineProperty(", object)
		r.insert(r.list[r.after(r.after(id+1))-1].end, ", %s))", value)
		return
	}
	// A declaration can be used from the start of its block.
	at := r.list[first].start
	if block < 0 {
		at = r.list[0].start
	} else if !inSwitch {
		at = r.list[block].end
	}
	r.insert(at, " %s.defineProperty(%s, %s);", object, r.text(id), value)
}

func (r *restorer) arrow(i int) {
	if r.kind(i-1) != js.CloseParenToken {
		return
	}
	first := r.withAsync(r.partner(i - 1))
	name := r.original(r.variable(first))
	if name == "" {
		return
	}
	next := i + 1
	for conditions := 0; !r.endsValue(next) || r.kind(next) == js.ColonToken && conditions > 0; next = r.after(next) {
		if r.kind(next) == js.QuestionToken {
			conditions++
		} else if r.kind(next) == js.ColonToken {
			conditions--
		}
	}
	r.label(first, next-1, name)
}

// label has an anonymous function take its name from a property.
func (r *restorer) label(first, last int, name string) {
	if name != "__proto__" {
		r.insert(r.list[first].start, "{ %s: ", name)
		r.insert(r.list[last].end, " }.%s", name)
	}
}
