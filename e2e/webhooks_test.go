package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	formType = "application/x-www-form-urlencoded"
	// longID is more than a JavaScript number holds.
	longID = `{"id":7391054826631904257}`
)

func TestEachSenderGetsTheAnswerThatItExpects(t *testing.T) {
	t.Parallel()
	c, name := sharedDev(t), unique("sender")
	const secret = "the-vendors-own"
	var triggers []string
	for _, preset := range []string{"github", "slack", "linear", "stripe", "pagerduty"} {
		c.ok("webhooks", "create", name+preset, "--preset", preset, "--secret", secret)
		triggers = append(triggers, `{"kind": "webhook", "name": "`+name+preset+`"}`)
	}
	// The deliveries below show that these leave the secrets as they are.
	matches(t, c.fails("webhooks", "rotate", name+"slack"), "makes its own secret", "--secret")
	for _, empty := range []string{"", "-"} {
		matches(t, c.fails("webhooks", "rotate", name+"github", "--secret", empty), "--secret is empty")
	}
	matches(t, c.fails("webhooks", "rotate", name+"github", "--secret", "        "), "only spaces")
	flow := newPkg(t, `"triggers": [`+strings.Join(triggers, ",")+`]`, echo)
	c.ok("deploy", flow.Dir)
	send := func(preset, kind, body string, more ...string) string {
		now := fmt.Sprint(time.Now().Unix())
		sign := func(prefix string) string { return hex.EncodeToString(hmacOf([]byte(secret), prefix+body)) }
		proof := map[string][]string{
			"github":    {"X-Hub-Signature-256", "sha256=" + sign("")},
			"slack":     {"X-Slack-Signature", "v0=" + sign("v0:"+now+":"), "X-Slack-Request-Timestamp", now},
			"linear":    {"Linear-Signature", sign("")},
			"stripe":    {"Stripe-Signature", "t=" + now + ",v1=" + sign(now+".")},
			"pagerduty": {"X-PagerDuty-Signature", "v1=" + sign("")},
		}[preset]
		return c.deliver("/hooks/"+name+preset, body, append(append(proof, "Content-Type", kind), more...)...)
	}
	const json, none = "application/json", `{"runs":[]} 200`
	equal(t, "GitHub's ping", send("github", formType, "payload=%7B%7D", "X-GitHub-Event", "ping"), none)
	equal(t, "Stripe's ping", send("stripe", json, `{"id":"evt_1","type":"v2.core.event_destination.ping"}`), none)
	equal(t, "PagerDuty's ping", send("pagerduty", json, `{"event":{"id":"1","event_type":"pagey.ping"}}`), none)
	equal(t, "Slack's check of the URL", send("slack", json, `{"type":"url_verification","challenge":"c"}`), `{"challenge":"c"} 200`)
	equal(t, "Slack's check of the certificate", send("slack", formType, "token=t&ssl_check=1"), " 200")
	equal(t, "runs after the checks", len(c.runsOf(flow.Slug)), 0)

	for i, sent := range []struct{ preset, kind, body, answer, input string }{
		{"github", formType, "payload=" + url.QueryEscape(`{"ref":"a b"}`), `"id":.* 202$`, `{"ref":"a b"}`},
		{"slack", formType, "payload=" + url.QueryEscape(`{"type":"block_actions"}`), `^ 200$`, `{"type":"block_actions"}`},
		{"slack", formType, "command=%2Fship", `^ 200$`, `{"command":"/ship"}`},
		{"slack", json, `{"text":"&ssl_check=1&"}`, `^ 200$`, `{"text":"&ssl_check=1&"}`},
		{"linear", json, `{"action":"create"}`, `"id":.* 200$`, `{"action":"create"}`},
	} {
		matches(t, send(sent.preset, sent.kind, sent.body), sent.answer)
		equal(t, "the input from "+sent.preset, string(c.nthRun(flow.Slug, i+1).Output), sent.input)
	}
}

