package gateway

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/rpc"
)

const (
	// proofHeader carries what opens the cookie.
	proofHeader  = "Trestle-Proof"
	signInLasts  = 30 * 24 * time.Hour
	maxSignInAsk = 4 << 10
)

// signIn keeps a browser's API key in a cookie that scripts cannot read, sealed
// with a proof that only the dashboard's origin holds. So the cookie is of no use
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

func sealer(proof string) cipher.AEAD {
	key := sha256.Sum256([]byte(proof))
	block, _ := aes.NewCipher(key[:])              // The size is right.
	aead, _ := cipher.NewGCMWithRandomNonce(block) // It is AES.
	return aead
}

func (s *signIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	cookie := &http.Cookie{
		Name: cookieName(r), Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode, MaxAge: -1,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"), // A proxy may have ended TLS.
	}
	if w.Header().Set("Cache-Control", "no-store"); r.Method == http.MethodDelete {
		http.SetCookie(w, cookie)
		return
	}
	token, err := s.check(w, r)
	if err != nil {
		refuse(w, r, fault.From(err))
		return
	}
	proof := rand.Text()
	cookie.Value, cookie.MaxAge = base64.RawURLEncoding.EncodeToString(sealer(proof).Seal(nil, nil, []byte(token), nil)), int(signInLasts.Seconds())
	http.SetCookie(w, cookie)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]string{"proof": proof}) // Fails only if the client has gone.
}

func (s *signIn) check(w http.ResponseWriter, r *http.Request) (string, error) {
	var given struct{ Key, Ticket string }
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, maxSignInAsk)).Decode(&given) != nil {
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
	} else if !s.door.allow(key) {
		return "", fault.New(fault.RateLimit, "this key has made too many calls").WithHint("try again in a second")
	}
	_, err := s.door.keys.WhoAmI(rpc.WithToken(r.Context(), key), &authv1.WhoAmIRequest{})
	if fault.Is(err, fault.Unavailable) {
		err = fault.New(fault.Unavailable, "a service behind the gateway is unavailable").WithHint("try again")
	}
	return key, err
}

// tokenOf returns the bearer token, or else that of a browser which has signed in.
func tokenOf(r *http.Request) string {
	proof := r.Header.Get(proofHeader)
	cookie, err := r.Cookie(cookieName(r))
	if proof == "" || err != nil {
		return rpc.ParseBearer(r.Header.Get("Authorization"))
	}
	sealed, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // What is damaged does not open.
	token, _ := sealer(proof).Open(nil, nil, sealed, nil)
	return string(token)
}
