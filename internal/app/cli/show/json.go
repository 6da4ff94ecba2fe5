package show

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// JSON is a message as scripts want it, on one line. Unlike the wire's JSON, it
// has every field, short enum names, real numbers, and JSON text in place:
// output_json becomes "output". A oneof's name holds the name of its set field.
// The fields that are named as unread are left out, since null would say that they have no value.
func JSON(m proto.Message, unread ...protoreflect.Name) string {
	var out bytes.Buffer
	if err := write(&out, object{m.ProtoReflect(), unread}); err != nil {
		return "null" // Only for a cost that is not a number.
	}
	return out.String()
}

// write gives encoding/json only the leaves. It would count our own levels
// against its limit on depth, which a run's output may have reached already.
func write(out *bytes.Buffer, value any) error {
	switch value := value.(type) {
	case object:
		return value.write(out)
	case []any:
		out.WriteByte('[')
		for i, item := range value {
			if i > 0 {
				out.WriteByte(',')
			}
			if err := write(out, item); err != nil {
				return err
			}
		}
		return out.WriteByte(']')
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	out.Truncate(out.Len() - len("\n"))
	return nil
}

type object struct {
	protoreflect.Message
	unread []protoreflect.Name
}

func (o object) write(out *bytes.Buffer) error {
	out.WriteByte('{')
	separator := ""
	for i, fields := 0, o.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		if slices.Contains(o.unread, field.Name()) {
			continue
		}
		if oneof := field.ContainingOneof(); oneof != nil && !o.Has(field) {
			continue
		} else if oneof != nil && !oneof.IsSynthetic() {
			fmt.Fprintf(out, "%s%q:%q", separator, oneof.Name(), field.Name())
			separator = ","
		}
		name, value := o.member(field)
		fmt.Fprintf(out, "%s%q:", separator, name)
		if err := write(out, value); err != nil {
			return err
		}
		separator = ","
	}
	return out.WriteByte('}')
}

func (o object) member(field protoreflect.FieldDescriptor) (string, any) {
	value := o.Get(field)
	if name, ok := strings.CutSuffix(field.JSONName(), "Json"); ok && name != "partial" {
		switch text := value.String(); {
		case text == "":
			return name, nil
		case json.Valid([]byte(text)):
			return name, json.RawMessage(text)
		default: // A model's arguments may be anything.
			return name, text
		}
	}
	if field.IsMap() {
		entries := map[string]any{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = single(field.MapValue(), entry)
		}
		return field.JSONName(), entries
	}
	if !field.IsList() {
		return field.JSONName(), single(field, value)
	}
	items := make([]any, value.List().Len())
	for i := range items {
		items[i] = single(field, value.List().Get(i))
	}
	return field.JSONName(), items
}

func single(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch v := value.Interface().(type) {
	case protoreflect.EnumNumber:
		return enumName(field.Enum(), v)
	case protoreflect.Message:
		if !v.IsValid() {
			return nil
		}
		if t, ok := v.Interface().(*timestamppb.Timestamp); ok {
			return t.AsTime()
		}
		return object{Message: v}
	default:
		return v
	}
}

// Enum is a value's short name, such as "completed"; empty if unspecified.
func Enum(e protoreflect.Enum) string { return enumName(e.Descriptor(), e.Number()) }

func enumName(enum protoreflect.EnumDescriptor, number protoreflect.EnumNumber) string {
	value := enum.Values().ByNumber(number)
	switch {
	case number == 0:
		return ""
	case value == nil: // From a newer server.
		return fmt.Sprint(number)
	}
	prefix := strings.TrimSuffix(string(enum.Values().Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(value.Name()), prefix))
}

// ParseEnum reads a flag's short name, in any letter case.
func ParseEnum[E interface {
	~int32
	protoreflect.Enum
}](flag, name string) (E, error) {
	var names []string
	for i, values := 1, E(0).Descriptor().Values(); i < values.Len(); i++ {
		value := E(values.Get(i).Number())
		if strings.EqualFold(Enum(value), strings.TrimSpace(name)) {
			return value, nil
		}
		names = append(names, Enum(value))
	}
	return 0, fault.New(fault.Validation, "%s cannot be %q", flag, name).WithHint("use one of %s", strings.Join(names, ", "))
}
