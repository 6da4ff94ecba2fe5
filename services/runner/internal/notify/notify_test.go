package notify_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
)

// Every name resolves as told, and every dial reaches the test's own server.
func TestPost(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.URL.Query().Get("code"))
		w.Header().Set("Location", "/?code=200")
		w.WriteHeader(code)
	}))
	defer server.Close()
	for _, c := range []struct{ ip, code, want string }{
		{"203.0.113.7", "204", "sent"}, {"10.1.0.5", "200", "sent"},
		{"203.0.113.7", "503", "again"}, {"203.0.113.7", "429", "again"}, {"203.0.113.7", "404", "final"}, {"203.0.113.7", "307", "final"},
		{"10.2.0.5", "200", "barred"},
	} {
		dialled := ""
		sender := notify.Sender{Guard: &netguard.Guard{
			Allow: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")},
			Resolve: func(context.Context, string, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(c.ip)}, nil
			},
			Dial: func(_ context.Context, network, address string) (net.Conn, error) {
				dialled = address
				return net.Dial(network, server.Listener.Addr().String())
			},
		}}
		err := sender.Post(t.Context(), "http://receiver.test/private-path?code="+c.code, nil, []byte("{}"))
		got := "again"
		switch final := errors.Is(err, notify.ErrFinal); {
		case final && dialled == "":
			got = "barred"
		case final:
			got = "final"
		case err == nil && dialled == c.ip+":80":
			got = "sent"
		}
		if got != c.want || err != nil && strings.Contains(err.Error(), "private-path") {
			t.Errorf("%+v: %s, dialled %q, error %v", c, got, dialled, err)
		}
	}
}
