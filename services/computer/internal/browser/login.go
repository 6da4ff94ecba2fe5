package browser

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/net/idna"
)

// login is the user name and password of an address that a tab was sent to. They
// are kept out of the page's own address, where they would make its fetch() throw.
type login struct {
	origin, user, password string
	// unused is set until the request for that address has gone out.
	unused bool
	// answered holds the requests that were given the password, so that a wrong one is tried once.
	answered map[string]bool
}

const maxAnswered = 1000

// Chromium takes more in a user name or a password than net/url does.
var withLogin = regexp.MustCompile(`^((?i:https?)://)([^/?#\\]*)@(.*)$`)

// splitLogin returns an address without its login, which is nil if it has none.
func splitLogin(address string) (string, *login) {
	parts := withLogin.FindStringSubmatch(address)
	if parts == nil {
		return address, nil
	}
	unescape := func(text string) string {
		plain, _ := url.PathUnescape(text) // A stray percent sign stands for itself.
		return cmp.Or(plain, text)
	}
	bare := parts[1] + parts[3]
	user, password, _ := strings.Cut(parts[2], ":")
	return bare, &login{origin: originOf(bare), user: unescape(user), password: unescape(password), unused: true, answered: map[string]bool{}}
}

var originPart = regexp.MustCompile(`^(https?)://([^/?#\\]*)`)

// originOf spells an address's origin as Chromium does.
func originOf(address string) string {
	parts := originPart.FindStringSubmatch(strings.ToLower(address))
	if parts == nil {
		return ""
	}
	host := strings.TrimSuffix(parts[2], map[string]string{"http": ":80", "https": ":443"}[parts[1]])
	host, _ = idna.ToASCII(host) // A name that has no such form leads nowhere.
	return parts[1] + "://" + host
}

// takeLogin returns the address without its login, which the tab then gives when that origin asks for it.
func (b *Browser) takeLogin(t *tab, address string) string {
	bare, given := splitLogin(address)
	if given != nil {
		b.locked(func() { t.login = given })
		b.Send(t.session, "Fetch.enable", args{"handleAuthRequests": true})
	}
	return bare
}

// requestPaused lets a request go on. t may be nil.
func (b *Browser) requestPaused(t *tab, session string, p params) {
	next := args{"requestId": p.RequestID}
	if t == nil || t.login == nil || p.ResourceType != "Document" {
		b.Send(session, "Fetch.continueRequest", next)
		return
	}
	// A redirect keeps the login that is put in below.
	if bare, kept := splitLogin(p.Request.URL); kept != nil && kept.origin == t.login.origin {
		next["responseCode"], next["responseHeaders"] = 307, []args{{"name": "Location", "value": bare + p.Request.URLFragment}}
		b.Send(session, "Fetch.fulfillRequest", next)
		return
	}
	// The page does not see this address. It keeps Chromium from sending an earlier user's password unasked.
	if l := t.login; l.unused && p.FrameID == t.id && originOf(p.Request.URL) == l.origin {
		l.unused = false
		next["url"] = strings.Replace(p.Request.URL+p.Request.URLFragment, "://", "://"+url.UserPassword(l.user, l.password).String()+"@", 1)
	}
	b.Send(session, "Fetch.continueRequest", next)
}

// authRequired answers a challenge of our proxy's, or of the origin of a tab's login. t may be nil.
func (b *Browser) authRequired(t *tab, session string, p params) {
	answer := args{"response": "Default"}
	switch {
	case p.AuthChallenge.Source == "Proxy":
		answer = args{"response": "ProvideCredentials", "username": proxyUser, "password": b.proxy.password}
	case t != nil && t.login != nil && originOf(p.AuthChallenge.Origin) == t.login.origin && !t.login.answered[p.RequestID]:
		if len(t.login.answered) == maxAnswered {
			clear(t.login.answered)
		}
		t.login.answered[p.RequestID] = true
		answer = args{"response": "ProvideCredentials", "username": t.login.user, "password": t.login.password}
	}
	b.Send(session, "Fetch.continueWithAuth", args{"requestId": p.RequestID, "authChallengeResponse": answer})
}
