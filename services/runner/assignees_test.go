package runner_test

import (
	"fmt"
	"strings"
	"testing"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func TestAssigneesNamePeopleAndGroups(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", "")
	a, dev := m.start(m.owner, "a"), m.person("dev", "Release Managers")
	key := m.add(&authv1.KeyHolder{Name: "dev@example.com", MakerId: dev.GetId()})
	viewer := m.add(&authv1.KeyHolder{Email: "viewer@example.com", Role: apiv1.Role_ROLE_VIEWER})
	for i, c := range []struct {
		assignees []string
		who       *authv1.KeyHolder
		may       bool
	}{
		{[]string{"user:Dev@Example.COM"}, dev, true},
		{[]string{"user:dev@example.com"}, key, false},
		{[]string{"user:dev@example.com"}, m.owner, false},
		{[]string{"user:" + strings.ToLower(key.GetId())}, key, true},
		{[]string{"role:admin", "group:Release Managers"}, dev, true},
		{[]string{"group:Release"}, dev, false},
		{[]string{"user:viewer@example.com"}, viewer, true},
		{nil, viewer, false},
	} {
		m.ask(a, &runnerv1.AskRequest{Key: fmt.Sprint(i), Assignees: c.assignees})
		if err := m.answer(c.who, a, fmt.Sprint(i)); c.may && err != nil || !c.may && !fault.Is(err, fault.Forbidden) {
			t.Errorf("%v, answered by %v: %v", c.assignees, c.who, err)
		}
	}
	for _, nobody := range []string{"dev@example.com", "user:dev", "user:", "group:", "role:root", "user:a@example.com, b@example.com"} {
		if err := m.tryAsk(a, &runnerv1.AskRequest{Assignees: []string{nobody}}); !fault.Is(err, fault.Validation) {
			t.Errorf("%q: %v", nobody, err)
		}
	}
}

func TestAnAnswerKeepsItsName(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", "")
	a, dev := m.start(m.owner, "a"), m.person("dev")
	m.ask(a, nil)
	must(0, m.answer(dev, a, "ship"))
	events := m.events(a)
	resolved := events[len(events)-1].GetHumanInputResolved()
	got := must(runnerv1.NewGateServiceClient(m.gateway).GetAnswer(m.as(m.owner),
		&runnerv1.GetAnswerRequest{RunId: a.GetRunId(), GateId: resolved.GetRequestId(), WithGate: true}))
	want := dev.GetId() + " dev dev@example.com"
	m.has(resolved.GetAnsweredBy()+" "+resolved.GetAnsweredByName()+" "+resolved.GetAnsweredByEmail(), want)
	m.has(got.GetAnsweredBy()+" "+got.GetAnsweredByName()+" "+got.GetAnsweredByEmail()+" "+got.GetGate().GetPrompt(), want+" Ship?")
	m.has(fmt.Sprint(m.answer(m.owner, a, "ship")), "answered already, by dev (dev@example.com)")
}

func TestTheStarterFindsNoWayToAnswer(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", "")
	m.deploy("source", "")
	m.deploy("follower", `"triggers": [{"kind": "workflow_run", "workflows": ["source"]}]`)
	dev, lead := m.person("dev"), m.person("lead")
	key, otherKey := m.add(&authv1.KeyHolder{MakerId: dev.GetId()}), m.add(&authv1.KeyHolder{MakerId: dev.GetId()})
	retry := func(who *authv1.KeyHolder, a *runnerv1.Assignment) *runnerv1.Assignment {
		m.fail(a)
		must(runnerv1.NewRunServiceClient(m.gateway).RetryRun(m.as(who), &runnerv1.RetryRunRequest{Id: a.GetRunId()}))
		return m.claim()
	}
	follow := func(a *runnerv1.Assignment) *runnerv1.Assignment {
		m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: "1"}})
		return m.claim()
	}
	past := &runnerv1.When{At: "2020-01-01T00:00:00Z"}
	schedule := func(a *runnerv1.Assignment) *runnerv1.Assignment {
		must(runnerv1.NewChildServiceClient(m.worker).ScheduleChild(m.in(a), &runnerv1.ScheduleChildRequest{Workflow: "a", Key: "k", When: past}))
		return m.claim()
	}
	must(runnerv1.NewScheduleServiceClient(m.gateway).CreateSchedule(m.as(key), &runnerv1.CreateScheduleRequest{Workflow: "a", When: past}))
	for name, a := range map[string]*runnerv1.Assignment{
		"a run that they scheduled":      m.claim(),
		"a run that theirs scheduled":    schedule(m.start(dev, "a")),
		"their own run":                  m.start(dev, "a"),
		"their key's run":                m.start(key, "a"),
		"a grandchild":                   m.child(m.child(m.start(dev, "a"), "a"), "a"),
		"their retry of another's run":   retry(dev, m.start(m.owner, "a")),
		"another's retry of their child": retry(m.owner, retry(m.owner, m.child(m.start(key, "a"), "a"))),
		"a run that theirs triggered":    follow(m.start(dev, "source")),
	} {
		m.ask(a, &runnerv1.AskRequest{ExcludeStarter: true, Key: "event:paid", MatchJson: "{}", InputJson: `{"kind": "text"}`})
		m.ask(a, &runnerv1.AskRequest{ExcludeStarter: true})
		for _, who := range []*authv1.KeyHolder{dev, key, otherKey} {
			_, sendErr := runnerv1.NewSessionServiceClient(m.gateway).SendEvent(m.as(who), &runnerv1.SendEventRequest{Id: a.GetRunId(), Event: "paid"})
			if err := m.answer(who, a, "ship"); !fault.Is(err, fault.Forbidden) || !fault.Is(sendErr, fault.Forbidden) {
				t.Errorf("%s, by %v: an answer gives %v, and an event %v", name, who, err, sendErr)
			}
		}
		if err := m.answer(lead, a, "ship"); err != nil {
			t.Errorf("%s, by someone else: %v", name, err)
		}
		m.ask(a, nil)
		if err := m.answer(dev, a, "ship"); err != nil {
			t.Errorf("%s, with no exclusion: %v", name, err)
		}
	}
}

func TestDeletingTheParentDoesNotLetItsStarterAnswer(t *testing.T) {
	m := newTeam(t)
	m.deploy("parent", "")
	m.deploy("a", "")
	dev := m.person("dev")
	parent := m.start(dev, "parent")
	a := m.child(parent, "a")
	m.ask(a, &runnerv1.AskRequest{ExcludeStarter: true})
	m.fail(parent)
	must(runnerv1.NewWorkflowServiceClient(m.gateway).DeleteWorkflow(m.as(m.owner), &runnerv1.DeleteWorkflowRequest{Workflow: "parent"}))
	if err := m.answer(dev, a, "ship"); !fault.Is(err, fault.Forbidden) {
		t.Errorf("a question from before: %v", err)
	}
	m.has(fmt.Sprint(m.tryAsk(a, &runnerv1.AskRequest{ExcludeStarter: true})), parent.GetRunId()+" that led to it has been deleted")
}
