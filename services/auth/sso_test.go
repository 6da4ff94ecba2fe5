package auth_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func TestAPersonKeepsTheirIDAndNobodyElseGetsIt(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		ada := m.account("Ada@Example.com", "ops", "devs", "chess club")
		first := must(m.signIn(ada))
		was := must(m.holder(first))
		equal(t, "the holder", fmt.Sprintf("%s, %s, %s, %q", was.GetName(), was.GetEmail(), was.GetRole(), was.GetGroups()),
			`Ada Example, ada@example.com, ROLE_ADMIN, ["chess club" "devs" "ops"]`)
		equal(t, "the person whom a channel names", must(m.find("ADA@example.com")).GetId(), was.GetId())

		ada.Email, ada.Groups = "ada@example.org", []string{"devs"}
		must(0, m.provider.SetAccount(ada))
		must(m.signIn(ada))
		now := must(m.holder(first))
		equal(t, "the first sign-in after a second", fmt.Sprint(now.GetId(), now.GetEmail(), now.GetRole()), fmt.Sprint(was.GetId(), ada.Email, member))

		must(0, m.db.Write(m.owner, `UPDATE auth_people SET issuer = 'https://before.example', subject = 'another'`))
		equal(t, "the ID after a move to another issuer", must(m.holder(must(m.signIn(ada)))).GetId(), was.GetId())

		successor := m.account(ada.Email, "devs")
		refused(t, "another account with the address", errOf(m.signIn(successor)), fault.Conflict, "trestle people remove")
		must(m.people.RemovePerson(m.owner, &authv1.RemovePersonRequest{Email: ada.Email}))
		refused(t, "a removed person", errOf(m.holder(first)), fault.Unauthorized, "sign in again")
		if must(m.holder(must(m.signIn(successor)))).GetId() == was.GetId() {
			t.Error("the address's next holder has the ID of its last")
		}
		equal(t, "a removed person's name", must(m.keys.GetKeyName(m.owner, &authv1.GetKeyNameRequest{Id: was.GetId()})).GetName(), ada.Name)

		unverified := m.account("eve@example.com", "ops")
		unverified.Unverified = true
		must(0, m.provider.SetAccount(unverified))
		refused(t, "an unverified address", errOf(m.signIn(unverified)), fault.Forbidden, "no verified email")

		must(m.signIn(m.account("bob@example.com", "devs")))
		page := must(m.people.ListPeople(m.owner, &authv1.ListPeopleRequest{PageSize: 1}))
		last := must(m.people.ListPeople(m.owner, &authv1.ListPeopleRequest{PageSize: 1, PageToken: page.GetNextPageToken()}))
		equal(t, "the pages", page.GetPeople()[0].GetEmail()+" "+last.GetPeople()[0].GetEmail()+last.GetNextPageToken(), "ada@example.org bob@example.com")
	})
}

