package mesh

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

const root = "../../.."

// fixedByLayout are the flags whose defaults the image and the Compose file depend on.
var fixedByLayout = regexp.MustCompile(
	`^(vault-.*|drain-.*|ca-file|chromium|expose|idle-timeout|node|once|pool|sandbox|self-hosted|state-dir|token|url|work-dir|worker-name)$`)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

func TestMesh(t *testing.T) {
	t.Parallel()
	dir, err := servers.TempDir()
	must(t, err)
	binary := filepath.Join(dir, "trestle")
	output(t, exec.Command("go", "build", "-ldflags=-w", "-o", binary, root+"/cmd/trestle"))
	m, err := Start(binary, dir, nil)
	must(t, err)
	defer m.Close()
	cli := func(t *testing.T, token string, args ...string) string {
		cmd := exec.Command(binary, args...)
		cmd.Env = []string{"HOME=" + t.TempDir(), "TRESTLE_URL=" + m.URL, "TRESTLE_CA_FILE=" + m.CAFile, "TRESTLE_TOKEN=" + token}
		return output(t, cmd)
	}

	// The binary would not notice a misspelt variable.
	t.Run("every variable in the Compose file is a setting", func(t *testing.T) {
		for name, s := range m.layout.services {
			if s.Build == nil || s.Entrypoint != nil {
				continue
			}
			help := cli(t, "", append(s.Command, "--help")...)
			for variable := range s.Environment {
				rest, ours := strings.CutPrefix(variable, "TRESTLE_")
				if ours && !strings.Contains(help, "  --"+strings.ToLower(strings.ReplaceAll(rest, "_", "-"))+" ") {
					t.Errorf("%s has no setting %s", name, variable)
				}
			}
		}
	})
	t.Run("every setting that the layout does not fix is passed on", func(t *testing.T) {
		for name, s := range m.layout.services {
			if s.Build == nil || s.Restart == "" {
				continue
			}
			for _, flag := range regexp.MustCompile(`(?m)^ +--([a-z-]+)`).FindAllStringSubmatch(cli(t, "", append(s.Command, "--help")...), -1) {
				if _, passed := s.Environment[settings.Variable(flag[1])]; !passed && !fixedByLayout.MatchString(flag[1]) {
					t.Errorf("%s is not given --%s", name, flag[1])
				}
			}
		}
	})
	t.Run("the metrics that KEDA scales on exist", func(t *testing.T) {
		metrics := scrape(t, m.Process("runner", 1)) + scrape(t, m.Process("worker", 1))
		for _, overlay := range []string{"worker-deployment", "worker-jobs"} {
			manifest, err := os.ReadFile(filepath.Join(root, "deploy/kubernetes", overlay, "worker.yaml"))
			must(t, err)
			series := regexp.MustCompile(`trestle_\w+(\{.*?\})?`).FindAllString(string(manifest), -1)
			for _, name := range series {
				if !strings.Contains(metrics, "\n"+name+" ") {
					t.Errorf("%s: there is no %s", overlay, name)
				}
			}
			if len(series) == 0 {
				t.Errorf("%s names no metric", overlay)
			}
		}
	})
	t.Run("a restart keeps the first key, and other orgs", func(t *testing.T) {
		other, err := m.CreateOrg("other")
		must(t, err)
		for _, p := range m.All() {
			must(t, p.Stop())
		}
		must(t, m.Postgres.Stop())
		must(t, m.Vault.Stop())
		must(t, m.Postgres.Start())
		must(t, m.Vault.Start())
		must(t, m.startServices())
		if key, err := os.ReadFile(filepath.Join(m.layout.volumes, "owner/key")); strings.TrimSpace(string(key)) != m.Token {
			t.Errorf("the stored key changed: %v", err)
		}
		for org, token := range map[string]string{"default": m.Token, "other": other} {
			if got := cli(t, token, "whoami"); !strings.Contains(got, org) || !strings.Contains(got, "owner") {
				t.Errorf("whoami = %q, want an owner of %s", got, org)
			}
		}
	})
}

func scrape(t *testing.T, p *Process) string {
	resp, err := http.Get(p.AdminURL + "/metrics")
	must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	must(t, err)
	return string(text)
}

func TestWhatWouldFailInContainersIsRefused(t *testing.T) {
	t.Parallel()
	services, err := readCompose(root)
	must(t, err)
	l, err := newLayout(services, map[string]string{"redis:6379": "127.0.0.1:1"}, t.TempDir())
	must(t, err)
	for value, want := range map[string]string{
		"runner:7420":           "nothing listens",
		"redis://:p@redis:6379": "share no network",
		"/certs/auth":           "none of its volumes",
	} {
		services["worker"].Environment["TRESTLE_CERTS"] = &value
		if _, _, err := l.settings("worker", 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}
