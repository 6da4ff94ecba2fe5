package attempt

import (
	"context"
	"maps"
	"slices"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// environment is the variables and secrets of a run.
type environment struct {
	name    string
	granted []string
	secrets map[string]string
	// all is for the program and shell(); public is for agents' commands.
	all, public map[string]string
}

// loadEnvironment also teaches the mask every granted secret, read or not.
func (a *attempt) loadEnvironment(ctx context.Context, d *descriptor.Descriptor) (*environment, error) {
	var response *authv1.GetRunEnvironmentResponse
	err := rpc.Retry(ctx, func() (err error) {
		response, err = a.Environments.GetRunEnvironment(ctx, &authv1.GetRunEnvironmentRequest{})
		return err
	})
	if a.Observe(err) != nil {
		return nil, err
	}
	e := &environment{name: a.assignment.GetEnvironment(), granted: d.SecretNames(), secrets: response.GetSecrets(), all: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(e.secrets)) {
		a.mask.Add(name, e.secrets[name])
	}
	maps.Copy(e.all, response.GetVariables())
	maps.Copy(e.all, d.Env)
	e.public = maps.Clone(e.all)
	for _, variable := range slices.Sorted(maps.Keys(d.Env)) {
		if name, ok := descriptor.EnvSecret(d.Env[variable]); ok {
			if e.all[variable], err = e.secret(name); err != nil {
				return nil, err
			}
			delete(e.public, variable)
		}
	}
	maps.DeleteFunc(e.public, func(_, value string) bool {
		_, holdsSecret := a.mask.Find(value)
		return holdsSecret
	})
	return e, nil
}

func (e *environment) secret(name string) (string, error) {
	if !slices.Contains(e.granted, name) {
		return "", fault.New(fault.SecretUndeclared, "the workflow is not granted the secret %s", name).
			WithHint(`add {"name": %q} to permissions.secrets in its descriptor`, name)
	}
	if value, ok := e.secrets[name]; ok {
		return value, nil
	}
	if e.name != "" {
		return "", fault.New(fault.SecretMissing, "the secret %s has no value in the environment %s or in the base", name, e.name).
			WithHint("set it with `trestle secrets set %s --environment %s`", name, e.name)
	}
	return "", fault.New(fault.SecretMissing, "the secret %s has no value", name).WithHint("set it with `trestle secrets set %s`", name)
}
