package mask

import (
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trestle-run/trestle/internal/llm/compaction"
)

// MaxLineBytes is where a line of a program's output is cut.
const MaxLineBytes = 8 << 10

// limit is the most that a field holds, its note included, so that cutting
// twice changes nothing.
type limit struct {
	size  int
	bytes bool // size counts bytes and not characters
	note  string
}

var limits = map[protoreflect.FullName]limit{
	"trestle.api.v1.Error.code":               {size: 128, bytes: true},
	"trestle.api.v1.Error.message":            {size: 64 << 10, bytes: true, note: "…"},
	"trestle.api.v1.Error.hint":               {size: 64 << 10, bytes: true, note: "…"},
	"trestle.api.v1.Error.stack":              {size: 64 << 10, bytes: true, note: "…"},
	"trestle.api.v1.Error.path":               {size: 64 << 10, bytes: true, note: "…"},
	"trestle.runner.v1.LoopVerified.feedback": {size: 32_000, note: "…"},
	"trestle.runner.v1.ToolProgress.message":  {size: 1000, note: "…"},
	"trestle.runner.v1.EgressDenied.host":     {size: 260, note: "…"},
	"trestle.runner.v1.Request.method":        {size: 32, note: "…"},
	"trestle.runner.v1.Request.host":          {size: 260, note: "…"},
	"trestle.runner.v1.Request.path":          {size: 1000, note: "…"},
	"trestle.runner.v1.Request.error":         {size: 1000, note: "…"},
	"trestle.runner.v1.Command.text":          {size: 1000, note: "…"},
	"trestle.runner.v1.Phase.id":              {size: 200, note: "…"},
	"trestle.runner.v1.Phase.name":            {size: 1000, note: "…"},
	"trestle.runner.v1.ProgramOutput.text":    {size: MaxLineBytes, bytes: true, note: "…"},
	"trestle.runner.v1.ToolCallResult.text":   {size: 32_000, note: "…"},
	// A recorded script matches a prompt by this beginning, so it gets no note.
	"trestle.runner.v1.TurnStarted.prompt": {size: 32_000},
	"trestle.agentloop.v1.ToolResult.text": {size: compaction.MaxResultBytes, bytes: true, note: "\n[Cut at 512 KiB.]"},
}

func (l limit) cut(s string) string {
	switch {
	case len(s) <= l.size:
		return s
	case l.bytes:
		return Head(s, l.size-len(l.note)) + l.note
	case utf8.RuneCountInString(s) <= l.size:
		return s
	}
	end := 0
	for range l.size - utf8.RuneCountInString(l.note) {
		_, size := utf8.DecodeRuneInString(s[end:])
		end += size
	}
	return s[:end] + l.note
}

// Head returns the whole characters in the first n bytes of masked text.
func Head(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n]
}
