package api

import (
	"context"
	"maps"
	"slices"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// GetRunEnvironment implements EnvironmentService.
func (s *Server) GetRunEnvironment(ctx context.Context, _ *authv1.GetRunEnvironmentRequest) (*authv1.GetRunEnvironmentResponse, error) {
	caller := access.From(ctx)
	layers, err := s.layers(ctx, caller.GetOrgId(), caller.Grant.GetEnvironmentId())
	if err != nil {
		return nil, err
	}
	resp := &authv1.GetRunEnvironmentResponse{Variables: map[string]string{}}
	for _, layer := range layers {
		variables, err := layer.list(ctx, s.db.Querier, variableKind)
		if err != nil {
			return nil, err
		}
		for _, v := range variables {
			resp.Variables[v.name] = v.value
		}
	}
	if len(caller.Grant.GetSecrets()) == 0 {
		return resp, nil
	}
	if caller.Grant.GetNoBaseSecrets() {
		layers = layers[len(layers)-1:]
	}
	var bindings map[string]string
	if resp.Secrets, bindings, err = s.readSecrets(ctx, caller.Actor(), caller.Grant.GetSecrets(), layers); err != nil {
		return nil, err
	}
	if err := s.addDotenv(ctx, caller.Grant, layers, resp.GetSecrets()); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(resp.GetSecrets())) {
		bound, err := decodeBinding(bindings[name])
		if err != nil {
			return nil, err
		} else if bound != nil {
			resp.Brokered = append(resp.Brokered, &authv1.BrokeredSecret{Name: name, Value: resp.GetSecrets()[name], Binding: bound})
			delete(resp.GetSecrets(), name)
		}
	}
	return resp, nil
}

// GetNotificationSecret implements EnvironmentService.
func (s *Server) GetNotificationSecret(ctx context.Context, req *authv1.GetNotificationSecretRequest) (*authv1.GetNotificationSecretResponse, error) {
	layers, err := s.layers(ctx, req.GetOrgId(), req.GetEnvironmentId())
	if err != nil {
		return nil, err
	}
	values, _, err := s.readSecrets(ctx, "notification:"+req.GetRunId(), []string{req.GetName()}, layers)
	if err != nil {
		return nil, err
	}
	if values[req.GetName()] == "" {
		return nil, fault.New(fault.SecretMissing, "the secret %s has no value", req.GetName()).WithHint("set it with `trestle secrets set %s`", req.GetName())
	}
	return &authv1.GetNotificationSecretResponse{Value: values[req.GetName()]}, nil
}

// layers returns the base, and then a run's environment if it has one.
func (s *Server) layers(ctx context.Context, org, environmentID string) ([]place, error) {
	if environmentID == "" {
		return []place{{org: org}}, nil
	}
	env, err := scanEnvironment(s.db.Row(ctx, selectEnvironment+` AND id = $2`, org, environmentID))
	if err != nil {
		return nil, database.OrMissing(err, fault.New(fault.NotFound, "the run's environment has been deleted").
			WithHint("start a new run in one that `trestle environments` lists"))
	}
	return []place{{org: org, secretsRefused: env.GetNoBaseSecrets()}, {org: org, environmentID: environmentID, environment: env.GetName()}}, nil
}

// readSecrets is the only reader of secret values, and audits before it reads.
func (s *Server) readSecrets(ctx context.Context, actor string, names []string, layers []place) (values, bindings map[string]string, err error) {
	found, bindings := map[string]place{}, map[string]string{}
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		for _, layer := range slices.Backward(layers) {
			if layer.secretsRefused {
				continue
			}
			secrets, err := layer.list(ctx, tx, secretKind)
			if err != nil {
				return err
			}
			for _, secret := range secrets {
				if _, hidden := found[secret.name]; hidden || !slices.Contains(names, secret.name) {
					continue
				}
				found[secret.name], bindings[secret.name] = layer, secret.value
				if err := audit(ctx, tx, layer.org, actor, "secret.read", target(layer.environment, secret.name)); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	values = map[string]string{}
	for name, layer := range found {
		// A row whose value is gone is unset. The base must not stand in for it.
		value, ok, err := s.secrets.Get(ctx, layer.secretPath(name))
		if err != nil {
			return nil, nil, err
		} else if ok {
			values[name] = value
		}
	}
	return values, bindings, nil
}