func TestAProgramReachesAnyBodyAsItWasSent(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		name := unique("raw")
		secret := c.ok("webhooks", "create", name)
		flow := newPkg(t, onHook(name), `export default (input, { trigger: { request } }) => {
			if (input?.old) throw new Error(["rawBody" in request, "rawBytes" in request].join());
			if (input === "fail") throw new Error(request.rawBody);
			return [input, request.rawBody, Buffer.from(request.rawBytes).toString("hex"), Object.keys(request).length];
		}`)
		c.ok("deploy", flow.Dir)
		n := 0
		deliver := func(kind, body string) run {
			matches(t, c.deliver("/hooks/"+name, body, "Authorization", "Bearer "+secret, "Content-Type", kind), " 202$")
			n++
			return c.nthRun(flow.Slug, n)
		}
		for _, sent := range []struct {
			kind, body string
			input      any
		}{
			{"application/xml", "<order/>", "<order/>"},
			{"text/plain", "é\r\n", "é\r\n"},
			{"image/png", "\x89PNG\x00", nil},
			{"application/json", " true\n", true},
			{"application/json", "", nil},
		} {
			want := []any{sent.input, strings.ToValidUTF8(sent.body, "\uFFFD"), hex.EncodeToString([]byte(sent.body)), 4}
			equal(t, sent.kind, fmt.Sprint(decode[[]any](t, string(deliver(sent.kind, sent.body).Output))), fmt.Sprint(want))
		}
		r := deliver("application/json", longID)
		equal(t, "the raw JSON", decode[[]any](t, string(r.Output))[1], any(longID))
		matches(t, c.ok("runs", r.ID, "--json"), `"id": *7391054826631904257`)

		c.try("runs", "retry", deliver("text/plain", "fail").ID)
		equal(t, "the body that a retry has", c.nthRun(flow.Slug, n+1).Error.Message, "fail")
		n++

		old := deliver(formType, "old=1").ID
		c.rewrite(t, "runner", `DELETE FROM runner_payloads WHERE kind = 'request_body' AND run_id = '`+old+`'`)
		c.try("runs", "retry", old)
		equal(t, "whether a run with no stored body has one", c.nthRun(flow.Slug, n+1).Error.Message, "false,false")
	})
}

func TestALongIDIsReadFromTheRawBody(t *testing.T) {
	t.Parallel()
	c, name := sharedDev(t), unique("long")
	secret := c.ok("webhooks", "create", name, "--preset", "github")
	page, err := os.ReadFile("../docs/webhooks.md")
	must(t, err)
	_, source, _ := strings.Cut(string(page), "```ts\n")
	source, _, _ = strings.Cut(source, "```")
	documented := newPkg(t, onHook(name), source)
	declarative := newPkg(t, onHook(name), `import { Chain, tool } from "@trestle/sdk/define";
		export default Chain({ id: "raw", steps: [tool({ name: "read", input: {}, run: (_, ctx) => ctx.trigger.request.rawBody })] });`)
	c.ok("deploy", documented.Dir)
	c.ok("deploy", declarative.Dir)
	for i, body := range []string{longID, "payload=" + url.QueryEscape(longID)} {
		signature := "sha256=" + hex.EncodeToString(hmacOf([]byte(secret), body))
		matches(t, c.deliver("/hooks/"+name, body, "Content-Type", formType, "X-Hub-Signature-256", signature), " 202$")
		equal(t, "the manual's example", string(c.nthRun(documented.Slug, i+1).Output), `"7391054826631904257"`)
		equal(t, "a tool's raw body", decode[string](t, string(c.nthRun(declarative.Slug, i+1).Output)), body)
	}
}

func TestAWebhookTakesOnlyPOST(t *testing.T) {
	t.Parallel()
	c, name := sharedDev(t), unique("get")
	c.ok("webhooks", "create", name)
	for _, path := range []string{name, "nowhere", "default/" + name} {
		req, err := http.NewRequestWithContext(bounded(t), http.MethodGet, c.URL+"/hooks/"+path, nil)
		must(t, err)
		resp, err := c.httpClient().Do(req)
		must(t, err)
		body, err := io.ReadAll(resp.Body)
		must(t, err)
		must(t, resp.Body.Close())
		matches(t, fmt.Sprintf("%d %s %s", resp.StatusCode, resp.Header.Get("Allow"), body), "^405 POST .*takes only POST.*give this address")
	}
}

// upload is an HTTP/1 request whose body the test sends itself, or holds back.
type upload struct {
	net.Conn
	t *testing.T
}

