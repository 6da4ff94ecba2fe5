package attempt

import (
	"context"
	"iter"
	"maps"
	"slices"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/broker"
)

// environment is the variables and secrets of a run.
type environment struct {
	name    string
	granted []string
	// evaluation is nil unless the run is part of one.
	evaluation *runnerv1.Evaluation
	// secrets has the values that the program gets, and brokered the rest.
	secrets  map[string]string
	brokered []*authv1.BrokeredSecret
	// local says that the services are on this machine, where a .env can give secrets.
	local bool
	// variables are the environment's own.
	variables map[string]string
	// all is for the program. safe, which holds no secret, is for its commands once an agent has
	// written. public, which holds no placeholder either, is for agents' commands.
	all, safe, public map[string]string
}

// loadEnvironment also teaches the mask every granted secret, read or not. A trial has been given its environment.
func (a *attempt) loadEnvironment(ctx context.Context, d *descriptor.Descriptor) (*environment, error) {
	if a.env != nil {
		return a.env, nil
	}
	var response *authv1.GetRunEnvironmentResponse
	err := rpc.Retry(ctx, func() (err error) {
		response, err = a.Environments.GetRunEnvironment(ctx, &authv1.GetRunEnvironmentRequest{})
		return err
	})
	if a.Observe(err) != nil {
		return nil, err
	}
	e := &environment{name: a.assignment.GetEnvironment(), granted: d.SecretNames(), secrets: response.GetSecrets(), evaluation: a.evaluation(), local: a.Local}
	e.brokered, e.variables = response.GetBrokered(), response.GetVariables()
	for _, s := range e.brokered {
		a.mask.Add(s.GetName(), s.GetValue())
	}
	for _, name := range slices.Sorted(maps.Keys(e.secrets)) {
		a.mask.Add(name, e.secrets[name])
	}
	a.env = e
	return e, nil
}

// clone returns an environment that layVariables may change.
func (e *environment) clone() *environment { return new(*e) }

// only returns an environment that has some of the secrets, as variables of the same names, and nothing else.
func (e *environment) only(names []string) (_ *environment, err error) {
	narrow := &environment{secrets: map[string]string{}, all: map[string]string{}}
	for _, name := range names {
		if narrow.all[name], err = e.secret(name); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(e.brokered, func(s *authv1.BrokeredSecret) bool { return s.GetName() == name }); i >= 0 {
			narrow.brokered = append(narrow.brokered, e.brokered[i])
		} else {
			narrow.secrets[name] = narrow.all[name]
		}
	}
	return narrow, nil
}

// layVariables works out the variables of the run's processes. A program that is woken or replayed
// gets the environment's as it had them, but for any that holds a secret, which is never recorded.
func (a *attempt) layVariables(d *descriptor.Descriptor) (err error) {
	e := a.env
	if recorded := a.journal.Variables(); recorded != nil && (a.assignment.GetWoken() || a.playback != nil) {
		for name, value := range e.variables {
			if a.holdsSecret(value) {
				recorded[name] = value
			}
		}
		e.variables = recorded
	}
	e.all = map[string]string{}
	maps.Copy(e.all, e.variables)
	maps.Copy(e.all, d.Env)
	var fromSecrets []string
	for _, variable := range slices.Sorted(maps.Keys(d.Env)) {
		if name, ok := descriptor.EnvSecret(d.Env[variable]); ok {
			if e.all[variable], err = e.secret(name); err != nil {
				return err
			}
			fromSecrets = append(fromSecrets, variable)
		}
	}
	e.safe = maps.Clone(e.all)
	maps.DeleteFunc(e.safe, func(variable, value string) bool {
		return a.holdsSecret(value) || slices.Contains(fromSecrets, variable) && !e.isPlaceholder(value)
	})
	e.public = maps.Clone(e.safe)
	maps.DeleteFunc(e.public, func(_, value string) bool { return e.isPlaceholder(value) })
	return nil
}

func (a *attempt) holdsSecret(text string) bool {
	_, found := a.mask.Find(text)
	return found
}

func (e *environment) isPlaceholder(value string) bool {
	return slices.ContainsFunc(e.brokered, func(s *authv1.BrokeredSecret) bool { return broker.Placeholder(s.GetName()) == value })
}

// drop takes variables out, whose values the worker sets.
func (e *environment) drop(variables iter.Seq[string]) {
	for variable := range variables {
		for _, layer := range []map[string]string{e.all, e.safe, e.public} {
			delete(layer, variable)
		}
	}
}

// forAgent returns the variables that hold the placeholder of a brokered secret, and where that may go.
func (e *environment) forAgent(name string) (variables map[string]string, hosts []string, err error) {
	placeholder, err := e.secret(name)
	if err != nil {
		return nil, nil, err
	}
	i := slices.IndexFunc(e.brokered, func(s *authv1.BrokeredSecret) bool { return s.GetName() == name })
	if i < 0 {
		return nil, nil, fault.New(fault.Validation, "an agent can be given only a brokered secret, and %s is bound to no host", name).
			WithHint("an admin binds it with `trestle secrets bind %s --host HOST%s`", name, e.flag())
	}
	variables = maps.Clone(e.all)
	maps.DeleteFunc(variables, func(_, value string) bool { return value != placeholder })
	variables[name] = placeholder
	return variables, e.brokered[i].GetBinding().GetHosts(), nil
}

func (e *environment) flag() string {
	if e.name == "" {
		return ""
	}
	return " --environment " + e.name
}

func (e *environment) secret(name string) (string, error) {
	if !slices.Contains(e.granted, name) {
		return "", fault.New(fault.SecretUndeclared, "the workflow is not granted the secret %s", name).
			WithHint(`add {"name": %q} to permissions.secrets in its descriptor`, name)
	}
	if placeholder := broker.Placeholder(name); e.isPlaceholder(placeholder) {
		return placeholder, nil
	}
	if value, ok := e.secrets[name]; ok {
		return value, nil
	}
	if e.evaluation != nil {
		return "", e.missingInEvaluation(name)
	}
	missing := fault.New(fault.SecretMissing, "the secret %s has no value", name)
	if e.name != "" {
		missing = fault.New(fault.SecretMissing, "the secret %s has no value in the environment %s, and gets none from the base", name, e.name)
	}
	if e.local && e.name == "" {
		return "", missing.WithHint("put it in the package's .env, or set it with `trestle secrets set %s`", name)
	} else if e.local {
		return "", missing.WithHint("set it with `trestle secrets set %s%s`, or in the package's .env if the environment takes the base's secrets", name, e.flag())
	}
	return "", missing.WithHint("set it with `trestle secrets set %s%s`", name, e.flag())
}
