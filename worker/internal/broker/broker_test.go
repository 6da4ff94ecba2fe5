package broker_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/worker/internal/audit"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const value = "sk-real-value-0123456789"

var placeholder = broker.Placeholder("KEY")

// upstream stands in for every host. It echoes what it is sent, a byte at a time.
type upstream struct {
	got     []*http.Request
	audited []string
	header  http.Header
}

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	u.got = append(u.got, req)
	echo := fmt.Sprint(req.Header)
	header := http.Header{"Echo": {echo}}
	maps.Copy(header, u.header)
	return &http.Response{StatusCode: http.StatusOK, Header: header, ContentLength: int64(len(echo)), Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(echo)))}, nil
}

func (u *upstream) newBroker(t *testing.T, binding *authv1.SecretBinding) (*broker.Broker, *audit.Log) {
	log := &audit.Log{Mask: mask.New(), Send: func(actions []*authv1.RunAction) error {
		for _, a := range actions {
			u.audited = append(u.audited, a.GetAction()+" "+a.GetTarget())
		}
		return nil
	}}
	b, err := broker.New(broker.Config{
		Secrets: []*authv1.BrokeredSecret{{Name: "KEY", Value: value, Binding: binding}}, Audit: log,
		Hold: func(int) func() { return func() {} }, Refused: func(string, string, string) {},
	})
	if err != nil {
		t.Fatal(err)
	}
	return b, log
}

func TestTheValueGoesOnlyWhereItIsBound(t *testing.T) {
	const swapped, untouched, refused = "swapped", "untouched", "refused"
	program, bearer := sandbox.Party{Role: sandbox.Program}, "Authorization: Bearer "+placeholder
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+placeholder))
	for _, c := range []struct {
		party                  sandbox.Party
		request, headers, want string
	}{
		{program, "GET https://api.test/repos/acme/x", bearer, swapped},
		{program, "POST https://API.test:443/repos/acme", basic, swapped},
		{program, "GET https://a.cdn.test:8443/repos/acme", "X-Api-Key: " + placeholder, swapped},
		{sandbox.Party{Role: sandbox.Agent, Group: broker.Group([]string{"OTHER", "KEY"})}, "GET https://api.test/repos/acme", bearer, swapped},
		{sandbox.Party{Role: sandbox.Agent}, "GET https://api.test/repos/acme", bearer, untouched},
		{sandbox.Party{Role: sandbox.Agent, Group: "KEY2"}, "GET https://api.test/repos/acme", bearer, untouched},
		{program, "GET https://other.test/repos/acme", bearer, untouched},
		{program, "GET https://api.test:444/repos/acme", bearer, untouched},
		{program, "GET http://api.test:443/repos/acme", bearer, untouched},
		{program, "GET https://api.test/repos/acme?key=" + placeholder, "User-Agent: mine", untouched},
		{program, "GET https://api.test/repos/acme", "Private-Token: " + placeholder, refused},
		{program, "GET https://other.test/repos/acme", "Private-Token: " + placeholder, untouched},
		{program, "DELETE https://api.test/anything", "Authorization: Bearer mine", untouched},
		{program, "DELETE https://api.test/repos/acme", bearer, refused},
		{program, "POST https://api.test/repos/acme", bearer + "|X-HTTP-Method-Override: DELETE", refused},
		{program, "GET https://api.test/repos/acme-other", bearer, refused},
		{program, "GET https://api.test/repos/acme/../other", bearer, refused},
		{program, "GET https://api.test/repos/acme/%2e%2e%2fother", bearer, refused},
		{program, "GET https://api.test/repos/acme/..;/other", bearer, refused},
		{program, "GET https://api.test/repos/acme", bearer + "|Host: other.test", refused},
		{program, "GET https://api.test/repos/acme", bearer + "|Upgrade: websocket", refused},
	} {
		u := new(upstream)
		b, _ := u.newBroker(t, &authv1.SecretBinding{
			Hosts: []string{"api.test", "*.cdn.test:8443"}, Header: "x-api-key", Methods: []string{"get", "POST"}, Paths: []string{"/repos/acme/"},
		})
		method, url, _ := strings.Cut(c.request, " ")
		req, _ := http.NewRequest(method, url, nil)
		for header := range strings.SplitSeq(c.headers, "|") {
			name, text, _ := strings.Cut(header, ": ")
			req.Header.Set(name, text)
		}
		req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
		got := refused
		if resp, err := b.Transport(c.party, u).RoundTrip(req); err == nil {
			body, _ := io.ReadAll(resp.Body)
			resp.Body.Close()
			_, password, _ := u.got[0].BasicAuth()
			got = map[bool]string{true: swapped, false: untouched}[strings.Contains(fmt.Sprint(u.got[0].Header, u.got[0].URL, password), value)]
			seen := fmt.Sprint(string(body), resp.Header, resp.Request.Header)
			if strings.Contains(seen, value) || got == swapped && strings.Contains(seen, strings.TrimPrefix(u.got[0].Header.Get("Authorization"), "Basic ")+"]") && password != "" {
				t.Errorf("%v: the answer has the value: %s", c, seen)
			}
			if int64(len(body)) != resp.ContentLength {
				t.Errorf("%v: the answer has %d bytes, and says %d", c, len(body), resp.ContentLength)
			}
		}
		if got != c.want || (got == swapped) != (len(u.audited) == 1) || got == refused && len(u.got) > 0 {
			t.Errorf("%v: %s, with %d requests sent and the audit %q", c, got, len(u.got), u.audited)
		}
	}
}

