package browser

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trestle-run/trestle/internal/platform/tunnel"
)

const (
	proxyUser = "trestle"
	// greetingHost is what Chromium asks for to learn the password.
	greetingHost = "greeting.trestle.invalid"
)

// proxy hands all of one Chromium's requests to its worker. It has a password,
// since any process of this machine can reach its port.
type proxy struct {
	address, password string
	greeted           atomic.Bool
	server            *http.Server
	transport         *http.Transport
	// refusals says by host why the last connection failed, which Chromium cannot be told.
	refusals *lru.Cache[string, string]
}

func startProxy(dial func(ctx context.Context, address string) (net.Conn, error)) (*proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &proxy{address: listener.Addr().String(), password: rand.Text()}
	p.refusals, _ = lru.New[string, string](100) // Fails only for a size below 1.
	p.transport = &http.Transport{
		DisableCompression: true, MaxIdleConns: 32, MaxIdleConnsPerHost: 6, IdleConnTimeout: 30 * time.Second,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			conn, err := dial(ctx, address)
			if p.refusals.Remove(host); err != nil {
				p.refusals.Add(host, err.Error())
			}
			return conn, err
		},
	}
	p.server = &http.Server{Handler: p, ReadHeaderTimeout: time.Minute, ErrorLog: silent}
	go func() { _ = p.server.Serve(listener) }() // Ends with close.
	return p, nil
}

var silent = log.New(io.Discard, "", 0)

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	want := "Basic " + base64.StdEncoding.EncodeToString([]byte(proxyUser+":"+p.password))
	switch {
	case subtle.ConstantTimeCompare([]byte(r.Header.Get("Proxy-Authorization")), []byte(want)) != 1:
		w.Header().Set("Proxy-Authenticate", `Basic realm="trestle"`)
		w.WriteHeader(http.StatusProxyAuthRequired)
	case r.Host == greetingHost:
		p.greeted.Store(true)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodConnect:
		p.connect(w, r)
	default:
		forward := httputil.ReverseProxy{
			Transport: p.transport, FlushInterval: -1, ErrorLog: silent,
			Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery }, // Even what Go cannot parse.
			// A page from us would pass for the site's own.
			ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
			ModifyResponse: func(resp *http.Response) error {
				if resp.StatusCode == http.StatusProxyAuthRequired { // Chromium would forget our password.
					resp.StatusCode = http.StatusBadGateway
				}
				return nil
			},
		}
		w.Header()["Content-Type"] = nil // Guessing a missing one is for Chromium.
		forward.ServeHTTP(w, r)
	}
}

func (p *proxy) connect(w http.ResponseWriter, r *http.Request) {
	far, err := p.transport.DialContext(r.Context(), "tcp", r.Host)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	near, _, err := http.NewResponseController(w).Hijack() // Chromium sends no more until it is answered.
	if err != nil {
		far.Close()
		return
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	tunnel.Join(near, far)
}

// refusal says why an address could not be reached, if the worker has said.
func (p *proxy) refusal(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	why, _ := p.refusals.Get(u.Hostname())
	return why
}

func (p *proxy) close() {
	_ = p.server.Close()
	p.transport.CloseIdleConnections()
}
