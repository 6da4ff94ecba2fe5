package check

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

func TestManifests(t *testing.T) {
	for _, overlay := range []string{"worker-deployment", "worker-jobs"} {
		for _, problem := range problems(render(t, "../kubernetes/"+overlay)) {
			t.Errorf("%s: %s", overlay, problem)
		}
	}
}

func TestTheManualsOverlay(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	snippet := regexp.MustCompile("```yaml\n([^`]*)```").FindSubmatch(page)
	if snippet == nil {
		t.Fatal("the page has no overlay", err)
	}
	dir := t.TempDir()
	for _, files := range []fs.FS{os.DirFS("../kubernetes"), fstest.MapFS{"site/kustomization.yaml": {Data: snippet[1]}}} {
		if err := os.CopyFS(dir, files); err != nil {
			t.Fatal(err)
		}
	}
	for _, problem := range problems(render(t, filepath.Join(dir, "site"))) {
		t.Error(problem)
	}
}

func TestMistakesAreCaught(t *testing.T) {
	rendered := render(t, "../kubernetes/worker-jobs")
	for _, c := range []struct{ right, wrong, want string }{
		{"minReadySeconds:", "minreadyseconds:", "unknown field"},
		{"procMount:", "procMounts:", "unknown field"},
		{"pollingInterval:", "pollInterval:", "unknown field"},
		{"containerPort: 7429", "containerPort: admin", "cannot unmarshal"},
		{"policy/v1", "policy/v1beta1", "not a kind"},
		{"--drain-delay", "--drain-wait", "no setting --drain-wait"},
		{"TRESTLE_REDIS_URL", "TRESTLE_REDIS", "no setting --redis"},
		{"TRESTLE_VAULT_ADDR", "TRESTLE_VAULT_URL", "no setting --vault-url"},
		{"auth:7421", "auth:7420", "not a headless Service"},
		{"clusterIP: None", "type: ClusterIP", "not a headless Service"},
		{"- gateway\n", "- computer\n", "network policies"},
		{"/readyz", "/ready", "no probe"},
		{"--once", "--slots=1", "end after one run"},
		{"type: metrics-api", "type: prometheus", "ask a runner itself"},
		{"metadata.name: keda", "metadata.name: other", "keep KEDA from the runner"},
		{"169.254.170.23/32", "169.254.170.24/32", "artifact reaches Pod Identity at 169.254.170.23: false"},
		{"169.254.0.0/16", "169.254.169.0/24", "worker reaches Pod Identity"},
		{`TRESTLE_DATABASE_CONNS: "12"`, `TRESTLE_DATABASE_CONNS: "20"`, "may open 124 connections"},
	} {
		if got := strings.Join(problems(strings.ReplaceAll(rendered, c.right, c.wrong)), "\n"); !strings.Contains(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.wrong, got, c.want)
		}
	}
}
