package broker

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// helloTimeout is how long a client may keep silent before it is taken for one that does not speak TLS.
	helloTimeout = 2 * time.Second
	// maxStreams and maxHeaderBytes bound what one connection makes the worker hold.
	maxStreams, maxHeaderBytes = 100, 256 << 10
	// connectionBytes and requestBytes are about what each holds in buffers.
	connectionBytes, requestBytes = 1 << 20, 256 << 10
)

// Intercept returns a sandbox.Broker whose requests leave by upstream.
func (b *Broker) Intercept(upstream func(sandbox.Role) http.RoundTripper) sandbox.Broker {
	return func(from sandbox.Party, host string, port uint16) sandbox.Handler {
		secrets := b.usable(from)
		covered := func(host string) bool {
			return slices.ContainsFunc(secrets, func(s *secret) bool { return s.Covers(host, port) })
		}
		// A process on the host's network shows only an address, and the name in its TLS hello.
		_, notAddress := netip.ParseAddr(host)
		atPort := slices.ContainsFunc(secrets, func(s *secret) bool {
			return slices.ContainsFunc(s.Hosts, func(h descriptor.Host) bool { return h.Port == port })
		})
		if !covered(host) && (notAddress != nil || !atPort) {
			return nil
		}
		return func(ctx context.Context, conn net.Conn) (read []byte, served bool) {
			name, read, isTLS := readHello(ctx, conn)
			name = strings.ToLower(strings.TrimSuffix(cmp.Or(name, host), "."))
			if !isTLS || !covered(name) {
				return read, false
			}
			b.serve(ctx, replayed{conn, io.MultiReader(bytes.NewReader(read), conn)}, name, port, swapper{b, secrets, upstream(from.Role)})
			return nil, true
		}
	}
}

// replayed is a connection whose reads come from elsewhere.
type replayed struct {
	net.Conn
	from io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.from.Read(p) }

// mute is a connection that answers nothing.
type mute struct{ replayed }

func (mute) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// readHello returns the name that a TLS client asks for, and the bytes that it took to learn that.
func readHello(ctx context.Context, conn net.Conn) (name string, read []byte, isTLS bool) {
	var seen bytes.Buffer
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	_ = tls.Server(mute{replayed{conn, io.TeeReader(conn, &seen)}}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name, isTLS = hello.ServerName, true
			return nil, io.EOF // The handshake is meant to fail here.
		},
	}).HandshakeContext(ctx)
	_ = conn.SetReadDeadline(time.Time{})
	return name, seen.Bytes(), isTLS
}

// serve answers the requests of one connection, which go to name and nowhere else.
func (b *Broker) serve(ctx context.Context, conn net.Conn, name string, port uint16, transport http.RoundTripper) {
	defer b.Hold(connectionBytes)()
	quiet := log.New(io.Discard, "", 0) // The client hears of each failure.
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "https", net.JoinHostPort(name, strconv.Itoa(int(port))), r.In.URL.RawQuery
		},
		Transport: withoutEarlyAnswers{transport}, FlushInterval: -1, ErrorLog: quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := http.StatusBadGateway
			if refused, ok := errors.AsType[*refusal](err); ok {
				status = refused.status
			}
			http.Error(w, "Trestle's secret broker: "+b.values.String(err.Error()), status)
		},
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer b.Hold(requestBytes)()
			_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is so already.
			w.Header()["Content-Type"] = nil                     // Or one would be guessed.
			proxy.ServeHTTP(w, r)
		}),
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return b.authority.certificate(name) },
		},
		BaseContext: func(net.Listener) context.Context { return ctx },
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: maxStreams}, MaxHeaderBytes: maxHeaderBytes, ErrorLog: quiet,
	}
	defer server.Close()
	_ = server.ServeTLS(&single{ctx: ctx, end: end, conn: conn}, "", "") // It ends with the connection.
}

// withoutEarlyAnswers keeps a proxy from passing on 1xx responses, whose headers would not be masked.
type withoutEarlyAnswers struct{ next http.RoundTripper }

func (w withoutEarlyAnswers) RoundTrip(req *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
		trace.Got1xxResponse = nil
	}
	return w.next.RoundTrip(req)
}

// single is a listener that has one connection, and ends with it.
type single struct {
	ctx      context.Context
	end      context.CancelFunc
	conn     net.Conn
	accepted bool
}

func (s *single) Accept() (net.Conn, error) {
	if !s.accepted {
		s.accepted = true
		return endsListener{s.conn, s.end}, nil
	}
	<-s.ctx.Done()
	return nil, net.ErrClosed
}

func (s *single) Close() error {
	s.end()
	return nil
}

func (s *single) Addr() net.Addr { return s.conn.LocalAddr() }

type endsListener struct {
	net.Conn
	end context.CancelFunc
}

func (c endsListener) Close() error {
	defer c.end()
	return c.Conn.Close()
}
