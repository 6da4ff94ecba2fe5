package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func TestClientsThatStopReadingHoldUpNobody(t *testing.T) {
	// More than a service has connections to its database.
	const stalled, lines = 6, 3000
	t.Parallel()
	c, stop := own(t, startDev, nil), newCheckpoint(t)
	// Each is far more than the buffers on its way hold.
	id := c.start(publisher(t, "", fmt.Sprintf(`console.log("ready"); await fetch(%q);
		for (let i = 0; i < %d; i++) console.log("x".repeat(8000));
		return artifacts.write("big", "a/b", new Uint8Array(40 << 20));`, stop.URL, lines)).Dir)
	conn, err := rpc.DialGateway(c.URL, c.CAFile, grpc.WithStaticStreamWindowSize(64<<10))
	must(t, err)
	defer conn.Close()
	ctx, runs := rpc.WithToken(bounded(t), c.Token), runnerv1.NewRunServiceClient(conn)
	var stream runnerv1.RunService_StreamEventsClient
	var batch *runnerv1.StreamEventsResponse
	for range stalled {
		stream, err = runs.StreamEvents(ctx, &runnerv1.StreamEventsRequest{RunId: id, Channels: allChannels, Follow: true})
		must(t, err)
		batch, err = stream.Recv()
		must(t, err)
	}
	stop.Open()
	ended, err := runs.GetRun(ctx, &runnerv1.GetRunRequest{Id: id, Wait: true})
	must(t, err)
	link := decode[artifactRef](t, ended.GetRun().GetOutputJson()).URL
	var download io.Reader
	for range stalled {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
		must(t, err)
		resp, err := c.httpClient().Do(req)
		must(t, err)
		defer resp.Body.Close()
		download = resp.Body
	}

	other := c.output(publisher(t, "", `return artifacts.write("small", "text/plain", "through")`).Dir)
	equal(t, "another run's artifact", c.follow(decode[artifactRef](t, other).URL).Body, "through")

	// Those who read on have missed nothing.
	size, err := io.Copy(io.Discard, download)
	must(t, err)
	equal(t, "bytes downloaded", size, 40<<20)
	var events []*runnerv1.Event
	for ; err == nil; batch, err = stream.Recv() {
		events = append(events, batch.GetEvents()...)
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	equal(t, "lines", (&played{events: events}).count("program_output"), 1+lines)
	equal(t, "the last cursor", events[len(events)-1].GetCursor(), int64(len(events)))
}

// peakMiB is the most memory that a process has had.
func peakMiB(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	must(t, err)
	return kib >> 10
}

func TestAProgramThatFloodsItsLogHarmsNobody(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"GOGC": ""}) // Memory is judged at the default.
	before := peakMiB(t, c.Dev.PID())

	// No line ends here, so the limit on lines never helps.
	p := c.play(t, job{body: `const { execSync } = await import("node:child_process"), piece = "x".repeat(1 << 20);
		for (let i = 0; i < 256; i++) process.stdout.write(piece);
		execSync("head -c 268435456 /dev/zero | tr '\\0' y", { stdio: "inherit" });
		return process.resourceUsage().maxRSS < 200 << 10;`}).returned("true")
	equal(t, "bytes of the log", len(p.log()), 2*(8<<10+1))

	p = c.play(t, job{body: `(await import("node:child_process")).spawn("yes", { stdio: "inherit" }); for (;;) console.error("more");`, meanwhile: func(id string) {
		eventually(t, "the log is full", func() bool {
			return strings.Contains((&played{events: c.events(id, runnerv1.Channel_CHANNEL_LIFECYCLE)}).notices(), "10,000 lines")
		})
		equal(t, "a run beside it", c.output(newPkg(t, "", echo).Dir, "--input", "1"), "1")
		c.ok("cancel", id)
	}})
	equal(t, "statuses", p.lifecycle(), "queued pending running cancelling cancelled")
	equal(t, "lines", p.count("program_output"), 10_000)
	if grown := peakMiB(t, c.Dev.PID()) - before; grown > 128 {
		t.Errorf("the server's memory grew by %d MiB", grown)
	}
}

// tooMany repeats a request until it is refused with 429, which must say when to retry.
func (c *client) tooMany(method, path, token, body, says string) {
	c.t.Helper()
	web := c.httpClient()
	// Well over the tests' rate limit, and slow enough to queue few runs.
	for ctx := bounded(c.t); ; time.Sleep(10 * time.Millisecond) {
		req, err := http.NewRequestWithContext(ctx, method, c.URL+path, strings.NewReader(body))
		must(c.t, err)
		req.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
		resp, err := web.Do(req)
		must(c.t, err)
		answer, err := io.ReadAll(resp.Body)
		must(c.t, errors.Join(err, resp.Body.Close()))
		if resp.StatusCode == http.StatusTooManyRequests && strings.Contains(string(answer), says) {
			equal(c.t, "Retry-After of "+path, fmt.Sprint(resp.Header.Values("Retry-After")), "[1]")
			return
		}
	}
}

func TestPastItsRateLimitTheGatewaySaysWhenToRetry(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_RATE_LIMIT": "2"})
	for _, route := range [][3]string{
		{"POST", "/trestle.runner.v1.RunService/ListRuns", "{}"}, {"POST", "/mcp/v1", "{}"}, {"POST", "/hooks/any", "{}"},
		{"POST", "/sign-in", fmt.Sprintf(`{"key": %q}`, c.Token)}, {"GET", "/artifacts/a?expires=1&signature=s"}, {"GET", "/.well-known/jwks.json"},
	} {
		c.tooMany(route[0], route[1], c.Token, route[2], "second")
	}
}

func TestPastItsQueueLimitTheGatewaySaysWhenToRetry(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_MAX_QUEUED_RUNS": "1", "TRESTLE_POLL_INTERVAL": "20ms"})
	flow := newPkg(t, onHook("full")+", "+inPool("empty"), echo)
	c.ok("deploy", flow.Dir)
	c.tooMany("POST", "/hooks/full", c.ok("webhooks", "create", "full"), "{}", "--max-queued-runs")
	// No worker takes these runs, so a call that was held for its turn would never return.
	c.tooMany("POST", "/"+startRun, c.Token, fmt.Sprintf(`{"workflow": %q, "wait": true}`, flow.Slug), "--max-queued-runs")

	ctx, conn := c.api()
	runs := runnerv1.NewRunServiceClient(conn)
	var trailer metadata.MD
	_, err := runs.StartRun(ctx, &runnerv1.StartRunRequest{Workflow: flow.Slug}, grpc.Trailer(&trailer))
	equal(t, "over gRPC", fmt.Sprint(fault.Is(err, fault.RateLimit), trailer.Get("retry-after")), "true [1]")

	queued, err := runs.ListRuns(ctx, &runnerv1.ListRunsRequest{PageSize: 1000})
	must(t, err)
	for _, r := range queued.GetRuns() {
		_, err := runs.CancelRun(ctx, &runnerv1.CancelRunRequest{Id: r.GetId()})
		must(t, err)
	}
	eventually(t, "a retry is accepted", func() bool { return c.try("run", flow.Slug, "--no-wait").Code == 0 })
}