func TestEachUseIsAuditedAndAnUnreadableAnswerIsWithheld(t *testing.T) {
	u := new(upstream)
	b, log := u.newBroker(t, &authv1.SecretBinding{Hosts: []string{"api.test"}})
	send := func(method string) error {
		req, _ := http.NewRequest(method, "https://api.test/a?private=1", nil)
		req.Header = http.Header{"Authorization": {placeholder}, "Accept-Encoding": {"br"}}
		resp, err := b.Transport(sandbox.Party{}, u).RoundTrip(req)
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	if err := errors.Join(send("GET"), send("PUT"), log.Flush()); err != nil || u.got[0].Header.Get("Accept-Encoding") != "" {
		t.Fatal(err, u.got)
	}
	if want := []string{"secret.use KEY GET api.test/a", "secret.use KEY PUT api.test/a"}; !slices.Equal(u.audited, want) {
		t.Errorf("audited %q, want %q", u.audited, want)
	}
	if send("TRACE") == nil {
		t.Error("a TRACE was sent")
	}
	u.header = http.Header{"Content-Encoding": {"br"}}
	if err := errors.Join(send("GET"), log.Flush()); err == nil {
		t.Error("an answer that cannot be masked was passed on")
	}
}

func TestTLSEndsOnlyForBoundNames(t *testing.T) {
	u := new(upstream)
	b, _ := u.newBroker(t, &authv1.SecretBinding{Hosts: []string{"api.test"}})
	intercept, roots := b.Intercept(func(sandbox.Role) http.RoundTripper { return u }), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(b.Trust(nil)["NODE_EXTRA_CA_CERTS"]))
	if intercept(sandbox.Party{}, "other.test", 443) != nil || intercept(sandbox.Party{}, "203.0.113.7", 22) != nil || intercept(sandbox.Party{Role: sandbox.Agent}, "api.test", 443) != nil {
		t.Error("a connection that no binding concerns is intercepted")
	}
	passedOn := make(chan []byte, 1)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			if read, served := intercept(sandbox.Party{}, "203.0.113.7", 443)(t.Context(), server); !served {
				passedOn <- read
			}
		}()
		return client, nil
	}}
	defer transport.CloseIdleConnections()
	status := func(url, host string) int {
		req, _ := http.NewRequest(http.MethodGet, url, nil)
		req.Host, req.Header = host, http.Header{"Authorization": {placeholder}}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return 0
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	if got := fmt.Sprint(status("https://api.test", ""), status("https://api.test", "other.test"), status("https://other.test", "api.test")); got != "200 403 0" {
		t.Errorf("statuses = %s", got)
	}
	if hello := <-passedOn; !bytes.Contains(hello, []byte("other.test")) || len(u.got) != 1 || u.got[0].URL.Host != "api.test:443" {
		t.Errorf("passed on %q, and sent %v", hello, u.got)
	}
}
