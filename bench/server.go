package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// server is a `trestle dev` on the benchmark's data directory.
type server struct {
	*bench
	servers.Process
	embedded.Server
	conn *grpc.ClientConn
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) env() []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir, "TRESTLE_DATA_DIR=" + b.path("data"), "TRESTLE_WORK_DIR=" + b.path("work")}
	for name, value := range b.settings {
		env = append(env, name+"="+value)
	}
	return env
}

func (b *bench) startServer(flags ...string) (s *server, err error) {
	s = &server{bench: b}
	s.Args, s.Env, s.Dir = append([]string{b.binary, "dev", "--listen", "127.0.0.1:0"}, flags...), b.env(), b.dir
	s.Ready = func(context.Context) error {
		var live bool
		if s.Server, live = embedded.FindDev(b.path("data")); !live {
			return errors.New("no live server.json")
		}
		return nil
	}
	if err := s.Start(); err != nil {
		return nil, err
	}
	if s.conn, err = rpc.DialGateway(s.URL, ""); err != nil {
		s.Kill()
	}
	return s, err
}

// timeStart also returns the milliseconds until the API answers.
func (b *bench) timeStart(flags ...string) (*server, float64, error) {
	began := time.Now()
	s, err := b.startServer(flags...)
	if err == nil {
		_, err = s.runs(runnerv1.RunStatus_RUN_STATUS_FAILED)
	}
	return s, time.Since(began).Seconds() * 1000, err
}

// with calls do with a server, and then stops it.
func (b *bench) with(do func(*server) error, flags ...string) error {
	s, err := b.startServer(flags...)
	if err != nil {
		return err
	}
	defer s.close()
	return do(s)
}

// withWorker is with, for measuring a worker apart from the server, whose own serves another pool.
func (b *bench) withWorker(do func(*server, *servers.Process) error, workerFlags ...string) error {
	return b.with(func(s *server) error {
		token, err := s.trestle("workers", "token")
		if err != nil {
			return err
		}
		worker := &servers.Process{
			Args: append([]string{b.binary, "worker", "--url", s.URL}, workerFlags...), Env: append(b.env(), "TRESTLE_TOKEN="+token), Dir: b.dir,
			Ready: func(context.Context) error { return nil }, // Runs wait for it.
		}
		if err := worker.Start(); err != nil {
			return err
		}
		defer worker.Kill()
		return do(s, worker)
	}, "--pool=unused")
}

// typicalStart is the median of five starts.
func (b *bench) typicalStart() (float64, error) {
	var all []float64
	for range 5 {
		s, ms, err := b.timeStart()
		if err != nil {
			return 0, err
		}
		s.close()
		all = append(all, ms)
	}
	return percentile(all, 50), nil
}

func (s *server) close() {
	_ = s.conn.Close()
	_ = s.Stop()
}

// trestle runs a command, and returns its stdout.
func (s *server) trestle(args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(s.ctx, s.binary, args...)
	cmd.Env, cmd.Stderr = s.env(), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("trestle %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}

// deploy makes a workflow of a program. fields are more members of its descriptor.
func (s *server) deploy(slug, fields, source string) error {
	if !strings.Contains(fields, `"triggers"`) {
		fields = `"triggers": [{"kind": "manual"}], ` + fields
	}
	dir := s.path(slug)
	if err := errors.Join(os.MkdirAll(dir+"/src", 0o755), os.WriteFile(dir+"/src/index.ts", []byte(source), 0o644),
		os.WriteFile(dir+"/workflow.jsonc", fmt.Appendf(nil, `{"slug": %q, %s}`, slug, fields), 0o644)); err != nil {
		return err
	}
	_, err := s.trestle("deploy", dir)
	return err
}

// run waits for a run, which must complete.
func (s *server) run(slug, input string) error {
	resp, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token), &runnerv1.StartRunRequest{Workflow: slug, InputJson: input, Wait: true})
	if err == nil && resp.GetRun().GetStatus() != runnerv1.RunStatus_RUN_STATUS_COMPLETED {
		err = fmt.Errorf("a run of %s did not complete: %s", slug, resp.GetRun().GetError().GetMessage())
	}
	return err
}

// start does not wait for the n runs.
func (s *server) start(slug, input string, n int) error {
	for range n {
		if _, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token), &runnerv1.StartRunRequest{Workflow: slug, InputJson: input}); err != nil {
			return err
		}
	}
	return nil
}

// runs lists up to 1,000 of a status, or with 0 of any.
func (s *server) runs(status runnerv1.RunStatus) ([]*runnerv1.Run, error) {
	resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(rpc.WithToken(s.ctx, s.Token), &runnerv1.ListRunsRequest{Status: status, PageSize: 1000})
	return resp.GetRuns(), err
}
