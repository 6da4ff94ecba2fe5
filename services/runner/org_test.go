package runner_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// testOrg is an org with the environments staging and production, whose people use the public API.
type testOrg struct {
	*platform
	member, admin, owner context.Context
	workflows            runnerv1.WorkflowServiceClient
	runs                 runnerv1.RunServiceClient
	deliveries           runnerv1.DeliveryServiceClient
	environments         map[string]string
	packages             sync.Map
	audited              []string
}

func inOrg(t *testing.T, test func(*testing.T, *testOrg)) {
	synctest.Test(t, func(t *testing.T) {
		m := &testOrg{platform: newPlatform(t), environments: map[string]string{"staging": rpc.NewID(), "production": rpc.NewID()}}
		m.stop()
		m.triggers, m.auth.other = true, m.answer
		m.restart()
		m.member, m.admin, m.owner = m.person("mem", apiv1.Role_ROLE_MEMBER), m.person("adm", apiv1.Role_ROLE_ADMIN), m.person("own", apiv1.Role_ROLE_OWNER)
		test(t, m)
	})
}

func (m *testOrg) restart() {
	m.stop()
	m.start()
	m.workflows, m.runs = runnerv1.NewWorkflowServiceClient(m.gateway), runnerv1.NewRunServiceClient(m.gateway)
	m.deliveries = runnerv1.NewDeliveryServiceClient(m.gateway)
}

func (m *testOrg) person(name string, role apiv1.Role) context.Context {
	holder := &authv1.KeyHolder{Id: rpc.NewID(), Role: role, Name: name, Email: name + "@example.com"}
	m.auth.principals.Store(holder.GetId(), &authv1.Principal{OrgId: m.org, Kind: &authv1.Principal_Key{Key: holder}})
	return rpc.WithToken(m.t.Context(), holder.GetId())
}

func (m *testOrg) answer(request, response any) error {
	switch request := request.(type) {
	case *authv1.ResolveEnvironmentRequest:
		id := m.environments[request.GetName()]
		if id == "" {
			return fault.New(fault.NotFound, "there is no environment %q", request.GetName())
		}
		response.(*authv1.ResolveEnvironmentResponse).Environment = &authv1.Environment{Id: id, Name: request.GetName()}
	case *artifactv1.DescribePackageRequest:
		text, _ := m.packages.Load(request.GetDigest())
		described := response.(*artifactv1.DescribePackageResponse)
		described.DescriptorJson, described.SignatureJson, _ = strings.Cut(text.(string), "\n")
	case *authv1.VerifyDeliveryRequest:
		verified := response.(*authv1.VerifyDeliveryResponse)
		verified.OrgId, verified.DeliveryId, verified.ProofHeaders = m.org, request.GetHeaders()["id"], []string{"proof"}
	case *authv1.RecordAuditEntryRequest:
		m.audited = append(m.audited, request.GetActor()+" "+request.GetAction()+" "+request.GetTarget())
	}
	return nil
}

// upload returns the digest of a package whose descriptor has these fields. Its slug is "w" unless they give one.
func (m *testOrg) upload(fields string) string {
	if !strings.Contains(fields, `"slug"`) {
		fields = `"slug": "w", ` + fields
	}
	if !strings.Contains(fields, `"triggers"`) {
		fields = `"triggers": [{"kind": "manual"}], ` + fields
	}
	text := must(descriptor.Parse("test", []byte("{"+fields+"}"))).JSON()
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(text))
	m.packages.Store(digest, string(text))
	return digest
}

func (m *testOrg) deploy(environment, fields string) *runnerv1.DeployWorkflowResponse {
	return must(m.workflows.DeployWorkflow(m.owner, &runnerv1.DeployWorkflowRequest{PackageDigest: m.upload(fields), Environment: environment}))
}

func (m *testOrg) protect(environment string, release, start apiv1.Role) []string {
	return must(m.workflows.SetProtection(m.owner, &runnerv1.SetProtectionRequest{
		Protection: &runnerv1.Protection{Environment: environment, ReleaseRole: release, StartRole: start},
	})).GetUnreleasedWorkflows()
}

// begin starts a run of "w".
func (m *testOrg) begin(req *runnerv1.StartRunRequest) *runnerv1.Run {
	req.Workflow = "w"
	return must(m.runs.StartRun(m.owner, req)).GetRun()
}

func (m *testOrg) get(id string) *runnerv1.Run {
	synctest.Wait()
	return must(m.runs.GetRun(m.owner, &runnerv1.GetRunRequest{Id: id})).GetRun()
}

// all lists the runs as "workflow environment version", sorted.
func (m *testOrg) all() string {
	synctest.Wait()
	var lines []string
	for _, r := range must(m.runs.ListRuns(m.owner, &runnerv1.ListRunsRequest{})).GetRuns() {
		lines = append(lines, fmt.Sprintf("%s %s %d", r.GetWorkflow(), r.GetEnvironment(), r.GetWorkflowVersion()))
	}
	return strings.Join(slices.Sorted(slices.Values(lines)), ", ")
}

// take claims a run if one can be had now.
func (m *testOrg) take() *runnerv1.Assignment {
	synctest.Wait()
	return must(runnerv1.NewWorkerServiceClient(m.conn).Claim(m.t.Context(), &runnerv1.ClaimRequest{
		Worker: &runnerv1.WorkerInfo{Id: rpc.NewID(), ContractVersion: 1, Name: "worker", Slots: 1, KnowsVariants: true}, SkipOrgIds: []string{rpc.NewID()},
	})).GetAssignment()
}

func (m *testOrg) complete(a *runnerv1.Assignment, output string) {
	m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: output}})
}

func (m *testOrg) fail(a *runnerv1.Assignment, why *apiv1.Error, records ...*runnerv1.JournalRecord) {
	m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: why}}, records...)
}

func (m *testOrg) finish(a *runnerv1.Assignment, outcome *runnerv1.Outcome, records ...*runnerv1.JournalRecord) {
	must(runnerv1.NewAttemptServiceClient(m.conn).Report(m.as(a), &runnerv1.ReportRequest{Outcome: outcome, Records: records}))
}

// want compares with a pattern that must match the whole.
func (m *testOrg) want(what string, got any, pattern string) {
	m.t.Helper()
	if !regexp.MustCompile(`(?s)^(` + pattern + `)$`).MatchString(fmt.Sprint(got)) {
		m.t.Errorf("%s: got %v, want %s", what, got, pattern)
	}
}

func refusal[T any](_ T, err error) string {
	if err == nil {
		return "accepted"
	}
	return fault.From(err).Code + " " + fault.From(err).Message
}
