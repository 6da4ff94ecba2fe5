package gateway

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	startRun = runnerv1.RunService_StartRun_FullMethodName
	getRun   = runnerv1.RunService_GetRun_FullMethodName
	// Only one message of this size fits in an org's share.
	overHalf = 17 << 20
)

var someRun = rpc.NewID()

// behind stands for the services. A token is its org's ID, and a run that nobody waited for has a large output.
type behind struct {
	authv1.UnimplementedKeyServiceServer
	runnerv1.UnimplementedRunServiceServer
	agentloopv1.UnimplementedAgentServiceServer
	started atomic.Int32
	ended   chan struct{}
}

func (*behind) WhoAmI(ctx context.Context, _ *authv1.WhoAmIRequest) (*authv1.WhoAmIResponse, error) {
	return &authv1.WhoAmIResponse{OrgId: rpc.Token(ctx)}, nil
}

func (b *behind) StartRun(_ context.Context, req *runnerv1.StartRunRequest) (*runnerv1.StartRunResponse, error) {
	b.started.Add(1)
	if req.GetWait() {
		<-b.ended
	}
	return &runnerv1.StartRunResponse{Run: &runnerv1.Run{Id: someRun}}, nil
}

func (b *behind) GetRun(ctx context.Context, req *runnerv1.GetRunRequest) (*runnerv1.GetRunResponse, error) {
	if req.GetWait() {
		<-b.ended
		return &runnerv1.GetRunResponse{Run: &runnerv1.Run{Id: req.GetId(), OutputJson: "1"}}, nil
	}
	err := rpc.ReserveAnswer(ctx, rpc.Token(ctx), overHalf)
	return &runnerv1.GetRunResponse{Run: &runnerv1.Run{Id: req.GetId(), OutputJson: strings.Repeat("1", overHalf)}}, err
}

func (*behind) StreamEvents(req *runnerv1.StreamEventsRequest, stream runnerv1.RunService_StreamEventsServer) error {
	if err := rpc.ReserveAnswer(stream.Context(), "a", overHalf); err != nil {
		return err
	}
	return stream.Send(&runnerv1.StreamEventsResponse{Events: []*runnerv1.Event{{RunId: req.GetRunId()}}})
}

func (*behind) RunAgent(stream agentloopv1.AgentService_RunAgentServer) error {
	for range 2 {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a gateway on a network in memory, so that its timeouts cost no time.
type rig struct {
	*behind
	t       *testing.T
	client  *http.Client
	gateway *Gateway
}

func onRig(t *testing.T, http2 bool, test func(*testing.T, rig)) { onRigWith(t, http2, nil, test) }

// onRigWith puts a runner in the place of behind's, unless it is nil.
func onRigWith(t *testing.T, http2 bool, runner *slowRunner, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Second) // net/http pauses before it closes a connection that has unread bytes.
		b, log := &behind{ended: make(chan struct{})}, slog.New(slog.DiscardHandler)
		server := rpc.NewServer(func(ctx context.Context, _ rpc.Method) (context.Context, error) { return ctx, nil }, log)
		defer server.Stop()
		authv1.RegisterKeyServiceServer(server, b)
		if runner == nil {
			runnerv1.RegisterRunServiceServer(server, b)
		} else {
			runnerv1.RegisterRunServiceServer(server, runner)
			runnerv1.RegisterStartableServiceServer(server, runner)
		}
		agentloopv1.RegisterAgentServiceServer(server, b)
		pipe := must(rpc.NewPipe(rpc.Gateway))
		defer pipe.Close()
		pipe.Attach(server)
		g := must(New(Config{RateLimit: 1000}, map[string]grpc.ClientConnInterface{rpc.Auth: pipe, rpc.Runner: pipe, rpc.Agentloop: pipe}, log))
		defer g.server.Close()
		listener := bufconn.Listen(64 << 10)
		go func() { _ = g.Serve(listener) }()
		transport := &http.Transport{
			Protocols: new(http.Protocols), DisableCompression: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
		}
		transport.Protocols.SetHTTP1(!http2)
		transport.Protocols.SetUnencryptedHTTP2(http2)
		test(t, rig{b, t, &http.Client{Transport: transport}, g})
	})
}

type answer struct {
	status int
	header http.Header
	body   io.Reader
}

// post returns once the call has come as far as it can. A status of 0 is a broken connection.
func (r rig) post(org, path, kind string, size int, body io.Reader) <-chan answer {
	req := must(http.NewRequestWithContext(r.t.Context(), http.MethodPost, "http://127.0.0.1"+path, body))
	req.ContentLength, req.Header = int64(size), http.Header{"Authorization": {"Bearer " + org}, "Content-Type": {"application/" + kind}}
	req.Header.Set("Accept", "application/json, text/event-stream") // MCP asks for it.
	answered := make(chan answer, 1)
	go func() {
		resp, err := r.client.Do(req) //nolint:bodyclose // The test's end closes it.
		if err != nil {
			answered <- answer{}
			return
		}
		answered <- answer{resp.StatusCode, resp.Header, resp.Body}
	}()
	synctest.Wait()
	return answered
}

