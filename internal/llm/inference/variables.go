package inference

import "slices"

// Variables are where the operator sets up one provider for every org.
type Variables struct{ Source, Key, URL string }

// OperatorVariables has an entry for each provider that variables can set up.
var OperatorVariables = []Variables{
	{Anthropic, "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"},
	{OpenAI, "OPENAI_API_KEY", "OPENAI_BASE_URL"},
	{Google, "GEMINI_API_KEY", "GEMINI_BASE_URL"},
	{Azure, "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"},
	{Bedrock, "AWS_BEARER_TOKEN_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"},
}

var otherSettings = []string{
	"TRESTLE_MODEL", "TRESTLE_OPENAI_API", "TRESTLE_MODEL_MAX_OUTPUT", "TRESTLE_MODEL_CONTEXT_WINDOW",
	"OPENAI_API_VERSION", "AWS_REGION", "AWS_DEFAULT_REGION", "ANTHROPIC_WORKSPACE_ID",
}

// IsSetting reports whether a variable is one of the model's settings, which a package's .env may give.
func IsSetting(name string) bool {
	return slices.Contains(otherSettings, name) ||
		slices.ContainsFunc(OperatorVariables, func(v Variables) bool { return name == v.Key || name == v.URL })
}
