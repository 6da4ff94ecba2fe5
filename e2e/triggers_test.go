package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const tellsAll = `export default (input, { trigger, actor }) => ({ input, trigger, actor })`

func (c *client) runsOf(slug string, flags ...string) []run {
	c.t.Helper()
	runs := decode[[]run](c.t, c.ok(append([]string{"runs", "--workflow", slug, "--json", "--limit", "1000"}, flags...)...))
	slices.Reverse(runs)
	return runs
}

// firedAt disables a workflow, and returns the second for which each run was started.
func (c *client) firedAt(slug string) (seconds []int64) {
	c.ok("workflows", "disable", slug)
	for _, r := range c.runsOf(slug) {
		seconds = append(seconds, decode[struct{ Trigger struct{ FiredAt int64 } }](c.t, string(c.await(r.ID).Output)).Trigger.FiredAt/1000)
	}
	slices.Sort(seconds)
	return seconds
}

const everySecond = `"triggers": [{"kind": "cron", "expr": "* * * * * *", "timezone": "Asia/Tokyo", "input": {"z": 1, "a": 2}}]`

func TestCronFiresEachTimeOnce(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		flow, before := newPkg(t, everySecond, tellsAll), time.Now().Unix()
		c.ok("deploy", flow.Dir)
		matches(t, c.ok("workflows", "show", flow.Slug), `Schedule: +\* \* \* \* \* \* Asia/Tokyo; next: 20.*, 20.*, 20`)
		matches(t, string(c.nthRun(flow.Slug, 4).Output), `^\{"input":\{"z":1,"a":2\}`, `"kind":"cron"`, `"actor":\{"rule":"\* \* \* \* \* \*","type":"cron"\}`)
		seconds := c.firedAt(flow.Slug)
		for i, second := range seconds {
			if second <= before || second != seconds[0]+int64(i) {
				t.Fatalf("deployed after %d, and fired at %v", before, seconds)
			}
		}
		matches(t, c.ok("schedules", "--workflow", flow.Slug), "none +descriptor")
		matches(t, c.fails("deploy", newPkg(t, `"triggers": [{"kind": "cron", "expr": "0 25 * * *"}]`, echo).Dir), `hour "25"`)
	})
}

func TestMissedCronTimesAreSkippedOrCaughtUpOnce(t *testing.T) {
	t.Parallel()
	c := alone(t)
	skipping, catching := newPkg(t, everySecond, tellsAll), newPkg(t, everySecond, tellsAll)
	c.ok("deploy", skipping.Dir)
	c.ok("deploy", catching.Dir, "--catch-up", "once")
	time.Sleep(4 * time.Second) // The downtime is the point.
	equal(t, "runs with no server", c.ok("runs", "--json"), "[]")
	up := time.Now().Unix()
	dev := c.spawn("", "dev", "--listen", "127.0.0.1:0")
	eventually(t, "dev is ready", func() bool { return strings.Contains(dev.stderr.String(), "is ready") })
	c.nthRun(skipping.Slug, 2)
	for slug, want := range map[string]int{skipping.Slug: 0, catching.Slug: 1} {
		equal(t, "runs for the downtime", len(slices.DeleteFunc(c.firedAt(slug), func(second int64) bool { return second >= up })), want)
		matches(t, dev.stderr.String(), "missed cron times.*"+slug)
	}
}