func TestAFlowEndsOnlyInTheBrowserThatBeganIt(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		ada := m.account("ada@example.com", "devs")
		theirs := m.visitProvider(ada)
		for what, change := range map[string]func(trip){
			"another browser's answer": func(tr trip) { tr.State, tr.Code = theirs.GetState(), theirs.GetCode() },
			"another org's address":    func(tr trip) { tr.Org = "other" },
			"a later deadline":         func(tr trip) { tr.Flow = strings.Replace(tr.GetFlow(), "_", "_9", 1) },
			"no flow":                  func(tr trip) { tr.Flow = "" },
		} {
			tr := m.visitProvider(ada)
			change(tr)
			refused(t, what, errOf(m.finish(tr)), fault.Unauthorized, "another browser")
		}
		mine := m.visitProvider(ada)
		mine.Code = m.visitProvider(ada).GetCode()
		refused(t, "a code of another verifier", errOf(m.finish(mine)), fault.Unauthorized, "invalid_grant")

		token := must(m.finish(theirs))
		refused(t, "a code that was used", errOf(m.finish(theirs)), fault.Unauthorized, "invalid_grant")
		for _, guess := range []string{"", theirs.GetChallenge()} {
			refused(t, "the code without the secret", errOf(m.holder(strings.TrimSuffix(token, theirs.secret)+guess)), fault.Unauthorized, "")
		}
		refused(t, "a sign-in that would renew itself", errOf(m.keys.SignIn(m.as(token), &authv1.SignInRequest{})), fault.Forbidden, "")

		other := m.as(must(m.orgs.CreateOrg(t.Context(), &authv1.CreateOrgRequest{Name: "other"})).GetToken())
		equal(t, "whether several orgs need a name", must(m.sso.GetSsoOffer(t.Context(), &authv1.GetSsoOfferRequest{})).GetNeedsOrg(), true)
		for _, name := range []string{"", "other", "nowhere"} {
			refused(t, "the org "+name, errOf(m.sso.BeginSso(t.Context(), &authv1.BeginSsoRequest{Org: name})), fault.NotFound, "single sign-on")
		}
		id := must(m.people.ListSignIns(m.owner, &authv1.ListSignInsRequest{})).GetSignIns()[0].GetId()
		refused(t, "another org's sign-in", errOf(m.people.RevokeSignIns(other, revokeOne(id))), fault.NotFound, "")
		refused(t, "another org's person", errOf(m.people.RevokeSignIns(other, revokeAll(ada.Email))), fault.NotFound, "")
		equal(t, "another org's people", len(must(m.people.ListPeople(other, &authv1.ListPeopleRequest{})).GetPeople()), 0)
	})
}

func revokeOne(id string) *authv1.RevokeSignInsRequest {
	return &authv1.RevokeSignInsRequest{Which: &authv1.RevokeSignInsRequest_Id{Id: id}}
}

func revokeAll(email string) *authv1.RevokeSignInsRequest {
	return &authv1.RevokeSignInsRequest{Which: &authv1.RevokeSignInsRequest_Email{Email: email}}
}

func TestASignInEndsForCallsAndForChannels(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		ada := m.account("ada@example.com", "devs")
		for _, end := range []struct {
			what string
			do   func(token string)
		}{
			{"signing out", func(token string) { must(m.keys.SignOut(m.as(token), &authv1.SignOutRequest{})) }},
			{"revoking all", func(string) {
				must(m.signIn(ada))
				equal(t, "the revoked", must(m.people.RevokeSignIns(m.owner, revokeAll("ADA@example.com"))).GetRevoked(), 2)
			}},
			{"revoking each", func(token string) {
				must(m.signIn(ada))
				listed := must(m.people.ListSignIns(m.owner, &authv1.ListSignInsRequest{Email: ada.Email})).GetSignIns()
				must(m.people.RevokeSignIns(m.owner, revokeOne(listed[0].GetId())))
				must(m.holder(token))
				must(m.people.RevokeSignIns(m.owner, revokeOne(listed[1].GetId())))
			}},
			{"a day", func(token string) {
				m.pass(23 * time.Hour)
				must(m.holder(token))
				m.pass(time.Hour)
			}},
			{"a shorter lifetime", func(string) {
				m.pass(2 * time.Hour)
				m.settings.Lifetime = durationpb.New(time.Hour)
				must(0, m.save(m.owner, ""))
			}},
			{"leaving the group", func(string) {
				left := ada
				left.Groups = nil
				must(0, m.provider.SetAccount(left))
				refused(t, "no group", errOf(m.signIn(left)), fault.Unauthorized, "no group that has a role")
				must(0, m.provider.SetAccount(ada))
			}},
			{"another claim", func(string) {
				m.settings.GroupsClaim, m.settings.DefaultRole = "roles", viewer
				must(0, m.save(m.owner, ""))
			}},
			{"deleting the settings, even if they come back", func(string) {
				location := must(database.Column[string](m.db.Row(m.owner, `SELECT location FROM auth_values`)))
				must(m.sso.DeleteSso(m.owner, &authv1.DeleteSsoRequest{}))
				left, _, err := m.secrets.Get(m.owner, location)
				equal(t, "the deleted client secret", must(left, err), "")
				must(0, m.save(m.owner, m.clientSecret))
			}},
		} {
			token := must(m.signIn(ada))
			must(m.holder(token))
			must(m.find(ada.Email))
			end.do(token)
			refused(t, "a call after "+end.what, errOf(m.holder(token)), fault.Unauthorized, "sign in again")
			refused(t, "a channel after "+end.what, errOf(m.find(ada.Email)), fault.NotFound, "not signed in")
		}
	})
}

