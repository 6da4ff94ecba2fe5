package typegen

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

type kind int

const (
	anything kind = iota
	nothing
	primitive
	literal
	array
	tuple
	object
	union
	intersection
	reference
)

// shape is what a type can say of a schema. What it cannot say, such as a pattern, is left out.
type shape struct {
	kind kind
	// name is a primitive's in JSON Schema, and value a literal's.
	name  string
	value any
	// members are a union's, an intersection's or a tuple's. A tuple needs the first `required` of them.
	members  []*shape
	required int
	fields   []field
	// rest is an array's items, or what else a tuple or an object may have. It is nil if the schema names nothing.
	rest   *shape
	target *declaration
}

type field struct {
	name, description string
	shape             *shape
	required          bool
}

// members is a JSON object that remembers its author's order.
type members struct {
	keys   []string
	values map[string]json.RawMessage
}

// membersOf gives none for what is no object.
func membersOf(text json.RawMessage) members {
	m := members{values: map[string]json.RawMessage{}}
	decoder := json.NewDecoder(bytes.NewReader(text))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return m
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, isKey := token.(string)
		var value json.RawMessage
		if !isKey || decoder.Decode(&value) != nil {
			break
		}
		if m.values[key] == nil {
			m.keys = append(m.keys, key)
		}
		m.values[key] = value
	}
	return m
}

// as gives the zero value for a keyword that is missing or of another type.
func as[T any](text json.RawMessage) (value T) {
	_ = json.Unmarshal(text, &value)
	return value
}

type reader struct {
	root         json.RawMessage
	taken        names
	byPointer    map[string]*declaration
	declarations []*declaration
	// opened holds, by pointer, the members of each object or array that a $ref has led through.
	opened map[string]map[string]json.RawMessage
}

// read returns the declaration of a schema, and then those of what it refers to.
func read(schema, name string, taken names) []*declaration {
	root := &declaration{name: name}
	r := &reader{root: json.RawMessage(schema), taken: taken, byPointer: map[string]*declaration{"#": root}, declarations: []*declaration{root}}
	r.opened = map[string]map[string]json.RawMessage{}
	root.shape = r.shape(r.root)
	return r.declarations
}

func (r *reader) shape(text json.RawMessage) *shape {
	if string(text) == "false" {
		return &shape{kind: nothing}
	}
	keywords := membersOf(text).values
	if not := string(keywords["not"]); not == "{}" || not == "true" {
		return &shape{kind: nothing}
	}
	parts := append(r.shapes(keywords["allOf"]), r.own(keywords), r.follow(as[string](keywords["$ref"])))
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if keywords[keyword] != nil {
			parts = append(parts, unionOf(r.shapes(keywords[keyword])))
		}
	}
	parts = slices.DeleteFunc(parts, func(part *shape) bool { return part.kind == anything })
	switch len(parts) {
	case 0:
		return &shape{}
	case 1:
		return parts[0]
	}
	return &shape{kind: intersection, members: parts}
}

func (r *reader) shapes(list json.RawMessage) (all []*shape) {
	for _, text := range as[[]json.RawMessage](list) {
		all = append(all, r.shape(text))
	}
	return all
}

func unionOf(branches []*shape) *shape {
	branches = slices.DeleteFunc(branches, func(branch *shape) bool { return branch.kind == nothing })
	switch {
	case len(branches) == 0:
		return &shape{kind: nothing}
	case len(branches) == 1:
		return branches[0]
	case slices.ContainsFunc(branches, func(branch *shape) bool { return branch.kind == anything }):
		return &shape{}
	}
	return &shape{kind: union, members: branches}
}

