package attempt_test

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/worker/internal/attempt"
	"github.com/trestle-run/trestle/worker/internal/slots"
)

const (
	lease = 20 * time.Second
	every = lease / 4
)

// The ways in which the platform answers a call.
var (
	accept = func(context.Context) error { return nil }
	hang   = func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
)

func failWith(code string) func(context.Context) error {
	return func(context.Context) error { return fault.New(code, "refused") }
}

// platform answers an attempt's calls. The attempt stays at work in its first
// one, for its environment, so it needs no process.
type platform struct {
	grpc.ClientConnInterface
	renew, report, poll, environment func(context.Context) error

	began time.Time
	// release tells the attempt that its worker is stopping.
	release func()
	ended   chan struct{}

	mu sync.Mutex
	// renewals holds the time of each renewal that was accepted.
	renewals []time.Duration
	outcome  *runnerv1.Outcome
}

func newPlatform() *platform {
	return &platform{renew: accept, report: accept, poll: hang, environment: hang}
}

func (p *platform) Invoke(ctx context.Context, _ string, request, response any, _ ...grpc.CallOption) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var err error
	switch request := request.(type) {
	case *runnerv1.RenewLeaseRequest:
		if err = p.renew(ctx); err == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.renewals = append(p.renewals, time.Since(p.began))
		}
	case *runnerv1.ReportRequest:
		if err = p.report(ctx); err == nil {
			p.outcome = request.GetOutcome()
		}
	case *runnerv1.AwaitCancelRequest:
		err = p.poll(ctx)
		response.(*runnerv1.AwaitCancelResponse).Cancelled = err == nil
	default:
		err = p.environment(ctx)
	}
	return err
}

func (p *platform) execute() {
	executor := &attempt.Executor{
		Attempts: runnerv1.NewAttemptServiceClient(p), Environments: authv1.NewEnvironmentServiceClient(p),
		WorkDir: &workdir.Dir{Path: os.TempDir()}, DiskHasRoom: func() bool { return true }, CancelGrace: time.Second, Log: slog.New(slog.DiscardHandler),
	}
	released, release := context.WithCancel(context.Background())
	p.began, p.release, p.ended = time.Now(), release, make(chan struct{})
	go func() {
		defer close(p.ended)
		executor.Execute(released, released, &runnerv1.Assignment{
			RunToken: "run-token", Attempt: 1, Lease: durationpb.New(lease), DescriptorJson: `{"slug":"a","triggers":[{"kind":"manual"}]}`,
		}, slots.New(slots.Config{Size: 1}).Take("org", "workflow"))
	}()
}

// awaitEnd returns how long the attempt lasted.
func (p *platform) awaitEnd(t rapid.TB) time.Duration {
	t.Helper()
	select {
	case <-p.ended:
	case <-time.After(time.Hour):
		t.Fatal("the attempt did not end")
	}
	return time.Since(p.began)
}

// until answers in one way up to a time in the attempt, and in another from then on.
func (p *platform) until(end time.Duration, before, after func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if time.Since(p.began) < end {
			return before(ctx)
		}
		return after(ctx)
	}
}

func TestALeaseIsRenewedFourTimesAPeriodUntilTheOutcomeIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform()
		p.environment = failWith(fault.SecretMissing)
		p.report = p.until(lease+time.Second, failWith(fault.Unavailable), accept)
		p.execute()
		p.awaitEnd(t)
		time.Sleep(lease)
		if want := []time.Duration{every, 2 * every, 3 * every, lease}; !slices.Equal(p.renewals, want) {
			t.Errorf("renewed at %v, want %v", p.renewals, want)
		}
		if p.outcome.GetFailure().GetCode() != fault.SecretMissing {
			t.Errorf("the outcome is %v", p.outcome)
		}
	})
}

