package idp

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"time"

	"github.com/trestle-run/trestle/internal/platform/netguard"
)

const (
	requestTimeout = 10 * time.Second
	maxAnswerBytes = 1 << 20
)

// guardedClient follows no redirect, which could take the client secret elsewhere.
func guardedClient(guard *netguard.Guard) *http.Client {
	return &http.Client{
		Timeout: requestTimeout,
		Transport: checkedTransport{&http.Transport{
			DialContext: guard.DialContext, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: 64 << 10,
		}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type checkedTransport struct{ next http.RoundTripper }

func (t checkedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := checkURL(r.URL.String()); err != nil {
		return nil, err
	}
	resp, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	// The library would quote the body in its error, and so show an admin any page within our reach.
	if r.Method == http.MethodGet && resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("it answered with status %d", resp.StatusCode)
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxAnswerBytes)
	return resp, nil
}

// checkURL refuses an address at which secrets would cross a network unencrypted.
func checkURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.User != nil {
		return fmt.Errorf("%.200q is not a URL with a host and no password", address)
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // A name gives the zero address, which is not loopback.
	if u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost") {
		return nil
	}
	return fmt.Errorf("%.200q must be https, as it is not on loopback", address)
}
