package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/dynamicpb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// rule is who may call one RPC. It is written out here, not read from the
// protos, so that a wrong option there fails the test.
type rule struct {
	// who is the least role, "worker", "run" or "program" (with the default
	// permissions), "client" or "run-client" (with a client token for the session
	// or the run), or for an RPC that the gateway
	// does not serve, the parts that may call it.
	who string
	// request is JSON that names things of the org under test, as $NAME.
	request string
}

var rules = map[string]rule{
	"AgentService/RunAgent": {"run", `{}`},

	"ArtifactService/UploadArtifact":   {"run", `{"chunk":""}`},
	"ArtifactService/ListArtifacts":    {"viewer run program", `{}`},
	"ArtifactService/GetArtifact":      {"viewer run program", `{"id":"$ARTIFACT"}`},
	"ArtifactService/DownloadArtifact": {"viewer run program", `{"id":"$ARTIFACT"}`},
	"ArtifactService/DeleteArtifact":   {"admin", `{"id":"$ARTIFACT"}`},
	"ArtifactService/FollowLink":       {"gateway", `{}`},
	"ArtifactService/DropArtifacts":    {"runner", `{}`},

	"ComputerService/OpenSession":  {"run", `{"chunk":""}`},
	"ComputerService/ListSessions": {"viewer program", `{}`},
	"ComputerService/GetScreen":    {"member", `{"id":"none"}`},
	"ComputerService/CloseSession": {"member", `{"id":"none"}`},
	"ComputerService/Relay":        {"computer", `{}`},

	"PackageService/UploadPackage":   {"member", `{}`},
	"PackageService/DownloadPackage": {"viewer run", `{"digest":"$DIGEST"}`},
	"PackageService/DescribePackage": {"runner", `{}`},

	"SetupService/ClaimSetup":    {"run", `{"key":"` + strings.Repeat("a", 64) + `","hasCopy":true}`},
	"SetupService/ReleaseSetup":  {"run", `{"id":"$RUN"}`},
	"SetupService/UploadSetup":   {"run", `{"chunk":""}`},
	"SetupService/DownloadSetup": {"run", `{"id":"$RUN"}`},

	"SnapshotService/CheckRoom":        {"run", `{}`},
	"SnapshotService/PutPack":          {"run", `{"digest":"$DIGEST"}`},
	"SnapshotService/PutManifest":      {"run", `{"digest":"$DIGEST"}`},
	"SnapshotService/GetObject":        {"member run", `{"digest":"$DIGEST"}`},
	"SnapshotService/DownloadSnapshot": {"member", `{"snapshot":"$DIGEST"}`},
	"SnapshotService/DiffSnapshots":    {"runner", `{}`},
	"SnapshotService/HoldSnapshot":     {"runner", `{}`},
	"SnapshotService/ReleaseSnapshots": {"runner", `{}`},

	"WebhookService/CreateWebhook":           {"admin", `{"name":"access-new"}`},
	"WebhookService/ListWebhooks":            {"viewer", `{}`},
	"WebhookService/RotateWebhook":           {"admin", `{"name":"$HOOK"}`},
	"WebhookService/DeleteWebhook":           {"admin", `{"name":"$HOOK"}`},
	"WebhookService/GetSigningKey":           {"admin", `{}`},
	"WebhookService/CheckWebhook":            {"runner", `{}`},
	"WebhookService/ScreenDelivery":          {"gateway", `{}`},
	"WebhookService/VerifyDelivery":          {"runner", `{}`},
	"WebhookService/SignNotification":        {"runner", `{}`},
	"DeliveryService/ListDeliveries":         {"viewer", `{"webhook":"$HOOK"}`},
	"DeliveryService/GetDelivery":            {"member", `{"id":"$RUN"}`},
	"DeliveryService/Redeliver":              {"member", `{"id":"$RUN"}`},
	"WorkflowService/ForgetDeliveries":       {"auth", `{}`},
	"WorkflowService/PromoteWorkflow":        {"member", `{"workflow":"$WORKFLOW","from":"base","to":"$ENV"}`},
	"WorkflowService/RollbackWorkflow":       {"member", `{"workflow":"$WORKFLOW"}`},
	"WorkflowService/ListReleases":           {"viewer program", `{"workflow":"$WORKFLOW"}`},
	"WorkflowService/SetProtection":          {"admin", `{"protection":{"environment":"$ENV"}}`},
	"WorkflowService/ListProtections":        {"viewer", `{}`},
	"EnvironmentService/SetBaseSecrets":      {"admin", `{"name":"$ENV"}`},
	"SsoService/GetSso":                      {"admin", `{}`},
	"SsoService/SetSso":                      {"admin", `{}`},
	"SsoService/DeleteSso":                   {"admin", `{}`},
	"SsoService/GetSsoOffer":                 {"gateway", `{}`},
	"SsoService/BeginSso":                    {"gateway", `{}`},
	"SsoService/FinishSso":                   {"gateway", `{}`},
	"PersonService/ListPeople":               {"admin", `{}`},
	"PersonService/RemovePerson":             {"admin", `{"email":"nobody@example.com"}`},
	"PersonService/ListSignIns":              {"admin", `{}`},
	"PersonService/RevokeSignIns":            {"admin", `{"email":"nobody@example.com"}`},
	"TokenService/FindPerson":                {"runner", `{}`},
	"NotificationService/SetChannel":         {"admin", `{"slack":{}}`},
	"NotificationService/ListChannels":       {"member", `{}`},
	"NotificationService/DeleteChannel":      {"admin", `{"name":"slack"}`},
	"NotificationService/OpenChannel":        {"runner", `{}`},
	"NotificationService/VerifySlackRequest": {"runner", `{}`},
	"ChannelService/TestChannel":             {"admin", `{"channel":"slack","target":"#a"}`},
	"ChannelService/ReceiveSlackAction":      {"gateway", `{}`},
	"DeliveryService/Deliver":                {"gateway", `{}`},
	"ScheduleService/ListSchedules":          {"viewer program", `{}`},
	"ScheduleService/SetSchedulePaused":      {"member", `{"id":"$SCHEDULE"}`},
	"ScheduleService/DeleteSchedule":         {"member", `{"id":"$SCHEDULE"}`},
	"SessionService/CreateSession":           {"member", `{"workflow":"$WORKFLOW"}`},
	"SessionService/SendMessage":             {"member client", `{"sessionId":"$SESSION","text":"hi"}`},
	"SessionService/GetSession":              {"viewer program client", `{"id":"$SESSION"}`},
	"SessionService/ListTurns":               {"viewer program client", `{"sessionId":"$SESSION"}`},
	"ClientService/CreateClientToken":        {"member", `{"sessionId":"$SESSION"}`},
	"TokenService/MintClientToken":           {"runner", `{}`},
	"OriginService/AddOrigin":                {"admin", `{"origin":"https://access.example.com"}`},
	"OriginService/ListOrigins":              {"viewer", `{}`},
	"OriginService/DeleteOrigin":             {"admin", `{"origin":"https://access.example.com"}`},
	"OriginService/CheckOrigin":              {"gateway", `{}`},
	"SessionService/ListSessions":            {"viewer program", `{"workflow":"$WORKFLOW"}`},
	"SessionService/SendEvent":               {"member", `{"id":"$RUN","event":"e"}`},
	"SessionService/DeleteSession":           {"member", `{"id":"$SESSION"}`},
	"StartableService/ListStartable":         {"member", `{}`},
	"SteerService/SteerRun":                  {"member run-client", `{"runId":"$RUN","text":"hi"}`},
	"GateService/ListGates":                  {"viewer program run-client", `{"runId":"$RUN"}`},
	"GateService/AnswerGate":                 {"viewer run-client", `{"runId":"$RUN","key":"k","value":"v"}`},
	"GateService/GetAnswer":                  {"viewer", `{"runId":"$RUN","gateId":"$RUN"}`},
	"GateService/Ask":                        {"run", `{"entry":"e","prompt":"?"}`},
	"ChildService/StartChild":                {"run", `{"workflow":"$WORKFLOW","key":"k"}`},
	"ChildService/AwaitChild":                {"run", `{"runId":"$RUN"}`},
	"ChildService/ScheduleChild":             {"run", `{"workflow":"$WORKFLOW","key":"k","when":{"rate":"1 day"}}`},
	"UsageService/GetUsage":                  {"viewer", `{}`},
	"EvaluationService/StartCase":            {"member", `{"run":{"workflow":"$WORKFLOW"},"evaluation":{"id":"$RUN"}}`},

	"CredentialService/MintApiToken":    {"run", `{}`},
	"CredentialService/MintIdToken":     {"run", `{"audience":"a"}`},
	"CredentialService/GetRecordingKey": {"run", `{}`},
	"CredentialService/GetIssuer":       {"gateway", `{}`},
	"ScheduleService/CreateSchedule":    {"member", `{"workflow":"$WORKFLOW","when":{"rate":"1 day"}}`},

	"InferenceService/SetProvider":        {"admin", `{"provider":{"name":"access-new","source":"openai_compatible","baseUrl":"http://127.0.0.1"}}`},
	"InferenceService/ListProviders":      {"viewer", `{}`},
	"InferenceService/SetDefaultProvider": {"admin", `{"name":"$PROVIDER"}`},
	"InferenceService/DeleteProvider":     {"admin", `{"name":"$PROVIDER"}`},
	"InferenceService/SetRoute":           {"admin", `{"route":{"name":"access","models":["openai/m"]}}`},
	"InferenceService/ListRoutes":         {"viewer", `{}`},
	"InferenceService/DeleteRoute":        {"admin", `{"name":"$ROUTE"}`},
	"InferenceService/SetProviderLimit":   {"admin", `{"limit":{"provider":"$PROVIDER","concurrentCalls":1}}`},
	"InferenceService/ListProviderLimits": {"viewer", `{}`},
	"InferenceService/ResolveProvider":    {"agentloop", `{}`},

	"HeadService/GetHead":                {"run", `{}`},
	"HeadService/MoveHead":               {"run", `{"snapshot":"$DIGEST"}`},
	"HeadService/ListKeptSnapshots":      {"worker", `{"orgId":"$ORG","scopeId":"00000000000000000000000000000000"}`},
	"WorkspaceService/ListWorkspaces":    {"viewer program", `{"workflow":"$WORKFLOW"}`},
	"WorkspaceService/GetWorkspace":      {"viewer program", `{"scope":{"workflow":"$WORKFLOW"}}`},
	"WorkspaceService/DiffWorkspace":     {"member", `{"scope":{"workflow":"$WORKFLOW"}}`},
	"WorkspaceService/RollbackWorkspace": {"member", `{"scope":{"workflow":"$WORKFLOW"},"number":1}`},
	"WorkspaceService/ResetWorkspace":    {"member", `{"scope":{"workflow":"$WORKFLOW"}}`},

	"EnvironmentService/GetNotificationSecret": {"runner", `{}`},

	"AuditService/ListAuditEntries":         {"admin", `{}`},
	"AuditService/RecordRunActions":         {"run", `{}`},
	"AuditService/RecordAuditEntry":         {"runner artifact", `{}`},
	"EnvironmentService/CreateEnvironment":  {"admin", `{"name":"access-new"}`},
	"EnvironmentService/ListEnvironments":   {"viewer", `{}`},
	"EnvironmentService/DeleteEnvironment":  {"admin", `{"name":"$SPARE_ENV"}`},
	"EnvironmentService/ResolveEnvironment": {"runner", `{}`},
	"EnvironmentService/GetRunEnvironment":  {"run", `{}`},
	"KeyService/WhoAmI":                     {"viewer", `{}`},
	"KeyService/CreateKey":                  {"admin", `{"name":"new","role":"ROLE_VIEWER"}`},
	"KeyService/CreateWorkerToken":          {"admin", `{"name":"new"}`},
	"KeyService/ListKeys":                   {"admin", `{}`},
	"KeyService/GetKeyName":                 {"viewer", `{"id":"$SPARE_KEY"}`},
	"KeyService/SignIn":                     {"viewer", `{}`},
	"KeyService/SignOut":                    {"viewer", `{}`},
	"KeyService/RevokeKey":                  {"admin", `{"id":"$SPARE_KEY"}`},
	"OrgService/CreateOrg":                  {"operator", `{}`},
	"OrgService/CreateOwnerKey":             {"operator", `{}`},
	"OrgService/ListOrgs":                   {"operator", `{}`},
	"SecretService/SetSecret":               {"admin", `{"environment":"$ENV","name":"S","value":"other"}`},
	"SecretService/BindSecret":              {"admin", `{"environment":"$ENV","name":"$SETTING"}`},
	"PolicyService/SetToolRule":             {"admin", `{"rule":{"selector":{"tool":"none","environment":"$ENV"},"effect":"TOOL_EFFECT_ASK"}}`},
	"PolicyService/ListToolRules":           {"viewer run", `{}`},
	"PolicyService/DeleteToolRule":          {"admin", `{"selector":{"tool":"none","environment":"$ENV"}}`},
	"SecretService/ListSecrets":             {"viewer", `{"environment":"$ENV"}`},
	"SecretService/DeleteSecret":            {"admin", `{"name":"$SETTING"}`},
	"TokenService/Authenticate":             {"runner agentloop artifact computer", `{}`},
	"TokenService/MintRunToken":             {"runner", `{}`},
	"TokenService/RevokeWorkerToken":        {"runner", `{}`},
	"VariableService/SetVariable":           {"admin", `{"environment":"$ENV","name":"V","value":"other"}`},
	"VariableService/ListVariables":         {"viewer", `{}`},
	"VariableService/DeleteVariable":        {"admin", `{"name":"$SETTING"}`},

	"AttemptService/RenewLease":             {"run", `{}`},
	"AttemptService/AwaitCancel":            {"run", `{}`},
	"AttemptService/Report":                 {"run", `{}`},
	"AttemptService/GetGrant":               {"agentloop artifact computer auth", `{}`},
	"JournalService/HoldCheckpoint":         {"run", `{"snapshot":"$DIGEST"}`},
	"JournalService/ListCheckpoints":        {"worker", `{}`},
	"ForkService/ListForkPoints":            {"viewer", `{"runId":"$RUN"}`},
	"ForkService/ForkRun":                   {"member", `{"runId":"$RUN","from":"x"}`},
	"RecordingService/GiveUpRecordings":     {"artifact", `{}`},
	"RecordingService/ListLastingSnapshots": {"artifact", `{}`},
	"RecordingService/GiveUpDiskRecordings": {"worker", `{}`},
	"RunService/RetryRun":                   {"member", `{"id":"$RUN"}`},
	"RunService/ReplayRun":                  {"member", `{"id":"$RUN"}`},
	"JournalService/ReadRecordedEnd":        {"run", `{}`},
	"JournalService/ReadJournal":            {"run", `{}`},
	"RunService/StartRun":                   {"member", `{"workflow":"$WORKFLOW"}`},
	"RunService/GetRun":                     {"viewer program run-client", `{"id":"$RUN"}`},
	"RunService/ListRuns":                   {"viewer program", `{}`},
	"RunService/CancelRun":                  {"member", `{"id":"$RUN"}`},
	"RunService/StreamEvents":               {"viewer program run-client", `{"runId":"$RUN"}`},
	"TranscriptService/ListTranscripts":     {"member", `{"runId":"$RUN"}`},
	"TranscriptService/GetTranscript":       {"member", `{"runId":"$RUN","agentId":"agent-1"}`},
	"TranscriptService/GetModelRequest":     {"member", `{"runId":"$RUN","agentId":"agent-1","number":1}`},
	"WorkerService/Announce":                {"worker", `{"worker":$INFO}`},
	"WorkerService/Claim":                   {"worker", `{"worker":$INFO}`},
	"WorkerService/ListWorkers":             {"viewer", `{}`},
	"WorkerService/RemoveWorker":            {"admin", `{"id":"$SPARE_WORKER"}`},
	"WorkflowService/DeployWorkflow":        {"member", `{"packageDigest":"$DIGEST"}`},
	"WorkflowService/CreateVersion":         {"member", `{"packageDigest":"$DIGEST"}`},
	"WorkflowService/ListSecretUsers":       {"auth", `{}`},
	"WorkflowService/CloseEnvironment":      {"auth", `{}`},
	"WorkflowService/GetWorkflow":           {"viewer program", `{"workflow":"$WORKFLOW"}`},
	"WorkflowService/ListWorkflows":         {"viewer program", `{}`},
	"WorkflowService/SetWorkflowEnabled":    {"member", `{"workflow":"$WORKFLOW","enabled":true}`},
	"WorkflowService/DeleteWorkflow":        {"admin", `{"workflow":"$WORKFLOW"}`},
}

