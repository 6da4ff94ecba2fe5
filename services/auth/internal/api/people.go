package api

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
)

// peoplePageBytes ends a page early, since each person may have many groups.
const peoplePageBytes = 1 << 20

const selectPeople = `SELECT id, email, name, group_names, signed_in_at FROM auth_people WHERE org_id = $1 AND NOT removed `

// scanPerson gives the person the role that these settings give.
func (s ssoSettings) scanPerson(scan database.Scan) (*authv1.Person, error) {
	var person authv1.Person
	var groups string
	var signedIn int64
	err := scan(&person.Id, &person.Email, &person.Name, &groups, &signedIn)
	person.Groups = strings.FieldsFunc(groups, func(r rune) bool { return r == '\n' })
	person.Role, person.SignInTime = s.roleOf(person.GetEmail(), person.GetGroups()), database.Timestamp(signedIn)
	return &person, err
}

func personAsHolder(p *authv1.Person) *authv1.KeyHolder {
	return &authv1.KeyHolder{Id: p.GetId(), Role: p.GetRole(), Name: p.GetName(), Email: p.GetEmail(), Groups: p.GetGroups()}
}

func personByEmail(ctx context.Context, q database.Querier, org, email string) (*authv1.Person, error) {
	settings, err := findSSO(ctx, q, org)
	if err != nil {
		return nil, err
	}
	person, err := settings.scanPerson(q.Row(ctx, selectPeople+`AND email = $2`, org, idp.FoldEmail(email)))
	return person, database.OrMissing(err, fault.New(fault.NotFound, "nobody has signed in as %.254q", email).WithHint("`trestle people` lists who has"))
}

// savePerson stores what the provider says of someone, and returns their ID.
// They are known by their subject. Their address counts only when the org has
// moved to another issuer: at the same one, it may have passed to someone else.
func savePerson(ctx context.Context, tx database.Querier, settings ssoSettings, who idp.Identity) (string, error) {
	org, issuer := settings.org, settings.GetIssuer()
	var id, holderID, holderIssuer string
	err := tx.Row(ctx, `SELECT id FROM auth_people WHERE org_id = $1 AND issuer = $2 AND subject = $3`, org, issuer, who.Subject)(&id)
	if database.OrMissing(err, nil) != nil {
		return "", err
	}
	err = tx.Row(ctx, `SELECT id, issuer FROM auth_people WHERE org_id = $1 AND email = $2 AND NOT removed`, org, who.Email)(&holderID, &holderIssuer)
	if database.OrMissing(err, nil) != nil {
		return "", err
	}
	switch {
	case id == "" && holderID == "":
		id = rpc.NewID()
	case id == "" && holderIssuer != issuer:
		id = holderID
	case holderID != "" && holderID != id:
		return "", fault.New(fault.Conflict, "another account at the identity provider has signed in as %s before", who.Email).
			WithHint("if the address is now yours, ask an admin to run `trestle people remove %s`", who.Email)
	}
	err = checkRoom(ctx, tx, maxPeople, "people", `SELECT count(*) FROM auth_people WHERE org_id = $1 AND NOT removed AND id <> $2`, org, id)
	if err != nil {
		return "", err
	}
	return id, tx.Exec(ctx, `
		INSERT INTO auth_people (id, org_id, issuer, subject, email, name, group_names, signed_in_at, removed)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, FALSE)
		ON CONFLICT (id) DO UPDATE SET issuer = $3, subject = $4, email = $5, name = $6, group_names = $7, signed_in_at = $8, removed = FALSE`,
		id, org, issuer, who.Subject, who.Email, who.Name, strings.Join(who.Groups, "\n"), time.Now().UnixMicro())
}

// recordRefusal ends the sign-ins of a person who has lost their role. A
// stranger leaves no row, as anybody may have an account at a public provider.
func recordRefusal(ctx context.Context, tx database.Querier, settings ssoSettings, who idp.Identity) error {
	id, err := database.Column[string](tx.Row(ctx, `UPDATE auth_people SET group_names = $4
		WHERE org_id = $1 AND issuer = $2 AND subject = $3 AND NOT removed RETURNING id`,
		settings.org, settings.GetIssuer(), who.Subject, strings.Join(who.Groups, "\n")))
	if err != nil {
		return database.OrMissing(err, nil)
	}
	if err := tx.Exec(ctx, `DELETE FROM auth_person_sign_ins WHERE person_id = $1`, id); err != nil {
		return err
	}
	return audit(ctx, tx, settings.org, "user:"+who.Email, "person.refuse", who.Email)
}

