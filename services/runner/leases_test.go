package runner_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const (
	lease = 10 * time.Second
	// tick is how often the reaper looks.
	tick = lease / 10
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fakeAuth mints run tokens and knows them again. It answers any other call with an empty message.
type fakeAuth struct {
	grpc.ClientConnInterface
	down       atomic.Bool
	principals sync.Map
	// other, if set, sees the other calls.
	other func(request, response any) error
}

func (a *fakeAuth) Invoke(_ context.Context, _ string, request, response any, _ ...grpc.CallOption) error {
	if a.down.Load() {
		return fault.New(fault.Unavailable, "auth is down")
	}
	switch request := request.(type) {
	case *authv1.MintRunTokenRequest:
		token := rpc.NewID()
		a.principals.Store(token, &authv1.Principal{
			OrgId: request.GetOrgId(), Kind: &authv1.Principal_Attempt{Attempt: request.GetAttempt()},
		})
		response.(*authv1.MintRunTokenResponse).Token = token
	case *authv1.AuthenticateRequest:
		principal, _ := a.principals.Load(request.GetToken())
		response.(*authv1.AuthenticateResponse).Principal = principal.(*authv1.Principal)
	default:
		if a.other != nil {
			return a.other(request, response)
		}
	}
	return nil
}

// platform is a real runner on SQLite, and a worker's connection to it. It lives
// in a synctest bubble, where the runner's background work keeps the bubble's time.
type platform struct {
	t    *testing.T
	db   *database.DB
	bus  bus.Memory
	rows *store.Store
	org  string
	auth fakeAuth
	conn *rpc.Pipe
	// gateway is the connection for those who have a token.
	gateway *rpc.Pipe
	stop    func()
	// triggers has the runner fire them.
	triggers bool
}

// newPlatform returns a runner that has been well for long enough to reap.
func newPlatform(t *testing.T) *platform {
	p := &platform{t: t, org: rpc.NewID(), db: must(database.OpenSQLite(filepath.Join(t.TempDir(), "db")))}
	p.rows = must(store.New(p.db, &p.bus))
	p.start()
	t.Cleanup(func() {
		p.stop()
		p.db.Close()
	})
	time.Sleep(2 * lease)
	return p
}

func (p *platform) start() {
	var config runner.Config
	config.Flags(pflag.NewFlagSet("", pflag.PanicOnError))
	config.Lease, config.Poll, config.Triggers.Off = lease, time.Hour, !p.triggers
	log := slog.New(slog.DiscardHandler)
	service := must(runner.New(p.t.Context(), config, runner.Backends{
		DB: p.db, Bus: &p.bus, Auth: &p.auth, Artifact: &p.auth, Log: log,
	}))
	server := rpc.NewServer(service.Guard(), log)
	service.Register(server)
	p.conn = must(rpc.NewPipe(rpc.Worker))
	p.conn.Attach(server)
	p.gateway = must(rpc.NewPipe(rpc.Gateway))
	p.gateway.Attach(server)
	p.stop = func() {
		p.gateway.Close()
		p.conn.Close()
		server.Stop()
		service.Close()
	}
}

func (p *platform) queueRun() {
	d := &descriptor.Descriptor{Slug: "a", CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}}
	workflow, err := p.rows.Deploy(p.t.Context(), p.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, time.Now())
	if err == nil {
		err = p.rows.Create(p.t.Context(), run.New(run.Origin{
			ID: rpc.NewID(), OrgID: p.org, WorkflowID: workflow.ID, Slug: d.Slug, Version: 1, PlacementID: run.PlacementOf(d, nil).ID(p.org),
		}, time.Now()), store.Payloads{})
	}
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *platform) claim() (*runnerv1.Assignment, error) {
	response, err := runnerv1.NewWorkerServiceClient(p.conn).Claim(p.t.Context(), &runnerv1.ClaimRequest{
		Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "worker", Slots: 1},
	})
	return response.GetAssignment(), err
}

func (p *platform) as(a *runnerv1.Assignment) context.Context {
	return rpc.WithToken(p.t.Context(), a.GetRunToken())
}

func (p *platform) renew(a *runnerv1.Assignment) error {
	_, err := runnerv1.NewAttemptServiceClient(p.conn).RenewLease(p.as(a), &runnerv1.RenewLeaseRequest{})
	return err
}

// record reports one record of the journal.
func (p *platform) record(a *runnerv1.Assignment, position int64, key string) error {
	_, err := runnerv1.NewAttemptServiceClient(p.conn).Report(p.as(a), &runnerv1.ReportRequest{
		Records: []*runnerv1.JournalRecord{{Position: position, Key: key, Format: 1}},
	})
	return err
}

