package runner_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	needsN    = `{"input": {"schema": {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}}}`
	nIsNeeded = `VALIDATION the input of "w" does not fit its schema: /n: is required`
)

// deploySigned is deploy for a package with a signature.
func (m *testOrg) deploySigned(environment, fields, signature string) (*runnerv1.DeployWorkflowResponse, error) {
	described, _ := m.packages.Load(m.upload(fields))
	text := described.(string) + "\n" + signature
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text)))
	m.packages.Store(digest, text)
	return m.workflows.DeployWorkflow(m.owner, &runnerv1.DeployWorkflowRequest{PackageDigest: digest, Environment: environment})
}

func TestAWrongInputMakesNoRunWhoeverAsks(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", "")
		first := &runnerv1.StartRunRequest{InputJson: `{}`, RequestId: "first"}
		old := m.begin(first)
		m.fail(m.take(), &apiv1.Error{Code: "BROKEN"})
		m.deploy("", `"slug": "parent"`)
		must(m.runs.StartRun(m.owner, &runnerv1.StartRunRequest{Workflow: "parent"}))
		parent, children := m.as(m.take()), runnerv1.NewChildServiceClient(m.conn)
		must(m.deploySigned("", "", needsN))

		soon := &runnerv1.When{Rate: "1 hour"}
		wrong := &runnerv1.StartRunRequest{Workflow: "w", InputJson: `{}`}
		m.want("a start", refusal(m.runs.StartRun(m.owner, wrong)), nIsNeeded)
		m.want("a child", refusal(children.StartChild(parent, &runnerv1.StartChildRequest{Workflow: "w", InputJson: `{}`, Key: "k"})), nIsNeeded)
		m.want("a program's schedule", refusal(children.ScheduleChild(parent, &runnerv1.ScheduleChildRequest{Workflow: "w", InputJson: `{}`, Key: "k", When: soon})), nIsNeeded)
		m.want("a schedule", refusal(runnerv1.NewScheduleServiceClient(m.gateway).CreateSchedule(m.member,
			&runnerv1.CreateScheduleRequest{Workflow: "w", InputJson: `{}`, When: soon})), nIsNeeded)
		m.want("a retry on the new version", refusal(m.runs.RetryRun(m.owner, &runnerv1.RetryRunRequest{Id: old.GetId(), Latest: true})), nIsNeeded)
		m.want("a case", refusal(runnerv1.NewEvaluationServiceClient(m.gateway).StartCase(m.owner,
			&runnerv1.StartCaseRequest{Run: wrong, Evaluation: &runnerv1.Evaluation{Id: rpc.NewID()}})), nIsNeeded)
		m.want("a repeat of what was accepted", m.begin(first).GetId(), old.GetId())
		m.want("the runs", m.all(), "parent  1, w  1")

		m.restart()
		_, err := m.runs.StartRun(m.owner, &runnerv1.StartRunRequest{Workflow: "w", InputJson: `{"n": 1.5}`})
		violation := fault.From(err).Violations[0]
		m.want("after a restart", violation.GetPath()+" "+violation.GetMessage(), "/n must be a whole number")
		m.want("a retry on its own version", refusal(m.runs.RetryRun(m.owner, &runnerv1.RetryRunRequest{Id: old.GetId()})), "accepted")
		m.want("a good input", m.begin(&runnerv1.StartRunRequest{InputJson: `{"n": 1, "more": true}`}).GetWorkflowVersion(), "2")
		must(m.deploySigned("", "", strings.Replace(needsN, `"schema"`, `"derived": true, "schema"`, 1)))
		m.want("a derived schema", refusal(m.runs.StartRun(m.owner, wrong)), "accepted")
	})
}