// FindPerson implements TokenService. It wants a sign-in that has not ended, so
// that revoking and the lifetime hold for every channel alike.
func (s *Server) FindPerson(ctx context.Context, req *authv1.FindPersonRequest) (*authv1.FindPersonResponse, error) {
	notSignedIn := fault.New(fault.NotFound, "%.254s is not signed in to Trestle", req.GetEmail()).
		WithHint("sign in at %s with single sign-on, and try again", s.PublicURL)
	person, err := personByEmail(ctx, s.db.Querier, req.GetOrgId(), req.GetEmail())
	if fault.Is(err, fault.NotFound) {
		return nil, notSignedIn
	}
	if err != nil {
		return nil, err
	}
	var signIn string
	err = s.db.Row(ctx, `SELECT id FROM auth_person_sign_ins WHERE person_id = $1 AND expires_at > $2 LIMIT 1`, person.GetId(), time.Now().UnixMicro())(&signIn)
	if err != nil {
		return nil, database.OrMissing(err, notSignedIn)
	}
	if person.GetRole() == apiv1.Role_ROLE_UNSPECIFIED {
		return nil, fault.New(fault.NotFound, "%s no longer has a role in Trestle", person.GetEmail()).WithHint("ask an admin for a group that gives one")
	}
	return &authv1.FindPersonResponse{Person: personAsHolder(person)}, nil
}

// ListPeople implements PersonService.
func (s *Server) ListPeople(ctx context.Context, req *authv1.ListPeopleRequest) (*authv1.ListPeopleResponse, error) {
	settings, err := findSSO(ctx, s.db.Querier, access.From(ctx).GetOrgId())
	if err != nil {
		return nil, err
	}
	resp := &authv1.ListPeopleResponse{}
	limit, size := database.PageLimit(req.GetPageSize()), 0
	_, err = database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.Person, error) {
		if n := len(resp.GetPeople()); n == limit-1 || size > peoplePageBytes {
			resp.NextPageToken = resp.GetPeople()[n-1].GetEmail()
			return nil, database.ErrEnough
		}
		person, err := settings.scanPerson(scan)
		resp.People, size = append(resp.People, person), size+proto.Size(person)
		return person, err
	}, selectPeople+`AND email > $2 ORDER BY email LIMIT $3`, settings.org, req.GetPageToken(), limit)
	return resp, err
}

// RemovePerson implements PersonService.
func (s *Server) RemovePerson(ctx context.Context, req *authv1.RemovePersonRequest) (*authv1.RemovePersonResponse, error) {
	resp := &authv1.RemovePersonResponse{}
	return resp, s.change(ctx, "person.remove", idp.FoldEmail(req.GetEmail()), func(tx database.Querier, org string) error {
		person, err := personByEmail(ctx, tx, org, req.GetEmail())
		if err != nil {
			return err
		}
		if err := checkRank(ctx, person.GetRole(), "people"); err != nil {
			return err
		}
		if !req.GetKeepKeys() {
			if resp.RevokedKeys, err = deleteKeysOf(ctx, tx, org, person.GetId()); err != nil {
				return err
			}
		}
		if err := tx.Exec(ctx, `DELETE FROM auth_person_sign_ins WHERE person_id = $1`, person.GetId()); err != nil {
			return err
		}
		return tx.Exec(ctx, `UPDATE auth_people SET removed = TRUE, group_names = '' WHERE id = $1`, person.GetId())
	})
}

// deleteKeysOf revokes the keys that a person made, and returns their names.
func deleteKeysOf(ctx context.Context, tx database.Querier, org, personID string) (names []string, err error) {
	keys, err := database.List(ctx, tx, scanKey, selectKeys+`WHERE k.org_id = $1 AND k.maker_id = $2 ORDER BY k.id`, org, personID)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		if err := deleteKey(ctx, tx, org, key.GetId()); err != nil {
			return nil, err
		}
		if err := audit(ctx, tx, org, access.From(ctx).Actor(), "key.revoke", key.GetId()); err != nil {
			return nil, err
		}
		names = append(names, key.GetName())
	}
	return names, nil
}
