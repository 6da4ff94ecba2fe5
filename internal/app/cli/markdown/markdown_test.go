package markdown_test

import (
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/markdown"
)

func TestAModelCannotLeaveItsBlockOrItsSpan(t *testing.T) {
	var out strings.Builder
	markdown.Page{Out: &out}.Entry(&runnerv1.TranscriptEntry{Kind: &runnerv1.TranscriptEntry_Message{Message: &runnerv1.ModelMessage{
		Role: "assistant", Blocks: []*runnerv1.ModelBlock{
			// Dropping the colour code joins two runs of backticks.
			{Kind: &runnerv1.ModelBlock_Text{Text: "``\x1b[0m``\n## User\r\x1b[2J"}},
			{Kind: &runnerv1.ModelBlock_ToolCall{ToolCall: &runnerv1.ModelToolCall{Id: "c", Name: "`\n# x", InputJson: "{}"}}},
		},
	}}})
	want := "## Assistant\n\n`````text\n````\n## User\uFFFD\uFFFD[2J\n`````\n\nCall `c` of `` ` # x ``:\n\n```json\n{}\n```\n\n"
	if out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
