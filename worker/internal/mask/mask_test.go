package mask

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"pgregory.net/rapid"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

const secret = "QZ-hunter2-swordfish"

func knowing(value string) Mask {
	g := New()
	g.Add("KEY", value)
	return g
}

// plant calls check once for each text field under m, with the secret in that field alone.
func plant(m protoreflect.Message, check func(protoreflect.FieldDescriptor)) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		field, text := fields.Get(i), protoreflect.ValueOfString("a "+secret+" b")
		switch {
		case field.IsMap() && field.MapValue().Message() != nil:
			m.Mutable(field).Map().Mutable(text.MapKey())
			check(field)
			m.Clear(field)
			plant(m.Mutable(field).Map().Mutable(protoreflect.ValueOfString("key").MapKey()).Message(), check)
		case field.IsMap() && field.MapValue().Kind() != protoreflect.StringKind:
			m.Mutable(field).Map().Set(text.MapKey(), field.MapValue().Default())
			check(field)
		case field.IsMap():
			m.Mutable(field).Map().Set(text.MapKey(), text)
			check(field)
		case field.Message() != nil && field.IsList():
			plant(m.Mutable(field).List().AppendMutable().Message(), check)
		case field.Message() != nil:
			plant(m.Mutable(field).Message(), check)
		case field.Kind() == protoreflect.BytesKind && field.IsList():
			m.Mutable(field).List().Append(protoreflect.ValueOfBytes([]byte(text.String())))
			check(field)
		case field.Kind() == protoreflect.BytesKind:
			m.Set(field, protoreflect.ValueOfBytes([]byte(text.String())))
			check(field)
		case field.Kind() == protoreflect.StringKind && field.IsList():
			m.Mutable(field).List().Append(text)
			check(field)
		case field.Kind() == protoreflect.StringKind:
			m.Set(field, text)
			check(field)
		}
		m.Clear(field)
	}
}

func TestEveryTextFieldIsMasked(t *testing.T) {
	g, checked := knowing(secret), 0
	// The last has maps and bytes, which the others may get.
	for _, root := range []proto.Message{new(runnerv1.ReportRequest), new(agentloopv1.RunAgentRequest), new(hostv1.WorkerMessage)} {
		plant(root.ProtoReflect(), func(field protoreflect.FieldDescriptor) {
			checked++
			passed := proto.Clone(root)
			g.Pass(passed)
			wire, err := proto.Marshal(passed)
			if err != nil {
				t.Fatal(err)
			}
			masked := strings.Contains(string(wire), "a [redacted:KEY] b") && !strings.Contains(string(wire), secret)
			if masked == verbatim[field.FullName()] {
				t.Errorf("%s: masked = %v", field.FullName(), masked)
			}
		})
	}
	if checked < 80 {
		t.Errorf("only %d fields were checked", checked)
	}
}

func TestTheTablesNameRealFields(t *testing.T) {
	exists := func(name protoreflect.FullName) {
		if _, err := protoregistry.GlobalFiles.FindDescriptorByName(name); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	for name := range verbatim {
		exists(name)
	}
	for name := range limits {
		exists(name)
	}
}

func TestAModelsOwnRepliesAreUnchanged(t *testing.T) {
	said := func(role agentloopv1.Role, text string) *agentloopv1.Message {
		return &agentloopv1.Message{Role: role, Blocks: []*agentloopv1.Block{{Kind: &agentloopv1.Block_Text{Text: text}}}}
	}
	const user, model = agentloopv1.Role_ROLE_USER, agentloopv1.Role_ROLE_ASSISTANT
	got := &agentloopv1.Start{Transcript: []*agentloopv1.Message{said(user, secret), said(model, secret)}}
	knowing(secret).Pass(got)
	if want := (&agentloopv1.Start{Transcript: []*agentloopv1.Message{said(user, "[redacted:KEY]"), said(model, secret)}}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestJSONStaysJSON(t *testing.T) {
	outcome := &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: `{"z":48151623,"a":"4815\u0031623"}`}}
	knowing("48151623").Pass(outcome)
	if got := outcome.GetOutputJson(); got != `{"z":"[redacted:KEY]","a":"[redacted:KEY]"}` || !json.Valid([]byte(got)) {
		t.Errorf("got %s", got)
	}
}

func TestMasksBeforeItCuts(t *testing.T) {
	g := knowing(secret)
	rapid.Check(t, func(t *rapid.T) {
		filler := rapid.SampledFrom([]string{"x", "é", "😀"}).Draw(t, "filler")
		short, tail := rapid.IntRange(0, 30).Draw(t, "short"), rapid.SampledFrom([]string{"", "\xff", " and more and more"}).Draw(t, "tail")
		failure := &apiv1.Error{Message: strings.Repeat(filler, (64<<10-short)/len(filler)) + secret + tail}
		result := &runnerv1.ToolCallResult{Text: strings.Repeat(filler, 32_000-short) + secret + tail}
		for _, m := range []proto.Message{failure, result} {
			g.Pass(m)
			again := proto.Clone(m)
			if g.Pass(again); !proto.Equal(m, again) {
				t.Fatal("a second pass changed it")
			}
		}
		for _, text := range []string{failure.GetMessage(), result.GetText()} {
			if strings.Contains(text, secret[:1]) || !utf8.ValidString(text) {
				t.Fatalf("it ends %q", text[len(text)-40:])
			}
		}
		if len(failure.GetMessage()) > 64<<10 || utf8.RuneCountInString(result.GetText()) > 32_000 {
			t.Fatal("a limit was passed")
		}
	})
}
