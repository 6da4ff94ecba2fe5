package window

import (
	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
)

const (
	proseBytesPerToken = 4
	dataBytesPerToken  = 2.87
	tokensPerFile      = 1500
	maxScale           = 4

	// headroom is for the reply and the next results.
	headroom      = 64_000
	defaultBudget = 150_000
)

// Budget is the most tokens that a request should have, given a context window or 0.
func Budget(window int) float64 {
	if window == 0 {
		return defaultBudget
	}
	return float64(max(window-headroom, window/2))
}

// SpecTokens estimates what every request holds besides its messages.
func SpecTokens(spec *agentloopv1.AgentSpec) float64 {
	prose, data := 0, len(spec.GetOutputSchemaJson())
	for _, text := range spec.GetInstructions() {
		prose += len(text)
	}
	for _, tool := range spec.GetTools() {
		prose, data = prose+len(tool.GetDescription()), data+len(tool.GetName())+len(tool.GetInputSchemaJson())
	}
	return tokens(prose, data, 0)
}

// Tokens estimates messages whose old media have been shed.
func Tokens(messages []*agentloopv1.Message) float64 { return Size{}.Plus(messages...).Tokens() }

// Size is what some messages hold.
type Size struct{ prose, data, files int }

// Plus counts more messages, whose old media have been shed.
func (s Size) Plus(messages ...*agentloopv1.Message) Size {
	for _, m := range messages {
		for _, b := range m.GetBlocks() {
			call, result := b.GetToolCall(), b.GetToolResult()
			s.prose += len(b.GetText()) + len(b.GetReasoning())
			s.data += len(call.GetName()) + len(call.GetInputJson()) + len(result.GetText())
			if b.GetMedia() != nil {
				s.files++
			} else if !media.WasShed(result) {
				s.files += len(result.GetMedia())
			}
		}
	}
	return s
}

// Tokens estimates the messages.
func (s Size) Tokens() float64 { return tokens(s.prose, s.data, s.files) }

func tokens(prose, data, files int) float64 {
	return float64(prose)/proseBytesPerToken + float64(data)/dataBytesPerToken + float64(files*tokensPerFile)
}

// Scale is a reply's token_scale.
func Scale(reported int64, estimate float64) float32 {
	if float64(reported) <= estimate {
		return 0
	}
	return float32(min(float64(reported)/estimate, maxScale))
}
