package canonical_test

import (
	"encoding/hex"
	"math"
	"testing"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/journal/canonical"
)

// The bytes are those that version 1.36.12 of the protobuf library gave. They must never change.
func TestEncode(t *testing.T) {
	withUnknown := &hostv1.Call{Kind: &hostv1.Call_DefinitionJson{DefinitionJson: "d"}}
	withUnknown.ProtoReflect().SetUnknown([]byte{0xf8, 0x7f, 1})
	for name, c := range map[string]struct {
		message proto.Message
		want    string
	}{
		"nil":                            {nil, ""},
		"a nil pointer":                  {(*hostv1.StepCall)(nil), ""},
		"fields go by number":            {&hostv1.AgentCall{HumanInput: true, Memory: proto.String("m"), Prompt: "p"}, "0a017062016d6801"},
		"an empty optional field":        {&hostv1.AgentCall{Memory: proto.String("")}, "6200"},
		"a oneof follows higher numbers": {&hostv1.Call{Id: 1, Scope: "s", Kind: &hostv1.Call_Usage{Usage: &hostv1.UsageCall{}}}, "0801c20201732a00"},
		"a zero in a oneof":              {&hostv1.SleepCall{Kind: &hostv1.SleepCall_UntilMs{}}, "110000000000000000"},
		"unknown fields come last":       {withUnknown, "e2030164f87f01"},
		"a map":                          {&hostv1.ShellCall{Env: map[string]string{"b": "", "é": "3", "": "0", "B": "2"}}, "1a050a001201301a060a01421201321a050a016212001a070a02c3a9120133"},
		"a list of texts":                {&hostv1.AgentCall{Skills: []string{"b", "", "a"}}, "5201625200520161"},
		"a packed list":                  {&descriptorpb.SourceCodeInfo_Location{Path: []int32{300, 0, -1}}, "0a0dac0200ffffffffffffffffff01"},
		"an enum":                        {&descriptorpb.FieldDescriptorProto{Type: descriptorpb.FieldDescriptorProto_TYPE_BYTES.Enum()}, "280c"},
		"bytes":                          {wrapperspb.Bytes([]byte{0, 255}), "0a0200ff"},
		"a float":                        {wrapperspb.Float(1.5), "0d0000c03f"},
		"negative zero":                  {wrapperspb.Double(math.Copysign(0, -1)), "090000000000000080"},
		"uint64":                         {wrapperspb.UInt64(math.MaxUint64), "08ffffffffffffffffff01"},
		"sint32":                         {&validate.SInt32Rules{In: []int32{-2, 2}}, "30033004"},
		"fixed32":                        {&validate.Fixed32Rules{In: []uint32{7}}, "3507000000"},
		"sfixed32":                       {&validate.SFixed32Rules{In: []int32{-7}}, "35f9ffffff"},
		"fixed64":                        {&validate.Fixed64Rules{In: []uint64{7}}, "310700000000000000"},
		"sfixed64":                       {&validate.SFixed64Rules{In: []int64{-7}}, "31f9ffffffffffffff"},
	} {
		if got := hex.EncodeToString(canonical.Encode(c.message)); got != c.want {
			t.Errorf("%s: Encode() = %q, want %q", name, got, c.want)
		}
	}
}
