package servers

import (
	"context"
	"fmt"
	"net/http"

	vault "github.com/hashicorp/vault/api"
)

// VaultServer is a Vault that stores its data on disk, with a KV version 2
// engine at secret/. Start unseals it.
type VaultServer struct {
	Process
	URL, RootToken string
	// Client holds the root token.
	Client    *vault.Client
	unsealKey string
	mounted   bool
}

const vaultConfig = `
disable_mlock      = true
disable_clustering = true
api_addr           = "http://%[1]s"
storage "file" { path = "data" }
listener "tcp" {
  address     = "%[1]s"
  tls_disable = true
}
`

// StartVault starts a new server in dir.
func StartVault(dir string) (*VaultServer, error) { return new(VaultServer).startIn(dir) }

// StartCopy starts another server in dir, with the data and the keys of s, which must be stopped.
func (s *VaultServer) StartCopy(dir string) (*VaultServer, error) {
	if err := copyData(s.Dir, dir); err != nil {
		return nil, err
	}
	return (&VaultServer{RootToken: s.RootToken, unsealKey: s.unsealKey, mounted: s.mounted}).startIn(dir)
}

func (s *VaultServer) startIn(dir string) (*VaultServer, error) {
	program, err := Find("vault")
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	s.URL = "http://" + loopback(ports[0])
	if s.Client, err = vault.NewClient(&vault.Config{Address: s.URL, HttpClient: &http.Client{}}); err != nil {
		return nil, err
	}
	s.Client.SetToken(s.RootToken)
	s.Client.ClearNamespace()
	s.Process = Process{
		Args: []string{program, "server", "-config=vault.hcl"},
		// Without it a library in Vault starts a desktop bus, and leaves it running.
		Env:   []string{"DBUS_SESSION_BUS_ADDRESS=disabled:"},
		Dir:   dir,
		Ready: s.unseal,
	}
	if err := writeFile(dir, "vault.hcl", fmt.Sprintf(vaultConfig, loopback(ports[0]))); err != nil {
		return nil, err
	}
	return s, s.Start()
}

func (s *VaultServer) unseal(ctx context.Context) error {
	if s.unsealKey == "" {
		keys, err := s.Client.Sys().InitWithContext(context.WithoutCancel(ctx), &vault.InitRequest{SecretShares: 1, SecretThreshold: 1})
		if err != nil {
			return err
		}
		s.unsealKey, s.RootToken = keys.Keys[0], keys.RootToken
		s.Client.SetToken(s.RootToken)
	}
	if _, err := s.Client.Sys().UnsealWithContext(ctx, s.unsealKey); err != nil {
		return err
	}
	if !s.mounted {
		if err := s.Client.Sys().MountWithContext(ctx, "secret", &vault.MountInput{Type: "kv-v2"}); err != nil {
			return err
		}
		s.mounted = true
	}
	// A new engine refuses calls for a moment.
	_, err := s.Client.Logical().ReadWithContext(ctx, "secret/config")
	return err
}
