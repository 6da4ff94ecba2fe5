// Package certs makes the certificate authority of a mesh, and one identity
// for each of its parts.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Public is the directory of the certificate for the gateway's public port. It
// is good for serving only, and names no part of the mesh.
const Public = "public"

const authorityLife = 10 * 365 * 24 * time.Hour

// Write fills dir with a directory for each part, and one for Public if hosts
// are given. It keeps the authority that dir holds already, so calling it again
// renews the certificates of a running mesh.
func Write(dir string, hosts []string, life time.Duration) error {
	public, err := publicTemplate(hosts)
	if err != nil {
		return err
	}
	ca, err := authority(dir)
	if err != nil {
		return err
	}
	for _, part := range append([]string{rpc.Gateway, rpc.Worker, rpc.Operator}, rpc.Services...) {
		template := &x509.Certificate{
			DNSNames:    []string{rpc.CertName(part)},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}
		if err := issue(ca, filepath.Join(dir, part), template, life); err != nil {
			return err
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return issue(ca, filepath.Join(dir, Public), public, life)
}

var hostName = regexp.MustCompile(`^(\*\.)?[\w-]+(\.[\w-]+)*$`)

func publicTemplate(hosts []string) (*x509.Certificate, error) {
	template := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		switch ip := net.ParseIP(host); {
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case !hostName.MatchString(host):
			return nil, fault.New(fault.Validation, "%q is not a host", host).
				WithHint("give --host a name or an IP address, with no scheme or port")
		case strings.HasSuffix(strings.ToLower(host), rpc.CertName("")):
			return nil, fault.New(fault.Validation, "%q would let the public certificate pass for a part of the mesh", host).
				WithHint("give --host a name that does not end in %s", rpc.CertName(""))
		default:
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template, nil
}

func authority(dir string) (*tls.Certificate, error) {
	certFile, keyFile := filepath.Join(dir, rpc.CAFile), filepath.Join(dir, "ca.key")
	if _, err := os.Stat(certFile); errors.Is(err, fs.ErrNotExist) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "Trestle mesh authority"},
			IsCA:    true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if err := sign(nil, template, authorityLife, certFile, keyFile); err != nil {
			return nil, err
		}
	}
	ca, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load the authority in %s: %w; restore its ca.key, or use an empty directory for a new one", dir, err)
	}
	return &ca, nil
}

func issue(ca *tls.Certificate, dir string, template *x509.Certificate, life time.Duration) error {
	template.Subject.CommonName = "Trestle " + filepath.Base(dir)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if err := sign(ca, template, life, filepath.Join(dir, rpc.CertFile), filepath.Join(dir, rpc.KeyFile)); err != nil {
		return err
	}
	return writePEM(filepath.Join(dir, rpc.CAFile), "CERTIFICATE", ca.Certificate[0], 0o644)
}

// sign writes a certificate and a new key. With no ca it signs itself.
func sign(ca *tls.Certificate, template *x509.Certificate, life time.Duration, certFile, keyFile string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	// Backdated for hosts whose clocks run behind.
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(life)
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := writePEM(keyFile, "PRIVATE KEY", keyDER, 0o600); err != nil {
		return err
	}
	return writePEM(certFile, "CERTIFICATE", certDER, 0o644)
}

func writePEM(file, kind string, der []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), mode)
}
