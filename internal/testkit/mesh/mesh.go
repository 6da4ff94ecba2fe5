// Package mesh runs docker-compose.yml without containers: Trestle's services
// as local processes, on real PostgreSQL, Redis, Vault and S3.
//
// Commands, settings, replica counts and start order come from that file. Only
// hosts, ports and paths are changed, and everything listens on loopback.
package mesh

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// ownerKey is where the volumes hold the first owner key.
const ownerKey = "owner/key"

// Mesh is a running mesh.
type Mesh struct {
	// URL is the gateway's, and CAFile the authority of its certificate.
	URL, CAFile string
	// Token is an owner key of the org "default".
	Token string
	// CertsDir is what `trestle certs` wrote: a directory for each part.
	CertsDir    string
	DatabaseURL string

	Postgres *servers.PostgresServer
	Redis    *servers.RedisServer
	Vault    *servers.VaultServer
	S3       *servers.S3Server

	binary, dir string
	extraEnv    map[string]string
	layout      *layout
	processes   map[string][]*Process
}

// Process is one replica of a service, or one worker. Start waits for /readyz.
type Process struct {
	servers.Process
	// Name is such as "runner-0". It is a worker's --worker-name too.
	Name string
	// Addr is where it serves. A worker has none.
	Addr string
	// AdminURL serves /healthz, /readyz and /metrics.
	AdminURL string
}

// Start brings up a mesh that keeps its files in dir, and returns once all of it
// is ready. extraEnv overrides the variables of every Trestle process. The working
// directory must be within the repository.
func Start(binary, dir string, extraEnv map[string]string) (*Mesh, error) {
	return StartFrom("", binary, dir, extraEnv)
}

// StartFrom is Start with the data that Backup wrote to a directory.
func StartFrom(backup, binary, dir string, extraEnv map[string]string) (_ *Mesh, err error) {
	root, err := repository()
	if err != nil {
		return nil, err
	}
	m := &Mesh{extraEnv: extraEnv, processes: map[string][]*Process{}}
	if m.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := m.install(binary); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	passwords, err := m.startBackEnds()
	if err != nil {
		return nil, err
	}
	services, err := readCompose(root, passwords...)
	if err != nil {
		return nil, err
	}
	volumes := filepath.Join(m.dir, "volumes")
	if m.layout, err = newLayout(services, m.backEndAddresses(), volumes); err != nil {
		return nil, fmt.Errorf("docker-compose.yml: %w", err)
	}
	for name, s := range services {
		if err := m.prepare(name, s); err != nil {
			return nil, fmt.Errorf("docker-compose.yml: %w", err)
		}
	}
	if backup != "" {
		if err := m.restore(context.Background(), backup); err != nil {
			return nil, err
		}
	}
	if err := m.startServices(); err != nil {
		return nil, err
	}
	key, err := os.ReadFile(filepath.Join(volumes, ownerKey))
	m.Token, m.URL = strings.TrimSpace(string(key)), "https://"+m.Process("gateway", 0).Addr
	m.CertsDir, m.CAFile = filepath.Join(volumes, "certs"), filepath.Join(volumes, "certs/public/ca.crt")
	return m, err
}

// install puts the binary on the processes' PATH, as it is in the image.
func (m *Mesh) install(binary string) error {
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	m.binary = filepath.Join(m.dir, "bin/trestle")
	if err := os.MkdirAll(filepath.Dir(m.binary), 0o700); err != nil {
		return err
	}
	return os.Symlink(binary, m.binary)
}

// Processes returns the replicas of a Compose service, such as "runner" or "worker".
func (m *Mesh) Processes(service string) []*Process { return m.processes[service] }

// Process returns one replica, counting from 0.
func (m *Mesh) Process(service string, index int) *Process { return m.processes[service][index] }

// All returns every Trestle process, in order of name.
func (m *Mesh) All() []*Process {
	var all []*Process
	for _, service := range slices.Sorted(maps.Keys(m.processes)) {
		all = append(all, m.processes[service]...)
	}
	return all
}

// CreateOrg makes an org and returns its first owner key.
func (m *Mesh) CreateOrg(name string) (string, error) {
	key, err := m.runJob("owner", m.binary, "orgs", "create", name)
	return strings.TrimSpace(key), err
}

// Close kills every process. It leaves their files and logs.
func (m *Mesh) Close() {
	for _, p := range m.All() {
		p.Kill()
	}
	m.killBackEnds()
}
