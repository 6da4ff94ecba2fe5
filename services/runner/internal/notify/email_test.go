package notify_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/testkit/mailbox"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
)

// channels is an auth service in which every org has these settings.
type channels struct {
	authv1.NotificationServiceClient
	settings *authv1.OpenChannelResponse
}

func (c channels) OpenChannel(context.Context, *authv1.OpenChannelRequest, ...grpc.CallOption) (*authv1.OpenChannelResponse, error) {
	return c.settings, nil
}

// farConn is a connection to the test's own server that claims to lead to another address.
type farConn struct {
	net.Conn
	peer netip.AddrPort
}

func (c farConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.peer) }

// mailSender resolves every name to ip, and every dial of its reaches box.
func mailSender(box *mailbox.Server, server, ip, password string) *notify.Sender {
	return &notify.Sender{
		Channels: channels{settings: &authv1.OpenChannelResponse{Email: &authv1.EmailSettings{
			Server: server, From: "Trestle <trestle@example.com>", Username: mailbox.Username, Password: password,
		}}},
		Guard: &netguard.Guard{
			Flag: "--notify-allow", Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
			Resolve: func(context.Context, string, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(ip)}, nil
			},
			Dial: func(_ context.Context, network, address string) (net.Conn, error) {
				conn, err := net.Dial(network, box.Addr)
				return farConn{conn, netip.MustParseAddrPort(address)}, err
			},
		},
	}
}

var letter = notify.Message{ID: "1", Subject: "a subject", Text: "Ship?\r\n.\r\nBcc: other@example.com\r\n\r\nGrüße", Link: "https://trestle.example.com/#/inbox"}

func TestEmailNeedsTLSOffLoopback(t *testing.T) {
	site := httptest.NewTLSServer(nil) // For its certificate, which names example.com.
	site.Close()
	offered, roots := &tls.Config{Certificates: site.TLS.Certificates}, x509.NewCertPool()
	roots.AddCert(site.Certificate())
	for name, c := range map[string]struct {
		options             mailbox.Options
		server, ip, refusal string
	}{
		"STARTTLS":               {mailbox.Options{TLS: offered}, "smtp://example.com:587", "203.0.113.7", ""},
		"TLS from the start":     {mailbox.Options{TLS: offered, Implicit: true}, "smtps://example.com:465", "203.0.113.7", ""},
		"loopback":               {mailbox.Options{}, "smtp://localhost:25", "127.0.0.1", ""},
		"no STARTTLS":            {mailbox.Options{}, "smtp://example.com:587", "203.0.113.7", "does not support STARTTLS"},
		"a far localhost":        {mailbox.Options{}, "smtp://localhost:25", "203.0.113.7", "does not support STARTTLS"},
		"another's certificate":  {mailbox.Options{TLS: offered}, "smtp://mail.test:587", "203.0.113.7", "certificate is valid for"},
		"an address not allowed": {mailbox.Options{TLS: offered}, "smtp://example.com:587", "10.2.0.5", "--notify-allow does not list it"},
	} {
		t.Run(name, func(t *testing.T) {
			box := mailbox.New(t, c.options)
			sender := mailSender(box, c.server, c.ip, mailbox.Password)
			sender.Roots = roots
			err := sender.Email(t.Context(), notify.Account{}, []string{"a@example.com"}, letter)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) || box.Logins.Load() > 0 {
					t.Errorf("got %v, after %d logins", err, box.Logins.Load())
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			got := <-box.Received
			want := "Ship?\n.\nBcc: other@example.com\n\nGrüße\n\n" + letter.Link + "\n"
			if got.Encrypted != (c.options.TLS != nil) || got.Text != want || got.Header.Get("Bcc") != "" || got.Header.Get("Message-ID") != "<1@example.com>" {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestEmailReachesWhomItCanAndNobodyTwice(t *testing.T) {
	box := mailbox.New(t, mailbox.Options{})
	sender, to := mailSender(box, "smtp://localhost:25", "127.0.0.1", mailbox.Password), []string{"a@example.com", mailbox.Unknown, mailbox.Busy}
	if err := sender.Email(t.Context(), notify.Account{}, to, letter); err == nil || errors.Is(err, notify.ErrFinal) || len(box.Received) > 0 {
		t.Fatalf("with a recipient put off: %v, and %d mails", err, len(box.Received))
	}
	if err := sender.Email(t.Context(), notify.Account{}, to, letter); !errors.Is(err, notify.ErrFinal) || !strings.Contains(err.Error(), "1 of 3 recipients: "+mailbox.Unknown) {
		t.Fatalf("with a recipient unknown: %v", err)
	}
	if got := <-box.Received; !slices.Equal(got.To, []string{"a@example.com", mailbox.Busy}) {
		t.Errorf("it went to %v", got.To)
	}
}

func TestAnErrorNeverHoldsThePassword(t *testing.T) {
	box := mailbox.New(t, mailbox.Options{})
	err := mailSender(box, "smtp://localhost:25", "127.0.0.1", "mistyped").Email(t.Context(), notify.Account{}, []string{"a@example.com"}, letter)
	if err == nil || strings.Contains(err.Error(), "mistyped") || !strings.Contains(err.Error(), "535") || errors.Is(err, notify.ErrFinal) {
		t.Errorf("got %v", err)
	}
}