func (p *platform) wantStatus(when string, a *runnerv1.Assignment, want runnerv1.RunStatus) {
	p.t.Helper()
	synctest.Wait()
	if got := must(p.rows.Run(p.t.Context(), p.org, a.GetRunId())).Status; got != want {
		p.t.Fatalf("%s the run is %v, want %v", when, got, want)
	}
}

func TestASilentWorkersRunMovesOnAndItsAttemptIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		p.queueRun()
		old := must(p.claim())
		if err := p.record(old, 1, "before"); err != nil {
			t.Fatal(err)
		}
		time.Sleep(lease)
		p.wantStatus("as the lease ends", old, run.Pending)
		time.Sleep(tick)
		p.wantStatus("a tenth of a period later", old, run.Queued)

		attempts, journals := runnerv1.NewAttemptServiceClient(p.conn), runnerv1.NewJournalServiceClient(p.conn)
		wantFenced := func(when string) {
			t.Helper()
			refusals := map[string]error{"renewal": p.renew(old), "record": p.record(old, 2, "late")}
			_, refusals["outcome"] = attempts.Report(p.as(old), &runnerv1.ReportRequest{
				Outcome: &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: "1"}},
			})
			_, refusals["poll"] = attempts.AwaitCancel(p.as(old), &runnerv1.AwaitCancelRequest{})
			_, refusals["read"] = journals.ReadJournal(p.as(old), &runnerv1.ReadJournalRequest{})
			for call, err := range refusals {
				if !fault.Is(err, fault.AttemptEnded) {
					t.Errorf("%s, the old attempt's %s gave %v", when, call, err)
				}
			}
		}
		wantFenced("while the run is queued")
		next := must(p.claim())
		wantFenced("while another attempt has the run")

		if err := p.record(next, 2, "after"); err != nil || next.GetAttempt() != 2 || next.GetJournalLength() != 1 {
			t.Fatalf("the next attempt is %v, and its record gave %v", next, err)
		}
		records := must(journals.ReadJournal(p.as(next), &runnerv1.ReadJournalRequest{})).GetRecords()
		if len(records) != 2 || records[0].GetKey() != "before" || records[1].GetKey() != "after" {
			t.Errorf("the journal holds %v", records)
		}
	})
}

func TestRenewalsOrReportsKeepALease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		p.queueRun()
		p.queueRun()
		renewing, reporting := must(p.claim()), must(p.claim())
		for i := range int64(5) {
			time.Sleep(lease * 3 / 4)
			if renewal, report := p.renew(renewing), p.record(reporting, i+1, "key"); renewal != nil || report != nil {
				t.Fatalf("in round %d the renewal gave %v, and the report %v", i, renewal, report)
			}
		}
	})
}

func TestAnOutageOfThePlatformRestartsNoRun(t *testing.T) {
	outages := map[string]func(*platform) (end func()){
		"auth": func(p *platform) func() {
			p.auth.down.Store(true)
			return func() { p.auth.down.Store(false) }
		},
		"the runner": func(p *platform) func() {
			p.stop()
			return p.start
		},
	}
	for name, begin := range outages {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPlatform(t)
				for _, length := range []time.Duration{2 * tick, 3 * lease} {
					p.queueRun()
					p.queueRun()
					living, dead := must(p.claim()), must(p.claim())
					end := begin(p)
					time.Sleep(length + tick/2)
					end()
					time.Sleep(lease - tick) // The living worker is slow to come back.
					if err := p.renew(living); err != nil {
						t.Fatalf("after an outage of %s the renewal gave %v", length, err)
					}
					time.Sleep(3 * tick)
					p.wantStatus(fmt.Sprintf("after an outage of %s and a period of health", length), dead, run.Queued)
					for _, a := range []*runnerv1.Assignment{living, dead} {
						must(p.rows.Update(t.Context(), p.org, a.GetRunId(), func(r *run.Run) error {
							r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}, time.Now())
							return nil
						}))
					}
				}
			})
		})
	}
}

func TestAClaimEndsWithinHalfAPeriodAndAFailedOneCostsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		began := time.Now()
		if a, err := p.claim(); a != nil || err != nil || time.Since(began) != lease/2 {
			t.Errorf("a claim with nothing queued gave %v and %v after %s", a, err, time.Since(began))
		}
		p.queueRun()
		p.auth.down.Store(true)
		if _, err := p.claim(); !fault.Is(err, fault.Unavailable) {
			t.Errorf("a claim without auth gave %v", err)
		}
		p.auth.down.Store(false)
		if a := must(p.claim()); a.GetAttempt() != 1 {
			t.Errorf("the next claim gave %v", a)
		}
	})
}
