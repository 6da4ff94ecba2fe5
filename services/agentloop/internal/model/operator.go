package model

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// variables are where the operator sets up one provider for every org.
type variables struct{ source, key, url string }

var operatorVariables = []variables{
	{inference.Anthropic, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"},
	{inference.OpenAI, "OPENAI_API_KEY", "OPENAI_BASE_URL"},
	{inference.Google, "GEMINI_API_KEY", "GEMINI_BASE_URL"},
	{inference.Azure, "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"},
	{inference.Bedrock, "AWS_BEARER_TOKEN_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"},
}

const routeHint = "set TRESTLE_MODEL to anthropic/MODEL, openai/MODEL, google/MODEL, azure_openai/DEPLOYMENT or bedrock/MODEL; " +
	"for any OpenAI-compatible server, use openai/MODEL with OPENAI_BASE_URL; `trestle inference` lists the org's own providers"

func (r *Router) operatorEndpoint(v variables) endpoint {
	get := func(name string) string { return strings.TrimSpace(r.settings.Getenv(name)) }
	defaultName, _, _ := r.defaultRoute()
	e := provider.Endpoint{
		Key: get(v.key), BaseURL: get(v.url), API: r.settings.OpenAIAPI, Client: r.client,
		APIVersion: get("OPENAI_API_VERSION"), Region: cmp.Or(get("AWS_REGION"), get("AWS_DEFAULT_REGION")),
		Workspace: get("ANTHROPIC_WORKSPACE_ID"),
	}
	// A machine's AWS credentials may be there for other things, so they serve only if asked to.
	e.Ambient = v.source == inference.Bedrock && defaultName == v.source && e.Key == ""
	r.keys.Add(v.key, e.Key)
	if err := v.check(e); err != nil {
		return endpoint{err: err}
	}
	found := newEndpoint(v.source, v.source, e)
	found.keyHint, found.urlHint, found.keys = v.key, v.url, r.keys
	if e.Ambient {
		found.keyHint = "the AWS credentials where Trestle's services run, and that they may call bedrock:InvokeModelWithResponseStream"
	}
	return found
}

func (v variables) check(e provider.Endpoint) error {
	lacks := func(what, name string) error {
		return fault.New(fault.ProviderError, "the provider %s has no %s", v.source, what).
			WithHint("set %s where Trestle's services run, or add the org's own with `trestle inference add %s`", name, v.source)
	}
	switch {
	case e.Key == "" && !e.Ambient && (e.BaseURL == "" || v.source != inference.OpenAI):
		return lacks("API key", v.key)
	case e.BaseURL == "" && v.source == inference.Azure:
		return lacks("endpoint", v.url)
	case e.Region == "" && v.source == inference.Bedrock:
		return lacks("region", "AWS_REGION")
	case strings.ContainsFunc(e.Key, unicode.IsControl):
		return fault.New(fault.ProviderError, "%s has a line break or another control character", v.key).WithHint("set it to the key alone")
	case e.BaseURL != "" && !inference.UsableURL(e.BaseURL):
		return fault.New(fault.ProviderError, "%s is not a usable base URL", v.url).WithHint(inference.URLHint)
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
