package e2e

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// site is a running Trestle, with an owner key.
type site struct {
	URL, Token, CAFile string
	dir                string
	// One of these is set.
	Dev  *devServer
	Mesh *mesh.Mesh
}

// devServer is a `trestle dev`. Its port stays the same over a restart.
type devServer struct {
	servers.Process
	DataDir string
}

func baseEnv(home string, extra map[string]string) []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "GOGC=" + os.Getenv("GOGC")}
	for name, value := range extra {
		env = append(env, name+"="+value)
	}
	return env
}

func withProviders(extra map[string]string) map[string]string {
	env := providerEnv()
	maps.Copy(env, extra)
	return env
}

func startDev(dir string, extra map[string]string) (*site, error) {
	return startDevFrom(binary, dir, extra)
}

func startDevFrom(binary, dir string, extra map[string]string) (*site, error) {
	ports, err := servers.FreePorts(1)
	if err != nil {
		return nil, err
	}
	dev := &devServer{DataDir: filepath.Join(dir, "data")}
	s := &site{Dev: dev, dir: dir}
	dev.Args = []string{binary, "dev", "--listen", "127.0.0.1:" + ports[0], "--data-dir", dev.DataDir, "--work-dir", filepath.Join(dir, "work")}
	dev.Env, dev.Dir = baseEnv(filepath.Join(dir, "home"), withProviders(extra)), dir
	dev.Ready = func(ctx context.Context) error {
		found, ok := embedded.FindDev(dev.DataDir)
		if !ok {
			return errors.New("no live server.json")
		}
		s.URL, s.Token = found.URL, found.Token
		_, err := get(ctx, s.URL+"/healthz")
		return err
	}
	return s, dev.Start()
}

func startMesh(dir string, extra map[string]string) (*site, error) {
	return startMeshFrom(binary, dir, extra)
}

func startMeshFrom(binary, dir string, extra map[string]string) (*site, error) {
	return restoreMesh("", binary, dir, extra)
}

func restoreMesh(backup, binary, dir string, extra map[string]string) (*site, error) {
	m, err := mesh.StartFrom(backup, binary, dir, withProviders(extra))
	if err != nil {
		return nil, err
	}
	return &site{URL: m.URL, Token: m.Token, CAFile: m.CAFile, Mesh: m, dir: dir}, nil
}

func (s *site) close() {
	if s.Mesh != nil {
		s.Mesh.Close()
	} else {
		s.Dev.Kill()
	}
}

// logs is what the site's processes have written.
func (s *site) logs() (text string) {
	if s.Mesh == nil {
		return s.Dev.Log()
	}
	for _, p := range s.Mesh.All() {
		text += "--- " + p.Name + "\n" + p.Log()
	}
	return text
}

type starter func(dir string, extra map[string]string) (*site, error)

// own starts a site for one test, with more settings: own(t, startMesh, nil).
func own(t *testing.T, start starter, extra map[string]string) *client {
	t.Helper()
	settings := map[string]string{"TRESTLE_WARM_PROCESSES": "0"} // The shared sites have them, and here many would never be used.
	maps.Copy(settings, extra)
	s, err := start(t.TempDir(), settings)
	must(t, err)
	t.Cleanup(func() {
		if s.close(); t.Failed() {
			t.Log(s.logs())
		}
	})
	return s.client(t)
}

var (
	sharedSites sync.Map
	sharedDev   = shared("dev", startDev)
	sharedMesh  = shared("mesh", startMesh)
)

func shared(name string, start starter) func(*testing.T) *client {
	once := sync.OnceValues(func() (*site, error) {
		dir := filepath.Join(scratch, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
		s, err := start(dir, nil)
		if err == nil {
			sharedSites.Store(name, s)
		}
		return s, err
	})
	return func(t *testing.T) *client {
		t.Helper()
		s, err := once()
		must(t, err)
		return s.client(t)
	}
}

func stopShared() {
	for _, s := range sharedSites.Range {
		s.(*site).close()
	}
}

// onDev runs a test against the shared `trestle dev`.
func onDev(t *testing.T, test func(t *testing.T, c *client)) {
	t.Parallel()
	onShared(t, "dev", sharedDev, test)
}

// bothModes runs a test against the shared `trestle dev` and the shared mesh.
// `go test ./e2e -run 'TestName/dev'` leaves the mesh unstarted.
func bothModes(t *testing.T, test func(t *testing.T, c *client)) {
	onDev(t, test)
	onShared(t, "mesh", sharedMesh, test)
}

// onShared makes a parallel subtest, which waits behind every top-level test. So
// these short tests come last, and keep the cores busy while the long ones end.
func onShared(t *testing.T, mode string, open func(*testing.T) *client, test func(t *testing.T, c *client)) {
	t.Run(mode, func(t *testing.T) {
		t.Parallel()
		test(t, open(t))
	})
}

// bothModesOwn is bothModes on sites that the test may change or break.
// These tests are long, so their subtests are not parallel, and start early.
func bothModesOwn(t *testing.T, extra map[string]string, test func(t *testing.T, c *client)) {
	t.Parallel()
	t.Run("dev", func(t *testing.T) { test(t, own(t, startDev, extra)) })
	t.Run("mesh", func(t *testing.T) { test(t, own(t, startMesh, extra)) })
}