func TestNoOutageEndsAnAttemptAndItRenewsSoonAfter(t *testing.T) {
	failures := []func(context.Context) error{hang, failWith(fault.Unavailable), failWith(fault.Internal)}
	rapid.Check(t, func(t *rapid.T) {
		outage := time.Duration(rapid.IntRange(1, 100_000).Draw(t, "ms")) * time.Millisecond
		failure := failures[rapid.IntRange(0, len(failures)-1).Draw(t, "failure")]
		rapid.SyncTest(t, func(t *rapid.T) {
			p := newPlatform()
			p.renew, p.poll = p.until(outage, failure, accept), p.until(outage, failure, hang)
			p.execute()
			// A runner that is back waits a whole period before it reaps.
			time.Sleep(outage + lease/2)
			p.release()
			p.awaitEnd(t)
			p.mu.Lock()
			defer p.mu.Unlock()
			if len(p.renewals) == 0 || p.outcome.GetReleased() == nil {
				t.Fatalf("renewed at %v, and the outcome is %v", p.renewals, p.outcome)
			}
		})
	})
}

func TestAnAttemptStopsAsSoonAsItIsRefused(t *testing.T) {
	for _, code := range []string{fault.AttemptEnded, fault.Unauthorized} {
		synctest.Test(t, func(t *testing.T) {
			p := newPlatform()
			p.renew, p.report = p.until(2*every, accept, failWith(code)), failWith(code)
			p.execute()
			if lasted := p.awaitEnd(t); lasted != 2*every {
				t.Errorf("with a renewal refused as %s, the attempt lasted %s", code, lasted)
			}

			p = newPlatform()
			p.poll, p.report = failWith(code), failWith(code)
			p.execute()
			if lasted := p.awaitEnd(t); lasted >= every {
				t.Errorf("with a poll refused as %s, the attempt lasted %s", code, lasted)
			}
		})
	}
}

func TestACancelEndsTheAttemptsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform()
		p.poll = p.until(lease, failWith(fault.Unavailable), accept)
		p.execute()
		lasted := p.awaitEnd(t)
		if lasted < lease || lasted >= lease+time.Second || p.outcome.GetFailure().GetMessage() != "the run was cancelled" {
			t.Errorf("the attempt lasted %s, and its outcome is %v", lasted, p.outcome)
		}
	})
}

func TestAStoppingWorkerWaitsOnlyBrieflyForAnAbsentRunner(t *testing.T) {
	for _, absent := range []func(context.Context) error{hang, failWith(fault.Unavailable)} {
		synctest.Test(t, func(t *testing.T) {
			p := newPlatform()
			p.report = absent
			p.execute()
			p.release()
			if lasted := p.awaitEnd(t); lasted != 3*time.Second {
				t.Errorf("the attempt lasted %s", lasted)
			}
		})
	}
}

func TestOnlyAFailureOfThePlatformCountsAsACrash(t *testing.T) {
	for code, crash := range map[string]bool{fault.Internal: true, fault.Crashed: true, fault.SecretMissing: false} {
		synctest.Test(t, func(t *testing.T) {
			p := newPlatform()
			p.environment = failWith(code)
			p.execute()
			p.awaitEnd(t)
			if (p.outcome.GetCrash() != nil) != crash || (p.outcome.GetFailure() != nil) == crash {
				t.Errorf("%s gave the outcome %v", code, p.outcome)
			}
		})
	}
}

func TestARefusedReportFailsTheRunWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reports := newPlatform(), 0
		p.environment = failWith(fault.SecretMissing)
		p.report = func(context.Context) error {
			reports++
			if reports == 1 {
				return fault.New(fault.LimitExceeded, "too large")
			}
			return nil
		}
		p.execute()
		p.awaitEnd(t)
		if p.outcome.GetFailure().GetCode() != fault.LimitExceeded {
			t.Errorf("the outcome is %v", p.outcome)
		}
	})
}

func TestAPanicEndsOnlyItsAttempt(t *testing.T) {
	panics := func(context.Context) error { panic("a bug") }
	for place, breakIt := range map[string]func(*platform){
		"the attempt's own goroutine": func(p *platform) { p.environment = panics },
		"the lease's":                 func(p *platform) { p.renew = panics },
		"the wait for a cancel":       func(p *platform) { p.poll = panics },
	} {
		synctest.Test(t, func(t *testing.T) {
			p := newPlatform()
			breakIt(p)
			p.execute()
			p.awaitEnd(t)
			if crash := p.outcome.GetCrash(); crash.GetCode() != fault.Internal || strings.Contains(crash.GetMessage(), "a bug") {
				t.Errorf("a panic in %s gave the outcome %v", place, p.outcome)
			}
		})
	}
}
