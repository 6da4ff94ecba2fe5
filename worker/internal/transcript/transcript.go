// Package transcript reports what agents send to their models and hear from them,
// so that people can read it later. Nothing resumes from it.
//
// The journal cannot serve for that: it goes with its run's recording, and leaves
// out the agents that cannot resume. A message is reported once in an attempt,
// masked, and then named by its digest. The runner stores each digest once, so
// storage is linear in the conversation across attempts and a session's turns.
package transcript

import (
	"crypto/sha256"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

const (
	digestBytes = 16
	// maxPartBytes is what the runner takes.
	maxPartBytes = 24 << 20
	tooLarge     = "[Not kept: this was over the limit of 24 MiB.]"
	// maxKnown bounds the memory of what was reported. Forgetting only costs a second report.
	maxKnown = 50_000
)

// Sink queues parts and steps for the runner, in order.
type Sink interface {
	Part(*runnerv1.TranscriptPart)
	Step(*runnerv1.TranscriptStep)
}

// Log serves the agents of one attempt. It is safe for concurrent use.
type Log struct {
	mask  mask.Mask
	sink  Sink
	steps atomic.Int64

	mu sync.Mutex
	// known holds the digests of the reported parts, by those of their unmasked forms.
	known map[string][]byte
}

// New returns a Log that has reported nothing.
func New(m mask.Mask, sink Sink) *Log { return &Log{mask: m, sink: sink, known: map[string][]byte{}} }

// put reports a part unless that has been done, and returns its digest. standIn is for one that is too large.
func (l *Log) put(part, standIn proto.Message) []byte {
	body := encode(part)
	unmasked := string(digestOf(body))
	l.mu.Lock()
	digest := l.known[unmasked]
	l.mu.Unlock()
	if digest != nil {
		return digest
	}
	part = proto.Clone(part)
	if message, ok := part.(*agentloopv1.Message); ok {
		for _, block := range message.GetBlocks() { // The mask passes over a whole reply.
			l.mask.Pass(block)
		}
	} else {
		l.mask.Pass(part)
	}
	if body = encode(part); len(body) > maxPartBytes {
		body = encode(standIn)
	}
	digest = digestOf(body)
	l.sink.Part(&runnerv1.TranscriptPart{Digest: digest, Body: body})
	// Only now, or another agent's step could name the part ahead of it.
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.known) >= maxKnown {
		clear(l.known)
	}
	l.known[unmasked] = digest
	return digest
}

// putSetup reports each instruction by itself, as agents share most of them.
func (l *Log) putSetup(spec *agentloopv1.AgentSpec) (digests [][]byte) {
	standIn := &agentloopv1.AgentSpec{Instructions: []string{tooLarge}}
	for _, instruction := range spec.GetInstructions() {
		digests = append(digests, l.put(&agentloopv1.AgentSpec{Instructions: []string{instruction}}, standIn))
	}
	rest := &agentloopv1.AgentSpec{Tools: spec.GetTools(), OutputSchemaJson: spec.GetOutputSchemaJson(), Reasoning: spec.GetReasoning()}
	return append(digests, l.put(rest, standIn))
}

// putMessage leaves out the loop's own notes on a message, so that its digest stays when they change.
func (l *Log) putMessage(m *agentloopv1.Message, hideReasoning bool) []byte {
	kept := &agentloopv1.Message{Role: m.GetRole(), Model: m.GetModel()}
	for _, block := range m.GetBlocks() {
		if _, isReasoning := block.GetKind().(*agentloopv1.Block_Reasoning); isReasoning && (hideReasoning || block.GetReasoning() == "") {
			continue
		}
		kept.Blocks = append(kept.Blocks, withoutData(&agentloopv1.Block{Kind: block.GetKind()}))
	}
	note := &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: tooLarge}}
	return l.put(kept, &agentloopv1.Message{Role: m.GetRole(), Blocks: []*agentloopv1.Block{note}})
}

// withoutData returns a block whose files hold only their fingerprints.
func withoutData(block *agentloopv1.Block) *agentloopv1.Block {
	if block.GetMedia() == nil && len(block.GetToolResult().GetMedia()) == 0 {
		return block
	}
	block = proto.CloneOf(block)
	for _, file := range append(block.GetToolResult().GetMedia(), block.GetMedia()) {
		if file != nil {
			file.Data = media.Fingerprint(file.GetData())
		}
	}
	return block
}

// encode can fail only for text that is not UTF-8. It still writes all of it, and the mask then mends that text.
func encode(m proto.Message) []byte {
	body, _ := proto.Marshal(m)
	return body
}

func digestOf(body []byte) []byte {
	sum := sha256.Sum256(body)
	return sum[:digestBytes]
}
