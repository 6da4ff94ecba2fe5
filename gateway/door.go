package gateway

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

// A client token is in a stranger's hands, so it gets far less than a key.
const (
	maxClientCalls  = 32
	clientPerSecond = 100
)

func isClientToken(token string) bool { return strings.HasPrefix(token, access.ClientTokenPrefix) }

// door refuses what it can before a request's body is read.
type door struct {
	perSecond int
	keys      authv1.KeyServiceClient
	callers   *lru.Cache[[sha256.Size]byte, *caller]
}

type caller struct {
	*rate.Limiter
	// known is set once the token has proved to be one of ours.
	known atomic.Bool
	// org is set once the token has proved to be a key.
	org atomic.Value
	// open counts its calls that are under way.
	open atomic.Int32
}

func newDoor(perSecond int, auth grpc.ClientConnInterface) *door {
	callers, _ := lru.New[[sha256.Size]byte, *caller](50_000) // Fails only for a size below 1.
	return &door{perSecond, authv1.NewKeyServiceClient(auth), callers}
}

// guard admits to next the requests for p's method.
func (d *door) guard(p proxy, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := tokenOf(r)
		ctx := rpc.WithToken(r.Context(), token)
		c := d.caller(token)
		open := c.open.Add(1)
		defer c.open.Add(-1)
		var refusal *fault.Error
		switch wrongType := p.checkType(r); {
		case !rpc.IsToken(token):
			refusal = access.ErrNoToken
		case isClientToken(token) && (open > maxClientCalls || !c.Allow()):
			refusal = fault.New(fault.RateLimit, "a client token may have %d calls open, and make %d in a second", maxClientCalls, c.Burst()).
				WithHint("slow down, and close the streams that you no longer read")
		case !isClientToken(token) && !d.pace(ctx, p, token):
			refusal = fault.New(fault.RateLimit, "this token has made over %d calls in a second", d.perSecond).
				WithHint("slow down, or raise the gateway's --rate-limit")
		case wrongType != nil:
			refusal = wrongType
		case p.readLimit() > smallRequest:
			refusal = d.vet(ctx, token)
		}
		if refusal == nil {
			next.ServeHTTP(w, r.WithContext(ctx))
			return
		}
		if refusal.Code == fault.Unauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		refuse(w, r, refusal)
	})
}

// checkType refuses what Connect would refuse without a word, such as curl's default type.
func (p proxy) checkType(r *http.Request) *fault.Error {
	kind := strings.ToLower(r.Header.Get("Content-Type"))
	is := func(subtype string) bool { return strings.HasPrefix(kind, "application/"+subtype) }
	switch streams := p.IsStreamingClient() || p.IsStreamingServer(); {
	case r.Method != http.MethodPost, is("grpc"), streams && is("connect+"), !streams && (is("json") || is("proto")):
		return nil
	case streams:
		return fault.New(fault.Validation, "%s is a stream, which a plain request cannot carry", p.Name()).WithHint("use a gRPC or Connect client, such as grpcurl")
	}
	return fault.New(fault.Validation, "the request is sent as a form, or as another type that the API does not read").WithHint("add the header `Content-Type: application/json`")
}

// pace holds a worker's call until its turn, since a refusal would fail its run.
func (d *door) pace(ctx context.Context, p proxy, token string) bool {
	if p.ForWorkers() {
		return d.caller(token).Wait(ctx) == nil
	}
	return d.allow(token)
}

// vet keeps a stranger from filling our memory with large requests. All other
// doubts are left to the service, which checks every call.
func (d *door) vet(ctx context.Context, token string) *fault.Error {
	c := d.caller(token)
	if c.known.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(telemetry.Untraced(ctx), 2*time.Second)
	defer cancel()
	who, err := d.keys.WhoAmI(ctx, &authv1.WhoAmIRequest{})
	if fault.Is(err, fault.Unauthorized) {
		return fault.From(err)
	}
	if err == nil {
		c.org.Store(who.GetOrgId())
	}
	c.known.Store(err == nil || fault.Is(err, fault.Forbidden)) // Forbidden: a worker's or a run's.
	return nil
}

// org vets a token, and returns its org if it is a key. All other tokens have
// the empty name, so that programs, which can mint many, share one allowance.
func (d *door) org(ctx context.Context, token string) (string, *fault.Error) {
	refusal := d.vet(ctx, token)
	org, _ := d.caller(token).org.Load().(string)
	return org, refusal
}

func (d *door) allow(token string) bool { return d.caller(token).Allow() }

func (d *door) caller(token string) *caller {
	key := sha256.Sum256([]byte(token))
	c, ok := d.callers.Get(key)
	if !ok {
		perSecond := d.perSecond
		if isClientToken(token) {
			perSecond = min(perSecond, clientPerSecond)
		}
		c = &caller{Limiter: rate.NewLimiter(rate.Limit(perSecond), perSecond)}
		d.callers.Add(key, c)
	}
	return c
}
