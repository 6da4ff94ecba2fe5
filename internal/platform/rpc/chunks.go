package rpc

import (
	"bytes"
	"errors"
	"io"

	"google.golang.org/grpc"
)

// chunkBytes keeps a message under 32 KiB, past which gRPC gives each a buffer of 1 MiB.
const chunkBytes = 31 << 10

// ChunkReader reads the bytes of a stream, given its Recv method.
func ChunkReader[T interface{ GetChunk() []byte }](recv func() (T, error)) io.Reader {
	return &chunkReader{next: func() ([]byte, error) {
		message, err := recv()
		return message.GetChunk(), err
	}}
}

type chunkReader struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

func (r *chunkReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.rest, r.err = r.next()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// SendChunks passes all of r to send, in pieces that fit a message.
func SendChunks(r io.Reader, send func(chunk []byte) error) error {
	buffer := make([]byte, chunkBytes)
	for {
		n, err := r.Read(buffer)
		if n > 0 {
			// gRPC may still be reading a message after Send returns.
			if err := send(bytes.Clone(buffer[:n])); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Upload sends a header and then all of body, in the messages that wrap makes, and returns the server's answer.
func Upload[Req, Resp any](stream grpc.ClientStreamingClient[Req, Resp], header *Req, body io.Reader, wrap func(chunk []byte) *Req) (*Resp, error) {
	err := stream.Send(header)
	if err == nil {
		err = SendChunks(body, func(chunk []byte) error { return stream.Send(wrap(chunk)) })
	}
	if err != nil && !errors.Is(err, io.EOF) { // At EOF the server has answered early.
		return nil, err
	}
	return stream.CloseAndRecv()
}
