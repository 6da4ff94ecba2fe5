package fakemodel

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

var (
	claudeProperty = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
	mistralID      = regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)
	// Up to GPT-5.5, a model reasons only if asked to.
	reasonsIfAsked   = regexp.MustCompile(`^gpt-5\.[45]`)
	reasonsByDefault = regexp.MustCompile(`^gpt-(5\.[6-9]|[6-9])`)
)

// checkVendor applies the rules of one vendor or model. On Chat Completions, the
// model's name says whose server this stands for.
func (r Request) checkVendor() error {
	if hasLoneSurrogate(r.Body) {
		return refuse("", "The request body is not valid JSON: no low surrogate in string")
	}
	switch {
	case r.Wire.Claude():
		return r.checkThinking()
	case r.Wire == Responses:
		return r.checkIDs(64)
	}
	return cmp.Or(r.checkChat(), r.checkIDs(40))
}

func hasLoneSurrogate(body []byte) bool {
	unit := func(at int) rune {
		if at+6 > len(body) || body[at] != '\\' || body[at+1] != 'u' {
			return 0
		}
		n, _ := strconv.ParseUint(string(body[at+2:at+6]), 16, 16) // The body is valid JSON.
		return rune(n)
	}
	for i := 0; i < len(body); i++ {
		if body[i] != '\\' {
			continue
		}
		if utf16.IsSurrogate(unit(i)) {
			if utf16.DecodeRune(unit(i), unit(i+6)) == '\uFFFD' {
				return true
			}
			i += 6
		}
		i++
	}
	return false
}

func (r Request) checkIDs(most int) error {
	for _, m := range r.Messages {
		for _, call := range m.ToolCalls {
			switch {
			case strings.Contains(call.ID, "__thought__"): // LiteLLM takes its own off again.
			case strings.Contains(r.Model, "stral") && !mistralID.MatchString(call.ID):
				return refuse("", "Tool call id was %s but must be a-z, A-Z, 0-9, with a length of 9.", call.ID)
			case strings.HasPrefix(r.Model, "gpt-") && r.Wire != Google && len(call.ID) > most:
				return refuse("string_above_max_length", "Invalid 'id': string too long. Expected a string with maximum length %d, "+
					"but got a string with length %d instead.", most, len(call.ID))
			}
		}
	}
	return nil
}

func (r Request) checkThinking() error {
	var body struct{ Thinking struct{ Type string } }
	_ = json.Unmarshal(r.Body, &body) // It has been parsed once.
	kind, sonnet := body.Thinking.Type, strings.Contains(r.Model, "sonnet-5-5")
	alwaysThinks := strings.Contains(r.Model, "opus-5-5") || strings.Contains(r.Model, "fable")
	switch {
	case kind == "disabled" && sonnet:
		return refuse("", `To turn thinking off on this model, send "thinking": {"type": "between_tools"} instead of {"type": "disabled"}.`)
	case kind == "between_tools" && !sonnet, kind == "disabled" && alwaysThinks, kind == "enabled" && (sonnet || alwaysThinks):
		return refuse("", `"thinking.type.%s" is not supported for this model. Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.`, kind)
	}
	return nil
}

func (r Request) checkChat() error {
	var body struct {
		Effort   string `json:"reasoning_effort"`
		Tools    []struct{}
		Messages []struct {
			Role      string
			Reasoning *string    `json:"reasoning_content"`
			Calls     []struct{} `json:"tool_calls"`
		}
	}
	_ = json.Unmarshal(r.Body, &body) // It has been parsed once.
	reasons := reasonsByDefault.MatchString(r.Model) || (reasonsIfAsked.MatchString(r.Model) && body.Effort != "")
	if reasons && body.Effort != "none" && len(body.Tools) > 0 {
		return refuse("", "Function tools with reasoning_effort are not supported for %s in /v1/chat/completions. "+
			"To use function tools, use /v1/responses or set reasoning_effort to 'none'.", r.Model)
	}
	for i, m := range body.Messages {
		switch {
		case strings.HasPrefix(r.Model, "deepseek") && len(m.Calls) > 0 && m.Reasoning == nil:
			return refuse("", "The `reasoning_content` in the thinking mode must be passed back to the API.")
		case strings.Contains(r.Model, "stral") && m.Role == "user" && i > 0 && body.Messages[i-1].Role == "tool":
			return refuse("3230", "Unexpected role 'user' after role 'tool'")
		}
	}
	return nil
}
