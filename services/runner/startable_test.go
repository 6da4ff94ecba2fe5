package runner_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestWhatIsStartableIsWhatStartRunTakes(t *testing.T) {
	inOrg(t, func(t *testing.T, m *testOrg) {
		slugs := []string{"admins", "child", "off", "open", "staged"}
		m.deploy("", `"slug": "open", "description": "in the base"`)
		m.deploy("production", `"slug": "open", "description": "in production"`)
		m.deploy("", `"slug": "admins", "callable_by": {"roles": ["admin"]}`)
		m.deploy("", `"slug": "child", "callable_by": "workflows_only"`)
		m.deploy("", `"slug": "off"`)
		m.deploy("staging", `"slug": "staged"`)
		must(m.workflows.SetWorkflowEnabled(m.owner, &runnerv1.SetWorkflowEnabledRequest{Workflow: "off"}))
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_ADMIN)
		client := runnerv1.NewStartableServiceClient(m.gateway)

		for _, c := range []struct {
			who               context.Context
			environment, want string
		}{
			{m.member, "", "open in the base;"}, {m.admin, "", "admins ;open in the base;"}, {m.member, "staging", "open in the base;staged ;"},
			{m.member, "production", ""}, {m.admin, "production", "open in production;"}, {m.person("vie", apiv1.Role_ROLE_VIEWER), "", ""},
		} {
			page, _ := client.ListStartable(c.who, &runnerv1.ListStartableRequest{Environment: c.environment})
			listed := ""
			for _, w := range page.GetWorkflows() {
				listed += w.GetSlug() + " " + w.GetSignature().GetDescription() + ";"
			}
			m.want("the list in "+c.environment, listed, c.want)
			for _, slug := range slugs {
				one, err := client.ListStartable(c.who, &runnerv1.ListStartableRequest{Environment: c.environment, Slugs: []string{slug}})
				_, startErr := m.runs.StartRun(c.who, &runnerv1.StartRunRequest{Workflow: slug, Environment: c.environment})
				if listed := len(one.GetWorkflows()) == 1; listed != (startErr == nil) || !listed && err == nil && one.GetRefusals()[slug] == nil {
					t.Errorf("%s in %q: the list has %v, %v, and StartRun gives %v", slug, c.environment, one, err, startErr)
				}
			}
		}
	})
}

func TestAPageOfStartableWorkflowsEndsAtItsSize(t *testing.T) {
	inOrg(t, func(t *testing.T, m *testOrg) {
		large := &signature.Signature{Input: &signature.Side{Schema: fmt.Appendf(nil, `{"description":"%0250000d"}`, 0)}}
		for i := range 10 {
			d := &descriptor.Descriptor{Slug: fmt.Sprint("w", i), CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}}
			must(m.rows.Deploy(t.Context(), m.org, store.Version{PackageDigest: "sha256:0", Descriptor: d, Signature: large}, store.Change{}, time.Now()))
		}
		client := runnerv1.NewStartableServiceClient(m.gateway)
		first := must(client.ListStartable(m.member, &runnerv1.ListStartableRequest{}))
		last := must(client.ListStartable(m.member, &runnerv1.ListStartableRequest{PageToken: first.GetNextPageToken()}))
		m.want("the first page", len(first.GetWorkflows()), "9")
		m.want("the last", fmt.Sprint(len(last.GetWorkflows()), " ", last.GetWorkflows()[0].GetSlug(), last.GetNextPageToken()), "1 w9")
	})
}
