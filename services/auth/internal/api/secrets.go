package api

import (
	"context"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// SetSecret implements SecretService.
func (s *Server) SetSecret(ctx context.Context, req *authv1.SetSecretRequest) (*authv1.SetSecretResponse, error) {
	name := req.GetName()
	return &authv1.SetSecretResponse{}, s.withValue(ctx, req.GetValue(), func(value values.Staged) error {
		return s.changeSetting(ctx, "secret.set", req.GetEnvironment(), name, func(tx database.Querier, where place) error {
			if err := where.checkRoom(ctx, tx, secretKind, name); err != nil {
				return err
			}
			if err := s.secrets.Set(ctx, tx, where.secretPath(name), value); err != nil {
				return err
			}
			return where.put(ctx, tx, secretKind, name, "")
		})
	})
}

// ListSecrets implements SecretService.
func (s *Server) ListSecrets(ctx context.Context, req *authv1.ListSecretsRequest) (*authv1.ListSecretsResponse, error) {
	settings, err := s.listSettings(ctx, req.GetEnvironment(), secretKind)
	resp := &authv1.ListSecretsResponse{}
	for _, secret := range settings {
		resp.Secrets = append(resp.Secrets, &authv1.Secret{Name: secret.name, UpdateTime: database.Timestamp(secret.updatedAt)})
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
