package embedded

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/auth"
	"github.com/trestle-run/trestle/services/computer"
	"github.com/trestle-run/trestle/services/computer/lease"
	"github.com/trestle-run/trestle/services/runner"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/worker"
)

func (p *Platform) serve(service string, admit rpc.Admit, register func(grpc.ServiceRegistrar)) {
	server := rpc.NewServer(admit, p.log.With("service", service))
	register(server)
	for _, caller := range callers[service] {
		p.pipes[[2]string{caller, service}].Attach(server)
	}
	p.onClose(func() { server.Drain(time.Second) })
}

func (p *Platform) guard(service string) rpc.Admit {
	return access.Guard(access.Remote(p.conn(service, rpc.Auth)), p.conn(service, rpc.Runner))
}

// Each service has a file of its own, since one calls another in a transaction.
func (p *Platform) database(service string) (*database.DB, error) {
	db, err := database.OpenSQLite(p.path(service + ".db"))
	if err == nil {
		p.onClose(func() { _ = db.Close() })
	}
	return db, err
}

func (p *Platform) startAuth(ctx context.Context) error {
	db, err := p.database(rpc.Auth)
	if err != nil {
		return err
	}
	secrets, err := auth.OpenSecretFile(ctx, p.config.DataDir, p.config.SecretsKey)
	if err != nil {
		return err
	}
	p.config.Auth.PublicURL = cmp.Or(p.config.Runner.PublicURL, p.URL)
	service, err := auth.New(ctx, p.config.Auth, db, secrets, p.conn(rpc.Auth, rpc.Runner))
	if err == nil {
		p.serve(rpc.Auth, service.Guard(), service.Register)
	}
	return err
}

func (p *Platform) startArtifact(ctx context.Context) error {
	db, err := p.database(rpc.Artifact)
	if err != nil {
		return err
	}
	bucket, err := artifact.OpenDirectory(p.path("blobs"))
	if err != nil {
		return err
	}
	p.onClose(func() { _ = bucket.Close() })
	service, err := artifact.New(ctx, p.config.Artifact, artifact.Backends{
		DB: db, Bucket: bucket, Auth: p.conn(rpc.Artifact, rpc.Auth), Runner: p.conn(rpc.Artifact, rpc.Runner), Log: p.log,
	})
	if err == nil {
		p.onClose(service.Close)
		p.serve(rpc.Artifact, p.guard(rpc.Artifact), service.Register)
	}
	return err
}

func (p *Platform) startAgentloop(context.Context) error {
	service, err := agentloop.New(p.config.Agentloop, p.conn(rpc.Agentloop, rpc.Auth))
	if err == nil {
		p.onClose(service.Close)
		p.serve(rpc.Agentloop, p.guard(rpc.Agentloop), service.Register)
	}
	return err
}

func (p *Platform) startComputer(context.Context) error {
	config := p.config.Computer
	config.WorkDir = p.config.Worker.WorkDir // Which the sandbox hides from runs.
	service, err := computer.New(config, computer.Backends{Leases: &lease.Memory{}, Runner: p.conn(rpc.Computer, rpc.Runner), Log: p.log})
	if err == nil {
		p.serve(rpc.Computer, p.guard(rpc.Computer), service.Register)
		p.onClose(service.Close)
	}
	return err
}

func (p *Platform) startRunner(ctx context.Context) error {
	db, err := p.database(rpc.Runner)
	if err != nil {
		return err
	}
	config := p.config.Runner
	config.OnlyImage = &p.config.Worker.Image
	if config.PublicURL == "" {
		config.PublicURL = p.URL
	}
	service, err := runner.New(ctx, config, runner.Backends{
		DB: db, Bus: &bus.Memory{}, Auth: p.conn(rpc.Runner, rpc.Auth), Artifact: p.conn(rpc.Runner, rpc.Artifact), Log: p.log,
	})
	if err == nil {
		p.serve(rpc.Runner, service.Guard(), service.Register)
		p.onClose(service.Close)
	}
	return err
}

// Worker is a worker of the embedded services.
type Worker = worker.Worker

// NewWorker returns a worker that has yet to be run.
func (p *Platform) NewWorker(ctx context.Context) (*Worker, error) {
	config := p.config.Worker
	config.DataDir = p.config.DataDir
	config.Hide, config.Local, config.Log = []string{p.config.DataDir}, true, p.log
	return worker.New(ctx, config, worker.Conns{
		Runner: p.conn(rpc.Worker, rpc.Runner), Agentloop: p.conn(rpc.Worker, rpc.Agentloop),
		Artifact: p.conn(rpc.Worker, rpc.Artifact), Auth: p.conn(rpc.Worker, rpc.Auth), Computer: p.conn(rpc.Worker, rpc.Computer),
	})
}
