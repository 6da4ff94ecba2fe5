// Package embedded runs every service in one process, on one data directory.
//
// The services, their guards and the gateway are the mesh's. Only the back ends
// differ, and the connections, which are in memory. Several processes may use
// one data directory at once.
package embedded

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/gateway"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/auth"
	"github.com/trestle-run/trestle/services/computer"
	"github.com/trestle-run/trestle/services/runner"
	"github.com/trestle-run/trestle/worker"
)

// Config is the settings of every service.
type Config struct {
	DataDir, Listen, SecretsKey string

	Gateway   gateway.Config
	Runner    runner.Config
	Agentloop agentloop.Config
	Auth      auth.Config
	Artifact  artifact.Config
	Computer  computer.Config
	Worker    worker.Config
}

// Flags binds all but DataDir and Listen to their flags.
func (c *Config) Flags(f *pflag.FlagSet) {
	f.StringVar(&c.SecretsKey, "secrets-key", "", "key of the secrets file, as 64 hex digits (default: a key in the data directory)")
	c.Gateway.Flags(f)
	c.Runner.Triggers.NotifyAllow = []string{"127.0.0.0/8", "::1/128"} // The machine is its user's own.
	c.Runner.Flags(f)
	c.Agentloop.Allow = c.Runner.Triggers.NotifyAllow
	c.Agentloop.Flags(f)
	c.Auth.SSOAllow = c.Runner.Triggers.NotifyAllow
	c.Auth.Flags(f)
	c.Artifact.Flags(f)
	c.Computer.Flags(f)
	c.Worker.Flags(f)
}

// Platform is the running services.
type Platform struct {
	// URL is the gateway's, and Token an owner key of the org "default".
	URL, Token string
	Gateway    *gateway.Gateway

	config   Config
	listener net.Listener
	log      *slog.Logger
	pipes    map[[2]string]*rpc.Pipe // By caller and service.
	closers  []func()
}

// callers lists who calls each service.
var callers = map[string][]string{
	rpc.Runner:    {rpc.Gateway, rpc.Worker, rpc.Auth, rpc.Artifact, rpc.Agentloop, rpc.Computer},
	rpc.Auth:      {rpc.Gateway, rpc.Worker, rpc.Runner, rpc.Artifact, rpc.Agentloop, rpc.Computer, rpc.Operator},
	rpc.Artifact:  {rpc.Gateway, rpc.Worker, rpc.Runner},
	rpc.Agentloop: {rpc.Gateway, rpc.Worker},
	rpc.Computer:  {rpc.Gateway, rpc.Worker},
}

// Open starts the services. The gateway listens, but answers only after Serve.
func Open(ctx context.Context, c Config, log *slog.Logger) (_ *Platform, err error) {
	p := &Platform{config: c, log: log, pipes: map[[2]string]*rpc.Pipe{}}
	p.config.Auth.Dotenv, p.config.Agentloop.Dotenv = p.dotenvSecrets, p.dotenvModel
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := makeDataDir(c.DataDir); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot listen: %v", err).WithHint("choose another address with --listen")
	}
	p.onClose(func() { _ = listener.Close() })
	p.URL = c.Gateway.Scheme() + "://" + dialable(listener.Addr().(*net.TCPAddr))
	for service, names := range callers {
		for _, caller := range names {
			pipe, err := rpc.NewPipe(caller)
			if err != nil {
				return nil, err
			}
			p.pipes[[2]string{caller, service}] = pipe
			p.onClose(func() { _ = pipe.Close() })
		}
	}
	for _, start := range []func(context.Context) error{p.startAuth, p.startArtifact, p.startAgentloop, p.startComputer, p.startRunner, p.signIn} {
		if err := start(ctx); err != nil {
			return nil, err
		}
	}
	services := map[string]grpc.ClientConnInterface{}
	for service := range callers {
		services[service] = p.conn(rpc.Gateway, service)
	}
	p.listener = listener
	p.Gateway, err = gateway.New(c.Gateway, services, log)
	return p, err
}

// Serve makes the gateway answer.
func (p *Platform) Serve() {
	go func() {
		if err := p.Gateway.Serve(p.listener); err != nil {
			p.log.Error("the gateway stopped", "error", err)
		}
	}()
	p.onClose(func() { p.Gateway.Drain(0) })
}

func dialable(addr *net.TCPAddr) string {
	if addr.IP.IsUnspecified() {
		addr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: addr.Port}
	}
	return addr.String()
}

func (p *Platform) conn(caller, service string) grpc.ClientConnInterface {
	return p.pipes[[2]string{caller, service}]
}

func (p *Platform) path(name string) string { return filepath.Join(p.config.DataDir, name) }

func (p *Platform) onClose(fn func()) { p.closers = append(p.closers, fn) }

// Close stops the services. Stop any worker first.
func (p *Platform) Close() {
	for _, closer := range slices.Backward(p.closers) {
		closer()
	}
}
