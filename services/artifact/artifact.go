// Package artifact is the service that stores bytes, in a directory or in S3.
// What it stores never changes, is checked on the way in and on the way out,
// and is never shared between orgs.
package artifact

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/spf13/pflag"
	"gocloud.dev/blob"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/files"
	"github.com/trestle-run/trestle/services/artifact/internal/migrations"
	"github.com/trestle-run/trestle/services/artifact/internal/objects"
	"github.com/trestle-run/trestle/services/artifact/internal/packages"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
	"github.com/trestle-run/trestle/services/artifact/internal/setups"
	"github.com/trestle-run/trestle/services/artifact/internal/snapshots"
)

// Config is the artifact service's settings.
type Config struct {
	Quota                      settings.Bytes
	UploadGrace, SweepInterval time.Duration
	// Retention and LinkLifetime are of the files that runs publish.
	Retention, LinkLifetime time.Duration
}

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	settings.PeriodVar(f, &c.Retention, "artifact-retention", 0, "delete an artifact this long after it was written, such as 30d (default: never)")
	settings.PeriodVar(f, &c.LinkLifetime, "artifact-link-lifetime", 24*time.Hour, "how long a link to an artifact works, from 1s to 7d")
	c.Quota = 100 << 30
	f.Var(&c.Quota, "storage-quota", "most bytes that one org may store")
	f.DurationVar(&c.UploadGrace, "upload-grace", time.Hour, "how long the bytes of an unfinished save are kept")
	f.DurationVar(&c.SweepInterval, "sweep-interval", time.Minute, "how often bytes that nothing needs are deleted")
}

// Backends are what the artifact service stands on.
type Backends struct {
	DB           *database.DB
	Bucket       *blob.Bucket
	Log          *slog.Logger
	Auth, Runner grpc.ClientConnInterface
}

// Service is one replica of the artifact service.
type Service struct {
	packages packages.Store
	objects  *objects.Store
	files    *files.Server
	setups   *setups.Store
	stop     context.CancelFunc
	chores   sync.WaitGroup
}

// New migrates the service's tables and starts its background work.
func New(ctx context.Context, c Config, b Backends) (*Service, error) {
	if c.UploadGrace < time.Second || c.SweepInterval < 10*time.Millisecond {
		return nil, fault.New(fault.Validation, "--upload-grace must be at least 1s, and --sweep-interval 10ms")
	}
	if c.LinkLifetime < time.Second || c.LinkLifetime > 7*24*time.Hour {
		return nil, fault.New(fault.Validation, "--artifact-link-lifetime must be from 1s to 7d")
	}
	if err := b.DB.Migrate(ctx, rpc.Artifact, migrations.FS); err != nil {
		return nil, err
	}
	uploads := blobs.NewUploads(b.Bucket)
	s := &Service{
		packages: packages.Store{Bucket: b.Bucket, Uploads: uploads},
		objects: &objects.Store{
			DB: b.DB, Bucket: b.Bucket, Quota: quota.Quota(c.Quota), Checking: rpc.NewMessagePool(), Grace: c.UploadGrace, Now: time.Now,
			GiveUp: func(ctx context.Context, org string, limit uint32) (uint32, error) {
				given, err := runnerv1.NewRecordingServiceClient(b.Runner).GiveUpRecordings(ctx, &runnerv1.GiveUpRecordingsRequest{OrgId: org, Limit: limit})
				return given.GetCount(), err
			},
			Lasting: func(ctx context.Context, org string) ([]string, error) {
				listed, err := runnerv1.NewRecordingServiceClient(b.Runner).ListLastingSnapshots(ctx, &runnerv1.ListLastingSnapshotsRequest{OrgId: org})
				return listed.GetSnapshots(), err
			},
		},
	}
	s.files = &files.Server{
		Store: &files.Store{
			DB: b.DB, Bucket: b.Bucket, Uploads: uploads, Quota: s.objects.Quota, WithRoom: s.objects.WithRoom,
			Retention: c.Retention, Now: time.Now,
		},
		Attempts: runnerv1.NewAttemptServiceClient(b.Runner), Audit: authv1.NewAuditServiceClient(b.Auth), LinkLifetime: c.LinkLifetime,
	}
	s.setups = &setups.Store{
		DB: b.DB, Bucket: b.Bucket, Uploads: uploads, Quota: s.objects.Quota, Now: time.Now,
		Alive: func(ctx context.Context, a setups.Attempt) error {
			_, err := s.files.Attempts.GetGrant(ctx, &runnerv1.GetGrantRequest{OrgId: a.Org, RunId: a.RunID, Attempt: a.Number})
			return err
		},
	}
	s.objects.Evicting = s.setups.WithRoom
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.chores.Go(func() { chore.Repeat(ctx, b.Log, "sweeping snapshots", c.SweepInterval, s.objects.Sweep) })
	s.chores.Go(func() {
		chore.Repeat(ctx, b.Log, "sweeping set-ups", max(c.SweepInterval, time.Minute), s.setups.Sweep)
	})
	s.chores.Go(func() {
		chore.Repeat(ctx, b.Log, "sweeping artifacts", min(c.SweepInterval, settings.SweepInterval(c.Retention)), s.files.Store.Sweep)
	})
	return s, nil
}

// Register adds the service's RPCs to a server.
func (s *Service) Register(r grpc.ServiceRegistrar) {
	artifactv1.RegisterPackageServiceServer(r, packages.NewServer(s.packages))
	artifactv1.RegisterArtifactServiceServer(r, s.files)
	artifactv1.RegisterSetupServiceServer(r, &setups.Server{Store: s.setups})
	artifactv1.RegisterSnapshotServiceServer(r, &snapshots.Server{Store: s.objects, Reading: rpc.NewMessagePool()})
}

// Close stops the background work.
func (s *Service) Close() {
	s.stop()
	s.chores.Wait()
}
