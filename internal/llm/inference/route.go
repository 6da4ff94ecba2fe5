package inference

import (
	"slices"
	"strings"
	"unicode"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// OperatorProviders are the names that the server's variables can set up for every org.
var OperatorProviders = []string{Anthropic, OpenAI, Google, Azure, Bedrock}

// RouteModels checks the models of a route, and returns them with their providers in small letters.
func RouteModels(given []string) (models []string, _ error) {
	for _, text := range given {
		provider, model, _ := strings.Cut(strings.TrimSpace(text), "/")
		provider = strings.ToLower(provider)
		spaced := strings.ContainsFunc(model, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) })
		switch {
		case !legalName.MatchString(provider) || model == "" || model == "auto":
			return nil, fault.New(fault.Validation, "%.100q is not PROVIDER/MODEL", text).WithHint("name both, as in openai/gpt-4o-mini")
		case spaced || strings.Contains(model, ","):
			return nil, fault.New(fault.Validation, "%.100q is not one model", text).WithHint("give each model by itself, with no commas")
		case slices.Contains(models, provider+"/"+model):
			return nil, fault.New(fault.Validation, "the route names %.100q twice", text).WithHint("name it once; a model that is down is tried again anyway")
		}
		models = append(models, provider+"/"+model)
	}
	return models, nil
}
