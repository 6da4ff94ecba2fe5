package broker

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	// The authority's key exists only in the worker's memory, and only for one attempt. Its dates
	// must outlast the longest wait, since Node reads what it trusts once.
	authorityLife = 2 * 365 * 24 * time.Hour
	leafLife      = 24 * time.Hour
	maxLeaves     = 100
	maxTrustBytes = 4 << 20
)

// authority signs for the bound hosts. Only the attempt's own processes trust it.
type authority struct {
	key  *ecdsa.PrivateKey
	root *x509.Certificate
	// leafKey serves every host.
	leafKey *ecdsa.PrivateKey
	leaves  *lru.Cache[string, *tls.Certificate]
}

func newAuthority() (a *authority, err error) {
	a = new(authority)
	a.leaves, _ = lru.New[string, *tls.Certificate](maxLeaves) // Fails only for a size below 1.
	for _, key := range []**ecdsa.PrivateKey{&a.key, &a.leafKey} {
		if *key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader); err != nil {
			return nil, err
		}
	}
	a.root = &x509.Certificate{
		Subject: pkix.Name{CommonName: "Trestle secret broker"},
		IsCA:    true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	a.root, err = a.sign(a.root, a.key, authorityLife)
	return a, err
}

func (a *authority) sign(template *x509.Certificate, subject *ecdsa.PrivateKey, life time.Duration) (*x509.Certificate, error) {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(life)
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, subject.Public(), a.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

func (a *authority) certificate(host string) (*tls.Certificate, error) {
	if known, ok := a.leaves.Get(host); ok && time.Until(known.Leaf.NotAfter) > leafLife/2 {
		return known, nil
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "Trestle brokered host"},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	leaf, err := a.sign(template, a.leafKey, leafLife)
	if err != nil {
		return nil, err
	}
	signed := &tls.Certificate{Certificate: [][]byte{leaf.Raw}, Leaf: leaf, PrivateKey: a.leafKey}
	a.leaves.Add(host, signed)
	return signed, nil
}

// The variables by which clients learn what to trust. Node's adds to its own list, and the others replace theirs.
const nodeVariable = "NODE_EXTRA_CA_CERTS"

var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT",
	"npm_config_cafile",
}

// systemBundles are where systems keep their authorities.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// SystemTrust returns the variables that have clients trust the system's authorities, in the place of lists of their own.
func SystemTrust() map[string]string {
	variables := map[string]string{}
	for _, path := range systemBundles {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			for _, name := range append([]string{nodeVariable}, bundleVariables...) {
				variables[name] = path
			}
			break
		}
	}
	return variables
}

// Trust returns the contents of the files that have clients trust the broker, by the variable
// that must name each. They also hold what the run's own variables name on the worker's machine.
func (b *Broker) Trust(env map[string]string) map[string]string {
	root := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.authority.root.Raw}))
	system := certificatesIn(SystemTrust()[nodeVariable])
	files := map[string]string{nodeVariable: root + certificatesIn(env[nodeVariable])}
	for _, name := range bundleVariables {
		files[name] = root + cmp.Or(certificatesIn(env[name]), system)
	}
	return files
}

// certificatesIn takes nothing else from a file, since an author may have named it.
func certificatesIn(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxTrustBytes {
		return ""
	}
	text, _ := os.ReadFile(path) // What the worker cannot read, a run could not either.
	var found strings.Builder
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			found.Write(pem.EncodeToMemory(block))
		}
	}
	return found.String()
}
