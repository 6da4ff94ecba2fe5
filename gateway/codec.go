package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// frame is an encoded message. The gateway passes it on unread, so it also
// carries fields that are newer than the gateway.
type frame []byte

// binaryCodec serves both Connect and gRPC.
type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(v any) ([]byte, error) {
	if f, ok := v.(*frame); ok {
		return bytes.Clone(*f), nil // Connect reuses what it is given as a buffer.
	}
	return proto.Marshal(v.(proto.Message)) // A status.
}

func (binaryCodec) Unmarshal(data []byte, v any) error {
	*v.(*frame) = bytes.Clone(data)
	return nil
}

// jsonCodec is one method's. It refuses an unknown field, which Connect's own
// would ignore.
type jsonCodec struct {
	name   string
	method protoreflect.MethodDescriptor
}

func (c jsonCodec) Name() string { return c.name }

func (c jsonCodec) Marshal(v any) ([]byte, error) {
	message := dynamicpb.NewMessage(c.method.Output())
	if err := proto.Unmarshal(*v.(*frame), message); err != nil {
		return nil, err
	}
	return protojson.Marshal(message)
}

func (c jsonCodec) Unmarshal(data []byte, v any) (err error) {
	message := dynamicpb.NewMessage(c.method.Input())
	if err := protojson.Unmarshal([]byte(cmp.Or(string(data), "{}")), message); err != nil {
		if !json.Valid(data) {
			return fmt.Errorf("%w; send JSON as UTF-8, with no byte order mark", err)
		}
		return err
	}
	*v.(*frame), err = proto.Marshal(message)
	return err
}
