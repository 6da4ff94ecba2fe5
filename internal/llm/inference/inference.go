// Package inference says what a model provider's settings must be.
package inference

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The kinds of provider.
const (
	Anthropic  = "anthropic"
	OpenAI     = "openai"
	Google     = "google"
	Compatible = "openai_compatible"
	Azure      = "azure_openai"
	Bedrock    = "bedrock"
)

// Sources lists the kinds.
var Sources = []string{Anthropic, OpenAI, Google, Compatible, Azure, Bedrock}

// URLHint says how to mend what UsableURL refuses.
const URLHint = "begin it with http:// or https://, and leave out any password or query"

// UsableURL reports whether text can be a base URL. One that is holds no credential.
func UsableURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https") && u.User == nil && !strings.ContainsAny(text, "?#")
}

var (
	legalName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)
	callPath  = regexp.MustCompile(`/(chat/completions|responses|v1/messages)/*$`)
	awsKey    = regexp.MustCompile(`^[^:]+(:[^:]+(:.*)?)?$`)
)

// Check refuses an org's provider that could not work, or has a setting that would be ignored.
func Check(p *authv1.Provider, key string) error {
	refuse := func(format string, args ...any) *fault.Error { return fault.New(fault.Validation, format, args...) }
	switch source := p.GetSource(); {
	case p.GetName() == "boardwalk" || p.GetName() == "script":
		return refuse("the provider name %q is reserved", p.GetName()).WithHint("choose another")
	case !legalName.MatchString(p.GetName()):
		return refuse("a provider cannot be named %.100q", p.GetName()).WithHint("use up to 64 letters, digits, _ and -, beginning with a letter or digit")
	case source == "":
		return refuse("the provider %s needs a source", p.GetName()).WithHint("give --source one of %s", strings.Join(Sources, ", "))
	case !slices.Contains(Sources, source):
		return refuse("a provider's source cannot be %q", source).WithHint("give --source one of %s", strings.Join(Sources, ", "))
	case p.GetBaseUrl() == "" && (source == Compatible || source == Azure):
		return refuse("the source %s needs a base URL", source).WithHint("give --base-url")
	case p.GetBaseUrl() != "" && !UsableURL(p.GetBaseUrl()):
		return refuse("the base URL is not usable").WithHint(URLHint)
	case callPath.MatchString(p.GetBaseUrl()):
		return refuse("the base URL ends in the path of a call").WithHint("leave out %s", callPath.FindString(p.GetBaseUrl()))
	case (p.GetRegion() != "") != (source == Bedrock):
		return refuse("a region goes with the source bedrock, and with no other").WithHint("give --region, such as us-east-1, for bedrock alone")
	case p.GetApiVersion() != "" && source != Azure:
		return refuse("only the source azure_openai takes an API version").WithHint("leave out --api-version")
	case p.GetWorkspaceId() != "" && source != Anthropic:
		return refuse("only the source anthropic takes a workspace").WithHint("leave out --workspace-id")
	case p.GetHasKey() || p.GetUpdateTime() != nil: // A listed provider that is sent back would lose its key.
		return refuse("has_key and update_time cannot be set").WithHint("leave them out, and give the key again in api_key")
	case p.GetContextWindow() > 0 && p.GetContextWindow() < 1000:
		return refuse("a context window of %d tokens is too small", p.GetContextWindow()).WithHint("give --context-window in tokens, from 1000")
	case key == "" && source != Compatible:
		return refuse("the source %s needs an API key", source).WithHint("pipe it in, or give --api-key")
	case source == Bedrock && !awsKey.MatchString(key):
		return refuse("a part of the AWS key is empty").WithHint("give a Bedrock API key, or ACCESS_KEY_ID:SECRET_ACCESS_KEY[:SESSION_TOKEN]")
	case strings.ContainsFunc(key, unicode.IsControl):
		return refuse("the API key has a line break or another control character").WithHint("give the key alone")
	}
	return nil
}

// TelemetryName returns what OpenTelemetry's conventions call a source, or the provider's own name if they have no word for it.
func TelemetryName(source, name string) string {
	conventional := map[string]string{Anthropic: "anthropic", OpenAI: "openai", Google: "gcp.gemini", Azure: "azure.ai.openai", Bedrock: "aws.bedrock"}
	return cmp.Or(conventional[source], name)
}
