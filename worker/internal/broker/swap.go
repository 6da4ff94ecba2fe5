package broker

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// swapper is the only place where a placeholder becomes its value.
type swapper struct {
	broker  *Broker
	secrets []*secret
	next    http.RoundTripper
}

// Transport returns next with the secrets of a party. A redirect is a request of its own, and so is judged anew.
func (b *Broker) Transport(party sandbox.Party, next http.RoundTripper) http.RoundTripper {
	return swapper{b, b.usable(party), next}
}

// refusal is a request that the broker will not make, or an answer that it will not pass on.
type refusal struct {
	status int
	reason string
}

func (r *refusal) Error() string { return r.reason }

func (s swapper) RoundTrip(req *http.Request) (*http.Response, error) {
	out, used, err := s.swap(req)
	if err != nil && req.Body != nil {
		req.Body.Close()
	}
	var resp *http.Response
	if err == nil {
		resp, err = s.next.RoundTrip(out)
	}
	if err == nil {
		resp.Request = req
		err = s.broker.mask(resp, used)
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		s.broker.Refused(req.URL.Hostname(), req.Method, refused.reason)
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// swap returns the request to send, and whether it holds a secret.
func (s swapper) swap(req *http.Request) (out *http.Request, used bool, err error) {
	out = req.Clone(req.Context())
	host, port := req.URL.Hostname(), portOf(req.URL.Port())
	for _, secret := range s.secrets {
		if req.URL.Scheme != "https" || !secret.Covers(host, port) {
			continue
		}
		if !secret.putIn(out.Header) {
			// The host would only answer that the credential is wrong.
			if name := secret.strayHeader(out.Header); name != "" {
				return nil, false, &refusal{http.StatusForbidden, fmt.Sprintf(
					"the secret %s is not bound to the header %s; send it in %s, or have an admin bind it with --header",
					secret.name, name, strings.Join(secret.Headers, " or "))}
			}
			continue
		}
		if err := secret.allows(req); err != nil {
			return nil, false, &refusal{http.StatusForbidden, fmt.Sprintf("this request cannot use the secret %s: %v", secret.name, err)}
		}
		if err := s.broker.audit(secret.name, req); err != nil {
			return nil, false, err
		}
		used = true
	}
	if used { // The transport then asks for gzip and unpacks it, so the mask can read the answer.
		out.Header.Del("Accept-Encoding")
	}
	return out, used, nil
}

func portOf(digits string) uint16 {
	port, _ := strconv.ParseUint(cmp.Or(digits, "443"), 10, 16) // No binding has the port 0.
	return uint16(port)
}

// putIn swaps the secret's placeholder in its headers, and reports whether there was any.
func (s *secret) putIn(header http.Header) (found bool) {
	for _, name := range s.Headers {
		for i, text := range header[name] {
			swapped := strings.ReplaceAll(text, s.placeholder, s.value)
			if scheme, encoded, _ := strings.Cut(text, " "); strings.EqualFold(scheme, "Basic") {
				plain, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
				if pair := string(plain); strings.Contains(pair, s.placeholder) {
					swapped = scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(pair, s.placeholder, s.value)))
				}
			}
			header[name][i], found = swapped, found || swapped != text
		}
	}
	return found
}

// strayHeader returns the name of a header that holds the placeholder, or "".
func (s *secret) strayHeader(header http.Header) string {
	for name, values := range header {
		if strings.Contains(strings.Join(values, "\n"), s.placeholder) {
			return name
		}
	}
	return ""
}

func (s *secret) allows(req *http.Request) error {
	if req.Header.Get("Upgrade") != "" {
		return errors.New("what follows an upgrade, as to a WebSocket, could not be masked")
	}
	if named, err := url.Parse("//" + req.Host); err != nil || req.Host != "" && !strings.EqualFold(named.Hostname(), req.URL.Hostname()) {
		return fmt.Errorf("its header Host is not %s", req.URL.Hostname())
	}
	// Some servers take these for the method.
	for _, name := range []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"} {
		for _, method := range req.Header[name] {
			if err := s.Check(method, req.URL.Path); err != nil {
				return err
			}
		}
	}
	return s.Check(req.Method, req.URL.Path)
}

// audit waits only for a secret's first use at a host, as a commit takes longer than a request should.
func (b *Broker) audit(name string, req *http.Request) error {
	target, key := fmt.Sprintf("%s %s %s%s", name, req.Method, req.URL.Host, req.URL.EscapedPath()), [2]string{name, req.URL.Host}
	if _, seen := b.audited.Load(key); seen {
		return b.Audit.RecordSoon("secret.use", target)
	}
	err := b.Audit.Record("secret.use", target)
	if err == nil {
		b.audited.Store(key, true)
	}
	return err
}

// mask overwrites the secrets in a response. Its length stays, as git and many downloads rely on that.
func (b *Broker) mask(resp *http.Response, used bool) error {
	b.maskHeader(resp.Header)
	resp.Status = b.values.String(resp.Status)
	encoding := resp.Header.Get("Content-Encoding")
	switch encoded := encoding != "" && !strings.EqualFold(encoding, "identity"); {
	case encoded && used && resp.Body != http.NoBody && resp.Request.Method != http.MethodHead:
		resp.Body.Close()
		return &refusal{http.StatusBadGateway, fmt.Sprintf("the answer has the Content-Encoding %.20q, which was not asked for and cannot be masked", encoding)}
	case resp.StatusCode != http.StatusSwitchingProtocols:
		resp.Body = &maskedBody{b.values.FixedStream(nil).Reader(resp.Body), resp.Body, func() { b.maskHeader(resp.Trailer) }}
	}
	return nil
}

func (b *Broker) maskHeader(header http.Header) {
	for _, values := range header {
		for i := range values {
			values[i] = b.values.String(values[i])
		}
	}
}

type maskedBody struct {
	masked io.Reader
	io.Closer
	// maskTrailer is due once the body has ended, which is when trailers arrive.
	maskTrailer func()
}

func (m *maskedBody) Read(p []byte) (int, error) {
	n, err := m.masked.Read(p)
	if err != nil {
		m.maskTrailer()
	}
	return n, err
}