// own reads the keywords that a schema does not leave to other schemas.
func (r *reader) own(keywords map[string]json.RawMessage) *shape {
	var branches []*shape
	types := as[[]string](keywords["type"])
	if name := as[string](keywords["type"]); name != "" {
		types = []string{name}
	} else if types == nil && keywords["properties"] != nil {
		types = []string{"object"}
	}
	if keywords["const"] != nil || keywords["enum"] != nil {
		values := as[[]any](keywords["enum"])
		if keywords["const"] != nil {
			values = []any{as[any](keywords["const"])}
		}
		for _, value := range values {
			branches = append(branches, literalOf(value))
		}
	} else if types == nil {
		return &shape{}
	} else {
		for _, name := range slices.Compact(types) {
			branches = append(branches, r.ofType(name, keywords))
		}
	}
	if as[bool](keywords["nullable"]) {
		branches = append(branches, literalOf(nil))
	}
	return unionOf(branches)
}

func literalOf(value any) *shape {
	switch value.(type) {
	case nil:
		return &shape{kind: primitive, name: "null"}
	case string, bool, float64:
		return &shape{kind: literal, value: value}
	}
	return &shape{}
}

func (r *reader) ofType(name string, keywords map[string]json.RawMessage) *shape {
	switch name {
	case "null", "string", "boolean", "number", "integer":
		return &shape{kind: primitive, name: name}
	case "array":
		return r.array(keywords)
	case "object":
		return r.object(keywords)
	}
	return &shape{}
}

func (r *reader) array(keywords map[string]json.RawMessage) *shape {
	first, rest := keywords["prefixItems"], keywords["items"]
	if bytes.HasPrefix(rest, []byte("[")) { // As the drafts before 2020 write a tuple.
		first, rest = rest, keywords["additionalItems"]
	}
	s := &shape{kind: tuple, members: r.shapes(first), rest: r.shape(rest), required: as[int](keywords["minItems"])}
	if len(s.members) == 0 {
		s.kind = array
	} else if s.rest.kind == nothing || as[int](keywords["maxItems"]) == len(s.members) {
		s.rest = nil
	}
	return s
}

func (r *reader) object(keywords map[string]json.RawMessage) *shape {
	s := &shape{kind: object}
	properties, required := membersOf(keywords["properties"]), map[string]bool{}
	for _, name := range as[[]string](keywords["required"]) {
		required[name] = true
	}
	var others *shape
	if keywords["additionalProperties"] != nil {
		others = r.shape(keywords["additionalProperties"])
	}
	if keywords["patternProperties"] != nil {
		others = &shape{}
	}
	for _, name := range properties.keys {
		text := properties.values[name]
		s.fields = append(s.fields, field{name, as[string](membersOf(text).values["description"]), r.shape(text), required[name]})
		delete(required, name)
	}
	for _, name := range slices.Sorted(maps.Keys(required)) {
		s.fields = append(s.fields, field{name: name, shape: cmp.Or(others, &shape{}), required: true})
	}
	if len(s.fields) == 0 {
		s.rest = cmp.Or(others, &shape{})
	} else if others != nil && others.kind != nothing {
		s.rest = others
	}
	return s
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// follow declares what a $ref points to. One that is no JSON Pointer gives any type.
func (r *reader) follow(ref string) *shape {
	pointer, err := url.PathUnescape(ref)
	if known := r.byPointer[pointer]; known != nil {
		return &shape{kind: reference, target: known}
	}
	if err != nil || !strings.HasPrefix(pointer, "#/") {
		return &shape{}
	}
	text, at, last := r.root, "#", ""
	for key := range strings.SplitSeq(pointer[2:], "/") {
		if r.opened[at] == nil {
			r.opened[at] = membersOf(text).values
			for i, item := range as[[]json.RawMessage](text) {
				r.opened[at][strconv.Itoa(i)] = item
			}
		}
		last = pointerEscapes.Replace(key)
		text, at = r.opened[at][last], at+"/"+key
	}
	d := &declaration{name: r.taken.claim(r.declarations[0].name + pascal(last, ""))}
	r.byPointer[pointer], r.declarations = d, append(r.declarations, d)
	d.shape = r.shape(text)
	return &shape{kind: reference, target: d}
}
