package shown

import (
	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
)

// Window holds messages whose calls are all answered in the next one. Like the
// loop, it is a fold: the same messages always give the same window.
type Window struct {
	messages []*agentloopv1.Message
	// shown holds the newest results that came with media.
	shown     []*agentloopv1.Block
	rewritten bool
}

// Add appends a message, whose blocks it may replace. The results in them stay as they are.
func (w *Window) Add(m *agentloopv1.Message) {
	w.messages = append(w.messages, m)
	for _, b := range m.GetBlocks() {
		if len(b.GetToolResult().GetMedia()) > 0 {
			w.shown = append(w.shown, b)
		}
	}
	// What was once dropped stays so, though a summary has replaced the newer ones.
	for ; len(w.shown) > media.KeptResults || len(w.shown) > 0 && media.WasShed(w.shown[0].GetToolResult()); w.shown = w.shown[1:] {
		old := w.shown[0].GetToolResult()
		w.shown[0].Kind, w.rewritten = &agentloopv1.Block_ToolResult{ToolResult: &agentloopv1.ToolResult{
			CallId: old.GetCallId(), IsError: old.GetIsError(), Text: old.GetText() + "\n[No longer shown, to save room. Get it again if you need it.]",
		}}, true
	}
}

// Rewritten reports whether earlier messages have changed since it was last asked.
func (w *Window) Rewritten() bool {
	rewritten := w.rewritten
	w.rewritten = false
	return rewritten
}
