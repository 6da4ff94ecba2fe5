package rpc

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"
)

// Pipe is a gRPC connection within one process. The server at its far end
// knows the caller by name, as it would from a certificate.
type Pipe struct {
	*grpc.ClientConn
	listener namedListener
}

// NewPipe returns a connection from the named caller. Calls on it wait until
// a server has been attached, so parts that call each other can be built in
// any order.
func NewPipe(caller string) (*Pipe, error) {
	listener := namedListener{bufconn.Listen(64 << 10), caller}
	conn, err := newInnerClient("passthrough:///memory",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableHealthCheck(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	return &Pipe{conn, listener}, err
}

// Attach makes s answer the pipe's calls until it stops.
func (p *Pipe) Attach(s *Server) {
	go func() { _ = s.Serve(p.listener) }() // Fails only once s has stopped.
}

type namedListener struct {
	*bufconn.Listener
	caller string
}

func (l namedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return namedConn{conn, callerAddr(l.caller)}, err
}

type namedConn struct {
	net.Conn
	caller callerAddr
}

func (c namedConn) RemoteAddr() net.Addr { return c.caller }

type callerAddr string

func (callerAddr) Network() string  { return "memory" }
func (a callerAddr) String() string { return string(a) }