var (
	roles = []string{"viewer", "member", "admin", "owner"}
	parts = append([]string{rpc.Gateway, rpc.Worker, rpc.Operator}, rpc.Services...)
)

func (r rule) lists(name string) bool { return slices.Contains(strings.Fields(r.who), name) }

// least is the index of the lowest role that may call, or -1.
func (r rule) least() int { return slices.IndexFunc(roles, r.lists) }

func (r rule) public() bool { return r.least() >= 0 || r.lists("worker") || r.lists("run") }

func (r rule) admits(caller string) bool {
	if rank := slices.Index(roles, caller); rank >= 0 {
		return r.least() >= 0 && rank >= r.least()
	}
	return r.lists(caller)
}

// tenant is an org with one of everything, and a token of every kind.
type tenant struct {
	tokens map[string]string
	names  map[string]string
}

func newTenant(t *testing.T, c *client) tenant {
	setting, pool := strings.ReplaceAll(unique("ACCESS"), "-", "_"), unique("pool")
	flow := newPkg(t, fmt.Sprintf(`"runs_on": {"kind": "self-hosted", "pool": %q}, "permissions": {"id_token": "write"}`, pool), "export default () => 1")
	deployed := decode[struct {
		Workflow *struct {
			ID      string
			Version struct{ PackageDigest string }
		}
	}](t, c.ok("deploy", flow.Dir, "--json")).Workflow
	n := tenant{
		tokens: map[string]string{"nobody": "", "stranger": "trestle_key_UNKNOWN", "worker": c.ok("workers", "token")},
		names: map[string]string{
			"WORKFLOW": deployed.ID, "DIGEST": deployed.Version.PackageDigest, "SETTING": setting, "SPARE_WORKER": rpc.NewID(),
			"ENV": unique("access-env"), "SPARE_ENV": unique("access-spare"),
			"SPARE_KEY": decode[struct{ Key struct{ ID string } }](t, c.ok("keys", "create", "spare", "--json")).Key.ID,
		},
	}
	for _, role := range roles {
		n.tokens[role] = c.ok("keys", "create", role, "--role", role)
	}
	c.ok("environments", "create", n.names["ENV"])
	c.ok("environments", "create", n.names["SPARE_ENV"])
	c.ok("secrets", "set", setting, "--value", "kept-secret")
	c.ok("variables", "set", setting, "kept")

	// The test is the pool's worker.
	ctx, conn := c.api()
	n.names["SESSION"] = c.newSession(declared(t, `export default Chain({ id: "SLUG", steps: [node("echo", (x) => x)] });`), "").id
	workers, info := runnerv1.NewWorkerServiceClient(conn), &runnerv1.WorkerInfo{Id: n.names["SPARE_WORKER"], ContractVersion: 1, Name: "test", Pool: pool, Slots: 1}
	_, err := workers.Announce(rpc.WithToken(ctx, c.ok("workers", "token")), &runnerv1.AnnounceRequest{Worker: info})
	must(t, err)
	info.Id = rpc.NewID()
	n.names["INFO"] = protojson.Format(info)
	for _, kind := range []string{"ended run", "run"} {
		n.names["RUN"] = c.start(flow.Slug)
		claim, err := workers.Claim(rpc.WithToken(ctx, n.tokens["worker"]), &runnerv1.ClaimRequest{Worker: info})
		must(t, err)
		n.tokens[kind], n.names["ORG"] = claim.GetAssignment().GetRunToken(), claim.GetAssignment().GetOrgId()
		minted, err := authv1.NewCredentialServiceClient(conn).MintApiToken(rpc.WithToken(ctx, n.tokens[kind]), &authv1.MintApiTokenRequest{})
		must(t, err)
		n.tokens[strings.Replace(kind, "run", "program", 1)] = minted.GetToken()
	}
	attempts := runnerv1.NewAttemptServiceClient(conn)
	_, err = attempts.Report(rpc.WithToken(ctx, n.tokens["ended run"]), &runnerv1.ReportRequest{Outcome: &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}})
	must(t, err)
	n.names["ARTIFACT"], err = beginUpload(rpc.WithToken(ctx, n.tokens["run"]), t, conn, headerOf("", "a"))("a")
	must(t, err)
	schedule, err := runnerv1.NewChildServiceClient(conn).ScheduleChild(rpc.WithToken(ctx, n.tokens["run"]),
		&runnerv1.ScheduleChildRequest{Workflow: flow.Slug, Key: "daily", When: &runnerv1.When{Rate: "1 day"}})
	must(t, err)
	n.names["SCHEDULE"], n.names["HOOK"], n.names["SLUG"] = schedule.GetId(), unique("access-hook"), flow.Slug
	c.ok("webhooks", "create", n.names["HOOK"])
	n.names["PROVIDER"] = unique("access-provider")
	c.ok("inference", "add", n.names["PROVIDER"], "--source", "openai_compatible", "--base-url", models.URL, "--model", "m")
	n.names["ROUTE"] = unique("access-route")
	c.ok("inference", "route", "set", n.names["ROUTE"], "openai/m")
	n.tokens["client"] = c.clientToken(&runnerv1.CreateClientTokenRequest{Scope: forSession(n.names["SESSION"])})
	n.tokens["run-client"] = c.clientToken(&runnerv1.CreateClientTokenRequest{Scope: forRun(n.names["RUN"])})
	_, err = runnerv1.NewGateServiceClient(conn).Ask(rpc.WithToken(ctx, n.tokens["run"]),
		&runnerv1.AskRequest{Entry: "k", Key: "k", Prompt: "?", InputJson: `{"kind":"text"}`, Assignees: []string{"client"}, NoWait: true})
	must(t, err)
	c.ok("cancel", n.names["RUN"]) // So that AwaitCancel answers at once.
	n.names["QUEUED"] = c.start(flow.Slug)
	return n
}

