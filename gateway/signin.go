package gateway

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	// proofHeader carries the half of a sign-in's token that is not in the cookie.
	proofHeader  = "Trestle-Proof"
	maxSignInAsk = 4 << 10
)

// signIn trades a browser's API key for a sign-in, which the auth service stores.
// Half of its token goes in a cookie that scripts cannot read. The other half is
// the proof, which only the dashboard's origin holds. So the cookie is of no use
// to another site, nor to another port of this host, which browsers send it to.
type signIn struct {
	door *door
	// tickets holds the key that each stands for, until it is used.
	tickets sync.Map
}

// SignInPath returns the path of a link that signs one browser in with a key.
// Only this replica knows it.
func (g *Gateway) SignInPath(token string) string {
	ticket := rand.Text()
	g.signIn.tickets.Store(ticket, token)
	return "/#/ticket/" + ticket
}

func cookieName(r *http.Request) string {
	return fmt.Sprintf("trestle_%.4x", sha256.Sum256([]byte(r.Host)))
}

type signInHandler func(http.ResponseWriter, *http.Request) error

// signInRoute refuses other sites' requests, and keeps answers out of caches.
func signInRoute(serve signInHandler) http.Handler {
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		err := serve(w, r)
		if fault.Is(err, fault.Unavailable) { // gRPC's own text names addresses inside the mesh.
			err = fault.New(fault.Unavailable, "a service behind the gateway is unavailable").WithHint("try again")
		}
		if err != nil {
			refuse(w, r, fault.From(err))
		}
	}))
}

func readPageRequest(w http.ResponseWriter, r *http.Request, maxBytes int64, into any) bool {
	return json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBytes)).Decode(into) == nil
}

func answerPage(w http.ResponseWriter, answer map[string]any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer) // Fails only if the client has gone.
}

// begin signs a browser in. If that fails, the sign-in that it has stays good.
func (s *signIn) begin(w http.ResponseWriter, r *http.Request) error {
	key, err := s.givenKey(w, r)
	if err != nil {
		return err
	}
	if !s.door.allow(key) {
		return errSignInRate
	}
	made, err := s.door.keys.SignIn(rpc.WithToken(r.Context(), key), &authv1.SignInRequest{})
	if err != nil {
		return err
	}
	secret := strings.TrimPrefix(made.GetToken(), access.SignInPrefix)
	s.handOver(w, r, made.GetToken(), secret[len(secret)/2:], made.GetExpireTime().AsTime())
	return nil
}

// handOver gives a browser a new token: its end as the proof, and the rest as the cookie.
func (s *signIn) handOver(w http.ResponseWriter, r *http.Request, token, proof string, expires time.Time) {
	_ = s.revoke(r) // The earlier sign-in loses its cookie now. If this fails, it still expires.
	cookie := newCookie(r)
	cookie.Value, cookie.Expires = strings.TrimSuffix(strings.TrimPrefix(token, access.SignInPrefix), proof), expires
	http.SetCookie(w, cookie)
	answerPage(w, map[string]any{"proof": proof})
}

// end signs a browser out. The cookie stays until the server has ended the
// sign-in, since the browser could not try again without it.
func (s *signIn) end(w http.ResponseWriter, r *http.Request) error {
	if err := s.revoke(r); err != nil {
		return err
	}
	cookie := newCookie(r)
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	return nil
}

// revoke ends the request's sign-in, if it has one that is still good.
func (s *signIn) revoke(r *http.Request) error {
	token := signInToken(r)
	if !rpc.IsToken(token) {
		return nil
	}
	if !s.door.allow(token) {
		return errSignInRate
	}
	_, err := s.door.keys.SignOut(rpc.WithToken(r.Context(), token), &authv1.SignOutRequest{})
	if fault.Is(err, fault.Unauthorized) {
		return nil
	}
	return err
}

var errSignInRate = fault.New(fault.RateLimit, "this key has made too many calls").WithHint("try again in a second")

func newCookie(r *http.Request) *http.Cookie {
	return &http.Cookie{
		Name: cookieName(r), Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"), // A proxy may have ended TLS.
	}
}

// givenKey returns the key in the request, or the one that its ticket stands for.
func (s *signIn) givenKey(w http.ResponseWriter, r *http.Request) (string, error) {
	var given struct{ Key, Ticket string }
	if !readPageRequest(w, r, maxSignInAsk, &given) {
		return "", fault.New(fault.Validation, `the request must be {"key": "…"}`)
	}
	if token, ok := s.tickets.LoadAndDelete(given.Ticket); ok {
		given.Key = token.(string)
	} else if given.Ticket != "" {
		return "", fault.New(fault.Unauthorized, "this link has been used, or the server has restarted").WithHint("sign in with a key")
	}
	key := strings.TrimSpace(given.Key)
	if !rpc.IsToken(key) {
		return "", fault.New(fault.Unauthorized, "that is not an API key").WithHint("make one with `trestle keys create NAME`")
	}
	return key, nil
}

// signInToken joins the halves of a browser's token. It is empty if one is missing.
func signInToken(r *http.Request) string {
	proof := r.Header.Get(proofHeader)
	cookie, err := r.Cookie(cookieName(r))
	if proof == "" || err != nil {
		return ""
	}
	return access.SignInPrefix + cookie.Value + proof
}

// tokenOf returns the token of a browser that has signed in, or else the bearer token.
func tokenOf(r *http.Request) string {
	if token := signInToken(r); token != "" {
		return token
	}
	return rpc.ParseBearer(r.Header.Get("Authorization"))
}
