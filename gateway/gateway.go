// Package gateway is Trestle's one public port. It serves every RPC that a token
// may call, over Connect, gRPC and gRPC-Web, and hands each to its service with
// the token. It grants no access, and holds no state but rate limits.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/gateway/dashboard"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Config is the gateway's settings.
type Config struct {
	TLSCert, TLSKey string
	RateLimit       int
}

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	f.StringVar(&c.TLSCert, "tls-cert", "", "serve HTTPS with this certificate `FILE`, which is read for each connection")
	f.StringVar(&c.TLSKey, "tls-key", "", "`FILE` with the key of --tls-cert")
	f.IntVar(&c.RateLimit, "rate-limit", 2000, "most calls a second with one token, on each replica")
}

// Scheme is that of the gateway's URL.
func (c Config) Scheme() string {
	if c.TLSCert != "" {
		return "https"
	}
	return "http"
}

// Gateway serves the public API.
type Gateway struct {
	// Mux takes routes beside the API's.
	Mux      *http.ServeMux
	server   *http.Server
	signIn   signIn
	draining context.Context
	drain    context.CancelFunc
}

// New returns a gateway to the services, which are keyed by name.
func New(c Config, services map[string]grpc.ClientConnInterface, log *slog.Logger) (*Gateway, error) {
	if c.RateLimit < 1 {
		return nil, fault.New(fault.Validation, "--rate-limit is %d, and must be at least 1", c.RateLimit)
	}
	tlsConfig, err := c.tls()
	if err != nil {
		return nil, err
	}
	g := &Gateway{Mux: http.NewServeMux()}
	g.draining, g.drain = context.WithCancel(context.Background())
	door := newDoor(c.RateLimit, services[rpc.Auth])
	g.route(services, door)
	g.server = &http.Server{
		Handler:   origins{authv1.NewOriginServiceClient(services[rpc.Auth]), door, g.Mux},
		TLSConfig: tlsConfig, Protocols: new(http.Protocols),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		// A worker keeps a stream open for each attempt and each agent.
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: 20_000, SendPingTimeout: 30 * time.Second},
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	g.server.Protocols.SetHTTP1(true)
	g.server.Protocols.SetHTTP2(true)
	g.server.Protocols.SetUnencryptedHTTP2(true)
	return g, nil
}

func (c Config) tls() (*tls.Config, error) {
	if c.TLSCert == "" && c.TLSKey == "" {
		return nil, nil
	}
	load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
		return &cert, err
	}
	if _, err := load(nil); err != nil {
		return nil, fault.New(fault.Validation, "cannot load the gateway's certificate: %v", err).WithHint("set both --tls-cert and --tls-key to PEM files")
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: load}, nil
}

func (g *Gateway) route(services map[string]grpc.ClientConnInterface, door *door) {
	var names []string
	callers, workers := newPools(door)
	for _, m := range rpc.Methods() {
		if !m.Public() {
			continue
		}
		names = append(names, string(m.Parent().FullName()))
		room := callers
		if m.ForWorkers() {
			room = workers
		}
		p := proxy{m, services[m.Service], g.draining, room}
		handler := door.guard(p, p.handler())
		if services[m.Service] == nil {
			handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				refuse(w, r, fault.New(fault.Unsupported, "this server has no %s service", m.Service).WithHint("start its gateway with --%s-addr", m.Service))
			})
		}
		g.Mux.Handle(m.Path, otelhttp.NewHandler(handler, m.Path, otelhttp.WithServerName(rpc.Gateway),
			otelhttp.WithSpanNameFormatter(func(path string, _ *http.Request) string { return "gateway " + path })))
	}
	g.Mux.Handle("GET /artifacts/{id}", links{artifactv1.NewArtifactServiceClient(services[rpc.Artifact]), door})
	routeHooks(g.Mux, services, door)
	chat{services[rpc.Runner], g.draining}.route(g.Mux, door, callers)
	for _, path := range []string{discoveryPath, keySetPath} {
		g.Mux.Handle("GET "+path, issuer{authv1.NewCredentialServiceClient(services[rpc.Auth]), door})
	}
	for path, handler := range map[string]http.Handler{
		"/mcp/v1":           mcpHandler(services, door, callers),
		"/mcp/v1/workflows": workflowTools{services[rpc.Runner], callers, g.draining}.handler(door),
	} {
		g.Mux.Handle(path, otelhttp.NewHandler(handler, path, otelhttp.WithServerName(rpc.Gateway)))
	}
	g.signIn.door = door
	g.Mux.Handle("POST /sign-in", signInRoute(g.signIn.begin))
	g.Mux.Handle("DELETE /sign-in", signInRoute(g.signIn.end))
	sso{authv1.NewSsoServiceClient(services[rpc.Auth]), &g.signIn}.route(g.Mux)
	dashboard.Route(g.Mux)
	const tinyRequest = 64 << 10
	small := connect.WithReadMaxBytes(tinyRequest)
	reflector := grpcreflect.NewStaticReflector(slices.Compact(names)...)
	g.Mux.Handle(grpcreflect.NewHandlerV1(reflector, small))
	g.Mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, small))
	healthPath, health := grpchealth.NewHandler(grpchealth.NewStaticChecker(), limitGzip(tinyRequest))
	g.Mux.Handle(healthPath, limitBody(tinyRequest, health))
	g.Mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	g.Mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		refuse(w, r, fault.New(fault.NotFound, "this server has nothing at %.200q", r.URL.Path).
			WithHint("the API is POST /<service>/<method>, such as /trestle.runner.v1.RunService/StartRun"))
	})
}

// Serve answers on l until Drain.
func (g *Gateway) Serve(l net.Listener) (err error) {
	if g.server.TLSConfig != nil {
		err = g.server.ServeTLS(l, "", "")
	} else {
		err = g.server.Serve(l)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// Drain sends callers that are only waiting to another replica, and gives the
// others until the timeout.
func (g *Gateway) Drain(timeout time.Duration) {
	g.drain()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if g.server.Shutdown(ctx) != nil {
		_ = g.server.Close()
	}
}
