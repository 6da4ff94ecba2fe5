package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
)

var errPersonSignInEnded = fault.New(fault.Unauthorized, "your sign-in has expired or been ended").
	WithHint("sign in again; for the CLI, run `trestle login --sso`")

// signInHash can be made when the sign-in is, though we do not see the secret half of its token then.
func signInHash(code, challenge string) string { return hash(code + "_" + challenge) }

func personTokenHash(token string) string {
	code, secret, _ := strings.Cut(strings.TrimPrefix(token, access.PersonPrefix), "_")
	return signInHash(code, access.Challenge(secret))
}

func addSignIn(ctx context.Context, tx database.Querier, settings ssoSettings, personID, email string, req *authv1.FinishSsoRequest) (*authv1.FinishSsoResponse, error) {
	err := tx.Exec(ctx, `DELETE FROM auth_person_sign_ins WHERE person_id = $1 AND id NOT IN
		(SELECT id FROM auth_person_sign_ins WHERE person_id = $1 ORDER BY expires_at DESC LIMIT $2)`, personID, maxSignIns-1)
	if err != nil {
		return nil, err
	}
	id, code, now := rpc.NewID(), rand.Text(), time.Now()
	expiresAt := now.Add(settings.GetLifetime().AsDuration()).UnixMicro()
	err = tx.Exec(ctx, `INSERT INTO auth_person_sign_ins (id, hash, org_id, person_id, cli, created_at, expires_at) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
		id, signInHash(code, req.GetChallenge()), settings.org, personID, req.GetCli(), now.UnixMicro(), expiresAt)
	if err != nil {
		return nil, err
	}
	resp := &authv1.FinishSsoResponse{Code: code, ExpireTime: database.Timestamp(expiresAt), Email: email}
	return resp, audit(ctx, tx, settings.org, "user:"+email, "person.sign_in", id)
}

// personHolder names the person whose token it is, with the role that they have now.
func personHolder(ctx context.Context, q database.Querier, token string) (storedHolder, error) {
	var org, personID string
	var created, expires int64
	err := q.Row(ctx, `SELECT org_id, person_id, created_at, expires_at FROM auth_person_sign_ins WHERE hash = $1 AND expires_at > $2`,
		personTokenHash(token), time.Now().UnixMicro())(&org, &personID, &created, &expires)
	if err != nil {
		return storedHolder{}, database.OrMissing(err, errPersonSignInEnded)
	}
	settings, err := findSSO(ctx, q, org)
	if err != nil {
		return storedHolder{}, err
	}
	person, err := settings.scanPerson(q.Row(ctx, selectPeople+`AND id = $2`, org, personID))
	if err != nil {
		return storedHolder{}, database.OrMissing(err, errPersonSignInEnded)
	}
	if person.GetRole() == apiv1.Role_ROLE_UNSPECIFIED {
		return storedHolder{}, errNoRole(settings, person.GetEmail(), person.GetGroups())
	}
	key := &authv1.Key{
		Id: person.GetId(), Name: person.GetName(), Role: person.GetRole(),
		CreateTime: database.Timestamp(created), ExpireTime: database.Timestamp(expires),
	}
	return storedHolder{org: org, key: storedKey{Key: key}, person: person}, nil
}

// ListSignIns implements PersonService.
func (s *Server) ListSignIns(ctx context.Context, req *authv1.ListSignInsRequest) (*authv1.ListSignInsResponse, error) {
	org := access.From(ctx).GetOrgId()
	if req.GetEmail() != "" {
		if _, err := personByEmail(ctx, s.db.Querier, org, req.GetEmail()); err != nil {
			return nil, err
		}
	}
	signIns, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.PersonSignIn, error) {
		var signIn authv1.PersonSignIn
		var created, expires int64
		err := scan(&signIn.Id, &signIn.Email, &signIn.Cli, &created, &expires)
		signIn.CreateTime, signIn.ExpireTime = database.Timestamp(created), database.Timestamp(expires)
		return &signIn, err
	}, `SELECT s.id, p.email, s.cli, s.created_at, s.expires_at FROM auth_person_sign_ins s JOIN auth_people p ON p.id = s.person_id
		WHERE s.org_id = $1 AND ($2 = '' OR p.email = $2) AND s.expires_at > $3 AND s.id < $4 ORDER BY s.id DESC LIMIT $5`,
		org, idp.FoldEmail(req.GetEmail()), time.Now().UnixMicro(), database.IDsBefore(req.GetPageToken()), database.PageLimit(req.GetPageSize()))
	signIns, next := database.Page(signIns, req.GetPageSize(), (*authv1.PersonSignIn).GetId)
	return &authv1.ListSignInsResponse{SignIns: signIns, NextPageToken: next}, err
}

// RevokeSignIns implements PersonService.
func (s *Server) RevokeSignIns(ctx context.Context, req *authv1.RevokeSignInsRequest) (*authv1.RevokeSignInsResponse, error) {
	id, email := strings.ToUpper(req.GetId()), idp.FoldEmail(req.GetEmail())
	resp := &authv1.RevokeSignInsResponse{}
	return resp, s.change(ctx, "sign_in.revoke", cmp.Or(id, email), func(tx database.Querier, org string) error {
		if id != "" {
			err := tx.Row(ctx, `SELECT p.email FROM auth_person_sign_ins s JOIN auth_people p ON p.id = s.person_id
				WHERE s.org_id = $1 AND s.id = $2`, org, id)(&email)
			if err != nil {
				return database.OrMissing(err, fault.New(fault.NotFound, "there is no sign-in %s", id).WithHint("`trestle sign-ins` lists them"))
			}
		}
		person, err := personByEmail(ctx, tx, org, email)
		if err != nil {
			return err
		}
		if err := checkRank(ctx, person.GetRole(), "people"); err != nil {
			return err
		}
		now := time.Now().UnixMicro()
		revoked, err := tx.ExecCount(ctx, `DELETE FROM auth_person_sign_ins WHERE person_id = $1 AND ($2 = '' OR id = $2) AND expires_at > $3`, person.GetId(), id, now)
		if err != nil {
			return err
		}
		resp.Revoked = uint32(revoked)
		return tx.Row(ctx, `SELECT count(*) FROM auth_keys WHERE org_id = $1 AND maker_id = $2 AND (expires_at = 0 OR expires_at > $3)`,
			org, person.GetId(), now)(&resp.RemainingKeys)
	})
}
