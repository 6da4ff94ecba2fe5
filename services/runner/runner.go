// Package runner is the scheduler: it holds workflows, runs and their events,
// and leases each attempt to one worker. All of its state is in the database,
// so any replica can answer any call.
package runner

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/api"
	"github.com/trestle-run/trestle/services/runner/internal/migrations"
	"github.com/trestle-run/trestle/services/runner/internal/reaper"
	"github.com/trestle-run/trestle/services/runner/internal/retention"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Config is the runner's settings.
type Config struct {
	Lease, Poll   time.Duration
	MaxQueuedRuns int64
	PublicURL     string
	Triggers      TriggerConfig
	Retention     retention.Policy
	Recordings    retention.Recordings
	// OnlyImage is set in embedded mode, to the image of its worker.
	OnlyImage *string
	// Debugged is set for a command that debugs its run. Its worker then holds that to its timeout, since it knows of the pauses.
	Debugged bool
}

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	c.Retention.Flags(f)
	c.Recordings.Flags(f)
	f.DurationVar(&c.Lease, "lease", 10*time.Second, "how long a silent worker keeps a run")
	f.DurationVar(&c.Poll, "poll-interval", 2*time.Second, "how often a waiting call looks at the database if nothing wakes it")
	f.Int64Var(&c.MaxQueuedRuns, "max-queued-runs", 1_000_000, "most runs that one org may have queued")
	settings.URLVar(f, &c.PublicURL, "public-url", "the gateway's URL as programs should call it, and as notifications link to it")
	c.Triggers.Flags(f)
}

// Backends are what the runner stands on.
type Backends struct {
	DB             *database.DB
	Bus            bus.Bus
	Auth, Artifact grpc.ClientConnInterface
	Log            *slog.Logger
}

// Service is one replica of the runner.
type Service struct {
	api    *api.Server
	leases *reaper.Reaper
	stop   func()
}

// New migrates the runner's tables and starts its background work.
func New(ctx context.Context, c Config, b Backends) (*Service, error) {
	if c.Lease < 100*time.Millisecond || c.Poll < time.Millisecond || c.MaxQueuedRuns < 1 {
		return nil, fault.New(fault.Validation, "--lease must be at least 100ms, --poll-interval 1ms and --max-queued-runs 1")
	}
	sender, err := c.Triggers.sender(b.Auth)
	if err != nil {
		return nil, err
	}
	if err := b.DB.Migrate(ctx, rpc.Runner, migrations.FS); err != nil {
		return nil, err
	}
	rows, err := store.New(b.DB, b.Bus)
	if err != nil {
		return nil, err
	}
	rows.Log, rows.Debugged = b.Log, c.Debugged
	queues := &backlog{store: rows, limit: c.MaxQueuedRuns}
	gauges, err := queues.observe()
	if err != nil {
		return nil, err
	}
	leases := &reaper.Reaper{Store: rows, Lease: c.Lease, Now: time.Now, Log: b.Log, Probe: func(ctx context.Context) error {
		_, err := grpc_health_v1.NewHealthClient(b.Auth).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		return err
	}}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var chores sync.WaitGroup
	chores.Go(func() {
		chore.Repeat(ctx, b.Log, "applying retention", c.Retention.Interval(), func(ctx context.Context) error {
			return c.Retention.Sweep(ctx, rows, b.Artifact, time.Now())
		})
	})
	chores.Go(func() { repeatLater(ctx, b.Log, "watching leases", leases.Interval(), leases.Tick) })
	chores.Go(func() { repeatLater(ctx, b.Log, "counting queued runs", max(c.Poll, time.Second), queues.count) })
	chores.Go(func() {
		repeatLater(ctx, b.Log, "forgetting workers", time.Minute, func(ctx context.Context) error { return rows.ForgetIdleWorkers(ctx, time.Now()) })
	})
	server := &api.Server{
		Store: rows, Bus: b.Bus, Auth: b.Auth, Artifact: b.Artifact, Room: queues.room, Now: time.Now, Log: b.Log,
		Lease: c.Lease, Poll: c.Poll, PublicURL: c.PublicURL, OnlyImage: c.OnlyImage, Sender: sender, Recordings: c.Recordings,
	}
	startTimers(ctx, &chores, c, b, rows)
	chores.Go(func() { chore.Repeat(ctx, b.Log, "releasing old saves", max(c.Poll, time.Second), server.ReleaseSaves) })
	chores.Go(func() {
		chore.Repeat(ctx, b.Log, "releasing recordings", c.Recordings.Interval(), server.ReleaseRecordings)
	})
	startTriggers(ctx, &chores, c, b, server)
	return &Service{
		api: server, leases: leases,
		stop: func() {
			cancel()
			chores.Wait()
			_ = gauges.Unregister()
		},
	}, nil
}

// repeatLater is chore.Repeat for work that a starting process can do without.
func repeatLater(ctx context.Context, log *slog.Logger, name string, every time.Duration, do func(context.Context) error) {
	if chore.Pause(ctx, every) {
		chore.Repeat(ctx, log, name, every, do)
	}
}

// Guard admits this service's calls.
func (s *Service) Guard() rpc.Admit { return access.Guard(access.Remote(s.api.Auth), nil) }

// Register adds the service's RPCs to a server.
func (s *Service) Register(r grpc.ServiceRegistrar) {
	runnerv1.RegisterWorkflowServiceServer(r, s.api)
	runnerv1.RegisterRunServiceServer(r, s.api)
	runnerv1.RegisterWorkerServiceServer(r, s.api)
	runnerv1.RegisterAttemptServiceServer(r, renewals{s.api, s.leases})
	runnerv1.RegisterScheduleServiceServer(r, s.api)
	runnerv1.RegisterDeliveryServiceServer(r, s.api)
	runnerv1.RegisterGateServiceServer(r, s.api)
	runnerv1.RegisterEvaluationServiceServer(r, s.api)
	runnerv1.RegisterChannelServiceServer(r, s.api)
	runnerv1.RegisterChildServiceServer(r, s.api)
	runnerv1.RegisterUsageServiceServer(r, s.api)
	runnerv1.RegisterJournalServiceServer(r, s.api)
	runnerv1.RegisterForkServiceServer(r, s.api)
	runnerv1.RegisterRecordingServiceServer(r, s.api)
	runnerv1.RegisterHeadServiceServer(r, s.api)
	runnerv1.RegisterWorkspaceServiceServer(r, s.api)
	runnerv1.RegisterSessionServiceServer(r, s.api)
	runnerv1.RegisterClientServiceServer(r, s.api)
	runnerv1.RegisterTranscriptServiceServer(r, s.api)
	runnerv1.RegisterSteerServiceServer(r, s.api)
	runnerv1.RegisterStartableServiceServer(r, s.api)
}

// Close stops the background work.
func (s *Service) Close() { s.stop() }
