package serve

import (
	"context"
	"os"
	"runtime/debug"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/gateway"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/agentloop"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/auth"
	"github.com/trestle-run/trestle/services/computer"
	"github.com/trestle-run/trestle/services/computer/lease"
	"github.com/trestle-run/trestle/services/runner"
	"github.com/trestle-run/trestle/services/runner/bus"
)

const servicePort = ":7421"

// Service is something that `trestle serve` can run.
type Service struct {
	Name, Summary string
	// Flags registers its settings.
	Flags func(*pflag.FlagSet) Part
}

// Services lists them all.
var Services = []Service{
	{rpc.Gateway, "The public port: Connect, gRPC and gRPC-Web", serveGateway},
	{rpc.Runner, "Workflows, runs and their events, on PostgreSQL and Redis", serveRunner},
	{rpc.Agentloop, "The model loop; the only holder of provider keys", serveAgentloop},
	{rpc.Artifact, "Stored bytes, on S3 and PostgreSQL", serveArtifact},
	{rpc.Computer, "Browser and desktop sessions, with leases in Redis", serveComputer},
	{rpc.Auth, "Orgs, keys, environments and secrets, on PostgreSQL and Vault", serveAuth},
}

// gatewayGCPercent is low, as a gateway's memory is mostly its clients' connections, which Go's default would double.
const gatewayGCPercent = 25

func serveGateway(f *pflag.FlagSet) Part {
	m := newMember(rpc.Gateway, ":7420", f, rpc.Runner, rpc.Agentloop, rpc.Artifact, rpc.Auth, rpc.Computer)
	var config gateway.Config
	config.Flags(f)
	return m.serve(func(context.Context) (server, error) {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(gatewayGCPercent)
		}
		return gateway.New(config, m.Conns, m.log)
	})
}

func serveRunner(f *pflag.FlagSet) Part {
	m := newMember(rpc.Runner, servicePort, f, rpc.Auth, rpc.Artifact)
	var config runner.Config
	config.Flags(f)
	openDB := m.postgres(f)
	openRedis := m.redis(f)
	return m.serve(func(ctx context.Context) (server, error) {
		db, err := openDB()
		if err != nil {
			return nil, err
		}
		client, err := openRedis()
		if err != nil {
			return nil, err
		}
		wakes := bus.NewRedis(client, m.log)
		m.onClose(wakes.Close)
		service, err := waitFor(ctx, m.log, func() (*runner.Service, error) {
			return runner.New(ctx, config, runner.Backends{DB: db, Bus: wakes, Auth: m.Conns[rpc.Auth], Artifact: m.Conns[rpc.Artifact], Log: m.log})
		})
		if err != nil {
			return nil, err
		}
		m.onClose(service.Close)
		return m.grpcServer(service.Guard(), service.Register), nil
	})
}

func serveAgentloop(f *pflag.FlagSet) Part {
	m := newMember(rpc.Agentloop, servicePort, f, rpc.Auth, rpc.Runner)
	var config agentloop.Config
	config.Flags(f)
	openRedis := m.redis(f)
	return m.serve(func(context.Context) (_ server, err error) {
		if config.Log = m.log; f.Lookup("redis-url").Value.String() == "" {
			m.log.Warn("without --redis-url, each replica of agentloop keeps to providers' limits by itself")
		} else if config.Redis, err = openRedis(); err != nil {
			return nil, err
		}
		service, err := agentloop.New(config, m.Conns[rpc.Auth])
		if err != nil {
			return nil, err
		}
		m.onClose(service.Close)
		return m.grpcServer(m.guard(), service.Register), nil
	})
}

func bucketFlag(f *pflag.FlagSet) *string {
	return f.String("bucket-url", "", "the bucket, as s3://name?region=us-east-1; credentials are the AWS SDK's usual ones")
}

func serveArtifact(f *pflag.FlagSet) Part {
	m := newMember(rpc.Artifact, servicePort, f, rpc.Auth, rpc.Runner)
	address := bucketFlag(f)
	var config artifact.Config
	config.Flags(f)
	openDB := m.postgres(f)
	return m.serve(func(ctx context.Context) (server, error) {
		db, err := openDB()
		if err != nil {
			return nil, err
		}
		bucket, err := artifact.OpenS3(ctx, *address)
		if err != nil {
			return nil, err
		}
		m.onClose(func() { _ = bucket.Close() })
		service, err := waitFor(ctx, m.log, func() (*artifact.Service, error) {
			return artifact.New(ctx, config, artifact.Backends{DB: db, Bucket: bucket, Auth: m.Conns[rpc.Auth], Runner: m.Conns[rpc.Runner], Log: m.log})
		})
		if err != nil {
			return nil, err
		}
		m.onClose(service.Close)
		return m.grpcServer(m.guard(), service.Register), nil
	})
}

func serveComputer(f *pflag.FlagSet) Part {
	m := newMember(rpc.Computer, servicePort, f, rpc.Auth, rpc.Runner)
	var config computer.Config
	config.Flags(f)
	f.StringVar(&config.WorkDir, "work-dir", "", "directory for browsers' profiles (default: in the temporary directory)")
	openRedis := m.redis(f)
	return m.serve(func(context.Context) (server, error) {
		client, err := openRedis()
		if err != nil {
			return nil, err
		}
		service, err := computer.New(config, computer.Backends{
			Leases: lease.Redis{Client: client}, Runner: m.Conns[rpc.Runner], Log: m.log,
			Dial: func(address string) (*grpc.ClientConn, error) {
				return m.identity.Dial(rpc.Computer, []string{address})
			},
		})
		if err != nil {
			return nil, err
		}
		m.onClose(service.Close)
		return m.grpcServer(m.guard(), service.Register), nil
	})
}

func serveAuth(f *pflag.FlagSet) Part {
	m := newMember(rpc.Auth, servicePort, f, rpc.Runner)
	var vault auth.VaultConfig
	vault.Flags(f)
	var config auth.Config
	config.Flags(f)
	settings.URLVar(f, &config.PublicURL, "public-url", "the gateway's URL, which is the issuer of ID tokens, and where single sign-on returns to")
	openDB := m.postgres(f)
	return m.serve(func(ctx context.Context) (server, error) {
		db, err := openDB()
		if err != nil {
			return nil, err
		}
		secrets, closeVault, err := auth.OpenVault(vault, m.log)
		if err != nil {
			return nil, err
		}
		m.onClose(closeVault)
		service, err := waitFor(ctx, m.log, func() (*auth.Service, error) { return auth.New(ctx, config, db, secrets, m.Conns[rpc.Runner]) })
		if err != nil {
			return nil, err
		}
		return m.grpcServer(service.Guard(), service.Register), nil
	})
}