// call makes any kind of call with one request, and returns its answers as text.
func (n tenant) call(ctx context.Context, t *testing.T, conn grpc.ClientConnInterface, m rpc.Method, r rule, token string) (string, error) {
	text := r.request
	for name, value := range n.names {
		text = strings.ReplaceAll(strings.ReplaceAll(text, `"$`+name+`"`, `"`+value+`"`), `:$`+name, ":"+value)
	}
	request := dynamicpb.NewMessage(m.Input())
	must(t, protojson.Unmarshal([]byte(text), request))
	stream, err := conn.NewStream(rpc.WithToken(ctx, token), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, m.Path)
	if err != nil {
		return "", err
	}
	_, _ = stream.SendMsg(request), stream.CloseSend() // RecvMsg has any failure.
	for answers := ""; ; {
		answer := dynamicpb.NewMessage(m.Output())
		if err := stream.RecvMsg(answer); errors.Is(err, io.EOF) {
			return answers, nil
		} else if err != nil {
			return answers, err
		}
		answers += protojson.Format(answer)
	}
}

func refused(err error) bool {
	return fault.Is(err, fault.Unauthorized) || fault.Is(err, fault.Forbidden) || fault.Is(err, fault.AttemptEnded)
}

func eachRule(t *testing.T, visit func(m rpc.Method, r rule)) {
	for _, m := range rpc.Methods() {
		r, ok := rules[string(m.Parent().Name())+"/"+string(m.Name())]
		if !ok {
			t.Fatalf("%s has no rule in this test", m.Path)
		}
		visit(m, r)
	}
}

