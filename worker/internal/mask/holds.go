package mask

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// ours lists further fields that hold no text of the run's.
var ours = map[protoreflect.FullName]bool{
	"trestle.agentloop.v1.ToolCall.id":       true,
	"trestle.host.v1.ArtifactRef.id":         true,
	"trestle.host.v1.Tape.anchor":            true,
	"trestle.host.v1.Tape.encrypted":         true,
	"trestle.journal.v1.Outcome.directories": true,
	"trestle.journal.v1.Record.held":         true,
	"trestle.journal.v1.Record.released":     true,
	"trestle.journal.v1.Outcome.timer":       true,
	"trestle.journal.v1.Standing.open":       true,
	"trestle.journal.v1.Standing.left_out":   true,
	"trestle.journal.v1.Checkpoint.disk_id":  true,
	"trestle.journal.v1.Checkpoint.secrets":  true,
	"trestle.journal.v1.Checkpoint.snapshot": true,
}

// Holds names a secret in m, for what must be kept whole or not at all. Unlike
// Pass, it looks into a model's replies.
func (k Mask) Holds(m proto.Message) (name string, found bool) {
	_ = protorange.Range(m.ProtoReflect(), func(at protopath.Values) error {
		text, isText := at.Index(-1).Value.Interface().(string)
		if !isText {
			return nil
		}
		var field protoreflect.FieldDescriptor
		for _, step := range at.Path {
			if step.Kind() != protopath.FieldAccessStep {
				continue
			}
			if field = step.FieldDescriptor(); verbatim[field.FullName()] || ours[field.FullName()] {
				return nil
			}
		}
		if name, found = k.Find(text); !found && strings.HasSuffix(string(field.Name()), "_json") {
			// Escapes can hide a secret from Find.
			if masked := k.JSON(text); masked != text {
				name, found = k.Markers(masked)[0], true
			}
		}
		if found {
			return protorange.Terminate
		}
		return nil
	})
	return name, found
}
