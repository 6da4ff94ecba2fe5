package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// restartedRun is a run that waits at the question "go" while its server restarts.
type restartedRun struct {
	name, id string
	// before checks it as it waits, if set, and after takes it to its end.
	before, after func(t *testing.T, c *client)
}

// The runs share one server and one restart, as each of those costs seconds.
func TestRealClientsAcrossARestart(t *testing.T) {
	t.Parallel()
	c := own(t, startDev, map[string]string{"TRESTLE_WARM_PROCESSES": "2"})
	runs := startUnrecordedEffects(t, c)
	for _, name := range slices.Sorted(maps.Keys(clientsSee)) {
		runs = append(runs, startClient(t, c, name))
	}
	runs = slices.DeleteFunc(runs, func(r restartedRun) bool {
		return !t.Run("before/"+r.name, func(t *testing.T) {
			c := c.client(t)
			c.awaitGate(r.id, "go")
			if r.before != nil {
				r.before(t, c)
			}
		})
	})
	must(t, c.Dev.Stop())
	must(t, c.Dev.Start())
	for _, r := range runs {
		t.Run("after/"+r.name, func(t *testing.T) { r.after(t, c.client(t)) })
	}
}

// clientsSee is what each case of each program in testdata/clients gives in plain Node.
var clientsSee = map[string]map[string]string{
	"fetch": {
		"post":                        "POST(hello)",
		"request":                     "PUT(a=b+c), PUT(a=b+c)",
		"streamed upload":             "POST(in parts)",
		"headers":                     "201 Created a=1,b=2",
		"no content":                  "204 null",
		"redirect":                    "true /echo/kept POST(again)",
		"redirect to a GET":           "GET()",
		"manual redirect":             "/echo/manual",
		"gzip":                        "unpacked",
		"multipart":                   "title=Report;file=contents;",
		"error":                       "TypeError: fetch failed (UND_ERR_SOCKET)",
		"broken body":                 "TypeError: terminated (UND_ERR_SOCKET)",
		"abort":                       "AbortError",
		"abort in the body":           "AbortError",
		"timeout":                     "TimeoutError",
		"timeout that is not reached": "GET()",
		"relay":                       letters,
		"unread body":                 "200",
		"stream":                      "first|second",
		"all":                         "quick,held",
		"race":                        "quick",
	},
	"http": {
		"post":                         "POST(in parts)",
		"piped":                        "POST(from a stream)",
		"continue":                     "POST(invited)",
		"https":                        "POST(private)",
		"untrusted certificate":        "DEPTH_ZERO_SELF_SIGNED_CERT",
		"relay":                        letters,
		"repeated header and trailers": "a,b",
		"own agent":                    "POST(a),POST(b)",
		"headers":                      "1.1 404 Not Found a=1,b=2 true true",
		"gzip":                         "unpacked",
		"error":                        "ECONNRESET: socket hang up",
		"broken body":                  "ECONNRESET: aborted",
		"abort":                        "ABORT_ERR",
		"timeout":                      "too slow",
		"stream":                       "first|second",
		"all":                          "quick,held",
		"race":                         "quick",
	},
	"axios": {
		"post":                        `POST({"amount":5})`,
		"redirect":                    "/echo/kept POST(again)",
		"gzip":                        "unpacked",
		"multipart":                   "title=Report;file=contents;",
		"multipart by form-data":      "title=Report;file=contents;",
		"status":                      "ERR_BAD_REQUEST 422",
		"error":                       "ECONNRESET: socket hang up",
		"abort":                       "ERR_CANCELED",
		"timeout":                     "ECONNABORTED: timeout of 200ms exceeded",
		"timeout that is not reached": "GET()",
		"stream":                      "first|second",
		"all":                         "quick,held",
		"race":                        "quick",
	},
	"octokit": {
		"create":   "201 Broken",
		"pages":    "first page,last page",
		"redirect": "GET()",
		"status":   "HttpError 404",
	},
	"aws": {
		"put and get":       "size-5 hello",
		"large put and get": "size-3000000 true",
		"error":             "NoSuchKey 404",
		"retry":             "2 attempts",
		"targets":           "DescribeTable DeleteTable",
	},
	"openai": {
		"stream":              "first|second",
		"stream that is left": "first",
		"retry":               "first|second",
		"timeout":             "Request timed out.",
		"status":              "true 401",
	},
}

