package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The files of one part's identity. They are named as in a Kubernetes TLS
// secret, so that one can be mounted as it is.
const (
	CAFile   = "ca.crt"
	CertFile = "tls.crt"
	KeyFile  = "tls.key"
)

const nameSuffix = ".trestle.internal"

// CertName is the DNS name that makes a certificate the named part's. Clients
// verify it in place of the address, so replicas may listen anywhere.
func CertName(part string) string { return part + nameSuffix }

// Identity is one part's place in the mesh. Its certificate is read anew for
// each connection, so a renewed one needs no restart.
type Identity struct {
	dir string
	ca  *x509.CertPool
}

// LoadIdentity reads the directory that `trestle certs` wrote for a part.
func LoadIdentity(dir, part string) (*Identity, error) {
	const hint = "make certificates with `trestle certs DIR`, and set --certs to DIR/%s"
	if dir == "" {
		return nil, fault.New(fault.Validation, "no mesh certificate is set").WithHint(hint, part)
	}
	ca, err := readPool(filepath.Join(dir, CAFile))
	if err != nil {
		return nil, fault.From(err).WithHint(hint, part)
	}
	id := &Identity{dir: dir, ca: ca}
	cert, err := id.certificate()
	if err == nil {
		intermediates := x509.NewCertPool()
		for _, der := range cert.Certificate[1:] {
			if parsed, err := x509.ParseCertificate(der); err == nil {
				intermediates.AddCert(parsed)
			}
		}
		_, err = cert.Leaf.Verify(x509.VerifyOptions{Roots: ca, Intermediates: intermediates, DNSName: CertName(part)})
	}
	if err != nil {
		return nil, fault.New(fault.Validation, "%s holds no valid certificate for the %s: %v", dir, part, err).WithHint(hint, part)
	}
	return id, nil
}

func (id *Identity) certificate() (*tls.Certificate, error) {
	cert, err := tls.LoadX509KeyPair(filepath.Join(id.dir, CertFile), filepath.Join(id.dir, KeyFile))
	return &cert, err
}

// ServerOption makes a server accept only the mesh's certificates.
func (id *Identity) ServerOption() grpc.ServerOption {
	return grpc.Creds(credentials.NewTLS(&tls.Config{
		MinVersion:     tls.VersionTLS13,
		ClientAuth:     tls.RequireAndVerifyClientCert,
		ClientCAs:      id.ca,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.certificate() },
	}))
}

// Dial connects to every replica of a service: to all the addresses that each
// host:port resolves to, now and as that changes.
func (id *Identity) Dial(service string, addresses []string) (*grpc.ClientConn, error) {
	return id.dial(service, &replicas{addresses: addresses, lookup: net.DefaultResolver.LookupHost, every: resolveEvery})
}

func (id *Identity) dial(service string, r *replicas) (*grpc.ClientConn, error) {
	hint := "set --" + service + "-addr to host:port, or to several with commas between"
	if len(r.addresses) == 0 {
		return nil, fault.New(fault.Validation, "the %s has no address", service).WithHint("%s", hint)
	}
	for _, address := range r.addresses {
		host, port, _ := net.SplitHostPort(strings.TrimSpace(address)) // Both are empty if it fails.
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" {
			return nil, fault.New(fault.Validation, "the %s's address %q is not host:port", service, address).WithHint("%s", hint)
		}
	}
	return newInnerClient(r.Scheme()+":///"+CertName(service), grpc.WithResolvers(r), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			MinVersion:           tls.VersionTLS13,
			RootCAs:              id.ca,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return id.certificate() },
		})))
}

// Peer names the part that made the call being served, or returns "".
func Peer(ctx context.Context) string {
	p, ok := peer.FromContext(ctx)
	if !ok {
		return ""
	}
	if caller, ok := p.Addr.(callerAddr); ok {
		return string(caller)
	}
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
		for _, name := range info.State.VerifiedChains[0][0].DNSNames {
			if part, ok := strings.CutSuffix(name, nameSuffix); ok {
				return part
			}
		}
	}
	return ""
}
