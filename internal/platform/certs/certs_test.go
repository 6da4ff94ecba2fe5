package certs_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return data
}

func TestEachPartGetsItsOwnIdentity(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	must(t, certs.Write(dir, nil, time.Hour))
	parts := append([]string{rpc.Gateway, rpc.Worker, rpc.Operator}, rpc.Services...)
	for _, owner := range parts {
		for _, part := range parts {
			if _, err := rpc.LoadIdentity(filepath.Join(dir, owner), part); (err == nil) != (owner == part) {
				t.Errorf("the %s's directory as the %s's: %v", owner, part, err)
			}
		}
		files, _ := filepath.Glob(filepath.Join(dir, owner, "*.key"))
		for _, key := range append(files, filepath.Join(dir, "ca.key")) {
			if info, err := os.Stat(key); err != nil || info.Mode().Perm() != 0o600 || len(files) != 1 {
				t.Errorf("%s, one of %q: %v, %v", key, files, info, err)
			}
		}
	}
}

func TestPublicCertificateOnlyServesItsHosts(t *testing.T) {
	dir := t.TempDir()
	must(t, certs.Write(dir, []string{"Trestle.Example.com", "*.example.org", "127.0.0.1", "::1"}, time.Hour))
	cert, err := tls.X509KeyPair(read(t, dir, certs.Public, rpc.CertFile), read(t, dir, certs.Public, rpc.KeyFile))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read(t, dir, certs.Public, rpc.CAFile))
	for host, want := range map[string]bool{
		"trestle.example.com": true, "a.example.org": true, "127.0.0.1": true, "::1": true,
		"example.com": false, rpc.CertName(rpc.Gateway): false,
	} {
		if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != want {
			t.Errorf("%s: %v", host, err)
		}
	}
	if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); err == nil {
		t.Error("it is good for a client too")
	}
}

func TestBadHostWritesNothing(t *testing.T) {
	for _, host := range []string{"", "https://example.com", "example.com:7420", "a b", "Auth.Trestle.Internal", "*.trestle.internal"} {
		dir := t.TempDir()
		err := certs.Write(dir, []string{host}, time.Hour)
		if written, _ := os.ReadDir(dir); !fault.Is(err, fault.Validation) || len(written) > 0 {
			t.Errorf("%q: %v, and wrote %v", host, err, written)
		}
	}
}

func TestRenewalKeepsTheAuthority(t *testing.T) {
	dir := t.TempDir()
	runner := filepath.Join(dir, rpc.Runner)
	must(t, certs.Write(dir, nil, -time.Minute))
	if _, err := rpc.LoadIdentity(runner, rpc.Runner); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("an expired certificate gave %v", err)
	}
	authority := read(t, runner, rpc.CAFile)
	must(t, certs.Write(dir, nil, time.Hour))
	_, err := rpc.LoadIdentity(runner, rpc.Runner)
	must(t, err)

	must(t, os.Remove(filepath.Join(dir, "ca.key")))
	if err := certs.Write(dir, nil, time.Hour); err == nil || !strings.Contains(err.Error(), "restore its ca.key") {
		t.Errorf("without the authority's key: %v", err)
	}
	if !bytes.Equal(read(t, runner, rpc.CAFile), authority) {
		t.Error("the authority changed")
	}
}
