package gateway

import (
	"net/http"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

const maxOriginBytes = 300

// origins lets the pages of the origins that an org lists call with its bearer tokens.
// It never allows credentials, so the dashboard's cookie stays with the dashboard.
type origins struct {
	auth authv1.OriginServiceClient
	door *door
	next http.Handler
}

func (o origins) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	origin := r.Header.Get("Origin")
	_, host, _ := strings.Cut(origin, "://")
	if origin == "" || host == r.Host || r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		o.next.ServeHTTP(w, r)
		return
	}
	w.Header().Add("Vary", "Origin")
	token := rpc.ParseBearer(r.Header.Get("Authorization"))
	found, err := o.check(r, origin, token)
	if found.GetListed() {
		w.Header().Set("Access-Control-Allow-Origin", origin)
		w.Header().Set("Access-Control-Expose-Headers", "Retry-After, Grpc-Status, Grpc-Message, Grpc-Status-Details-Bin")
	}
	preflight := r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
	// A page sends a token only after a preflight, so a key with an origin that nobody lists is no page's, and may pass.
	mustBeListed := found.GetListed() || isClientToken(token)
	switch {
	case err != nil:
		refuse(w, r, err)
	case preflight && found.GetListed():
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
		w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		w.Header().Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
	case preflight, found.GetForeign() && mustBeListed:
		refuse(w, r, fault.New(fault.Forbidden, "pages of %.300q may not call this org", origin).
			WithHint("an admin lists an origin with `trestle origins add ORIGIN`"))
	default:
		o.next.ServeHTTP(w, r)
	}
}

func (o origins) check(r *http.Request, origin, token string) (*authv1.CheckOriginResponse, error) {
	if !rpc.IsToken(token) {
		token = ""
	}
	if len(origin) > maxOriginBytes || !rpc.IsToken(origin) {
		origin = "null" // Which nobody can list.
	}
	if !o.door.allow("origin " + origin + " " + token) {
		return nil, fault.New(fault.RateLimit, "pages of this origin have made over %d calls in a second", o.door.perSecond)
	}
	return o.auth.CheckOrigin(telemetry.Untraced(r.Context()), &authv1.CheckOriginRequest{Origin: origin, Token: token})
}
