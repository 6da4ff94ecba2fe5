package window

import (
	"math/bits"
	"unicode"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
)

// LeastTokens counts the words of a request, less its reasoning, which a server may leave out.
// Tokenizers pack padding and punctuation as they like, but give each word a token or more.
func LeastTokens(spec *agentloopv1.AgentSpec, transcript []*agentloopv1.Message) (n int) {
	for _, text := range spec.GetInstructions() {
		n += words(text)
	}
	for _, m := range transcript {
		for _, b := range m.GetBlocks() {
			n += words(b.GetText()) + words(b.GetToolCall().GetInputJson()) + words(b.GetToolResult().GetText())
		}
	}
	return n
}

func words(text string) (n int) {
	inWord := false
	for _, c := range text {
		letter := unicode.IsLetter(c) || unicode.IsNumber(c) || unicode.IsMark(c)
		if letter && !inWord {
			n++
		}
		inWord = letter
	}
	return n
}

// Truncated returns the context window of a server that has dropped a part of a
// reply's request without saying so, as Ollama does, and otherwise 0. earlier may
// be nil, or a reply whose request was the beginning of this one.
func Truncated(earlier, reply *agentloopv1.Message) int {
	const leastCount, leastGrowth, leastWindow = 1024, 200, 4096
	counted, before := int(reply.GetCountedTokens()), int(earlier.GetCountedTokens())
	growth := int(reply.GetLeastTokens()) - int(earlier.GetLeastTokens())
	tooFew := counted < int(reply.GetLeastTokens())*9/10
	stalled := before > 0 && growth >= leastGrowth && counted-before < growth/2
	if counted < leastCount || !tooFew && !stalled {
		return 0
	}
	if counted == leastWindow/2 { // A single message that is too long is cut to the window itself.
		return counted
	}
	return max(leastWindow, 1<<bits.Len(uint(max(counted, before))-1))
}