func TestATriggersWrongInputIsRecordedOnceAndDisplacesNoRun(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		const fields = `"concurrency": {"mode": "latest_wins"}, "retry": {"max_attempts": 3},
			"triggers": [{"kind": "manual"}, {"kind": "webhook", "name": "h"}, {"kind": "workflow_run", "workflows": ["source"]}]`
		m.deploy("", `"slug": "source"`)
		m.deploy("", fields)
		must(runnerv1.NewScheduleServiceClient(m.gateway).CreateSchedule(m.member, &runnerv1.CreateScheduleRequest{
			Workflow: "w", InputJson: `{}`, When: &runnerv1.When{At: time.Now().Add(5 * time.Second).Format(time.RFC3339)},
		}))
		must(m.deploySigned("", fields, needsN))
		must(m.runs.StartRun(m.owner, &runnerv1.StartRunRequest{Workflow: "source"}))
		source := m.take()
		good := m.begin(&runnerv1.StartRunRequest{InputJson: `{"n": 1}`})

		m.complete(source, `1`)
		m.want("a delivery", outcomes(m.post(`{}`, nil)), "< run=true repeated=false .*/n: is required>")
		time.Sleep(10 * time.Minute)
		var ends []string
		for _, r := range must(m.runs.ListRuns(m.owner, &runnerv1.ListRunsRequest{Workflow: "w"})).GetRuns() {
			if r = m.get(r.GetId()); r.GetId() != good.GetId() {
				ends = append(ends, fmt.Sprintf("%s %d %s", r.GetStatus(), r.GetAttempt(), r.GetError().GetViolations()[0].GetPath()))
			}
		}
		m.want("the triggers' runs", strings.Join(ends, ","), "(RUN_STATUS_FAILED 0 /n,?){3}")
		m.want("the good run", m.get(good.GetId()).GetStatus(), "RUN_STATUS_QUEUED")
	})
}

func TestADeployRefusesASchemaThatCannotServe(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.want("another document", refusal(m.deploySigned("", "", `{"output": {"schema": {"$ref": "other.json"}}}`)),
			"VALIDATION the outputSchema cannot be used: .*other documents are not loaded.*")
		m.want("a cron's input", refusal(m.deploySigned("", `"triggers": [{"kind": "cron", "expr": "0 0 * * *", "input": {}}]`, needsN)),
			`VALIDATION triggers\[0\] could never start a run, .*/n: is required`)
	})
}

func TestAListGivesTheSignaturesThatAnEnvironmentRuns(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		list := func(environment string) (text string) {
			for token := ""; ; text += "|" {
				page := must(m.workflows.ListWorkflows(m.member, &runnerv1.ListWorkflowsRequest{Signatures: true, Environment: environment, PageToken: token}))
				for _, w := range page.GetWorkflows() {
					text += fmt.Sprintf("%s:%d:%t ", w.GetSlug(), w.GetSignature().GetVersion(), w.GetSignature().GetInput() != nil)
				}
				if token = page.GetNextPageToken(); token == "" {
					return text
				}
			}
		}
		m.deploy("", "")
		must(m.deploySigned("staging", "", needsN))
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_MEMBER)
		m.want("base, staging and production", list("")+list("staging")+list("production"), "w:1:false w:2:true w:0:false ")
		m.want("one version's", must(m.workflows.GetWorkflow(m.member, &runnerv1.GetWorkflowRequest{Workflow: "w", Version: 2})).GetSignature().GetInput().GetJson(), `\{"type":"object".*`)
		m.want("an environment alone", refusal(m.workflows.ListWorkflows(m.member, &runnerv1.ListWorkflowsRequest{Environment: "staging"})), "VALIDATION .*")

		large := fmt.Sprintf(`{"schema": {"description": %q}}`, strings.Repeat("x", 250<<10))
		for i := range 6 {
			must(m.deploySigned("", fmt.Sprintf(`"slug": "a%d"`, i), `{"input": `+large+`, "output": `+large+`}`))
		}
		m.want("large schemas", list(""), `(a[0-4]:1:true ){5}\|a5:1:true w:1:false `)
	})
}
