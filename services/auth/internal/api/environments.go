package api

import (
	"context"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const selectEnvironment = `SELECT id, name, created_at, no_base_secrets FROM auth_environments WHERE org_id = $1`

func scanEnvironment(scan database.Scan) (*authv1.Environment, error) {
	var env authv1.Environment
	var created int64
	err := scan(&env.Id, &env.Name, &created, &env.NoBaseSecrets)
	env.CreateTime = database.Timestamp(created)
	return &env, err
}

// findEnvironment returns nil for the base, whose name is empty.
func findEnvironment(ctx context.Context, q database.Querier, org, name string) (*authv1.Environment, error) {
	if name == "" {
		return nil, nil
	}
	env, err := scanEnvironment(q.Row(ctx, selectEnvironment+` AND name = $2`, org, name))
	return env, database.OrMissing(err, fault.New(fault.NotFound, "there is no environment %q", name).
		WithHint("`trestle environments` lists them, and `trestle environments create %s` makes it", name))
}

// CreateEnvironment implements EnvironmentService.
func (s *Server) CreateEnvironment(ctx context.Context, req *authv1.CreateEnvironmentRequest) (*authv1.CreateEnvironmentResponse, error) {
	if strings.EqualFold(req.GetName(), "base") {
		return nil, fault.New(fault.Validation, "the name %q is reserved for the base, which every org has already", req.GetName()).
			WithHint("choose another name, or name no environment to use the base")
	}
	now := time.Now().UnixMicro()
	env := &authv1.Environment{Id: rpc.NewID(), Name: req.GetName(), CreateTime: database.Timestamp(now)}
	return &authv1.CreateEnvironmentResponse{Environment: env},
		s.change(ctx, "environment.create", req.GetName(), func(tx database.Querier, org string) error {
			if err := checkRoom(ctx, tx, maxEnvironments, "environments", `SELECT count(*) FROM auth_environments WHERE org_id = $1`, org); err != nil {
				return err
			}
			n, err := tx.ExecCount(ctx, `INSERT INTO auth_environments (id, org_id, name, created_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
				env.GetId(), org, env.GetName(), now)
			if err == nil && n == 0 {
				return fault.New(fault.Conflict, "the environment %q exists already", req.GetName())
			}
			return err
		})
}

// ListEnvironments implements EnvironmentService.
func (s *Server) ListEnvironments(ctx context.Context, _ *authv1.ListEnvironmentsRequest) (*authv1.ListEnvironmentsResponse, error) {
	envs, err := database.List(ctx, s.db.Querier, scanEnvironment, selectEnvironment+` ORDER BY name`, access.From(ctx).GetOrgId())
	return &authv1.ListEnvironmentsResponse{Environments: envs}, err
}

// SetBaseSecrets implements EnvironmentService.
func (s *Server) SetBaseSecrets(ctx context.Context, req *authv1.SetBaseSecretsRequest) (*authv1.SetBaseSecretsResponse, error) {
	action := "environment.allow_base_secrets"
	if req.GetNoBaseSecrets() {
		action = "environment.refuse_base_secrets"
	}
	return &authv1.SetBaseSecretsResponse{}, s.change(ctx, action, req.GetName(), func(tx database.Querier, org string) error {
		env, err := findEnvironment(ctx, tx, org, req.GetName())
		if err != nil {
			return err
		}
		return tx.Exec(ctx, `UPDATE auth_environments SET no_base_secrets = $1 WHERE id = $2`, req.GetNoBaseSecrets(), env.GetId())
	})
}

// ResolveEnvironment implements EnvironmentService.
func (s *Server) ResolveEnvironment(ctx context.Context, req *authv1.ResolveEnvironmentRequest) (*authv1.ResolveEnvironmentResponse, error) {
	env, err := findEnvironment(ctx, s.db.Querier, req.GetOrgId(), req.GetName())
	return &authv1.ResolveEnvironmentResponse{Environment: env}, err
}

// DeleteEnvironment implements EnvironmentService.
func (s *Server) DeleteEnvironment(ctx context.Context, req *authv1.DeleteEnvironmentRequest) (*authv1.DeleteEnvironmentResponse, error) {
	where, err := findPlace(ctx, s.db.Querier, req.GetName())
	if err != nil {
		return nil, err
	}
	// Before the transaction, which would hold up the auth calls of the runs that this waits for.
	closing := &runnerv1.CloseEnvironmentRequest{OrgId: where.org, Id: where.environmentID, Name: req.GetName()}
	if _, err := s.Workflows.CloseEnvironment(ctx, closing); err != nil {
		return nil, err
	}
	defer s.sweep(ctx)
	err = s.change(ctx, "environment.delete", req.GetName(), func(tx database.Querier, org string) error {
		secrets, err := where.list(ctx, tx, secretKind)
		if err != nil {
			return err
		}
		for _, secret := range secrets {
			if err := s.secrets.Remove(ctx, tx, where.secretPath(secret.name)); err != nil {
				return err
			}
		}
		if err := tx.Exec(ctx, `DELETE FROM auth_settings WHERE org_id = $1 AND environment_id = $2`, org, where.environmentID); err != nil {
			return err
		}
		return tx.Exec(ctx, `DELETE FROM auth_environments WHERE org_id = $1 AND id = $2`, org, where.environmentID)
	})
	return &authv1.DeleteEnvironmentResponse{}, err
}