// The lease is long because this test holds an attempt and never renews it.
func TestEveryRPCRefusesWhomItShould(t *testing.T) {
	bothModesOwn(t, map[string]string{"TRESTLE_LEASE": "10m"}, func(t *testing.T, c *client) {
		n := newTenant(t, c)
		ctx, conn := c.with("TRESTLE_TOKEN", "").api()
		eachRule(t, func(m rpc.Method, r rule) {
			for caller, token := range n.tokens {
				if r.public() && r.admits(caller) {
					continue
				}
				_, err := n.call(ctx, t, conn, m, r, token)
				if r.public() && !refused(err) || !r.public() && !fault.Is(err, fault.NotFound) {
					t.Errorf("%s let %q through: %v", m.Path, caller, err)
				}
			}
		})
		if c.Mesh != nil {
			checkOtherOrg(ctx, t, c, n, conn)
			checkCertificates(ctx, t, c, n)
		}
		eachRule(t, func(m rpc.Method, r rule) {
			for _, caller := range strings.Fields(r.who) {
				if !r.public() {
					continue
				}
				if _, err := n.call(ctx, t, conn, m, r, n.tokens[caller]); refused(err) || fault.Is(err, fault.Internal) {
					t.Errorf("%s refused %q: %v", m.Path, caller, err)
				}
			}
		})
	})
}

