// Package api implements the runner's RPCs.
package api

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/retention"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Server implements every service of trestle.runner.v1. All fields are required
// but PublicURL and OnlyImage.
type Server struct {
	runnerv1.UnsafeWorkflowServiceServer
	runnerv1.UnsafeRunServiceServer
	runnerv1.UnsafeWorkerServiceServer
	runnerv1.UnsafeAttemptServiceServer
	runnerv1.UnsafeScheduleServiceServer
	runnerv1.UnsafeDeliveryServiceServer
	runnerv1.UnsafeGateServiceServer
	runnerv1.UnsafeEvaluationServiceServer
	runnerv1.UnsafeChannelServiceServer
	runnerv1.UnsafeChildServiceServer
	runnerv1.UnsafeUsageServiceServer
	runnerv1.UnsafeJournalServiceServer
	runnerv1.UnsafeForkServiceServer
	runnerv1.UnsafeRecordingServiceServer
	runnerv1.UnsafeHeadServiceServer
	runnerv1.UnsafeWorkspaceServiceServer
	runnerv1.UnsafeSessionServiceServer
	runnerv1.UnsafeClientServiceServer
	runnerv1.UnsafeTranscriptServiceServer
	runnerv1.UnsafeSteerServiceServer
	runnerv1.UnsafeStartableServiceServer

	Store          *store.Store
	Bus            bus.Bus
	Auth, Artifact grpc.ClientConnInterface
	Sender         *notify.Sender
	// Room refuses a new run of an org that has too many queued.
	Room func(org string) error
	Now  func() time.Time
	Log  *slog.Logger

	Recordings  retention.Recordings
	Lease, Poll time.Duration
	PublicURL   string
	// OnlyImage is set in embedded mode, to the image of its worker.
	OnlyImage *string
}

// longPoll is under the deadline of a call and the idle limit of most proxies.
const longPoll = 20 * time.Second

// await calls check now, and whenever the topic or the poll timer says that its
// answer may have changed, until it is true or giveUp is ready.
func (s *Server) await(ctx context.Context, topic string, giveUp <-chan time.Time, check func() (bool, error)) (err error) {
	ctx, finish := untilExpiry(ctx)
	defer func() { err = finish(err) }()
	wake, cancel := s.Bus.Subscribe(topic)
	defer cancel()
	poll := time.NewTicker(s.Poll)
	defer poll.Stop()
	for {
		if done, err := check(); done || err != nil {
			return err
		}
		rpc.ReleaseAnswer(ctx) // What the call loaded to start a run must not hold room while that runs.
		select {
		case <-wake:
		case <-poll.C:
		case <-giveUp:
			return nil
		case <-rpc.Draining(ctx):
			return rpc.ErrDraining
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func org(ctx context.Context) string { return access.From(ctx).GetOrgId() }

// self is the run whose living attempt made the call.
func (s *Server) self(ctx context.Context) (*run.Run, error) {
	attempt := access.From(ctx).GetAttempt()
	return s.living(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber())
}

// audit comes before the change that it describes, so none goes unrecorded.
func (s *Server) audit(ctx context.Context, action, target string) error {
	_, err := authv1.NewAuditServiceClient(s.Auth).RecordAuditEntry(ctx, &authv1.RecordAuditEntryRequest{
		OrgId: org(ctx), Actor: access.From(ctx).Actor(), Action: action, Target: target,
	})
	return err
}

func (s *Server) describe(ctx context.Context, digest string) (*artifactv1.DescribePackageResponse, error) {
	return artifactv1.NewPackageServiceClient(s.Artifact).DescribePackage(ctx, &artifactv1.DescribePackageRequest{OrgId: org(ctx), Digest: digest})
}
