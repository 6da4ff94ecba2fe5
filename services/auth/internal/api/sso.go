package api

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// How long a person's sign-in may last.
const (
	minSSOLifetime     = time.Minute
	defaultSSOLifetime = 24 * time.Hour
	maxSSOLifetime     = 90 * 24 * time.Hour
)

var errNoPublicURL = fault.New(fault.Unsupported, "single sign-on needs the gateway's URL, which the auth service has not been given").
	WithHint("ask the operator to start it with --public-url")

// ssoSettings is an org's row, whose Sso is nil if it has none. Each client secret
// has an ID of its own, so that it cannot be read with another issuer's row.
type ssoSettings struct {
	*authv1.Sso
	org, secretID string
}

func (s ssoSettings) secretOwner() string { return path.Join("sso", s.org) }

func (s ssoSettings) secretPath() string { return path.Join(s.secretOwner(), s.secretID) }

func findSSO(ctx context.Context, q database.Querier, org string) (ssoSettings, error) {
	found := ssoSettings{Sso: &authv1.Sso{}, org: org}
	var encoded []byte
	if err := q.Row(ctx, `SELECT settings, secret_id FROM auth_sso WHERE org_id = $1`, org)(&encoded, &found.secretID); err != nil {
		return ssoSettings{org: org}, database.OrMissing(err, nil)
	}
	return found, proto.Unmarshal(encoded, found.Sso)
}

func (s ssoSettings) admitsDomain(email string) bool {
	_, domain, _ := strings.Cut(email, "@")
	return len(s.GetDomains()) == 0 || slices.Contains(s.GetDomains(), domain)
}

// roleOf is worked out for every call, so a change of the settings needs no other step.
func (s ssoSettings) roleOf(email string, groups []string) (role apiv1.Role) {
	if !s.admitsDomain(email) {
		return apiv1.Role_ROLE_UNSPECIFIED
	}
	for _, group := range groups {
		role = max(role, s.GetGroupRoles()[group])
	}
	return cmp.Or(role, s.GetDefaultRole())
}

// checkSSORank guards all of the settings and not only the roles, since whoever
// names the provider can have it put them in any group.
func checkSSORank(ctx context.Context, sso *authv1.Sso) error {
	highest := sso.GetDefaultRole()
	for _, role := range sso.GetGroupRoles() {
		highest = max(highest, role)
	}
	return checkRank(ctx, highest, "a single sign-on that admits people")
}

// redirectURI differs by org. With one for all, an org's provider could send a
// browser on to another org's, and would be handed the code that came back.
func (s *Server) redirectURI(orgName string) string {
	return s.PublicURL + "/sign-in/callback/" + orgName
}

// GetSso implements SsoService.
func (s *Server) GetSso(ctx context.Context, _ *authv1.GetSsoRequest) (*authv1.GetSsoResponse, error) {
	if s.PublicURL == "" {
		return nil, errNoPublicURL
	}
	org := access.From(ctx).GetOrgId()
	name, err := orgName(ctx, s.db.Querier, org)
	if err != nil {
		return nil, err
	}
	settings, err := findSSO(ctx, s.db.Querier, org)
	return &authv1.GetSsoResponse{Sso: settings.Sso, RedirectUri: s.redirectURI(name)}, err
}

// normalizeSSO fills in the defaults, and checks what the proto cannot state.
func normalizeSSO(sso *authv1.Sso) error {
	sso.Issuer = strings.TrimSuffix(strings.TrimSpace(sso.GetIssuer()), "/.well-known/openid-configuration")
	sso.GroupsClaim = cmp.Or(sso.GetGroupsClaim(), "groups")
	sso.Lifetime = cmp.Or(sso.GetLifetime(), durationpb.New(defaultSSOLifetime))
	for i, domain := range sso.GetDomains() {
		sso.Domains[i] = strings.ToLower(domain)
	}
	if lifetime := sso.GetLifetime().AsDuration(); lifetime < minSSOLifetime || lifetime > maxSSOLifetime {
		return fault.New(fault.Validation, "a sign-in cannot last %s", lifetime).WithHint("give a lifetime from 1m to 90d")
	}
	if len(sso.GetGroupRoles()) == 0 && sso.GetDefaultRole() == apiv1.Role_ROLE_UNSPECIFIED {
		return fault.New(fault.Validation, "these settings give nobody a role").WithHint("add --group NAME=ROLE, or --default-role")
	}
	return nil
}

// ssoTarget describes the settings in the audit log.
func ssoTarget(sso *authv1.Sso) string {
	parts := []string{sso.GetIssuer(), "client " + sso.GetClientId(), "claim " + sso.GetGroupsClaim(), "lifetime " + sso.GetLifetime().AsDuration().String()}
	for _, group := range slices.Sorted(maps.Keys(sso.GetGroupRoles())) {
		parts = append(parts, fmt.Sprintf("%q=%s", group, access.RoleName(sso.GetGroupRoles()[group])))
	}
	if role := sso.GetDefaultRole(); role != apiv1.Role_ROLE_UNSPECIFIED {
		parts = append(parts, "default "+access.RoleName(role))
	}
	for _, domain := range sso.GetDomains() {
		parts = append(parts, "@"+domain)
	}
	return strings.Join(parts, ", ")
}

