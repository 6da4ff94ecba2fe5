package broker

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// silenceTimeout is how long a client may wait for its server to speak first, which none of HTTP's does.
const silenceTimeout = 10 * time.Second

// tlsHandshake is the first byte that a TLS client sends.
const tlsHandshake = 0x16

// Why a connection is refused whole.
const (
	notHTTP    = "the connection does not speak HTTP/1, so its reads cannot be told from its writes, and an evaluation's writes to the outside are refused"
	distrusted = "the client did not finish TLS with the worker, which an evaluation needs to tell reads from writes"
	unverified = "the worker, which makes an evaluation's requests to tell reads from writes, does not trust its certificate"
)

// Reading describes a cell whose writes to the outside are refused.
type Reading struct {
	// Rules say where it may write all the same, and log what is refused.
	Rules *egress.Rules
	// Way is the cell's.
	Way sandbox.Way
	// Own reports whether a connection leads to a server of the run's.
	Own func(host string, port uint16) bool
	// Secrets is the result of Intercept, or nil. Its upstream must refuse writes itself.
	Secrets sandbox.Broker
}

// ReadsOnly returns a sandbox.Broker that serves each connection as HTTP, with or without TLS,
// and passes on only the requests that read. No byte of a client's reaches its host in another way.
func (b *Broker) ReadsOnly(r Reading) sandbox.Broker {
	return func(from sandbox.Party, host string, port uint16) sandbox.Handler {
		var secrets sandbox.Handler
		if r.Secrets != nil {
			secrets = r.Secrets(from, host, port)
		}
		if r.Rules.MayWrite(host, port) || r.Own(host, port) {
			return secrets
		}
		return func(ctx context.Context, conn net.Conn) (read []byte, served bool) {
			if secrets != nil {
				if read, served = secrets(ctx, conn); served {
					return nil, true
				}
			}
			i := &inspection{Reading: r, broker: b, role: from.Role, host: host, port: port}
			return i.serve(ctx, conn, read)
		}
	}
}

// inspection is one connection of a cell that may only read.
type inspection struct {
	Reading
	broker *Broker
	role   sandbox.Role
	host   string
	port   uint16
	// shared says that host is the address of a name to which the cell may write. On the worker's
	// network a connection shows only its address, so what it says must tell whether it means that name.
	shared bool
}

// serve is a sandbox.Handler for a connection from which some bytes have been read.
func (i *inspection) serve(ctx context.Context, conn net.Conn, before []byte) (read []byte, served bool) {
	i.shared = i.Rules.LeadsToWritable(ctx, i.host, i.port)
	patience := silenceTimeout
	if i.shared {
		patience = helloTimeout
	}
	in := bufio.NewReaderSize(io.MultiReader(bytes.NewReader(before), conn), len(before)+4096) // The first look takes in all of before.
	buffered := func() []byte {
		rest, _ := in.Peek(in.Buffered())
		return rest
	}
	first, err := peek(conn, in, patience)
	switch {
	case err != nil && !errors.Is(err, os.ErrDeadlineExceeded): // The client only looked whether the port is open.
	case first == tlsHandshake:
		name, hello, _ := readHello(ctx, replayed{conn, in})
		if i.shared && (name == "" || i.Rules.MayWrite(name, i.port)) {
			return append(hello, buffered()...), false
		}
		i.serveTLS(ctx, replayed{conn, io.MultiReader(bytes.NewReader(hello), in)}, cmp.Or(name, i.host))
	case isMethodStart(first):
		i.serveHTTP(ctx, replayed{conn, in}, "http", i.host)
	case i.shared:
		return buffered(), false
	default:
		i.refuse(i.host, notHTTP)
	}
	return nil, true
}

// peek returns the client's first byte, and leaves it to be read.
func peek(conn net.Conn, in *bufio.Reader, patience time.Duration) (byte, error) {
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	first, err := in.Peek(1)
	_ = conn.SetReadDeadline(time.Time{})
	if err != nil {
		return 0, err
	}
	return first[0], nil
}

func isMethodStart(b byte) bool { return 'A' <= b && b <= 'Z' }

func (i *inspection) refuse(name, why string) {
	_ = i.Rules.RefuseUnknown(i.role, "", name, i.port, why) // The client learns only that its connection has ended.
}

func (i *inspection) serveTLS(ctx context.Context, conn net.Conn, name string) {
	inner := tls.Server(conn, &tls.Config{
		MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.broker.authority.certificate(name) },
	})
	handshake, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	if err := inner.HandshakeContext(handshake); err != nil {
		i.refuse(name, distrusted)
		return
	}
	in := bufio.NewReader(inner)
	switch first, err := peek(inner, in, silenceTimeout); {
	case isMethodStart(first):
		i.serveHTTP(ctx, replayed{inner, in}, "https", name)
	case err == nil || errors.Is(err, os.ErrDeadlineExceeded):
		i.refuse(name, notHTTP)
	}
}

// serveHTTP sends the reads to where the connection was going, whatever host they name.
func (i *inspection) serveHTTP(ctx context.Context, conn net.Conn, scheme, name string) {
	defer i.broker.Hold(connectionBytes)()
	upstream := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return i.Way.Leave(ctx, i.role, i.host, i.port)
		},
		DisableCompression: true, TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	defer upstream.CloseIdleConnections()
	quiet := log.New(io.Discard, "", 0) // The client hears of each failure.
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = scheme, net.JoinHostPort(name, strconv.Itoa(int(i.port))), r.In.URL.RawQuery
		},
		Transport: upstream, FlushInterval: -1, ErrorLog: quiet,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
				i.refuse(name, unverified)
			}
			panic(http.ErrAbortHandler) // A host that is down must not look like one that answered.
		},
	}
	var understood atomic.Bool
	ctx, end := context.WithCancel(ctx)
	defer end()
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			understood.Store(true)
			meant := name
			if scheme == "http" && net.ParseIP(name) != nil {
				meant = cmp.Or(hostOf(r.Host), name)
			}
			if !egress.IsRead(r) && (!i.shared || !i.Rules.MayWrite(meant, i.port)) {
				http.Error(w, "Trestle: "+i.Rules.RefuseWrite(i.role, r.Method, meant, i.port).Error(), http.StatusForbidden)
				return
			}
			w.Header()["Content-Type"] = nil // Or one would be guessed.
			proxy.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: silenceTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: quiet, DisableGeneralOptionsHandler: true,
	}
	defer server.Close()
	_ = server.Serve(&single{ctx: ctx, end: end, conn: conn}) // It ends with the connection.
	if !understood.Load() {
		i.refuse(name, notHTTP)
	}
}

func hostOf(header string) string {
	if host, _, err := net.SplitHostPort(header); err == nil {
		return host
	}
	return header
}
