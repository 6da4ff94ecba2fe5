package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	echo     = "export default (input) => input"
	startRun = "trestle.runner.v1.RunService/StartRun"
)

func (c *client) tool(name string, args ...string) string {
	c.t.Helper()
	out, err := exec.CommandContext(bounded(c.t), name, args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("%s: %v\n%s", name, err, out)
	}
	return string(out)
}

// curl posts JSON, and returns the body with the status after it.
func (c *client) curl(method, body string) string {
	c.t.Helper()
	return c.curlAs("application/json", method, body)
}

func (c *client) curlAs(kind, method, body string) string {
	c.t.Helper()
	args := []string{"-sS", "--noproxy", "*", "-w", " %{http_code}", c.URL + "/" + method, "-d", body,
		"-H", "Authorization: Bearer " + c.Env["TRESTLE_TOKEN"], "-H", "Content-Type: " + kind}
	if c.CAFile != "" {
		args = append(args, "--cacert", c.CAFile)
	}
	return c.tool("curl", args...)
}

func (c *client) httpClient() *http.Client {
	transport := &http.Transport{}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		must(c.t, err)
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestEveryKindOfClientStartsARunAndReadsItsResult(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow := newPkg(t, "", echo)
		c.ok("deploy", flow.Dir)
		const input = `{"z":1,"a":[null,"é"]}` // Key order must survive.
		body := fmt.Sprintf(`{"workflow":%q,"inputJson":%q,"wait":true}`, flow.Slug, input)
		type answer struct {
			Run struct{ Status, OutputJSON string }
		}

		byCurl := decode[answer](t, strings.TrimSuffix(c.curl(startRun, body), " 200")).Run
		equal(t, "curl's run", byCurl.Status+byCurl.OutputJSON, "RUN_STATUS_COMPLETED"+input)

		_, address, _ := strings.Cut(c.URL, "://")
		security := "-plaintext"
		if c.CAFile != "" {
			security = "-cacert=" + c.CAFile
		}
		matches(t, c.tool("grpcurl", security, address, "list"), "trestle.runner.v1.RunService")
		byGrpcurl := c.tool("grpcurl", security, "-H", "authorization: Bearer "+c.Token, "-d", body, address, startRun)
		equal(t, "grpcurl's output", decode[answer](t, byGrpcurl).Run.OutputJSON, input)

		req := &runnerv1.StartRunRequest{Workflow: flow.Slug, InputJson: input, Wait: true}
		ctx, conn := c.api()
		byGo, err := runnerv1.NewRunServiceClient(conn).StartRun(ctx, req)
		must(t, err)
		equal(t, "the Go client's output", byGo.GetRun().GetOutputJson(), input)

		web := connect.NewRequest(req)
		web.Header().Set("Authorization", "Bearer "+c.Token)
		byWeb, err := connect.NewClient[runnerv1.StartRunRequest, runnerv1.StartRunResponse](c.httpClient(), c.URL+"/"+startRun, connect.WithGRPCWeb()).CallUnary(ctx, web)
		must(t, err)
		equal(t, "gRPC-Web's output", byWeb.Msg.GetRun().GetOutputJson(), input)
	})
}

func TestTheAPIRefusesABadRequestByName(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		flow := newPkg(t, "", echo)
		c.ok("deploy", flow.Dir)
		with := func(member string) string { return fmt.Sprintf(`{"workflow":%q,%s}`, flow.Slug, member) }
		for body, want := range map[string]string{
			`{`:                          ` 400$`,
			"\uFEFF{}":                   `syntax error.*no byte order mark.* 400$`,
			"{\"workflow\":\"\xe9\"}":    `invalid UTF-8.* 400$`,
			`{}`:                         `workflow: .* 400$`,
			`{"workflow":"nope"}`:        `no workflow .*nope.* 404$`,
			with(`"input":{}`):           `unknown field .*input.* 400$`,
			with(`"inputJson":"{a"`):     `input is not JSON.* 400$`,
			with(`"environment":"mars"`): `mars.* 404$`,
			with(`"modelScript":"[]"`):   `script must be an object.* 400$`,
		} {
			matches(t, c.curl(startRun, body), want)
		}
		matches(t, c.curl("trestle.runner.v1.RunService/StreamEvents", "{}"), `StreamEvents is a stream.*grpcurl.* 400$`)
		matches(t, c.curlAs("text/plain", startRun, "{}"), `add the header .Content-Type: application/json.* 400$`)
		matches(t, c.with("TRESTLE_TOKEN", "").curl(startRun, with(`"wait":true`)), `has no token.* 401$`)
		c.ok("workflows", "disable", flow.Slug)
		matches(t, c.curl(startRun, with(`"wait":true`)), `is disabled.* 409$`)
		equal(t, "runs", c.ok("runs", "--workflow", flow.Slug, "--json"), "[]")
	})
}

