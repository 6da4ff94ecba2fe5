package typegen

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const pythonHead = `"""Written by ` + "`trestle types`" + `. Run it again in place of editing this file."""

# ruff: noqa
from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypedDict

from trestle import Workflow
`

// reserved are the words that a field of a class may not be called: Python's, and those that the annotations use.
var reserved = strings.Fields(`False None True and as assert async await break class continue def del elif else except finally for from
	global if import in is lambda nonlocal not or pass raise return try while with yield bool dict float int list str Any Literal`)

// maxMerges bounds the classes that the intersections of a workflow may add, as each union in one multiplies them.
const maxMerges = 1000

// python writes a module for Python 3.10, which has no NotRequired.
type python struct {
	out    strings.Builder
	taken  names
	merges int
	// classes holds the name of each object that has been written.
	classes map[*shape]string
}

// Python returns a module with each workflow's TypedDicts, and a constant that the client takes in place of its slug.
func Python(workflows []Workflow) string {
	p := &python{taken: names{}, classes: map[*shape]string{}}
	p.out.WriteString(pythonHead)
	for _, w := range readAll(workflows, p.taken) {
		p.merges = 0
		for _, d := range w.declarations {
			if isClass(d.shape) {
				p.classes[d.shape] = d.name
			}
		}
		for _, d := range w.declarations {
			if isClass(d.shape) {
				p.class(d.name, d.shape)
			} else {
				// Quoted, so that it may name what comes later.
				alias := quote(p.annotation(d.shape, d.name+"Value"))
				fmt.Fprintf(&p.out, "\n\n%s: TypeAlias = %s\n", d.name, alias)
			}
		}
		fmt.Fprintf(&p.out, "\n\n%s%s: Workflow[%s, %s] = Workflow(%s)\n",
			pyComment(w.Description, ""), p.taken.claim(constantName(w.Slug)), w.input.name, w.output.name, quote(w.Slug))
	}
	return p.out.String()
}

func constantName(slug string) string {
	name := strings.ToUpper(strings.Join(word.FindAllString(slug, -1), "_"))
	if name == "" || name[0] <= '9' {
		return "WORKFLOW_" + name
	}
	return name
}

// pyComment begins with "#:", so that no text can pass for a directive such as "# type:".
func pyComment(text, indent string) string {
	if text = oneLine(text); text == "" {
		return ""
	}
	return indent + "#: " + text + "\n"
}

func isClass(s *shape) bool { return s.kind == object && len(s.fields) > 0 }

var pyPrimitives = map[string]string{"null": "None", "string": "str", "boolean": "bool", "number": "float", "integer": "int"}

// annotation returns the type of a shape, and writes the classes that it needs, which are named after `place`.
func (p *python) annotation(s *shape, place string) string {
	switch s.kind {
	case primitive:
		return pyPrimitives[s.name]
	case literal, union:
		return p.union(s, place)
	case reference:
		return s.target.name
	case array:
		return "list[" + p.annotation(s.rest, place+"Item") + "]"
	case tuple: // JSON gives a list.
		items := slices.Clone(s.members)
		if s.rest != nil {
			items = append(items, s.rest)
		}
		return "list[" + p.annotation(unionOf(items), place+"Item") + "]"
	case intersection:
		merged := s.members[0]
		for _, member := range s.members[1:] {
			merged = p.merge(merged, member)
		}
		return p.annotation(merged, place)
	case object:
		if !isClass(s) {
			return "dict[str, " + p.annotation(s.rest, place+"Value") + "]"
		}
		if p.classes[s] == "" {
			p.classes[s] = p.taken.claim(place)
			p.class(p.classes[s], s)
		}
		return p.classes[s]
	}
	return "Any"
}

