package typegen

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// TypeScript returns a module that declares each workflow's types, and adds them to the SDK's Workflows.
func TypeScript(workflows []Workflow) string {
	var out, entries strings.Builder
	out.WriteString("// Written by `trestle types`. Run it again in place of editing this file.\n\nimport type {} from \"@trestle/sdk\";\n")
	for _, w := range readAll(workflows, names{}) {
		for _, d := range w.declarations {
			fmt.Fprintf(&out, "\nexport type %s = %s;\n", d.name, tsType(d.shape, ""))
		}
		fmt.Fprintf(&entries, "%s    %s: { input: %s; output: %s };\n", tsComment(w.Description, "    "), quote(w.Slug), w.input.name, w.output.name)
	}
	fmt.Fprintf(&out, "\ndeclare module \"@trestle/sdk\" {\n  interface Workflows {\n%s  }\n}\n", entries.String())
	return out.String()
}

// quote writes a literal that TypeScript and Python both read.
func quote(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It came from JSON.
	return strings.TrimSpace(text.String())
}

func tsComment(text, indent string) string {
	if text = oneLine(text); text == "" {
		return ""
	}
	return indent + "/** " + strings.ReplaceAll(text, "*/", `*\/`) + " */\n"
}

func tsType(s *shape, indent string) string {
	switch s.kind {
	case nothing:
		return "never"
	case primitive:
		return strings.Replace(s.name, "integer", "number", 1)
	case literal:
		return quote(s.value)
	case reference:
		return s.target.name
	case array:
		return tsOperand(s.rest, indent) + "[]"
	case tuple:
		return tsTuple(s, indent)
	case object:
		return tsObject(s, indent)
	case union, intersection:
		write, operator := tsType, " | "
		if s.kind == intersection {
			write, operator = tsOperand, " & "
		}
		parts := make([]string, len(s.members))
		for i, member := range s.members {
			parts[i] = write(member, indent)
		}
		return strings.Join(parts, operator)
	}
	return "unknown"
}

func tsOperand(s *shape, indent string) string {
	if s.kind == union || s.kind == intersection {
		return "(" + tsType(s, indent) + ")"
	}
	return tsType(s, indent)
}

func tsTuple(s *shape, indent string) string {
	var parts []string
	for i, member := range s.members {
		if i < s.required {
			parts = append(parts, tsType(member, indent))
		} else {
			parts = append(parts, tsOperand(member, indent)+"?")
		}
	}
	if s.rest != nil {
		parts = append(parts, "..."+tsOperand(s.rest, indent)+"[]")
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

var identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func tsObject(s *shape, indent string) string {
	if len(s.fields) == 0 {
		return "{ [key: string]: " + tsType(s.rest, indent) + " }"
	}
	var out strings.Builder
	inner := indent + "  "
	for _, f := range s.fields {
		key := f.name
		if !identifier.MatchString(key) {
			key = quote(key)
		}
		if !f.required {
			key += "?"
		}
		fmt.Fprintf(&out, "%s%s%s: %s;\n", tsComment(f.description, inner), inner, key, tsType(f.shape, inner))
	}
	if s.rest != nil { // An index signature has to admit the named fields too.
		out.WriteString(inner + "[key: string]: unknown;\n")
	}
	return "{\n" + out.String() + indent + "}"
}