// call states no length, so a large request takes a whole share.
func (r rig) call(org, path string, message proto.Message) <-chan answer {
	return r.post(org, path, "proto", -1, bytes.NewReader(must(proto.Marshal(message))))
}

// stall begins a large request, and sends no more of it.
func (r rig) stall(org, path string) {
	body, sender := io.Pipe()
	r.t.Cleanup(func() { _ = sender.Close() })
	r.post(org, path, "proto", overHalf, io.MultiReader(bytes.NewReader(make([]byte, 64<<10)), body))
}

// want checks a call's status, and how long from now it takes to come.
func (r rig) want(what string, call <-chan answer, status int, after time.Duration) answer {
	r.t.Helper()
	began := time.Now()
	got := <-call
	if took := time.Since(began); got.status != status || took != after {
		r.t.Fatalf("%s gave %d after %s, want %d after %s", what, got.status, took, status, after)
	}
	return got
}

func largeStart(wait bool) *runnerv1.StartRunRequest {
	return &runnerv1.StartRunRequest{Workflow: "a", InputJson: strings.Repeat("1", 2*rpc.LargeBytes), Wait: wait}
}

func TestAStalledSenderHoldsUpOnlyItsOrgsLargeRequestsAndNotForLong(t *testing.T) {
	onRig(t, false, func(_ *testing.T, r rig) {
		r.stall("a", startRun)
		second := r.call("a", startRun, largeStart(false))
		r.want("a small request", r.call("a", startRun, &runnerv1.StartRunRequest{Workflow: "a"}), http.StatusOK, 0)
		r.want("another org's", r.call("b", startRun, largeStart(false)), http.StatusOK, 0)
		r.want("the next large one", second, http.StatusOK, rpc.StallTime)
	})
}

func TestOverHTTP2ARequestWithNoRoomIsRefusedSoThatItIsRepeated(t *testing.T) {
	onRig(t, true, func(t *testing.T, r rig) {
		r.stall("a", startRun)
		refused := r.want("a caller's", r.call("a", startRun, largeStart(false)), http.StatusTooManyRequests, 0)
		if got := refused.header.Get("Retry-After"); got != "1" || r.started.Load() != 0 {
			t.Errorf("Retry-After is %q, and %d runs were started", got, r.started.Load())
		}
		const report = runnerv1.AttemptService_Report_FullMethodName
		r.stall("a", report)
		r.want("a worker's", r.call("a", report, largeStart(false)), http.StatusServiceUnavailable, 0)
	})
}

func TestALargeRequestHoldsNoRoomWhileItWaitsForItsRun(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		onRig(t, http2, func(t *testing.T, r rig) {
			first := r.call("a", startRun, largeStart(true))
			r.want("a request behind it", r.call("a", startRun, largeStart(false)), http.StatusOK, 0)
			time.AfterFunc(time.Hour, func() { close(r.ended) })
			var resp runnerv1.StartRunResponse
			must(0, proto.Unmarshal(must(io.ReadAll(r.want("the wait", first, http.StatusOK, time.Hour).body)), &resp))
			if run := resp.GetRun(); run.GetId() != someRun || run.GetOutputJson() != "1" || r.started.Load() != 2 {
				t.Errorf("run %q has %d bytes of output, and %d were started", run.GetId(), len(run.GetOutputJson()), r.started.Load())
			}
		})
	}
}

func TestAStalledReaderHoldsUpOnlyItsOrgsLargeAnswersAndNotForLong(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		onRig(t, http2, func(_ *testing.T, r rig) {
			get := &runnerv1.GetRunRequest{Id: someRun}
			r.want("the unread one", r.call("a", getRun, get), http.StatusOK, 0)
			second := r.call("a", getRun, get)
			r.want("another org's", r.call("b", getRun, get), http.StatusOK, 0)
			r.want("the next large one", second, http.StatusOK, rpc.StallTime)
		})
	}
}