func (c *client) beginUpload(path string, size int, headers ...string) upload {
	c.t.Helper()
	conn, err := new(net.Dialer).DialContext(bounded(c.t), "tcp", strings.TrimPrefix(c.URL, "http://"))
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	must(c.t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	headers = append(headers, "Host: trestle", "Content-Type: application/json", fmt.Sprint("Content-Length: ", size))
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\n%s\r\n\r\n", path, strings.Join(headers, "\r\n"))
	must(c.t, err)
	return upload{conn, c.t}
}

func (u upload) send(size int) upload {
	u.t.Helper()
	_, err := u.Write(make([]byte, size))
	must(u.t, err)
	return u
}

// answer returns the body with the status after it.
func (u upload) answer() string {
	u.t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(u), nil)
	must(u.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(u.t, err)
	return fmt.Sprint(string(body), " ", resp.StatusCode)
}

func TestAHopelessDeliveryIsRefusedBeforeItsBodyIsSent(t *testing.T) {
	t.Parallel()
	c, plain, signed := sharedDev(t), unique("plain"), unique("signed")
	c.ok("webhooks", "create", plain)
	c.ok("webhooks", "create", signed, "--preset", "slack")
	for _, sent := range [][]string{
		{"/hooks/nowhere"},
		{"/hooks/nobody/" + plain},
		{"/hooks/" + plain, "Authorization: Bearer made-up"},
		{"/hooks/" + signed},
		{"/hooks/" + signed, "X-Slack-Signature: v0=" + strings.Repeat("0", 64), "X-Slack-Request-Timestamp: 1"},
	} {
		matches(t, c.beginUpload(sent[0], 25<<20, sent[1:]...).answer(), "could not be verified.* 401$")
	}
	// A client that listens only once it has sent everything hears why, too.
	matches(t, c.beginUpload("/hooks/nowhere", 25<<20).send(25<<20).answer(), " 401$")
}

func TestLargeDeliveriesInFlightAreBounded(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, nil)
	const size = 25 << 20
	forged := []string{"X-Trestle-Signature", "sha256=" + strings.Repeat("0", 64)}
	begin := func(name string) upload { return c.beginUpload("/hooks/"+name, size, strings.Join(forged, ": ")) }
	for _, name := range []string{"a", "b", "c", "d"} {
		c.ok("webhooks", "create", name, "--preset", "signature")
	}
	// Over HTTP/2 a delivery that finds no room is refused at once.
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	status := func(name string, size int) int {
		req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, c.URL+"/hooks/"+name, bytes.NewReader(make([]byte, size)))
		must(t, err)
		req.Header.Set(forged[0], forged[1])
		resp, err := transport.RoundTrip(req)
		must(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}

	// No socket's buffers hold this much, so the gateway is reading once it is sent.
	first := begin("a").send(size - 1)
	equal(t, "past an endpoint's share", status("a", 8<<20), http.StatusTooManyRequests)
	equal(t, "another endpoint", status("b", 8<<20), http.StatusUnauthorized)
	begin("b").send(size - 1)
	begin("c").send(size - 1)
	equal(t, "past the total", status("d", size), http.StatusTooManyRequests)
	equal(t, "a small delivery", status("a", 1000), http.StatusUnauthorized)

	waiting := begin("a").send(65 << 10)
	matches(t, first.send(1).answer(), " 401$")
	matches(t, waiting.send(size-65<<10).answer(), " 401$")
}

func TestARequestThatIsTooLargeIsNotToldToRetry(t *testing.T) {
	t.Parallel()
	c, name := sharedDev(t), unique("large")
	const size, listRuns = 70 << 20, "/trestle.runner.v1.RunService/ListRuns"
	bearer, hookBearer := "Bearer "+c.Token, "Bearer "+c.ok("webhooks", "create", name)
	matches(t, c.beginUpload("/"+startRun, size, "Authorization: "+bearer).send(size).answer(), "over the limit.* 400$")
	for _, path := range []string{listRuns, "/mcp/v1", "/hooks/" + name, "/grpc.health.v1.Health/Check"} {
		matches(t, c.beginUpload(path, size, "Authorization: "+bearer).answer(), " is over .* 400$")
	}

	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, err := zip.Write(make([]byte, 5<<20))
	must(t, err)
	must(t, zip.Close())
	matches(t, c.deliver(listRuns, packed.String(), "Authorization", bearer, "Content-Type", "application/json", "Content-Encoding", "gzip"),
		"over the limit.* 400$")

	for path, token := range map[string]string{listRuns: bearer, "/mcp/v1": bearer, "/hooks/" + name: hookBearer} {
		unknownLength := io.MultiReader(bytes.NewReader(make([]byte, 26<<20)))
		req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, c.URL+path, unknownLength)
		must(t, err)
		req.Header = http.Header{"Authorization": {token}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		resp, err := c.httpClient().Do(req)
		must(t, err)
		must(t, resp.Body.Close())
		equal(t, "a body of unknown length at "+path, resp.StatusCode, http.StatusBadRequest)
	}

	ctx, conn := c.api()
	_, err = runnerv1.NewRunServiceClient(conn).ListRuns(ctx, &runnerv1.ListRunsRequest{Workflow: strings.Repeat("x", 5<<20)})
	equal(t, fmt.Sprintf("over gRPC (%v)", err), fault.From(err).Hint, "send less, or a link to the data")
}
