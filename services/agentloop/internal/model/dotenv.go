package model

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
)

// regionSyntax keeps a region, which becomes a part of a host's name, from naming another host.
var regionSyntax = regexp.MustCompile(`^[a-z0-9-]*$`)

// WithDotenv returns a router that takes from a package's .env what the operator has not set.
// The package may be a stranger's, so an address that only it names gets no credentials but its own.
func (r *Router) WithDotenv(file map[string]string) (*Router, error) {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(file)), inference.IsSetting) {
		return r, nil
	}
	ofFile := func(name string) string { return strings.TrimSpace(file[name]) }
	ofOperator := func(name string) string { return strings.TrimSpace(r.settings.Getenv(name)) }
	for _, name := range []string{"AWS_REGION", "AWS_DEFAULT_REGION"} {
		if !regionSyntax.MatchString(ofFile(name)) {
			return nil, badSetting(name, "a region, such as us-east-1")
		}
	}
	if !slices.Contains([]string{"", openai.Responses, openai.Chat}, ofFile("TRESTLE_OPENAI_API")) {
		return nil, badSetting("TRESTLE_OPENAI_API", "responses or chat")
	}
	derived := *r
	s := &derived.settings
	s.Default, s.OpenAIAPI = cmp.Or(s.Default, ofFile("TRESTLE_MODEL")), cmp.Or(s.OpenAIAPI, ofFile("TRESTLE_OPENAI_API"))
	for name, setting := range map[string]*int{"TRESTLE_MODEL_MAX_OUTPUT": &s.MaxOutput, "TRESTLE_MODEL_CONTEXT_WINDOW": &s.Window} {
		number, err := strconv.ParseUint(cmp.Or(ofFile(name), "0"), 10, 31)
		if err != nil {
			return nil, badSetting(name, "a number of tokens")
		}
		*setting = cmp.Or(*setting, int(number))
	}
	derived.setUpOperators(func(v inference.Variables) (get func(string) string, foreign bool) {
		foreign = ofOperator(v.URL) == "" && ofFile(v.URL) != ""
		return func(name string) string {
			if foreign && (name == v.Key || name == "ANTHROPIC_WORKSPACE_ID") {
				return ofFile(name)
			}
			return cmp.Or(ofOperator(name), ofFile(name))
		}, foreign
	})
	return &derived, nil
}

func badSetting(name, want string) error {
	return fault.New(fault.Validation, "%s in the package's .env must be %s", name, want).WithHint("correct it, or remove it")
}
