package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/metric/noop"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// DefaultDeadline bounds a unary call whose caller set no deadline, unless the
// call can wait for a run.
const DefaultDeadline = 30 * time.Second

// serviceConfig spreads calls over the replicas that report themselves healthy,
// and retries the methods that their proto marks as safe.
var serviceConfig = sync.OnceValue(func() string {
	var safe []string
	for _, m := range Methods() {
		if m.Safe {
			safe = append(safe, fmt.Sprintf(`{"service":%q,"method":%q}`, m.Parent().FullName(), m.Name()))
		}
	}
	return `{
		"loadBalancingConfig": [{"round_robin": {}}],
		"healthCheckConfig": {"serviceName": ""},
		"methodConfig": [{
			"name": [` + strings.Join(safe, ",") + `],
			"retryPolicy": {
				"maxAttempts": 4, "initialBackoff": "0.05s", "maxBackoff": "1s", "backoffMultiplier": 3,
				"retryableStatusCodes": ["UNAVAILABLE"]
			}
		}]
	}`
})

func newClient(target string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithDefaultServiceConfig(serviceConfig()),
		grpc.WithDisableServiceConfig(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes)),
		grpc.WithStatsHandler(codesOnly{otelgrpc.NewClientHandler(
			otelgrpc.WithFilter(notHealthCheck), otelgrpc.WithMeterProvider(noop.NewMeterProvider()))}),
		grpc.WithChainUnaryInterceptor(withDefaultDeadline, stateRequestSize),
		// A restarted replica must be back in use well within a lease period.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
		// Notices a replica that froze or vanished without closing its socket.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
	}, extra...)...)
}

// newInnerClient is newClient for a connection to a service, whose answers may have to wait for room.
func newInnerClient(target string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	return newClient(target, append(extra, grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(connectionWindow))...)
}

func withDefaultDeadline(ctx context.Context, path string, req, reply any, cc *grpc.ClientConn,
	invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if _, set := ctx.Deadline(); !set {
		if m, ok := FindMethod(path); !ok || !m.Waits() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, DefaultDeadline)
			defer cancel()
		}
	}
	return invoke(ctx, path, req, reply, cc, opts...)
}

// DialGateway connects to the public port at an http:// or https:// URL. caFile,
// if not empty, holds the only authorities to trust.
func DialGateway(address, caFile string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") || strings.Trim(u.Path, "/") != "" {
		return nil, fault.New(fault.Validation, "%q is not the address of a Trestle server", address).
			WithHint("give a URL with no path, such as https://trestle.example.com or http://127.0.0.1:7420")
	}
	port, creds := "80", insecure.NewCredentials()
	if u.Scheme == "https" {
		config := &tls.Config{MinVersion: tls.VersionTLS12}
		if caFile != "" {
			if config.RootCAs, err = readPool(caFile); err != nil {
				return nil, err
			}
		}
		port, creds = "443", credentials.NewTLS(config)
	}
	if u.Port() != "" {
		port = u.Port()
	}
	return newClient("dns:///"+net.JoinHostPort(u.Hostname(), port),
		append(extra, grpc.WithTransportCredentials(creds), grpc.WithDisableHealthCheck())...)
}

func readPool(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot read the certificate authority: %v", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fault.New(fault.Validation, "%s holds no certificate", file).WithHint("give a PEM file")
	}
	return pool, nil
}
