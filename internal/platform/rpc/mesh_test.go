package rpc_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

func TestServerAcceptsOnlyTheMesh(t *testing.T) {
	ours, theirs := newAuthority(t), newAuthority(t)
	_, address := ours.serve(t, anyPort, namesPeer)
	authorityPEM, err := os.ReadFile(filepath.Join(string(ours), rpc.CAFile))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authorityPEM)
	showing := func(a authority, part string) credentials.TransportCredentials {
		var cert tls.Certificate
		if dir := filepath.Join(string(a), part); part != "" {
			cert, err = tls.LoadX509KeyPair(filepath.Join(dir, rpc.CertFile), filepath.Join(dir, rpc.KeyFile))
			must(t, err)
		}
		return credentials.NewTLS(&tls.Config{
			RootCAs: roots, ServerName: rpc.CertName(rpc.Auth),
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil },
		})
	}
	clients := map[string]credentials.TransportCredentials{
		rpc.Worker:               showing(ours, rpc.Worker),
		"plain text":             insecure.NewCredentials(),
		"no certificate":         showing(ours, ""),
		"another authority's":    showing(theirs, rpc.Worker),
		"the public certificate": showing(ours, certs.Public),
	}
	must(t, certs.Write(string(ours), nil, -time.Minute))
	clients["an expired one"] = showing(ours, rpc.Worker)
	must(t, certs.Write(string(ours), nil, time.Hour))

	for name, creds := range clients {
		conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds))
		must(t, err)
		peer, err := unsafeCall(t.Context(), conn)
		if name == rpc.Worker && peer != name || name != rpc.Worker && !fault.Is(err, fault.Unavailable) {
			t.Errorf("%s: seen as %q, %v", name, peer, err)
		}
		must(t, conn.Close())
	}
}

func TestClientAcceptsOnlyTheServiceItDialled(t *testing.T) {
	ours := newAuthority(t)
	_, auth := ours.serve(t, anyPort, namesPeer)
	_, stranger := newAuthority(t).serve(t, anyPort, namesPeer)
	for want, conn := range map[string]*grpc.ClientConn{
		"not runner.trestle.internal": ours.dial(t, rpc.Runner, auth),
		"unknown authority":           ours.dial(t, rpc.Auth, stranger),
	} {
		if _, err := unsafeCall(t.Context(), conn); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRenewedCertificatesNeedNoRestart(t *testing.T) {
	a := newAuthority(t)
	_, address := a.serve(t, anyPort, namesPeer)
	conn := a.dial(t, rpc.Auth, address) // It connects at its first call.
	must(t, certs.Write(string(a), nil, -time.Minute))
	if _, err := unsafeCall(t.Context(), conn); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Fatalf("with expired certificates: %v", err)
	}
	must(t, certs.Write(string(a), nil, time.Hour))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, rpc.Retry(ctx, func() error {
		_, err := unsafeCall(ctx, conn)
		return err
	}))
}

func TestReplicasFollowDNS(t *testing.T) {
	a := newAuthority(t)
	ports, err := servers.FreePorts(1)
	must(t, err)
	a.serve(t, "127.0.0.1:"+ports[0], says("first"))
	a.serve(t, "127.0.0.2:"+ports[0], says("second"))
	answers := make(chan []string)
	conn, err := a.identity(t, rpc.Operator).DialWith(rpc.Auth, "auth.test:"+ports[0], func(ctx context.Context, _ string) ([]string, error) {
		select {
		case ips := <-answers:
			if ips != nil {
				return ips, nil
			}
		case <-ctx.Done():
		}
		return nil, errors.New("DNS is down")
	})
	must(t, err)
	defer conn.Close()
	conn.Connect()
	// Once it asks again, it has acted on the first answer.
	resolve := func(ips ...string) { answers <- ips; answers <- ips }

	resolve()
	if _, err := unsafeCall(t.Context(), conn); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), "DNS is down") {
		t.Errorf("with no answer yet: %v", err)
	}
	resolve("127.0.0.1")
	reach(t, conn, "first")
	resolve("127.0.0.1", "127.0.0.2")
	reach(t, conn, "second")
	resolve()
	reach(t, conn, "first")
	reach(t, conn, "second")
	resolve("127.0.0.2")
	for range 10 {
		if answer, err := unsafeCall(t.Context(), conn); answer != "second" {
			t.Fatalf("after the first was removed: %q, %v", answer, err)
		}
	}
}

func TestBadSettingsNameTheFix(t *testing.T) {
	a := newAuthority(t)
	id := a.identity(t, rpc.Operator)
	second := func(_ any, err error) error { return err }
	for i, c := range []struct {
		err  error
		want string
	}{
		{second(rpc.LoadIdentity("", rpc.Auth)), "DIR/auth"},
		{second(rpc.LoadIdentity(t.TempDir(), rpc.Auth)), "DIR/auth"},
		{second(rpc.LoadIdentity(string(a), rpc.Auth)), "DIR/auth"},
		{second(id.Dial(rpc.Auth, nil)), "--auth-addr"},
		{second(id.Dial(rpc.Auth, []string{"127.0.0.1"})), "--auth-addr"},
		{second(id.Dial(rpc.Auth, []string{"127.0.0.1:"})), "--auth-addr"},
		{second(id.Dial(rpc.Auth, []string{":7421"})), "--auth-addr"},
		{second(id.Dial(rpc.Auth, []string{"https://localhost"})), "--auth-addr"},
		{second(rpc.DialGateway("127.0.0.1:1", "")), "give a URL"},
		{second(rpc.DialGateway("http://127.0.0.1:1/api", "")), "no path"},
		{second(rpc.DialGateway("https://127.0.0.1:1", filepath.Join(string(a), "ca.key"))), "no certificate"},
	} {
		if !fault.Is(c.err, fault.Validation) || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, c.err, c.want)
		}
	}
}
