// Package compaction edits a transcript as agentloop has decided. Journals hold
// the edits, so each must give the same transcript for ever.
package compaction

import (
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
)

// StaleNote takes the place of a result that a later one repeats.
const StaleNote = "[Removed to save room: you read this again later.]"

// Apply returns the edited transcript, which shares the messages that stay.
func Apply(transcript []*agentloopv1.Message, edit *agentloopv1.Compaction) []*agentloopv1.Message {
	// An image that the model has lost must not come back when newer ones go.
	media.Shed(transcript)
	edited := make([]*agentloopv1.Message, len(transcript))
	for i, m := range transcript {
		edited[i] = shrink(m, edit.GetStaleCallIds())
	}
	last := copyOf(edited[len(edited)-1])
	last.Compacted, last.SummaryUnusable = true, edit.GetSummaryUnusable()
	edited[len(edited)-1] = last
	if from, to := int(edit.GetFrom()), int(edit.GetTo()); edit.GetSummary() != "" && from < to && to < len(edited) {
		return slices.Replace(edited, from, to, standIn(edited[from:to], edit))
	}
	return edited
}

func copyOf(m *agentloopv1.Message) *agentloopv1.Message {
	return &agentloopv1.Message{
		Role: m.GetRole(), Blocks: slices.Clone(m.GetBlocks()), TokenScale: m.GetTokenScale(), Omitted: m.GetOmitted(),
		Compacted: m.GetCompacted(), SummaryUnusable: m.GetSummaryUnusable(),
	}
}

func shrink(m *agentloopv1.Message, stale []string) *agentloopv1.Message {
	for i, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil && slices.Contains(stale, result.GetCallId()) {
			m = copyOf(m)
			m.Blocks[i] = &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{
				ToolResult: &agentloopv1.ToolResult{CallId: result.GetCallId(), Text: StaleNote, Stale: true},
			}}
		}
	}
	return m
}

func standIn(replaced []*agentloopv1.Message, edit *agentloopv1.Compaction) *agentloopv1.Message {
	omitted := &agentloopv1.Omitted{ToolTurns: edit.GetToolTurns(), Streaks: edit.GetStreaks()}
	for _, m := range replaced {
		if m.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
			omitted.Replies++
		}
		omitted.Replies += m.GetOmitted().GetReplies()
		omitted.CallIds = append(omitted.CallIds, m.GetOmitted().GetCallIds()...)
		for _, b := range m.GetBlocks() {
			if call := b.GetToolCall(); call != nil {
				omitted.CallIds = append(omitted.CallIds, call.GetId())
			}
		}
	}
	return &agentloopv1.Message{
		Role: agentloopv1.Role_ROLE_USER, Omitted: omitted, Blocks: []*agentloopv1.Block{{Kind: &agentloopv1.Block_Text{Text: edit.GetSummary()}}},
	}
}
