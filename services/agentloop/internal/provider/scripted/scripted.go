// Package scripted answers model calls from a script, streaming as a real
// provider does. It uses no network and no tokens.
package scripted

import (
	"context"
	"fmt"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// Name is the provider of scripted replies.
const Name = "script"

// Provider plays one agent's script.
type Provider struct{ Script *agentloopv1.Script }

// Open implements provider.Provider.
func (p Provider) Open(provider.Agent) provider.Conversation {
	return &conversation{replies: p.Script.GetReplies()}
}

type conversation struct {
	replies []*agentloopv1.Message
	// told is the last message's prose, which says why an answer was not enough.
	told string
}

func (c *conversation) Append(m *agentloopv1.Message) { c.told = message.Text(m) }

func (c *conversation) Call(_ context.Context, draft *provider.Draft) (provider.Result, error) {
	replies := c.replies
	if draft.Step >= len(replies) {
		why := ""
		if told, _, _ := strings.Cut(c.told, "\n\n"); told != "" && draft.Step > 0 {
			why = fmt.Sprintf("; it was just told: %.300s", told)
		}
		return provider.Result{}, fault.New(fault.ProviderError, "the agent needs reply %d, and its script has %d%s", draft.Step+1, len(replies), why).
			WithHint(`add to its "replies", ending with one that has only "text", or record the script again with --record`)
	}
	if calls := message.Calls(replies[draft.Step]); len(calls) > 0 && !draft.Tools {
		return provider.Result{}, fault.New(fault.ProviderError, "reply %d of the script calls %.64q, but the agent must answer now: it has reached maxIterations, or is correcting its answer", draft.Step+1, calls[0].GetName()).
			WithHint(`give that reply only "text", or record the script again with --record`)
	}
	for _, block := range replies[draft.Step].GetBlocks() {
		switch kind := block.GetKind().(type) {
		case *agentloopv1.Block_Text:
			stream(draft.Text(), kind.Text)
		case *agentloopv1.Block_Reasoning:
			stream(draft.Reasoning(), kind.Reasoning)
		case *agentloopv1.Block_ToolCall:
			stream(draft.Call(kind.ToolCall.GetId(), kind.ToolCall.GetName()), kind.ToolCall.GetInputJson())
		}
	}
	return provider.Result{Finish: "stop"}, draft.Err()
}

// stream writes whole words, in a bounded number of pieces.
func stream(part *provider.Part, text string) {
	size := max(24, len(text)/32)
	for len(text) > size {
		space := strings.IndexByte(text[size:], ' ')
		if space < 0 {
			break
		}
		part.Write(text[:size+space])
		text = text[size+space:]
	}
	part.Write(text)
}
