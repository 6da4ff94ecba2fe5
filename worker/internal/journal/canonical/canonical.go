// Package canonical encodes the arguments of a call for the hash in its journal key.
//
// Keys are stored, so these bytes must never change, and the protobuf library
// promises no such thing, even of its "deterministic" output. The encoding is
// protobuf's wire format as version 1.36 of that library wrote it, which is what
// the first stored keys hashed:
//
//   - Only the fields that are set are written, so adding a field changes no key.
//   - Fields outside a oneof come first, by number. An optional field is one of these.
//   - Then come the oneofs, in the order of their declaration, and last any unknown fields.
//   - A map's entries are sorted by key, and hold their key and value even when those are zero.
//   - A list of numbers is packed, unless its field says otherwise.
package canonical

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Encode returns the bytes that stand for a proto3 message. A nil message has none.
func Encode(message proto.Message) []byte {
	if message == nil {
		return nil
	}
	return appendMessage(nil, message.ProtoReflect())
}

func appendMessage(b []byte, message protoreflect.Message) []byte {
	var fields []protoreflect.FieldDescriptor
	for field := range message.Range {
		fields = append(fields, field)
	}
	slices.SortFunc(fields, func(x, y protoreflect.FieldDescriptor) int {
		return cmp.Or(cmp.Compare(oneofIndex(x), oneofIndex(y)), cmp.Compare(x.Number(), y.Number()))
	})
	for _, field := range fields {
		switch value := message.Get(field); {
		case field.IsMap():
			b = appendMap(b, field, value.Map())
		case field.IsList():
			b = appendList(b, field, value.List())
		default:
			b = appendField(b, field, value)
		}
	}
	return append(b, message.GetUnknown()...)
}

// oneofIndex is -1 for a field outside a oneof.
func oneofIndex(field protoreflect.FieldDescriptor) int {
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		return oneof.Index()
	}
	return -1
}

func appendMap(b []byte, field protoreflect.FieldDescriptor, entries protoreflect.Map) []byte {
	var keys []protoreflect.MapKey
	for key := range entries.Range {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, compareKeys)
	for _, key := range keys {
		entry := appendField(nil, field.MapKey(), key.Value())
		entry = appendField(entry, field.MapValue(), entries.Get(key))
		b = protowire.AppendTag(b, field.Number(), protowire.BytesType)
		b = protowire.AppendBytes(b, entry)
	}
	return b
}

func compareKeys(x, y protoreflect.MapKey) int {
	switch x.Interface().(type) {
	case int32, int64:
		return cmp.Compare(x.Int(), y.Int())
	case uint32, uint64:
		return cmp.Compare(x.Uint(), y.Uint())
	}
	return cmp.Compare(x.String(), y.String()) // "false" sorts before "true".
}

func appendList(b []byte, field protoreflect.FieldDescriptor, list protoreflect.List) []byte {
	if !field.IsPacked() {
		for i := range list.Len() {
			b = appendField(b, field, list.Get(i))
		}
		return b
	}
	var packed []byte
	for i := range list.Len() {
		packed = appendValue(packed, field.Kind(), list.Get(i))
	}
	b = protowire.AppendTag(b, field.Number(), protowire.BytesType)
	return protowire.AppendBytes(b, packed)
}

func appendField(b []byte, field protoreflect.FieldDescriptor, value protoreflect.Value) []byte {
	b = protowire.AppendTag(b, field.Number(), wireType(field.Kind()))
	return appendValue(b, field.Kind(), value)
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	default:
		return protowire.VarintType
	}
}

func appendValue(b []byte, kind protoreflect.Kind, value protoreflect.Value) []byte {
	switch kind {
	case protoreflect.BoolKind:
		return protowire.AppendVarint(b, protowire.EncodeBool(value.Bool()))
	case protoreflect.EnumKind:
		return protowire.AppendVarint(b, uint64(value.Enum()))
	case protoreflect.Int32Kind, protoreflect.Int64Kind:
		return protowire.AppendVarint(b, uint64(value.Int()))
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return protowire.AppendVarint(b, protowire.EncodeZigZag(value.Int()))
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		return protowire.AppendVarint(b, value.Uint())
	case protoreflect.Fixed32Kind:
		return protowire.AppendFixed32(b, uint32(value.Uint()))
	case protoreflect.Sfixed32Kind:
		return protowire.AppendFixed32(b, uint32(value.Int()))
	case protoreflect.FloatKind:
		return protowire.AppendFixed32(b, math.Float32bits(float32(value.Float())))
	case protoreflect.Fixed64Kind:
		return protowire.AppendFixed64(b, value.Uint())
	case protoreflect.Sfixed64Kind:
		return protowire.AppendFixed64(b, uint64(value.Int()))
	case protoreflect.DoubleKind:
		return protowire.AppendFixed64(b, math.Float64bits(value.Float()))
	case protoreflect.StringKind:
		return protowire.AppendString(b, value.String())
	case protoreflect.BytesKind:
		return protowire.AppendBytes(b, value.Bytes())
	default:
		return protowire.AppendBytes(b, appendMessage(nil, value.Message()))
	}
}
