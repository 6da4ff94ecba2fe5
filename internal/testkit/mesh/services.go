package mesh

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

const jobTimeout = 2 * time.Minute

// startServices starts each service as soon as those it depends on are up.
func (m *Mesh) startServices() error {
	up := map[string]func() error{}
	for name, s := range m.layout.services {
		up[name] = sync.OnceValue(func() error {
			for dependency := range s.DependsOn {
				if err := up[dependency](); err != nil {
					return err
				}
			}
			if s.Build != nil && s.Restart == "" {
				_, err := m.runJob(name)
				return err
			}
			var replicas errgroup.Group
			for _, p := range m.processes[name] {
				replicas.Go(p.Start)
			}
			return replicas.Wait()
		})
	}
	var all errgroup.Group
	for _, start := range up {
		all.Go(start)
	}
	return all.Wait()
}

// prepare makes a Trestle service's volumes, and its processes unless it is a job.
func (m *Mesh) prepare(name string, s *service) error {
	if s.Build == nil {
		return nil
	}
	for _, volume := range s.Volumes {
		if volume.Type == "bind" {
			continue
		}
		if err := os.MkdirAll(filepath.Join(m.layout.volumes, volume.Target), 0o700); err != nil {
			return err
		}
	}
	for i := 0; s.Restart != "" && i < s.replicas(); i++ {
		p := &Process{Name: fmt.Sprintf("%s-%d", name, i), AdminURL: "http://" + m.layout.listener(name, i, adminVariable)}
		if s.Environment[listenVariable] != nil {
			p.Addr = m.layout.listener(name, i, listenVariable)
		}
		p.Ready = p.ready
		if err := m.configure(&p.Process, name, i); err != nil {
			return err
		}
		m.processes[name] = append(m.processes[name], p)
	}
	return nil
}

// configure gives p what a container would have: its own home, temporary
// directory and name, and none of the user's variables.
func (m *Mesh) configure(p *servers.Process, service string, replica int) error {
	args, settings, err := m.layout.settings(service, replica)
	if err != nil {
		return err
	}
	if p.Args = args; m.layout.services[service].Entrypoint == nil {
		p.Args = append([]string{m.binary}, args...)
	}
	name := fmt.Sprintf("%s-%d", service, replica)
	p.Dir = filepath.Join(m.dir, name)
	env := map[string]string{
		"PATH": filepath.Dir(m.binary) + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"HOME": filepath.Join(p.Dir, "home"), "TMPDIR": filepath.Join(p.Dir, "tmp"), "TRESTLE_WORKER_NAME": name,
		"TRESTLE_SSO_ALLOW": "127.0.0.1/32", // An identity provider is on loopback too, like every other host.
	}
	for _, dir := range []string{env["HOME"], env["TMPDIR"]} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	maps.Copy(env, settings)
	maps.Copy(env, m.extraEnv)
	for variable, value := range env {
		p.Env = append(p.Env, variable+"="+value)
	}
	return nil
}

// runJob is `docker compose run`: the service's own command unless one is given.
func (m *Mesh) runJob(service string, command ...string) (stdout string, err error) {
	var job servers.Process
	if err := m.configure(&job, service, 0); err != nil {
		return "", fmt.Errorf("docker-compose.yml: %w", err)
	}
	if len(command) == 0 {
		command = job.Args
	}
	ctx, cancel := context.WithTimeout(context.Background(), jobTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = job.Dir, job.Env, &stderr, time.Second
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", service, err, &stderr)
	}
	return string(output), nil
}

func (p *Process) ready(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.AdminURL+"/readyz", nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s", p.Name, resp.Status, body)
	}
	return nil
}