// checkOtherOrg has another org's owner and worker name this org's things.
func checkOtherOrg(ctx context.Context, t *testing.T, c *client, n tenant, conn grpc.ClientConnInterface) {
	owner, err := c.Mesh.CreateOrg("other")
	must(t, err)
	worker := c.with("TRESTLE_TOKEN", owner).ok("workers", "token")
	eachRule(t, func(m rpc.Method, r rule) {
		if r.least() < 0 {
			return
		}
		answer, err := n.call(ctx, t, conn, m, r, owner)
		if strings.Contains(r.request, "$") && !fault.Is(err, fault.NotFound) && !fault.Is(err, fault.PackageMissing) {
			t.Errorf("%s found a thing of another org: %s, %v", m.Path, answer, err)
		}
		for name, value := range n.names {
			if strings.Contains(answer, value) {
				t.Errorf("%s showed another org's %s: %s", m.Path, name, answer)
			}
		}
	})
	claim, _ := rpc.FindMethod(runnerv1.WorkerService_Claim_FullMethodName)
	brief, cancel := context.WithTimeout(ctx, time.Second) // An empty claim would wait.
	defer cancel()
	if answer, err := n.call(brief, t, conn, claim, rules["WorkerService/Claim"], worker); answer != "" || refused(err) {
		t.Errorf("another org's worker claimed %s: %v", answer, err)
	}
	equal(t, "attempts at the queued run", c.show(n.names["QUEUED"]).Attempt, 0)
}

// checkCertificates has each part call each service directly, with an owner key.
func checkCertificates(ctx context.Context, t *testing.T, c *client, n tenant) {
	for _, part := range parts {
		identity, err := rpc.LoadIdentity(c.Mesh.CertsDir+"/"+part, part)
		must(t, err)
		conns := map[string]*grpc.ClientConn{}
		for _, service := range rpc.Services {
			conns[service], err = identity.Dial(service, []string{c.Mesh.Process(service, 0).Addr})
			must(t, err)
			defer conns[service].Close()
		}
		eachRule(t, func(m rpc.Method, r rule) {
			if part == rpc.Gateway && r.public() || part == rpc.Worker && r.lists("worker") {
				return // Every other test makes these calls.
			}
			_, err := n.call(ctx, t, conns[m.Service], m, r, n.tokens["owner"])
			if fault.Is(err, fault.Forbidden) == (r.lists(part) && !r.public()) {
				t.Errorf("%s, called by the %s: %v", m.Path, part, err)
			}
		})
	}
}
