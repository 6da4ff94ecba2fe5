package modelscript_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tailscale/hujson"

	"github.com/trestle-run/trestle/internal/llm/modelscript"
)

// A script that parses gives the replies that encoding/json finds in it.
func FuzzParse(f *testing.F) {
	f.Add(`{"version": 1, "agents": [{"name": "a", "prompt": "p", "replies": [{"text": "é"}, // the first
		{"toolCalls": [{"name": "ls"}, {"name": "edit", "input": {"a": [1,]}}, {"name": "x", "rawInput": "{"}]}]}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		script, err := modelscript.Parse("s.jsonc", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "s.jsonc") {
				t.Fatalf("the error does not name the file: %v", err)
			}
			return
		}
		var want struct {
			Agents []struct {
				Name, Prompt string
				Replies      []struct{ ToolCalls []struct{} }
			}
		}
		plain, err := hujson.Standardize([]byte(text + "\n"))
		if err != nil {
			return // It has a byte order mark.
		}
		if err := json.Unmarshal(plain, &want); err != nil {
			t.Fatalf("accepted %q: %v", text, err)
		}
		for _, a := range want.Agents {
			got, err := script.Take(a.Name, a.Prompt)
			if err != nil || len(got.GetReplies()) != len(a.Replies) {
				t.Fatalf("%+v got %v, %v", a, got, err)
			}
			for i, reply := range got.GetReplies() {
				if calls := len(a.Replies[i].ToolCalls); len(reply.GetBlocks()) != calls && len(reply.GetBlocks()) != calls+1 {
					t.Fatalf("%+v got %v", a, got)
				}
			}
		}
	})
}
