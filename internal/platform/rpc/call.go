// Package rpc is how Trestle's parts reach each other: gRPC in memory or over
// mutual TLS, with the same deadlines, retries, validation and errors in both.
package rpc

import (
	"context"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/oklog/ulid/v2"
	"google.golang.org/grpc/metadata"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The names by which the parts of Trestle know each other.
const (
	Gateway   = "gateway"
	Runner    = "runner"
	Agentloop = "agentloop"
	Artifact  = "artifact"
	Computer  = "computer"
	Auth      = "auth"
	Worker    = "worker"
	Operator  = "operator"
)

// Services lists the parts that serve gRPC.
var Services = []string{Runner, Agentloop, Artifact, Computer, Auth}

// MaxMessageBytes bounds one message. A run's input and output, 25 MiB each,
// can travel together.
const MaxMessageBytes = 64 << 20

// NewID returns a ULID. IDs from one process sort in the order they were made.
func NewID() string { return ulid.Make().String() }

// WithToken makes calls under ctx carry a bearer token. An empty one adds none.
func WithToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	if md == nil {
		md = metadata.MD{}
	}
	md.Set("authorization", "Bearer "+token)
	return metadata.NewOutgoingContext(ctx, md)
}

// Token returns the bearer token of the call being served, if it has one.
func Token(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		return ParseBearer(values[0])
	}
	return ""
}

// ParseBearer returns the token in an Authorization header, if it has one.
func ParseBearer(header string) string {
	scheme, token, _ := strings.Cut(strings.TrimSpace(header), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Retry calls fn until it succeeds, fails with anything but fault.Unavailable,
// or ctx ends. It returns fn's last error.
func Retry(ctx context.Context, fn func() error) error {
	pause := backoff.ExponentialBackOff{
		InitialInterval: 25 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: time.Second,
	}
	for {
		err := fn()
		if !fault.Is(err, fault.Unavailable) || !chore.Pause(ctx, pause.NextBackOff()) {
			return err
		}
	}
}

// IsToken reports whether s could be a token: printable ASCII, which is all
// that a gRPC header can carry.
func IsToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}
