package agent

import (
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

// savesResults reports whether the agent has a tool that can read a saved result.
func (c *Conversation) savesResults() bool {
	return slices.ContainsFunc(c.Spec.GetTools(), func(t *agentloopv1.ToolSpec) bool {
		return t.GetName() == "read" && t.GetLooks() || t.GetName() == "bash"
	})
}

// save puts a masked result in a file, and returns its path, or "" if that failed.
// The name follows from the result's beginning, so a longer copy that is there already stays.
func (c *Conversation) save(callID, text string) string {
	path, err := files.SaveResult(c.team.Tools, journal.Hash(c.id, callID, mask.Head(text, 4<<10))[:16], text)
	if err != nil {
		return ""
	}
	return path
}

// saveOversized keeps the whole of each result that is about to lose its end.
func (c *Conversation) saveOversized(results []*agentloopv1.ToolResult) {
	for _, result := range results {
		if len(result.GetText()) > compaction.MaxResultBytes {
			c.save(result.GetCallId(), c.team.Mask.Text(result.GetText()))
		}
	}
}

// saveCut saves the results that an edit cuts, and gives it their paths. For a
// recalled edit, which has them, it writes again the files that it names.
func (c *Conversation) saveCut(edit *agentloopv1.Compaction, recalled bool) {
	cuts := map[string]*agentloopv1.Cut{}
	for _, cut := range edit.GetCuts() {
		if recalled && cut.GetPath() != "" || !recalled && c.savesResults() {
			cuts[cut.GetCallId()] = cut
		}
	}
	if len(cuts) == 0 {
		return
	}
	for _, message := range c.transcript {
		for _, block := range message.GetBlocks() {
			result := block.GetToolResult()
			cut := cuts[result.GetCallId()]
			if cut == nil || result.GetWholePath() != "" {
				continue
			}
			if path := c.save(result.GetCallId(), result.GetText()); !recalled {
				cut.Path = path
			}
		}
	}
}
