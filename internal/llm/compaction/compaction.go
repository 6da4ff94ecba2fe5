// Package compaction edits a transcript as agentloop has decided. Journals hold
// the edits, so each must give the same transcript for ever.
package compaction

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
)

const (
	// StaleNote takes the place of a result that a later one repeats.
	StaleNote = "[Removed to save room: you read this again later.]"
	// DroppedNote takes the place of a result that can be had again.
	DroppedNote = "[Removed to save room. Make the call again if you need it.]"
	// MaxResultBytes is where a worker cuts a result, whatever the model.
	MaxResultBytes = 512 << 10
)

// Apply returns the edited transcript, which shares the messages that stay.
func Apply(transcript []*agentloopv1.Message, edit *agentloopv1.Compaction) []*agentloopv1.Message {
	// An image that the model has lost must not come back when newer ones go.
	media.Shed(transcript)
	edited := make([]*agentloopv1.Message, len(transcript))
	changes := changesOf(edit)
	for i, m := range transcript {
		edited[i] = shrink(m, changes)
	}
	if refused := edit.GetRefusedFiles(); refused != nil && int(refused.GetMessage()) < len(edited) {
		edited[refused.GetMessage()] = withoutFiles(edited[refused.GetMessage()], refused.GetReason())
	}
	last := copyOf(edited[len(edited)-1])
	last.Compacted, last.SummaryUnusable = true, edit.GetSummaryUnusable()
	last.Window = cmp.Or(edit.GetWindow(), last.GetWindow())
	edited[len(edited)-1] = last
	if from, to := int(edit.GetFrom()), int(edit.GetTo()); edit.GetSummary() != "" && from < to && to < len(edited) {
		return slices.Replace(edited, from, to, standIn(edited[from:to], edit))
	}
	return edited
}

func copyOf(m *agentloopv1.Message) *agentloopv1.Message {
	return &agentloopv1.Message{
		Role: m.GetRole(), Blocks: slices.Clone(m.GetBlocks()), TokenScale: m.GetTokenScale(), Omitted: m.GetOmitted(),
		Compacted: m.GetCompacted(), SummaryUnusable: m.GetSummaryUnusable(), Model: m.GetModel(), Window: m.GetWindow(),
		CountedTokens: m.GetCountedTokens(), LeastTokens: m.GetLeastTokens(), SteeringId: m.GetSteeringId(),
	}
}

// change gives the result that takes the place of another.
type change func(*agentloopv1.ToolResult) *agentloopv1.ToolResult

// changesOf returns an edit's changes by their calls' IDs.
func changesOf(edit *agentloopv1.Compaction) map[string]change {
	changes := map[string]change{}
	for note, ids := range map[string][]string{StaleNote: edit.GetStaleCallIds(), DroppedNote: edit.GetDroppedCallIds()} {
		for _, id := range ids {
			changes[id] = func(*agentloopv1.ToolResult) *agentloopv1.ToolResult {
				return &agentloopv1.ToolResult{CallId: id, Text: note, Stale: true}
			}
		}
	}
	for _, c := range edit.GetCuts() {
		changes[c.GetCallId()] = func(result *agentloopv1.ToolResult) *agentloopv1.ToolResult { return cut(result, c) }
	}
	return changes
}

// cut keeps the end as well as the beginning, as that is where commands and readers say how things went.
func cut(result *agentloopv1.ToolResult, c *agentloopv1.Cut) *agentloopv1.ToolResult {
	text, path := result.GetText(), cmp.Or(result.GetWholePath(), c.GetPath())
	keep := min(int(c.GetBytes()), len(text))
	note := "\n[The middle of this result was cut to fit your context. Ask for less at a time.]\n"
	if path != "" {
		note = "\n[The middle of this result was cut to fit your context. The whole is in " + path + ", which you can read in parts.]\n"
	}
	text = strings.ToValidUTF8(text[:keep-keep/4], "") + note + strings.ToValidUTF8(text[len(text)-keep/4:], "")
	return &agentloopv1.ToolResult{CallId: result.GetCallId(), Text: text, IsError: result.GetIsError(), Media: result.GetMedia(), WholePath: path}
}

func shrink(m *agentloopv1.Message, changes map[string]change) *agentloopv1.Message {
	edited := m
	for i, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil && changes[result.GetCallId()] != nil {
			if edited == m {
				edited = copyOf(m)
			}
			edited.Blocks[i] = &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: changes[result.GetCallId()](result)}}
		}
	}
	return edited
}

func withoutFiles(m *agentloopv1.Message, reason string) *agentloopv1.Message {
	note := func(file *agentloopv1.Media) string {
		return fmt.Sprintf("\n[You cannot see %s. Your provider refused it, or a file that came with it: %s]",
			cmp.Or(file.GetFilename(), "this "+file.GetMimeType()+" file"), reason)
	}
	m = copyOf(m)
	for i, b := range m.GetBlocks() {
		if file := b.GetMedia(); file != nil {
			m.Blocks[i] = &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: note(file)}}
		} else if result := b.GetToolResult(); len(result.GetMedia()) > 0 && !media.WasShed(result) {
			m.Blocks[i] = &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: &agentloopv1.ToolResult{
				CallId: result.GetCallId(), Text: result.GetText() + note(result.GetMedia()[0]), IsError: result.GetIsError(), WholePath: result.GetWholePath(),
			}}}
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
