package gateway

import (
	"crypto/rand"
	"net/http"
	"net/url"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxSSOAsk leaves room for a provider's code, which may be some KiB long.
const maxSSOAsk = 16 << 10

// sso carries a browser's single sign-on to the auth service. The page itself
// keeps the flow's token and the address to return to, so no replica holds any
// state, and no request can name a place to be sent to.
type sso struct {
	auth   authv1.SsoServiceClient
	signIn *signIn
}

func (s sso) route(mux *http.ServeMux) {
	for pattern, serve := range map[string]signInHandler{
		"GET /sign-in/sso": s.offer, "POST /sign-in/sso": s.begin, "POST /sign-in/sso/finish": s.finish,
	} {
		mux.Handle(pattern, signInRoute(func(w http.ResponseWriter, r *http.Request) error {
			if door := s.signIn.door; !door.allow(pattern) {
				return fault.New(fault.RateLimit, "single sign-on has been asked for over %d times in a second", door.perSecond).WithHint("try again")
			}
			return serve(w, r)
		}))
	}
	mux.Handle("GET /sign-in/callback/{org}", signInRoute(ssoCallback))
}

func (s sso) offer(w http.ResponseWriter, r *http.Request) error {
	offer, err := s.auth.GetSsoOffer(r.Context(), &authv1.GetSsoOfferRequest{})
	if err == nil {
		answerPage(w, map[string]any{"offered": offer.GetOffered(), "needsOrg": offer.GetNeedsOrg(), "url": offer.GetUrl()})
	}
	return err
}

func (s sso) begin(w http.ResponseWriter, r *http.Request) error {
	var given struct{ Org string }
	if !readPageRequest(w, r, maxSSOAsk, &given) {
		return fault.New(fault.Validation, `the request must be {"org": "…"}`)
	}
	begun, err := s.auth.BeginSso(r.Context(), &authv1.BeginSsoRequest{Org: given.Org})
	if err == nil {
		answerPage(w, map[string]any{"url": begun.GetUrl(), "flow": begun.GetFlow()})
	}
	return err
}

// ssoCallback only hands the provider's answer to the page, so opening its address signs nobody in.
func ssoCallback(w http.ResponseWriter, r *http.Request) error {
	answer, given := url.Values{"org": {r.PathValue("org")}}, r.URL.Query()
	for _, name := range []string{"code", "state", "error", "error_description"} {
		answer.Set(name, given.Get(name))
	}
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.Header().Set("Location", "/#/sso?"+answer.Encode())
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// finish signs the browser in. With the challenge of a `trestle login` it leaves
// the browser as it is, and gives it the code for the person to take to the terminal.
func (s sso) finish(w http.ResponseWriter, r *http.Request) error {
	var given struct{ Flow, Org, State, Code, Challenge string }
	if !readPageRequest(w, r, maxSSOAsk, &given) {
		return fault.New(fault.Validation, "the request must be JSON of at most %d KiB, with flow, org, state and code", maxSSOAsk>>10)
	}
	req := &authv1.FinishSsoRequest{
		Flow: given.Flow, Org: given.Org, State: given.State, Code: given.Code, Challenge: given.Challenge, Cli: given.Challenge != "",
	}
	proof := rand.Text()
	if !req.GetCli() {
		req.Challenge = access.Challenge(proof)
	}
	made, err := s.auth.FinishSso(r.Context(), req)
	if err != nil {
		return err
	}
	if req.GetCli() {
		answerPage(w, map[string]any{"code": made.GetCode(), "email": made.GetEmail()})
		return nil
	}
	s.signIn.handOver(w, r, access.PersonToken(made.GetCode(), proof), proof, made.GetExpireTime().AsTime())
	return nil
}
