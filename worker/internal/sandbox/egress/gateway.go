package egress

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
)

// Trust makes ForProgram check the gateway's certificate, and no other, against
// roots, which may hold a private authority. Call it before ForProgram.
func (n *Network) Trust(gatewayURL string, roots *x509.CertPool) {
	gateway, err := url.Parse(gatewayURL)
	if err != nil || roots == nil {
		return
	}
	own := http.DefaultTransport.(*http.Transport).Clone()
	if n.rules.Restricted() {
		own = n.program.Clone()
	}
	own.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	n.gateway = &toGateway{host: gateway.Host, own: transport{own}, others: n.ForProgram()}
}

type toGateway struct {
	host   string
	own    transport
	others http.RoundTripper
}

func (t *toGateway) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Host != t.host {
		return t.others.RoundTrip(req)
	}
	return t.own.RoundTrip(req)
}
