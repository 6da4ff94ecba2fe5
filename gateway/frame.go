package gateway

import (
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// frame is an encoded message. The gateway passes it on undecoded, so it also
// carries fields that are newer than the gateway. Of two values of one field the
// last counts, so a field is set by appending it, with no copy of a large input.
type frame []byte

// fields holds a message's own scalars by number. Its bytes are the frame's.
type fields struct {
	numbers map[protowire.Number]uint64
	bytes   map[protowire.Number][]byte
}

// read returns the fields of f that its type knows.
func (f frame) read(kind protoreflect.MessageDescriptor) (fields, error) {
	found := fields{map[protowire.Number]uint64{}, map[protowire.Number][]byte{}}
	for len(f) > 0 {
		number, wireType, length := protowire.ConsumeField(f)
		if length < 0 {
			return found, malformed("%v", protowire.ParseError(length))
		}
		_, _, tagLength := protowire.ConsumeTag(f)
		value := f[tagLength:length]
		f = f[length:]
		switch field := kind.Fields().ByNumber(number); {
		case field == nil:
		case wireType == protowire.VarintType:
			found.numbers[number], _ = protowire.ConsumeVarint(value)
		case wireType == protowire.BytesType:
			found.bytes[number], _ = protowire.ConsumeBytes(value)
			if field.Kind() == protoreflect.StringKind && !utf8.Valid(found.bytes[number]) {
				return found, malformed("%s is not UTF-8", field.Name())
			}
		}
	}
	return found, nil
}

func malformed(format string, args ...any) error {
	return fault.New(fault.Validation, "the request is malformed: "+format, args...)
}

func (f *frame) setString(number protowire.Number, value string) {
	*f = protowire.AppendString(protowire.AppendTag(*f, number, protowire.BytesType), value)
}

func (f *frame) setFalse(number protowire.Number) {
	*f = protowire.AppendVarint(protowire.AppendTag(*f, number, protowire.VarintType), 0)
}
