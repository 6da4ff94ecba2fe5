package loop

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	guardWindow = 6
	nudgeAt     = 3
	failAt      = 5
	idleNudgeAt = 4
	idleFailAt  = 8
)

// guards notices an agent that is going nowhere: first it is told, then ended.
type guards struct {
	// recent identifies the calls of the last turns with tools.
	recent []uint64
	// repeats is how often the newest of them is among them.
	repeats int
	// failures counts the turns in a row in which every call failed.
	failures int
	novelty
}

func (g *guards) streaks() *agentloopv1.Streaks {
	return &agentloopv1.Streaks{RecentCalls: slices.Clone(g.recent), FailedTurns: uint32(g.failures)}
}

// afterSummary returns the guards as they stood at the end of the summarized
// turns. Only the text of the turns before those is still shown, and so seen.
func (g *guards) afterSummary(then *agentloopv1.Streaks) guards {
	return guards{recent: slices.Clone(then.GetRecentCalls()), failures: int(then.GetFailedTurns()), novelty: novelty{seen: g.seen}}
}

// novelty notices an agent that only looks at what it has seen.
type novelty struct {
	seen map[[sha256.Size]byte]bool
	// idle counts the turns in a row that brought nothing new.
	idle int
}

// judge takes a turn's calls, and the message that opens with their results.
func (n *novelty) judge(calls []*agentloopv1.ToolCall, m *agentloopv1.Message, looks map[string]bool) {
	if n.seen == nil {
		n.seen = map[[sha256.Size]byte]bool{}
	}
	succeeded, progress := false, false
	for i, call := range calls {
		switch result := m.GetBlocks()[i].GetToolResult(); {
		case result.GetIsError():
			continue
		case !looks[call.GetName()] || result.GetStale() || len(result.GetMedia()) > 0:
			progress = true
		default:
			text := sha256.Sum256([]byte(result.GetText()))
			progress, n.seen[text] = progress || !n.seen[text], true
		}
		succeeded = true
	}
	if progress {
		n.idle = 0
	} else if succeeded {
		n.idle++
	}
}

func (g *guards) called(calls []*agentloopv1.ToolCall) *fault.Error {
	turn := fingerprint(calls)
	g.recent = append(g.recent[max(0, len(g.recent)-guardWindow+1):], turn)
	g.repeats = 0
	for _, earlier := range g.recent {
		if earlier == turn {
			g.repeats++
		}
	}
	if g.repeats < failAt {
		return nil
	}
	return fault.New(fault.ProgramError, "the agent is stuck: it called %.64q with the same arguments in %d of its last %d turns", calls[0].GetName(), g.repeats, len(g.recent)).
		WithHint("make the task clearer, or give it the tools that it needs")
}

func (g *guards) answered(m *agentloopv1.Message) (notes []string, failure *fault.Error) {
	g.failures++
	for _, b := range m.GetBlocks() {
		if result := b.GetToolResult(); result != nil && !result.GetIsError() {
			g.failures = 0
		}
	}
	if g.failures >= failAt {
		return nil, fault.New(fault.ProgramError, "the agent is stuck: all of its tool calls failed for %d turns, the last with: %.300s", g.failures, m.GetBlocks()[0].GetToolResult().GetText()).
			WithHint("fix what makes the tools fail, or make the task clearer")
	}
	if g.idle >= idleFailAt {
		return nil, fault.New(fault.ProgramError, "the agent is stuck: for %d turns it has only looked at what it had already seen", g.idle).
			WithHint("make the task clearer, or give it the tools that it needs")
	}
	if g.idle >= idleNudgeAt && g.failures == 0 {
		notes = append(notes, fmt.Sprintf("Your last %d turns showed you nothing new. Act on what you know, or give your final answer.", g.idle))
	}
	if g.repeats >= nudgeAt {
		notes = append(notes, fmt.Sprintf("You have made the same tool calls %d times. Try something else, or give your final answer.", g.repeats))
	}
	if g.failures >= nudgeAt {
		notes = append(notes, fmt.Sprintf("Every tool call of your last %d turns failed. Read the errors and change your approach, or say what is in the way.", g.failures))
	}
	return notes, nil
}

// fingerprint ignores the order of calls and of keys, and spacing.
func fingerprint(calls []*agentloopv1.ToolCall) uint64 {
	keys := make([]string, len(calls))
	for i, call := range calls {
		input := []byte(call.GetInputJson())
		decoder := json.NewDecoder(strings.NewReader(call.GetInputJson()))
		decoder.UseNumber()
		if value := new(any); decoder.Decode(value) == nil {
			input, _ = json.Marshal(value) // it came from JSON
		}
		keys[i] = call.GetName() + "\x00" + string(input)
	}
	slices.Sort(keys)
	sum := sha256.Sum256([]byte(strings.Join(keys, "\x00")))
	return binary.BigEndian.Uint64(sum[:])
}