func TestTheSettingsDecideEachCallsRole(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		refused(t, "a group with no role", errOf(m.signIn(m.account("eve@example.com", "guests"))), fault.Unauthorized, "letter case")
		token := must(m.signIn(m.account("ada@example.com", "devs")))
		delete(m.settings.GroupRoles, "devs")
		must(0, m.save(m.owner, ""))
		refused(t, "a call with no role", errOf(m.holder(token)), fault.Unauthorized, `their groups are ["devs"]`)
		refused(t, "a channel with no role", errOf(m.find("ada@example.com")), fault.NotFound, "no longer has a role")
		m.settings.DefaultRole, m.settings.Domains = viewer, []string{"EXAMPLE.com"}
		must(0, m.save(m.owner, ""))
		equal(t, "the default role", must(m.holder(token)).GetRole(), viewer)
		refused(t, "another domain", errOf(m.signIn(m.account("eve@notexample.com", "ops"))), fault.Unauthorized, "domain")
		equal(t, "the people, without strangers", len(must(m.people.ListPeople(m.owner, &authv1.ListPeopleRequest{})).GetPeople()), 1)

		m.settings.Lifetime = durationpb.New(91 * 24 * time.Hour)
		refused(t, "too long a lifetime", m.save(m.owner, ""), fault.Validation, "1m to 90d")
		m.settings.Lifetime, m.settings.ClientId = nil, "another"
		refused(t, "the stored secret for another client", m.save(m.owner, ""), fault.Validation, "needs its client secret")
		m.settings.Issuer += "/"
		refused(t, "a mistyped issuer", m.save(m.owner, "secret"), fault.ProviderError, "calls itself")
	})
}

func TestAnAdminCannotBecomeAnOwner(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		ops := m.as(must(m.signIn(m.account("ops@example.com", "ops"))))
		must(0, m.save(ops, ""))
		claim := m.settings.GetGroupsClaim()
		m.settings.GroupsClaim = "name"
		refused(t, "changing who is who", m.save(ops, ""), fault.Forbidden, "only an owner")
		m.settings.GroupsClaim, m.settings.DefaultRole = claim, owner
		refused(t, "a default role", m.save(ops, ""), fault.Forbidden, "role owner")
		m.settings.DefaultRole, m.settings.GroupRoles["founders"] = 0, owner
		refused(t, "a group's role", m.save(ops, ""), fault.Forbidden, "role owner")

		must(0, m.save(m.owner, ""))
		founder := m.account("founder@example.com", "founders")
		must(m.signIn(founder))
		delete(m.settings.GroupRoles, "founders")
		refused(t, "changing an owner's settings", m.save(ops, ""), fault.Forbidden, "role owner")
		refused(t, "deleting them", errOf(m.sso.DeleteSso(ops, &authv1.DeleteSsoRequest{})), fault.Forbidden, "role owner")
		refused(t, "signing an owner out", errOf(m.people.RevokeSignIns(ops, revokeAll(founder.Email))), fault.Forbidden, "role owner")
		refused(t, "removing one", errOf(m.people.RemovePerson(ops, &authv1.RemovePersonRequest{Email: founder.Email})), fault.Forbidden, "role owner")
	})
}
