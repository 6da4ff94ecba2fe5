// Package mask is the one way by which text leaves an attempt. Whatever goes to
// agentloop, the event log, a span or the worker's log is masked here first,
// and only then cut to its limit.
//
// Messages are walked by reflection, so a new field is masked unless it is
// added to the list of those that are not.
package mask

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

// verbatim lists the fields that hold no text of the run's, and that their
// readers match exactly: a secret that happens to be "stdout" must not break them.
var verbatim = map[protoreflect.FullName]bool{
	"trestle.runner.v1.Event.agent_id":         true,
	"trestle.runner.v1.ArtifactWritten.id":     true,
	"trestle.runner.v1.CommandOutput.stream":   true,
	"trestle.runner.v1.NodeStarted.kind":       true,
	"trestle.runner.v1.Parked.gate_entries":    true,
	"trestle.runner.v1.Notice.code":            true,
	"trestle.runner.v1.ProgramOutput.stream":   true,
	"trestle.runner.v1.Suspended.reason":       true,
	"trestle.runner.v1.TextBlock.block_id":     true,
	"trestle.runner.v1.ToolCallResult.kind":    true,
	"trestle.runner.v1.ToolOutputDelta.stream": true,
	"trestle.runner.v1.TurnEnded.reason":       true,
	"trestle.agentloop.v1.Reasoning.effort":    true,
	"trestle.agentloop.v1.ToolResult.call_id":  true,

	"trestle.runner.v1.WorkspacePersistSkipped.reason": true,
	"trestle.runner.v1.CompactionEnded.method":         true,
	"trestle.agentloop.v1.Compaction.stale_call_ids":   true,
	"trestle.agentloop.v1.Omitted.call_ids":            true,
	// Masking would corrupt an image or a PDF.
	"trestle.agentloop.v1.Media.data":      true,
	"trestle.agentloop.v1.Media.mime_type": true,
	// An inline tool whose name holds a secret is refused.
	"trestle.agentloop.v1.ToolSpec.name": true,
}

// Mask knows the secrets of one attempt. It is safe for concurrent use.
type Mask struct{ *redact.Redactor }

// The names in the markers of minted tokens.
const (
	IDToken  = "ID_TOKEN"
	APIToken = "API_TOKEN"
)

// New returns a Mask that knows no secret yet, but knows a minted token when it sees one.
func New() Mask {
	k := Mask{redact.New()}
	k.AddPrefix(IDToken, access.IDTokenPrefix)
	k.AddPrefix(APIToken, access.APITokenPrefix)
	return k
}

// Text returns s masked, as valid UTF-8.
func (k Mask) Text(s string) string { return valid(k.String(s)) }

// Value returns a JSON value with its texts masked.
func (k Mask) Value(value json.RawMessage) json.RawMessage {
	return json.RawMessage(k.JSON(string(value)))
}

// Pass masks and cuts every text of m, in place. A model's own replies stay as
// they are: it wrote them, and its provider may have signed them.
func (k Mask) Pass(m proto.Message) { k.message(m.ProtoReflect()) }

func (k Mask) message(m protoreflect.Message) {
	if said, ok := m.Interface().(*agentloopv1.Message); ok && said.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
		return
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case verbatim[field.FullName()]:
		case field.IsList():
			for list, i := value.List(), 0; i < list.Len(); i++ {
				list.Set(i, k.value(field, list.Get(i)))
			}
		case field.IsMap():
			masked := m.NewField(field)
			value.Map().Range(func(key protoreflect.MapKey, entry protoreflect.Value) bool {
				masked.Map().Set(k.value(field.MapKey(), key.Value()).MapKey(), k.value(field.MapValue(), entry))
				return true
			})
			m.Set(field, masked)
		default:
			m.Set(field, k.value(field, value))
		}
		return true
	})
}

func (k Mask) value(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		k.message(value.Message())
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte(k.String(string(value.Bytes()))))
	case protoreflect.StringKind:
		hide := k.String
		if strings.HasSuffix(string(field.Name()), "_json") {
			hide = k.JSON
		}
		text := valid(hide(value.String()))
		if limit, ok := limits[field.FullName()]; ok {
			text = limit.cut(text)
		}
		return protoreflect.ValueOfString(text)
	}
	return value
}

func valid(s string) string {
	if utf8.ValidString(s) {
		return s
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}
