package api

import (
	"context"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protojson"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/binding"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// SetSecret implements SecretService.
func (s *Server) SetSecret(ctx context.Context, req *authv1.SetSecretRequest) (*authv1.SetSecretResponse, error) {
	name, resp := req.GetName(), &authv1.SetSecretResponse{}
	stored, err := encodeBinding(req.GetBinding())
	if err == nil && stored != "" {
		resp.AffectedWorkflows, err = s.usersOf(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	return resp, s.withValue(ctx, req.GetValue(), func(value values.Staged) error {
		return s.changeSetting(ctx, "secret.set", req.GetEnvironment(), name, func(tx database.Querier, where place) error {
			if err := where.checkRoom(ctx, tx, secretKind, name); err != nil {
				return err
			}
			if err := s.secrets.Set(ctx, tx, where.secretPath(name), value); err != nil {
				return err
			}
			bound, err := where.value(ctx, tx, secretKind, name)
			if err = database.OrMissing(err, nil); err == nil && stored != "" {
				bound, err = stored, audit(ctx, tx, where.org, access.From(ctx).Actor(), "secret.bind", bindTarget(where.environment, name, req.GetBinding()))
			}
			if err == nil && bound != "" && strings.ContainsFunc(req.GetValue(), unicode.IsControl) {
				return fault.New(fault.Validation, "a brokered secret goes in a header, which cannot hold a line break or another control character").
					WithHint("remove it from the value, or leave the secret unbound")
			} else if err != nil {
				return err
			}
			return where.put(ctx, tx, secretKind, name, bound)
		})
	})
}

// BindSecret implements SecretService.
func (s *Server) BindSecret(ctx context.Context, req *authv1.BindSecretRequest) (*authv1.BindSecretResponse, error) {
	name, action := req.GetName(), "secret.bind"
	stored, err := encodeBinding(req.GetBinding())
	if err != nil {
		return nil, err
	} else if stored == "" {
		action = "secret.unbind"
	}
	users, err := s.usersOf(ctx, name)
	if err != nil {
		return nil, err
	}
	err = s.change(ctx, action, bindTarget(req.GetEnvironment(), name, req.GetBinding()), func(tx database.Querier, _ string) error {
		where, err := findPlace(ctx, tx, req.GetEnvironment())
		if err != nil {
			return err
		}
		if err := where.checkExists(ctx, tx, secretKind, name); err != nil {
			return err
		}
		return where.put(ctx, tx, secretKind, name, stored)
	})
	return &authv1.BindSecretResponse{AffectedWorkflows: users}, err
}

func bindTarget(environment, name string, to *authv1.SecretBinding) string {
	return strings.Join(append([]string{target(environment, name)}, to.GetHosts()...), " ")
}

func (s *Server) usersOf(ctx context.Context, name string) ([]string, error) {
	resp, err := s.Workflows.ListSecretUsers(ctx, &runnerv1.ListSecretUsersRequest{OrgId: access.From(ctx).GetOrgId(), Name: name})
	return resp.GetWorkflows(), err
}

// encodeBinding checks a binding, and returns it as it is stored. None is the empty text.
func encodeBinding(given *authv1.SecretBinding) (string, error) {
	if given == nil {
		return "", nil
	}
	if _, err := binding.Parse(given); err != nil {
		return "", err
	}
	text, err := protojson.Marshal(given)
	return string(text), err
}

func decodeBinding(stored string) (*authv1.SecretBinding, error) {
	if stored == "" {
		return nil, nil
	}
	bound := new(authv1.SecretBinding)
	return bound, protojson.Unmarshal([]byte(stored), bound)
}

// ListSecrets implements SecretService.
func (s *Server) ListSecrets(ctx context.Context, req *authv1.ListSecretsRequest) (*authv1.ListSecretsResponse, error) {
	settings, err := s.listSettings(ctx, req.GetEnvironment(), secretKind)
	resp := &authv1.ListSecretsResponse{}
	for _, secret := range settings {
		bound, err := decodeBinding(secret.value)
		if err != nil {
			return nil, err
		}
		resp.Secrets = append(resp.Secrets, &authv1.Secret{Name: secret.name, UpdateTime: database.Timestamp(secret.updatedAt), Binding: bound})
	}
	return resp, err
}

// DeleteSecret implements SecretService.
func (s *Server) DeleteSecret(ctx context.Context, req *authv1.DeleteSecretRequest) (*authv1.DeleteSecretResponse, error) {
	defer s.sweep(ctx)
	name := req.GetName()
	err := s.changeSetting(ctx, "secret.delete", req.GetEnvironment(), name, func(tx database.Querier, where place) error {
		if err := where.checkExists(ctx, tx, secretKind, name); err != nil {
			return err
		}
		if err := s.secrets.Remove(ctx, tx, where.secretPath(name)); err != nil {
			return err
		}
		return where.remove(ctx, tx, secretKind, name)
	})
	return &authv1.DeleteSecretResponse{}, err
}
