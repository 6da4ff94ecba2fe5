package runner_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const textForm = `{"kind":"text"}`

func (p *platform) asViewer() context.Context {
	token := rpc.NewID()
	p.auth.principals.Store(token, &authv1.Principal{
		OrgId: p.org, Kind: &authv1.Principal_Key{Key: &authv1.KeyHolder{Role: apiv1.Role_ROLE_VIEWER}},
	})
	return rpc.WithToken(p.t.Context(), token)
}

func (p *platform) write(statement string, args ...any) {
	must(0, p.db.Write(p.t.Context(), statement, args...))
}

// queueTurn queues the org's only run as the turn of a new session, and returns that one's ID.
func (p *platform) queueTurn() string {
	p.queueRun()
	runs, _, err := p.rows.Runs(p.t.Context(), store.RunFilter{OrgID: p.org}, "", 1)
	must(0, err)
	session := &store.Session{ID: rpc.NewID(), OrgID: p.org, WorkflowID: runs[0].WorkflowID, LastRunID: runs[0].ID}
	must(0, p.rows.CreateSession(p.t.Context(), session))
	p.write(`UPDATE runner_runs SET session_id = $1`, session.ID)
	return session.ID
}

// wantRoom makes a call, whose answer states its size only if the runner took room for it.
func (p *platform) wantRoom(ctx context.Context, path string, request, answer proto.Message, want bool) {
	p.t.Helper()
	var header metadata.MD
	conn := p.gateway
	if path == runnerv1.WorkerService_Claim_FullMethodName {
		conn = p.conn
	}
	must(0, conn.Invoke(ctx, path, request, answer, grpc.Header(&header)))
	if got := rpc.AnswerSize(header) > 0; got != want || want != (proto.Size(answer) > rpc.LargeBytes) {
		p.t.Errorf("%s answered with %d bytes, and took room: %v", path, proto.Size(answer), got)
	}
}

func TestOnlyLargeListsTakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		session, viewer := p.queueTurn(), p.asViewer()
		a := must(p.claim())
		runs, gates, described := new(runnerv1.ListRunsResponse), new(runnerv1.ListGatesResponse), new(runnerv1.GetSessionResponse)
		for round, text := range []string{"small", strings.Repeat("x", rpc.LargeBytes)} {
			for i := range 2 {
				must(runnerv1.NewGateServiceClient(p.conn).Ask(p.as(a), &runnerv1.AskRequest{
					Entry: fmt.Sprint(round, i), Prompt: text, InputJson: textForm, NoWait: true,
				}))
			}
			p.write(`UPDATE runner_runs SET error = $1`, must(proto.Marshal(&apiv1.Error{Message: text})))
			large := round == 1
			p.wantRoom(viewer, runnerv1.RunService_ListRuns_FullMethodName, &runnerv1.ListRunsRequest{}, runs, large)
			p.wantRoom(viewer, runnerv1.GateService_ListGates_FullMethodName, &runnerv1.ListGatesRequest{}, gates, large)
			p.wantRoom(viewer, runnerv1.SessionService_GetSession_FullMethodName, &runnerv1.GetSessionRequest{Id: session}, described, large)
		}
		if len(runs.GetRuns()) != 1 || len(gates.GetGates()) != 4 || len(described.GetPending()) != 4 {
			t.Errorf("listed %d runs, %d gates and %d pending", len(runs.GetRuns()), len(gates.GetGates()), len(described.GetPending()))
		}
	})
}

func TestASessionsLargeStateTakesRoom(t *testing.T) {
	// Each of the two is small alone.
	text := strings.Repeat("x", rpc.LargeBytes*2/3)
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		session := p.queueTurn()
		state := &runnerv1.SessionState{Threads: []*runnerv1.Thread{{Path: text}}}
		p.write(`UPDATE runner_sessions SET memory = $1`, must(proto.Marshal(state)))
		p.write(`INSERT INTO runner_payloads (org_id, run_id, kind, body) SELECT org_id, id, $1, $2 FROM runner_runs`, store.Input, []byte(text))
		claim := &runnerv1.ClaimRequest{Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "worker", Slots: 1}}
		p.wantRoom(t.Context(), runnerv1.WorkerService_Claim_FullMethodName, claim, new(runnerv1.ClaimResponse), true)

		p.write(`UPDATE runner_sessions SET mcp = $1`, must(proto.Marshal(&runnerv1.McpSnapshot{SnapshotJson: text + text})))
		p.wantRoom(p.asViewer(), runnerv1.SessionService_GetSession_FullMethodName,
			&runnerv1.GetSessionRequest{Id: session}, new(runnerv1.GetSessionResponse), true)
	})
}

func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its buffers for one more collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAWaitingAskKeepsNoPrompt(t *testing.T) {
	const calls = 40
	synctest.Test(t, func(t *testing.T) {
		p := newPlatform(t)
		p.queueRun()
		a, prompt := must(p.claim()), strings.Repeat("x", rpc.LargeBytes)
		before := liveBytes()
		var asking sync.WaitGroup
		for i := range calls {
			asking.Go(func() {
				// A client that may retry would keep a copy in this process too.
				answer, err := runnerv1.NewGateServiceClient(p.conn).Ask(p.as(a), &runnerv1.AskRequest{
					Entry: fmt.Sprint(i), Key: "k", Prompt: prompt, InputJson: textForm,
				}, grpc.MaxRetryRPCBufferSize(0))
				if answer.GetAnswerJson() != "1" {
					t.Errorf("got %v, %v", answer, err)
				}
			})
			synctest.Wait()
		}
		if grown := liveBytes() - before; grown > calls*rpc.LargeBytes/2 {
			t.Errorf("%d waiting calls hold %d KiB", calls, grown>>10)
		}
		whole := func(g *store.Gate) bool { return g.GetPrompt() == prompt }
		must(p.rows.AnswerAll(t.Context(), p.org, a.GetRunId(), "k", store.Answerer{}, "1", time.Now(), whole))
		asking.Wait()
	})
}
