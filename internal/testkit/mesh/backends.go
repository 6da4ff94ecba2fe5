package mesh

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

var vaultPassword = rand.Text()

// vaultTemplate is a stopped Vault that Compose's script has set up. Each mesh
// starts a copy, since the script starts Vault's large binary a dozen times.
var vaultTemplate = sync.OnceValues(func() (*servers.VaultServer, error) {
	root, err := repository()
	if err != nil {
		return nil, err
	}
	dir, err := servers.TempDir()
	if err != nil {
		return nil, err
	}
	passwordFile := filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(vaultPassword), 0o600); err != nil {
		return nil, err
	}
	vault, err := servers.StartVault(dir)
	if err != nil {
		return nil, err
	}
	defer vault.Kill()
	setup := exec.Command("sh", filepath.Join(root, "deploy/compose/vault-setup.sh"))
	setup.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir,
		"VAULT_ADDR=" + vault.URL, "VAULT_TOKEN=" + vault.RootToken, "VAULT_PASSWORD_FILE=" + passwordFile,
	}, vault.Env...)
	if output, err := setup.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("vault-setup.sh: %w\n%s", err, output)
	}
	return vault, vault.Stop()
})

// startBackEnds stands in for the services that Compose takes from others'
// images. It returns their passwords, as the variables that the file reads.
func (m *Mesh) startBackEnds() (passwords []string, err error) {
	var group errgroup.Group
	group.Go(func() (err error) {
		if m.Postgres, err = servers.StartPostgres(filepath.Join(m.dir, "postgres")); err == nil {
			m.DatabaseURL, err = m.Postgres.CreateDatabase("trestle")
		}
		return err
	})
	group.Go(func() (err error) {
		m.Redis, err = servers.StartRedis(filepath.Join(m.dir, "redis"))
		return err
	})
	group.Go(func() (err error) {
		m.S3, err = servers.StartS3(filepath.Join(m.dir, "s3"))
		return err
	})
	group.Go(func() (err error) {
		template, err := vaultTemplate()
		if err == nil {
			m.Vault, err = template.StartCopy(filepath.Join(m.dir, "vault"))
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return []string{
		"POSTGRES_PASSWORD=" + m.Postgres.Password, "REDIS_PASSWORD=" + m.Redis.Password,
		"S3_PASSWORD=" + m.S3.SecretKey, "VAULT_PASSWORD=" + vaultPassword,
	}, nil
}

func (m *Mesh) backEndAddresses() map[string]string {
	return map[string]string{
		"postgres:5432": m.Postgres.Addr,
		"redis:6379":    m.Redis.Addr,
		"vault:8200":    strings.TrimPrefix(m.Vault.URL, "http://"),
		"s3:8333":       strings.TrimPrefix(m.S3.URL, "http://"),
	}
}

// killBackEnds copes with a start that failed half way.
func (m *Mesh) killBackEnds() {
	if m.Postgres != nil {
		m.Postgres.Kill()
	}
	if m.Redis != nil {
		m.Redis.Kill()
	}
	if m.Vault != nil {
		m.Vault.Kill()
	}
	if m.S3 != nil {
		m.S3.Kill()
	}
}
