// Package window measures a transcript, and finds what it can do without.
package window

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// keptAtEachEnd is how many messages a summary leaves alone, at least.
const keptAtEachEnd = 6

// StaleReads lists the calls of read whose lines were read again later. Another
// page of the same file replaces nothing.
func StaleReads(transcript []*agentloopv1.Message) (ids []string) {
	type lines struct {
		Path          string
		Offset, Limit int
	}
	results, later := map[string]*agentloopv1.ToolResult{}, map[lines]bool{}
	for _, m := range slices.Backward(transcript) {
		for _, b := range slices.Backward(m.GetBlocks()) {
			if result := b.GetToolResult(); result != nil && !result.GetIsError() {
				results[result.GetCallId()] = result
			}
			call, read := b.GetToolCall(), lines{Offset: 1}
			result := results[call.GetId()]
			if call.GetName() != "read" || result == nil || json.Unmarshal([]byte(call.GetInputJson()), &read) != nil {
				continue
			}
			read.Path = path.Clean(read.Path)
			if later[read] && (len(result.GetText()) > len(compaction.StaleNote) || len(result.GetMedia()) > 0) {
				ids = append(ids, call.GetId())
			}
			later[read] = true
		}
	}
	return ids
}

// Middle returns the bounds of what a summary may replace, an earlier summary
// included. Neither falls between a call and its result. They are equal if
// there is nothing, or if a summary has just proved unusable.
func Middle(transcript []*agentloopv1.Message) (from, to int) {
	from, to = keptAtEachEnd, len(transcript)-keptAtEachEnd
	for from < to && !message.FromModel(transcript[from]) && transcript[from].GetOmitted() == nil {
		from++
	}
	for from < to && !message.FromModel(transcript[to]) {
		to--
	}
	if from >= to || slices.ContainsFunc(transcript[to:], (*agentloopv1.Message).GetSummaryUnusable) {
		return 0, 0
	}
	return from, to
}

// Render writes messages as text for a model to summarize, less their reasoning.
func Render(messages []*agentloopv1.Message) string {
	var out strings.Builder
	for _, m := range messages {
		role := "user"
		if message.FromModel(m) {
			role = "agent"
		}
		for _, b := range m.GetBlocks() {
			switch call, result := b.GetToolCall(), b.GetToolResult(); {
			case call != nil:
				fmt.Fprintf(&out, "[call %s of %s]\n%s\n\n", call.GetId(), call.GetName(), call.GetInputJson())
			case result.GetIsError():
				fmt.Fprintf(&out, "[failure of %s]\n%s\n\n", result.GetCallId(), result.GetText())
			case result != nil:
				fmt.Fprintf(&out, "[result of %s]\n%s\n\n", result.GetCallId(), result.GetText())
			case !message.Blank(b.GetText()):
				fmt.Fprintf(&out, "[%s]\n%s\n\n", role, b.GetText())
			}
		}
	}
	return out.String()
}
