package model

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

const routeHint = "set TRESTLE_MODEL to anthropic/MODEL, openai/MODEL, google/MODEL, azure_openai/DEPLOYMENT or bedrock/MODEL; " +
	"for any OpenAI-compatible server, use openai/MODEL with OPENAI_BASE_URL; `trestle inference` lists the org's own providers"

// setUpOperators reads each provider's variables from its source. foreign says that its address is not the operator's choice.
func (r *Router) setUpOperators(source func(inference.Variables) (get func(string) string, foreign bool)) {
	r.operators, r.keys = map[string]endpoint{}, redact.New()
	for _, v := range inference.OperatorVariables {
		get, foreign := source(v)
		r.operators[v.Source] = r.operatorEndpoint(v, get, foreign)
	}
}

func (r *Router) operatorEndpoint(v inference.Variables, get func(string) string, foreign bool) endpoint {
	defaultName, _, _ := r.defaultRoute()
	e := provider.Endpoint{
		Key: get(v.Key), BaseURL: get(v.URL), API: r.settings.OpenAIAPI, Client: r.client,
		APIVersion: get("OPENAI_API_VERSION"), Region: cmp.Or(get("AWS_REGION"), get("AWS_DEFAULT_REGION")),
		Workspace: get("ANTHROPIC_WORKSPACE_ID"),
	}
	// A machine's AWS credentials may be there for other things, so they serve only if asked to.
	e.Ambient = v.Source == inference.Bedrock && defaultName == v.Source && e.Key == "" && !foreign
	if foreign {
		e.Client = r.guarded
	}
	r.keys.Add(v.Key, e.Key)
	if err := check(v, e); err != nil {
		if foreign && e.Key == "" {
			err = fault.From(err).WithHint("only the package's .env sets %s, so set %s there too: no other key is sent to that address", v.URL, v.Key)
		}
		return endpoint{err: err}
	}
	found := newEndpoint(v.Source, v.Source, e)
	found.keyHint, found.urlHint, found.keys = v.Key, v.URL, r.keys
	if e.Ambient {
		found.keyHint = "the AWS credentials where Trestle's services run, and that they may call bedrock:InvokeModelWithResponseStream"
	}
	return found
}

func check(v inference.Variables, e provider.Endpoint) error {
	lacks := func(what, name string) error {
		return fault.New(fault.ProviderError, "the provider %s has no %s", v.Source, what).
			WithHint("set %s where Trestle's services run, or add the org's own with `trestle inference add %s`", name, v.Source)
	}
	switch {
	case e.Key == "" && !e.Ambient && (e.BaseURL == "" || v.Source != inference.OpenAI):
		return lacks("API key", v.Key)
	case e.BaseURL == "" && v.Source == inference.Azure:
		return lacks("endpoint", v.URL)
	case e.Region == "" && v.Source == inference.Bedrock:
		return lacks("region", "AWS_REGION")
	case strings.ContainsFunc(e.Key, unicode.IsControl):
		return fault.New(fault.ProviderError, "%s has a line break or another control character", v.Key).WithHint("set it to the key alone")
	case e.BaseURL != "" && !inference.UsableURL(e.BaseURL):
		return fault.New(fault.ProviderError, "%s is not a usable base URL", v.URL).WithHint(inference.URLHint)
	}
	return nil
}

func (r *Router) defaultRoute() (name, model string, split bool) {
	name, model, split = strings.Cut(strings.TrimSpace(r.settings.Default), "/")
	return strings.ToLower(name), model, split
}

// resolveOperator takes an empty name or model for the default's.
func (r *Router) resolveOperator(name, model string) (endpoint, string, error) {
	defaultName, defaultModel, split := r.defaultRoute()
	if name == "" {
		if defaultName == "" && !split {
			return endpoint{}, "", fault.New(fault.ModelUnresolved, "no model is set up").
				WithHint("set TRESTLE_MODEL and its key, such as anthropic/claude-sonnet-5-5 with ANTHROPIC_API_KEY, " +
					"or use `trestle inference add NAME --default`, or run offline with --script FILE")
		}
		if _, known := r.operators[defaultName]; !split && !known {
			return endpoint{}, "", fault.New(fault.ModelUnresolved, "TRESTLE_MODEL is %.100q, which names no provider", r.settings.Default).WithHint(routeHint)
		}
		name = defaultName
	}
	if name == defaultName {
		model = cmp.Or(model, defaultModel)
	}
	found, known := r.operators[name]
	switch {
	case !known:
		return endpoint{}, "", fault.New(fault.ModelUnresolved, "there is no provider named %.100q", name).WithHint(routeHint)
	case model == "":
		return endpoint{}, "", fault.New(fault.ModelUnresolved, "the provider %s needs a model", name).
			WithHint("pass model to agent(), or set TRESTLE_MODEL to %s/MODEL", name)
	}
	return found, model, found.err
}
