package bundle

import (
	"encoding/json"
	"fmt"
	"slices"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// plan is what a run needs of its signature. It is Plan in the host program's signature/apply.ts.
type plan struct {
	Absent           signature.Absent `json:"absent,omitempty"`
	Revive           json.RawMessage  `json:"revive,omitempty"`
	OutputSchemaJSON string           `json:"outputSchemaJson,omitempty"`
}

// sign completes the signature that an entry has declared, and adds to the bundle what a run needs of it.
// It returns nil if the package has no schema.
func sign(t *tree, p *program, code *compiled, s *signature.Signature, node string) (*signature.Signature, error) {
	if s == nil {
		s = new(signature.Signature)
	}
	var needs plan
	for i, side := range []*signature.Side{s.Input, s.Output} {
		if side == nil {
			continue
		}
		name := []string{"inputSchema", "outputSchema"}[i]
		checker, err := side.Compile()
		if err != nil && side == s.Output && p.definition != nil { // The worker holds a definition to it, within wider limits.
			code.warnings, s.Output = append(code.warnings, fmt.Sprintf("callers are not shown the outputSchema, as %.500s", err.Error())), nil
			continue
		}
		if err != nil {
			return nil, signature.Unusable(name, err)
		}
		for _, pattern := range checker.Unchecked {
			if side.Door == nil { // Otherwise the validator checks it.
				code.warnings = append(code.warnings, fmt.Sprintf("the pattern %#.200q of the %s cannot be compiled, and is not checked; Zod would check it", pattern, name))
			}
		}
		if side == s.Input && p.definition == nil {
			side.Absent = absence(checker, side.Absent)
		}
	}
	if s.Output != nil {
		if s.Output.Door == nil && p.definition == nil {
			needs.OutputSchemaJSON = string(s.Output.Schema)
		}
		s.Output.Door = nil
	}
	if p.definition == nil && code.hasDefault {
		code.warnings = append(code.warnings, derive(t, p.entry, s, node)...)
	}
	if s.Input == nil && s.Output == nil {
		return nil, nil
	}
	if s.Input != nil {
		if needs.Absent = s.Input.Absent; s.Input.Revives {
			needs.Revive = s.Input.Schema
		}
	}
	// A flow's builder and an agent's outputSchema are checked without it.
	if s.ShapesRuns() && (p.definition == nil || p.definition.Agent != nil && s.Input != nil) {
		text, _ := json.Marshal(needs) // Its raw part has been parsed.
		literal, _ := json.Marshal(string(text))
		code.bundle = fmt.Appendf(code.bundle, "export const __trestle_signature = JSON.parse(%s);\n", literal)
	}
	return s, s.Verify(p.descriptor)
}

// absence says what a program gets for no input. That stays null unless the schema has no room for it.
func absence(input *signature.Schema, offered signature.Absent) signature.Absent {
	refusesWhole := func(text string) bool {
		refusal := input.Check("", text)
		return refusal != nil && slices.ContainsFunc(refusal.Violations, func(v *apiv1.Violation) bool { return v.GetPath() == "" })
	}
	switch {
	case !refusesWhole("null"):
		return ""
	case offered != "":
		return offered
	case !refusesWhole("{}"):
		return signature.AbsentObject
	}
	return ""
}

// errSchemaWithoutRun comes before the entry is loaded, which for such a program would be to run it.
func errSchemaWithoutRun(entry string) error {
	return fault.New(fault.Validation, "%s exports an inputSchema or an outputSchema, but has no default export to take and give such values", entry).
		WithHint("add `export default async function run(input, context) { ... }`, or rename the export")
}
