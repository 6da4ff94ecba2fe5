// Package binding says which requests may carry a brokered secret.
package binding

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

const httpsPort = 443

// Binding is a checked SecretBinding.
type Binding struct {
	// Hosts all have a port.
	Hosts []descriptor.Host
	// Headers are those in which the placeholder is swapped.
	Headers        []string
	methods, paths []string
}

// Servers echo or log these, or the broker must set them itself.
var barredHeaders = []string{
	"Host", "Origin", "Referer", "User-Agent", "Accept", "Accept-Encoding", "Range", "Connection", "Upgrade", "Te", "Trailer",
	"Content-Type", "Content-Length", "Content-Encoding", "Transfer-Encoding", "Proxy-Authorization",
}

// knownMethods are HTTP's and WebDAV's, without TRACE, which the server echoes.
var knownMethods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH")

// Parse returns a VALIDATION error for a binding that cannot be honoured.
func Parse(given *authv1.SecretBinding) (*Binding, error) {
	b := &Binding{Headers: []string{"Authorization"}}
	for _, text := range given.GetHosts() {
		host, err := descriptor.ParseHost(strings.TrimSpace(text))
		if err != nil {
			return nil, fault.New(fault.Validation, "the host %q %v", text, err)
		}
		host.Port = cmp.Or(host.Port, httpsPort)
		b.Hosts = append(b.Hosts, host)
	}
	if header := given.GetHeader(); header != "" && !httpguts.ValidHeaderFieldName(header) {
		return nil, fault.New(fault.Validation, "%q is not the name of a header", header).WithHint("give the name alone, such as X-Api-Key")
	}
	if header := http.CanonicalHeaderKey(given.GetHeader()); slices.Contains(barredHeaders, header) {
		return nil, fault.New(fault.Validation, "a secret cannot go in the header %s", header).WithHint("name one that is meant for a credential, such as X-Api-Key")
	} else if header != "" && header != "Authorization" {
		b.Headers = append(b.Headers, header)
	}
	for _, method := range given.GetMethods() {
		if !slices.Contains(knownMethods, strings.ToUpper(method)) {
			return nil, fault.New(fault.Validation, "%q is not a method that a secret can be bound to", method).
				WithHint("choose from %s", strings.Join(knownMethods, ", "))
		}
		b.methods = append(b.methods, strings.ToUpper(method))
	}
	for _, text := range given.GetPaths() {
		if !strings.HasPrefix(text, "/") || strings.ContainsAny(text, "*?#") || !isPlain(text) {
			return nil, fault.New(fault.Validation, "%q is not a path that a secret can be bound to", text).
				WithHint("write it like /repos/acme, which covers all beneath it; it takes no wildcard, escape or query")
		}
		b.paths = append(b.paths, strings.TrimSuffix(text, "/")+"/")
	}
	return b, nil
}

// Covers reports whether a port of a host is among the binding's.
func (b *Binding) Covers(host string, port uint16) bool {
	return slices.ContainsFunc(b.Hosts, func(h descriptor.Host) bool { return h.Matches(host, port) })
}

// Check says why a request to one of the hosts may not carry the secret, if it may not. Its path is unescaped.
func (b *Binding) Check(method, path string) error {
	if strings.EqualFold(method, http.MethodTrace) || b.methods != nil && !slices.Contains(b.methods, method) {
		return fmt.Errorf("it is not bound to the method %s", method)
	}
	beneath := func(prefix string) bool { return strings.HasPrefix(path+"/", prefix) }
	if b.paths != nil && (!isPlain(path) || !slices.ContainsFunc(b.paths, beneath)) {
		return fmt.Errorf("it is bound only to the paths beneath %s", strings.Join(b.paths, ", "))
	}
	return nil
}

// isPlain reports whether no server could read a path as one that lies elsewhere.
func isPlain(path string) bool {
	return !strings.ContainsAny(path, `\%;`) && !strings.ContainsFunc(path, unicode.IsControl) && !slices.Contains(strings.Split(path, "/"), "..")
}