func (p *python) union(s *shape, place string) string {
	branches := s.members
	if s.kind == literal {
		branches = []*shape{s}
	}
	var literals, others []string
	for _, branch := range branches {
		switch value := branch.value.(type) {
		case string:
			literals = append(literals, quote(value))
		case bool:
			literals = append(literals, pascal(strconv.FormatBool(value), ""))
		case float64:
			if value == math.Trunc(value) && math.Abs(value) < 1<<53 {
				literals = append(literals, strconv.FormatInt(int64(value), 10))
			} else {
				others = appendNew(others, "float")
			}
		default:
			others = appendNew(others, p.annotation(branch, place+tagOf(branch)))
		}
	}
	if len(literals) > 0 {
		others = slices.Insert(others, 0, "Literal["+strings.Join(literals, ", ")+"]")
	}
	return strings.Join(others, " | ")
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// tagOf names a branch of a union by its first fixed string, as in {"kind": "card"}.
func tagOf(branch *shape) string {
	for _, f := range branch.fields {
		if tag, ok := f.shape.value.(string); ok {
			return pascal(tag, "")
		}
	}
	return ""
}

// merge stands in for an intersection, which Python lacks. Where it cannot be exact it gives the wider type.
func (p *python) merge(a, b *shape) *shape {
	if p.merges++; p.merges > maxMerges {
		return &shape{}
	}
	switch {
	case a.kind == reference:
		return p.merge(a.target.shape, b)
	case b.kind == reference:
		return p.merge(a, b.target.shape)
	case a.kind == anything:
		return b
	case b.kind == intersection:
		for _, member := range b.members {
			a = p.merge(a, member)
		}
		return a
	case a.kind == intersection, b.kind == union && a.kind != union:
		return p.merge(b, a)
	case a.kind == union:
		var branches []*shape
		for _, branch := range a.members {
			branches = append(branches, p.merge(branch, b))
		}
		return unionOf(branches)
	case a.kind != object || b.kind != object:
		return a
	}
	merged := &shape{kind: object, fields: slices.Clone(a.fields), rest: a.rest}
	for _, f := range b.fields {
		i := slices.IndexFunc(merged.fields, func(known field) bool { return known.name == f.name })
		if i < 0 {
			merged.fields = append(merged.fields, f)
			continue
		}
		known := &merged.fields[i]
		if known.required = known.required || f.required; known.shape.kind == anything {
			known.shape = f.shape
		}
	}
	return merged
}

// class writes a TypedDict. One with both required and optional fields inherits the first from a class of their own.
func (p *python) class(name string, s *shape) {
	groups := map[bool][]field{}
	types, isPlain := map[string]string{}, true
	for _, f := range s.fields {
		groups[f.required], types[f.name] = append(groups[f.required], f), p.annotation(f.shape, name+pascal(f.name, ""))
		isPlain = isPlain && identifier.MatchString(f.name) && !strings.HasPrefix(f.name, "__") && !slices.Contains(reserved, f.name) && !p.taken[f.name]
	}
	totals := map[bool]string{false: ", total=False"}
	write := func(name, base string, required bool) {
		fmt.Fprintf(&p.out, "\n\nclass %s(%s%s):\n", name, base, totals[required])
		for _, f := range groups[required] {
			fmt.Fprintf(&p.out, "%s    %s: %s\n", pyComment(f.description, "    "), f.name, types[f.name])
		}
	}
	switch {
	case isPlain && len(groups) == 1:
		write(name, "TypedDict", s.fields[0].required)
	case isPlain:
		base := p.taken.claim("_" + name + "Required")
		write(base, "TypedDict", true)
		write(name, base, false)
	default: // Only a call can give a field a name such as "content-type".
		var bases []string
		for _, required := range []bool{true, false} {
			if len(groups[required]) == 0 {
				continue
			}
			base := p.taken.claim("_" + name + "Fields")
			bases = append(bases, base)
			fmt.Fprintf(&p.out, "\n\n%s = TypedDict(%s, {\n", base, quote(base))
			for _, f := range groups[required] {
				fmt.Fprintf(&p.out, "%s    %s: %s,\n", pyComment(f.description, "    "), quote(f.name), quote(types[f.name]))
			}
			fmt.Fprintf(&p.out, "}%s)\n", totals[required])
		}
		fmt.Fprintf(&p.out, "\n\nclass %s(%s):\n    pass\n", name, strings.Join(bases, ", "))
	}
}
