package egress

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"sync"
)

// Trust makes ForProgram check the gateway's certificate, and no other, against
// roots, which may hold a private authority. Call it before ForProgram.
func (n *Network) Trust(gatewayURL string, roots func() (*x509.CertPool, error)) {
	gateway, err := url.Parse(gatewayURL)
	if err != nil || roots == nil {
		return
	}
	own := n.program.Clone()
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	own.TLSClientConfig = config
	n.gateway = &toGateway{host: gateway.Host, own: transport{own}, others: n.ForProgram(), loadRoots: sync.OnceValue(func() (err error) {
		config.RootCAs, err = roots()
		return err
	})}
}

type toGateway struct {
	host      string
	own       transport
	others    http.RoundTripper
	loadRoots func() error
}

func (t *toGateway) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Host != t.host {
		return t.others.RoundTrip(req)
	}
	if err := t.loadRoots(); err != nil {
		return nil, err
	}
	return t.own.RoundTrip(req)
}
