package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// innerCodec carries frames to and from the services.
type innerCodec struct{}

func (innerCodec) Name() string { return "proto" }

func (innerCodec) Marshal(v any) (mem.BufferSlice, error) {
	return mem.BufferSlice{mem.SliceBuffer(*v.(*frame))}, nil
}

func (innerCodec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*frame) = data.Materialize()
	return nil
}

// binaryCodec carries them to and from clients.
type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(v any) ([]byte, error) {
	if f, ok := v.(*frame); ok {
		return *f, nil // Connect reuses it as a buffer, so a frame is sent only once.
	}
	return proto.Marshal(v.(proto.Message)) // A status.
}

// MarshalAppend makes Connect take a buffer from its pool for each one that it puts
// there. The pool would otherwise collect every chunk of a download.
func (c binaryCodec) MarshalAppend(buffer []byte, v any) ([]byte, error) {
	return appendEncoded(c, buffer, v)
}

// appendEncoded spares a large message the copy, since Connect's buffer is empty.
func appendEncoded(c connect.Codec, buffer []byte, v any) ([]byte, error) {
	data, err := c.Marshal(v)
	if len(buffer) == 0 {
		return data, err
	}
	return append(buffer, data...), err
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
	*v.(*frame) = nil // It would otherwise be kept while the client reads.
	return protojson.Marshal(message)
}

// MarshalAppend is here for the same reason as binaryCodec's.
func (c jsonCodec) MarshalAppend(buffer []byte, v any) ([]byte, error) {
	return appendEncoded(c, buffer, v)
}

func (c jsonCodec) Unmarshal(data []byte, v any) (err error) {
	message := dynamicpb.NewMessage(c.method.Input())
	if len(data) == 0 {
		data = []byte("{}")
	}
	if err := protojson.Unmarshal(data, message); err != nil {
		if !json.Valid(data) {
			return fmt.Errorf("%w; send JSON as UTF-8, with no byte order mark", err)
		}
		return err
	}
	*v.(*frame), err = proto.Marshal(message)
	return err
}
