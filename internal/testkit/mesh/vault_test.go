package mesh

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	vault "github.com/hashicorp/vault/api"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

func TestComposeVaultKeepsSecretsOverARestart(t *testing.T) {
	t.Parallel()
	_, err := servers.Find("vault")
	must(t, err)
	script, err := filepath.Abs(root + "/deploy/compose/vault.sh")
	must(t, err)
	ports, err := servers.FreePorts(1)
	must(t, err)
	address := "127.0.0.1:" + ports[0]
	client, err := vault.NewClient(&vault.Config{Address: "http://" + address, HttpClient: &http.Client{}})
	must(t, err)
	login := func(password string) error {
		client.ClearToken()
		secret, err := client.Logical().Write("auth/approle/login", map[string]any{"role_id": "trestle", "secret_id": password})
		if err == nil {
			client.SetToken(secret.Auth.ClientToken)
		}
		return err
	}
	// The server is the script's child, and only the script can end it.
	server := &servers.Process{Args: []string{"sh", script}, Dir: t.TempDir(), KillSignal: syscall.SIGTERM}
	defer server.Kill()
	starts := 0
	server.Ready = func(context.Context) error {
		if strings.Count(server.Log(), "Vault is ready for Trestle") < starts {
			return errors.New("it is not set up")
		}
		return nil
	}
	start := func(password string) {
		starts++
		file := filepath.Join(t.TempDir(), "password")
		must(t, os.WriteFile(file, []byte(password+"\n"), 0o600))
		server.Env = []string{"VAULT_ADDR=http://" + address, "VAULT_LISTEN=" + address, "VAULT_PASSWORD_FILE=" + file, "DBUS_SESSION_BUS_ADDRESS=disabled:"}
		must(t, server.Start())
		must(t, login(password))
	}

	start("first-password")
	_, err = client.KVv2("secret").Put(t.Context(), "trestle/a", map[string]any{"value": "kept"})
	must(t, err)
	must(t, server.Stop())

	start("second-password")
	secret, err := client.KVv2("secret").Get(t.Context(), "trestle/a")
	if must(t, err); secret.Data["value"] != "kept" {
		t.Errorf("read %v", secret.Data)
	}
	if login("first-password") == nil {
		t.Error("the old password still works")
	}
	if log := server.Log(); strings.Contains(log, "-password") || strings.Contains(log, "hvs.") {
		t.Errorf("the log holds a credential:\n%s", log)
	}
}
