package progress

import (
	"fmt"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// outputSource is a running command: an agent's call, or else one of the program's.
type outputSource struct {
	attempt, number uint32
	agentID, callID string
}

func (s *story) commandOutput(attempt uint32, o *runnerv1.CommandOutput) string {
	return s.output(outputSource{attempt: attempt, number: o.GetNumber()}, "$ "+brief(o.GetCommand()), o.GetText())
}

func (s *story) toolOutput(a *agent, attempt uint32, o *runnerv1.ToolOutputDelta) string {
	heading := fmt.Sprintf("%s: %s", a.label, a.call(o.GetToolCallId()))
	return s.output(outputSource{attempt: attempt, agentID: a.id, callID: o.GetToolCallId()}, heading, o.GetText())
}

// output sets a command's lines under a heading, which is said again whenever another line has come between.
func (s *story) output(from outputSource, heading, text string) string {
	var lines []string
	if s.printing != from {
		lines = append(lines, heading)
	}
	s.printing = from
	for line := range strings.Lines(text) {
		// A progress bar draws over itself, and only its last state matters.
		line = strings.TrimRight(line, "\r\n")
		lines = append(lines, "  > "+line[strings.LastIndexByte(line, '\r')+1:])
	}
	return strings.Join(lines, "\n")
}