func TestARequestIDStartsOneRun(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow, id := newPkg(t, "", echo), unique("request")
		c.ok("deploy", flow.Dir)
		ctx, conn := c.api()
		start := func(input string) (string, error) {
			resp, err := runnerv1.NewRunServiceClient(conn).StartRun(ctx, &runnerv1.StartRunRequest{Workflow: flow.Slug, InputJson: input, RequestId: id})
			return resp.GetRun().GetId(), err
		}
		ids := make([]string, 8)
		var racing sync.WaitGroup
		for i := range ids {
			racing.Go(func() { ids[i], _ = start("1") })
		}
		racing.Wait()
		runs := decode[[]run](t, c.ok("runs", "--workflow", flow.Slug, "--json"))
		equal(t, "runs", len(runs), 1)
		equal(t, "the racers' runs", strings.Join(ids, ""), strings.Repeat(runs[0].ID, len(ids)))

		if _, err := start("2"); !fault.Is(err, fault.Conflict) {
			t.Errorf("the same ID with another input: %v", err)
		}
		c.ok("workflows", "disable", flow.Slug)
		again, err := start("1")
		must(t, err)
		equal(t, "a repeat after the workflow was disabled", again, runs[0].ID)
	})
}

func TestAStreamResumesAfterAnyCursor(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		r := c.run(newPkg(t, "", `import { phase } from "@trestle/sdk"; export default () => { phase("a"); console.log("b"); return 1; }`).Dir)
		all := c.events(r.ID)
		for i, e := range all {
			equal(t, "cursor", e.GetCursor(), int64(i+1))
			rest := c.read(&runnerv1.StreamEventsRequest{RunId: r.ID, Channels: allChannels, AfterCursor: e.GetCursor(), Follow: true})
			equal(t, "the rest", kinds(rest), kinds(all[i+1:]))
		}
		equal(t, "the default channels", kinds(c.read(&runnerv1.StreamEventsRequest{RunId: r.ID})), "queued pending running phase output completed")
		equal(t, "the log channel", kinds(c.events(r.ID, runnerv1.Channel_CHANNEL_LOG)), "program_output")
		matches(t, c.ok("runs", r.ID, "--json-stream", "--stream", "log"), `^\{"runId":.*"kind":"program_output","programOutput":\{"stream":"stdout","text":"b"\}\}$`)
	})
}

func TestALargeInputComesBackWhole(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		input := `"` + strings.Repeat("0123456789", 2<<20) + `"`
		out := c.spawn(input, "run", newPkg(t, "", echo).Dir, "--input", "-").wait()
		if out.Stdout != input+"\n" {
			t.Errorf("got %d bytes back of %d:\n%s", len(out.Stdout), len(input), out.Stderr)
		}
		matches(t, c.spawn(input+strings.Repeat(" ", 6<<20), "run", "any", "--input", "-").wait().Stderr, "over the limit")
	})
}

func TestLimitsOnRatesAndQueuesRefuseClearly(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_MAX_QUEUED_RUNS": "1", "TRESTLE_RATE_LIMIT": "20"})
	flow := newPkg(t, `"runs_on": {"kind": "self-hosted"}`, echo)
	c.start(flow.Dir)
	eventually(t, "the queue is full", func() bool {
		return strings.Contains(c.try("run", flow.Slug, "--no-wait").Stderr, "raise --max-queued-runs")
	})
	ctx, conn := c.api()
	for ctx.Err() == nil {
		if _, err := runnerv1.NewRunServiceClient(conn).ListRuns(ctx, &runnerv1.ListRunsRequest{}); err != nil {
			matches(t, fault.From(err).Code+err.Error(), "^RATE_LIMIT.*--rate-limit")
			return
		}
	}
	t.Error("no call was refused")
}
