package modelscript

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Recorder turns a run's events into a script. Its zero value is ready, and it
// is safe for concurrent use.
type Recorder struct {
	mu      sync.Mutex
	attempt uint32
	agents  []*recordedAgent
	byID    map[string]*recordedAgent
}

type recordedAgent struct {
	Name    string          `json:"name,omitempty"`
	Prompt  string          `json:"prompt,omitempty"`
	Replies []recordedReply `json:"replies"`

	// The reply being streamed.
	text  strings.Builder
	calls []recordedCall
}

type recordedReply struct {
	Text      *string        `json:"text,omitempty"`
	ToolCalls []recordedCall `json:"toolCalls,omitempty"`
}

type recordedCall struct {
	Name     string          `json:"name"`
	Input    json.RawMessage `json:"input,omitempty"`
	RawInput string          `json:"rawInput,omitempty"`

	id string
}

// Add takes the run's next event. An agent that starts afresh in a later attempt
// takes the place of its earlier self.
func (r *Recorder) Add(e *runnerv1.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.GetAttempt() < r.attempt {
		return
	}
	if r.attempt = e.GetAttempt(); r.byID == nil {
		r.byID = map[string]*recordedAgent{}
	}
	if started := e.GetTurnStarted(); started != nil {
		a := &recordedAgent{Name: e.GetAgentName(), Prompt: started.GetPrompt(), Replies: []recordedReply{}}
		if earlier := r.byID[e.GetAgentId()]; earlier != nil {
			a.Replies = earlier.Replies[:min(len(earlier.Replies), int(started.GetRecordedReplies()))]
			r.agents = slices.DeleteFunc(r.agents, func(other *recordedAgent) bool { return other == earlier })
		}
		r.agents, r.byID[e.GetAgentId()] = append(r.agents, a), a
	} else if a := r.byID[e.GetAgentId()]; a != nil {
		a.add(e)
	}
}

func (a *recordedAgent) add(e *runnerv1.Event) {
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_TextDelta:
		a.text.WriteString(kind.TextDelta.GetText())
	case *runnerv1.Event_ToolCallStart:
		if start := kind.ToolCallStart; start.GetParentToolCallId() == "" {
			a.calls = append(a.calls, recordedCall{id: start.GetToolCallId(), Name: start.GetToolName()})
		}
	case *runnerv1.Event_ToolCallInputComplete:
		id, input := kind.ToolCallInputComplete.GetToolCallId(), kind.ToolCallInputComplete.GetInputJson()
		i := slices.IndexFunc(a.calls, func(c recordedCall) bool { return c.id == id })
		if i >= 0 && json.Valid([]byte(input)) && strings.TrimSpace(input)[0] == '{' {
			a.calls[i].Input = json.RawMessage(input)
		} else if i >= 0 {
			a.calls[i].RawInput = input
		}
	case *runnerv1.Event_ModelCallEnded:
		if kind.ModelCallEnded.GetSummary() { // A scripted agent is never compacted.
			return
		}
		reply := recordedReply{ToolCalls: a.calls}
		if a.text.Len() > 0 || len(a.calls) == 0 {
			reply.Text = new(a.text.String())
		}
		a.Replies = append(a.Replies, reply)
		a.text, a.calls = strings.Builder{}, nil
	case *runnerv1.Event_TurnReset:
		a.text, a.calls = strings.Builder{}, nil
	}
}

// Bytes returns the script of the events so far.
func (r *Recorder) Bytes() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	file := struct {
		Version int              `json:"version"`
		Agents  []*recordedAgent `json:"agents"`
	}{Version, []*recordedAgent{}}
	for _, a := range r.agents {
		file.Agents = append(file.Agents, &recordedAgent{Name: a.Name, Prompt: r.matcher(a), Replies: a.Replies})
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(file) // cannot fail: add checked the raw inputs
	return out.Bytes()
}

// Events cut a prompt at 32,000 characters, so a long one's end may be a note.
const maxPromptRunes = 31_000

// matcher is the prompt's first line if that tells the agent from all others,
// since later lines tend to hold what changes from run to run.
func (r *Recorder) matcher(a *recordedAgent) string {
	prompt := a.Prompt
	if runes := []rune(prompt); len(runes) > maxPromptRunes {
		prompt = string(runes[:maxPromptRunes])
	}
	line, _, _ := strings.Cut(strings.TrimSpace(prompt), "\n")
	if line == prompt || slices.ContainsFunc(r.agents, func(other *recordedAgent) bool {
		return other != a && (strings.Contains(other.Prompt, line) || strings.Contains(prompt, other.Prompt))
	}) {
		return prompt
	}
	return line
}
