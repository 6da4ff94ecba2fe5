package api

import (
	"context"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// addDotenv puts the values of a package's .env in the place of the base's secrets. So a named environment's
// own go first, a run that gets none of the base's gets none of these, and a stored secret's binding still holds.
func (s *Server) addDotenv(ctx context.Context, grant *runnerv1.Grant, layers []place, secrets map[string]string) error {
	if s.Dotenv == nil || grant.GetNoBaseSecrets() || layers[0].secretsRefused {
		return nil
	}
	file, names := s.Dotenv(grant), slices.Clone(grant.GetSecrets())
	if len(file) > 0 && len(layers) > 1 {
		own, err := layers[1].list(ctx, s.db.Querier, secretKind)
		if err != nil {
			return err
		}
		for _, secret := range own {
			names = slices.DeleteFunc(names, func(name string) bool { return name == secret.name })
		}
	}
	for _, name := range names {
		if value, found := file[name]; found {
			secrets[name] = value
		}
	}
	return nil
}