// SetSso implements SsoService.
func (s *Server) SetSso(ctx context.Context, req *authv1.SetSsoRequest) (*authv1.SetSsoResponse, error) {
	wanted, secret := req.GetSso(), strings.TrimSpace(req.GetClientSecret())
	if err := normalizeSSO(wanted); err != nil {
		return nil, err
	}
	if err := checkSSORank(ctx, wanted); err != nil {
		return nil, err
	}
	before, err := s.GetSso(ctx, &authv1.GetSsoRequest{})
	if err != nil {
		return nil, err
	}
	if wanted.GetIssuer() != before.GetSso().GetIssuer() { // A role can be taken away while the provider is down.
		if err := s.Identity.Check(ctx, wanted.GetIssuer()); err != nil {
			return nil, err
		}
	}
	save := func(newSecret *values.Staged) error {
		return s.change(ctx, "sso.set", ssoTarget(wanted), func(tx database.Querier, org string) error {
			return s.saveSSO(ctx, tx, ssoSettings{Sso: wanted, org: org}, newSecret)
		})
	}
	resp := &authv1.SetSsoResponse{Sso: wanted, RedirectUri: before.GetRedirectUri()}
	if secret == "" {
		return resp, save(nil)
	}
	return resp, s.withValue(ctx, secret, func(staged values.Staged) error { return save(&staged) })
}

func sameClient(a, b *authv1.Sso) bool {
	return a.GetIssuer() == b.GetIssuer() && a.GetClientId() == b.GetClientId()
}

func (s *Server) saveSSO(ctx context.Context, tx database.Querier, next ssoSettings, newSecret *values.Staged) error {
	old, err := findSSO(ctx, tx, next.org)
	if err != nil {
		return err
	}
	if err := checkSSORank(ctx, old.Sso); err != nil {
		return err
	}
	switch {
	case newSecret != nil:
		next.secretID = rpc.NewID()
		if err := s.retireClientSecret(ctx, tx, old); err != nil {
			return err
		}
		if err := s.secrets.Set(ctx, tx, next.secretPath(), *newSecret); err != nil {
			return err
		}
	case sameClient(old.Sso, next.Sso):
		next.secretID = old.secretID
	default: // An admin cannot read the stored secret, and so must not be able to send it elsewhere.
		return fault.New(fault.Validation, "a new issuer or client ID needs its client secret").WithHint("give it with `--client-secret -`")
	}
	if sameClient(old.Sso, next.Sso) && old.GetGroupsClaim() == next.GetGroupsClaim() {
		err = tx.Exec(ctx, `UPDATE auth_person_sign_ins SET expires_at = created_at + $2 WHERE org_id = $1 AND expires_at > created_at + $2`,
			next.org, next.GetLifetime().AsDuration().Microseconds())
	} else if err = checkMayRepoint(ctx, tx, next.org); err == nil {
		err = endAllSignIns(ctx, tx, next.org)
	}
	if err != nil {
		return err
	}
	encoded, err := proto.Marshal(next.Sso)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO auth_sso (org_id, settings, secret_id) VALUES ($1, $2, $3)
		ON CONFLICT (org_id) DO UPDATE SET settings = $2, secret_id = $3`, next.org, encoded, next.secretID)
}

// checkMayRepoint keeps an admin from naming a provider of their own, which could say that they are someone else.
func checkMayRepoint(ctx context.Context, tx database.Querier, org string) error {
	hasPeople, err := database.Column[bool](tx.Row(ctx, `SELECT EXISTS (SELECT 1 FROM auth_people WHERE org_id = $1)`, org))
	if err != nil || !hasPeople || access.From(ctx).GetKey().GetRole() == apiv1.Role_ROLE_OWNER {
		return err
	}
	return fault.New(fault.Forbidden, "once people have signed in, only an owner may change the issuer, the client ID or the groups claim").
		WithHint("ask an owner, since that decides who is who")
}

func (s *Server) retireClientSecret(ctx context.Context, tx database.Querier, old ssoSettings) error {
	if old.Sso == nil {
		return nil
	}
	return s.secrets.Retire(ctx, tx, old.secretPath(), old.secretOwner())
}

func endAllSignIns(ctx context.Context, tx database.Querier, org string) error {
	return tx.Exec(ctx, `DELETE FROM auth_person_sign_ins WHERE org_id = $1`, org)
}

// DeleteSso implements SsoService.
func (s *Server) DeleteSso(ctx context.Context, _ *authv1.DeleteSsoRequest) (*authv1.DeleteSsoResponse, error) {
	defer s.sweep(ctx)
	return &authv1.DeleteSsoResponse{}, s.change(ctx, "sso.delete", "", func(tx database.Querier, org string) error {
		old, err := findSSO(ctx, tx, org)
		if err != nil {
			return err
		}
		if old.Sso == nil {
			return fault.New(fault.NotFound, "the org has no single sign-on")
		}
		if err := checkSSORank(ctx, old.Sso); err != nil {
			return err
		}
		if err := endAllSignIns(ctx, tx, org); err != nil {
			return err
		}
		if err := tx.Exec(ctx, `DELETE FROM auth_sso WHERE org_id = $1`, org); err != nil {
			return err
		}
		if err := s.retireClientSecret(ctx, tx, old); err != nil {
			return err
		}
		return s.secrets.Purge(ctx, tx, old.secretOwner())
	})
}
