// Package computer holds the browsers and desktops of running attempts.
//
// A session lasts while its worker's stream is open and renews it, and leaves no
// process or file. Its lease only says which replica has it, so losing Redis
// ends no session.
package computer

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/computer/lease"
)

// Config is the computer service's settings.
type Config struct {
	Chromium                        string
	MaxSessions                     int
	Lease, PageTimeout, KeepBrowser time.Duration
	// WorkDir has no flag here, as an embedded replica shares its worker's.
	WorkDir string
}

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	f.StringVar(&c.Chromium, "chromium", "", "`PATH` of Chromium or Chrome (default: found on the PATH)")
	f.IntVar(&c.MaxSessions, "max-sessions", 8, "most browsers and desktops on each replica")
	f.DurationVar(&c.Lease, "session-lease", 30*time.Second, "how long a session outlives a worker that has stopped renewing it")
	f.DurationVar(&c.PageTimeout, "page-timeout", 30*time.Second, "how long a page may take to load or to answer")
	f.DurationVar(&c.KeepBrowser, "keep-browser", 5*time.Minute, "for how long after a browser session opens a spare Chromium waits for the next; 0 keeps none")
}

// Backends are what the computer service stands on.
type Backends struct {
	Leases lease.Store
	Runner grpc.ClientConnInterface
	// Dial connects to another replica. It is nil where there is none.
	Dial func(address string) (*grpc.ClientConn, error)
	Log  *slog.Logger
}

// Service is one replica. It starts no process until a session is opened.
type Service struct {
	computerv1.UnimplementedComputerServiceServer
	Backends
	config   Config
	attempts runnerv1.AttemptServiceClient
	machines *machines
	// life ends when the replica closes.
	life context.Context
	stop context.CancelFunc
	open sync.WaitGroup

	mu       sync.Mutex
	taken    int
	sessions map[string]*session // By the key of the lease.
}

// New checks the settings.
func New(c Config, b Backends) (*Service, error) {
	if c.MaxSessions < 1 || c.Lease < time.Second || c.PageTimeout < time.Second || c.KeepBrowser < 0 {
		return nil, fault.New(fault.Validation, "--max-sessions must be at least 1, --session-lease and --page-timeout at least 1s, and --keep-browser not negative")
	}
	s := &Service{Backends: b, config: c, attempts: runnerv1.NewAttemptServiceClient(b.Runner), sessions: map[string]*session{}}
	s.life, s.stop = context.WithCancel(context.Background())
	s.machines = newMachines(s.life, c)
	return s, nil
}

// Register adds the service to a server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	computerv1.RegisterComputerServiceServer(server, s)
}

// Close ends every session, and returns when their processes and files are gone.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.open.Wait()
	s.machines.close()
}
