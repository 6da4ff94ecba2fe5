package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// shop is a payment service that fails each order's first two refunds, and counts every call.
type shop struct {
	mu    sync.Mutex
	calls map[string]int
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	order, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	call := r.URL.Path + " " + string(order)
	if s.calls[call]++; r.URL.Path != "/reserve" && s.calls[call] <= 2 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (s *shop) saw(order string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(s.calls["/reserve "+order], s.calls["/quote "+order], s.calls["/refund "+order])
}

const refundProgram = `import { humanInput, secrets, step, tag } from "@trestle/sdk";
export default async function run({ order, total }) {
	const post = async (path, signal) => {
		const response = await fetch("SHOP" + path, { method: "POST", body: "" + order, signal });
		if (!response.ok) throw new Error(path + " gave " + response.status);
	};
	if (total < 0) throw Object.assign(new Error("no such refund"), { code: "BAD_ORDER", fatal: true });
	await post("/reserve");
	await step("quote", ({ signal }) => post("/quote", signal), { retries: 2, backoff: "1ms" });
	if (total > 100) {
		const input = { kind: "choice", options: ["yes", "no"] };
		const { value } = await humanInput({ key: "refund", prompt: "Refund " + order + "?", input, assignees: ["group:finance"], excludeStarter: true });
		await tag("approved", value);
	}
	await post("/refund");
	return ["VERSION", await secrets.get("KEY").then((key) => key.length, (error) => error.code)];
}`

func TestATeamTakesAWorkflowFromStagingToProductionAndBack(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		payments := &shop{calls: map[string]int{}}
		server := httptest.NewServer(payments)
		defer server.Close()
		slug, staging, production, secret := unique("refund"), unique("staging"), unique("production"), strings.ReplaceAll(unique("KEY"), "-", "_")
		tokens := map[string]string{}
		var triggers []string
		for _, name := range []string{staging, production} {
			c.ok("environments", "create", name)
			tokens[name] = c.ok("webhooks", "create", name)
			triggers = append(triggers, fmt.Sprintf(
				`{"kind": "webhook", "name": %[1]q, "environment": %[1]q, "if": "input.action == 'refund'", "tags": {"order": "${input.order}"}}`, name))
		}
		c.ok("secrets", "set", secret, "--value", "the-bases-own")
		c.ok("environments", "protect", production)
		c.ok("environments", "base-secrets", production, "off")
		write := func(version string) string {
			return writeFiles(t, "workflow.jsonc", fmt.Sprintf(`{"slug": %q, "triggers": [%s], "permissions": {"secrets": [{"name": %q}]},
				"rate": {"limit": 1, "per": "1s"}, "timeout": "10m", "retry": {"max_attempts": 3, "backoff": "1ms"}}`, slug, strings.Join(triggers, ","), secret),
				"index.ts", strings.NewReplacer("SHOP", server.URL, "VERSION", version, "KEY", secret).Replace(refundProgram))
		}
		post := func(environment, action string, order, total int) string {
			body := fmt.Sprintf(`{"action": %q, "order": %d, "total": %d}`, action, order, total)
			var answer struct{ Runs []struct{ ID string } }
			must(t, json.NewDecoder(strings.NewReader(c.deliver("/hooks/"+environment, body, "Authorization", "Bearer "+tokens[environment]))).Decode(&answer))
			if len(answer.Runs) == 0 {
				return ""
			}
			return answer.Runs[0].ID
		}
		person, v := c.newPerson("Ada Lovelace", "members", "finance"), visit(t, c.URL)
		ada := c.loginAs(v, person)

		// A member tries it in staging, where only some deliveries start it.
		matches(t, ada.ok("deploy", write("one"), "--environment", staging), "version 1")
		equal(t, "the run of another action", post(staging, "note", 1, 5), "")
		equal(t, "a run in production", post(production, "refund", 1, 5), "")
		matches(t, ada.ok("webhooks", "deliveries", staging), "no run, as the condition .* is false")
		matches(t, ada.fails("webhooks", "deliveries", "misspelt"), `there is no webhook "misspelt"`)
		equal(t, "the trial", string(c.await(post(staging, "refund", 1, 5)).Output), `["one",13]`)
		equal(t, "its calls: one that worked, one that a step retried, and one that the run did", payments.saw("1"), "1 3 3")

		// Only an admin promotes it. Production then starts one run a second.
		promote := []string{"promote", slug, "--from", staging, "--to", production}
		matches(t, ada.fails(promote...), "protected", "role admin")
		c.ok(promote...)
		large, bad := post(production, "refund", 4711, 500), post(production, "refund", 4712, -1)
		refused := c.await(bad)
		equal(t, "a fatal error's code and attempts", fmt.Sprint(refused.Error.Code, refused.Attempt), "BAD_ORDER1")
		c.awaitGate(large, "refund")
		first, _ := time.Parse(time.RFC3339, c.show(large).StartTime)
		second, _ := time.Parse(time.RFC3339, refused.StartTime)
		equal(t, "the second start is a second after the first", second.Sub(first) >= time.Second, true)

		// The run keeps its version while it waits for someone from finance.
		ada.ok("deploy", write("two"), "--environment", staging)
		c.ok(promote...)
		matches(t, c.fails("respond", large, "refund", "--value", "yes"), "group:finance")
		ada.ok("respond", large, "refund", "--value", "yes")
		equal(t, "the approved run", string(c.await(large).Output), `["one","SECRET_MISSING"]`)
		equal(t, "its calls", payments.saw("4711"), "1 3 3")
		log := c.try("runs", large, "--logs")
		matches(t, log.Stdout+log.Stderr, "answered by Ada Lovelace", "Try 2 of 3 failed")
		equal(t, "its questions", strings.Count(kinds(c.events(large)), "human_input_requested"), 1)

		found := decode[[]struct {
			ID   string
			Tags map[string]string
		}](t, ada.ok("runs", "--tag", "order=4711", "--tag", "approved=yes", "--since", "1h", "--environment", production, "--json"))
		equal(t, "the run of the order", fmt.Sprint(found), "[{"+large+" map[approved:yes order:4711]}]")

		// Nobody approves their own refund, and the release goes back.
		matches(t, c.ok("rollback", slug, "--environment", production), "from version 2 to version 1")
		own := ada.start(slug, "--environment", production, "--input", `{"order": 4713, "total": 500}`, "--priority", "3")
		c.awaitGate(own, "refund")
		matches(t, ada.fails("respond", own, "refund", "--value", "yes"), "started")
		matches(t, c.ok("runs", own), "version 1", "Priority: +3", "Deadline")
		c.ok("cancel", "--environment", production, "--yes")
		matches(t, c.ok("releases", slug), production+` +1 \(current\) +rollback`, staging+` +2 \(current\) +deploy +Ada Lovelace`)
		matches(t, c.ok("audit", "--actor", "user:"+person.Email), "workflow.deploy", "question.answer +"+large)
		matches(t, c.ok("audit", "--action", "workflow.promote"), slug+" version 2 to "+production)
	})
}
