// Package window measures a transcript, and finds what it can do without.
package window

import (
	"encoding/json"
	"path"
	"slices"
	"sort"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// In bytes: the results that are worth dropping or saving, what stays of one that is cut, and the note that says so.
const worthDropping, worthSaving, stubBytes, noteBytes = 500, 4000, 1000, 400

// guidance lists the tools whose results an agent goes on following, and would not think to get again.
var guidance = []string{"skill", "load_skill", "todo", "human_input"}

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

// Seen returns how many of the first messages the model has replied to. It has yet to see the results in the rest.
func Seen(transcript []*agentloopv1.Message) int {
	for i, m := range slices.Backward(transcript) {
		if message.FromModel(m) && message.CutOf(m).Stop == "" {
			return i + 1
		}
	}
	return 0
}

// DropOld adds to edit the oldest results that can be had again, until it has freed so
// many tokens. Those of tools that look are dropped. If saved is set, others shrink to a stub and a file.
func DropOld(transcript []*agentloopv1.Message, edit *agentloopv1.Compaction, tokens float64, looks map[string]bool, saved bool) {
	toolOf := map[string]string{}
	for _, m := range transcript[:Seen(transcript)] {
		for _, b := range m.GetBlocks() {
			if call := b.GetToolCall(); call != nil {
				toolOf[call.GetId()] = call.GetName()
			}
			result := b.GetToolResult()
			if result == nil || tokens <= 0 || slices.Contains(guidance, toolOf[result.GetCallId()]) {
				continue
			}
			size := len(result.GetText())
			switch id := result.GetCallId(); {
			case looks[toolOf[id]] && (size > worthDropping || len(result.GetMedia()) > 0 && !media.WasShed(result)):
				edit.DroppedCallIds = append(edit.DroppedCallIds, id)
				tokens -= Tokens([]*agentloopv1.Message{{Blocks: []*agentloopv1.Block{b}}}) - float64(len(compaction.DroppedNote))/dataBytesPerToken
			case saved && size > worthSaving:
				edit.Cuts = append(edit.Cuts, &agentloopv1.Cut{CallId: id, Bytes: stubBytes})
				tokens -= float64(size-stubBytes-noteBytes) / dataBytesPerToken
			}
		}
	}
}

// CutToFit adds to edit what it takes to free so many tokens from the longest results, and
// to give a file to any that the worker has cut. A stub of each stays, unless it must all fit.
// It reports whether it added anything.
func CutToFit(transcript []*agentloopv1.Message, edit *agentloopv1.Compaction, tokens float64, must bool) (added bool) {
	var results []*agentloopv1.ToolResult
	var sizes []int
	for _, m := range transcript {
		for _, b := range m.GetBlocks() {
			if result := b.GetToolResult(); result != nil {
				results, sizes = append(results, result), append(sizes, len(result.GetText()))
			}
		}
	}
	most, least := compaction.MaxResultBytes-2*noteBytes, stubBytes
	if must {
		least = stubBytes / 10
	}
	if tokens > 0 {
		most = min(most, max(least, level(sizes, int(tokens*dataBytesPerToken))-noteBytes))
	}
	for _, result := range results {
		if len(result.GetText()) > most+noteBytes {
			edit.Cuts, added = append(edit.Cuts, &agentloopv1.Cut{CallId: result.GetCallId(), Bytes: uint32(most)}), true
		}
	}
	return added
}

// Oversized reports whether m has a result that the worker has cut, or nearly.
func Oversized(m *agentloopv1.Message) bool {
	return slices.ContainsFunc(m.GetBlocks(), func(b *agentloopv1.Block) bool {
		return len(b.GetToolResult().GetText()) > compaction.MaxResultBytes-noteBytes
	})
}

// level returns the size to which the largest of sizes must be cut, for all to lose excess between them.
func level(sizes []int, excess int) int {
	return sort.Search(slices.Max(append(sizes, 0))+1, func(most int) bool {
		lost := 0
		for _, size := range sizes {
			lost += max(0, size-most)
		}
		return lost <= excess
	})
}

// NewestFiles returns the index of the last message that shows the model a file, with its files, or -1.
func NewestFiles(transcript []*agentloopv1.Message) (int, []*agentloopv1.Media) {
	for i, m := range slices.Backward(transcript) {
		var files []*agentloopv1.Media
		for _, b := range m.GetBlocks() {
			if file := b.GetMedia(); file != nil {
				files = append(files, file)
			} else if !media.WasShed(b.GetToolResult()) {
				files = append(files, b.GetToolResult().GetMedia()...)
			}
		}
		if files != nil {
			return i, files
		}
	}
	return -1, nil
}
