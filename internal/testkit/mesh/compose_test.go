package mesh

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// installation has the volumes of one Compose project, and runs only its job "passwords".
type installation struct {
	*testing.T
	dir string
}

func (i installation) up(variables ...string) (map[string]string, error) {
	services, err := readCompose(root, variables...)
	must(i.T, err)
	m := &Mesh{dir: i.dir, binary: filepath.Join(i.dir, "trestle"), layout: &layout{services: services, volumes: i.dir}}
	if services["passwords"] == nil {
		i.Fatal("nothing makes passwords")
	}
	must(i.T, m.prepare("passwords", services["passwords"]))
	if _, err := m.runJob("passwords"); err != nil {
		return nil, err
	}
	passwords := map[string]string{}
	for _, name := range []string{"postgres", "redis", "vault", "s3"} {
		text, err := os.ReadFile(filepath.Join(i.dir, "passwords", name, "password"))
		must(i.T, err)
		passwords[name] = strings.TrimSpace(string(text))
	}
	return passwords, nil
}

func TestPasswordsAreMadeAtTheFirstStartAndKept(t *testing.T) {
	t.Parallel()
	one := installation{t, t.TempDir()}
	first, err := one.up()
	must(t, err)
	others, err := installation{t, t.TempDir()}.up()
	must(t, err)
	all := slices.AppendSeq(slices.Collect(maps.Values(first)), maps.Values(others))
	slices.Sort(all)
	if len(slices.Compact(all)) != 8 || len(first["s3"]) < 32 {
		t.Errorf("two installations got %v and %v", first, others)
	}

	if _, err := one.up("VAULT_PASSWORD=it's"); err == nil || !strings.Contains(err.Error(), "VAULT_PASSWORD has a space, a quote") {
		t.Errorf("a password with a quote gave %v", err)
	}
	again, err := one.up("REDIS_PASSWORD=chosen")
	must(t, err)
	if first["redis"] = "chosen"; !maps.Equal(again, first) {
		t.Errorf("a later start has %v, want %v", again, first)
	}
}

func TestADatabaseThatExistsTakesANewPassword(t *testing.T) {
	t.Parallel()
	dir, err := servers.TempDir()
	must(t, err)
	server, err := servers.StartPostgres(filepath.Join(dir, "postgres"))
	must(t, err)
	server.Kill() // So that the script meets a database which needs recovery.
	defer server.Kill()

	// The server's user may not be able to read the checkout.
	must(t, os.CopyFS(filepath.Join(server.Dir, "compose"), os.DirFS(root+"/deploy/compose")))
	must(t, os.WriteFile(filepath.Join(server.Dir, "new"), []byte("second-password\n"), 0o644))
	oldURL := server.URL("postgres")
	server.Password = "second-password"
	server.Env = []string{"PGDATA=data", "POSTGRES_PASSWORD_FILE=new", "PATH=" + filepath.Dir(server.Args[0]) + ":" + os.Getenv("PATH")}
	server.Args = append([]string{"sh", "compose/postgres.sh"}, server.Args...)
	must(t, server.Start()) // It is ready once the new password signs in.
	if _, err := pgx.Connect(t.Context(), oldURL); err == nil || !strings.Contains(err.Error(), "password authentication failed") {
		t.Errorf("the old password gave %v", err)
	}
	if strings.Contains(server.Log(), "second-password") {
		t.Errorf("the log holds the password:\n%s", server.Log())
	}
}

func TestAnOperatorsSettingsReachTheirServices(t *testing.T) {
	t.Parallel()
	services, err := readCompose(root, "TRESTLE_PRICES=our-prices.jsonc", "TRESTLE_MODEL_MAX_OUTPUT=900",
		"https_proxy=http://proxy.example:3128", "NO_PROXY=.example", "TRESTLE_PUBLIC_URL=https://trestle.example", "GATEWAY_HOST=other.example")
	must(t, err)
	for setting, want := range map[string]string{
		"agentloop TRESTLE_MODEL_MAX_OUTPUT": "900",
		"agentloop HTTPS_PROXY":              "http://proxy.example:3128",
		"agentloop NO_PROXY":                 "jaeger,.example",
		"agentloop TRESTLE_PRICES":           "/prices.jsonc",
		"runner TRESTLE_PUBLIC_URL":          "https://trestle.example",
		"auth TRESTLE_PUBLIC_URL":            "https://trestle.example",
	} {
		service, variable, _ := strings.Cut(setting, " ")
		if got := services[service].Environment[variable]; got == nil || *got != want {
			t.Errorf("%s is not %q", setting, want)
		}
	}
	want, err := filepath.Abs(root + "/our-prices.jsonc")
	must(t, err)
	if got, err := (&layout{services: services}).path("agentloop", "/prices.jsonc"); got != want {
		t.Errorf("the price file is %q, want %q: %v", got, want, err)
	}
	if image := services["vault"].Image; strings.HasSuffix(image, ":2.0.1") {
		t.Errorf("%s cannot execute without IPC_LOCK", image)
	}
}