func enveloped(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

func TestALargeEventWaitsForRoomAndItsAnnouncementStaysInside(t *testing.T) {
	onRig(t, false, func(t *testing.T, r rig) {
		r.call("a", getRun, &runnerv1.GetRunRequest{Id: someRun})
		req := enveloped(0, must(proto.Marshal(&runnerv1.StreamEventsRequest{RunId: someRun})))
		stream := r.post("a", runnerv1.RunService_StreamEvents_FullMethodName, "connect+proto", len(req), bytes.NewReader(req))
		got := must(io.ReadAll(r.want("the stream", stream, http.StatusOK, rpc.StallTime).body))
		want := enveloped(0, must(proto.Marshal(&runnerv1.StreamEventsResponse{Events: []*runnerv1.Event{{RunId: someRun}}})))
		if !bytes.HasPrefix(got, want) {
			t.Errorf("the stream is %q, want it to begin with %q", got, want)
		}
	})
}

func TestEachLargeMessageOfAnAgentNeedsRoomUntilItHasPassed(t *testing.T) {
	onRig(t, true, func(t *testing.T, r rig) {
		results := &agentloopv1.ToolResults{Results: []*agentloopv1.ToolResult{{CallId: "1", Text: strings.Repeat("a", overHalf)}}}
		large := enveloped(0, must(proto.Marshal(&agentloopv1.RunAgentRequest{Kind: &agentloopv1.RunAgentRequest_ToolResults{ToolResults: results}})))
		open := func(token string, second io.Reader) <-chan answer {
			return r.post(token, agentloopv1.AgentService_RunAgent_FullMethodName, "connect+proto", -1, io.MultiReader(bytes.NewReader(large), second))
		}
		ends := func(what string, call <-chan answer, after time.Duration, want string) {
			t.Helper()
			if got := must(io.ReadAll(r.want(what, call, http.StatusOK, after).body)); !bytes.Contains(got, []byte(want)) {
				t.Errorf("%s ended with %q, want %q", what, got, want)
			}
		}
		const wellEnded = "\x02{}"
		nothing, sender := io.Pipe()
		defer sender.Close()
		stalled := open("a", io.MultiReader(bytes.NewReader(large[:100]), nothing))
		ends("a stream beside it", open("a", bytes.NewReader(large)), 0, "too many large requests")
		ends("another run's", open("b", bytes.NewReader(large)), 0, wellEnded)
		ends("the stalled one", stalled, rpc.TimeToSend(int64(len(large)-prefixBytes)), "too slowly")
		synctest.Wait()
		ends("a stream after it", open("a", bytes.NewReader(large)), 0, wellEnded)
	})
}

func TestAToolsLargeAnswerHoldsRoomUntilItIsReadButNotWhileItWaits(t *testing.T) {
	onRig(t, false, func(t *testing.T, r rig) {
		getRunTool := func(wait bool) <-chan answer {
			call := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"get_run","arguments":{"id":%q,"wait":%t}}}`, someRun, wait)
			return r.post("a", "/mcp/v1", "json", len(call), strings.NewReader(call))
		}
		waiting := getRunTool(true)
		r.want("the unread one", getRunTool(false), http.StatusOK, 0)
		next := r.want("the next large one", getRunTool(false), http.StatusOK, rpc.StallTime)
		if size := must(io.Copy(io.Discard, next.body)); size < overHalf {
			t.Errorf("the answer has %d bytes", size)
		}
		r.want("one behind that", r.call("a", getRun, &runnerv1.GetRunRequest{Id: someRun}), http.StatusOK, 0)
		close(r.ended)
		r.want("the wait", waiting, http.StatusOK, 0)
	})
}

func TestEveryMethodThatWaitsAnswersAsGetRunDoes(t *testing.T) {
	for _, m := range rpc.Methods() {
		if !m.Public() || !m.Waits() || m.IsStreamingClient() {
			continue
		}
		fields := m.Output().Fields()
		if got := fmt.Sprintf("%d: %s = %d", fields.Len(), fields.Get(0).Name(), fields.Get(0).Number()); got != "1: run = 1" {
			t.Errorf("%s answers with %s, so awaitRun cannot stand in for it", m.Name(), got)
		}
	}
}

func TestARequestIsMeasuredAsItWillBeInMemory(t *testing.T) {
	const limit = 4 << 20
	packed := func(size int) []byte {
		var out bytes.Buffer
		w := gzip.NewWriter(&out)
		must(w.Write(make([]byte, size)))
		must(0, w.Close())
		return out.Bytes()
	}
	for name, c := range map[string]struct {
		kind, encoding string
		body           []byte
		stated         bool
		want           int64
	}{
		"a stated length":          {"json", "", make([]byte, 1<<20), true, 1 << 20},
		"a small unstated length":  {"json", "", make([]byte, 100), false, 100},
		"a large unstated length":  {"json", "", make([]byte, 1<<20), false, limit},
		"a compressed body":        {"json", "gzip", packed(1 << 20), true, 1 << 20},
		"one that unpacks too far": {"json", "gzip", packed(2 * limit), true, limit + 1},
		"an envelope":              {"grpc", "", enveloped(0, make([]byte, 1<<20)), false, 1 << 20},
		"a compressed envelope":    {"grpc-web+proto", "", enveloped(flagCompressed, packed(1<<20)), false, 1 << 20},
		"half a prefix":            {"grpc", "", []byte{0, 1}, false, 0},
	} {
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(c.body))
		r.Header = http.Header{"Content-Type": {"application/" + c.kind}, "Content-Encoding": {c.encoding}}
		if !c.stated {
			r.ContentLength = -1
		}
		if got := measure(r, limit); got != c.want {
			t.Errorf("%s measures %d, want %d", name, got, c.want)
		}
		if !bytes.Equal(must(io.ReadAll(r.Body)), c.body) {
			t.Errorf("%s was not put back", name)
		}
	}
}
