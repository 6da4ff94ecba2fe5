package e2e

import (
	"io"
	"net/http"
	"testing"
)

func TestAStrangerIsRefusedBeforeALargeRequestIsRead(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		endless, writer := io.Pipe()
		defer writer.Close()
		req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, c.URL+"/"+startRun, endless)
		must(t, err)
		req.ContentLength = 60 << 20
		req.Header.Set("Authorization", "Bearer made-up")
		req.Header.Set("Content-Type", "application/json")
		resp, err := c.httpClient().Do(req)
		must(t, err)
		defer resp.Body.Close()
		equal(t, "status", resp.StatusCode, http.StatusUnauthorized)
	})
}

func TestCurlWithNoContentTypeIsToldWhatToAdd(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	matches(t, c.tool("curl", "-sS", "--noproxy", "*", "-w", " %{http_code}", "-H", "Authorization: Bearer "+c.Token, "-d", "{}", c.URL+"/"+startRun),
		"Content-Type: application/json.* 400$")
}

func TestTheRateLimitSlowsASelfHostedRunAndDoesNotFailIt(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_RATE_LIMIT": "10"})
	worker := c.with("TRESTLE_TOKEN", c.ok("workers", "token")).spawn("", "worker", "--pool", "lab", "--once", "--work-dir", t.TempDir())
	flow := newPkg(t, inPool("lab"), `import { step } from "@trestle/sdk";
		export default async () => { for (let i = 0; i < 20; i++) await step("s" + i, () => i); return "done"; }`)
	equal(t, "output", c.output(flow.Dir), `"done"`)
	matches(t, worker.wait().Stderr, "online, and waiting for runs")
}
