package runner_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakeslack"
	"github.com/trestle-run/trestle/internal/testkit/mailbox"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner"
	"github.com/trestle-run/trestle/services/runner/bus"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const teamURL = "https://trestle.example.com"

// team is a real runner in real time, with an org whose people have Slack and email.
// It is that runner's auth service too.
type team struct {
	fakeAuth
	t               *testing.T
	db              *database.DB
	rows            *store.Store
	org             string
	slack           *fakeslack.Server
	mail            *mailbox.Server
	people          sync.Map
	audited         chan *authv1.RecordAuditEntryRequest
	worker, gateway *rpc.Pipe
	stop            func()
	// owner starts the runs for which it does not matter who does.
	owner *authv1.KeyHolder
}

func newTeam(t *testing.T) *team {
	t.Parallel()
	m := &team{
		t: t, org: rpc.NewID(), db: must(database.OpenSQLite(filepath.Join(t.TempDir(), "db"))),
		slack: fakeslack.New(t), mail: mailbox.New(t, mailbox.Options{}), audited: make(chan *authv1.RecordAuditEntryRequest, 100),
	}
	m.rows, m.owner = must(store.New(m.db, &bus.Memory{})), m.add(&authv1.KeyHolder{Name: "owner", Role: apiv1.Role_ROLE_OWNER})
	m.serve(true)
	t.Cleanup(func() {
		m.stop()
		m.db.Close()
	})
	return m
}

func (m *team) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	switch request := request.(type) {
	case *authv1.OpenChannelRequest:
		proto.Merge(response.(proto.Message), &authv1.OpenChannelResponse{
			Slack: &authv1.SlackSettings{BotToken: fakeslack.BotToken},
			Email: &authv1.EmailSettings{Server: "smtp://" + m.mail.Addr, From: "trestle@example.com", Username: mailbox.Username, Password: mailbox.Password},
		})
	case *authv1.VerifySlackRequestRequest:
		response.(*authv1.VerifySlackRequestResponse).OrgId = request.GetOrg()
	case *authv1.GetNotificationSecretRequest:
		response.(*authv1.GetNotificationSecretResponse).Value = mailbox.Unknown + "\r\n"
	case *authv1.FindPersonRequest:
		person, ok := m.people.Load(strings.ToLower(request.GetEmail()))
		if !ok {
			return fault.New(fault.NotFound, "%s has not signed in", request.GetEmail())
		}
		response.(*authv1.FindPersonResponse).Person = person.(*authv1.KeyHolder)
	case *authv1.RecordAuditEntryRequest:
		if strings.HasPrefix(request.GetAction(), "tool.") {
			m.audited <- request
		}
	}
	return m.fakeAuth.Invoke(ctx, method, request, response)
}

// serve starts the runner, in the place of the one before. One that does not send leaves its follow-ups to the next.
func (m *team) serve(sends bool) {
	if m.stop != nil {
		m.stop()
	}
	var config runner.Config
	config.Flags(pflag.NewFlagSet("", pflag.PanicOnError))
	config.Lease, config.Poll, config.PublicURL = time.Hour, 50*time.Millisecond, teamURL
	config.Triggers = runner.TriggerConfig{Off: !sends, NotifyAllow: []string{"127.0.0.1/32"}, SlackURL: m.slack.URL}
	log := slog.New(slog.DiscardHandler)
	service := must(runner.New(m.t.Context(), config, runner.Backends{DB: m.db, Bus: &bus.Memory{}, Auth: m, Artifact: m, Log: log}))
	server := rpc.NewServer(service.Guard(), log)
	service.Register(server)
	m.worker, m.gateway = must(rpc.NewPipe(rpc.Worker)), must(rpc.NewPipe(rpc.Gateway))
	m.worker.Attach(server)
	m.gateway.Attach(server)
	m.stop = func() {
		m.gateway.Close()
		m.worker.Close()
		server.Stop()
		service.Close()
	}
}

// add makes a key or a person, by default a member, whose token is their ID.
func (m *team) add(who *authv1.KeyHolder) *authv1.KeyHolder {
	if who.Id = rpc.NewID(); who.GetRole() == 0 {
		who.Role = apiv1.Role_ROLE_MEMBER
	}
	m.principals.Store(who.GetId(), &authv1.Principal{OrgId: m.org, Kind: &authv1.Principal_Key{Key: who}})
	m.people.Store(who.GetEmail(), who)
	return who
}

// person adds one with the address NAME@example.com.
func (m *team) person(name string, groups ...string) *authv1.KeyHolder {
	return m.add(&authv1.KeyHolder{Name: name, Email: name + "@example.com", Groups: groups})
}