// deliver posts to a webhook, and returns the body with the status after it.
func (c *client) deliver(path, body string, headers ...string) string {
	c.t.Helper()
	req, err := http.NewRequestWithContext(bounded(c.t), http.MethodPost, c.URL+path, strings.NewReader(body))
	must(c.t, err)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.httpClient().Do(req)
	must(c.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	must(c.t, err)
	return fmt.Sprint(strings.TrimSpace(string(answer)), " ", resp.StatusCode)
}

func hmacOf(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

func onHook(name string) string { return `"triggers": [{"kind": "webhook", "name": "` + name + `"}]` }

func TestASignedWebhookStartsEachWorkflowOnce(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		name, body := unique("hook"), `{"b": 1,  "a": "é"}`
		path, first, second := "/hooks/"+name, newPkg(t, onHook(name), tellsAll), newPkg(t, onHook(name), echo)
		c.ok("deploy", first.Dir)
		c.ok("deploy", second.Dir)
		sign := func(secret, id string) []string {
			return []string{"X-Hub-Signature-256", "sha256=" + hex.EncodeToString(hmacOf([]byte(secret), body)), "X-GitHub-Delivery", id, "Cookie", "c=1"}
		}
		unknown := c.deliver(path, body, sign("", "1")...)
		secret := c.ok("webhooks", "create", name, "--preset", "GitHub")
		matches(t, unknown, " 401$")
		equal(t, "the answer to a bad signature", c.deliver(path, body+" ", sign(secret, "1")...), unknown)
		equal(t, "runs", len(c.runsOf(first.Slug)), 0)

		accepted := c.deliver(path+"?x=1&y=2&y=3", body, sign(secret, "1")...)
		r := c.nthRun(first.Slug, 1)
		matches(t, accepted, `"id":"`+r.ID+`"`, `"workflow":"`+second.Slug+`"`, " 202$")
		matches(t, string(r.Output), `^\{"input":\{"b":1,"a":"é"\}`, `"query":\{"x":"1","y":\["2","3"\]\}`, `"x-github-delivery":"1"`, `"type":"webhook"`)
		if text := string(r.Output); strings.Contains(text, "sha256=") || strings.Contains(text, "cookie") {
			t.Errorf("the run saw a credential: %s", text)
		}
		matches(t, c.deliver(path, body, sign(secret, "1")...), r.ID)

		c.ok("workflows", "disable", second.Slug)
		c.ok("webhooks", "rotate", name, "--secret", "the-vendors-own")
		matches(t, c.deliver(path, body, sign(secret, "2")...), " 401$")
		matches(t, c.deliver(path, body, sign("the-vendors-own", "2")...), " 202$")
		equal(t, "runs of each", fmt.Sprint(len(c.runsOf(first.Slug)), len(c.runsOf(second.Slug))), "2 1")
		c.ok("webhooks", "delete", name, "--yes")
		matches(t, c.deliver(path, body, sign("the-vendors-own", "3")...), " 401$")
	})
}

func TestAWebhookTakesFormsAndShowsAKeyThatFails(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		name, path := unique("hook"), "/hooks/default/"
		if c.Mesh != nil {
			owner, err := c.Mesh.CreateOrg(name)
			must(t, err)
			c, path = c.with("TRESTLE_TOKEN", owner), "/hooks/"+name+"/"
		}
		path += name
		bearer := []string{"Authorization", "Bearer " + c.ok("webhooks", "create", name), "Content-Type", "application/x-www-form-urlencoded"}
		equal(t, "with no workflow", c.deliver(path, "", bearer...), `{"runs":[]} 202`)
		flow := newPkg(t, onHook(name)+`, "concurrency": {"mode": "serial", "key": "${input.repo}"}`, echo)
		c.ok("deploy", flow.Dir)
		c.deliver(path, "repo=a+b&n=1", bearer...)
		equal(t, "a form", string(c.nthRun(flow.Slug, 1).Output), `{"n":"1","repo":"a b"}`)
		matches(t, c.deliver(path, `{"repo": `, bearer...), "not valid JSON.* 400$")
		matches(t, c.deliver(path, "", bearer...), `"status":"failed".* 202$`)
		matches(t, c.nthRun(flow.Slug, 2).Error.Message, "input.repo, which is missing")
		matches(t, c.fails("run", flow.Slug), "input.repo, which is missing")
	})
}