func startClient(t *testing.T, c *client, name string) restartedRun {
	service := newOutsideService(t)
	secure := httptest.NewUnstartedServer(service)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0) // One case refuses its certificate.
	secure.StartTLS()
	t.Cleanup(secure.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
	id := startWith(c, clientPackage(t, name, "").Dir, map[string]string{"url": service.URL, "secureUrl": secure.URL, "ca": string(ca)})

	return restartedRun{name: name, id: id, after: func(t *testing.T, c *client) {
		output := decode[struct {
			First, Again map[string]string
			Attempt      int
		}](t, goOn(c, id))
		equal(t, "the attempt", output.Attempt, 2)
		equal(t, "the number of cases", len(output.First), len(clientsSee[name]))
		for what, want := range clientsSee[name] {
			equal(t, what+", the first time", output.First[what], want)
			equal(t, what+", after the restart", output.Again[what], want)
		}
		for request, got := range service.seen() {
			want := 1
			if strings.Contains(request, " /flaky/") {
				want = 2 // The client's own retry.
			}
			equal(t, "the count of "+request, got, want)
		}
		equal(t, "notices of effects that are not recorded", noticesOf(c, id, "NOT_RECORDED"), "")
	}}
}

func clientSource(t *testing.T, name string) string {
	source, err := os.ReadFile(filepath.Join("testdata/clients", name+".js"))
	must(t, err)
	return string(source)
}

// clientPackage makes a package of a program in testdata/clients, with the SDK's development dependencies.
func clientPackage(t *testing.T, name, fields string) pkg {
	p := newPkg(t, fields, clientSource(t, name), "src/cases.js", clientSource(t, "cases"))
	must(t, os.Symlink(sdkModules(t), filepath.Join(p.Dir, "node_modules")))
	return p
}

func startWith(c *client, what string, input map[string]string) string {
	c.t.Helper()
	text, err := json.Marshal(input)
	must(c.t, err)
	return c.start(what, "--input", string(text))
}

// goOn answers the question "go", and returns the output of the run, which must ask nothing else.
func goOn(c *client, id string) string {
	c.t.Helper()
	c.awaitGate(id, "go")
	c.ok("respond", id, "go", "--value", "yes")
	c.awaitEndUnasked(id)
	r := c.await(id)
	if r.Status != "completed" {
		c.t.Fatalf("the run is %s: %+v", r.Status, r.Error)
	}
	return string(r.Output)
}

// noticesOf returns the texts of a run's notices that have the code, one on each line.
func noticesOf(c *client, id, code string) (texts string) {
	for _, e := range c.events(id) {
		if notice := e.GetNotice(); notice.GetCode() == code {
			texts += notice.GetText() + "\n"
		}
	}
	return texts
}

// awaitEndUnasked fails at once if the run asks a question, where await would wait in vain.
func (c *client) awaitEndUnasked(id string) {
	c.t.Helper()
	c.poll("the run has ended", func(ctx context.Context, conn *grpc.ClientConn) (bool, error) {
		open, err := runnerv1.NewGateServiceClient(conn).ListGates(ctx, &runnerv1.ListGatesRequest{RunId: id})
		if err != nil {
			return false, err
		}
		if len(open.GetGates()) > 0 {
			return false, fmt.Errorf("the run asks: %s", open.GetGates()[0].GetPrompt())
		}
		resp, err := runnerv1.NewRunServiceClient(conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id})
		return resp.GetRun().GetEndTime() != nil, err
	})
}
