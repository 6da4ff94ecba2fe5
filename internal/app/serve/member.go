package serve

import (
	"context"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redis"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// Peers is a part's certificate and its connections to the services it calls.
type Peers struct {
	certs     string
	addresses map[string]*[]string

	identity *rpc.Identity
	// Conns is filled by Dial, by service.
	Conns map[string]grpc.ClientConnInterface
}

// NewPeers adds the flags of a part that calls the given services.
func NewPeers(f *pflag.FlagSet, part string, calls ...string) *Peers {
	p := &Peers{addresses: map[string]*[]string{}, Conns: map[string]grpc.ClientConnInterface{}}
	f.StringVar(&p.certs, "certs", "", "the `DIR` named "+part+" that \"trestle certs\" made")
	for _, service := range calls {
		p.addresses[service] = f.StringSlice(service+"-addr", nil, "`HOST:PORT` of the "+service+"'s replicas; a name stands for all of its addresses")
	}
	return p
}

// given reports whether any of p's flags is set.
func (p *Peers) given() bool {
	for _, addresses := range p.addresses {
		if len(*addresses) > 0 {
			return true
		}
	}
	return p.certs != ""
}

// Dial connects, for the life of the process.
func (p *Peers) Dial(part string) (err error) {
	if p.identity, err = rpc.LoadIdentity(p.certs, part); err != nil {
		return err
	}
	for service, addresses := range p.addresses {
		if service == rpc.Computer && len(*addresses) == 0 { // A mesh may do without it.
			continue
		}
		conn, err := p.identity.Dial(service, *addresses)
		if err != nil {
			return err
		}
		conn.Connect() // So that the first call finds every replica.
		p.Conns[service] = conn
	}
	return nil
}

// member is a part that others call.
type member struct {
	*process
	*Peers
	listen                   string
	drainDelay, drainTimeout time.Duration
}

type server interface {
	Serve(net.Listener) error
	Drain(time.Duration)
}

func newMember(name, address string, f *pflag.FlagSet, calls ...string) *member {
	m := &member{process: newProcess(name, ":7429", f), Peers: NewPeers(f, name, calls...)}
	f.StringVar(&m.listen, "listen", address, "`ADDRESS` to serve on")
	f.DurationVar(&m.drainDelay, "drain-delay", 0, "how long to go on serving after /readyz fails, for load balancers to notice")
	f.DurationVar(&m.drainTimeout, "drain-timeout", 25*time.Second, "how long open calls may go on once the process is stopping")
	return m
}

// serve returns the Part that serves what build makes.
func (m *member) serve(build func(context.Context) (server, error)) Part {
	return m.part(func(ctx context.Context) error {
		if err := m.Dial(m.name); err != nil {
			return err
		}
		s, err := build(ctx)
		if err != nil {
			return err
		}
		listener, err := listen(m.listen, "--listen")
		if err != nil {
			return err
		}
		stopped := make(chan error, 1)
		go func() { stopped <- s.Serve(listener) }()
		m.ready.Store(true)
		m.log.Info("serving", "address", listener.Addr().String())
		select {
		case err := <-stopped:
			return err
		case <-ctx.Done():
		}
		m.ready.Store(false)
		m.log.Info("draining")
		time.Sleep(m.drainDelay)
		s.Drain(m.drainTimeout)
		return nil
	})
}

func (m *member) grpcServer(admit rpc.Admit, register func(grpc.ServiceRegistrar)) server {
	s := rpc.NewServer(admit, m.log, m.identity.ServerOption())
	register(s)
	return s
}

func (m *member) guard() rpc.Admit {
	return access.Guard(access.Remote(m.Conns[rpc.Auth]), m.Conns[rpc.Runner])
}

// postgres adds the database's flags, and returns what opens it.
func (m *member) postgres(f *pflag.FlagSet) func() (*database.DB, error) {
	address := f.String("database-url", "", "PostgreSQL, as postgres://user:password@host:5432/database")
	conns := f.Uint16("database-conns", 20, "most connections to PostgreSQL")
	return func() (*database.DB, error) {
		if *conns < 2 {
			return nil, fault.New(fault.Validation, "--database-conns must be at least 2, which a migration takes")
		}
		db, err := database.OpenPostgres(*address, int(*conns))
		if err == nil {
			m.onClose(func() { _ = db.Close() })
		}
		return db, err
	}
}

// redis adds the flags of Redis, and returns what connects to it.
func (m *member) redis(f *pflag.FlagSet) func() (*redis.Client, error) {
	address := f.String("redis-url", "", "Redis, as redis://:password@host:6379 or rediss://")
	passwordFile := f.String("redis-password-file", "", "`FILE` that holds Redis's password, in place of one in --redis-url")
	return func() (*redis.Client, error) {
		var password []byte
		if *passwordFile != "" {
			var err error
			if password, err = os.ReadFile(*passwordFile); err != nil {
				return nil, fault.New(fault.Validation, "--redis-password-file: %v", err)
			}
		}
		client, err := redis.Open(*address, strings.TrimSpace(string(password)))
		if err != nil {
			return nil, err
		}
		m.onClose(func() { _ = client.Close() })
		return client, nil
	}
}
