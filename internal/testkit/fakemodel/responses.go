package fakemodel

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

type inputItem struct {
	Type, ID, Role, Name, Arguments string
	CallID                          string `json:"call_id"`
	Content, Output                 blocks
	Summary                         *blocks
	Encrypted                       string `json:"encrypted_content"`
}

func parseResponses(r *Request) error {
	var body struct {
		Model, Instructions string
		Stream              bool
		Store               *bool
		Input               []inputItem
		Tools               []struct {
			Name, Description string
			Parameters        json.RawMessage
		}
		ToolChoice any `json:"tool_choice"`
		Text       struct {
			Format struct{ Schema json.RawMessage }
		}
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	if body.Store == nil || *body.Store {
		return errors.New("store: the fake model stores nothing")
	}
	r.Model, r.System, r.Schema = body.Model, body.Instructions, string(body.Text.Format.Schema)
	for _, tool := range body.Tools {
		if err := r.addTool(tool.Name, tool.Description, tool.Parameters); err != nil {
			return err
		}
	}
	if body.ToolChoice == "none" {
		r.Tools = nil
	}
	for i, item := range body.Input {
		if item.Type == "reasoning" && (i+1 == len(body.Input) || body.Input[i+1].ID == "") {
			return fmt.Errorf("input[%d]: reasoning was provided without its required following item", i)
		}
		if err := r.addItem(item); err != nil {
			return fmt.Errorf("input[%d]: %w", i, err)
		}
	}
	return r.check(body.Stream)
}

func (r *Request) addItem(item inputItem) error {
	switch item.Type {
	case "reasoning":
		if item.Summary == nil || item.Encrypted != Signature(item.Summary.text()) {
			return errors.New("the encrypted content could not be verified")
		}
	case "function_call":
		turn := r.turn("assistant")
		turn.ToolCalls = append(turn.ToolCalls, ToolCall{ID: item.CallID, Name: item.Name, Input: item.Arguments})
	case "function_call_output":
		text, failed := strings.CutPrefix(item.Output.text(), "Error: ")
		turn := r.turn("user")
		turn.Media = append(turn.Media, item.Output.media()...)
		return turn.addResult(ToolResult{CallID: item.CallID, Text: text, IsError: failed})
	case "", "message":
		turn := r.turn(item.Role)
		turn.Text, turn.Media = join(turn.Text, item.Content.text()), append(turn.Media, item.Content.media()...)
	default:
		return fmt.Errorf("unknown item type %q", item.Type)
	}
	return nil
}

func responsesContent(out events, _ Request, r Reply) {
	out.send("response.created", object{"response": object{"id": "resp_fake", "status": "in_progress"}})
	index := 0
	send := func(item object, delta, text string, whole object) {
		item["id"] = fmt.Sprintf("item_%d_%s", index, Signature(text))
		out.send("response.output_item.added", object{"output_index": index, "item": item})
		for _, piece := range pieces(text) {
			out.send("response."+delta+".delta", object{"output_index": index, "delta": piece})
		}
		maps.Copy(item, whole)
		out.send("response.output_item.done", object{"output_index": index, "item": item})
		index++
	}
	if r.Reasoning != "" {
		send(object{"type": "reasoning", "summary": []any{}, "encrypted_content": "unfinished"}, "reasoning_summary_text", r.Reasoning,
			object{"summary": []object{{"type": "summary_text", "text": r.Reasoning}}, "encrypted_content": Signature(r.Reasoning)})
	}
	if r.Text != "" {
		send(object{"type": "message", "role": "assistant", "phase": r.reason("final_answer", "commentary", "commentary", "commentary")}, "output_text", r.Text,
			object{"content": []object{{"type": "output_text", "text": r.Text}}})
	}
	for _, call := range r.ToolCalls {
		send(object{"type": "function_call", "call_id": call.ID, "name": call.Name}, "function_call_arguments", call.Input, object{"arguments": call.Input})
	}
}

func responsesFinish(out events, _ Request, r Reply) {
	response := object{"id": "resp_fake", "usage": object{
		"input_tokens": r.Usage.Input, "output_tokens": r.Usage.Output, "input_tokens_details": object{"cached_tokens": r.Usage.CacheRead},
	}}
	if r.Stop != 0 {
		response["incomplete_details"] = object{"reason": r.reason("", "", "max_output_tokens", "content_filter")}
	}
	out.send("response."+r.reason("completed", "completed", "incomplete", "incomplete"), object{"response": response})
}