func TestARunsEndTriggersOthersUpToADepth(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		source := newPkg(t, "", `export default (input) => { if (input) throw new Error("asked to"); return 7; }`)
		after := func(slug, more string) string {
			return `"triggers": [{"kind": "workflow_run", "workflows": ["` + slug + `"]` + more + `}]`
		}
		always, onFailure := newPkg(t, after(source.Slug, ""), tellsAll), newPkg(t, after(source.Slug, `, "conclusions": ["failure"]`), echo)
		c.ok("deploy", always.Dir)
		c.ok("deploy", onFailure.Dir)
		good := c.run(source.Dir)
		matches(t, string(c.nthRun(always.Slug, 1).Output), `"conclusion":"success"`, `"output":7`, `"source_run_id":"`+good.ID+`"`, `"event_chain_depth":1`, `"kind":"manual"`)
		bad := c.run(source.Slug, "--input", "true")
		matches(t, string(c.nthRun(onFailure.Slug, 1).Output), `"runId":"`+bad.ID+`"`, "asked to")

		c.run(source.Slug, "--script", writeFiles(t, "script.jsonc", `{"version": 1, "agents": [{"replies": [{"text": "unused"}]}]}`)+"/script.jsonc")
		matches(t, c.ok("runs", c.nthRun(always.Slug, 3).ID, "--logs"), "Model replies are scripted")

		slug := unique("circle")
		c.ok("deploy", "--run", writeFiles(t, "workflow.jsonc", `{"slug": "`+slug+`", `+after(slug, "")+`}`, "index.ts", "export default () => 1"))
		equal(t, "the chain's last run", c.nthRun(slug, 18).Error.Code, "LIMIT_EXCEEDED")
		equal(t, "runs of the chain", len(c.runsOf(slug)), 18)
	})
}

func TestANotificationIsSignedAndRetried(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(c.ok("webhooks", "signing-key"), "whsec_"))
		must(t, err)
		var tries atomic.Int32
		got := make(chan string, 10)
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			id := r.Header.Get("webhook-id")
			want := "v1," + base64.StdEncoding.EncodeToString(hmacOf(key, id+"."+r.Header.Get("webhook-timestamp")+"."+string(body)))
			if got <- fmt.Sprint(r.URL.Path, " ", id, " ", r.Header.Get("webhook-signature") == want, " ", string(body)); tries.Add(1) == 1 {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		defer receiver.Close()
		r := c.run(newPkg(t, `"notifications": [{"on": "completion", "channel": "webhook", "target": "`+receiver.URL+`/good"},
			{"on": "failure", "channel": "webhook", "target": "`+receiver.URL+`/bad", "template": "{{status}}: {{error}}"}]`,
			`export default () => { throw new Error('a "quote" and {{runId}}'); }`).Dir)
		first := receive(t, "the first try", got)
		matches(t, first, `^/bad `+r.ID+`-1 true \{`, `"text":"failed: a \\"quote\\" and \{\{runId\}\}"`)
		equal(t, "the second try", receive(t, "the second try", got), first)
	})
}

func TestAProgramSchedulesRunsThatOutliveIt(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		target := newPkg(t, "", tellsAll)
		c.ok("deploy", target.Dir)
		maker := newPkg(t, "", strings.ReplaceAll(`import { workflows } from "@trestle/sdk";
			export default async (_, { attempt }) => {
				const daily = await workflows.schedule("TARGET", 1, { rate: "1 day", idempotencyKey: "daily" });
				await workflows.schedule("TARGET", "once", { at: "2020-01-01T00:00:00Z" });
				if (attempt === 1) process.exit(1);
				return [daily, await workflows.schedule("TARGET", 1, { cron: "*/5 * * * * *" }).catch((e) => e.message)];
			}`, "TARGET", target.Slug))
		made := decode[[]string](t, c.output(maker.Dir))
		matches(t, made[1], "at most once a minute")
		matches(t, string(c.nthRun(target.Slug, 1).Output), `^\{"input":"once"`, `"kind":"cron"`)
		equal(t, "runs after the maker's restart", len(c.runsOf(target.Slug)), 1)
		equal(t, "the schedule of a second run", decode[[]string](t, c.output(maker.Slug))[0], made[0])

		keyed := newPkg(t, "", program(`if (!input) await workflows.schedule(context.workflowId, 1, { at: "2020-01-01", idempotencyKey: "k" });`))
		for range 2 {
			c.output(keyed.Dir)
			eventually(t, "the one-off has gone", func() bool { return c.ok("schedules", "--workflow", keyed.Slug, "--json") == "[]" })
		}
		equal(t, "two makers and the one-off that they share", len(c.runsOf(keyed.Slug)), 3)

		c.ok("schedules", "pause", made[0])
		matches(t, c.ok("schedules", "--workflow", target.Slug), made[0]+`.*every 1 day +paused`)
		c.ok("schedules", "resume", made[0])
		matches(t, c.ok("schedules", "--workflow", target.Slug), made[0]+`.*every 1 day +20`)
		c.ok("schedules", "delete", made[0], "--yes")
		matches(t, c.fails("schedules", "pause", made[0]), "no schedule")
	})
}
