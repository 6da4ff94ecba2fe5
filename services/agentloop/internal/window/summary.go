package window

import (
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// ends lists how many messages a summary leaves alone at the start and at the end, the most first.
var ends = [][2]int{{6, 6}, {1, 6}, {1, 4}, {1, 2}, {0, 2}}

// Middle returns the bounds of what a summary should replace, an earlier summary
// included: the least that holds so many tokens, or else all that it can. Neither
// falls between a call and its result. They are equal if there is nothing, or if a
// summary has just proved unusable.
func Middle(transcript []*agentloopv1.Message, tokens float64) (from, to int) {
	if slices.ContainsFunc(transcript[max(0, len(transcript)-ends[0][1]):], (*agentloopv1.Message).GetSummaryUnusable) {
		return 0, 0
	}
	for _, kept := range ends {
		if kept[0] == 0 && !slices.ContainsFunc(transcript, isAnswer) {
			break // The first message is the task in hand.
		}
		from, to = kept[0], min(len(transcript)-kept[1], Seen(transcript)-1)
		// A summary that lies further up is summarized again, so there is only ever one.
		if i := slices.IndexFunc(transcript, func(m *agentloopv1.Message) bool { return m.GetOmitted() != nil }); i >= 0 {
			from = min(from, i)
		}
		for 0 < from && from < to && !message.FromModel(transcript[from]) && transcript[from].GetOmitted() == nil {
			from++
		}
		for from < to && !message.FromModel(transcript[to]) {
			to--
		}
		if from >= to {
			from, to = 0, 0
		} else if Tokens(transcript[from:to]) >= tokens {
			break
		}
	}
	return from, to
}

func isAnswer(m *agentloopv1.Message) bool {
	return message.FromModel(m) && message.Calls(m) == nil && !message.Blank(message.Text(m))
}

// Render writes messages as text for a model to summarize, less their reasoning.
// To stay within about so many tokens, it cuts the longest parts.
func Render(messages []*agentloopv1.Message, tokens float64) string {
	var labels, texts []string
	add := func(text, format string, args ...any) {
		labels, texts = append(labels, fmt.Sprintf(format, args...)), append(texts, text)
	}
	for _, m := range messages {
		role := "user"
		if message.FromModel(m) {
			role = "agent"
		}
		for _, b := range m.GetBlocks() {
			switch call, result := b.GetToolCall(), b.GetToolResult(); {
			case call != nil:
				add(call.GetInputJson(), "call %s of %s", call.GetId(), call.GetName())
			case result.GetIsError():
				add(result.GetText(), "failure of %s", result.GetCallId())
			case result != nil:
				add(result.GetText(), "result of %s", result.GetCallId())
			case !message.Blank(b.GetText()):
				add(b.GetText(), "%s", role)
			}
		}
	}
	var sizes []int
	total := 0
	for i, text := range texts {
		sizes, total = append(sizes, len(text)), total+len(labels[i])+len(text)
	}
	most := level(sizes, int(max(0, float64(total)-tokens*dataBytesPerToken)))
	var out strings.Builder
	for i, text := range texts {
		if len(text) > most {
			text = strings.ToValidUTF8(text[:most], "") + "[cut]"
		}
		fmt.Fprintf(&out, "[%s]\n%s\n\n", labels[i], text)
	}
	return out.String()
}
