package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// slowRunner has three pages of workflows, whose runs never end. It is away for the first call of StartRun.
type slowRunner struct {
	runnerv1.UnimplementedRunServiceServer
	runnerv1.UnimplementedStartableServiceServer
	requestIDs []string
}

func (*slowRunner) ListStartable(_ context.Context, req *runnerv1.ListStartableRequest) (*runnerv1.ListStartableResponse, error) {
	slug := req.GetPageToken() + "w"
	page := &runnerv1.ListStartableResponse{Workflows: []*runnerv1.Startable{{Slug: slug}}}
	if len(slug) < 3 {
		page.NextPageToken = slug
	}
	return page, nil
}

func (s *slowRunner) StartRun(_ context.Context, req *runnerv1.StartRunRequest) (*runnerv1.StartRunResponse, error) {
	if s.requestIDs = append(s.requestIDs, req.GetRequestId()); len(s.requestIDs) == 1 {
		return nil, fault.New(fault.Unavailable, "it restarts")
	}
	return &runnerv1.StartRunResponse{Run: &runnerv1.Run{Id: someRun, Status: runnerv1.RunStatus_RUN_STATUS_QUEUED}}, nil
}

// GetRun never answers, which is the worst that a call may meet.
func (*slowRunner) GetRun(ctx context.Context, _ *runnerv1.GetRunRequest) (*runnerv1.GetRunResponse, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (r rig) callTool(meta string) string {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"w","_meta":{%s}}}`, meta)
	return string(must(io.ReadAll((<-r.post("a", "/mcp/v1/workflows", "json", len(body), strings.NewReader(body))).body)))
}

func TestAToolGivesItsRunsIDWithinAMinute(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		for meta, notifications := range map[string]int{``: 0, `"progressToken":7`: 11} {
			runner := new(slowRunner)
			onRigWith(t, http2, runner, func(t *testing.T, r rig) {
				began := time.Now()
				answer := r.callTool(meta)
				if took := time.Since(began); took < toolWait || took >= time.Minute {
					t.Errorf("it took %s", took)
				}
				if want := `"structuredContent":{"runId":"` + someRun + `","status":"queued","next"`; !strings.Contains(answer, want) {
					t.Errorf("the answer is %s", answer)
				}
				if got := len(regexp.MustCompile(`notifications/progress.*Run `+someRun).FindAllString(answer, -1)); got != notifications {
					t.Errorf("with {%s} it sent %d notifications", meta, got)
				}
				if ids := runner.requestIDs; len(ids) != 2 || ids[0] == "" || ids[0] != ids[1] {
					t.Errorf("the run was started with the request IDs %q", ids)
				}
			})
		}
	}
}

func TestAGatewayThatStopsGivesTheRunsID(t *testing.T) {
	onRigWith(t, false, new(slowRunner), func(t *testing.T, r rig) {
		began := time.Now()
		time.AfterFunc(time.Second, r.gateway.drain)
		if answer := r.callTool(""); !strings.Contains(answer, someRun) || time.Since(began) > 10*time.Second {
			t.Errorf("after %s the answer is %s", time.Since(began), answer)
		}
	})
}

type withToken struct{ http.RoundTripper }

func (w withToken) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer a")
	return w.RoundTripper.RoundTrip(r)
}

func TestAClientGetsEveryPageOfTools(t *testing.T) {
	onRigWith(t, false, new(slowRunner), func(t *testing.T, r rig) {
		session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{
			Endpoint: "http://127.0.0.1/mcp/v1/workflows?wait=0", HTTPClient: &http.Client{Transport: withToken{r.client.Transport}},
		}, nil))
		defer session.Close()
		var names []string
		for tool, err := range session.Tools(t.Context(), nil) {
			names = append(names, must(tool, err).Name)
		}
		if fmt.Sprint(names) != "[get_run_result w ww www]" {
			t.Errorf("the tools are %v", names)
		}
		if result := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "w"})); !strings.Contains(fmt.Sprint(result.StructuredContent), someRun) {
			t.Errorf("the result is %v", result)
		}
	})
}

func TestAClientTokenMayNotUseMCP(t *testing.T) {
	onRig(t, false, func(t *testing.T, r rig) {
		for _, path := range []string{"/mcp/v1", "/mcp/v1/workflows"} {
			if got := <-r.post(access.ClientTokenPrefix+"a", path, "json", 2, strings.NewReader("{}")); got.status != http.StatusForbidden {
				t.Errorf("%s gives %d", path, got.status)
			}
		}
	})
}

func TestAnAddressWithAWrongOptionIsRefused(t *testing.T) {
	for _, query := range []string{"env=a", "wait=-1", "wait=3601", "wait=1&wait=2", "workflows=", "workflows=a,b_c", "a=%zz", "workflows=a" + strings.Repeat(",a", 200)} {
		if _, err := parseToolOptions(query); !fault.Is(err, fault.Validation) {
			t.Errorf("%.40s: %v", query, err)
		}
	}
}