func (m *team) as(who *authv1.KeyHolder) context.Context {
	return rpc.WithToken(m.t.Context(), who.GetId())
}

func (m *team) in(a *runnerv1.Assignment) context.Context {
	return rpc.WithToken(m.t.Context(), a.GetRunToken())
}

// deploy takes more members of the descriptor.
func (m *team) deploy(slug, fields string) {
	if !strings.Contains(fields, `"triggers"`) {
		fields = `"triggers": [{"kind": "manual"}], ` + fields
	}
	d := must(descriptor.Parse("workflow.jsonc", []byte(`{"slug": "`+slug+`", `+fields+`}`)))
	if _, err := m.rows.Deploy(m.t.Context(), m.org, store.Version{PackageDigest: "sha256:0", Descriptor: d}, store.Change{}, time.Now()); err != nil {
		m.t.Fatal(err)
	}
}

func (m *team) claim() *runnerv1.Assignment {
	return must(runnerv1.NewWorkerServiceClient(m.worker).Claim(m.t.Context(), &runnerv1.ClaimRequest{
		Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "worker", Slots: 1},
	})).GetAssignment()
}

func (m *team) start(who *authv1.KeyHolder, slug string) *runnerv1.Assignment {
	must(runnerv1.NewRunServiceClient(m.gateway).StartRun(m.as(who), &runnerv1.StartRunRequest{Workflow: slug}))
	return m.claim()
}

func (m *team) child(parent *runnerv1.Assignment, slug string) *runnerv1.Assignment {
	must(runnerv1.NewChildServiceClient(m.worker).StartChild(m.in(parent), &runnerv1.StartChildRequest{Workflow: slug, Key: rpc.NewID()}))
	return m.claim()
}

func (m *team) finish(a *runnerv1.Assignment, outcome *runnerv1.Outcome) {
	must(runnerv1.NewAttemptServiceClient(m.worker).Report(m.in(a), &runnerv1.ReportRequest{Outcome: outcome}))
}

func (m *team) fail(a *runnerv1.Assignment) {
	m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: fault.New(fault.ProgramError, "it broke").Proto()}})
}

// tryAsk opens a question, which by default is "Ship?" with the key "ship" and the options yes and no.
func (m *team) tryAsk(a *runnerv1.Assignment, given *runnerv1.AskRequest) error {
	req := &runnerv1.AskRequest{Entry: rpc.NewID(), Key: "ship", Prompt: "Ship?", InputJson: `{"kind": "choice", "options": ["yes", "no"]}`, NoWait: true}
	proto.Merge(req, given)
	_, err := runnerv1.NewGateServiceClient(m.worker).Ask(m.in(a), req)
	return err
}

func (m *team) ask(a *runnerv1.Assignment, given *runnerv1.AskRequest) { must(0, m.tryAsk(a, given)) }

func (m *team) answer(who *authv1.KeyHolder, a *runnerv1.Assignment, key string) error {
	_, err := runnerv1.NewGateServiceClient(m.gateway).AnswerGate(m.as(who), &runnerv1.AnswerGateRequest{RunId: a.GetRunId(), Key: key, Value: new("yes")})
	return err
}

// events reads a run's lifecycle so far.
func (m *team) events(a *runnerv1.Assignment) []*runnerv1.Event {
	r := must(m.rows.Run(m.t.Context(), m.org, a.GetRunId()))
	return must(m.rows.Events(m.t.Context(), r, []runnerv1.Channel{runnerv1.Channel_CHANNEL_LIFECYCLE}, 0))
}

// settle waits until no follow-up is due within the next minute, so that a test can tell what was not sent.
func (m *team) settle() {
	m.t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		soon := time.Now().Add(time.Minute).UnixMicro()
		if must(database.Column[int](m.db.Row(m.t.Context(), `SELECT count(*) FROM runner_followups WHERE due_at < $1`, soon))) == 0 {
			return
		}
		if time.Since(began) > time.Minute {
			m.t.Fatal("follow-ups are still due")
		}
	}
}

// sent settles, and returns the n messages that must have arrived.
func sent[T any](m *team, arrived chan T, n int) (all []T) {
	m.t.Helper()
	m.settle()
	for len(arrived) > 0 {
		all = append(all, <-arrived)
	}
	if len(all) != n {
		m.t.Fatalf("got %d messages, want %d: %+v", len(all), n, all)
	}
	return all
}

func (m *team) has(text string, parts ...string) {
	m.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			m.t.Errorf("there is no %q in:\n%s", part, text)
		}
	}
}
