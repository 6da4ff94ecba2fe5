package fakemodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

type openAIMessage struct {
	Role       string
	Content    *blocks
	ToolCallID string `json:"tool_call_id"`
	ToolCalls  []struct {
		ID, Type string
		Function struct{ Name, Arguments string }
		Extra    struct {
			Google struct {
				Signature string `json:"thought_signature"`
			}
		} `json:"extra_content"`
	} `json:"tool_calls"`
}

func parseOpenAI(r *Request) error {
	var body struct {
		Model    string
		Stream   bool
		Messages []openAIMessage
		Tools    []struct {
			Function struct {
				Name, Description string
				Parameters        json.RawMessage
			}
		}
		ToolChoice     any `json:"tool_choice"`
		ResponseFormat struct {
			JSONSchema struct{ Schema json.RawMessage } `json:"json_schema"`
		} `json:"response_format"`
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	r.Model, r.Schema = body.Model, string(body.ResponseFormat.JSONSchema.Schema)
	if len(body.Tools) == 0 && (body.Tools != nil || body.ToolChoice != nil) {
		return errors.New("tools: must not be empty, and tool_choice needs them")
	}
	for _, tool := range body.Tools {
		if err := r.addTool(tool.Function.Name, tool.Function.Description, tool.Function.Parameters); err != nil {
			return err
		}
	}
	if body.ToolChoice == "none" {
		r.Tools = nil
	}
	for i, m := range body.Messages {
		if err := r.addOpenAI(m); err != nil {
			return fmt.Errorf("messages[%d]: %w", i, err)
		}
	}
	return r.check(body.Stream)
}

func (r *Request) addOpenAI(m openAIMessage) error {
	if len(m.ToolCalls) == 0 && (m.Content == nil || m.ToolCalls != nil) {
		return errors.New("needs content or tool_calls, which must not be empty")
	}
	text := ""
	var files []Media
	if m.Content != nil {
		text, files = m.Content.text(), m.Content.media()
	}
	if files != nil && m.Role != "user" {
		return errors.New("only a user message may hold images and files")
	}
	switch m.Role {
	case "system", "developer":
		r.System = join(r.System, text)
	case "tool":
		text, failed := strings.CutPrefix(text, "Error: ")
		return r.turn("user").addResult(ToolResult{CallID: m.ToolCallID, Text: text, IsError: failed})
	case "user", "assistant":
		turn := r.turn(m.Role)
		turn.Text, turn.Media = join(turn.Text, text), append(turn.Media, files...)
		for i, call := range m.ToolCalls {
			signature := call.Extra.Google.Signature
			if r.Wire == Google && i == 0 && signature != Signature(call.Function.Name) && signature != "skip_thought_signature_validator" {
				return errors.New("a function call is missing its thought_signature")
			}
			if call.Type != "function" {
				return errors.New("a tool call's type must be function")
			}
			turn.ToolCalls = append(turn.ToolCalls, ToolCall{ID: call.ID, Name: call.Function.Name, Input: call.Function.Arguments})
		}
	default:
		return fmt.Errorf("unknown role %q", m.Role)
	}
	return nil
}

func chunk(req Request, delta object, finish any) object {
	return object{
		"id": "chatcmpl-fake", "object": "chat.completion.chunk", "model": req.Model,
		"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}},
	}
}

func openAIContent(out events, req Request, r Reply) {
	send := func(delta object) { out.send("", chunk(req, delta, nil)) }
	send(object{"role": "assistant", "content": ""})
	for _, piece := range pieces(r.Reasoning) {
		send(object{"reasoning_content": piece})
	}
	for _, piece := range pieces(r.Text) {
		send(object{"content": piece})
	}
	for i, call := range r.ToolCalls {
		send(object{"tool_calls": []object{{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": ""}}}})
		for _, piece := range pieces(call.Input) {
			send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": piece}}}})
		}
		if req.Wire == Google && i == 0 {
			send(object{"tool_calls": []object{{"index": i, "extra_content": object{"google": object{"thought_signature": Signature(call.Name)}}}}})
		}
	}
}

func openAIFinish(out events, req Request, r Reply) {
	out.send("", chunk(req, object{}, r.reason("stop", "tool_calls", "length", "content_filter")))
	var asked struct {
		Options struct {
			Usage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	if json.Unmarshal(req.Body, &asked) == nil && asked.Options.Usage {
		out.send("", object{"id": "chatcmpl-fake", "object": "chat.completion.chunk", "choices": []any{}, "usage": object{
			"prompt_tokens": r.Usage.Input, "completion_tokens": r.Usage.Output, "total_tokens": r.Usage.Input + r.Usage.Output,
			"prompt_tokens_details": object{"cached_tokens": r.Usage.CacheRead},
		}})
	}
	out.raw("data: [DONE]\n\n")
}
