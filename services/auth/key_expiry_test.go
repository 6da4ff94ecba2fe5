package auth_test

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	day                    = 24 * time.Hour
	unstated time.Duration = 0
	never    time.Duration = -1
)

func keyFor(role apiv1.Role, lifetime time.Duration) *authv1.CreateKeyRequest {
	req := &authv1.CreateKeyRequest{Name: "ci", Role: role}
	if lifetime == never {
		req.Expiry = &authv1.CreateKeyRequest_NeverExpires{NeverExpires: true}
	} else if lifetime != unstated {
		req.Expiry = &authv1.CreateKeyRequest_Lifetime{Lifetime: durationpb.New(lifetime)}
	}
	return req
}

func TestAKeyExpiresWithAllThatItMade(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		key := must(m.keys.CreateKey(m.owner, keyFor(owner, 2*day)))
		brief := m.as(key.GetToken())
		equal(t, "the key's name", must(m.holder(key.GetToken())).GetName(), "ci")
		for _, lifetime := range []time.Duration{3 * day, never} {
			refused(t, "a key that outlasts its maker", errOf(m.keys.CreateKey(brief, keyFor(owner, lifetime))), fault.Forbidden, "lasts longer")
		}
		first := must(m.keys.WhoAmI(m.owner, &authv1.WhoAmIRequest{})).GetKey().GetId()
		refused(t, "leaving only a key that expires", errOf(m.keys.RevokeKey(brief, &authv1.RevokeKeyRequest{Id: first})), fault.Conflict, "--expires never")

		tokens := []string{
			key.GetToken(),
			must(m.keys.CreateKey(brief, keyFor(member, unstated))).GetToken(),
			must(m.keys.CreateWorkerToken(brief, &authv1.CreateWorkerTokenRequest{Name: "pool"})).GetToken(),
			must(m.keys.SignIn(brief, &authv1.SignInRequest{})).GetToken(),
		}
		lasting := must(m.keys.CreateKey(m.owner, keyFor(member, unstated))).GetToken()
		m.pass(day)
		for _, token := range tokens {
			must(m.holder(token))
		}
		m.pass(day)
		for _, token := range tokens {
			refused(t, "after two days", errOf(m.holder(token)), fault.Unauthorized, "expired at")
		}
		m.pass(1000 * day)
		must(m.holder(lasting))
	})
}

func TestAPersonsKeysGoWithThem(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, m *team) {
		ada := m.account("ada@example.com", "ops")
		token := must(m.signIn(ada))
		id := must(m.holder(token)).GetId()
		usual := must(m.keys.CreateKey(m.as(token), keyFor(member, unstated))).GetKey()
		equal(t, "the default lifetime", usual.GetExpireTime().AsTime().Sub(usual.GetCreateTime().AsTime()), 90*day)
		direct := must(m.keys.CreateKey(m.as(token), keyFor(admin, never))).GetToken()
		indirect := must(m.keys.CreateKey(m.as(direct), keyFor(member, unstated))).GetToken()
		equal(t, "the maker of a key's key", must(m.holder(indirect)).GetMakerId(), id)
		equal(t, "a key's address", must(m.holder(indirect)).GetEmail(), "")

		must(m.people.RemovePerson(m.owner, &authv1.RemovePersonRequest{Email: ada.Email, KeepKeys: true}))
		must(m.holder(indirect))
		equal(t, "the ID of a person who comes back", must(m.holder(must(m.signIn(ada)))).GetId(), id)
		equal(t, "the revoked keys", len(must(m.people.RemovePerson(m.owner, &authv1.RemovePersonRequest{Email: ada.Email})).GetRevokedKeys()), 3)
		for _, key := range []string{direct, indirect} {
			refused(t, "a removed person's key", errOf(m.holder(key)), fault.Unauthorized, "revoked")
		}
	})
}
