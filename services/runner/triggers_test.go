package runner_test

import (
	"fmt"
	"testing"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// post delivers to the endpoint "h", and returns the delivery as it was kept.
func (m *testOrg) post(body string, headers map[string]string) *runnerv1.Delivery {
	_, _ = m.deliveries.Deliver(m.t.Context(), &runnerv1.DeliverRequest{Name: "h", Body: []byte(body), Headers: headers, RequestId: rpc.NewID()})
	return must(m.deliveries.ListDeliveries(m.member, &runnerv1.ListDeliveriesRequest{Webhook: "h"})).GetDeliveries()[0]
}

func outcomes(d *runnerv1.Delivery) string {
	text := d.GetReason()
	for _, o := range d.GetOutcomes() {
		text += fmt.Sprintf("<%s run=%v repeated=%v %s>", o.GetEnvironment(), o.GetRunId() != "", o.GetRepeated(), o.GetReason())
	}
	return text
}

func TestACronTriggerFiresInItsOwnEnvironmentFromItsRelease(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		cron := func(environments ...string) (fields string) {
			for _, name := range environments {
				fields += fmt.Sprintf(`{"kind": "cron", "expr": "30 * * * * *", "environment": %q, "input": {"n": 7}, "tags": {"n": "${input.n}"}},`, name)
			}
			return `"triggers": [` + fields + `]`
		}
		m.want("a misspelt environment", refusal(m.workflows.DeployWorkflow(m.owner,
			&runnerv1.DeployWorkflowRequest{PackageDigest: m.upload(cron("prod"))})), `NOT_FOUND a trigger .* "prod".*`)
		m.deploy("", cron("base", "staging", "production"))
		m.deploy("staging", cron("base", "staging", "production")+`, "title": "2"`)
		must(runnerv1.NewScheduleServiceClient(m.gateway).CreateSchedule(m.member, &runnerv1.CreateScheduleRequest{
			Workflow: "w", Environment: "production", When: &runnerv1.When{At: time.Now().Add(5 * time.Second).Format(time.RFC3339)},
		}))
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_MEMBER)
		time.Sleep(20 * time.Second)
		m.want("with production protected", m.all(), "w  1, w staging 2")
		m.want("its tags", m.get(m.take().GetRunId()).GetTags(), `map\[n:7\]`)

		m.deploy("staging", cron("production"))
		m.protect("production", 0, 0)
		time.Sleep(time.Minute)
		m.want("with production following, its one-off due, and staging's gone", m.all(), "w  1, w  1, w production 1, w production 1, w staging 2")
	})
}

func TestAWorkflowRunTriggerHoldsToItsEnvironmentAndCondition(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", "")
		m.deploy("", `"slug": "anywhere", "triggers": [{"kind": "workflow_run", "workflows": ["w"], "if": "input.output.total > 5"}]`)
		m.deploy("", `"slug": "staged", "triggers": [{"kind": "workflow_run", "workflows": ["w"], "environment": "staging"}]`)
		m.deploy("production", "")
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_MEMBER)
		ends := map[*runnerv1.Assignment]string{}
		for _, end := range [][2]string{{"", `{"total": 5.5}`}, {"", `null`}, {"staging", `{"total": 5}`}, {"production", `{"total": 9}`}} {
			m.begin(&runnerv1.StartRunRequest{Environment: end[0]})
			ends[m.take()] = end[1]
		}
		for a, output := range ends {
			m.complete(a, output)
		}
		m.want("the runs", m.all(), "anywhere  1, staged staging 1, w .*")
	})
}

func TestADeliverySaysWhyItStartedNoRunAndCanBeSentAgain(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		hook := func(condition string) string {
			trigger := `{"kind": "webhook", "name": "h", "if": %q, "environment": %q, "tags": {"order": "${input.id}"}},`
			return `"triggers": [` + fmt.Sprintf(trigger, condition, "staging") + fmt.Sprintf(trigger, condition, "production") + `]`
		}
		m.want("with no trigger", outcomes(m.post(`{}`, nil)), "no release has a trigger.*")
		m.deploy("staging", hook("input.action == 'opened' && headers['X-Event'] == 'order'"))
		headers := map[string]string{"x-event": "order", "proof": "secret", "authorization": "secret"}
		m.want("with no such field", outcomes(m.post(`{}`, headers)), "<staging run=false .*no such key: action>")
		m.want("a bad body", outcomes(m.post(`{`, map[string]string{"content-type": "application/json"})), "it was refused: .*JSON.*")
		missed := m.post(`{"action": "closed", "id": 7391054826631904257}`, headers)
		m.want("another action", outcomes(missed), "<staging run=false .* is false>")
		m.want("runs so far", m.all(), "")
		untagged := m.post(`{"action": "opened"}`, headers)
		m.want("a tag that cannot be filled", m.get(untagged.GetOutcomes()[0].GetRunId()).GetStatus(), "RUN_STATUS_QUEUED")

		m.deploy("", hook("true"))
		m.deploy("staging", hook("true"))
		m.restart()
		resend := func(req *runnerv1.RedeliverRequest) *runnerv1.Delivery {
			req.Id = missed.GetId()
			return must(m.deliveries.Redeliver(m.member, req)).GetDelivery()
		}
		again := resend(&runnerv1.RedeliverRequest{Environment: "staging"})
		m.want("sent again", outcomes(again)+again.GetActor(), "<staging run=true repeated=false >user:mem@example.com")
		m.want("its tag", m.get(again.GetOutcomes()[0].GetRunId()).GetTags()["order"], "7391054826631904257")
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_ADMIN)
		m.want("and again", outcomes(resend(&runnerv1.RedeliverRequest{})), "<staging run=true repeated=true ><production run=false .*role admin>")
		m.want("on purpose", outcomes(resend(&runnerv1.RedeliverRequest{Again: true})), "<staging run=true repeated=false >.*")
		m.want("from its sender", outcomes(m.post(`{}`, nil)), "<staging run=true .*><production run=false .*no release of its own>")

		kept := must(m.deliveries.GetDelivery(m.member, &runnerv1.GetDeliveryRequest{Id: missed.GetId()}))
		m.want("what is kept", fmt.Sprint(kept.GetRequest().GetHeaders(), string(kept.GetBody())), `map\[x-event:order\].*closed.*`)
	})
}
